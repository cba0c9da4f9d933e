"""Grouping a machine's training windows by speed, so that each group can be fitted on its own."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from asd_edge.errors import DataError
from asd_edge.speeds import SPEED_TOLERANCE, is_standstill

# A wide, continuous range of speeds is divided into about this many groups.
_GROUP_COUNT = 16
_TOP_QUANTILE = 0.9


def mask_standstills(speeds: Sequence[float | None], top_speed: float = 0) -> NDArray[np.bool_]:
    """Return which of `speeds` count as 0, beside the higher of `top_speed` and their own top."""
    values = np.array(speeds, float)
    # A quantile, since a failed signal can read its maximum.
    top_speed = max(top_speed, np.nanquantile(values, _TOP_QUANTILE, method="higher"))
    return np.array([is_standstill(value, top_speed) for value in values])


def group_by_speed(speeds: Sequence[float | None]) -> list[NDArray[np.bool_]]:
    """Return a mask for each group of similar `speeds`, from the lowest. None has a standstill.

    Without speeds there is one group.
    """
    if all(speed is None for speed in speeds):
        return [np.ones(len(speeds), bool)]
    values = np.array(speeds, float)
    remaining = np.sort(values[(values > 0) & ~mask_standstills(speeds)])
    if not len(remaining):
        return []
    max_ratio = max(1 + 2 * SPEED_TOLERANCE, (remaining[-1] / remaining[0]) ** (1 / _GROUP_COUNT))
    masks = []
    while len(remaining):
        high = remaining[0] * max_ratio
        masks.append((values >= remaining[0]) & (values <= high))
        remaining = remaining[remaining > high]
    return masks


def check_speeds_are_complete(speeds: dict[str, float | None]) -> None:
    """Raise `DataError` if only some of a machine's recordings, the keys, have a speed."""
    missing = [name for name, speed in speeds.items() if speed is None]
    if 0 < len(missing) < len(speeds):
        raise DataError(
            f"{len(missing)} of a machine's {len(speeds)} recordings have no speed, such as "
            f"{missing[0]}; add a row to speeds.csv for each"
        )
    if speeds and all(speed == 0 for speed in speeds.values()):
        raise DataError(f"{next(iter(speeds))} and all its machine's recordings have speed 0")
