"""Test the labels from the ground truth files of DCASE's official evaluator."""

import pytest

from asd_edge import AsdEdgeError
from asd_edge.datasets.layouts import scan

EVALUATOR_FILE_NAME = "ground_truth_ToyCar_section_03_test.csv"
LIST_2022_CSV = (
    "ToyCar\nsection_03_0000.wav,section_03_source_test_normal_0000.wav\n"
    "fan\nsection_03_0000.wav,section_03_source_test_anomaly_0000.wav\n"
)


@pytest.fixture
def scan_labels(tmp_path):
    def write_and_scan(files):
        """Write `files` (text by relative path), and return each clip's (label, domain)."""
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return [(clip.label, clip.domain) for clip in scan(tmp_path)]

    return write_and_scan


@pytest.fixture
def scan_2022_labels(scan_labels):
    clips = {f"{machine_type}/test/section_03_0000.wav": "" for machine_type in ("ToyCar", "fan")}
    return lambda files: scan_labels(clips | files)


def test_incorrect_2022_baseline_labels_are_ignored(scan_2022_labels, caplog):
    labels = scan_2022_labels({"eval_data_list_2022.csv": LIST_2022_CSV})
    assert labels == [(None, None), ("anomalous", "source")]
    assert "official evaluator's" in caplog.text


def test_evaluator_labels_take_precedence(scan_2022_labels, caplog):
    directories = "ground_truth_data", "ground_truth_domain"
    evaluator_files = {
        f"{directory}/{EVALUATOR_FILE_NAME}": "section_03_0000.wav,1\n" for directory in directories
    }
    labels = scan_2022_labels(evaluator_files | {"eval_data_list_2022.csv": LIST_2022_CSV})
    assert (labels, caplog.text) == ([("anomalous", "target"), ("anomalous", "source")], "")


def test_2021_domain_is_read_from_the_csv_file_name(scan_labels):
    clip_name = "section_03_target_test_0000.wav"
    csv_path = "ground_truth_data/ground_truth_fan_section_03_target_test.csv"
    assert scan_labels({f"fan/target_test/{clip_name}": "", csv_path: f"{clip_name},0"}) == [
        ("normal", "target")
    ]


@pytest.mark.parametrize(
    ("row", "message"), [("section_03_0000.wav,1", "ground_truth_domain"), ("a.wav,2", "line 1")]
)
def test_missing_domain_file_and_invalid_row_are_reported(scan_2022_labels, row, message):
    with pytest.raises(AsdEdgeError, match=message):
        scan_2022_labels({f"ground_truth_data/{EVALUATOR_FILE_NAME}": row})
