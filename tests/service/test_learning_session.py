import os
import stat

import numpy as np
import pytest
import soundfile

from asd_edge import AsdEdgeError, Scorer
from asd_edge.service.history import History
from asd_edge.service.learning import sample
from asd_edge.service.settings import read_settings
from asd_edge.service.watcher import Watcher
from gateway_helpers import (
    filter_records,
    list_event_names,
    list_window_records,
    make_player_command,
    synthesize_pcm,
    write_config,
)
from helpers import SAMPLE_RATE, parse_json_lines, synthesize_clip

STDIN_SOURCE = {"source": "-", "rate": SAMPLE_RATE}


def synthesize_long_windows(clip_indices, machine="pump/id_00", **options):
    """Return int16 samples with one 10 s window for each of `clip_indices`."""
    clips = [
        synthesize_clip(clip_index, 10, machine=machine, **options) for clip_index in clip_indices
    ]
    return np.round(np.concatenate(clips) * 32767).astype("<i2")


def list_statuses(records, **fields):
    return [record["status"] for record in filter_records(list_window_records(records), **fields)]


@pytest.fixture
def learning_config(tmp_path):
    """A function that writes a config, by default without a model."""

    def write(*machines, model=None):
        path = write_config(
            tmp_path / "new.toml", model, machines, "state", alarm={"raise_seconds": 40}
        )
        path.write_text(path.read_text().replace("model = null\n", ""))
        return path

    return write


@pytest.fixture
def run_gateway(cli):
    def run(config, samples):
        result = cli("watch", "--config", config, input=samples.tobytes())
        assert result.exit_code == 0, result.output
        return parse_json_lines(result.stdout)

    return run


def test_a_machine_with_no_model_is_learnt_across_a_restart_and_then_scored(
    learning_config, run_gateway, tmp_path
):
    config = learning_config({"id": "north", "learn": "80s", **STDIN_SOURCE})
    silence = np.zeros(10 * SAMPLE_RATE, "<i2")
    records = run_gateway(config, np.concatenate([synthesize_long_windows(range(3)), silence]))
    assert list_statuses(records) == ["learning"] * 3 + ["silent"]
    assert [record["progress"] for record in list_window_records(records)] == [
        1 / 8,
        2 / 8,
        3 / 8,
        3 / 8,
    ]
    assert {record["score"] for record in list_window_records(records)} == {None}
    assert History(tmp_path / "state").machines()[0].latest["progress"] == 3 / 8
    stored_paths = [tmp_path / "state/learning", *tmp_path.rglob("*.flac")]
    assert [stat.S_IMODE(path.stat().st_mode) for path in stored_paths] == [0o700] + [0o600] * 3

    faulty = synthesize_long_windows(range(20, 24), fault="whine")
    records = run_gateway(config, np.concatenate([synthesize_long_windows(range(3, 10)), faulty]))
    assert list_statuses(records) == ["learning"] * 5 + ["normal"] * 2 + ["anomalous"] * 4
    (finished,) = filter_records(records, event="learning_finished")
    assert finished["message"] == "learnt 1 way of running from a sample of 80 s"
    assert "alarm_raised" in list_event_names(records)
    assert "progress" not in list_window_records(records)[-1]
    assert not list(tmp_path.rglob("*.flac"))

    assert list_statuses(run_gateway(config, synthesize_long_windows([30]))) == ["normal"]


def test_the_period_restarts_when_the_sample_rate_is_raised(learning_config, run_gateway):
    machine = {"id": "north", "learn": "80s", **STDIN_SOURCE}
    run_gateway(learning_config(machine), synthesize_long_windows(range(2)))
    records = run_gateway(
        learning_config(machine | {"rate": 2 * SAMPLE_RATE}), synthesize_long_windows(range(2))
    )
    assert [record["progress"] for record in list_window_records(records)] == [1 / 8]


def test_the_summary_reports_operating_modes_that_appeared_late(learning_config, run_gateway):
    config = learning_config({"id": "north", "learn": "150s", **STDIN_SOURCE})
    parts = synthesize_long_windows(range(12)), synthesize_long_windows(range(12, 15), speed=1.3)
    (finished,) = filter_records(
        run_gateway(config, np.concatenate(parts)), event="learning_finished"
    )
    assert "new kinds of sound were still appearing" in finished["message"]


def test_two_channels_of_one_source_learn_two_machines_into_one_new_model(
    learning_config, run_gateway, tmp_path
):
    shared = {"learn": "60s", "channels": 2, **STDIN_SOURCE}
    machines = [{"id": f"id_0{channel}", "channel": channel, **shared} for channel in (0, 1)]
    left, right = (synthesize_long_windows(range(8), f"pump/id_0{channel}") for channel in (0, 1))
    right[-10 * SAMPLE_RATE :] = synthesize_long_windows([7], "pump/id_01", fault="rub")
    records = run_gateway(
        learning_config(*machines, model="pump.onnx"), np.stack([left, right], axis=1)
    )
    assert list_statuses(records, machine="id_00")[5:] == ["learning", "normal", "normal"]
    assert list_statuses(records, machine="id_01")[5:] == ["learning", "normal", "anomalous"]
    assert sorted(Scorer(tmp_path / "pump.onnx", "cpu").machine_ids) == ["id_00", "id_01"]


