"""Saves the audio before and after each alarm, and normal audio to compare, under a size limit."""

import io
import itertools
import math
import os
import re
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

from asd_edge.audio.samples import Floats
from asd_edge.errors import AsdEdgeError
from asd_edge.gateway.events import EventKind
from asd_edge.gateway.stream import PauseStatus
from asd_edge.names import escape_file_stem
from asd_edge.service.outputs.background import BackgroundOutput, DeliveryError
from asd_edge.service.reports import Event, Report, WindowReport
from asd_edge.service.settings import MAX_STREAMS, ClipSettings
from asd_edge.speeds import SPEED_TOLERANCE
from asd_edge.status import SPEED_STATUSES, Status
from asd_edge.storage import create_directory, remove_permissions, write_atomically

CLIP_SECONDS = 60
# This prefix stops `train` and `enroll` from using such a clip as normal audio.
_PREFIX = "anomaly-"
# Clips of past recordings have a separate size limit, so that they evict no live alarm's clip.
_PAST_PREFIX = f"{_PREFIX}past-"
_AFTER_SUFFIX, _USUAL_SUFFIX = "-after", "-usual"
_USUAL_SECONDS, _USUAL_RENEWAL_SECONDS = 10, 3600
# Only files of exactly these forms, in a watched machine's directory, are ever deleted.
_MANAGED_NAME = re.compile(
    rf"(?P<temporary>\.)?(?P<stem>(?P<prefix>{_PREFIX}|{_PAST_PREFIX})\d{{8}}T\d{{6}}\.\d{{3}}Z)"
    rf"(({_AFTER_SUFFIX}|{_USUAL_SUFFIX})?\.wav|\.png)(?(temporary)\.\w+\.draft)"
)
# Audio can contain speech, so only the gateway's user and group can read it.
_DIRECTORY_MODE, _FILE_MODE = 0o750, 0o640


def get_after_clip_path(clip: Path) -> Path:
    """Return the path of the minute after the alarm whose clip is `clip`."""
    return clip.with_stem(clip.stem + _AFTER_SUFFIX)


def get_usual_clip_path(clip: Path) -> Path:
    """Return the path of the normal audio that is saved with `clip`."""
    return clip.with_stem(clip.stem + _USUAL_SUFFIX)


def get_plot_path(clip: Path) -> Path:
    """Return the path of the web page's plot of `clip`."""
    return clip.with_suffix(".png")


class ClipPathGenerator:
    def __init__(self, settings: ClipSettings) -> None:
        self._directory = Path(settings.folder)
        self._recent_paths: deque[Path] = deque(maxlen=MAX_STREAMS + 1)  # Maybe unwritten.

    def create_path(self, machine: str, timestamp: float, is_live: bool = True) -> str:
        """Return an unused path for the clip of an alarm on `machine` at the Unix time `timestamp`.

        Recordings that are named by a date alone can raise several alarms with the same time.
        """
        prefix = _PREFIX if is_live else _PAST_PREFIX
        for offset_ms in itertools.count():
            clip_time = datetime.fromtimestamp(round(timestamp, 3) + offset_ms / 1000, timezone.utc)
            time_text = f"{clip_time:%Y%m%dT%H%M%S.%f}"[:-3]
            path = self._directory / escape_file_stem(machine) / f"{prefix}{time_text}Z.wav"
            if path not in self._recent_paths and not os.path.exists(path):
                break
        self._recent_paths.append(path)
        return str(path)


class _QuantizedWindow(NamedTuple):
    """A window as int16 `values` times `scale`. A power of two keeps 16-bit audio exact."""

    values: NDArray[np.int16]
    scale: float
    speed: float | None
    """None if the machine's scores do not depend on it."""

    @classmethod
    def from_samples(cls, samples: Floats, speed: float | None) -> "_QuantizedWindow":
        peak = max(float(samples.max()), -float(samples.min()), 2.0**-40)
        scale = 2.0 ** (math.frexp(peak)[1] - 15)
        return cls(np.rint(samples / scale).clip(max=32767).astype(np.int16), scale, speed)

    def has_speed_of(self, alarm: Event) -> bool:
        """Return whether it belongs in a clip, which is scored and enrolled at `alarm.speed`."""
        if self.speed is None or alarm.speed is None:
            return True
        return math.isclose(self.speed, alarm.speed, rel_tol=SPEED_TOLERANCE)


