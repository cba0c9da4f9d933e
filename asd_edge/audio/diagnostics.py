"""Warnings from decoding a recording, which its samples alone do not show."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asd_edge.audio import pcm
from asd_edge.shared_constants import EXCERPT_FRAMES
from asd_edge.status import STATUS_MESSAGES, Status

_NO_SIGNAL_MESSAGES = (STATUS_MESSAGES[Status.SILENT], STATUS_MESSAGES[Status.CONSTANT])
_PROBED_FRAMES = 256
_SILENT_CHANNEL_RATIO = 30  # About 30 dB. Microphones on one machine differ by far less.


class SourceClues(NamedTuple):
    """What `runtime.diagnosis` needs to know of a window's source."""

    excerpt: NDArray[Any] | None = None
    """Recent (frames, channels) of the source, before resampling."""
    channel: int = 0
    """The channel of `excerpt` that is scored."""
    is_lossy: bool = False
    """Whether the decoder reports a lossy codec."""


def select_excerpt(frames: NDArray[Any], previous: NDArray[Any] | None) -> NDArray[Any] | None:
    """Return a view of the last `EXCERPT_FRAMES` of `frames`, or `previous` if there are fewer."""
    return frames[-EXCERPT_FRAMES:] if len(frames) >= EXCERPT_FRAMES else previous


def explain_low_level(message: str | None, excerpt: NDArray[Any] | None) -> str | None:
    """Return `message`, or a warning if it reports no signal and `excerpt` may be unscaled."""
    if message in _NO_SIGNAL_MESSAGES and excerpt is not None and excerpt.dtype == np.int32:
        return pcm.POSSIBLE_S24_WARNING if pcm.fits_24_bits(excerpt) else message
    return message


@dataclass(slots=True)
class DecodeDiagnostics:
    truncation_warning: str | None = None
    """Set if the file ends early."""
    channel_warning: str | None = None
    """Set if the selected channel is silent and another one is not."""
    sample_format_warning: str | None = None
    """Set if the samples may have a different scale than the header declares."""
    excerpt: NDArray[Any] | None = field(default=None, compare=False, repr=False)
    """The latest `select_excerpt` of the decoded frames."""
    is_lossy: bool = False

    def get_clues(self, channel: int) -> SourceClues:
        return SourceClues(self.excerpt, channel, self.is_lossy)

    def annotate_message(self, message: str | None) -> str | None:
        """Return a window's status `message`, replaced or extended by the relevant warning."""
        if message in _NO_SIGNAL_MESSAGES:
            warning = self.channel_warning or self.sample_format_warning
            message = warning or explain_low_level(message, self.excerpt)
        return (
            f"{message}; {self.truncation_warning}"
            if message and self.truncation_warning
            else message or self.truncation_warning
        )

    def compare_channels(self, frames: NDArray[Any], channel: int) -> None:
        """Set `channel_warning` if `channel` is 30 dB below another in (frames, channels)."""
        if frames.shape[1] == 1 or len(frames) < _PROBED_FRAMES:
            return
        # Use adjacent frames, since strided ones could all sample a tone at the same phase.
        middle = frames[(len(frames) - _PROBED_FRAMES) // 2 :][:_PROBED_FRAMES]
        with np.errstate(invalid="ignore", over="ignore"):
            peak_to_peak = np.ptp(middle.T.astype(np.float64, order="C"), axis=1)
        loudest = int(peak_to_peak.argmax())
        if peak_to_peak[loudest] / _SILENT_CHANNEL_RATIO > peak_to_peak[channel]:
            self.channel_warning = (
                f"channel {channel} is silent, and channel {loudest} has the sound; if the "
                f"microphone is there, use --channel {loudest}, or the setting channel = {loudest}"
            )
