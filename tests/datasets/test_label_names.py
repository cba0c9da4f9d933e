"""Test that labels in directory and file names keep anomalous clips out of training."""

import pytest
import soundfile

from asd_edge import enroll
from asd_edge.datasets.layouts import scan
from asd_edge.errors import DataError
from helpers import SAMPLE_RATE, synthesize_clip


@pytest.fixture
def scan_paths(tmp_path):
    """Create the whitespace-separated `paths`, scan them, and describe the clips in that order."""

    def create_and_scan(paths, machine_type=None, subdirectory="."):
        files = [tmp_path / "data" / path for path in paths.split()]
        for file in files:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
        clips = {clip.path: clip for clip in scan(tmp_path / "data" / subdirectory, machine_type)}
        return [
            f"{clip.machine} {'trainable' if clip.is_trainable else clip.label}"
            for clip in map(clips.get, files)
            if clip
        ]

    return create_and_scan


ANOMALOUS_NAMES = """faulty Fault BAD NG nok defective broken AnomalousSound_IND bearing_fault
faultybearing not_ok Not-Normal non_healthy WornBelt fault01 2024-05-01_failure abnormal_sounds
異常 defekt anormal unhealthy nOK nOk nIO N-OK niO n.i.O. pas_normal ab_normal AB_faulty"""
NORMAL_NAMES = """good OK healthy NormalSound_CNT no_fault non-faulty fault_free normal_run 正常
undamaged pumpnormal iO i.O. AB_normal pump_n_ok kein_Fehler"""


@pytest.mark.parametrize("name", ANOMALOUS_NAMES.split())
def test_anomalous_label_is_parsed_from_a_directory_or_file_name(scan_paths, name):
    paths = f"pump/a/0.wav pump/a/{name}/0.wav pump/a/{name}_1.wav"
    assert scan_paths(paths) == ["pump/a trainable", "pump/a anomalous", "pump/a anomalous"]


@pytest.mark.parametrize("name", NORMAL_NAMES.split())
def test_normal_label_is_parsed_from_a_directory_name(scan_paths, name):
    assert scan_paths(f"pump/a/{name}/0.wav pump/a/test/{name}/0.wav") == [
        "pump/a trainable",
        "pump/a normal",
    ]


@pytest.mark.parametrize(
    "name",
    """default badge running bearing normalised anomaly_detection 9f3bad07c1 4k2ng8a1
    0f8fad5b-bad3-469f-a165-70867728950e 0F8FAD5B-BAD3-469F-A165-70867728950E 5E90BAD4""".split(),
)
def test_accidental_label_substrings_are_ignored(scan_paths, name):
    assert scan_paths(f"pump/a/{name}.wav") == ["pump/a trainable"]


EXPECTED_BY_LAYOUT = {
    """ToyCar/case1/NormalSound_IND/1_ToyCar_case1_normal_IND_ch1_1.wav
    ToyCar/case1/AnomalousSound_IND/1_ToyCar_case1_ab01_IND_ch1_1.wav
    ToyCar/EnvironmentalNoise_CNT/1.wav""": "ToyCar/case1 trainable, ToyCar/case1 anomalous",
    "training/normal.1.wav testing/normal.2.wav testing/abnormal.1.wav": (
        "data/id_00 trainable, data/id_00 normal, data/id_00 anomalous"
    ),
    """car/train/section_00_source_train_normal_0001_belt_worn.wav
    car/test_rename/section_00_source_test_normal_0001.wav""": (
        "car/section_00 trainable, car/section_00 normal"
    ),
    "pump/good/0.wav pump/faulty/bearing/0.wav pump/seal_fault/0.wav": (
        "pump/id_00 trainable, pump/id_00 anomalous, pump/id_00 anomalous"
    ),
    "pump/north_ok/0.wav pump/north_NG/0.wav pump/South/0.wav pump/south-bad/0.wav": (
        "pump/north trainable, pump/north anomalous, pump/South trainable, pump/South anomalous"
    ),
    "pump/id_01/0.wav pump/oil_cooler/0.wav pump/#2/0.wav": (
        "pump/id_01 trainable, pump/oil_cooler trainable, pump/#2 trainable"
    ),
    "fan/a_ok/0.wav fan/b/0.wav": "fan/a_ok trainable, fan/b trainable",
    "fan/iO/0.wav fan/niO/0.wav": "fan/id_00 trainable, fan/id_00 anomalous",
    "fan/IO/0.wav fan/NIO/0.wav": "fan/id_00 trainable, fan/id_00 anomalous",
    "fan/north/0.wav fan/Papierkorb/0.wav": "fan/north trainable",
    "fan/winder/0.wav fan/unwinder/0.wav": "fan/winder trainable, fan/unwinder trainable",
    "fan/a/a/0.wav fan/b/0.wav": "fan/a trainable, fan/b trainable",
    "fan/load/0.wav fan/no_load/0.wav": "fan/load trainable, fan/no_load trainable",
    "pump/a_good/0.wav pump/b_good/0.wav": "pump/a_good trainable, pump/b_good trainable",
    "pump/Training_Data/a/0.wav pump/validation/a/ok/0.wav": "pump/a trainable, pump/a normal",
}


