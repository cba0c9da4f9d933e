"""Grouping windows into recording sessions, and cross-validating across the sessions."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from asd_edge.audio.timestamps import infer_timestamps
from asd_edge.calibration.training_windows import TrainingWindows
from asd_edge.calibration.window_filter import Window
from asd_edge.commissioning.feature_dataset import subsample_windows
from asd_edge.detectors.compact.fitting.features import WindowFeatures
from asd_edge.detectors.compact.fitting.method import CompactMethod
from asd_edge.status import is_flagged

_MAX_SESSION_SECONDS = 3600
_STANDALONE_FILE_SECONDS = 60  # A longer file was probably recorded alone, not split from another.
_MAX_FOLDS = 4
_MAX_FOLD_WINDOWS = 150


def assign_session_indices(
    windows: Sequence[Window[WindowFeatures]], window_seconds: float
) -> NDArray[np.int64]:
    """Return each window's session index. A session spans at most one hour and one directory.

    Copying resets a file's modification time, so a long file with no timestamp in its name starts
    a separate session.
    """
    durations = {window.recording: window.start_seconds + window_seconds for window in windows}
    timestamps = dict(
        zip(durations, infer_timestamps([Path(name) for name in durations]), strict=True)
    )
    group_keys: dict[str, str] = {}
    for name, timestamp in timestamps.items():
        is_standalone = timestamp.is_end_time and durations[name] >= _STANDALONE_FILE_SECONDS
        group_keys[name] = name if is_standalone else str(Path(name).parent)
    times = [timestamps[window.recording].time + window.start_seconds for window in windows]
    session_indices = np.empty(len(windows), np.int64)
    current_sessions: dict[str, tuple[int, float]] = {}  # (session index, start time) by group key.
    session_count = 0
    for index in np.argsort(times, kind="stable"):
        group_key = group_keys[windows[index].recording]
        if (
            group_key not in current_sessions
            or times[index] - current_sessions[group_key][1] >= _MAX_SESSION_SECONDS
        ):
            current_sessions[group_key], session_count = (
                (session_count, times[index]),
                session_count + 1,
            )
        session_indices[index] = current_sessions[group_key][0]
    return session_indices


def estimate_cross_session_flag_rate(
    windows: Sequence[Window[WindowFeatures]],
    session_indices: NDArray[np.int64],
    method: CompactMethod,
) -> float | None:
    """Return the fraction of windows that a fit to the other sessions flags.

    The result is None if no fold leaves enough windows for a fit.
    """
    session_count = int(session_indices.max()) + 1
    folds = session_indices * min(session_count, _MAX_FOLDS) // session_count
    fold_flags = [flag_held_out_windows(windows, folds == fold, method) for fold in set(folds)]
    flags = np.concatenate(fold_flags)
    return float(flags.mean()) if len(flags) else None


def flag_held_out_windows(
    windows: Sequence[Window[WindowFeatures]],
    holdout_mask: NDArray[np.bool_],
    method: CompactMethod,
) -> NDArray[np.bool_]:
    """Fit the windows outside `holdout_mask`, and return the flags of those inside.

    Windows with `is_tail` are skipped. The result is empty if too few windows remain for a fit.
    """
    rest = [window for window, is_held in zip(windows, holdout_mask, strict=True) if not is_held]
    held_out = [
        w for w, is_held in zip(windows, holdout_mask, strict=True) if is_held and not w.is_tail
    ]
    if not held_out or len({window.window_index for window in rest}) < method.min_window_count:
        return np.empty(0, bool)
    features = method.build_features(TrainingWindows(held_out))
    scores, threshold = method.fit_and_score(subsample_windows(rest, _MAX_FOLD_WINDOWS), features)
    return is_flagged(scores, threshold)
