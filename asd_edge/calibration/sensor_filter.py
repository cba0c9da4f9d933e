"""Detecting sensor faults in training audio by comparing each window's levels with the others'."""

import math
from dataclasses import dataclass

import numpy as np

from asd_edge.limits import MIN_NORMAL_WINDOWS
from asd_edge.model_file.layout import SignalBounds, SignalLevels
from asd_edge.model_file.model import MachineStats
from asd_edge.status import SILENT_DB, STATUS_MESSAGES, Status

_MAX_LEVEL_DROP_DB = 30
# A machine may be far quieter than its peers, unless it is also below a microphone's self-noise.
_SELF_NOISE_DB = -65


@dataclass(frozen=True)
class SensorMargins:
    """Margins in dB below a machine's minimum normal levels, beyond which the sensor has failed."""

    level_margin_db: float = 20
    """A smaller drop in level may be the machine's, so it gets a verdict instead of `silent`."""
    high_band_margin_db: float = 8
    """Applies to the high band's level and to its tilt. A change of gain moves only the level, and
    a louder middle band only the tilt, so `narrowband` requires both."""
    min_short_term_margin_db: float = 20
    """Keeps the normal pauses of an intermittent sound from counting as gaps in the signal."""
    high_band_loss_db: float = 22
    """The high band counts as lost only if it is this far below the middle band, since a smaller
    loss may be a change in the machine's sound."""

    def compute_bounds(self, min_levels: SignalLevels) -> SignalBounds:
        return SignalBounds(
            level_floor=min_levels.level_db - self.level_margin_db,
            high_band_floor=min_levels.high_band_db - self.high_band_margin_db,
            tilt_floor=min(min_levels.tilt_db - self.high_band_margin_db, -self.high_band_loss_db),
            min_short_term_floor=min(
                min_levels.min_short_term_db - self.min_short_term_margin_db, SILENT_DB
            ),
        )


def compute_operating_level(signals: SignalLevels) -> float:
    """Return an upper quantile of `level_db`, since a sensor can be dead in most of the windows."""
    window_count = len(signals.level_db)
    rank = min(max(MIN_NORMAL_WINDOWS, window_count // 10), math.ceil(window_count / 4))
    return float(np.sort(signals.level_db)[-rank])


@dataclass(frozen=True)
class SensorFilter:
    """The minimum signal levels that a window of one machine needs to be used for fitting."""

    bounds: SignalBounds

    @classmethod
    def from_signals(
        cls, signals: SignalLevels, fleet_level_db: float, existing_stats: MachineStats | None
    ) -> "SensorFilter":
        """`fleet_level_db` is the highest operating level among the machines of the type."""
        margins = SensorMargins()
        level_floor = max(
            compute_operating_level(signals) - _MAX_LEVEL_DROP_DB,
            min(fleet_level_db - _MAX_LEVEL_DROP_DB, _SELF_NOISE_DB),
        )
        if existing_stats is not None:
            level_floor = max(
                level_floor, margins.compute_bounds(existing_stats.min_levels).level_floor
            )
        is_audible = signals.level_db >= level_floor
        if not is_audible.any():
            return cls(SignalBounds(level_floor=math.inf))
        median_levels = SignalLevels(*(float(np.median(column[is_audible])) for column in signals))
        return cls(
            SignalBounds(
                level_floor=level_floor,
                high_band_floor=median_levels.high_band_db - margins.high_band_loss_db,
                tilt_floor=median_levels.tilt_db - margins.high_band_loss_db,
                min_short_term_floor=margins.compute_bounds(
                    existing_stats.min_levels if existing_stats else median_levels
                ).min_short_term_floor,
            )
        )

    def get_rejection_reason(self, signal: SignalLevels) -> str | None:
        """Return why a window with these levels is rejected, or None if it is within `bounds`."""
        if signal.level_db < self.bounds.level_floor:
            return "far below the usual level, like a dead microphone"
        if signal.min_short_term_db < self.bounds.min_short_term_floor:
            return "the signal drops out"
        if (
            signal.high_band_db < self.bounds.high_band_floor
            and signal.tilt_db < self.bounds.tilt_floor
        ):
            return STATUS_MESSAGES[Status.NARROWBAND]
        return None
