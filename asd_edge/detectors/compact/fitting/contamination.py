"""Finding one run of training windows that may hold a fault.

A mask is a maximum, so a single faulty window would raise it above that fault for good. Audio
counts as normal here only if it recurs: each window is compared with the levels that two separate
parts of the training audio reach.
"""

import numpy as np

from asd_edge.audio.samples import Floats
from asd_edge.calibration.methods.cross_fitting import BoolMask
from asd_edge.detectors.compact.feature_layout import FeatureGroup
from asd_edge.detectors.compact.fitting.context import FitContext
from asd_edge.detectors.compact.fitting.held_out import fit_modes
from asd_edge.detectors.compact.fitting.labelled_windows import LabelledWindows
from asd_edge.detectors.compact.fitting.parameters import Variation
from asd_edge.limits import MIN_NORMAL_WINDOWS

# A fault exceeds the rest of the audio by this factor. A varying machine does not.
_CONTRAST = 2


def find_contamination(
    windows: LabelledWindows, distances: Floats, context: FitContext
) -> BoolMask:
    """Return a mask of the windows to reject, given their held-out `distances`."""
    run_length = _get_max_run_length(windows, context)
    rejection_mask = np.zeros(len(distances), bool)
    if len(set(windows.window_indices)) < MIN_NORMAL_WINDOWS:  # A rarely used speed.
        return rejection_mask
    if (brief_mode_mask := find_brief_mode(windows, context)) is not None:
        return brief_mode_mask

    ratios = _compute_limit_ratios(windows, distances, run_length, context)
    start = int(np.convolve(ratios.clip(0), np.ones(run_length), "valid").argmax())
    run = np.arange(start, start + run_length)
    if ratios[run].max() > max(1, _CONTRAST * np.delete(ratios, run).max()):
        # A fault varies in strength, so its weaker windows go too.
        indices = run[ratios[run] > 1 / _CONTRAST]
        rejection_mask[indices[0] : indices[-1] + 1] = True
    return rejection_mask


def find_brief_mode(windows: LabelledWindows, context: FitContext) -> BoolMask | None:
    """Return the mask of a mode that lies within one short run, unless several modes do."""
    run_length = _get_max_run_length(windows, context)
    masks = [mask for mask in windows.mode_masks if np.ptp(np.flatnonzero(mask)) < run_length]
    return masks[0] if len(masks) == 1 else None  # Several are the steps of a programme.


def _get_max_run_length(windows: LabelledWindows, context: FitContext) -> int:
    return max(round(context.config.max_contamination_fraction * len(windows.features)), 1)


def _compute_limit_ratios(
    windows: LabelledWindows, distances: Floats, run_length: int, context: FitContext
) -> Floats:
    """Return each window's largest excess over the recurring levels, in margins."""
    masks, modes = context.masks, fit_modes(windows, distances, context)
    variation = Variation(np.zeros_like(masks.weights), windows.compute_background_mad_db(), False)
    values = np.column_stack([windows.features[:, : context.layout.line_gates.stop], distances])
    maxima = np.stack(
        [_compute_recurring_maxima(values[m], run_length) for m in windows.mode_masks]
    )
    # A tone beside one of the machine's lines may be the background's.
    margins = np.stack([masks.compute_margins(mode, variation, line_radius=0) for mode in modes])
    # A rare tone of the background can exceed a margin, so the background's part counts twice.
    # A template's margin is all background.
    margins = 2 * margins - masks.min_margins
    # One passing sound, such as a door or a click, raises these groups too.
    for group in (FeatureGroup.SQUEAL, FeatureGroup.KNOCK):
        margins[:, context.layout.group_slices[group]] *= 2
    indices = windows.mode_indices
    exceedances = masks.compute_exceedances(windows.features, masks.build_masks(maxima)[indices])
    distance_ratios = (distances - maxima[indices, -1]) / (2 * context.config.distance_margin)
    return np.asarray(np.maximum((exceedances / margins[indices]).max(axis=1), distance_ratios))


def _compute_recurring_maxima(values: Floats, run_length: int) -> Floats:
    """Return each column's maximum without the `run_length` consecutive rows that lower it most."""
    run_length = min(run_length, len(values) // 3)
    padding = np.full_like(values[:1], -np.inf)
    before = np.maximum.accumulate(np.vstack([padding, values]))
    after = np.maximum.accumulate(np.vstack([padding, values[::-1]]))[::-1]
    return np.asarray(
        np.maximum(before[: len(before) - run_length], after[run_length:]).min(axis=0)
    )
