"""Test the machine, label and split that `scan` assigns in each directory layout."""

import pytest

from asd_edge.datasets.layouts import scan
from asd_edge.errors import DataError


@pytest.fixture
def create_files(tmp_path):
    def create(*names):
        """Create an empty file at each relative path in `names`, and return their root."""
        for name in names:
            path = tmp_path / "data" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        return tmp_path / "data"

    return create


def describe_clip(clip):
    """Return the machine, label, domain and trainability of `clip`, separated by spaces."""
    trainable = "trainable" if clip.is_trainable else None
    return " ".join(
        filter(None, [clip.machine, clip.label or "unlabelled", clip.domain, trainable])
    )


PUBLIC_LAYOUT_CASES = """
dev_data/fan/train/normal_id_02_00000000.wav -> fan/id_02 normal trainable
dev_data/ToyCar/test/normal_id_01_00000003.wav -> ToyCar/id_01 normal
ToyCar/test/anomaly_id_01_00000003.wav -> ToyCar/id_01 anomalous
eval_data/fan/test/id_05_00000000.wav -> fan/id_05 unlabelled
fan/train/section_01_target_train_normal_0000_vel_1.wav -> fan/section_01 normal target trainable
fan/source_test/section_00_source_test_anomaly_0000.wav -> fan/section_00 anomalous source
eval_data/fan/target_test/section_03_target_test_0000.wav -> fan/section_03 unlabelled target
dev/raw/gear/test/section_00_target_test_normal_0001_volt_1.5.wav -> gear/section_00 normal target
ToyTank/test/section_00_source_anomaly_0001_.wav -> ToyTank/section_00 anomalous source
3DPrinter/test/section_00_0000.wav -> 3DPrinter/section_00 unlabelled
slider/id_04/normal/00000000.wav -> slider/id_04 normal trainable
mimii/-6_dB/slider/id_04/abnormal/00000000.wav -> slider/id_04 anomalous
"""
USER_LAYOUT_CASES = """
pump/north/a.wav -> pump/north normal trainable
Pumpe Süd/Nr. 1, links/2025/03/A.WAV -> Pumpe Süd/Nr. 1, links normal trainable
pump/a.flac -> pump/id_00 normal trainable
pump/id_07/2025-03-01/a.wav -> pump/id_07 normal trainable
pump/id_07/id_07_20250301.wav -> pump/id_07 normal trainable
pump/north/normal_id_04_00000000.wav -> pump/north normal trainable
pump/north/march/id_3/a.wav -> pump/north normal trainable
pump/train/north/a.wav -> pump/north normal trainable
pump/north/Abnormal/bearing/a.wav -> pump/north anomalous
pump/north/ANOMALY-12.wav -> pump/north anomalous
pump/north/TEST/a.wav -> pump/north unlabelled
test/pump/north/normal/a.wav -> pump/north normal
pump/test-rig/latest/a.wav -> pump/test-rig normal trainable
"""
SINGLE_TYPE_CASES = """
a.wav -> pump/id_00 normal trainable
abnormal/a.wav -> pump/id_00 anomalous
north/a.wav -> pump/north normal trainable
north/2025-03-01/a.wav -> pump/north normal trainable
id_07/night/a.wav -> pump/id_07 normal trainable
test/anomaly_id_02_00000000.wav -> pump/id_02 anomalous
"""


@pytest.mark.parametrize("case", (PUBLIC_LAYOUT_CASES + USER_LAYOUT_CASES[1:]).strip().splitlines())
def test_machine_and_label_are_parsed_from_the_path(create_files, case):
    path, expected = case.split(" -> ")
    assert [describe_clip(clip) for clip in scan(create_files(path))] == [expected]


@pytest.mark.parametrize("case", SINGLE_TYPE_CASES.strip().splitlines())
def test_single_type_directory_is_scanned_with_a_machine_type(create_files, case):
    path, expected = case.split(" -> ")
    assert [describe_clip(clip) for clip in scan(create_files(path), "pump")] == [expected]


@pytest.mark.parametrize(
    ("path", "subdirectory", "machine_type", "expected"),
    [
        ("fan/train/normal_id_02_00000000.wav", "fan", None, "fan/id_02 normal trainable"),
        ("fan/train/normal_id_02_00000000.wav", "fan/train", "FAN", "fan/id_02 normal trainable"),
        ("fan/test/id_05_00000000.wav", "fan/test", None, "fan/id_05 unlabelled"),
        ("fan/id_06/normal/0.wav", "fan/id_06", "fan", "fan/id_06 normal trainable"),
        ("fan/north/night/0.wav", "fan", "Fan", "fan/north normal trainable"),
        ("test/fan/north/0.wav", "test", None, "fan/north normal trainable"),
    ],
)
def test_subdirectory_of_a_data_set_is_scanned(
    create_files, path, subdirectory, machine_type, expected
):
    assert [
        describe_clip(clip) for clip in scan(create_files(path) / subdirectory, machine_type)
    ] == [expected]


def test_mixed_id_formats_share_one_type(create_files):
    directory = create_files("pump/id_01/a.wav", "pump/north/a.wav") / "pump"
    assert [clip.machine for clip in scan(directory, "pump")] == ["pump/id_01", "pump/north"]


def test_machine_type_does_not_filter_clips(create_files):
    directory = create_files("fan/a/0.wav", "slider/b/0.wav")
    assert [clip.machine for clip in scan(directory, "Slider")] == ["fan/a", "slider/b"]


