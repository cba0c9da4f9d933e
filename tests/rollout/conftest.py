import shutil
from functools import partial
from pathlib import Path

import pytest

from rollout_helpers import apply_local_changes, learn_central_model
from shared_builds import build_once


@pytest.fixture(scope="session")
def central_model(fleet):
    """The path of another fit of the machines of `model_path`. Read-only."""
    return build_once("central", partial(learn_central_model, fleet)) / "central.onnx"


@pytest.fixture(scope="session")
def taught_model_source(model_path, tmp_path_factory):
    return apply_local_changes(shutil.copy(model_path, tmp_path_factory.mktemp("taught")))


@pytest.fixture
def taught_model(taught_model_source, tmp_path):
    """The path of a copy of `model_path` after `apply_local_changes`, with no backup yet."""
    (tmp_path / "models").mkdir()
    return Path(shutil.copy(taught_model_source, tmp_path / "models"))
