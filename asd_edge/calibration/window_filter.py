"""Extracting windows and rejecting those unfit for fitting, in both training and enrolment."""

import itertools
import logging
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from asd_edge import limits
from asd_edge.audio.diagnostics import DecodeDiagnostics
from asd_edge.audio.dropouts import conceal_dropouts
from asd_edge.audio.samples import AudioFormat, Floats
from asd_edge.audio.windows import has_minor_overlap, read_windows
from asd_edge.calibration import sensor_filter
from asd_edge.calibration.speed_groups import check_speeds_are_complete, group_by_speed
from asd_edge.errors import AudioError, DataError
from asd_edge.model_file.layout import SignalLevels
from asd_edge.model_file.model import MachineStats
from asd_edge.parallel import map_prefetched
from asd_edge.runtime.results import decode_details_status
from asd_edge.shared_constants import STATISTIC_SAMPLES

Observation = TypeVar("Observation")
_MAX_LOGGED_REJECTIONS = 50
_log = logging.getLogger(__name__)


class Rejection(NamedTuple):
    location: str
    reason: str


@dataclass(frozen=True, slots=True)
class WindowMeasurement(Generic[Observation]):
    """The signal levels and features of one window."""

    signal: SignalLevels
    error_message: str | None
    """Why the window cannot be scored for any machine, or None."""
    observation: Observation

    @classmethod
    def from_details(
        cls, details: Floats, observation: Observation
    ) -> "WindowMeasurement[Observation]":
        """`details` is the graph's output for a `reference` with no signal bounds."""
        row = details.tolist()
        _, error_message = decode_details_status(row)
        return cls(SignalLevels.from_details(row), error_message, observation)


@dataclass(frozen=True, slots=True)
class Window(WindowMeasurement[Observation]):
    """A measured window and its position in a recording."""

    recording: str
    """The file's path, or a name for an array. Unique to the recording."""
    start: int
    """Index of the first sample."""
    start_seconds: float
    digest: int
    """CRC-32 of the samples, which identifies exact duplicates."""
    is_tail: bool
    """Whether it is a recording's last window, and mostly overlaps the previous one."""
    peak: float = 0
    """Largest absolute sample value."""
    window_index: int = 0
    """Chronological index among the machine's windows. A tail shares the previous window's."""
    is_held_out: bool = True
    """Whether it may calibrate a threshold. False if a network could have memorised it."""
    has_dropouts: bool = False
    """Whether short dropouts were concealed before it was measured."""
    speed: float | None = None
    """The machine's speed, in the user's unit. 0 means that it was off."""

    @property
    def location(self) -> str:
        return f"{self.recording} at {self.start_seconds:g} s"


@dataclass(frozen=True)
class RecordingWindows(Generic[Observation]):
    windows: list[Window[Observation]]
    unreadable: Rejection | None = None


@dataclass(frozen=True)
class FeatureExtractor(Generic[Observation]):
    """Splits recordings into windows as `Scorer` does, and measures each. Thread-safe."""

    audio_format: AudioFormat
    window_samples: int
    measure: Callable[[Floats], WindowMeasurement[Observation]]
    threads: int = 1
    """Number of threads that measure the windows of one recording."""

    def extract_recording(
        self,
        name: str,
        source: object,
        sample_rate: float | None = None,
        selection_mask: Iterable[bool] = itertools.repeat(True),
        speed: float | None = None,
    ) -> RecordingWindows[Observation]:
        """Return the windows in `selection_mask` of `source`: a file, or an array at `sample_rate`.

        An `AudioError` is not raised, but returned in `unreadable`.
        """
        diagnostics, audio_format = DecodeDiagnostics(), self.audio_format
        try:
            raw_windows = read_windows(
                source, sample_rate, audio_format, self.window_samples, diagnostics
            )
            map_function = (
                partial(map_prefetched, workers=self.threads) if self.threads > 1 else map
            )
            windows = [
                *map_function(
                    lambda raw_window: self.extract_window(
                        name, raw_window[0], raw_window[1], speed
                    ),
                    itertools.compress(raw_windows, selection_mask),
                )
            ]
        except AudioError as error:
            return RecordingWindows([], Rejection(name, str(error)))
        if (warning := diagnostics.truncation_warning or diagnostics.channel_warning) and not all(
            w.error_message for w in windows
        ):
            _log.warning("%s: %s", name, warning)
        return RecordingWindows(
            [
                replace(w, error_message=diagnostics.annotate_message(w.error_message))
                if w.error_message
                else w
                for w in windows
            ]
        )

    def extract_window(
        self, recording: str, start: int, samples: Floats, speed: float | None = None
    ) -> Window[Observation]:
        peak, concealed = max(float(samples.max()), -float(samples.min())), None
        is_valid = peak <= limits.MAX_FLOAT_PEAK * limits.MAX_FULL_SCALE  # False for NaN.
        if is_valid and len(samples) >= STATISTIC_SAMPLES:
            concealed = conceal_dropouts(samples, self.audio_format.sample_rate)
        measurement = self.measure(samples if concealed is None else concealed)
        return Window(
            measurement.signal,
            measurement.error_message,
            measurement.observation,
            recording=recording,
            start=start,
            start_seconds=start / self.audio_format.sample_rate,
            digest=compute_digest(samples),
            is_tail=not has_minor_overlap(start, self.window_samples),
            peak=peak,
            has_dropouts=concealed is not None,
            speed=speed,
        )


