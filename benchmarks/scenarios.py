"""The training and test audio of each accuracy condition. docs/accuracy.md defines them.

Every `iter_*` function takes the data directory and yields `Scenario`s. Audio has the shape
(windows, samples). Only the faults of the trial and of the cross-validated sets are real.
"""

import zlib
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import changes
import numpy as np
import soundfile
import soxr
from trial_cases import list_trial_runs

from asd_edge.datasets.layouts import scan
from asd_edge.detectors.compact.graph_templates import WINDOW_SECONDS
from asd_edge.evaluation import split_folds

STREAM_SECONDS, CHANGED_WINDOW_COUNT, SOUND_CARD_RATE = 300, 12, 48_000
OTHER_RATES, NOISE_GAIN = (8000, 11_025, 22_050, 48_000), 10 ** (-30 / 20)
RESONANCES_HZ = (1000, 1600, 2500, 4000, 4800, 6400, 10_000, 14_000)
CHANGES = changes.FAULTS | changes.BENIGN_CHANGES | changes.SENSOR_FAULTS
del CHANGES["loop"]  # It changes the status, and not the score.
# The machine types of mimii16 that serve as each case's loud background.
BACKGROUNDS = {
    "fan": ("pump", "slider", "valve"),
    "car_1": ("fan", "pump", "valve"),
    "slider": ("fan", "pump", "valve"),
}


@dataclass(frozen=True)
class Scenario:
    """One model's training recordings by machine, and its test audio by (machine, label)."""

    condition: str
    case: str
    sample_rate: int
    recordings: dict
    tests: dict

    @classmethod
    def for_one_machine(cls, condition, case, sample_rate, recordings, tests):
        tests = {(case, label): audio for label, audio in tests.items() if len(audio)}
        return cls(condition, case, sample_rate, {case: recordings}, tests)


