"""Test what a directory scan skips, and how it reports that."""

import pytest

from asd_edge.audio.file_discovery import find_recordings


@pytest.mark.parametrize(
    "name",
    """#recycle, @Recycle, $RECYCLE.BIN, RECYCLER, @eaDir, #snapshot, ~snapshot, @Recently-Snapshot,
    Trashbox, Network Trash Folder, System Volume Information, FOUND.000, thumbnails""".split(","),
)
def test_recycle_bins_and_system_directories_are_skipped_and_logged(tmp_path, caplog, name):
    caplog.set_level("INFO")
    (directory := tmp_path / name.strip() / "id_00").mkdir(parents=True)
    (directory / "0.wav").touch()
    assert find_recordings(tmp_path) == []
    assert "recycle bin or a system directory" in caplog.text
    assert find_recordings(directory) == [directory / "0.wav"]


@pytest.mark.parametrize("path", ["#1/0.wav", "recycle/0.wav", "trash_pump/_snapshot_1.wav"])
def test_similar_names_are_scanned(tmp_path, path):
    (tmp_path / path).parent.mkdir()
    (tmp_path / path).touch()
    assert find_recordings(tmp_path) == [tmp_path / path]


def test_files_of_other_types_are_counted_in_one_line(tmp_path, caplog):
    caplog.set_level("INFO")
    (tmp_path / "a").mkdir()
    for name in ["0.wav", "1.JPG", "a/2.jpg", "a/3.dss", "a/LICENSE", "a/.DS_Store"]:
        (tmp_path / name).touch()
    assert find_recordings(tmp_path) == [tmp_path / "0.wav"]
    assert caplog.messages == [
        "skipped 4 files by type: 2 '.jpg', 1 '.dss', 1 without an extension"
    ]