def compute_digest(samples: Floats) -> int:
    return zlib.crc32(samples.data)


def filter_windows(
    recordings: Mapping[str, Sequence[RecordingWindows[Observation]]],
    existing_machines: Mapping[str, MachineStats] | None = None,
    fleet: Iterable[MachineStats] = (),
) -> tuple[dict[str, list[Window[Observation]]], list[Rejection]]:
    """Split the windows of one type's machines into usable and rejected.

    Args:
        recordings: The recordings by machine ID, in chronological order.
        existing_machines: The stored stats, by ID, of machines that the audio is added to.
        fleet: The stored stats of all machines of the type.

    Returns:
        The usable windows by machine ID, for machines that have any, and the rejections.
    """
    rejections: list[Rejection] = []
    valid_windows = {}
    for machine_id, machine_recordings in recordings.items():
        rejections += [
            recording.unreadable for recording in machine_recordings if recording.unreadable
        ]
        windows = assign_window_indices(
            [window for recording in machine_recordings for window in recording.windows]
        )
        check_speeds_are_complete({window.recording: window.speed for window in windows})
        if windows := _drop_rejected(
            windows, [window.error_message for window in windows], rejections
        ):
            valid_windows[machine_id] = windows

    levels = [
        sensor_filter.compute_operating_level(stack_signal_levels(windows))
        for windows in valid_windows.values()
    ]
    levels += [stats.operating_level_db for stats in fleet]
    usable = {}
    for machine_id, windows in valid_windows.items():
        existing_stats = (existing_machines or {}).get(machine_id)
        reasons = _find_sensor_faults(windows, max(levels), existing_stats)
        if windows := _drop_rejected(windows, reasons, rejections):
            usable[machine_id] = windows
            _warn_of_dropouts(machine_id, windows)
    return usable, rejections


def assign_window_indices(windows: Sequence[Window[Observation]]) -> list[Window[Observation]]:
    """Return `windows` with `window_index` counting from 1. A tail does not advance it."""
    indices = itertools.accumulate(int(not window.is_tail) for window in windows)
    return [
        replace(window, window_index=index) for window, index in zip(windows, indices, strict=True)
    ]


def stack_signal_levels(windows: Sequence[Window[Observation]]) -> SignalLevels:
    """Return the signal levels of `windows` as columns, without tails, which would count twice."""
    non_overlapping = [window for window in windows if not window.is_tail] or windows
    return SignalLevels.stack_columns([window.signal for window in non_overlapping])


def check_min_duration(machine: str, window_count: int, window_seconds: float) -> None:
    """Raise `DataError` if `window_count` windows are too little audio to set a threshold."""
    seconds = window_count * window_seconds
    if window_count < limits.MIN_NORMAL_WINDOWS or seconds < limits.MIN_NORMAL_SECONDS:
        required_seconds = max(
            limits.MIN_NORMAL_SECONDS, limits.MIN_NORMAL_WINDOWS * window_seconds
        )
        raise DataError(
            f"{machine} has {seconds:g} s of usable normal sound; a threshold "
            f"needs at least {required_seconds:g} s, and minutes are better. Duplicates count once"
        )


def log_rejections(rejections: Sequence[Rejection]) -> None:
    for location, reason in rejections[:_MAX_LOGGED_REJECTIONS]:
        _log.warning("left out %s: %s", location, reason)
    if len(rejections) > _MAX_LOGGED_REJECTIONS:
        _log.warning("left out %d more", len(rejections) - _MAX_LOGGED_REJECTIONS)


def _find_sensor_faults(
    windows: Sequence[Window[Observation]],
    fleet_level_db: float,
    existing_stats: MachineStats | None,
) -> list[str | None]:
    """Return the reason to reject each window. Levels are compared only at similar speeds."""
    reasons: list[str | None] = [None] * len(windows)
    for mask in group_by_speed([window.speed for window in windows]):
        signals = stack_signal_levels(list(itertools.compress(windows, mask)))
        level_filter = sensor_filter.SensorFilter.from_signals(
            signals, fleet_level_db, existing_stats
        )
        for index in mask.nonzero()[0].tolist():
            reasons[index] = level_filter.get_rejection_reason(windows[index].signal)
    return reasons


def _warn_of_dropouts(machine_id: str, windows: Sequence[Window[Observation]]) -> None:
    """Warn if over a tenth of `windows` had dropouts. Recordings that were joined have a few."""
    if 10 * (count := sum(window.has_dropouts for window in windows)) > len(windows):
        _log.warning(
            "%s: concealed short dropouts in %d of %d windows; check the connection",
            machine_id,
            count,
            len(windows),
        )


def _drop_rejected(
    windows: list[Window[Observation]], reasons: list[str | None], rejections: list[Rejection]
) -> list[Window[Observation]]:
    """Return the windows whose reason is None, and append the others to `rejections`.

    A tail is also dropped if the window that it overlaps is.
    """
    accepted: list[Window[Observation]] = []
    for window, reason in zip(windows, reasons, strict=True):
        if reason:
            rejections.append(Rejection(window.location, reason))
        elif not window.is_tail or (accepted and accepted[-1].window_index == window.window_index):
            accepted.append(window)
    return accepted
