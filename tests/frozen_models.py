"""Run frozen models with plain ONNX Runtime, as a client without asd-edge does."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

from asd_edge import Scorer
from asd_edge.model_file.onnx_container import check_self_contained
from helpers import SAMPLE_RATE, synthesize_clip


def read_metadata(path):
    entries = onnx.load(path).metadata_props
    return {entry.key.removeprefix("asd_edge."): entry.value for entry in entries}


def run_frozen(path, windows, machine_indices=None, speeds=None):
    """Return every output by name, from a session with ONNX Runtime's default optimizations."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    inputs = {"audio": np.stack(windows)}
    if machine_indices is not None:
        inputs["machine_index"] = np.array(machine_indices, np.int32)
    if speeds is not None:
        inputs["speed"] = np.array(speeds, np.float32)
    names = [output.name for output in session.get_outputs()]
    outputs = dict(zip(names, session.run(None, inputs), strict=True))
    statuses = json.loads(read_metadata(path)["statuses"])
    return outputs | {"status_name": [statuses[code] for code in outputs["status"]]}


def make_test_windows(sample_count):
    """Return synthetic windows by name: normal, anomalous, sensor faults and invalid samples."""
    normal, faulty = (
        synthesize_clip(seconds=sample_count / SAMPLE_RATE, fault=fault) for fault in (None, "rub")
    )
    with_nan, with_infinity = normal.copy(), normal.copy()
    with_nan[101], with_infinity[0] = np.nan, np.inf
    return {
        "normal": normal,
        "nan": with_nan,
        "faulty": faulty,
        "infinity": with_infinity,
        "int16 scale": normal * 32768,
        "overflow": normal * np.float32(1e30),
        "silent": np.zeros_like(normal),
        "constant": np.full_like(normal, 0.3),
        "clipped": np.clip(normal * 100, -1, 1),
        "looped": np.resize(normal[:2000], sample_count),
    }


def assert_frozen_matches_scorer(frozen_path, model_path, tolerance=1e-3):
    """Score one mixed batch, which also shows that no invalid row affects another."""
    scorer, metadata = Scorer(model_path, "cpu"), read_metadata(frozen_path)
    windows = list(make_test_windows(int(metadata["window_samples"])).values())
    if "machine_ids" in metadata:
        known_ids = json.loads(metadata["machine_ids"])
        windows += [windows[0]] * len(known_ids)
        indices = [number % len(known_ids) for number in range(len(windows))]
        machine_ids = [known_ids[index] for index in indices]
    else:
        indices, machine_ids = None, [metadata["machine_id"]] * len(windows)
    outputs = run_frozen(frozen_path, windows, indices)
    expected = scorer.score_raw_windows(windows, machine_ids)
    assert outputs["status_name"] == [result.status for result in expected]
    assert {"error", "silent", "constant"} < set(outputs["status_name"])
    assert np.isfinite(outputs["score"]).any()
    for name in ("score", "threshold", "level_db"):
        values = [getattr(result, name) for result in expected]
        assert outputs[name].tolist() == pytest.approx(values, abs=tolerance, nan_ok=True)

    proto = onnx.load(frozen_path)
    assert (proto.ir_version, [entry.version for entry in proto.opset_import]) == (8, [17])
    onnx.checker.check_model(proto, full_check=True)
    check_self_contained(frozen_path.read_bytes())
