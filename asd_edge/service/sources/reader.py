"""Polls one machine's source, and tracks its segments, outages and stalls."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from asd_edge.audio.boundary_repair import repair_onset
from asd_edge.gateway.events import EventKind
from asd_edge.gateway.stream import PauseStatus, PendingWindow, WindowStream
from asd_edge.service.sources.base import AudioGap, SegmentEnd, SegmentStart, Source
from asd_edge.service.sources.packet_loss import GapConcealer, PacketLoss
from asd_edge.status import Status


class MissingWindow(NamedTuple):
    """A window whose audio did not arrive."""

    status: Status | PauseStatus
    message: str | None = None


class SourceEvent(NamedTuple):
    """`source_lost`, `source_restored` or `too_short`."""

    kind: EventKind
    message: str | None = None


class SourceWindow(NamedTuple):
    """A window to score."""

    pending: PendingWindow
    packet_loss: PacketLoss | None


ReaderItem = SourceWindow | MissingWindow | SourceEvent


class SourceReader:
    """Cuts the audio of `source` into windows with `stream`.

    A window that is over `stall_seconds` late is reported as stalled.
    """

    def __init__(self, source: Source, stream: WindowStream, stall_seconds: float) -> None:
        self.is_busy = False
        """Whether more audio is probably available without waiting."""
        self.has_ended = False
        self._source, self._stream, self._stall_seconds = source, stream, stall_seconds
        self._segment = SegmentStart(source.path)
        self._segment_has_window = False
        self._concealer = GapConcealer()
        self._is_source_lost = False
        self._stall_deadline = 0.0
        self._signal_speed: float | None = None

    def start(self) -> None:
        self._source.start()
        self._reset_stall_deadline()

    def set_speed(self, speed: float | None) -> None:
        """Set the speed signal's value. With None, a recording has that of its `speeds.csv`."""
        self._signal_speed = speed
        self._stream.set_speed(self._segment.speed if speed is None else speed)

    def read_items(self) -> list[tuple[SegmentStart, ReaderItem]]:
        """Return the items since the previous call, in order, each with its segment."""
        # `_segment` advances as the generator is consumed.
        return [(self._segment, item) for item in self._poll_source()]

    def _poll_source(self) -> Iterator[ReaderItem]:
        source_items = self._source.read_available()
        self.is_busy = self._source.has_backlog or (bool(source_items) and self._source.can_wait)
        for item in source_items:
            if isinstance(item, SegmentStart):
                self._segment, self._segment_has_window = item, False
                self._concealer, self._stream.diagnostics = GapConcealer(), item.diagnostics
                self.set_speed(self._signal_speed)
                if item.pcm_format:
                    self._stream.set_source(item.pcm_format.sample_rate, item.pcm_format.channels)
                if self._is_source_lost:
                    self._is_source_lost = False
                    yield SourceEvent(EventKind.SOURCE_RESTORED)
            elif isinstance(item, SegmentEnd):
                yield from self._end_segment(item)
            elif isinstance(item, AudioGap):
                self._concealer.add_gap(item)
            elif windows := self._stream.cut_windows(item):
                self._segment_has_window = True
                self._reset_stall_deadline()
                yield from map(self._repair_window, windows)
        if self._source.is_exhausted:
            self.has_ended = True
            yield from self._flush_windows()
            if not self._segment_has_window and self._source.path == "-":
                yield SourceEvent(EventKind.TOO_SHORT, self._format_too_short_message())
        # Only a whole window resets the deadline, so a source that keeps failing early stalls too.
        elif self._is_stalled():
            self._stall_deadline = time.monotonic() + self._stream.scorer.window_seconds
            yield MissingWindow(PauseStatus.STALLED)

    def _is_stalled(self) -> bool:
        is_late = time.monotonic() > self._stall_deadline
        return is_late and self._source.can_stall and not self._source.has_backlog

    def _flush_windows(self) -> list[SourceWindow]:
        windows = self._stream.flush_windows()
        self._segment_has_window |= bool(windows)
        return [*map(self._repair_window, windows)]

    def _repair_window(self, pending: PendingWindow) -> SourceWindow:
        """Conceal lost packets, and the microphone's start-up transient in a live segment."""
        scorer = self._stream.scorer
        window, packet_loss = self._concealer.conceal_gaps(pending.window, scorer.model)
        if not window.start and self._segment.pcm_format:
            (samples,) = repair_onset([window.samples], scorer.sample_rate)
            window = window._replace(samples=samples)
        return SourceWindow(pending._replace(window=window), packet_loss)

    def _end_segment(self, end: SegmentEnd) -> Iterator[ReaderItem]:
        yield from self._flush_windows()
        if end.reason == "unreadable":
            self._segment_has_window = True  # So that it is not also reported as too short.
            yield MissingWindow(Status.ERROR, end.message)
        elif end.reason == "lost" and not self._is_source_lost:  # Once for all failed retries.
            self._is_source_lost = True
            yield SourceEvent(EventKind.SOURCE_LOST, end.message)
        elif end.reason == "ended" and not self._segment_has_window:
            yield MissingWindow(Status.ERROR, self._format_too_short_message())

    def _reset_stall_deadline(self) -> None:
        timeout_seconds = self._stream.scorer.window_seconds + self._stall_seconds
        self._stall_deadline = time.monotonic() + timeout_seconds

    def _format_too_short_message(self) -> str:
        return f"too short: the model needs {self._stream.scorer.window_seconds:g} s of sound"
