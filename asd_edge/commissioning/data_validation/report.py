"""The result of `check` for one machine, as fields and as text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asd_edge.audio.pcm import POSSIBLE_S24_WARNING
from asd_edge.audio.samples import Floats
from asd_edge.durations import format_duration
from asd_edge.schema import Key, Schema, make_list_codec
from asd_edge.speeds import format_speed_range, widen_speed_range
from asd_edge.text import format_count

_MIN_SESSIONS = 3
_MAX_CROSS_SESSION_FLAG_RATE = 0.05
_MIN_HEADROOM_DB = 3
_MIN_PEAK_DB = -50
_MAX_LISTED_FILES = 4


@dataclass(frozen=True)
class OperatingMode:
    """A cluster of a machine's normal windows."""

    seconds: float
    level_db: float
    files: list[str]
    is_isolated: bool
    """Whether the mode is rare and far from all the machine's other modes at its speed."""
    speed_range: tuple[float, float] | None = None
    """The lowest and highest speed of its windows, if the recordings have speeds."""


# The keys that `check --json` prints.
_MODE_RECORD = Schema(
    seconds=Key("seconds"),
    level_db=Key("level_db"),
    files=Key("files"),
    is_isolated=Key("is_apart"),
    speed_range=Key("speed_range"),
)
_REPORT_RECORD = Schema(
    machine_type=Key("machine_type"),
    machine_id=Key("machine_id"),
    recording_count=Key("recordings"),
    seconds=Key("seconds"),
    rejected_files=Key("left_out"),
    duplicates=Key("duplicates"),
    clipped_fraction=Key("clipped_share"),
    peak_db=Key("peak_db"),
    insufficient_data_message=Key("shortfall"),
    session_count=Key("occasions"),
    cross_session_flag_rate=Key("flagged_on_other_occasions"),
    operating_modes=Key(
        "ways_of_running", make_list_codec(_MODE_RECORD.to_object_codec(OperatingMode))
    ),
    speed_range=Key("speed_range"),
    stopped_seconds=Key("stopped_seconds"),
    outlier_files=Key("standing_out"),
    misplaced_files=Key("like_other_machines"),
    band_hz=Key("band_hz"),
    is_band_narrow=Key("is_band_narrow"),
    is_audible=Key("is_audible"),
    warnings=Key("warnings"),
)


class PlotData(NamedTuple):
    """The data for `check --plot`. The first three fields have one value per window."""

    scores: Floats
    mode_indices: NDArray[np.int64]
    session_indices: NDArray[np.int64]
    threshold: float
    band_hz: Floats
    spectra_db: Floats
    """The mean spectrum of each operating mode."""