@pytest.mark.parametrize("path", ["north/0.wav", "id_00/0.wav", "train/normal_id_00_00000000.wav"])
def test_misspelled_type_error_lists_the_known_types(create_files, path):
    with pytest.raises(DataError, match="unknown machine type 'slidr'; known: fan, slider"):
        scan(create_files(f"fan/{path}", f"slider/{path}"), "slidr")


def test_clip_outside_any_type_directory_is_rejected(create_files):
    with pytest.raises(DataError, match=r"loose\.wav belongs to no machine type"):
        scan(create_files("fan/a/0.wav", "loose.wav"))


def test_hidden_files_and_supplemental_noise_are_ignored(create_files):
    ignored_paths = [
        "fan/a/._0.wav",
        "fan/.DS_Store",
        "fan/attributes_00.csv",
        "__MACOSX/fan/a/0.wav",
    ]
    directory = create_files(*ignored_paths, "fan/supplemental/section_00_noise_0000.wav")
    with pytest.raises(DataError, match="no recordings"):
        scan(directory)


def test_2020_list_labels_apply_per_type_and_clips_stay_untrainable(create_files):
    names = ["fan/test/id_01_00000000", "fan/test/id_01_00000001", "pump/test/id_01_00000000"]
    directory = create_files(*(f"eval_data/{name}.wav" for name in names))
    (directory / "eval_data_list.csv").write_bytes(
        b"\xef\xbb\xbffan\r\nid_01_00000000.wav,anomaly_id_01_00000007.wav,1\r\n\r\n"
        b"pump,,\r\nid_01_00000000.wav,normal_id_01_00000003.wav,0\r\n"
    )
    expected = ["fan/id_01 anomalous", "fan/id_01 unlabelled", "pump/id_01 normal"]
    assert [describe_clip(clip) for clip in scan(directory)] == expected
    assert [describe_clip(clip) for clip in scan(directory / "eval_data/pump")] == expected[2:]


def test_lists_after_2020_include_the_domain(create_files):
    directory = create_files("Sander/test/section_00_0002.wav")
    (directory / "eval_data_list_2026.csv").write_text(
        "Sander\nsection_00_0002.wav,section_00_target_test_anomaly_0002_spd_1.wav\n"
    )
    assert [describe_clip(clip) for clip in scan(directory)] == [
        "Sander/section_00 anomalous target"
    ]


def test_invalid_list_row_error_includes_the_line_number(create_files):
    directory = create_files("fan/test/id_01_00000000.wav")
    (directory / "eval_data_list.csv").write_text("fan\nid_01_00000000.wav,x.wav,maybe\n")
    with pytest.raises(DataError, match="line 2 of"):
        scan(directory)


@pytest.mark.parametrize(
    ("name", "machine_count", "trainable_count", "anomalous_count"),
    [("mimii16", 16, 160, 80), ("valve2023", 1, 0, 50), ("toys2020", 7, 14, 7)],
)
def test_real_data_sets_have_the_expected_counts(
    real_data, name, machine_count, trainable_count, anomalous_count
):
    clips = scan(real_data / name)
    assert len({clip.machine for clip in clips}) == machine_count
    assert sum(clip.is_trainable for clip in clips) == trainable_count
    assert sum(clip.label == "anomalous" for clip in clips) == anomalous_count


@pytest.mark.parametrize("paths", [["press/0.wav", "mill/0.wav"], ["press/a/0.wav", "stray.wav"]])
def test_misspelled_type_does_not_merge_types(create_files, paths):
    with pytest.raises(DataError, match="unknown machine type 'perss'"):
        scan(create_files(*paths), "perss")


def test_machines_may_have_date_subdirectories(create_files):
    directory = create_files("north/monday/0.wav", "pump2/day 2/0.wav")
    assert [clip.machine for clip in scan(directory, "pump")] == ["pump/north", "pump/pump2"]


@pytest.mark.parametrize(
    ("path", "subdirectory"),
    [
        ("pump/a/abnormal /0.wav", "."),
        ("pump/a/test /0.wav", "."),
        ("abnormal/0.wav", "abnormal"),
        ("test/normal_id_00_00000000.wav", "test"),
    ],
)
def test_labels_and_splits_apply_with_trailing_spaces_and_in_the_root_name(
    create_files, path, subdirectory
):
    assert not scan(create_files(path) / subdirectory, "pump")[0].is_trainable


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("delimiter", [",", ";", "\t", ", "])
def test_list_is_read_in_spreadsheet_encodings_and_delimiters(create_files, delimiter, encoding):
    directory = create_files("fan/test/id_01_00000000.wav", "fan/test/id_01_00000001.wav")
    rows = [
        ["Prüfung der Lüfter", "2024", ""],
        ["fan", "", ""],
        ["file", "labelled name", "label"],
        ["id_01_00000000.wav", '"anomaly_id_01_00000007.wav"', "1.0"],
        ["checked twice", "", ""],
        ["ID_01_00000001.WAV", "normal_id_01_00000002.wav", "0", "a note"],
    ]
    text = "\r\n".join(map(delimiter.join, rows))
    (directory / "eval_data_list.csv").write_bytes(text.encode(encoding))
    assert [clip.label for clip in scan(directory)] == ["anomalous", "normal"]


def test_invalid_type_row_does_not_relabel_the_previous_type(create_files):
    directory = create_files("fan/test/id_01_0.wav")
    rows = "fan\nid_01_0.wav,x.wav,1\nthe pumps\nid_01_0.wav,x.wav,0\n"
    (directory / "eval_data_list.csv").write_text(rows)
    with pytest.raises(DataError, match=r"line 4 .* a second label"):
        scan(directory)
