"""The C library against Python's Scorer, through the programs that `make test-c` builds."""

import dataclasses
import json

import numpy as np
import onnxruntime
import pytest
import soxr
from c_programs import (
    NATIVE,
    QEMU,
    SANITIZED,
    assert_matches_python,
    find_clip_with_status,
    find_onnxruntime_library,
    needs_builds,
    run_program,
    to_int16,
)

from asd_edge import Scorer, enroll, learn, limits
from asd_edge.model_file.encoding import encode_model, read_model
from helpers import SAMPLE_RATE, parse_json_lines, synthesize_clip, synthesize_clips

pytestmark = needs_builds


@pytest.fixture
def write_clips(tmp_path):
    def write(*clips):
        paths = []
        for index, clip in enumerate(clips):
            paths.append(tmp_path / f'clip "é" {index}.{"s16" if clip.dtype == "i2" else "f32"}')
            clip.tofile(paths[-1])
        return paths

    return write


@pytest.mark.parametrize("target", ["oldest runtime", "newest runtime", "sanitized", "aarch64"])
def test_every_kind_of_clip_gets_pythons_result(target, scorer, model_path, write_clips):
    healthy, faulty = (
        find_clip_with_status(scorer, "normal", "id_01"),
        find_clip_with_status(scorer, "anomalous", "id_01"),
    )
    telephone = soxr.resample(soxr.resample(healthy, SAMPLE_RATE, 8000), 8000, SAMPLE_RATE)
    clips = [
        healthy,
        to_int16(healthy),
        faulty,
        np.concatenate([healthy, faulty, healthy]),
        np.concatenate([healthy, healthy, faulty[: SAMPLE_RATE + 1]]),
        np.concatenate([faulty, 0 * healthy, 0 * healthy]),
        np.concatenate([healthy, 0 * healthy, 0 * healthy]),
        healthy[:-1],
        to_int16(healthy[: -len(healthy) // 20]),
        np.pad(healthy[:-2400], (0, 2400)),
        to_int16(np.pad(healthy[:-2400], (0, 2000))),
        np.pad(np.concatenate([faulty, healthy[:-1000]]), (0, 2400)),
        np.pad(healthy[:-9000], (0, 9000)),
        telephone,
        to_int16(np.clip(healthy * 100, -1, 1)),
        np.full_like(healthy, 0.1),
    ]
    program = {"sanitized": SANITIZED, "aarch64": QEMU}.get(target, NATIVE)
    newest = find_onnxruntime_library(onnxruntime.__path__[0]) if target == "newest runtime" else ""
    paths = write_clips(*clips)
    process = run_program(
        *program, "--id", "ID_01", model_path, *paths, ASD_EDGE_ONNXRUNTIME=newest
    )

    rows = parse_json_lines(process.stdout)
    assert [row["path"] for row in rows] == list(map(str, paths)), process.stderr
    for row, clip in zip(rows, clips, strict=True):
        assert_matches_python(row, scorer, clip, "id_01")
    statuses = {row["status"] for row in rows}
    assert statuses == {"normal", "anomalous", "silent", "narrowband", "clipped", "constant"}
    assert not newest or f"ONNX Runtime {onnxruntime.__version__}" in process.stderr


@pytest.mark.parametrize("program", [NATIVE, QEMU], ids=["x86-64", "aarch64"])
@pytest.mark.parametrize("name", ["model.onnx", "fp16.onnx", "int8.onnx"])
def test_models_of_format_version_1_get_pythons_result(
    format_v1_directory, write_clips, program, name
):
    scorer = Scorer(format_v1_directory / name, "cpu")
    clip = synthesize_clip(seconds=scorer.window_seconds)
    process = run_program(*program, "--id", "id_00", format_v1_directory / name, *write_clips(clip))
    tolerance = 1e-3 if name == "model.onnx" else 0.02
    assert_matches_python(json.loads(process.stdout), scorer, clip, "id_00", tolerance)


def test_enrolled_machine_is_found_and_a_single_machine_needs_no_id(model_copy, write_clips):
    enroll(model_copy, "Förderband 2", synthesize_clips("new"), sample_rate=SAMPLE_RATE)
    clip = synthesize_clip(200, machine="new")
    (path,) = write_clips(clip)
    process = run_program(*SANITIZED, "--id", "Förderband 2", model_copy, path, check=True)
    assert_matches_python(
        json.loads(process.stdout), Scorer(model_copy, "cpu"), clip, "Förderband 2"
    )

    model = read_model(model_copy)
    single_machine = {"Förderband 2": model.machines["Förderband 2"]}
    model_copy.write_bytes(encode_model(dataclasses.replace(model, machines=single_machine)))
    assert run_program(*SANITIZED, model_copy, path).stdout == process.stdout


def test_models_channel_is_used_unless_overridden(scorer, model_copy, write_clips):
    model = read_model(model_copy)
    spec = dataclasses.replace(model.spec, channel=1)
    model_copy.write_bytes(encode_model(dataclasses.replace(model, spec=spec)))
    frames = np.stack(
        [synthesize_clip(clip_index, seconds=3) for clip_index in (100, 101, 102)], axis=1
    )
    clips = frames, to_int16(frames)
    for flags, channel in ([], 1), (["--channel", 2], 2):
        arguments = "--id", "id_00", "--channels", 3, *flags, model_copy, *write_clips(*clips)
        rows = parse_json_lines(run_program(*SANITIZED, *arguments).stdout)
        for row, clip in zip(rows, clips, strict=True):
            assert_matches_python(row, scorer, clip[:, channel], "id_00")
    mono = run_program(*SANITIZED, "--id", "id_00", model_copy, *write_clips(synthesize_clip()))
    assert_matches_python(json.loads(mono.stdout), scorer, synthesize_clip(), "id_00")


def test_invalid_samples_get_pythons_error_and_later_clips_are_scored(
    scorer, model_path, write_clips
):
    late_nan = np.append(synthesize_clip(), np.float32("nan"))
    invalid_clips = [
        synthesize_clip()[:SAMPLE_RATE],
        synthesize_clip()[:0],
        late_nan,
        to_int16(synthesize_clip()).astype(np.float32),
    ]
    longest = np.resize(to_int16(synthesize_clip()), limits.MAX_CLIP_SECONDS * SAMPLE_RATE)
    paths = write_clips(*invalid_clips, np.append(longest, longest[:1]), longest)
    process = run_program(*SANITIZED, "--id", "id_00", model_path, *paths)

    *rejected, too_long, scored = parse_json_lines(process.stdout)
    expected = scorer.score_batch(invalid_clips, "id_00", sample_rate=SAMPLE_RATE)
    assert [(row["status"], row["score"], row["message"]) for row in rejected] == [
        ("error", None, result.message) for result in expected
    ]
    assert "at most 60 s" in too_long["message"]
    assert_matches_python(scored, scorer, longest, "id_00")
    assert process.returncode == 1


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ("", "name the machine ID; the model has id_00, id_01, id_02"),
        ("--id id_9", "unknown machine ID 'id_9'; known: id_00, id_01, id_02"),
        ("--id id_00 --rate 48000", "48000 Hz, and the model takes 16000 Hz"),
        ("--id id_00 --channels 2 --channel 2", "there is no channel 2"),
    ],
)
def test_invalid_argument_is_named_in_the_error(model_path, write_clips, flags, expected_message):
    process = run_program(
        *NATIVE, *flags.split(), model_path, *write_clips(synthesize_clip(seconds=4))
    )
    assert expected_message in json.loads(process.stdout)["message"]


