"""Test the question about groups of recordings that differ in both name and sound."""

import uuid

import numpy as np
import pytest

from asd_edge import check, enroll, learn
from asd_edge.audio.tables.options import TableOptions
from asd_edge.datasets.layouts import scan
from asd_edge.errors import DataError
from helpers import SAMPLE_RATE, synthesize_clip

QUESTION = "sound different, so the name may be a label"
DIFFERING_PATTERNS = [
    ("1_dicht_{}n_1l_", "1_leck_{}n_1l_"),
    ("c1_{}", "c2_{}"),
    ("state1_{}", "state2_{}"),
    ("2024-05-0{}_3", "2024-05-0{}_7"),
    ("✓_{}", "✗_{}"),
    ("{}+", "{}-"),
    ("Normal_{}", "IR007_{}"),
    ("норма_{}", "дефект_{}"),
    ("fan_정상_{}", "fan_고장_{}"),
    ("风扇完好{}", "风扇损坏{}"),
    ("{}", "{}_x"),
    ("H_{}", "S_{}"),
    ("pump_idle_{}", "pump_grinding_{}"),
    ("pump_0_00{}", "pump_1_00{}"),
    ("2024/smooth/{}", "2024/rough/{}"),
    ("2024-05-01/{}", "2024-05-09_grinding/{}"),
    ("0/{}", "1/{}"),
]


@pytest.mark.parametrize(("first", "second"), DIFFERING_PATTERNS)
def test_groups_are_rejected_only_if_they_sound_different(write_group, tmp_path, first, second):
    write_group(f"pump/a/{first}.wav")
    write_group(f"pump/a/{second}.wav")
    assert sum(clip.is_trainable for clip in scan(tmp_path / "data")) == 8
    write_group(f"pump/a/{second}.wav", fault="rub")
    with pytest.raises(DataError, match=QUESTION):
        scan(tmp_path / "data")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("2024-05-01T10-00-0{}Z", "2024-06-09T11-00-0{}Z"),
        ("10h30m0{}s", "2024-06-09T11h0{}"),
        ("01_05_2024/{}", "02_06_2024/{}"),
        ("1May2024_{}", "2Jun2024_{} (1)"),
        ("monday_{}", "Tuesday_night_{}"),
        ("rec_00{}", "rec_01{} (copy)"),
        ("idle_{}", "full_load_{}"),
        ("no_load/{}", "1500rpm/{}"),
        ("day0/{}", "day1/{}"),
        ("lot1/{}", "lot2/{}"),
        ("01/{}", "02/{}"),
        ("tanda1/{}", "tanda2/{}"),
        ("ZOOM0001_{}", "ZOOM0002_{}"),
        ("ZOOM000{}_LR", "ZOOM000{}_Tr2"),
        ("{}_L", "{}_R"),
        ("5E90A4D{}", "5E91B4F{}"),
        ("1 June at 9-0{}", "2 July at 3-0{}"),
        ("1.5.2024_{}", "2.5.2024_{}"),
        ("session_a_{}", "session_b_{}"),
        ("normal_cutting_{}", "normal_drilling_{}"),
        ("normal_{}", "2024-05-0{}"),
        ("../b/north_{}", "south_{}"),
    ],
)
def test_dates_counters_modes_and_labelled_groups_may_sound_different(
    write_group, tmp_path, first, second
):
    (tmp_path / "data/pump/a").mkdir(parents=True)
    write_group(f"pump/a/{first}.wav")
    write_group(f"pump/a/{second}.wav", fault="rub")
    assert sum(clip.is_trainable for clip in scan(tmp_path / "data")) == 8


def test_a_counter_that_restarts_in_each_directory_may_sound_different(write_group, tmp_path):
    for number in (1, 2, 3):
        write_group(f"pump/a/tanda{number}/{{}}.wav", 2)
        write_group(f"pump/a/tanda{number}/2.wav", 1, fault="rub")
    assert len(scan(tmp_path / "data")) == 9


def test_a_second_voice_memo_may_sound_different(write_group, tmp_path):
    write_group("pump/a/New Recording.wav", 1)
    write_group("pump/a/New Recording 2.wav", 1, fault="rub")
    assert len(scan(tmp_path / "data")) == 2


