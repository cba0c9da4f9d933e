"""The files in format_v2/, and the inputs and queries that produced its expected.json.

Commit 26388a7 wrote them from synthetic audio, and they must never be regenerated. Their tunables
and most of their settings differ from the defaults, so that a default cannot hide a lost key.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

from asd_edge import Scorer, enroll
from asd_edge.datasets.synthetic import write_fleet
from asd_edge.gateway.explanation import explain
from gateway_helpers import write_config
from helpers import SAMPLE_RATE, synthesize_clip

DIRECTORY = Path(__file__).parent / "format_v2"
GATEWAY_MACHINES = ("id_00", "id_01", "spare", "north")
"""In channel order. `north` is in its learning period."""


def read_expected(name):
    return json.loads((DIRECTORY / "expected.json").read_text())[name]


def copy_fixture(name, output_directory):
    copy = shutil.copytree if (DIRECTORY / name).is_dir() else shutil.copy
    return Path(copy(DIRECTORY / name, output_directory / name))


def approximate(expected, tolerance=0.005):
    """Return the JSON value `expected` with each float as a `pytest.approx`."""
    if isinstance(expected, dict):
        return {key: approximate(value, tolerance) for key, value in expected.items()}
    if isinstance(expected, list):
        return [approximate(value, tolerance) for value in expected]
    if isinstance(expected, float):
        return pytest.approx(expected, rel=tolerance, abs=tolerance)
    return expected


def write_recordings(output_directory):
    """Write the recordings that the checkpoints were trained on."""
    write_fleet(
        output_directory,
        machine_types=("pump", "fan"),
        machine_count=2,
        training_clip_count=5,
        test_clip_count=0,
    )
    return output_directory


def write_fault(output_directory, fault):
    path = output_directory / f"{fault}.wav"
    soundfile.write(path, synthesize_clip(100, 1, fault), SAMPLE_RATE)
    return path


def score_clips(model_path):
    """Return [score, threshold, status] of fixed clips for each machine of the model."""
    scorer, results = Scorer(model_path, "cpu"), {}
    clips = {"normal": {}, "rub": {"fault": "rub"}, "second_mode": {"machine": "pump/loaded"}}
    for machine_id in scorer.machine_ids:
        for name, options in clips.items():
            audio = synthesize_clip(100, 1, **({"machine": f"pump/{machine_id}"} | options))
            result = scorer.score(audio, machine_id, sample_rate=SAMPLE_RATE)
            score = result.score if result.status.is_verdict else None
            results[f"{machine_id}/{name}"] = [score, result.threshold, result.status.value]
    return results


def explain_faults(model_path):
    scorer = Scorer(model_path, "cpu")
    explanations = {
        fault: explain(scorer, synthesize_clip(100, 1, fault), "id_00", sample_rate=SAMPLE_RATE)
        for fault in ("whine", "rub")
    }
    return {
        # A change of speed has gained this suffix.
        fault: [
            str(d).removesuffix(", like the same machine at another speed")
            for d in explanation.differences
        ]
        for fault, explanation in explanations.items()
    }


def enroll_more_audio(model_path):
    """Add audio to each stored machine, which rebuilds its reference, and add one machine."""
    for machine_id in Scorer(model_path, "cpu").machine_ids:
        audio = synthesize_clip(300, 10, machine=f"pump/{machine_id}")
        enroll(model_path, machine_id, audio, sample_rate=SAMPLE_RATE, yes=True)
    enroll(
        model_path, "added", synthesize_clip(0, 45, machine="pump/added"), sample_rate=SAMPLE_RATE
    )


def write_gateway_config(directory, learning_model="north.onnx"):
    """Write a config for `directory`/compact.onnx and `directory`/state, with PCM on stdin.

    The stored state was written with compact.onnx as `learning_model`, which now cannot enrol.
    """
    source = {"source": "-", "rate": SAMPLE_RATE, "channels": len(GATEWAY_MACHINES)}
    machines = [
        {"id": name, "channel": channel, **source} for channel, name in enumerate(GATEWAY_MACHINES)
    ]
    machines[-1] |= {"learn": "44s", "model": learning_model}
    rule = {"raise_seconds": 8, "clear_seconds": 10}
    return write_config(directory / "gateway.toml", "compact.onnx", machines, "state", alarm=rule)


def synthesize_channels(take, seconds, faulty_machines=()):
    """Return int16 samples of shape (frames, machines)."""
    channels = [
        synthesize_clip(take, seconds, "rub" if name in faulty_machines else None, f"pump/{name}")
        for name in GATEWAY_MACHINES
    ]
    return np.round(np.stack(channels, axis=1) * 32767).astype("<i2")
