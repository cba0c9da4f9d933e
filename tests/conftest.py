import gc
import logging
import os
import shutil
import sys
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path

import pytest
from click.testing import CliRunner

from asd_edge import Scorer
from asd_edge.cli import main
from asd_edge.datasets.synthetic import write_fleet
from helpers import SMALL_XVECTOR_SETTINGS
from shared_builds import build_once, cache_traces, claim_build, create_shared_directory

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Some tests import ONNX Runtime themselves.


def pytest_configure(config):
    config.add_cleanup((stack := ExitStack()).close)
    stack.enter_context(create_shared_directory())


@pytest.hookimpl(wrapper=True)
def pytest_collection(session):
    """Let one xdist worker collect first, or all would compile the same modules at once."""
    is_worker = hasattr(session.config, "workerinput")
    gc.disable()  # The imported modules are no garbage, and slow to traverse.
    try:
        with claim_build("collection") if is_worker else nullcontext():
            return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("ASD_EDGE_DATA"):
        pytest.skip("ASD_EDGE_DATA does not name a directory of real recordings")
    return Path(os.environ["ASD_EDGE_DATA"])


@pytest.fixture(scope="session")
def format_v1_directory():
    """Tiny models of synthetic pumps and their checkpoint, as format version 1 wrote them."""
    return Path(__file__).parent / "format_v1"


@pytest.fixture(scope="session", autouse=True)
def reuse_traces():
    """Trace equal modules once. Most exports are of `compact`, which has no trained weights."""
    with pytest.MonkeyPatch.context() as patch:
        if graph := sys.modules.get("asd_edge.export.graph"):  # It is too slow to import for this.
            patch.setattr(graph, "trace_module", cache_traces(graph.trace_module))
        yield


@pytest.fixture(scope="session")
def fleet():
    """Synthetic pumps and fans, id_00 to id_02, in 2 s clips. Read-only."""
    options = {"training_clip_count": 24, "test_clip_count": 6, "seconds": 2}
    write = partial(write_fleet, machine_types=("pump", "fan"), **options)
    return build_once("fleet", write)


@pytest.fixture(scope="session")
def two_machines():
    """The minimum data to train and export a classifier: two synthetic pumps, 40 s each."""
    options = {"machine_count": 2, "training_clip_count": 4, "test_clip_count": 0}
    write = partial(write_fleet, machine_types=("pump",), **options)
    return build_once("two_machines", write)


@pytest.fixture(scope="session")
def train_cached(fleet, tmp_path_factory):
    """A function that trains on `fleet` once per `name`, and returns a copy of the work directory.

    A copy, since an export writes to the directory.
    """

    def train_pumps(name, recipe=None, settings=None):
        def build(directory):
            from asd_edge.training import train

            train(fleet, "pump", recipe, settings, work_dir=directory, device="cpu")

        return shutil.copytree(build_once(name, build), tmp_path_factory.mktemp("work") / name)

    return train_pumps


@pytest.fixture(scope="session")
def work_dir(train_cached):
    """A work directory with the default recipe trained on the pumps of `fleet`."""
    return train_cached("default")


@pytest.fixture(scope="session")
def xvector_work_dir(train_cached):
    """A work directory with a small `xvector` trained on `fleet`, for its pumps. Read-only."""
    return train_cached("xvector", "xvector", SMALL_XVECTOR_SETTINGS | {"epochs": 8})


@pytest.fixture(scope="session")
def autoencoder_work_dir(train_cached):
    """The same with a small `autoencoder`."""
    settings = {"epochs": 25, "learning_rate": 0.03, "bands": 32}
    return train_cached("autoencoder", "autoencoder", settings)


@pytest.fixture(scope="session")
def export_cached():
    """A function that exports a directory of `train_cached` once per precision and target."""

    def export_model(work_dir, precision, target):
        def build(directory):
            from asd_edge.export import export

            options = {"precision": precision, "target": target, "work_dir": work_dir}
            export("pump", out=directory / "pump.onnx", **options)

        return build_once(f"{work_dir.name}-{precision}-{target}", build) / "pump.onnx"

    return export_model


@pytest.fixture(scope="session")
def model_path(work_dir, export_cached):
    """The pump model, with a 2 s window. Read-only: use `model_copy` to modify it."""
    return export_cached(work_dir, "fp32", "any")


@pytest.fixture
def model_copy(model_path, tmp_path):
    return Path(shutil.copy(model_path, tmp_path))


@pytest.fixture(scope="session")
def scorer(model_path):
    return Scorer(model_path, engine="cpu")


@pytest.fixture(scope="session")
def tonal_model_path():
    from defect_helpers import learn_tonal_model

    return build_once("tonal", learn_tonal_model) / "tonal.onnx"


@pytest.fixture(scope="session")
def speed_model_path():
    from speed_models import learn_speed_model

    return build_once("speed", learn_speed_model) / "tonal.onnx"


@pytest.fixture(autouse=True)
def isolate_state_directory(tmp_path_factory, monkeypatch):
    """Keep each test's gateway history out of the user's state directory."""
    monkeypatch.delenv("STATE_DIRECTORY", raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """A function that runs a CLI command in this process, with `tmp_path` as working directory."""
    monkeypatch.chdir(tmp_path)
    yield lambda *argv, **options: CliRunner().invoke(
        main, [str(argument) for argument in argv], catch_exceptions=False, **options
    )
    logging.getLogger("asd_edge").handlers.clear()
    logging.getLogger("asd_edge").setLevel(logging.NOTSET)
