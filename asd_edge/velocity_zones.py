"""The zones A to D of ISO 20816, between limits that the user sets."""

import bisect
import itertools
import math
from collections.abc import Sequence

_ZONES = "ABCD"


def are_valid_limits(limits: Sequence[float]) -> bool:
    """Return whether `limits` are three increasing, positive and finite numbers."""
    is_increasing = all(a < b for a, b in itertools.pairwise([0, *limits, math.inf]))
    return is_increasing and len(limits) == len(_ZONES) - 1


def find_zone(rms_mm_s: float, limits: Sequence[float]) -> str | None:
    """Return the zone of `rms_mm_s`, or None if `limits` is empty. A limit is in the lower zone."""
    return _ZONES[bisect.bisect_left(limits, rms_mm_s)] if limits else None
