"""Test that a manifest.csv states each recording's machine and label."""

import pytest

from asd_edge import enroll
from asd_edge.datasets.layouts import scan
from asd_edge.errors import DataError


@pytest.fixture
def scan_manifest(tmp_path):
    """Write a manifest of whitespace-separated rows, create its files, and describe the clips."""

    def create_and_scan(text, machine_type=None, subdirectory="."):
        root, rows = tmp_path / "data", text.split()
        paths = [root / row.split(",")[0] for row in rows[1:]]
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        (root / "manifest.csv").write_text("\n".join(rows))
        clips = {clip.path: clip for clip in scan(root / subdirectory, machine_type)}
        return [
            f"{clip.machine} {'trainable' if clip.is_trainable else clip.label}"
            for clip in map(clips.get, paths)
            if clip
        ]

    return create_and_scan


EXPECTED_BY_MANIFEST = {
    "file,machine,label 1.wav,a,normal 2.wav,b,OK 3.wav,a,Faulty": (
        "data/a trainable, data/b trainable, data/a anomalous"
    ),
    "file,machine,label iO/1.wav,a,normal low_oil/1.wav,a,abnormal": (
        "data/a trainable, data/a anomalous"
    ),
    "file,machine fan/1.wav,a mixer/b/1.wav,b": "fan/a trainable, mixer/b trainable",
    "file,type,machine wav/1.wav,mill,a wav/2.wav,saw,a": "mill/a trainable, saw/a trainable",
    "file,label fan/bad_homburg/1.wav,normal fan/ok/2.wav,abnormal": (
        "fan/bad_homburg trainable, fan/id_00 anomalous"
    ),
    "file,label fan/normal/1.wav, fan/low_oil/1.wav,abnormal": (
        "fan/id_00 trainable, fan/id_00 anomalous"
    ),
    "file,label fan/a/ok_1.wav, fan/a/rattle_1.wav,normal fan/a/test/1.wav,normal": (
        "fan/a trainable, fan/a trainable, fan/a normal"
    ),
}


@pytest.mark.parametrize(("text", "expected"), EXPECTED_BY_MANIFEST.items())
def test_manifest_overrides_the_names(scan_manifest, text, expected):
    assert scan_manifest(text) == expected.split(", ")


def test_manifest_applies_to_a_subdirectory_and_takes_the_requested_type(scan_manifest):
    text = "file,machine,label faulty/1.wav,a,normal other/1.wav,a,normal"
    assert scan_manifest(text, "pump", "faulty") == ["pump/a trainable"]


@pytest.mark.parametrize("label", ["1", "IR007", "yes"])
def test_unknown_label_is_an_error_that_names_its_line(scan_manifest, label):
    with pytest.raises(DataError, match=f"line 3 of .*manifest.csv is '{label}'; expected normal"):
        scan_manifest(f"file,machine,label 1.wav,a,normal 2.wav,a,{label}")


def test_unlisted_recordings_are_counted_and_must_sound_like_the_listed(
    write_group, tmp_path, caplog
):
    rows = [f"{path.name},normal" for path in write_group("pump/a/1{}.wav")]
    (tmp_path / "data/manifest.csv").write_text("\n".join(["file,label", *rows]))
    write_group("pump/a/2{}.wav")
    assert len(scan(tmp_path / "data")) == 8
    assert "manifest.csv has no label for 4 of the recordings" in caplog.text
    write_group("pump/a/2{}.wav", fault="rub")
    with pytest.raises(DataError, match="sound different"):
        scan(tmp_path / "data")


@pytest.mark.parametrize(
    ("header", "healthy", "faulty"), [("file,clase", "0", "1"), ("archivo,clase", "sano", "roto")]
)
def test_groups_in_another_column_must_sound_alike(write_group, tmp_path, header, healthy, faulty):
    rows = [f"{path.name},{healthy}" for path in write_group("pump/a/1{}.wav")]
    rows += [f"{path.name},{faulty}" for path in write_group("pump/a/2{}.wav", fault="rub")]
    (tmp_path / "data/manifest.csv").write_text("\n".join([header, *rows]))
    with pytest.raises(DataError, match="sound different"):
        scan(tmp_path / "data")


def test_enroll_takes_only_the_normal_rows_of_its_machine(write_group, tmp_path, model_copy):
    rows = [f"{path.name},north,normal" for path in write_group("1{}.wav", 20)]
    rows += [f"{path.name},north,abnormal" for path in write_group("2{}.wav", 2, fault="rub")]
    rows += [f"{path.name},south,normal" for path in write_group("3{}.wav", 2)]
    (tmp_path / "data/manifest.csv").write_text("\n".join(["file,machine,label", *rows]))
    assert enroll(model_copy, "north", tmp_path / "data").machines["north"].stats.window_count == 20


@pytest.fixture
def scan_table(tmp_path):
    """Create the files `names` and a manifest with `content`, and return the scanned labels."""

    def create_and_scan(names, content, subdirectory="."):
        for name in names.split():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).touch()
        (tmp_path / "manifest.csv").write_bytes(content)
        return [clip.label for clip in scan(tmp_path / subdirectory, "pump")]

    return create_and_scan


@pytest.mark.parametrize(
    ("names", "content"),
    [
        ("1.wav 2.wav", b'"file,label"\r\n"1.wav,normal"\r\n"2.wav,abnormal"\r\n'),
        ("1_ok.wav 2_ng.wav", b"path,label\n1_ok.wav,0\n2_ng.wav,1\n"),
        ("1.wav 2_ng.wav", b"path,class\n1.wav,good\n2_ng.wav,bad\n"),
        ("1.wav ng/1.wav", b"path,filename,notes\n1.wav,1,first, of two\n"),
        ("1.wav 2_ng.wav", b"name,bytes\n1.wav,320044\n2_ng.wav,320044\n"),
        ("1.wav ng/1.wav", b"file,type\n1.wav,audio\n"),
        ("1.wav 2_ng.wav", b'file,notes\n"invoice,1\n'),
        ("1.wav 2_ng.wav", b"file,label\nnut.jpg,bad\n"),
    ],
    ids=[
        "quoted lines",
        "digits",
        "other column",
        "file listing",
        "no file column",
        "type",
        "invalid",
        "images",
    ],
)
def test_unambiguous_table_is_accepted(scan_table, names, content):
    assert scan_table(names, content) == ["normal", "anomalous"]


@pytest.mark.parametrize(
    ("names", "content", "message"),
    [
        ("1.wav", b"file,label\n1.wav,no longer normal\n", "expected normal or abnormal"),
        ("1.wav", b"file,label\n1.wav,ok?\n", "expected normal or abnormal"),
        ("ok/1.wav ok/2.wav", b"file,label\n2.wav,rattle\n", "expected normal or abnormal"),
        ("1.wav 2.wav", b"file,class\n1.wav,normal\n2.wav,abnormal\n", "no column 'label'"),
        ("1.wav 2.wav", b"1.wav,good\n2.wav,bad\n", "no column 'label'"),
        ("1.wav 2.wav", b"name,label\n1.wav,0\n2.wav,1\n", "no header row"),
        ("1.wav 02.wav", b"file,label\n2,abnormal\n", "labels '2' as a fault, but no file"),
    ],
)
def test_fault_in_an_unreadable_row_is_not_learnt(scan_table, names, content, message):
    with pytest.raises(DataError, match=message):
        scan_table(names, content)


def test_fault_outside_the_scanned_directory_is_not_unmatched(scan_table):
    assert scan_table("a/1.wav b/2.wav", b"file,label\n2.wav,abnormal\n", "a") == ["normal"]
