import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import soundfile

from asd_edge import Scorer, enroll
from asd_edge.model_file.encoding import encode_model, read_model
from gateway_helpers import (
    RAISED_EVENTS,
    WINDOW_SAMPLES,
    filter_records,
    list_event_names,
    list_window_records,
    make_player_command,
    synthesize_pcm,
    wait_until,
)
from helpers import SAMPLE_RATE, build_cli_command, parse_json_lines, synthesize_clips

STDIN_ARGV = ("--id", "id_00", "--rate", SAMPLE_RATE, "-")


def compute_scores(scorer, samples, machine_id="id_00"):
    return [r.score for r in scorer.score_windows(samples, machine_id, sample_rate=SAMPLE_RATE)]


def test_pcm_on_stdin_gives_a_record_for_each_window_and_one_alarm(cli, model_path, scorer):
    samples = np.tile(synthesize_pcm("FFF"), 23)[:-1000]
    result = cli("watch", model_path, *STDIN_ARGV, input=samples.tobytes() + b"\x01")
    records = parse_json_lines(result.stdout)
    assert result.exit_code == 0
    assert [record["score"] for record in list_window_records(records)] == compute_scores(
        scorer, samples
    )
    assert list_event_names(records) == ["warning_raised", "alarm_raised"]
    assert all(("status" in record) != ("event" in record) for record in records)
    assert {"time", "path", "machine_id", "threshold"} <= set(records[0])


