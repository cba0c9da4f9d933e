import errno
import io
import json
import math
import os
import socket
import stat
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import soundfile

from asd_edge import AsdEdgeError, enroll
from asd_edge.gateway.events import EventKind
from asd_edge.service.outputs.clips import ClipPathGenerator
from asd_edge.service.outputs.json_lines import JsonLinesOutput
from asd_edge.service.reports import Event
from asd_edge.service.settings import ClipSettings
from gateway_helpers import (
    RAISED_EVENTS,
    WINDOW_SAMPLES,
    filter_records,
    find_free_port,
    list_event_names,
    make_player_command,
    scrape_metrics,
    synthesize_pcm,
    wait_until,
)
from helpers import SAMPLE_RATE, build_cli_command, parse_json_lines

ONE_WINDOW_RULE = {"raise_seconds": 2, "clear_seconds": 1}


def test_metrics_are_labelled_with_any_machine_name(watch, config):
    name, port = 'pump "A"\\ {ü}', find_free_port()
    machine = {"id": "id_00", "name": name, "source": "-", "rate": SAMPLE_RATE}
    gateway = watch("--config", config(machine, metrics={"port": port}))
    gateway.send_pcm(synthesize_pcm("FFFFF"))
    gateway.wait_for_scored(5)
    wait_until(lambda: scrape_metrics(port)["asd_edge_windows_total", name, "anomalous"] == 5)
    metrics = scrape_metrics(port)
    assert metrics["asd_edge_score", name] == gateway.scored_records[-1]["score"]
    assert metrics["asd_edge_alarm", name] == 1
    (model_labels,) = [key[2:] for key in metrics if key[0] == "asd_edge_model_info"]
    assert model_labels == (name, gateway.scored_records[-1]["model_version"])
    assert metrics["asd_edge_events_total", "alarm_raised", name] == 1
    assert metrics["asd_edge_events_total", "source_lost", name] == 0

    gateway.send_pcm(synthesize_pcm("S"))
    wait_until(lambda: scrape_metrics(port)["asd_edge_windows_total", name, "silent"])
    assert scrape_metrics(port)["asd_edge_status", name, "anomalous"] == 0
    assert math.isnan(scrape_metrics(port)["asd_edge_score", name])
    # Another loopback address is free only if the gateway did not take every address.
    socket.create_server(("127.0.0.2", port)).close()


def test_a_metrics_port_in_use_is_an_error_at_the_start(cli, config):
    with socket.create_server(("127.0.0.1", 0)) as other:
        result = cli(
            "watch", "--config", config(metrics={"port": other.getsockname()[1]}), input=b""
        )
    assert result.exit_code == 1
    assert "cannot serve metrics" in result.stderr


def test_an_alarm_has_an_explanation_and_a_minute_of_audio_before_and_after(
    cli, config, model_copy, scorer, tmp_path
):
    machine = {"id": "id_00", "name": "../../up", "source": "-", "rate": SAMPLE_RATE}
    path = config(machine, clips={"folder": "clips"})
    samples = np.concatenate([np.tile(synthesize_pcm("nn"), 15), np.tile(synthesize_pcm("FF"), 18)])
    result = cli("watch", "--config", path, input=samples.tobytes())
    (alarm,) = filter_records(parse_json_lines(result.stdout), event="alarm_raised")
    assert Path(alarm["clip"]).resolve().parents[1] == tmp_path / "clips"
    assert any("tone at 3,000 Hz" in phrase for phrase in alarm["explanation"])
    raised_at = round(alarm["start"] * SAMPLE_RATE) + WINDOW_SAMPLES
    before, after = (alarm["clip"].replace(".wav", end) for end in (".wav", "-after.wav"))
    for clip, start in ((before, raised_at - 60 * SAMPLE_RATE), (after, raised_at)):
        assert np.array_equal(
            soundfile.read(clip)[0] * 32768, samples[start : start + 60 * SAMPLE_RATE]
        )
    assert scorer.score(before, "id_00").status == "anomalous"
    with pytest.raises(AsdEdgeError, match="marked as anomalous"):
        enroll(model_copy, "id_00", tmp_path / "clips")


