import json
import shutil

import numpy as np
import pytest
import soundfile
import soxr

from asd_edge import check
from asd_edge.audio.samples import log_warning_once
from asd_edge.commissioning.data_validation.normalization import is_peak_normalized
from helpers import SAMPLE_RATE, synthesize_clip


def write_clips(directory, clips, names=None, rate=SAMPLE_RATE):
    directory.mkdir(parents=True, exist_ok=True)
    for index, clip in enumerate(clips):
        soundfile.write(directory / f"{names[index] if names else f'{index:02}'}.wav", clip, rate)
    return directory


def write_daily_sessions(directory, *speeds):
    """Write 40 s of audio on each of successive days, one day for each of `speeds`."""
    for day, speed in enumerate(speeds, 1):
        clips = [synthesize_clip(10 * day + clip_index, 10, speed=speed) for clip_index in range(4)]
        write_clips(
            directory, clips, [f"2024-05-0{day}_12-0{clip_index}-00" for clip_index in range(4)]
        )
    return directory


def get_file_names(files):
    return [file.rpartition("/")[2] for file in files]


def test_three_similar_sessions_give_no_warning(tmp_path):
    (report,) = check(write_daily_sessions(tmp_path, 1, 1, 1), "pump")
    assert (report.seconds, report.recording_count, report.session_count) == (120, 12, 3)
    assert report.cross_session_flag_rate == 0
    assert report.describe()[-1] == "  fit to learn from"


def test_differing_sessions_give_a_warning_and_separate_operating_modes(tmp_path):
    (report,) = check(write_daily_sessions(tmp_path, 1, 1, 1.3), "pump")
    assert report.cross_session_flag_rate == pytest.approx(1 / 3)
    assert "Record on more occasions" in report.warnings[-1]
    by_day = [{name[:10] for name in get_file_names(mode.files)} for mode in report.operating_modes]
    assert sorted(map(sorted, by_day)) == [["2024-05-01", "2024-05-02"], ["2024-05-03"]]


@pytest.mark.parametrize("outlier_options", [{"fault": "whine"}, {"machine": "fan/id_00"}])
def test_an_injected_fault_or_another_machine_is_an_outlier_file(tmp_path, outlier_options):
    clips = [
        synthesize_clip(clip_index, 10, **(outlier_options if clip_index == 5 else {}))
        for clip_index in range(10)
    ]
    (report,) = check(write_clips(tmp_path, clips), "pump")
    assert get_file_names(report.outlier_files) == ["05.wav"]
    assert "05.wav" in report.warnings[0]


def test_misplaced_and_duplicate_recordings_are_reported(fleet, tmp_path):
    for machine in ("id_00", "id_01"):
        shutil.copytree(fleet / "pump" / machine / "normal", tmp_path / "pump" / machine)
    machine_directory = tmp_path / "pump/id_00"
    write_clips(
        machine_directory,
        [synthesize_clip(100 + clip_index, machine="pump/id_01") for clip_index in range(7)],
        "abcdefg",
    )
    write_clips(
        machine_directory, [soundfile.read(machine_directory / "0003.wav")[0] / 2], ["quieter-copy"]
    )
    first, second = check(tmp_path)
    assert get_file_names(first.misplaced_files) == [f"{letter}.wav" for letter in "abcdefg"]
    assert set(first.misplaced_files.values()) == {"id_01"}
    assert get_file_names(first.duplicates) == ["0003.wav"]
    assert not second.misplaced_files
    assert not second.duplicates


def test_pink_noise_is_an_audible_machine_only_with_knocks(tmp_path):
    spectrum = np.fft.rfft(np.random.default_rng(0).standard_normal(50 * SAMPLE_RATE))
    pink = np.fft.irfft(spectrum / np.sqrt(np.arange(1, len(spectrum) + 1)))
    pink *= 0.02 / pink.std()
    (report,) = check(write_clips(tmp_path / "noise", [pink]), "pump")
    assert report.warnings[0].startswith("no machine is audible")
    knocking = pink * (1 + 5 * np.exp(-(np.arange(len(pink)) % 7001) / 300))
    assert check(write_clips(tmp_path / "knocks", [knocking]), "pump")[0].is_audible