@cache
def read_recording(path):
    """Return the whole windows of `path`, and its sample rate."""
    samples, sample_rate = soundfile.read(path, dtype="float32")
    size = min(len(samples), WINDOW_SECONDS[-1] * sample_rate)
    return samples[: len(samples) // size * size].reshape(-1, size), sample_rate


def read_run(run):
    """Return the sample rate, the training recordings, and the healthy and faulty windows."""
    recordings, healthy, faulty = (
        [read_recording(path)[0] for path in paths]
        for paths in (run.learn, run.healthy, run.faulty)
    )
    faulty = np.concatenate(faulty) if faulty else []
    return read_recording(run.learn[0])[1], recordings, np.concatenate(healthy), faulty


def list_fault_runs(data):
    """Return one run for each case with a real fault. A car's tests its last recording."""
    return list({run.case: run for run in list_trial_runs(data) if run.faulty}.values())


def create_rng(*names):
    return np.random.default_rng(zlib.crc32(repr(names).encode()))


def loop_windows(windows, sample_rate):
    """Return five minutes of `windows`. Each loop is cut at different samples."""
    count, size = int(STREAM_SECONDS * sample_rate / windows.shape[1]), windows.shape[1]
    loops = [np.roll(windows, -round(0.137 * size) * i) for i in range(count // len(windows) + 1)]
    return np.concatenate(loops)[:count]


def apply_change(change, windows, count, sample_rate, rng, **options):
    indices = np.linspace(0, len(windows) - 1, count).round().astype(int)
    return np.array([change(window, sample_rate, rng, **options) for window in windows[indices]])


def iter_trial(data):
    runs = list_trial_runs(data)
    for run in runs:
        sample_rate, recordings, healthy, faulty = read_run(run)
        count = CHANGED_WINDOW_COUNT // sum(other.case == run.case for other in runs)
        tests = {"healthy": healthy, "faulty": faulty, "stream": loop_windows(healthy, sample_rate)}
        for name, change in CHANGES.items():
            rng = create_rng(run.name, name)
            tests[name] = apply_change(change, healthy, count, sample_rate, rng)
        yield Scenario.for_one_machine("trial", run.case, sample_rate, recordings, tests)


def iter_one_recording(data):
    for run in list_trial_runs(data, from_one=True):
        sample_rate, recordings, healthy, faulty = read_run(run)
        tests = {"healthy": healthy, "faulty": faulty}
        yield Scenario.for_one_machine("one recording", run.case, sample_rate, recordings, tests)


def iter_sound_card(data):
    """Yield each case at its own rate and at 48 kHz, with white noise 30 dB below the machine."""
    for run in list_fault_runs(data):
        source_rate, *source = read_run(run)
        noise_rms = np.concatenate(source[0]).std() * NOISE_GAIN
        for condition, rate in [("own rate", source_rate), ("48 kHz", SOUND_CARD_RATE)]:
            rng = create_rng(run.name, rate)

            def record(windows, rate=rate, rng=rng, source_rate=source_rate, rms=noise_rms):
                resampled = soxr.resample(windows.T, source_rate, rate).T
                return resampled + rms * rng.standard_normal(resampled.shape, np.float32)

            recordings, healthy = [*map(record, source[0])], record(source[1])
            tests = {"healthy": healthy, "faulty": record(source[2])}
            for hz in RESONANCES_HZ:
                if hz < 0.45 * rate:
                    tests[f"{hz} Hz"] = apply_change(
                        changes.add_faint_bearing_fault,
                        *(healthy, CHANGED_WINDOW_COUNT, rate, rng),
                        resonance_hz=hz,
                    )
            yield Scenario.for_one_machine(condition, run.case, rate, recordings, tests)


def iter_brief_fault(data):
    """Yield each run with one stretch of its fault in the training audio, and without it."""
    for run in (run for run in list_trial_runs(data) if run.faulty):
        sample_rate, recordings, _, faulty = read_run(run)
        max_count = max(sum(map(len, recordings)) // 11, 1)  # A twelfth of the resulting windows.
        for index, start in enumerate(np.linspace(0, len(faulty) - max_count, 5).astype(int)):
            tests = {"faulty": np.delete(faulty, start + np.arange(max_count), 0)}
            yield Scenario.for_one_machine("clean", run.case, sample_rate, recordings, tests)
            for count in sorted({1, (1 + max_count) // 2, max_count}):
                mixed = insert_windows(recordings, faulty[start : start + count], 2 * index + 1)
                yield Scenario.for_one_machine("brief fault", run.case, sample_rate, mixed, tests)


def insert_windows(recordings, windows, tenths):
    """Return `recordings` with `windows` inserted into the one that is `tenths` through them."""
    index = len(recordings) * tenths // 10
    host = recordings[index]
    inserted = [np.insert(host, len(host) // 2, windows, 0)]
    if len(host) == 1:
        inserted = [*windows[:, None], host]
    return [*recordings[:index], *inserted, *recordings[index + 1 :]]


def iter_wind(data):
    for run in list_fault_runs(data):
        sample_rate, recordings, healthy, faulty = read_run(run)
        rng = create_rng(run.name, "wind")

        def add_wind(windows, level_db, rate=sample_rate, rng=rng):
            return changes.add_wind(windows.ravel(), rate, rng, level_db).reshape(windows.shape)

        tests = {"faulty": faulty, "stream": add_wind(loop_windows(healthy, sample_rate), -12)}
        yield Scenario.for_one_machine("breeze", run.case, sample_rate, recordings, tests)
        windy = [
            windows if index % 3 == 1 else add_wind(windows, -6)
            for index, windows in enumerate(recordings)
        ]
        tests = {"healthy": healthy, "faulty": faulty}
        yield Scenario.for_one_machine("learnt in wind", run.case, sample_rate, windy, tests)


def iter_stop(data):
    """Yield machines that are as loud as four others together. `stop` has those four alone."""
    runs = {run.case: run for run in list_trial_runs(data)}
    for case, machine_types in BACKGROUNDS.items():
        sample_rate, recordings, healthy, _ = read_run(runs[case])
        for machine_type in machine_types:
            rng, rms = create_rng(case, machine_type), np.concatenate(recordings).std()
            sources = [
                np.concatenate([read_recording(path)[0] for path in sorted(directory.iterdir())])
                for directory in sorted(Path(data, "mimii16", machine_type).glob("*/normal"))
            ]
            running = [*recordings, loop_windows(healthy, sample_rate)]
            silence = np.zeros_like(running[-1])
            shape = sum(map(len, [*running, silence])), silence.shape[1]
            background = np.zeros(shape, np.float32)
            for source in sources:
                clips = source[rng.integers(len(source), size=shape[0])]
                background += np.roll(clips, rng.integers(shape[1])) / source.std()
            mixed = np.concatenate([*running, silence]) + background * (rms / background.std())
            *training, stream, stop = np.split(mixed, np.cumsum([*map(len, running)]))
            tests = {"stream": stream, "stop": stop}
            yield Scenario.for_one_machine("stop", case, sample_rate, training, tests)


def iter_cross_validation(data, name, is_fleet, read=read_recording):
    """Yield each fold of the set `name`, as one model for all machines or as one for each."""
    for fold in split_folds(scan(Path(data, name))):
        recordings, tests = defaultdict(list), defaultdict(list)
        for clip in fold.train:
            windows, sample_rate = read(clip.path)
            recordings[f"{clip.machine_type}/{clip.machine_id}"].append(windows)
        for clip in fold.test:
            label = "healthy" if clip.label == "normal" else "faulty"
            key = f"{clip.machine_type}/{clip.machine_id}", label
            tests[key].append(read(clip.path)[0][0])
        for machines in [list(recordings)] if is_fleet else [[key] for key in recordings]:
            yield Scenario(
                f"{name} as a fleet" if is_fleet else name,
                machines[0].split("/")[0] if len(machines) == 1 else "fleet",
                sample_rate,
                {machine: recordings[machine] for machine in machines},
                {key: np.array(audio) for key, audio in tests.items() if key[0] in machines},
            )


def iter_sample_rates(data):
    """Yield mimii16 as a fleet at other rates. White noise 30 dB down fills the added bands."""
    for rate in OTHER_RATES:

        @cache
        def read_resampled(path, rate=rate):
            windows, source_rate = read_recording(path)
            resampled = soxr.resample(windows.T, source_rate, rate).T
            noise = create_rng(path.parts[-4:]).standard_normal(resampled.shape, np.float32)
            return resampled + (rate > source_rate) * windows.std() * NOISE_GAIN * noise, rate

        for scenario in iter_cross_validation(data, "mimii16", True, read_resampled):
            yield replace(scenario, condition=f"mimii16 at {rate} Hz")


def iter_faulty_clip(data):
    """Yield mimii16 as a fleet, with one faulty clip among each machine's training clips."""
    for scenario in iter_cross_validation(data, "mimii16", is_fleet=True):
        recordings, tests = dict(scenario.recordings), dict(scenario.tests)
        for machine, clips in scenario.recordings.items():
            faulty, tests[machine, "faulty"] = np.split(tests[machine, "faulty"], [1])
            recordings[machine] = [*clips[:4], faulty, *clips[4:]]
        yield replace(scenario, condition="a faulty clip", recordings=recordings, tests=tests)


def iter_scenarios(data):
    for iterate in (
        *(iter_trial, iter_one_recording, iter_sound_card),
        *(iter_brief_fault, iter_wind, iter_stop, iter_faulty_clip, iter_sample_rates),
    ):
        yield from iterate(data)
    for name, is_fleet in [("mimii16", False), ("mimii16", True), ("valve2023", False)]:
        yield from iter_cross_validation(data, name, is_fleet)
