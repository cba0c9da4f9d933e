"""Helpers that run the programs built by `make test-c`, and compare their output with Python's."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from helpers import SAMPLE_RATE, synthesize_clips

ROOT = Path(__file__).parents[2]
BUILDS = Path(os.environ.get("ASD_EDGE_C_BUILDS", ""))
needs_builds = pytest.mark.skipif(not BUILDS.name, reason="`make test-c` runs these")


def get_program_command(build, program):
    """Return the argv that starts `program` of the build `release`, `sanitized` or `aarch64`."""
    emulator = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"] if build == "aarch64" else []
    return [*emulator, BUILDS / build / program]


def run_program(*argv, check=False, cwd=None, stdin=None, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    process = subprocess.run(
        list(map(str, argv)),
        input=stdin, capture_output=True, text=True, cwd=cwd, env=environment, timeout=300,
    )  # fmt: skip
    assert not (check and process.returncode), process.stdout + process.stderr
    assert "Sanitizer" not in process.stderr, process.stderr
    return process


def to_int16(samples):
    return np.round(samples * 32767).astype(np.int16)


NATIVE, SANITIZED, QEMU = (
    get_program_command(build, "example/asd-edge-score")
    for build in ("release", "sanitized", "aarch64")
)


def find_onnxruntime_library(directory):
    return next(Path(directory).rglob("libonnxruntime.so.*"), None)


def find_clip_with_status(scorer, status, machine_id):
    """Return a synthetic clip that `scorer` gives `status`. The small test model misses some."""
    fault = "whine" if status == "anomalous" else None
    clips = synthesize_clips(f"pump/{machine_id}", fault=fault)
    return next(
        c for c in clips if scorer.score(c, machine_id, sample_rate=SAMPLE_RATE).status == status
    )


def assert_matches_python(row, scorer, clip, machine_id, tolerance=1e-3, speed=None):
    expected = scorer.score(clip, machine_id, sample_rate=SAMPLE_RATE, speed=speed).to_dict()
    assert {name: row.get(name) for name in expected} == pytest.approx(expected, abs=tolerance)
