"""Test the fields that `parse_path` extracts from one path."""

from pathlib import Path

import pytest

from asd_edge.datasets.labels import parse_path
from asd_edge.datasets.machine_assignment import parse_dcase_name


@pytest.mark.parametrize("root", [Path(), Path("../faulty"), Path("/faulty/test")])
def test_names_in_the_root_are_ignored(root):
    record = parse_path(root / "pump/north/Pump_IO_7.wav", root)
    assert (record.directories, record.label, record.is_test) == (("pump", "north"), None, False)


def test_dcase_attributes_are_not_labels():
    record = parse_path(Path("car/test/section_01_target_test_normal_0001_belt_worn.wav"))
    assert record.label == "normal"
    assert (*parse_dcase_name(record.path), record.is_test) == ("section_01", "target", True)