@dataclass(frozen=True)
class MachineReport:
    """The result of `check` for one machine. Fields that need more audio are None or empty."""

    machine_type: str
    machine_id: str
    recording_count: int
    seconds: float
    """Duration of the usable audio, without duplicates."""
    rejected_files: dict[str, list[str]]
    """The files with a rejected window, by rejection reason."""
    duplicates: list[str]
    """Files whose audio is also in another file, of this machine or another."""
    clipped_fraction: float
    peak_db: float | None
    """The largest absolute sample, in dBFS."""
    insufficient_data_message: str | None = None
    """Why the machine cannot be fitted, or None if it can."""
    session_count: int | None = None
    cross_session_flag_rate: float | None = None
    """The fraction of a recording session's windows that a fit to the other sessions flags."""
    operating_modes: list[OperatingMode] = field(default_factory=list)
    stopped_seconds: float = 0
    outlier_files: list[str] = field(default_factory=list)
    """Files that are outliers among the machine's files."""
    misplaced_files: dict[str, str] = field(default_factory=dict)
    """Files that are more similar to another machine of the type, each with that machine's ID."""
    band_hz: float | None = None
    """The upper edge of the recordings' occupied band."""
    is_band_narrow: bool = False
    is_audible: bool | None = None
    is_peak_normalized: bool = False
    """Whether each file was scaled to the same peak."""
    may_be_unscaled: bool = False
    """Whether the files may hold 24-bit counts in 32-bit samples."""
    ultrasound_warning: str | None = None
    plot_data: PlotData | None = field(default=None, repr=False, compare=False)

    @property
    def machine(self) -> str:
        return f"{self.machine_type}/{self.machine_id}"

    @property
    def speed_range(self) -> tuple[float, float] | None:
        """The lowest and highest speed that would get a verdict, or None without speeds."""
        speeds = [speed for mode in self.operating_modes for speed in mode.speed_range or ()]
        return widen_speed_range(min(speeds), max(speeds)) if speeds else None

    @property
    def warnings(self) -> list[str]:
        return [*self.iter_signal_warnings(), *self._iter_coverage_warnings()]

    def to_dict(self) -> dict[str, Any]:
        return _REPORT_RECORD.encode(self)

    def describe(self) -> list[str]:
        """Return the lines that `check` prints: a heading, a summary and the warnings."""
        heading = f"{self.machine}: {format_duration(self.seconds)} of usable sound"
        heading += f" in {format_count(self.recording_count, 'recording')}"
        if self.session_count:
            heading += f", from {format_count(self.session_count, 'occasion')}"
        verdicts = [f"warning: {warning}" for warning in self.warnings] or ["fit to learn from"]
        return [heading, *(f"  {line}" for line in [*self._iter_summary_lines(), *verdicts])]

    def iter_signal_warnings(self) -> Iterator[str]:
        """Yield the warnings about the content of the audio, as opposed to its amount."""
        if self.is_audible is False:
            yield (
                "no machine is audible: the sound is smooth noise, with no tone, rhythm or knock. "
                "Move the microphone closer"
            )
        if self.outlier_files:
            yield (
                "some sound stands out, as a fault or another machine would. Listen to "
                f"{_format_files(self.outlier_files)}, and take out what is not normal"
            )
        for other_id in sorted(set(self.misplaced_files.values())):
            files = [
                name for name, nearest_id in self.misplaced_files.items() if nearest_id == other_id
            ]
            yield (
                f"the sound of {_format_files(files)} is more like {other_id}. "
                "Check where it belongs"
            )
        for mode in self.operating_modes:
            if mode.is_isolated:
                yield (
                    "a rare way of running is unlike all the rest. Listen to "
                    f"{_format_files(mode.files)}: a fault or another machine there would be "
                    "learnt as normal"
                )
        if self.duplicates:
            yield f"the sound of {_format_files(self.duplicates)} is in other files too"
        if self.ultrasound_warning:
            yield self.ultrasound_warning
        if self.is_peak_normalized:
            yield (
                "the files are normalized: each was scaled to the same peak, so its level is lost "
                "and a live microphone will differ. Export them again without normalization"
            )
        elif self.clipped_fraction:
            yield f"{self.clipped_fraction:.1%} of the windows are clipped. Lower the gain"
        elif self.peak_db is not None and self.peak_db > -_MIN_HEADROOM_DB:
            yield f"peaks reach {self.peak_db:.1f} dBFS, so a fault would clip. Lower the gain"
        elif self.may_be_unscaled:
            yield POSSIBLE_S24_WARNING
        elif self.peak_db is not None and self.peak_db < _MIN_PEAK_DB:
            yield f"peaks reach only {self.peak_db:.0f} dBFS. Raise the gain"
        if self.is_band_narrow:
            yield (
                f"the sound ends at {self._bandwidth_text}, far below what its files could hold, "
                "so leaks and squeals above that go unheard. Record without compression or filters"
            )

    def _iter_coverage_warnings(self) -> Iterator[str]:
        flag_rate = self.cross_session_flag_rate
        if self.insufficient_data_message:
            yield self.insufficient_data_message
        elif flag_rate is not None and flag_rate > _MAX_CROSS_SESSION_FLAG_RATE:
            yield (
                f"a model of the other occasions flags {flag_rate:.0%} of an occasion's sound. "
                "Record on more occasions, and at each load and speed"
            )
        elif self.session_count and self.session_count < _MIN_SESSIONS:
            yield (
                f"{format_count(self.session_count, 'occasion')} cannot show how the machine "
                f"varies. Record on at least {_MIN_SESSIONS}, hours or days apart"
            )

    def _iter_summary_lines(self) -> Iterator[str]:
        for number, mode in enumerate(self.operating_modes, 1):
            description = f"{format_duration(mode.seconds)} at {mode.level_db:.0f} dBFS"
            if mode.speed_range:
                description += f" and speed {format_speed_range(*mode.speed_range)}"
            yield f"way of running {number}: {description}, in {_format_files(mode.files)}"
        if self.speed_range:
            yield f"speeds from {format_speed_range(*self.speed_range)} are covered"
        if self.stopped_seconds:
            yield f"the machine is off for {format_duration(self.stopped_seconds)}"
        for reason, files in self.rejected_files.items():
            yield f"left out of {_format_files(files)}: {reason}"
        if self.peak_db is not None and self.band_hz:
            headroom_db = max(0, -self.peak_db)
            yield f"{headroom_db:.0f} dB of headroom, and sound up to {self._bandwidth_text}"
        if (flag_rate := self.cross_session_flag_rate) is not None:
            pass_rate = 1 - flag_rate
            yield f"learnt from the other occasions, {pass_rate:.0%} of an occasion reads normal"

    @property
    def _bandwidth_text(self) -> str:
        return f"{(self.band_hz or 0) / 1000:.1f} kHz"


def _format_files(files: Sequence[str]) -> str:
    """Return the first `_MAX_LISTED_FILES` of `files`, each with its parent directory."""
    names = ", ".join(str(Path(*Path(name).parts[-2:])) for name in files[:_MAX_LISTED_FILES])
    return names + (
        f" and {len(files) - _MAX_LISTED_FILES} more" if len(files) > _MAX_LISTED_FILES else ""
    )