class _Clip(NamedTuple):
    path: Path
    windows: list[_QuantizedWindow]
    sample_rate: int
    alarm: Event
    """Its `alarm_raised` event."""
    active_alarms: tuple[Event, ...] = ()
    """Those of the other alarms that were active when the clip was complete."""


class _StoredFile(NamedTuple):
    """A clip, a plot or a temporary file."""

    modified_ns: int
    path: Path
    byte_count: int
    prefix: str
    alarm_key: tuple[str, str]
    """(directory name, stem of the alarm's `clip`)"""


class _UsualAudioBuffer:
    """Keeps ten contiguous seconds that scored below half the threshold, renewed hourly."""

    def __init__(self) -> None:
        self.windows: list[_QuantizedWindow] = []
        self._candidate_windows: list[_QuantizedWindow] = []
        self._renew_at = -math.inf

    def add_window(self, window: _QuantizedWindow, report: WindowReport) -> None:
        reading = report.reading
        # With a margin, or a fault that grows slowly would be stored as usual audio.
        is_normal = reading.score < reading.threshold / 2 and not (reading.warning or reading.alarm)
        # After the clock is set back, `_renew_at` can be any distance ahead.
        is_fresh = 0 < self._renew_at - report.time <= _USUAL_RENEWAL_SECONDS
        if not is_normal or report.muted or is_fresh:
            self._candidate_windows = []
            return
        self._candidate_windows.append(window)
        is_complete = len(self._candidate_windows) * report.seconds >= _USUAL_SECONDS
        if is_complete or len(self._candidate_windows) > len(self.windows):
            self.windows = self._candidate_windows.copy()
        if is_complete:
            self._candidate_windows, self._renew_at = [], report.time + _USUAL_RENEWAL_SECONDS


