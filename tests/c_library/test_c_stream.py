"""The C and C++ Stream against Python's, given the same audio and the same calls."""

import dataclasses
import math
import os
import subprocess

import numpy as np
import pytest
import soxr
from c_programs import get_program_command, needs_builds, run_program, to_int16

from asd_edge import AsdEdgeError, Scorer, Stream
from asd_edge.gateway.alarms import AlarmRule
from asd_edge.gateway.stream import PauseStatus
from asd_edge.model_file.encoding import encode_model, read_model
from asd_edge.shared_constants import DEBOUNCE_SECONDS
from helpers import SAMPLE_RATE, synthesize_clip

pytestmark = needs_builds
RULE = AlarmRule(raise_seconds=6, clear_seconds=4)
GRACE_SECONDS = 3


def synthesize_samples(seconds, rate=SAMPLE_RATE, fault=None, clip_index=100):
    return soxr.resample(synthesize_clip(clip_index, math.ceil(seconds), fault), SAMPLE_RATE, rate)[
        : int(seconds * rate)
    ]


def make_open_command(model, rate, channels=1, channel=-1, machine_id="ID_00"):
    rule = RULE.raise_seconds, RULE.clear_seconds, GRACE_SECONDS
    return "open", model, machine_id, rate, channels, channel, *rule


def run_script_in_c(script, directory, build="sanitized"):
    """Return a row for each reading or error. cmake/tests/stream_script.cpp has the commands."""

    def format_argument(value, index):
        if isinstance(value, np.ndarray):
            path = directory / f"{index}.{'s16' if value.dtype == np.int16 else 'f32'}"
            value.tofile(path)
            return f'"{path}"'
        return f'"{value}"' if isinstance(value, os.PathLike) else str(value)

    lines = [
        " ".join(format_argument(field, index) for field in command)
        for index, command in enumerate(script)
    ]
    process = run_program(
        *get_program_command(build, "tests/stream_script"), stdin="\n".join(lines), check=True
    )
    rows = [line.split("\t") for line in process.stdout.splitlines()]
    return [row if row[0] == "rejected" else [*map(float, row[:5]), *row[5:]] for row in rows]


class PythonInterpreter:
    def execute_command(self, command):
        match command:
            case "open", model, machine_id, rate, channels, channel, *_:
                self.stream = Stream(
                    Scorer(model.read_bytes(), "cpu"),
                    machine_id,
                    sample_rate=rate,
                    channels=channels,
                    channel=None if channel < 0 else channel,
                    alarm=RULE,
                    grace_seconds=GRACE_SECONDS,
                )
            case "feed", samples, _:
                yield from self.stream.feed(samples)
            case ("finish",):
                yield from self.stream.finish()
            case ("stalled",):
                yield self.stream.record_missing_window(PauseStatus.STALLED)
            case "running", flag:
                self.stream.set_running(bool(flag))
            case "speed", speed:
                self.stream.set_speed(speed)
            case "muted", flag:
                self.stream.muted = bool(flag)
            case ("clear",):
                self.stream.clear_alarm()
            case "use", model:
                self.stream.use(Scorer(model, "cpu"))
            case ("save",):
                self.saved_state = self.stream.state
            case ("restore",):
                self.stream.state = self.saved_state


def run_script_in_python(script):
    interpreter, rows = PythonInterpreter(), []
    for command in script:
        try:
            for reading in interpreter.execute_command(command):
                numbers = reading.start, reading.score, reading.threshold, reading.level_db
                speed = math.nan if reading.speed is None else reading.speed
                texts = (
                    reading.machine_id,
                    reading.status,
                    reading.message or "",
                    int(reading.warning),
                    int(reading.alarm),
                )
                rows.append([*numbers, speed, *map(str, texts + reading.events)])
        except AsdEdgeError as error:
            rows.append(["rejected", str(error)])
    return rows


def approximate_row(row):
    return [
        pytest.approx(value, rel=1e-3, abs=2e-3, nan_ok=True) if isinstance(value, float) else value
        for value in row
    ]


def assert_script_matches_python(script, directory, build="sanitized"):
    """Compare C with Python on `script`, and return every status, message and event."""
    rows, expected = run_script_in_c(script, directory, build), run_script_in_python(script)
    assert rows == list(map(approximate_row, expected))
    return [field for row in rows for field in row if isinstance(field, str)]


@pytest.mark.parametrize("build", ["release", "sanitized", "aarch64"])
def test_a_microphones_chunks_give_pythons_scores_and_events(build, model_path, tmp_path):
    parts = (
        synthesize_samples(2, 48_000),
        synthesize_samples(10, 48_000, "whine"),
        synthesize_samples(10.7, 48_000, clip_index=101),
    )
    script = [
        make_open_command(model_path, 48_000),
        ("feed", to_int16(np.hstack(parts)), 480),
        ("finish",),
    ]
    text_fields = assert_script_matches_python(script, tmp_path, build)
    assert {"warning_raised", "alarm_raised", "alarm_cleared"} <= set(text_fields)