def test_an_alarm_from_scores_just_under_the_threshold_is_explained_as_such(
    cli, config, monkeypatch
):
    monkeypatch.setattr("asd_edge.gateway.alarms.SUSPECT_MARGIN", 100)
    monkeypatch.setattr("asd_edge.gateway.alarms.MIN_SUSPECT_SCORE", -100)
    result = cli(
        "watch", "--config", config(alarm={"raise_seconds": 2}), input=synthesize_pcm("n").tobytes()
    )
    (alarm,) = filter_records(parse_json_lines(result.stdout), event="alarm_raised")
    assert "close to the threshold" in alarm["message"]


def test_old_clips_are_evicted_and_other_files_are_kept(cli, config, tmp_path):
    renamed_clip = tmp_path / "clips/id_00/anomaly-worth-keeping.wav"
    renamed_clip.parent.mkdir(parents=True)
    renamed_clip.write_bytes(bytes(10**6))
    unrelated_clip = tmp_path / "clips/keep/anomaly-20200101T000000.000Z.wav"
    unrelated_clip.parent.mkdir()
    unrelated_clip.write_bytes(bytes(10**6))
    two_clip_limit = {"folder": "clips", "max_megabytes": 2.5 * WINDOW_SAMPLES * 4 / 1e6}
    path, saved = config(clips=two_clip_limit, alarm=ONE_WINDOW_RULE), []
    for _ in range(4):  # The cap holds across restarts.
        result = cli("watch", "--config", path, input=synthesize_pcm("F").tobytes())
        alarm = parse_json_lines(result.stdout)[-1]
        saved.append(Path(alarm["clip"]))
        cli("clear", alarm["alarm_id"], "--config", path)
    assert unrelated_clip.exists()
    assert set(renamed_clip.parent.iterdir()) == {renamed_clip, *saved[-2:]}


def test_an_active_alarm_keeps_its_clip_and_one_that_does_not_fit_is_an_event(
    cli, config, tmp_path
):
    source = {"source": "-", "rate": SAMPLE_RATE, "channels": 2}
    machines = {"id": "id_00", **source}, {"id": "id_00", "name": "b", "channel": 1, **source}
    one_clip_limit = {"folder": "clips", "max_megabytes": 1.5 * WINDOW_SAMPLES * 4 / 1e6}
    path = config(*machines, clips=one_clip_limit, alarm=ONE_WINDOW_RULE)

    def run_gateway(*patterns):
        samples = np.stack(list(map(synthesize_pcm, patterns)), axis=1)
        records = parse_json_lines(cli("watch", "--config", path, input=samples.tobytes()).stdout)
        (alarm,) = filter_records(records, event="alarm_raised")
        return alarm, filter_records(records, event="clip_lost")

    first, _ = run_gateway("F", "S")
    second, (lost,) = run_gateway("S", "F")
    assert (lost["machine"], lost["alarm_id"]) == ("b", second["alarm_id"])
    assert "max_megabytes" in lost["message"]
    assert list(tmp_path.glob("clips/*/*")) == [Path(first["clip"])]
    for alarm in (first, second):
        cli("clear", alarm["alarm_id"], "--config", path)
    third, losses = run_gateway("S", "F")
    assert (list(tmp_path.glob("clips/*/*")), losses) == ([Path(third["clip"])], [])


