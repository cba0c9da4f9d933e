"""The rules that give a window its status, evaluated as two matrix products."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from asd_edge.models.layers import register_constant
from asd_edge.status import SILENT_DB, STATUS_CODES, Status

_MIN_PEAK_TO_PEAK = 2.5e-4  # Eight steps of a 16-bit converter.
_MAX_CLIPPED_FRACTION = 0.01

Operand = str | float
"""The name of a measure or a bound, or a number."""


class LessThan(NamedTuple):
    """The condition `low < factor * high`."""

    low: Operand
    high: Operand
    factor: float = 1


Rule = tuple[Status, Sequence[LessThan]]
"""A status, which applies if all of its conditions are true."""

_ALWAYS_TRUE = LessThan(0, 1)
_IS_FLAT = LessThan("peak_to_peak", _MIN_PEAK_TO_PEAK)
# A preamplifier can clip below full scale, which leaves a flat top.
_HAS_FLAT_TOP = [
    LessThan(_MAX_CLIPPED_FRACTION, "at_extreme_fraction"),
    LessThan("near_extreme_fraction", "at_extreme_fraction", 2),
]
# Both are required, since a loud fault in the middle band lowers the tilt too.
_LACKS_HIGH_BAND = [LessThan("tilt_db", "tilt_floor"), LessThan("high_band_db", "high_band_floor")]

NO_SIGNAL_RULES: list[Rule] = [
    (Status.CONSTANT, [_IS_FLAT, LessThan(2 * _MIN_PEAK_TO_PEAK, "peak")]),
    (Status.SILENT, [_IS_FLAT]),
    (Status.SILENT, [LessThan("level_db", SILENT_DB)]),
    (Status.SILENT, [LessThan("min_short_term_db", "min_short_term_floor")]),
]
DEGRADED_SIGNAL_RULES: list[Rule] = [
    (Status.SILENT, [LessThan("level_db", "level_floor")]),
    (Status.CLIPPED, [LessThan(_MAX_CLIPPED_FRACTION, "clipped_fraction")]),
    (Status.CLIPPED, _HAS_FLAT_TOP),
    (Status.NARROWBAND, _LACKS_HIGH_BAND),
]
ANOMALY_RULE: Rule = (Status.ANOMALOUS, [LessThan("threshold", "score")])


class StatusRules(nn.Module):
    """Returns the status code of the first rule that applies, or that of `normal`.

    Args:
        rules: The rules, in order of priority.
        bound_names: The columns of the bounds that `forward` takes. Other names are measures.
    """

    operand_weights: Tensor
    condition_limits: Tensor
    condition_weights: Tensor
    codes: Tensor

    def __init__(self, rules: Sequence[Rule], bound_names: Sequence[str]) -> None:
        super().__init__()
        used_conditions = (condition for _, required in rules for condition in required)
        conditions = list(dict.fromkeys([_ALWAYS_TRUE, *used_conditions]))
        operands = dict.fromkeys(operand for condition in conditions for operand in condition[:2])
        self.measure_names = [
            name for name in operands if isinstance(name, str) and name not in bound_names
        ]
        names = [*self.measure_names, *bound_names]

        weights, limits = np.zeros((len(names), len(conditions))), np.zeros(len(conditions))
        for index, condition in enumerate(conditions):
            for operand, weight in [(condition.low, -1), (condition.high, condition.factor)]:
                if isinstance(operand, str):
                    weights[names.index(operand), index] = weight
                else:
                    limits[index] -= weight * operand
        register_constant(self, "operand_weights", weights)
        register_constant(self, "condition_limits", limits)

        # A rule scores its priority, which is below 1, minus 1 for each false condition. A NaN
        # makes all conditions false, which selects column 0; the reader then rejects the score.
        ranked = [(Status.NORMAL, []), *reversed(rules)]
        usage = np.array([[c in required for _, required in ranked] for c in conditions], float)
        usage[conditions.index(_ALWAYS_TRUE)] = np.linspace(0, 0.9, len(ranked)) - usage.sum(axis=0)
        register_constant(self, "condition_weights", usage)
        register_constant(self, "codes", [STATUS_CODES[status] for status, _ in ranked])

    def forward(self, measures: Mapping[str, Tensor], bounds: Tensor) -> Tensor:
        """Return (batch, 1) from `measures` of (batch, 1) each and `bounds` of (batch, bounds)."""
        columns = [*(measures[name] for name in self.measure_names), *bounds.split(1, dim=1)]
        is_true = torch.cat(columns, dim=1) @ self.operand_weights > self.condition_limits
        return self.codes[(is_true.float() @ self.condition_weights).argmax(dim=1, keepdim=True)]