class ClipStore(BackgroundOutput[_Clip]):
    """Buffers the last minute of each of `machines`, and writes clips on `alarm_raised`.

    No clip of `list_active_alarms()` is deleted. A clip that is not written causes `clip_lost`.
    """

    def __init__(
        self,
        settings: ClipSettings,
        machines: Sequence[str],
        should_block: Callable[[], bool],
        list_active_alarms: Callable[[], Iterable[Event]],
    ) -> None:
        self._directories = [
            Path(settings.folder, escape_file_stem(machine)) for machine in machines
        ]
        self._max_bytes = settings.max_megabytes * 1e6
        self._recent_windows: dict[str | None, list[_QuantizedWindow]] = defaultdict(list)
        self._sample_rates: dict[str | None, int] = {}
        self._after_clips: dict[str | None, _Clip] = {}
        self._usual_audio: dict[str | None, _UsualAudioBuffer] = defaultdict(_UsualAudioBuffer)
        self._list_active_alarms = list_active_alarms
        self._loss_events: deque[Event] = deque()
        self._last_lost_alarm_ids: dict[str | None, str | None] = {}  # By machine.
        for file in self._iter_stored_files():
            remove_permissions(file.path, 0o007)
        # A site-wide noise can raise every machine's alarm at once.
        super().__init__("alarm clips", should_block, max_backlog=3 * len(machines) + 8)

    def write(self, report: Report) -> None:
        if not isinstance(report, Event):
            self._add_window(report)
        elif report.clip and (windows := self._recent_windows[report.machine]):
            usual = [w for w in self._usual_audio[report.machine].windows if w.has_speed_of(report)]
            path, rate = Path(report.clip), self._sample_rates[report.machine]
            self._finish_after_clip(report.machine)
            self.submit(_Clip(path, [w for w in windows if w.has_speed_of(report)], rate, report))
            if usual:
                self.submit(_Clip(get_usual_clip_path(path), usual, rate, report))
            self._after_clips[report.machine] = _Clip(get_after_clip_path(path), [], rate, report)

    def submit(self, item: _Clip) -> None:
        super().submit(item._replace(active_alarms=tuple(self._list_active_alarms())))

    def take_events(self) -> list[Event]:
        return [self._loss_events.popleft() for _ in range(len(self._loss_events))]

    def handle_overflow(self, item: _Clip) -> None:
        self._report_loss(item, "the disk is too slow")

    def close(self) -> None:
        for machine in list(self._after_clips):
            self._finish_after_clip(machine)
        super().close()

    def deliver(self, item: _Clip) -> None:
        content = io.BytesIO()
        samples = np.concatenate(
            [window.values * np.float32(window.scale) for window in item.windows]
        )
        # Floats, so that a low level loses no precision.
        soundfile.write(content, samples, item.sample_rate, "FLOAT", format="WAV")
        try:
            self._delete_oldest_clips(item, len(content.getvalue()))
            create_directory(item.path.parent, _DIRECTORY_MODE)
            write_atomically(item.path, content.getvalue(), _FILE_MODE)
        except (AsdEdgeError, OSError) as error:
            self._report_loss(item, str(error))
            raise DeliveryError(f"an alarm's clip is lost: {error}") from error

    def _report_loss(self, clip: _Clip, cause: str) -> None:
        """Queue `clip_lost`, unless an earlier file of the same alarm was lost."""
        alarm = clip.alarm
        if self._last_lost_alarm_ids.get(alarm.machine) != alarm.alarm_id:
            self._last_lost_alarm_ids[alarm.machine] = alarm.alarm_id
            event = Event(
                EventKind.CLIP_LOST,
                time.time(),
                machine=alarm.machine,
                machine_id=alarm.machine_id,
                path=alarm.path,
                alarm_id=alarm.alarm_id,
                message=f"{clip.path.name} is not saved: {cause}",
            )
            self._loss_events.append(event)

    def _add_window(self, report: WindowReport) -> None:
        reading, machine = report.reading, report.machine
        if reading.samples is None or reading.status in (
            Status.ERROR,
            *PauseStatus,
            *SPEED_STATUSES,
        ):
            return
        speed = reading.speed if report.has_speed_range else None
        window = _QuantizedWindow.from_samples(reading.samples, speed)
        max_window_count = max(1, int(CLIP_SECONDS / report.seconds))
        self._sample_rates[machine] = report.sample_rate
        self._usual_audio[machine].add_window(window, report)
        self._recent_windows[machine] = [*self._recent_windows[machine], window][-max_window_count:]
        if after := self._after_clips.get(machine):
            if is_same_speed := window.has_speed_of(after.alarm):
                after.windows.append(window)
            if len(after.windows) >= max_window_count or not is_same_speed:
                self._finish_after_clip(machine)

    def _finish_after_clip(self, machine: str | None) -> None:
        if (after := self._after_clips.pop(machine, None)) and after.windows:
            self.submit(after)

    def _delete_oldest_clips(self, clip: _Clip, required_bytes: int) -> None:
        """Delete the oldest files of cleared alarms until `required_bytes` more fit the limit."""
        prefix = _PAST_PREFIX if clip.path.name.startswith(_PAST_PREFIX) else _PREFIX
        files = sorted(file for file in self._iter_stored_files() if file.prefix == prefix)
        active_paths = [Path(alarm.clip or "") for alarm in (clip.alarm, *clip.active_alarms)]
        active_keys = {(path.parent.name, path.stem) for path in active_paths}
        active_bytes = sum(file.byte_count for file in files if file.alarm_key in active_keys)
        if active_bytes + required_bytes > self._max_bytes:
            raise AsdEdgeError(
                f"it takes {required_bytes / 1e6:.2f} MB, the clips of active alarms take "
                f"{active_bytes / 1e6:.2f} MB, and max_megabytes is {self._max_bytes / 1e6:g}"
            )
        excess_bytes = sum(file.byte_count for file in files) + required_bytes - self._max_bytes
        for file in files:
            if excess_bytes > 0 and file.alarm_key not in active_keys:
                with suppress(OSError):  # A later file is deleted in its place.
                    file.path.unlink(missing_ok=True)
                    excess_bytes -= file.byte_count
        if excess_bytes > 0:
            raise AsdEdgeError("max_megabytes is reached, and the older clips cannot be deleted")

    def _iter_stored_files(self) -> Iterator[_StoredFile]:
        """Yield the managed files. One unusable directory or file does not hide the others."""
        for directory in self._directories:
            with suppress(OSError):
                for match in filter(None, map(_MANAGED_NAME.fullmatch, os.listdir(directory))):
                    with suppress(OSError):
                        stat = (path := directory / match[0]).stat()
                        key = directory.name, match["stem"]
                        yield _StoredFile(
                            stat.st_mtime_ns, path, stat.st_size, match["prefix"], key
                        )