@pytest.mark.parametrize(("paths", "expected"), EXPECTED_BY_LAYOUT.items())
def test_label_and_split_directories_are_not_machines(scan_paths, paths, expected):
    assert scan_paths(paths) == expected.split(", ")


@pytest.mark.parametrize(
    ("paths", "ambiguous_name"),
    [
        ("pump/a/good/0.wav pump/a/grinding/0.wav", "grinding"),
        ("pump/a/class1/0.wav pump/a/class2/0.wav", "class1"),
        ("pump/normal/0.wav pump/grinding/0.wav", "grinding"),
        ("pump/before/0.wav pump/after/0.wav", "after"),
        ("training/normal.1.wav training/grinding.1.wav", "grinding.1"),
        ("pump/a/pump_ok_1.wav pump/a/pump_grinding_1.wav", "pump_grinding_1"),
        ("pump/pass/0.wav pump/reject/0.wav", "reject"),
        ("pump/normal/north/0.wav pump/grinding/north/0.wav", "grinding"),
        ("pump/normal/0.wav pump/1/0.wav", "1"),
        ("fan/normal_engine_idle/0.wav fan/slipping_belt/0.wav", "slipping_belt"),
        ("healthy_engine/0.wav misfire/0.wav", "misfire"),
        ("fan/Normal/0.wav fan/IR007/0.wav", "IR007"),
        ("fan/normal/0.wav fan/subnormal/0.wav", "subnormal"),
        ("fan/id_00/0.wav fan/low_oil/0.wav", "low_oil"),
        ("fan/id_00/0.wav fan/inner_race/0.wav", "inner_race"),
        ("fan/conforme/0.wav fan/non_conforme/0.wav", "non_conforme"),
        ("fan/id_00/0.wav fan/old/id_00/0.wav", "old"),
        ("fan/engine_ok/0.wav fan/engine_misfire/0.wav", "engine_misfire"),
        ("fan/✓/0.wav fan/✗/0.wav", "✓"),
    ],
)
def test_ambiguous_names_are_rejected(scan_paths, paths, ambiguous_name):
    with pytest.raises(DataError, match=f"'{ambiguous_name}'.* normal\\?"):
        scan_paths(paths)


@pytest.mark.parametrize(
    "directories",
    [
        "2024-05-01 2024-05-02_night",
        "plant_2024-05-01 plant_2024-05-02_night",
        "monday Tuesday_night",
        "idle full_load 1500rpm",
        "lot1 lot2",
        "session_a session_b",
        "normal/smooth normal/rough",
        "smooth_normal rough_normal",
        "anything",
    ],
)
def test_date_operating_mode_and_normal_directories_are_trainable(scan_paths, directories):
    assert set(scan_paths(" ".join(f"pump/a/{name}/0.wav" for name in directories.split()))) == {
        "pump/a trainable"
    }


@pytest.mark.parametrize("machines", ["north south", "1 2", "unit1 unit2"])
def test_unknown_type_does_not_merge_machines(scan_paths, machines):
    paths = [
        f"{machine_type}/{name}/0.wav"
        for machine_type in ("mixer", "chiller")
        for name in machines.split()
    ]
    with pytest.raises(DataError, match="unknown machine type 'pump'; known: chiller, mixer"):
        scan_paths(" ".join(paths), "pump")


@pytest.mark.parametrize("subdirectory", ["faulty", "bearing_fault", "tmp_ng", "tmp1_faulty"])
def test_anomalous_label_is_parsed_from_the_scanned_directory_name(scan_paths, subdirectory):
    assert scan_paths(f"{subdirectory}/0.wav", "pump", subdirectory) == ["pump/id_00 anomalous"]


@pytest.mark.parametrize("subdirectory", ["tmplouj61ng", "tmpx_bad_7q"])
def test_temporary_directory_name_is_not_a_label(scan_paths, subdirectory):
    assert scan_paths(f"{subdirectory}/pump/a/0.wav", None, subdirectory) == ["pump/a trainable"]


def test_enrolment_applies_the_same_label_rules(model_copy, tmp_path):
    for name in ("north/faulty/a.wav", "south/good/a.wav", "south/rough/a.wav"):
        (tmp_path / name).parent.mkdir(parents=True)
        soundfile.write(tmp_path / name, synthesize_clip(), SAMPLE_RATE)
    for subdirectory in ("north", "north/faulty", "north/faulty/a.wav"):
        with pytest.raises(DataError, match="marked as anomalous"):
            enroll(model_copy, "id_00", [tmp_path / subdirectory])
    with pytest.raises(DataError, match="may be a label"):
        enroll(model_copy, "id_00", [tmp_path / "south"])


def test_anomalous_clip_count_is_logged(scan_paths, caplog):
    caplog.set_level("INFO")
    scan_paths("pump/a/0.wav pump/a/bad0.wav pump/a/bad1.wav")
    assert "2 clips are labelled anomalous by their paths, such as 'pump/a/bad0.wav'" in caplog.text