def test_clipping_headroom_and_a_narrow_band_are_reported(tmp_path):
    clips = [synthesize_clip(clip_index, 10) for clip_index in range(5)]
    loud = 0.9 * np.array(clips) / np.abs(clips).max()
    (report,) = check(write_clips(tmp_path / "loud", loud), "pump")
    assert "peaks reach -0.9 dBFS" in report.warnings[0]
    (report,) = check(
        write_clips(tmp_path / "clip", [*clips[:4], (50 * clips[4]).clip(-1, 1)]), "pump"
    )
    assert report.clipped_fraction == 0.2
    wide = [soxr.resample(clip, SAMPLE_RATE, 48_000) for clip in clips]
    (report,) = check(write_clips(tmp_path / "wide", wide, rate=48_000), "pump")
    assert report.band_hz == pytest.approx(8000, rel=0.1)
    assert "far below what its files could hold" in report.warnings[0]


def test_24_bit_counts_in_32_bit_files_are_not_told_to_raise_the_gain(tmp_path):
    for clip_index in range(3):
        counts = (synthesize_clip(clip_index) * 2**23).astype(np.int32)
        soundfile.write(tmp_path / f"{clip_index}.wav", counts, SAMPLE_RATE, "PCM_32")
    warnings = " ".join(check(tmp_path, "pump")[0].warnings)
    assert "S24_LE" in warnings
    assert "the gain" not in warnings


def test_peak_normalized_files_are_not_told_to_lower_the_gain(tmp_path):
    clips = [synthesize_clip(clip_index) for clip_index in range(3)]
    (report,) = check(write_clips(tmp_path, [clip / np.abs(clip).max() for clip in clips]), "pump")
    assert "normalized" in report.warnings[0]
    assert "the gain" not in " ".join(report.warnings)


@pytest.mark.parametrize(
    ("convert", "expected"),
    [
        (lambda clip: 0.5 * clip / np.abs(clip).max(), True),
        (lambda clip: np.outer(clip / np.abs(clip).max(), [0.3, 0.9]), True),
        (lambda clip: clip, False),
        (lambda clip: (1.3 * clip / np.abs(clip).max()).clip(-1, 1), False),
    ],
    ids=["to -6 dBFS", "by another channel", "unchanged", "clipped"],
)
def test_only_an_equal_and_isolated_peak_is_normalization(tmp_path, convert, expected):
    write_clips(tmp_path, [convert(synthesize_clip(clip_index)) for clip_index in range(6)])
    assert is_peak_normalized(sorted(tmp_path.iterdir())) is expected


def test_lost_ultrasound_is_reported_by_check_and_logged_once_by_score(cli, model_path, tmp_path):
    clips = [soxr.resample(synthesize_clip(index), SAMPLE_RATE, 96_000) for index in range(2)]
    (report,) = check(directory := write_clips(tmp_path / "data", clips, rate=96_000), "pump")
    assert "96 kHz is analysed only up to 21.6 kHz" in report.warnings[0]
    log_warning_once.cache_clear()
    assert cli("score", model_path, directory, "--id", "id_00").stderr.count("ultrasonic") == 1


@pytest.mark.parametrize("extra_samples", [1, 768])
def test_clips_slightly_over_a_window_are_no_duplicates_unless_copied(tmp_path, extra_samples):
    size = 10 * SAMPLE_RATE + extra_samples
    clips = [synthesize_clip(clip_index, 11)[:size] for clip_index in (0, 1, 2, 3, 0)]
    (report,) = check(write_clips(tmp_path, clips), "pump")
    assert (report.seconds, get_file_names(report.duplicates)) == (40, ["00.wav"])


def test_check_command_writes_json_and_a_plot_and_fails_on_insufficient_data(cli, tmp_path):
    write_clips(
        tmp_path / "data/pump/north", [synthesize_clip(clip_index, 10) for clip_index in range(5)]
    )
    write_clips(tmp_path / "data/pump/$south$", [synthesize_clip(9, 10)])
    (tmp_path / "data/pump/north/05.wav").write_text("not sound")
    result = cli("check", "--data", "data", "--json", "--plot", "check.png")
    south, north = json.loads(result.stdout)
    assert result.exit_code == 1
    assert "10 s of usable normal sound" in south["warnings"][0]
    assert [get_file_names(files) for files in north["left_out"].values()] == [["05.wav"]]
    assert (tmp_path / "check.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("command", ["learn", "train"])
def test_learn_and_train_print_the_warnings(cli, tmp_path, command):
    write_clips(tmp_path / "data", [synthesize_clip(clip_index, 10) for clip_index in range(5)])
    result = cli(command, "--data", "data", "--machine", "pump")
    assert result.exit_code == 0
    assert result.stderr.count("pump/id_00: 1 occasion cannot show how the machine varies") == 1