def test_a_long_name_or_an_unusable_directory_loses_no_clip_and_clips_are_private(
    cli, config, tmp_path
):
    (old_clip := tmp_path / "clips/old/anomaly-20200101T000000.000Z.wav").parent.mkdir(parents=True)
    old_clip.touch(0o644)
    (tmp_path / "clips/loop").symlink_to("loop")
    source = {"id": "id_00", "source": "-", "rate": SAMPLE_RATE, "channels": 3}
    names = "泵" * 86, "old", "loop"
    machines = [{"name": name, "channel": index, **source} for index, name in enumerate(names)]
    path = config(*machines, clips={"folder": "clips"}, alarm=ONE_WINDOW_RULE)
    result = cli("watch", "--config", path, input=synthesize_pcm("F").repeat(3).tobytes())
    records = parse_json_lines(result.stdout)
    assert [event["machine"] for event in filter_records(records, event="clip_lost")] == ["loop"]
    for name in names[:2]:
        (alarm,) = filter_records(records, event="alarm_raised", machine=name)
        assert not Path(alarm["clip"]).stat().st_mode & stat.S_IRWXO
    assert stat.S_IMODE(old_clip.stat().st_mode) == 0o640


def test_past_recordings_evict_no_live_clip(cli, config, tmp_path):
    soundfile.write("past.wav", synthesize_pcm("F"), SAMPLE_RATE)
    one_clip_limit = {"folder": "clips", "max_megabytes": 1.5 * WINDOW_SAMPLES * 4 / 1e6}
    tables, past = {"clips": one_clip_limit, "alarm": ONE_WINDOW_RULE}, {"source": "past.wav"}
    runs = [cli("watch", "--config", config(**tables), input=synthesize_pcm("F").tobytes())]
    runs += [cli("watch", "--config", config({"id": "id_00"} | past, **tables)) for _ in range(2)]
    live, _, newest = (Path(parse_json_lines(result.stdout)[-1]["clip"]) for result in runs)
    assert set((tmp_path / "clips/id_00").iterdir()) == {live, newest}


def test_a_clip_that_cannot_be_written_does_not_stop_the_scoring(cli, config, tmp_path):
    (tmp_path / "clips").write_text("a file in place of the directory")
    path = config(clips={"folder": "clips"})
    result = cli("watch", "--config", path, input=synthesize_pcm("FFFFFF").tobytes())
    assert len(filter_records(parse_json_lines(result.stdout), status="anomalous")) == 6
    assert list_event_names(parse_json_lines(result.stdout)) == [*RAISED_EVENTS, "clip_lost"]
    assert "clip is lost" in result.stderr


def test_a_full_disk_under_stdout_does_not_stop_the_scoring(watch, config):
    port = find_free_port()
    with open("/dev/full", "wb") as full:
        gateway = watch("--config", config(metrics={"port": port}), stdout=full)
    gateway.send_pcm(synthesize_pcm("FFFFF"))
    wait_until(lambda: scrape_metrics(port)["asd_edge_output_lost", "stdout"] >= 4)
    assert scrape_metrics(port)["asd_edge_alarm", "id_00"] == 1
    assert gateway.close_stdin() == 1
    assert gateway.log.count("No space left") == 1


def test_a_reader_that_hangs_stops_neither_live_scoring_nor_sigterm(watch, config, tmp_path):
    port, (read_fd, write_fd) = find_free_port(), os.pipe()
    os.set_blocking(write_fd, False)
    os.write(write_fd, bytes(2**22))  # As much as the pipe takes.
    os.set_blocking(write_fd, True)
    machine = {
        "id": "id_00",
        "rate": SAMPLE_RATE,
        "command": make_player_command(tmp_path / "a", synthesize_pcm("FFFF")),
    }
    gateway = watch("--config", config(machine, metrics={"port": port}), stdout=write_fd)
    wait_until(lambda: has_alarm(port))
    assert gateway.terminate() == 0
    os.close(read_fd)
    os.close(write_fd)