def test_gravity_bypasses_the_resampler_as_in_python(model_path, tmp_path):
    samples = 0.7 + synthesize_samples(4.5, 44_100)
    script = [make_open_command(model_path, 44_100)]
    script += [("feed", samples[:100], 7), ("finish",), ("feed", samples, 100), ("finish",)]
    assert_script_matches_python(script, tmp_path)


@pytest.mark.parametrize("rate", [SAMPLE_RATE, 44_100])
def test_results_do_not_depend_on_chunk_size(rate, model_path, tmp_path):
    samples = synthesize_samples(6.5, rate)
    script = [make_open_command(model_path, rate)]
    for chunk in 1, 441, 1025, 2 * rate, len(samples):
        script += [("feed", samples, chunk), ("finish",), ("clear",)]
    assert_script_matches_python(script, tmp_path)
    numbers = [row[:4] for row in run_script_in_c(script, tmp_path, "release")]
    assert numbers == numbers[:4] * 5


@pytest.mark.parametrize("rate", [SAMPLE_RATE, 48_000])
def test_a_machine_that_is_off_starting_or_muted_raises_nothing(rate, model_path, tmp_path):
    def feed_fault(seconds):
        return (
            "feed",
            synthesize_samples(seconds, rate, "whine", clip_index=int(100 + 10 * seconds)),
            480,
        )

    script = [
        make_open_command(model_path, rate),
        feed_fault(2.5),
        ("running", 0),
        feed_fault(4),
        ("running", 1),
    ]
    script += [
        feed_fault(2.2),
        ("finish",),
        feed_fault(4.4),
        ("running", 1),
        ("muted", 1),
        feed_fault(8),
    ]
    text_fields = assert_script_matches_python(
        [*script, ("muted", 0), feed_fault(10), ("clear",), feed_fault(2.1)], tmp_path
    )
    assert {"off", "starting"} <= set(text_fields)
    assert text_fields.count("alarm_raised") == 1


