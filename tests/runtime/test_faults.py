"""Recovery from SIGKILL, a full disk and concurrent writers, and input limits under low memory."""

import resource
import shutil
import subprocess
import sys

import pytest
import soundfile

from asd_edge.model_file.encoding import read_model
from helpers import SAMPLE_RATE, build_cli_command, run_cli, synthesize_clip, write_xvector_config

# Runs a command in forks of a process that has done the imports, and kills each fork.
KILL_SCRIPT = """
import itertools, os, random, signal, sys, time
from pathlib import Path
from asd_edge.cli import main
from asd_edge.model_file.encoding import read_model
import onnx.utils
uses_torch = sys.argv[1] != "enroll"
if uses_torch:
    import torch
    from asd_edge import export
    from asd_edge.training import checkpoint, loop
    torch.set_num_threads(1)
    loop.SAVE_EVERY_SECONDS = 0
else:
    from asd_edge import enroll
if sys.argv[1] == "train":
    torch.optim.Adamax([torch.zeros(1)])  # The first optimiser imports more of torch.
random.seed(0)
original_files = {p: p.read_bytes() for p in [Path("pump.onnx"), *Path().rglob("*.safetensors")]}
def kill_at_fsync(call_number):
    call_numbers = itertools.count(1)
    os.fsync = lambda _: next(call_numbers) == call_number and os.kill(os.getpid(), signal.SIGKILL)
# A random delay rarely hits a write. The first fsync precedes its rename, and the second follows.
for fsync_number in (None, 2, None, 1):
    if fsync_number:  # Repeating a finished command changes nothing, and so writes nothing.
        for path, content in original_files.items():
            path.write_bytes(content)
        for path in Path().rglob("*.unfinished"):
            path.unlink()
    if (child := os.fork()) == 0:
        if fsync_number:
            kill_at_fsync(fsync_number)
        main(sys.argv[1:])
    if not fsync_number:
        time.sleep(random.uniform(0.02, 1))
        os.kill(child, signal.SIGKILL)
    is_killed = os.WIFSIGNALED(os.waitpid(child, 0)[1])
    assert is_killed or not fsync_number
    assert {"id_00", "id_01", "id_02"} <= set(read_model("pump.onnx").machines)
    for path in Path("asd-edge-work/pump").glob("xvector.*") if uses_torch else ():
        assert checkpoint.load_checkpoint(path, "pump").state.epochs_done
"""


@pytest.fixture
def working_directory(work_dir, xvector_work_dir, model_copy, tmp_path):
    """A directory with valid checkpoints, a valid model and a recording of a new machine."""
    for directory in (work_dir, xvector_work_dir):
        shutil.copytree(directory, tmp_path / "asd-edge-work", dirs_exist_ok=True)
    soundfile.write(tmp_path / "new.wav", synthesize_clip(0, 60, machine="new"), SAMPLE_RATE)
    return tmp_path


@pytest.fixture(params=["train", "export", "enroll"])
def argv(request, fleet, tmp_path):
    recipe_options = ["--recipe", "xvector", "--config", write_xvector_config(tmp_path)]
    return {
        "train": [
            "train",
            "--data",
            fleet,
            "--machine",
            "pump",
            *recipe_options,
            "--seed",
            5,
            "--epochs",
            4,
        ],
        "export": ["export", "--machine", "pump", "--recipe", "compact"],
        "enroll": ["enroll", "pump.onnx", "--id", "new", "new.wav", "--forget"],
    }[request.param]


@pytest.mark.slow
def test_a_killed_command_loses_nothing_and_a_rerun_completes(cli, working_directory, argv):
    subprocess.run(
        [sys.executable, "-c", KILL_SCRIPT, *map(str, argv)],
        cwd=working_directory,
        check=True,
        timeout=300,
    )
    assert cli(*argv).exit_code == 0
    assert not [
        *working_directory.rglob("*.onnx*.draft"),
        *working_directory.rglob("*.unfinished*.draft"),
    ]


def test_a_full_disk_loses_nothing_and_a_rerun_completes(cli, working_directory, argv, monkeypatch):
    if argv[0] == "train":
        argv[-1] = 1  # The write fails after any number of epochs.
    protected_paths = [
        working_directory / "pump.onnx",
        working_directory / "asd-edge-work/pump/xvector.safetensors",
    ]
    original_contents = [path.read_bytes() for path in protected_paths]

    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # The limit would truncate it.
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, original_limits[1]))
    try:
        completed = cli(*argv)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    assert completed.exit_code == 1
    assert "Error: cannot write" in completed.stderr
    assert [path.read_bytes() for path in protected_paths] == original_contents
    assert not list(working_directory.rglob("*.draft"))
    assert cli(*argv).exit_code == 0


def test_concurrent_enrolments_are_all_saved(working_directory):
    machine_ids, processes = ["a", "b", "c"], []
    for machine_id in machine_ids:
        processes.append(
            subprocess.Popen(
                build_cli_command("enroll", "pump.onnx", "--id", machine_id, "new.wav"),
                cwd=working_directory,
            )
        )
    assert [process.wait(120) for process in processes] == [0, 0, 0]
    assert sorted(read_model(working_directory / "pump.onnx").enrolled_ids) == machine_ids


def test_input_over_a_limit_is_rejected_within_1_gib_of_memory(working_directory):
    soundfile.write(
        working_directory / "channels.wav",
        synthesize_clip()[:, None].repeat(65, axis=1),
        SAMPLE_RATE,
    )
    soundfile.write(working_directory / "fast.wav", synthesize_clip(), 2_000_000)
    soundfile.write(working_directory / "slow.wav", synthesize_clip(seconds=60), 1)
    with open(working_directory / "huge.onnx", "wb") as file:
        file.truncate(8 * 2**30)

    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))

    process_options = {"cwd": working_directory, "preexec_fn": limit_memory}
    files = "channels.wav", "fast.wav", "slow.wav"
    output = run_cli(
        "score", "pump.onnx", *files, "--id", "id_00", "--engine", "cpu", **process_options
    ).stdout
    for expected_message in ("the limit is 64", "up to 384000", "bandwidth is too low"):
        assert expected_message in output
    assert "at most 256 MiB" in run_cli("info", "huge.onnx", **process_options).stderr