def test_a_blocked_journal_stops_neither_live_scoring_nor_sigterm(config, tmp_path):
    port, (journal, shared) = find_free_port(), socket.socketpair()
    shared.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**12)
    (tmp_path / "a.raw").write_bytes(synthesize_pcm("FFFF").tobytes())
    loop = "import sys, time\nsound = open(sys.argv[1], 'rb').read()\n"
    # Silence fills the backlog faster than the fault, whose windows are diagnosed.
    loop += "while sys.stdout.buffer.write(sound): sound = bytes(len(sound)); time.sleep(0.002)"
    machine = {
        "id": "id_00",
        "rate": SAMPLE_RATE,
        "command": [sys.executable, "-c", loop, str(tmp_path / "a.raw")],
    }
    argv = build_cli_command("watch", "--config", config(machine, metrics={"port": port}))
    with journal, shared, subprocess.Popen(argv, stdout=shared, stderr=shared) as gateway:
        try:
            wait_until(
                lambda: (
                    has_alarm(port) and scrape_metrics(port)["asd_edge_output_lost", "stdout"] > 50
                )
            )
            gateway.terminate()
            assert gateway.wait(30) == 0
        finally:
            gateway.kill()


def test_the_other_outputs_continue_when_the_reader_of_stdout_exits(watch, config):
    port, (read_fd, write_fd) = find_free_port(), os.pipe()
    os.close(read_fd)
    gateway = watch("--config", config(metrics={"port": port}), stdout=write_fd)
    os.close(write_fd)
    gateway.send_pcm(
        synthesize_pcm("FFF")
    )  # More than a pipe holds, so the gateway is up when this returns.
    wait_until(lambda: scrape_metrics(port)["asd_edge_output_lost", "stdout"])
    gateway.send_pcm(synthesize_pcm("FFFF"))
    wait_until(lambda: has_alarm(port))
    assert gateway.close_stdin() == 1


def test_simultaneous_alarms_get_distinct_clip_paths(tmp_path):
    clip_paths = ClipPathGenerator(ClipSettings(folder=str(tmp_path)))
    assert len({clip_paths.create_path("a", 0) for _ in range(3)}) == 3


def has_alarm(port):
    try:
        return scrape_metrics(port).get(("asd_edge_alarm", "id_00"))
    except OSError:
        return False


class BlockedFile(io.BytesIO):
    def __init__(self):
        super().__init__()
        self.may_write = threading.Event()

    def write(self, content):
        self.may_write.wait()
        return super().write(content)


@pytest.mark.parametrize("is_replay", [True, False])
def test_a_slow_reader_loses_nothing_of_a_replay_and_bounds_a_live_backlog(is_replay):
    file = BlockedFile()
    output = JsonLinesOutput(file, lambda: is_replay)
    if is_replay:
        threading.Timer(0.3, file.may_write.set).start()
    for index in range(3000):
        output.submit({"number": index})
    file.may_write.set()
    output.close()
    written = len(file.getvalue().splitlines())
    assert written + output.dropped_count == 3000
    assert written == 3000 if is_replay else written <= 1001


def test_a_slow_reader_gets_every_alarm_and_the_newest_windows_in_order():
    file = BlockedFile()
    output = JsonLinesOutput(file, lambda: False)
    for index in range(3000):
        output.submit({"start": index})
        if index % 300 == 0:
            output.write(Event(EventKind.ALARM_RAISED, 0, start=index))
    file.may_write.set()
    wait_until(lambda: b'"start": 2999' in file.getvalue())
    output.close()
    records = parse_json_lines(file.getvalue())
    assert list_event_names(records) == ["alarm_raised"] * 10
    assert [record["start"] for record in records] == sorted(record["start"] for record in records)
    assert output.take_delivery_acks() == [record["id"] for record in records if "event" in record]


def test_a_line_truncated_by_a_full_disk_does_not_corrupt_the_next():
    class FillingDisk(io.BytesIO):
        free_bytes = iter([5, 0, 100])

        def write(self, content):
            if free_bytes := next(self.free_bytes):
                return super().write(content[:free_bytes])
            raise OSError(errno.ENOSPC, "No space left on device")

    disk = FillingDisk()
    output = JsonLinesOutput(disk, lambda: True)
    output.submit({"number": 1})
    output.submit({"number": 2})
    output.close()
    assert json.loads(disk.getvalue().splitlines()[-1]) == {"number": 2}