@pytest.mark.parametrize("rate", [SAMPLE_RATE, 44_100])
def test_a_cycling_machine_matches_python(rate, model_path, tmp_path):
    script = [make_open_command(model_path, rate), ("running", 0), ("running", 1)]
    for index, seconds in enumerate([0.3, 2, 2, 0.7, 0.2, 6.5, 6, 5, 2, 9]):
        samples = synthesize_samples(seconds + 0.4 * index, rate, "whine", clip_index=100 + index)
        run, stop = np.split(samples, [int(seconds * rate)])
        run[: rate // 2 * (index > 5)] *= 0.2  # A ramp.
        script += [("feed", run, 480), ("running", 0), ("feed", stop, 480), ("running", 1)]
    text_fields = assert_script_matches_python([*script, ("finish",)], tmp_path)
    assert {"off", "starting", "anomalous", "alarm_raised"} <= set(text_fields)


@pytest.mark.parametrize(("build", "rate"), [("sanitized", SAMPLE_RATE), ("release", 44_100)])
def test_short_runs_without_a_signal_match_python(build, rate, model_path, tmp_path):
    script, rng = [make_open_command(model_path, rate)], np.random.default_rng(0)
    for index, seconds in enumerate([2, 1.2, 2.6, 2, 2.2, 0]):
        stop = rng.normal(0, 1e-3, int(4.7 * rate)).astype(np.float32)
        run = synthesize_samples(3, rate, "whine", clip_index=100 + index)[: int(seconds * rate)]
        script.append(("feed", np.hstack([stop, run]), 480))
    assert "alarm_raised" in assert_script_matches_python([*script, ("finish",)], tmp_path, build)


def test_alarm_persists_across_a_restart(model_path, tmp_path):
    start = make_open_command(model_path, SAMPLE_RATE)
    script = [start, ("feed", synthesize_samples(10, fault="whine"), 160), ("save",)]
    script += [start, ("restore",), ("feed", synthesize_samples(10), 160)]
    text_fields = assert_script_matches_python(script, tmp_path)
    assert (text_fields.count("alarm_raised"), text_fields.count("alarm_cleared")) == (1, 1)


def test_each_sensor_fault_matches_python(model_path, tmp_path):
    window = synthesize_samples(2)
    not_a_number = np.where(np.arange(len(window)) == 99, np.float32("nan"), window)
    faulty_windows = [
        window,
        window,
        0 * window,
        not_a_number,
        window * 32768,
        (window * 99).clip(-1, 1),
    ]
    stalls = [("stalled",)] * int(DEBOUNCE_SECONDS / 2)
    script = [
        make_open_command(model_path, SAMPLE_RATE),
        ("feed", np.hstack(faulty_windows), 160),
        *stalls,
    ]
    text_fields = assert_script_matches_python(script, tmp_path)
    assert {"stuck", "silent", "error", "clipped", "stalled", "sensor_trouble_raised"} <= set(
        text_fields
    )


@pytest.mark.parametrize(
    ("rate", "seconds"), [(SAMPLE_RATE, 3.3), (SAMPLE_RATE, 8.5), (48_000, 2.731)]
)
def test_looping_buffer_matches_python(rate, seconds, model_path, tmp_path):
    looped = np.resize(synthesize_samples(seconds, rate), 30 * rate)
    script = [make_open_command(model_path, rate), ("feed", looped, 480), ("finish",)]
    text_fields = assert_script_matches_python(
        [*script, ("feed", looped[: 3 * rate], 480)], tmp_path, "release"
    )
    assert text_fields.count("stuck") >= 8


def test_final_window_and_channel_selection_match_python(model_path, tmp_path):
    script = [make_open_command(model_path, 48_000, channels=3, channel=1)]
    for seconds in 0.5, 1.95, 2, 2.01:
        frames = np.stack(
            [
                synthesize_samples(seconds, 48_000, clip_index=clip_index)
                for clip_index in (100, 101, 102)
            ],
            axis=1,
        )
        script += [("feed", to_int16(frames), 480), ("finish",), ("finish",)]
    assert assert_script_matches_python(script, tmp_path).count("id_00") == 4


def test_switch_to_a_longer_or_shorter_window_loses_no_audio(
    model_path, format_v1_directory, tmp_path
):
    short, long = sorted(
        [model_path, format_v1_directory / "model.onnx"],
        key=lambda path: read_model(path).spec.window_samples,
    )
    assert read_model(short).spec.window_samples < read_model(long).spec.window_samples
    seconds = read_model(long).spec.window_seconds
    script = [
        make_open_command(short, 48_000),
        ("feed", synthesize_samples(1.2 * seconds, 48_000), 480),
    ]
    for model, fraction in (long, 1.7), (short, 0.25), (long, 1.5):
        script += [
            ("use", model),
            ("feed", synthesize_samples(fraction * seconds, 48_000, clip_index=101), 480),
        ]
    assert_script_matches_python([*script, ("use", short), ("finish",)], tmp_path)


def test_incompatible_source_or_model_gets_pythons_error(model_path, tmp_path):
    model = read_model(model_path)
    script = [
        make_open_command(model_path, *source)
        for source in [(0,), (4000,), (SAMPLE_RATE, 2, 2), (SAMPLE_RATE,)]
    ]
    for index, change in enumerate(
        [{"machine_type": "fan"}, {"sample_rate": 8000}, {"channel": 1}, {"min_sample_rate": 17000}]
    ):
        path = tmp_path / f"{index}.onnx"
        spec = dataclasses.replace(model.spec, **change)
        path.write_bytes(encode_model(dataclasses.replace(model, spec=spec)))
        script += [("feed", synthesize_samples(1, clip_index=100 + index), 160), ("use", path)]
    text_fields = assert_script_matches_python(
        [*script, ("feed", synthesize_samples(2), 160)], tmp_path
    )
    assert (text_fields.count("rejected"), text_fields.count("id_00")) == (7, 3)


def test_alsa_example_matches_python(scorer, model_path, tmp_path):
    samples = to_int16(
        np.hstack([synthesize_samples(4, 48_000), synthesize_samples(4.5, 48_000, "whine")])
    )
    samples.tofile(tmp_path / "sound.s16")
    (tmp_path / "alsa.conf").write_text(
        'pcm.recorded { type file; slave.pcm { type null }; file "/dev/null"; infile "sound.s16" }'
    )
    argv = [*get_program_command("sanitized", "example/asd-edge-listen"), model_path, "id_00"]
    environment = os.environ | {"ALSA_CONFIG_PATH": str(tmp_path / "alsa.conf")}
    options = {"cwd": tmp_path, "env": environment, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*argv, "recorded", "48000"], **options) as listener:
        lines = [listener.stdout.readline().split() for _ in range(4)]
        listener.terminate()
        listener.communicate(timeout=300)
    assert listener.returncode == 0
    readings = Stream(scorer, "id_00", sample_rate=48_000).feed(samples)
    assert [[float(start), status, float(score)] for start, status, score in lines] == [
        approximate_row([reading.start, reading.status.value, reading.score])
        for reading in readings
    ]
    absent = run_program(*argv, "absent", 48_000, ALSA_CONFIG_PATH=tmp_path / "alsa.conf")
    assert (absent.returncode, "error: " in absent.stderr) == (1, True)
