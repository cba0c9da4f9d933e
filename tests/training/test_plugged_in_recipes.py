import re
import sys
from pathlib import Path

import pytest

from asd_edge import AsdEdgeError, Scorer, enroll
from asd_edge.export import export
from asd_edge.training import train
from helpers import SAMPLE_RATE, SMALL_XVECTOR_SETTINGS, synthesize_clip

RECIPES_DOC = (Path(__file__).parents[2] / "docs/recipes.md").read_text("utf-8")


@pytest.fixture
def plugin_package(tmp_path, monkeypatch):
    """The documented example as pip would install it, with two invalid entry points added."""
    site_directory = tmp_path / "site"
    (site_directory / "my_package-1.dist-info").mkdir(parents=True)
    (site_directory / "my_package-1.dist-info/METADATA").write_text(
        "Name: my-package\nVersion: 1\n"
    )
    group, name, target = re.search(r'entry-points\."(.+)"]\n(\S+) = "(.+)"', RECIPES_DOC).groups()
    entries = [f"[{group}]", f"{name} = {target}", f"misnamed = {target}", "missing = no_package:X"]
    (site_directory / "my_package-1.dist-info/entry_points.txt").write_text("\n".join(entries))
    (site_directory / "my_package.py").write_text(
        re.search(r"```python\n(.*?)```", RECIPES_DOC, re.DOTALL)[1]
    )
    monkeypatch.syspath_prepend(site_directory)
    yield site_directory
    sys.modules.pop("my_package", None)


def test_a_plugin_recipe_trains_and_its_model_works_without_the_plugin(
    plugin_package, two_machines, tmp_path
):
    train(
        two_machines,
        "pump",
        "slow-decay",
        SMALL_XVECTOR_SETTINGS | {"epochs": 1},
        work_dir=tmp_path,
    )
    path = export("pump", out=tmp_path / "pump.onnx", work_dir=tmp_path)

    sys.path.remove(str(plugin_package))
    with pytest.raises(AsdEdgeError, match="unknown recipe 'slow-decay'"):
        export("pump", out=path, work_dir=tmp_path)
    enroll(path, "new", synthesize_clip(0, 40, machine="new"), sample_rate=SAMPLE_RATE)
    scorer = Scorer(path, "cpu")
    assert scorer.model.provenance["recipe"] == "slow-decay"
    assert scorer.score(
        synthesize_clip(1, 10, machine="new"), "new", sample_rate=SAMPLE_RATE
    ).status.is_verdict


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("misnamed", "not a Recipe whose name is 'misnamed'"),
        ("missing", "cannot load the recipe missing: No module named 'no_package'"),
        ("other", "unknown recipe 'other'; known: compact, .*slow-decay"),
    ],
)
def test_an_unusable_recipe_is_named_in_the_error(plugin_package, tmp_path, name, message):
    with pytest.raises(AsdEdgeError, match=message):
        train(tmp_path, recipe=name, work_dir=tmp_path)
