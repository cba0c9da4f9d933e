"""Finding the bands and times in which a clip's level differs from normal, for any detector."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from asd_edge.audio.decibels import DB_PER_LOG
from asd_edge.audio.samples import Floats
from asd_edge.calibration.profiles import smooth_in_time
from asd_edge.detectors.difference import Difference, format_frequency_range, format_level_change
from asd_edge.model_file.schema import PROFILE_DEVIATION, PROFILE_MEAN
from asd_edge.runtime.scorer import Scorer

Mask = NDArray[np.bool_]
# A band differs if it is both this many standard deviations and this many dB from normal.
_MIN_DEVIATIONS, _MIN_DIFFERENCE_DB = 3, 3
_STEADY_SEGMENT_COUNT = 10
# No impact lasts this long, so a sustained rise needs only _MIN_DIFFERENCE_DB over the normal peak.
_SUSTAINED_SECONDS = 1
_MAX_GAP_SECONDS, _MAX_GAP_BANDS = 0.5, 2


@dataclass(frozen=True)
class BandComparison:
    """The band levels of a clip and of its machine's normal audio, in dB."""

    band_hz: Floats
    times: NDArray[np.floating[Any]]
    levels: Floats
    """(bands, times): the clip's levels, as a 0.125 s moving average."""
    normal: Floats
    """(2, bands): each band's normal mean level and normal peak level."""
    margin: Floats
    """(2, bands): the tolerated deviation from `normal`."""

    @property
    def excess(self) -> Floats:
        """(bands, times): `levels` minus the normal mean."""
        return self.levels - self.normal[0, :, None]

    def get_excess_in_span(self, span: tuple[float, float]) -> Floats:
        """Return the columns of `excess` in `span`, which is (start, end) in seconds."""
        return self.excess[:, (span[0] <= self.times) & (self.times <= span[1])]

    def measure_band_excess(
        self, band: int, span: tuple[float, float]
    ) -> tuple[float, tuple[float, float] | None]:
        """Return the excess of `band` in dB, and the (start, end) in seconds while it is raised.

        The interval is None if the band is raised for over 90% of `span`.
        """
        span_mask = (span[0] <= self.times) & (self.times <= span[1])
        excess, times = self.excess[band, span_mask], self.times[span_mask]
        raised_mask = excess >= excess.max() - abs(excess.max()) / 2
        interval = (
            None
            if raised_mask.mean() > 0.9
            else (float(times[raised_mask][0]), float(times[raised_mask][-1]))
        )
        return float(np.median(excess[raised_mask])), interval


