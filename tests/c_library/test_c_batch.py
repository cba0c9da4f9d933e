"""The C library's batch call against Python's, on the CPU and on a simulated GPU."""

import numpy as np
import pytest
from c_programs import (
    BUILDS,
    NATIVE,
    find_clip_with_status,
    get_program_command,
    needs_builds,
    run_program,
    to_int16,
)

from helpers import SAMPLE_RATE

pytestmark = needs_builds


def get_simulated_gpu_variables(build, cache_directory):
    directory = BUILDS / build / "tests/simulated"
    return {
        "LD_LIBRARY_PATH": directory,
        "ASD_EDGE_ONNXRUNTIME": directory / "libcuda.so.1",
        "ASD_EDGE_CACHE": cache_directory,
    }


def assert_batch_matches_python(scorer, model_path, clips, machine_ids, speeds, device, directory):
    """Compare one batch call in C with Python's, and return Python's results."""
    arguments = ["s16" if clips[0].dtype == np.int16 else "f32"]
    for index, (machine_id, speed, clip) in enumerate(zip(machine_ids, speeds, clips, strict=True)):
        clip.tofile(directory / f"{index}.raw")
        arguments += [machine_id, speed, directory / f"{index}.raw"]
    variables = {} if device == "cpu" else get_simulated_gpu_variables("sanitized", directory)
    program = get_program_command("sanitized", "tests/batch_script")
    process = run_program(*program, model_path, *arguments, check=True, **variables)

    assert device == "cpu" or list(directory.rglob("simulated.engine"))
    expected = scorer.score_batch(clips, machine_ids, sample_rate=SAMPLE_RATE, speed=speeds)
    for line, result in zip(process.stdout.splitlines(), expected, strict=True):
        status, score, start, message = line.split("\t")
        assert (status, message) == (result.status, result.message or "")
        if status != "error":
            actual = float(score), float(start)
            assert actual == pytest.approx((result.score, result.start), abs=1e-3)
    return expected


@pytest.mark.parametrize("sample_type", ["s16", "f32"])
@pytest.mark.parametrize("device", ["cpu", "simulated GPU"])
def test_a_mixed_batch_gets_pythons_results(scorer, model_path, tmp_path, sample_type, device):
    normal, anomalous = (
        find_clip_with_status(scorer, status, "id_01") for status in ("normal", "anomalous")
    )
    clips = [
        normal,
        normal[:SAMPLE_RATE],
        np.concatenate([normal, anomalous, normal[:SAMPLE_RATE]]),
        find_clip_with_status(scorer, "normal", "id_00")[:-100],
        np.concatenate([normal, normal]),
        0 * normal,
        anomalous,
    ]
    machine_ids = ["id_01", "id_00", "id_01", "id_00", "id_01", "id_02", "id_01"]
    if sample_type == "s16":
        clips = list(map(to_int16, clips))
    results = assert_batch_matches_python(
        scorer, model_path, clips, machine_ids, [None] * len(clips), device, tmp_path
    )
    assert {"normal", "anomalous", "error", "stuck", "silent"} == {row.status for row in results}


def test_the_example_builds_the_engine_of_its_max_batch_and_prints_its_path(
    format_v1_directory, tmp_path
):
    arguments = (
        "--engine",
        "trt",
        "--max-batch",
        4,
        "--cuda-graph",
        0,
        format_v1_directory / "model.onnx",
    )
    variables = get_simulated_gpu_variables("release", tmp_path)
    process = run_program(*NATIVE, *arguments, check=True, **variables)
    assert "execution path: IO binding (cuda_graph is off)" in process.stderr
    assert next(tmp_path.rglob("simulated.engine")).read_text().startswith("audio:4x")
