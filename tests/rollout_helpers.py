"""A model with local changes, and a model of the same machines that was fitted elsewhere."""

import shutil

from asd_edge import Scorer, enroll, learn
from asd_edge.calibration import teaching
from asd_edge.model_file.encoding import encode_model, read_model
from asd_edge.model_file.versions import compute_fit_version, compute_model_version
from helpers import SAMPLE_RATE, synthesize_clip, synthesize_clips


def apply_local_changes(path):
    """Enrol a faster speed and mark a fault for id_00, and set the threshold of id_01."""
    clips = synthesize_clips("pump/id_00", speed=1.4)
    enroll(path, "id_00", clips, sample_rate=SAMPLE_RATE, yes=True)
    fault = synthesize_clip(fault="rub")
    teaching.propose_marking(path, "id_00", fault, sample_rate=SAMPLE_RATE).apply()
    teaching.propose_threshold(path, "id_01", value=3.5).apply()
    return path


def learn_central_model(fleet, directory):
    """Return the path of a model of the pumps of `fleet`, fitted to all but two clips of each."""
    for source in fleet.glob("pump/*/normal"):
        target = shutil.copytree(source, directory / source.relative_to(fleet))
        for path in sorted(target.iterdir())[:2]:
            path.unlink()
    return learn(directory, "pump", directory / "central.onnx")["pump"]


def read_version(path):
    return compute_model_version(read_model(path))


def assert_local_changes_kept(model, central_path):
    """Assert that `model` is the fit at `central_path`, after `apply_local_changes`."""
    assert compute_fit_version(model) == compute_fit_version(read_model(central_path))
    assert model.machines["id_01"].threshold == 3.5
    assert len(model.overrides["id_00"].known_faults) == 1
    clips = [synthesize_clip(200, speed=1.4), synthesize_clip(200, fault="rub")]
    scorer = Scorer(encode_model(model), "cpu")
    results = scorer.score_batch(clips, "id_00", sample_rate=SAMPLE_RATE)
    assert [result.status for result in results] == ["normal", "anomalous"]