def test_example_reports_latency_and_rejects_a_wav_file(model_path, fleet, write_clips):
    clips = *write_clips(synthesize_clip()), next(fleet.rglob("*.wav"))
    timed, wav = parse_json_lines(
        run_program(*NATIVE, "--id", "id_00", "--time", 5, model_path, *clips).stdout
    )
    assert 0 < timed["p50_ms"] <= timed["p99_ms"]
    assert ".s16" in wav["message"]
    assert run_program(*NATIVE, "--threads", "many", model_path).returncode == 2


@pytest.mark.parametrize("engine", ["trt", "cuda"])
def test_explicit_engine_never_falls_back_and_auto_reports_its_fallback(
    engine, scorer, model_path, write_clips
):
    arguments = "--id", "id_00", model_path, *write_clips(synthesize_clip())
    explicit = run_program(*NATIVE, "--engine", engine, *arguments)
    if explicit.returncode == 0:
        assert f"engine: {engine}" in explicit.stderr
        assert_matches_python(
            json.loads(explicit.stdout), scorer, synthesize_clip(), "id_00", tolerance=0.05
        )
    else:
        assert explicit.stdout == ""
        assert f"error: the {engine} engine cannot run here" in explicit.stderr
        auto = run_program(*NATIVE, *arguments, check=True)
        has_no_gpu = "no NVIDIA driver" in explicit.stderr
        assert (explicit.stderr.removeprefix("error: ") in auto.stderr) != has_no_gpu


def test_samples_in_physical_units_get_pythons_result(write_clips, tmp_path):
    for take in range(21):
        (directory := tmp_path / "pump").mkdir(exist_ok=True)
        np.savez(directory / f"{take}.npz", x=9.81 + 50 * synthesize_clip(take), fs=SAMPLE_RATE)
    path = learn(tmp_path, out=tmp_path / "pump.onnx")["pump"]
    clips = [9.81 + 50 * synthesize_clip(), 9.81 + 500 * synthesize_clip(fault="knock")]
    rows = parse_json_lines(run_program(*NATIVE, path, *write_clips(*clips)).stdout)
    assert rows[1]["status"] == "anomalous"
    for row, clip in zip(rows, clips, strict=True):
        assert_matches_python(row, Scorer(path, "cpu"), clip, "id_00")