def test_input_shorter_than_a_window_is_reported_and_gets_no_verdict(cli, model_path):
    result = cli(
        "watch", model_path, *STDIN_ARGV, input=synthesize_pcm("n")[: WINDOW_SAMPLES // 2].tobytes()
    )
    assert (result.exit_code, list_event_names(parse_json_lines(result.stdout))) == (
        0,
        ["too_short"],
    )
    assert not list_window_records(parse_json_lines(result.stdout))


@pytest.mark.parametrize("argv", [(), ("m.onnx",), ("--config", "g.toml", "--id", "id_00")])
def test_an_incomplete_or_mixed_command_is_a_usage_error(cli, argv):
    assert cli("watch", *argv).exit_code == 2


def test_a_file_gets_the_same_scores_as_with_score(cli, model_path, scorer):
    soundfile.write("past.flac", synthesize_pcm("nFn")[:-9], SAMPLE_RATE)
    result = cli("watch", model_path, "past.flac", "--id", "ID_00")
    assert result.exit_code == 0
    assert [record["score"] for record in parse_json_lines(result.stdout)] == compute_scores(
        scorer, "past.flac"
    )


def test_sigterm_scores_the_buffered_audio_and_exits_cleanly(watch, model_path):
    gateway = watch(model_path, *STDIN_ARGV)
    gateway.send_pcm(synthesize_pcm("nn")[: WINDOW_SAMPLES + 1000])
    gateway.wait_for_scored(1)
    time.sleep(0.2)
    assert gateway.terminate() == 0
    assert [record["start"] for record in gateway.scored_records] == [0, 1000 / SAMPLE_RATE]


def test_a_resampled_stream_ends_with_nothing_on_stderr(watch, model_path):
    gateway = watch(model_path, "--id", "id_00", "--rate", 48_000, "-")
    gateway.send_pcm(synthesize_pcm("nnnn"))
    gateway.wait_for_scored(1)
    assert gateway.terminate() == 0
    assert gateway.log.endswith("watching id_00\n")


def test_it_runs_on_python_310_with_numpy_1_and_no_torch(config, scorer):
    python = Path(__file__).parents[2] / ".tools/envs/jetpack5/bin/python"
    if not python.exists():
        pytest.skip("the jetpack5 install is made by `make test`")
    argv = build_cli_command("watch", "--config", config(), python=python)
    samples = synthesize_pcm("FFFF")
    result = subprocess.run(argv, input=samples.tobytes(), capture_output=True, check=True)
    records = parse_json_lines(result.stdout)
    assert [w["score"] for w in list_window_records(records)] == pytest.approx(
        compute_scores(scorer, samples), abs=0.01
    )
    assert list_event_names(records) == RAISED_EVENTS


def test_a_closed_stdout_ends_the_gateway_without_an_error(model_path):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(build_cli_command("watch", model_path, *STDIN_ARGV), **pipes) as process:
        process.stdout.close()
        process.stdin.write(synthesize_pcm("n").tobytes())
        process.stdin.flush()
        assert process.wait(60) == 0
        assert b"Error" not in process.stderr.read()


def test_a_pause_on_stdin_is_reported_and_loses_nothing(watch, config, scorer):
    machine = {"id": "id_00", "source": "-", "rate": SAMPLE_RATE, "stall_seconds": 0.5}
    gateway, samples = watch("--config", config(machine)), synthesize_pcm("nn")
    gateway.send_pcm(samples[:1000])
    assert gateway.wait_for_record(status="stalled")["score"] is None
    gateway.send_pcm(samples[1000:])
    assert gateway.close_stdin() == 0
    assert [record["score"] for record in gateway.scored_records] == compute_scores(scorer, samples)


def test_failing_and_hanging_sources_are_restarted_while_the_others_continue(
    watch, config, scorer, tmp_path
):
    short = synthesize_pcm("F")[: WINDOW_SAMPLES * 3 // 4]  # Two of them would fill a window.
    pids = tmp_path / "pids"
    log_pid = f"print(os.getpid(), file=open({str(pids)!r}, 'a'), flush=True)"
    commands = {
        "dies": make_player_command(tmp_path / "a", short, "sys.exit('unplugged')"),
        "hangs": make_player_command(
            tmp_path / "b", synthesize_pcm("F"), f"{log_pid}; time.sleep(600)"
        ),
    }
    common = {"id": "id_00", "rate": SAMPLE_RATE, "stall_seconds": 0.5}
    machines = [common | {"name": name, "command": argv} for name, argv in commands.items()]
    gateway = watch(
        "--config", config(*machines, {"id": "id_01", "source": "-", "rate": SAMPLE_RATE})
    )

    assert "unplugged" in gateway.wait_for_record(machine="dies", event="source_lost")["message"]
    gateway.wait_for_record(2, machine="dies", event="source_restored")
    gateway.wait_for_record(machine="dies", status="stalled")
    assert "no sound" in gateway.wait_for_record(machine="hangs", event="source_lost")["message"]
    gateway.wait_for_record(2, machine="hangs", status="anomalous")
    gateway.send_pcm(synthesize_pcm("n", "pump/id_01"))
    gateway.wait_for_record(machine="id_01", start=0, message=None)
    assert gateway.terminate() == 0

    assert not filter_records(gateway.scored_records, machine="dies")
    for pid in pids.read_text().split():
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)


def test_a_file_signals_that_the_machine_is_off(watch, config, tmp_path):
    run_signal_path = tmp_path / "running"
    run_signal_path.write_text("0\n")
    machine = {"id": "id_00", "source": "-", "rate": SAMPLE_RATE, "running_file": "running"}
    gateway = watch("--config", config(machine | {"grace_seconds": 4}))
    gateway.send_pcm(synthesize_pcm("FFFFF"))
    gateway.wait_for_record(5, status="off")
    run_signal_path.unlink()  # A signal that breaks must not hide a fault.

    def has_verdict():
        count = len(gateway.scored_records)
        gateway.send_pcm(synthesize_pcm("F"))
        gateway.wait_for_scored(count + 1)
        return filter_records(gateway.records, status="anomalous")

    wait_until(has_verdict)
    last = [record["status"] for record in gateway.scored_records[-4:]]
    assert last == ["off", "starting", "starting", "anomalous"]
    assert not list_event_names(gateway.records)


def test_a_new_enrolment_is_loaded_in_the_middle_of_a_window(watch, model_copy, scorer):
    gateway, samples = watch(model_copy, *STDIN_ARGV), synthesize_pcm("nnn")
    gateway.send_pcm(samples[: WINDOW_SAMPLES + 999])
    gateway.wait_for_scored(1)
    enroll(
        model_copy,
        "id_00",
        synthesize_clips("pump/id_01"),
        sample_rate=SAMPLE_RATE,
        forget=True,
        yes=True,
    )
    gateway.wait_for_record(event="model_loaded")
    gateway.send_pcm(samples[WINDOW_SAMPLES + 999 :])
    assert gateway.close_stdin() == 0
    old, new = compute_scores(scorer, samples), compute_scores(Scorer(model_copy, "cpu"), samples)
    assert old[1:] != new[1:]
    assert [record["score"] for record in gateway.scored_records] == old[:1] + new[1:]


def test_a_bad_new_model_leaves_the_old_one_running(watch, model_copy, scorer, tmp_path):
    def replace_model(content):
        (tmp_path / "draft").write_bytes(content)
        (tmp_path / "draft").replace(model_copy)

    valid_content, incomplete_model = model_copy.read_bytes(), read_model(model_copy)
    del incomplete_model.machines["id_00"]
    gateway = watch(model_copy, *STDIN_ARGV)
    replace_model(valid_content[: len(valid_content) // 2])
    assert "cannot use" in gateway.wait_for_record(event="model_rejected")["message"]
    replace_model(encode_model(incomplete_model))
    assert "unknown machine ID" in gateway.wait_for_record(2, event="model_rejected")["message"]
    gateway.process.send_signal(signal.SIGHUP)
    gateway.wait_for_record(3, event="model_rejected")
    gateway.send_pcm(synthesize_pcm("n"))
    gateway.wait_for_scored(1)
    assert [gateway.scored_records[0]["score"]] == compute_scores(scorer, synthesize_pcm("n"))
    replace_model(valid_content)
    gateway.wait_for_record(event="model_loaded")


def test_an_address_given_as_the_model_is_not_echoed(cli):
    result = cli("watch", "rtsp://admin:hunter2@127.0.0.1/cam", "--rate", 16_000, "-")
    assert "comes before the source" in result.stderr
    assert "hunter2" not in result.output
