"""Three-axis sensors, whose axes a model stores as machines."""

import json
import shutil

import numpy as np
import pytest
import soundfile

from asd_edge import AsdEdgeError, Scorer, Stream, check, enroll, learn
from asd_edge.service.fleet import build_fleet
from asd_edge.service.settings import GatewaySettings
from asd_edge.status import STATUS_MESSAGES, Status
from helpers import SAMPLE_RATE, parse_json_lines, synthesize_clip

AXIS_IDS = ["id_00.x", "id_00.y", "id_00.z"]


def synthesize_axes(take, faulty_axis=None, seconds=2):
    """Return (frames, 3), with a different synthetic machine on each axis."""
    return np.column_stack(
        [
            synthesize_clip(take, seconds, "whine" if axis == faulty_axis else None, f"pump/{axis}")
            for axis in "xyz"
        ]
    )


def write_axes(path, *arguments, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, synthesize_axes(*arguments, **options), SAMPLE_RATE)
    return path


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("axes")
    for take in range(21):
        write_axes(directory / f"pump/normal_{take:02}.wav", take)
    return directory


@pytest.fixture(scope="module")
def axes_model(data, tmp_path_factory):
    return learn(data, out=tmp_path_factory.mktemp("model") / "pump.onnx")["pump"]


@pytest.fixture(scope="module")
def axes_scorer(axes_model):
    return Scorer(axes_model, "cpu")


@pytest.mark.parametrize("axis", "xyz")
def test_a_result_names_the_faulty_axis(axes_scorer, axis):
    samples = synthesize_axes(100, axis)
    result = axes_scorer.score(samples, sample_rate=SAMPLE_RATE)
    assert (result.status, result.machine_id) == ("anomalous", f"id_00.{axis}")
    mono = samples[:, "xyz".index(axis)]
    assert axes_scorer.score(mono, result.machine_id, sample_rate=SAMPLE_RATE) == result


def test_each_window_gets_its_worst_axis(axes_scorer):
    parts = [synthesize_axes(100, "z"), synthesize_axes(101) * [1, 0, 1], synthesize_axes(102, "x")]
    results = axes_scorer.score_windows(np.vstack(parts), "ID_00", sample_rate=SAMPLE_RATE)
    assert [(r.start, r.machine_id, r.status) for r in results] == [
        (0, "id_00.z", "anomalous"),
        (2, "id_00.y", "silent"),
        (4, "id_00.x", "anomalous"),
    ]


def test_a_silent_axis_is_not_told_to_use_another_channel(axes_scorer):
    result = axes_scorer.score(synthesize_axes(100) * [1, 0, 1], sample_rate=SAMPLE_RATE)
    assert (result.machine_id, result.message) == ("id_00.y", STATUS_MESSAGES[Status.SILENT])


def test_one_channel_never_stands_in_for_three(cli, axes_model, axes_scorer):
    samples = synthesize_axes(100)
    (result,) = axes_scorer.score_batch([samples[:, 0]], sample_rate=SAMPLE_RATE)
    assert (result.status, "needs 3 channels" in result.message) == ("error", True)
    with pytest.raises(AsdEdgeError, match="needs the ID of one axis"):
        Scorer(axes_model, "cpu", channel=0).score(samples, sample_rate=SAMPLE_RATE)
    with pytest.raises(AsdEdgeError, match=", ".join(AXIS_IDS)):
        Stream(axes_scorer, sample_rate=SAMPLE_RATE, channels=3)
    result = cli("watch", axes_model, "-", "--rate", SAMPLE_RATE, input=bytes(4 * SAMPLE_RATE))
    assert (result.exit_code, "needs 3 channels" in result.output) == (1, True)


def test_commands_judge_every_axis(cli, axes_model, data, tmp_path):
    path = write_axes(tmp_path / "pump/abnormal_1.wav", 100, "z")
    explanation = json.loads(cli("explain", axes_model, path, "--json").stdout)
    assert (explanation["machine_id"], bool(explanation["differences"])) == ("id_00.z", True)

    records = parse_json_lines(cli("watch", axes_model, "-", input=path.read_bytes()).stdout)
    scores = {record["machine"]: record["score"] for record in records if "score" in record}
    assert (sorted(scores), max(scores, key=scores.get)) == (AXIS_IDS, "id_00.z")

    shutil.copy(data / "pump/normal_00.wav", path.parent)
    write_axes(path.with_name("normal_101.wav"), 101)
    result = cli("evaluate", axes_model, tmp_path, "--json")
    assert (result.exit_code, "excluding 1 normal clips" in result.stderr) == (0, True)


def test_each_axis_has_its_own_modbus_slot(axes_model):
    values = {
        "model": str(axes_model),
        "engine": "cpu",
        "machine": [{"source": "-", "modbus_slot": 7}],
    }
    monitors = build_fleet(GatewaySettings.from_values(values)).monitors
    assert [monitor.settings.modbus_slot for monitor in monitors] == [7, 8, 9]


def test_enrolment_adds_to_every_axis_or_to_the_named_one(axes_model, tmp_path):
    path, options = shutil.copy(axes_model, tmp_path), {"sample_rate": SAMPLE_RATE, "yes": True}
    enroll(path, "id_00", synthesize_axes(40), **options)
    model = enroll(path, "id_00.y", synthesize_axes(41), **options)
    assert [len(model.machines[name].stats.digests) for name in AXIS_IDS] == [22, 23, 22]
    assert (len(model.log), len(model.machines)) == (2, 3)


def test_a_channel_selects_one_axis(data):
    assert [report.machine_id for report in check(data, channel=2, max_files=2)] == ["id_00"]
    assert [report.machine_id for report in check(data, max_files=2)] == AXIS_IDS
