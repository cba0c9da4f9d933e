"""From a machine's parameters to its threshold, its `reference` row and its stored statistics."""

from dataclasses import dataclass, replace

import numpy as np

from asd_edge.audio.decibels import DB_PER_LOG
from asd_edge.audio.samples import Floats
from asd_edge.calibration.profiles import build_profile_arrays
from asd_edge.detectors.compact.feature_layout import FeatureGroup, FeatureLayout, StatusThresholds
from asd_edge.detectors.compact.fitting.config import (
    LIMIT_SCORE,
    CompactFitConfig,
)
from asd_edge.detectors.compact.fitting.features import CompactTrainingWindows
from asd_edge.detectors.compact.fitting.masks import NO_LIMIT_DB
from asd_edge.detectors.compact.fitting.mode_templates import ModeTemplates
from asd_edge.detectors.compact.fitting.off_state import get_level_db
from asd_edge.detectors.compact.fitting.parameters import MachineParameters
from asd_edge.detectors.compact.fitting.slots import SlotBuilder
from asd_edge.detectors.compact.fitting.threshold import compute_threshold
from asd_edge.model_file.layout import SpeedColumns
from asd_edge.model_file.model import Machine, MachineStats
from asd_edge.model_file.schema import PROFILE_MEAN

# The mismatch of an exact repeat is a float32 rounding error. That of real audio is 1000x larger.
_REPEAT_FLOOR, _REPEAT_SAFETY_FACTOR = 3e-6, 30
_BELOW_MIN_LEVEL_DB = 1.5
_UNHEARD_DROP_DB = 6  # A smaller drop may be a drift in gain.
# A band within this of the power floor holds only quantisation noise.
_EMPTY_BAND_DB = 4
_QUANTISATION_HIGH_BAND_DB = -80  # Just above the level of 16-bit quantisation noise there.


@dataclass(frozen=True)
class ReferenceBuilder:
    layout: FeatureLayout
    config: CompactFitConfig
    mode_templates: ModeTemplates
    slot_builder: SlotBuilder

    def build_machine(
        self,
        parameters: MachineParameters,
        fitted_windows: CompactTrainingWindows,
        old_stats: MachineStats | None,
        whitening: Floats,
        false_flag_rate: float,
    ) -> Machine:
        """Return the machine to store, with `fitted_windows` merged into `old_stats`."""
        modes, arrays = parameters.modes, parameters.to_arrays()
        if old_stats is not None and not fitted_windows.windows:
            stats = replace(old_stats, arrays=old_stats.arrays | arrays)
        else:
            profiles = np.stack([window.profile for window in fitted_windows.observations])
            stats = fitted_windows.compute_stats(
                old_stats,
                window_count=sum(mode.window_count for mode in modes),
                held_out_window_count=sum(len(mode.held_out_distances) for mode in modes),
                mode_count=len(modes),
                arrays=arrays | build_profile_arrays(profiles, old_stats),
            )
        machine = Machine(self.build_row(parameters, stats, whitening), stats)
        return machine.with_threshold(
            compute_threshold(parameters.held_out_scores, false_flag_rate)
        )

    def count_occupied_bands(self, spectrum: Floats) -> int:
        """Return the count of bands up to the last with signal in the log power `spectrum`.

        Resampled or compressed audio leaves the highest bands empty. At least half always count.
        """
        above_floor_db = DB_PER_LOG * (spectrum - np.log(self.config.power_floor))
        occupied_indices = np.flatnonzero(above_floor_db > _EMPTY_BAND_DB)
        return max(int(occupied_indices.max(initial=0)) + 1, len(spectrum) // 2)

    def build_row(
        self, parameters: MachineParameters, stats: MachineStats, whitening: Floats
    ) -> Floats:
        """Return the machine's `reference` row, without its threshold."""
        slots = self.slot_builder.build_slots(parameters, whitening)
        baselines = np.stack([slot.baselines for slot in slots])
        speed_ranges = np.array([slot.speed_range for slot in slots])
        baselines[:, self.layout.group_slices[FeatureGroup.SPEED]] = speed_ranges[:, ::-1] * [1, -1]
        band_count = self.count_occupied_bands(PROFILE_MEAN.read(stats.arrays)[0])
        bounds = self.config.compute_bounds(stats.min_levels)
        if band_count < self.layout.bands:
            # An empty band's level is constant, so any quantisation noise would score as a knock.
            knock_baselines = baselines[:, self.layout.group_slices[FeatureGroup.KNOCK]]
            knock_baselines[:, band_count // 2 - 3 :] = NO_LIMIT_DB
            if stats.min_levels.high_band_db < _QUANTISATION_HIGH_BAND_DB:  # Nothing to lose there.
                bounds = bounds._replace(high_band_floor=-NO_LIMIT_DB)
        indices = self.mode_templates.assign_slots(len(slots))
        row = self.layout.build_reference(
            bounds,
            self._compute_status_thresholds(parameters, stats),
            centres=np.array([slot.centre for slot in slots])[indices],
            scales=np.array([(slot.limit - slot.centre) / LIMIT_SCORE for slot in slots])[indices],
            baselines=baselines[indices],
            **self.mode_templates.build_slots([slot.mean for slot in slots], whitening),
        )
        if parameters.has_speeds:
            columns = SpeedColumns(0, -1, speed_ranges.min(), speed_ranges.max())
            row[self.layout.speed_columns] = columns
        return row

    def _compute_status_thresholds(
        self, parameters: MachineParameters, stats: MachineStats
    ) -> StatusThresholds:
        config, modes = self.config, parameters.modes
        min_mode_level_db = min(float(get_level_db(mode.mean, self.layout)) for mode in modes)
        level_db = max(
            min_mode_level_db - _UNHEARD_DROP_DB,
            parameters.off_level_db + config.off_drop_db / 2,
        )
        # Exactly periodic audio, such as a test tone, must not count as a stuck buffer.
        is_periodic = parameters.repeat_mismatch < _REPEAT_SAFETY_FACTOR * _REPEAT_FLOOR
        return StatusThresholds(
            repeat_ceiling=StatusThresholds().repeat_ceiling if is_periodic else 1 - _REPEAT_FLOOR,
            unheard_level=min(level_db, stats.min_levels.level_db - _BELOW_MIN_LEVEL_DB),
            unheard_distance=min(mode.centre for mode in modes),
        )
