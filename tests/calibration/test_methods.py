from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import soundfile

from asd_edge import AsdEdgeError, Scorer, enroll
from asd_edge.calibration.methods import load_method
from asd_edge.calibration.methods.cross_fitting import NO_FOLD, cross_fit
from asd_edge.calibration.teaching import propose_enrolment
from asd_edge.datasets.layouts import scan
from asd_edge.model_file.encoding import encode_model, read_model
from asd_edge.training.corpus_building import build_corpus
from asd_edge.training.settings import Settings
from helpers import SAMPLE_RATE, synthesize_clip
from stored_v2 import DIRECTORY, copy_fixture


@pytest.fixture
def write_mean_model(tmp_path):
    """A function that writes a small `mean` model, with changes to its calibration entry."""

    def write_model(**changes):
        model = read_model(DIRECTORY / "mean.onnx")
        tunables = model.calibration.tunables | changes.pop("tunables", {})
        calibration = replace(model.calibration, tunables=tunables, **changes)
        path = tmp_path / "model.onnx"
        path.write_bytes(encode_model(replace(model, calibration=calibration)))
        return path

    return write_model


def extract_training_windows(model_path, audio):
    """Return the windows that an enrolment of `audio` passes to the model's method."""
    model = read_model(model_path)
    method_class, any_machine = type(load_method(model)), model.machines["id_00"]
    with mock.patch.object(method_class, "enroll_machine", return_value=any_machine) as spy:
        propose_enrolment(model_path, "new", audio, sample_rate=SAMPLE_RATE)
    return spy.call_args.args[0]


def test_enrolment_uses_the_stored_config(write_mean_model):
    def count_distances_after_enrolment(path):
        model = enroll(path, "id_00", synthesize_clip(300, 10), sample_rate=SAMPLE_RATE, yes=True)
        return model.machines["id_00"].stats.held_out_window_count

    assert count_distances_after_enrolment(write_mean_model()) > 7
    path = write_mean_model(tunables={"max_evidence": 7})
    assert count_distances_after_enrolment(path) == 7
    assert read_model(path).calibration.tunables["max_evidence"] == 7


def test_a_mean_model_refuses_audio_above_the_maximum_merge_score(write_mean_model):
    """The stored network is barely trained, so the maximum is lowered to below any score."""
    path, audio = write_mean_model(tunables={"blurring_score": -100}), synthesize_clip(300, 5)
    with pytest.raises(AsdEdgeError, match=r"another operating mode.*--forget"):
        enroll(path, "id_00", audio, sample_rate=SAMPLE_RATE, yes=True)


def test_an_unknown_method_scores_and_asks_for_an_upgrade_to_enrol(write_mean_model):
    path = write_mean_model(method="later")
    result = Scorer(path, "cpu").score(synthesize_clip(seconds=1), "id_00", sample_rate=SAMPLE_RATE)
    assert result.status.is_verdict
    with pytest.raises(AsdEdgeError, match=r"method 'later'.*upgrade"):
        enroll(path, "id_00", synthesize_clip(), sample_rate=SAMPLE_RATE)


def test_windows_next_to_a_held_out_fold_are_not_fitted(write_mean_model):
    """Each 5 s share a background tone. Without a gap, that lowers the held-out distances."""
    rng, time = np.random.default_rng(0), np.arange(5 * SAMPLE_RATE) / SAMPLE_RATE
    tones = [0.05 * np.sin(2 * np.pi * rng.uniform(200, 6000) * time) for _ in range(8)]
    audio = synthesize_clip(0, 40, machine="new") + np.concatenate(tones)
    windows = extract_training_windows(write_mean_model(), audio)

    def compute_mean_distance(gap_seconds):
        method = load_method(read_model(write_mean_model(tunables={"gap_seconds": gap_seconds})))
        return method.fit({"new": windows}).machines["new"].stats.arrays["evidence.0"].mean()

    assert compute_mean_distance(5) > compute_mean_distance(0) + 0.01


def test_cross_fitting_evaluates_each_window_against_a_fit_without_its_fold():
    values = [np.array([1, 2, 4, 8]), np.array([10, 20])]
    folds = [np.array([0, 0, 1, NO_FOLD]), np.array([0, 1])]

    def sum_training_values(held_out_masks):
        return sum(row[~mask].sum() for row, mask in zip(values, held_out_masks, strict=True))

    first, second = cross_fit(folds, 2, sum_training_values, lambda total, _index, _mask: total)
    # Fold 0 of the first machine is held out with fold 1 of the second.
    np.testing.assert_array_equal(first, [22, 22, 31, np.nan])
    np.testing.assert_array_equal(second, [31, 22])


def test_a_fit_does_not_affect_later_fits(model_path):
    pump, fan = (
        extract_training_windows(model_path, synthesize_clip(0, 40, machine=machine))
        for machine in ("pump/new", "fan/new")
    )
    method = load_method(read_model(model_path))
    calibration = method.calibration
    first, second = (method.fit({"id_00": pump}, [fan]) for _ in range(2))
    assert method.calibration == calibration
    np.testing.assert_array_equal(
        first.machines["id_00"].reference, second.machines["id_00"].reference
    )


def test_training_and_enrolment_reject_the_same_windows(tmp_path, caplog):
    with_dropout, faint = synthesize_clip(1, 1.3), synthesize_clip(2, 1) / 50
    with_dropout[-5000:-500] = 0
    (tmp_path / "data").mkdir()
    for name, audio in {
        "good": synthesize_clip(0, 40),
        "good_gap": with_dropout,
        "good_faint": faint,
    }.items():
        soundfile.write(tmp_path / f"data/{name}.wav", audio, SAMPLE_RATE, "FLOAT")

    build_corpus(tmp_path / "data", scan(tmp_path / "data", "pump"), Settings(window_seconds=1))
    training_messages = [line for line in caplog.messages if "left out" in line]
    caplog.clear()
    enroll(copy_fixture("mean.onnx", tmp_path), "new", tmp_path / "data")
    assert caplog.messages == training_messages
    assert len(training_messages) == 2
    assert "faint.wav at 0 s: far below the usual level" in training_messages[0]
    assert "gap.wav at 0.3 s: the signal drops out" in training_messages[1]
