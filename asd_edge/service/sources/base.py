"""The interface of a source."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Literal

from asd_edge.audio.diagnostics import DecodeDiagnostics
from asd_edge.audio.pcm_stream import PcmFormat
from asd_edge.gateway.window_buffer import AudioChunk


@dataclass(frozen=True)
class SegmentStart:
    """Starts a contiguous run of audio chunks."""

    path: str
    recorded_at: float | None = None
    """The Unix time of the first sample, or None for live audio."""
    pcm_format: PcmFormat | None = None
    """The format of the following chunks, if it can differ from the source's configured one."""
    diagnostics: DecodeDiagnostics = field(default_factory=DecodeDiagnostics, compare=False)
    speed: float | None = None
    """A recording's speed, from its `speeds.csv`."""


@dataclass(frozen=True)
class SegmentEnd:
    """Marks a gap: the audio before it is not contiguous with the audio after it."""

    reason: Literal["ended", "lost", "unreadable"] = "ended"
    message: str | None = None


@dataclass(frozen=True)
class AudioGap:
    """Precedes audio that was lost. The chunks have zeros or corrupt samples in its place."""

    start: float
    end: float
    """In seconds since the segment's start, like `start`."""


SourceItem = SegmentStart | AudioChunk | AudioGap | SegmentEnd


class Source(ABC):
    path: str
    """The source's name in reports. It never contains a password."""
    sample_rate: int
    channels: int
    can_stall: bool
    """Whether a lack of audio is a fault."""
    can_wait: bool
    """Whether reading it late loses no audio."""
    has_backlog = False
    """Whether the last `read_available` left items that have already arrived."""
    is_exhausted = False

    def start(self) -> None:  # noqa: B027
        """Start capturing."""

    @abstractmethod
    def read_available(self) -> list[SourceItem]:
        """Return the next items that have arrived, without blocking."""

    def stop(self) -> None:  # noqa: B027
        """Request the end of the capture, without blocking."""

    def join(self) -> None:  # noqa: B027
        """Wait until the source's threads and processes have ended."""