def test_a_named_machine_beside_a_numbered_id_gets_a_warning(write_group, tmp_path, caplog):
    write_group("pump/id_00/{}.wav")
    write_group("pump/south/normal/{}.wav", 1)
    write_group("pump/north/{}.wav", machine="pump/id_01")
    assert len({clip.machine for clip in scan(tmp_path / "data")}) == 3
    assert [message.split(" as ")[0] for message in caplog.messages] == ["treating pump/north"]


def test_random_ids_are_no_groups_and_hide_none(write_group, tmp_path):
    names = [str(uuid.uuid5(uuid.NAMESPACE_OID, str(index))) for index in range(4)]
    names += ["xKqzTw", "pLmWvB", "QrsHjk", "ZuyGfd", "wwErtY", "mNbvCx"]
    paths = [
        write_group(f"pump/a/{name}.wav", 1, fault="rub" if index > 6 else None)[0]
        for index, name in enumerate(names)
    ]
    assert len(scan(tmp_path / "data")) == len(names)
    for path in paths[7:]:
        path.rename(path.with_name(f"roto.{path.name}"))
    with pytest.raises(DataError, match=QUESTION):
        scan(tmp_path / "data")


def test_operating_modes_do_not_hide_a_difference(write_group, tmp_path):
    for mode, machine in [("idle", "pump/id_00"), ("full_load", "fan/id_01")]:
        write_group(f"pump/a/{mode}/sano_{{}}.wav", 3, machine=machine)
        write_group(f"pump/a/{mode}/roto_{{}}.wav", 3, machine=machine, fault="rub")
    with pytest.raises(DataError, match=QUESTION):
        scan(tmp_path / "data")


def test_groups_are_compared_only_at_equal_speeds(write_group, tmp_path):
    paths = write_group("pump/a/lento_{}.wav") + write_group("pump/a/veloz_{}.wav", speed=1.5)

    def write_speeds(speeds):
        rows = [f"{path.name},{speed}" for path, speed in zip(paths, speeds, strict=True)]
        (tmp_path / "data/speeds.csv").write_text("\n".join(["file,speed", *rows]))

    write_speeds([800] * 4 + [1200] * 4)
    assert len(scan(tmp_path / "data")) == 8
    write_speeds([800] * 8)
    with pytest.raises(DataError, match=QUESTION):
        scan(tmp_path / "data")


def test_one_table_for_each_group_is_read_at_the_given_rate(tmp_path):
    (directory := tmp_path / "pump/a").mkdir(parents=True)
    np.save(directory / "Normal_0.npy", synthesize_clip(100, seconds=5))
    np.save(directory / "IR007_0.npy", synthesize_clip(101, seconds=5, fault="rub"))
    with pytest.raises(DataError, match=QUESTION):
        learn(tmp_path, out=tmp_path / "pump.onnx", table=TableOptions(SAMPLE_RATE))


def test_check_and_enroll_ask_too(write_group, tmp_path, model_copy):
    paths = write_group("pump/a/sano_{}.wav") + write_group("pump/a/roto_{}.wav", fault="rub")
    with pytest.raises(DataError, match=r"both '.*(sano|roto)_0.wav' and '.*(sano|roto)_0.wav'"):
        check(tmp_path / "data")
    for audio in (paths[0].parent, paths):
        with pytest.raises(DataError, match=QUESTION):
            enroll(model_copy, "new", audio, yes=True)


def test_real_fan_faults_are_rejected_and_later_healthy_clips_are_not(real_data, tmp_path):
    (directory := tmp_path / "fan/a").mkdir(parents=True)

    def link_clips(source, word, count):
        for index, path in enumerate(sorted((real_data / "trial/fan" / source).iterdir())[:count]):
            (directory / f"{word}_{index}.flac").symlink_to(path)

    link_clips("learn", "anna", 10)
    link_clips("healthy", "ben", 5)
    assert len(scan(tmp_path)) == 15
    link_clips("faulty", "carl", 5)
    with pytest.raises(DataError, match=QUESTION):
        scan(tmp_path)