def compare_bands(scorer: Scorer, windows: dict[float, Floats], machine_id: str) -> BandComparison:
    """Compare `windows`, keyed by start time in seconds, with the normal levels of `machine_id`."""
    model = scorer.model
    frames_per_second = model.spec.sample_rate / model.spec.hop_samples
    segments, frame_times, covered_until = [], [], -math.inf
    for start, window in windows.items():
        (spectrogram,) = scorer.backend.run(
            window[None], model.get_example_reference(), ["spectrogram"]
        )
        times = start + np.arange(spectrogram.shape[2]) / frames_per_second
        is_new = times > covered_until + 0.5 / frames_per_second  # The last window may overlap.
        segments.append(spectrogram[0][:, is_new])
        frame_times.append(times[is_new])
        covered_until = times[-1]
    levels = smooth_in_time(np.hstack(segments), frames_per_second) * np.float32(DB_PER_LOG)
    times = np.concatenate(frame_times)
    lag = len(times) - levels.shape[1]
    arrays = model.machines[machine_id].stats.arrays
    return BandComparison(
        band_hz=model.band_hz,
        times=times[lag // 2 :][: levels.shape[1]],
        levels=levels,
        normal=PROFILE_MEAN.read(arrays) * np.float32(DB_PER_LOG),
        margin=np.maximum(
            _MIN_DEVIATIONS * PROFILE_DEVIATION.read(arrays) * np.float32(DB_PER_LOG),
            _MIN_DIFFERENCE_DB,
        ),
    )


def find_band_differences(
    comparison: BandComparison, span: tuple[float, float]
) -> list[Difference]:
    """Return the steady and transient level differences in `span` (seconds), largest first."""
    times, excess, margin = comparison.times, comparison.excess, comparison.margin
    mean = excess.mean(axis=1)
    segments = np.array_split(excess, min(len(times), _STEADY_SEGMENT_COUNT), axis=1)
    is_raised = np.stack([segment.mean(axis=1) > margin[0] / 2 for segment in segments])
    is_steady = (mean > margin[0]) & is_raised.all(axis=0)
    # Compare with the normal peak, so that the machine's normal impacts are not reported.
    excess_over_peak = comparison.levels - comparison.normal[1, :, None]
    frames_per_second = len(times) / (span[1] - span[0])
    bursts = excess_over_peak > margin[1, :, None]
    is_high = (excess_over_peak > _MIN_DIFFERENCE_DB) & (excess > margin[0, :, None])
    bursts |= _mask_sustained(is_high, round(_SUSTAINED_SECONDS * frames_per_second))
    bursts[is_steady] = False
    # A burst also raises its band's mean, so exclude it to avoid reporting it twice.
    is_louder = np.where(bursts, 0, excess).mean(axis=1) > margin[0]

    ranked: list[tuple[float, Difference]] = []

    def add_difference(
        bands: slice, mask: Mask, excess_db: Floats, interval: tuple[float, float]
    ) -> None:
        weights = np.abs(np.where(mask, excess_db, 0)).sum(axis=1)
        peak, band_hz = int(weights.argmax()), comparison.band_hz[bands].tolist()
        db = float(excess_db[peak][mask[peak]].mean())
        low, high = band_hz[0], band_hz[-1]
        description = f"{format_level_change(db)} at {format_frequency_range(low, high)}"
        difference = Difference(
            low, high, band_hz[peak], *interval, db, interval is span, "band", description
        )
        # Rank by the excess beyond the margin, or a broad 1 dB excess would outrank a loud tone.
        exceedance = np.maximum(np.abs(excess_db) - margin[0, bands, None], 0)[mask]
        ranked.append(
            (
                float(exceedance @ exceedance) * (interval[1] - interval[0]) / mask.shape[1],
                difference,
            )
        )

    for band_mask in (is_louder, mean < -margin[0]):
        for bands in find_runs(band_mask, _MAX_GAP_BANDS):
            add_difference(bands, band_mask[bands, None], mean[bands, None], span)
    for bands, frames in _find_bounding_boxes(bursts, round(_MAX_GAP_SECONDS * frames_per_second)):
        interval = float(times[frames][0]), float(times[frames][-1])
        add_difference(bands, bursts[bands, frames], excess[bands, frames], interval)
    ranked.sort(key=lambda entry: -entry[0])
    return [difference for _, difference in ranked]


def _mask_sustained(mask: Mask, min_frames: int) -> Mask:
    """Return `mask` (bands, frames) without the runs that are shorter than `min_frames`."""
    sustained = np.zeros_like(mask)
    for band, row in enumerate(mask):
        for run in find_runs(row, 0):
            sustained[band, run] = run.stop - run.start >= min_frames
    return sustained


def _find_bounding_boxes(mask: Mask, max_gap_frames: int) -> Iterator[tuple[slice, slice]]:
    """Yield (bands, frames) boxes around the True values, split at empty rows and columns."""
    pending = [(slice(0, mask.shape[0]), slice(0, mask.shape[1]))]
    while pending:
        bands, frames = box = pending.pop()
        boxes = [
            (rows, columns)
            for rows in find_runs(mask[box].any(axis=1), _MAX_GAP_BANDS, bands.start)
            for columns in find_runs(mask[rows, frames].any(axis=0), max_gap_frames, frames.start)
        ]
        if boxes == [box]:
            yield box
        else:
            pending += boxes


def find_runs(mask: ArrayLike, max_gap: int, offset: int = 0) -> list[slice]:
    """Return the runs of True in `mask`, merged over gaps up to `max_gap`, shifted by `offset`."""
    indices = np.flatnonzero(mask) + offset
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > max_gap + 1) + 1)
    return [slice(int(run[0]), int(run[-1]) + 1) for run in runs if len(run)]