def test_a_new_live_machine_is_added_to_a_trained_model_beside_a_known_one(
    config, watch, model_copy, tmp_path
):
    both = np.stack([synthesize_pcm("n" * 22), synthesize_pcm("n" * 22, "pump/newcomer")], axis=1)
    shared = {
        "command": make_player_command(tmp_path / "pcm", both),
        "rate": SAMPLE_RATE,
        "channels": 2,
    }
    machines = {"id": "id_00", **shared}, {"id": "new", "learn": "44s", "channel": 1, **shared}
    gateway = watch("--config", config(*machines))
    gateway.wait_for_record(event="learning_finished", machine="new")
    assert list_statuses(gateway.scored_records, machine="id_00") == ["normal"] * 22
    assert list_statuses(gateway.scored_records, machine="new") == ["learning"] * 22
    scorer = Scorer(model_copy, "cpu")
    assert scorer.model.log[-1].machine_id == "new"
    for machine, status in [("pump/newcomer", "normal"), ("pump/id_01", "anomalous")]:
        assert (
            scorer.score(
                synthesize_clip(200, machine=machine), "new", sample_rate=SAMPLE_RATE
            ).status
            == status
        )


def test_recordings_are_learnt_with_their_length_as_the_window(learning_config, cli, fleet):
    machine = {"id": "north", "learn": "44s", "source": fleet / "pump/id_00/normal"}
    records = parse_json_lines(cli("watch", "--config", learning_config(machine)).stdout)
    assert list_statuses(records) == ["learning"] * 22 + ["normal"] * 2


def test_recordings_start_a_new_period_and_add_nothing_to_a_live_one(
    learning_config, run_gateway, tmp_path
):
    machine, samples = {"id": "north", "learn": "80s"}, synthesize_long_windows([0])
    soundfile.write("past.wav", samples, SAMPLE_RATE)
    past = {"source": "past.wav"}
    runs = [
        run_gateway(learning_config(machine | source), samples)
        for source in (STDIN_SOURCE, past, past, STDIN_SOURCE)
    ]
    assert [records[-1]["progress"] for records in runs] == [1 / 8, 1 / 8, 1 / 8, 2 / 8]
    assert not list(tmp_path.glob("state/past/**/*.flac"))


def test_only_an_old_sample_that_no_machine_learns_from_is_deleted(config, tmp_path):
    for name in ("learning/new", "learning/old", "learning/recent", "learnt/old"):
        (directory := tmp_path / "state" / name).mkdir(parents=True)
        (directory / "00000000.flac").touch()
        if "recent" not in name:
            os.utime(directory, (0, 0))
    Watcher(read_settings(config({"id": "new", "learn": "3d", **STDIN_SOURCE}, state_dir="state")))
    kept = {path.parent.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.flac")}
    assert kept == {"state/learning/new", "state/learning/recent", "state/learnt/old"}
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("state/learn*")} == {0o700}


def test_recordings_do_not_write_the_model_that_a_live_machine_is_learning(
    learning_config, run_gateway, tmp_path
):
    soundfile.write("past.wav", samples := synthesize_long_windows(range(5)), SAMPLE_RATE)
    run_gateway(learning_config({"id": "north", "learn": "40s", "source": "past.wav"}), samples)
    models = [path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("north.onnx")]
    assert models == ["state/past/models/north.onnx"]


def test_a_machine_that_is_off_for_the_whole_period_keeps_learning(
    learning_config, run_gateway, tmp_path
):
    (run_signal_path := tmp_path / "running").write_text("off")
    machine = {
        "id": "north",
        "learn": "40s",
        "running_file": run_signal_path,
        "grace_seconds": 0,
        **STDIN_SOURCE,
    }
    records = run_gateway(learning_config(machine), synthesize_long_windows(range(4)))
    assert list_event_names(records) == ["learning_delayed"]
    run_signal_path.write_text("on")
    records = run_gateway(learning_config(machine), synthesize_long_windows(range(6)))
    assert list_statuses(records)[-1] == "normal"


def test_the_sample_is_bounded_and_covers_the_whole_period(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "MAX_WINDOWS", 30)
    monkeypatch.setattr(sample, "random", sample.random.Random(0))
    for _ in range(3):  # Restarts.
        reservoir = sample.Sample(tmp_path, "north")
        for _ in range(200):
            reservoir.offer_window(np.zeros(16, np.float32), SAMPLE_RATE)
            reservoir.add_seconds(10)
    thirds = np.bincount([int(path.stem) // 200 for path in reservoir.paths])
    assert thirds.sum() == 30
    assert thirds.min() >= 5


@pytest.mark.parametrize(
    ("machines", "message"),
    [
        ([{"id": "a", "learn": "soon"}], "not a length of time"),
        ([{"id": "a", "learn": "5s"}], "at least 40s"),
        ([{"learn": "3d"}], "needs the machine's id"),
        ([{"id": "id_1", "learn": "3d"}], "has id_01"),
        ([{"id": "id_00", "channels": 2}, {"id": "id_01", "channel": 1, "channels": 4}], "same"),
    ],
)
def test_an_invalid_learning_setting_is_named_at_the_start(config, machines, message):
    path = config(*(machine | STDIN_SOURCE for machine in machines))
    with pytest.raises(AsdEdgeError, match=message):
        Watcher(read_settings(path))
