"""The status of a scored window."""

from enum import Enum
from typing import Any, Protocol, TypeVar

Flag = TypeVar("Flag", covariant=True)

SILENT_DB = -90.0  # The level of one quantisation step at 16 bits, in dBFS.


class Status(str, Enum):
    """A verdict (`normal` or `anomalous`), or the reason why the window has no verdict."""

    NORMAL = "normal"
    ANOMALOUS = "anomalous"
    NARROWBAND = "narrowband"
    CLIPPED = "clipped"
    CONSTANT = "constant"
    SILENT = "silent"
    STUCK = "stuck"
    DROPOUT = "dropout"
    LOSSY = "lossy"
    BAD_FORMAT = "bad_format"
    UNHEARD = "unheard"
    SPEED_UNKNOWN = "speed_unknown"
    SPEED_OUT_OF_RANGE = "speed_out_of_range"
    SPEED_CHANGING = "speed_changing"
    ERROR = "error"

    def __str__(self) -> str:
        return self.value

    @property
    def is_verdict(self) -> bool:
        """Whether the status is `normal` or `anomalous`."""
        return self in (Status.NORMAL, Status.ANOMALOUS)

    @property
    def is_sensor_fault(self) -> bool:
        """Whether the microphone or its signal path failed. `unheard` is not a sensor fault."""
        return not self.is_verdict and self not in (Status.UNHEARD, Status.ERROR, *SPEED_STATUSES)


SPEED_STATUSES = (Status.SPEED_UNKNOWN, Status.SPEED_OUT_OF_RANGE, Status.SPEED_CHANGING)
"""The statuses of a machine that was learnt with speeds, whose speed allows no verdict."""

STATUS_CODES = {
    Status.NORMAL: 0,
    Status.ANOMALOUS: 1,
    Status.NARROWBAND: 2,
    Status.CLIPPED: 3,
    Status.CONSTANT: 4,
    Status.SILENT: 5,
    Status.STUCK: 6,
    Status.UNHEARD: 7,
    Status.SPEED_UNKNOWN: 8,
    Status.SPEED_OUT_OF_RANGE: 9,
    Status.SPEED_CHANGING: 10,
}
"""The code of each status in the graph's `details` output. Part of the file format."""

STATUS_MESSAGES = {
    Status.NARROWBAND: "the bandwidth is below the model's: the treble is missing, as on a phone",
    Status.CLIPPED: "the signal is heavily clipped; lower the gain",
    Status.CONSTANT: "the signal is constant; check the microphone",
    Status.SILENT: "the signal is silent, far below normal, or drops out; check the microphone",
    Status.STUCK: "the sound repeats exactly, as from a stuck buffer; restart the capture",
    Status.UNHEARD: "the machine is no longer heard; check whether it has stopped",
    Status.SPEED_UNKNOWN: "the machine was learnt with speeds, and its speed is missing or stale",
    Status.SPEED_OUT_OF_RANGE: "the speed is outside the learnt range",
    Status.SPEED_CHANGING: "the speed changed during the window",
    Status.DROPOUT: "the signal has short dropouts, as from lost packets; check the connection",
    Status.LOSSY: "a lossy codec changed the sound; record without one, or learn from its audio",
    Status.BAD_FORMAT: "stereo is read as mono, or mono as stereo; check the number of channels",
}
DEFECT_WARNINGS = {
    Status.DROPOUT: "the signal also has short dropouts, which do not explain the score",
    Status.LOSSY: "a lossy codec may raise the score, unless the model was learnt from its audio",
    Status.BAD_FORMAT: "stereo may be read as mono; check the number of channels",
}
"""The message of a window that has the defect, and is still anomalous once that is concealed."""


class _Comparable(Protocol[Flag]):
    """A number or an array."""

    def __gt__(self, other: Any, /) -> Flag: ...


def is_flagged(score: _Comparable[Flag], threshold: object) -> Flag:
    """Return `score > threshold`, the same comparison as the graph's `ANOMALY_RULE`."""
    return score > threshold
