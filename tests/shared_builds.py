"""Fixture data that is built once per test run, however many pytest processes need it."""

import hashlib
import io
import os
import shutil
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from filelock import FileLock

DIRECTORY_VARIABLE = "ASD_EDGE_TEST_BUILDS"


@contextmanager
def create_shared_directory():
    """Create a temporary directory for this process and its children, unless one was inherited."""
    if DIRECTORY_VARIABLE in os.environ:
        yield
        return
    with TemporaryDirectory() as directory, patch.dict(os.environ, {DIRECTORY_VARIABLE: directory}):
        yield


@contextmanager
def claim_build(name):
    """Yield True, with the lock `name` held, until one process has completed the block."""
    marker = Path(os.environ[DIRECTORY_VARIABLE], f"{name}.complete")
    with FileLock(marker.with_suffix(".lock")):
        if not marker.exists():
            yield True
            marker.touch()
            return
    yield False


def build_once(name, build):
    """Return the directory `name`, after one process has called `build(directory)`."""
    directory = Path(os.environ[DIRECTORY_VARIABLE], name)
    with claim_build(name) as is_first:
        if is_first:
            shutil.rmtree(directory, ignore_errors=True)  # From a build that failed.
            directory.mkdir()
            build(directory)
    return directory


def cache_traces(trace_module):
    """Return `trace_module`, cached by the pickle of its arguments, weights included."""
    import onnx
    import torch

    def trace_cached(module, inputs, outputs):
        torch.save((module.eval(), inputs, outputs), pickled := io.BytesIO())
        directory = build_once(
            f"trace-{hashlib.sha256(pickled.getvalue()).hexdigest()}",
            lambda path: onnx.save(trace_module(module, inputs, outputs), path / "graph.onnx"),
        )
        return onnx.load(directory / "graph.onnx")

    return trace_cached
