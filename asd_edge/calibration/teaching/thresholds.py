"""Setting a model's thresholds. Scores do not change."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from asd_edge.audio.files import AnyPath
from asd_edge.calibration.methods import load_method
from asd_edge.calibration.methods.base import FitMethod
from asd_edge.calibration.teaching.proposal import Draft, Proposal, propose_edit, score_known_faults
from asd_edge.errors import ConfigError, DataError
from asd_edge.model_file.lineage import RATE_PREFIX, THRESHOLD_PREFIX
from asd_edge.model_file.model import MachineOverrides, Model
from asd_edge.names import require_name
from asd_edge.status import is_flagged

_MAX_ABS_THRESHOLD = 1000


def set_false_flag_rate(path: AnyPath, rate: float) -> Model:
    """Set the false positive rate of a model. Machines with a threshold override keep it.

    Args:
        path: The model file, which is replaced atomically.
        rate: The fraction of normal windows that may be flagged, from 0.00001 to 0.5.

    Returns:
        The model as it was written.
    """
    return propose_threshold(path, rate=rate).apply()


def propose_threshold(
    path: AnyPath,
    machine_id: str | None = None,
    *,
    rate: float | None = None,
    value: float | None = None,
    gap: bool = False,
) -> Proposal:
    """Propose a false positive rate for the model, or a threshold override for one machine.

    Pass at most one of `rate`, `value` and `gap`. `machine_id` alone clears its override.

    Args:
        path: The model file.
        machine_id: The machine whose threshold is set. None sets the model's `rate`.
        rate: The fraction of normal windows that may be flagged, from 0.00001 to 0.5.
        value: The threshold, as a score from -1000 to 1000.
        gap: Lower the threshold to midway between the machine's normal and known fault scores.

    Returns:
        The update, which is not yet written.
    """
    if (rate is not None) + (value is not None) + gap > 1:
        raise ConfigError(f"pass only one of rate, value and gap; got {rate=}, {value=}, {gap=}")
    if value is not None and not abs(value) <= _MAX_ABS_THRESHOLD:
        raise ConfigError(
            f"value must be from {-_MAX_ABS_THRESHOLD} to {_MAX_ABS_THRESHOLD}, not {value}"
        )
    if machine_id is not None:
        return propose_edit(
            path, lambda model: _draft_machine_threshold(model, machine_id, rate, value, gap)
        )
    if rate is None:
        raise ConfigError("pass --false-flag-rate for the whole model, or --id for one machine")
    return propose_edit(path, lambda model: _draft_model_rate(model, rate))


def update_thresholds(
    model: Model, method: FitMethod[Any, Any], machine_ids: Iterable[str]
) -> Model:
    """Return `model` with the thresholds of `machine_ids` set by their overrides or its rate."""
    machines, thresholds_by_rate = dict(model.machines), {}
    for name in machine_ids:
        overrides = model.get_overrides(name)
        rate = overrides.false_flag_rate or model.calibration.false_flag_rate
        if rate not in thresholds_by_rate:
            thresholds_by_rate[rate] = compute_machine_thresholds(rate, model, method)
        threshold = (
            thresholds_by_rate[rate][name] if overrides.threshold is None else overrides.threshold
        )
        machines[name] = machines[name].with_threshold(threshold)
    return replace(model, machines=machines)


def compute_machine_thresholds(
    rate: float, model: Model, method: FitMethod[Any, Any]
) -> dict[str, float]:
    """Return each machine's threshold at the false positive `rate`, ignoring overrides."""
    thresholds = method.compute_thresholds([*model.machines.values()], rate)
    return dict(zip(model.machines, thresholds, strict=True))


def has_threshold_override(overrides: MachineOverrides) -> bool:
    return overrides.false_flag_rate is not None or overrides.threshold is not None


def set_model_rate(model: Model, rate: float) -> Model:
    """Return `model` with the false positive `rate` for each machine that has no override."""
    method = load_method(model)
    updated = replace(model, calibration=replace(method.calibration, false_flag_rate=rate))
    names = [n for n in model.machines if not has_threshold_override(model.get_overrides(n))]
    return update_thresholds(updated, method, names)


def _draft_model_rate(model: Model, rate: float) -> Draft:
    updated = set_model_rate(model, rate)
    overridden_ids = [
        name for name in model.machines if has_threshold_override(model.get_overrides(name))
    ]
    summary = f"{RATE_PREFIX} to {100 * rate:.3g}%"
    exceptions = f", except for those with a threshold of their own: {', '.join(overridden_ids)}"
    return Draft(updated, f"{summary}{exceptions if overridden_ids else ''}.")


def _draft_machine_threshold(
    model: Model, machine_id: str, rate: float | None, value: float | None, gap: bool
) -> Draft:
    name, method = require_name(machine_id, model.machines, "machine ID"), load_method(model)
    fault_scores = list(score_known_faults(method, model, name).values())
    if gap:
        value = _compute_gap_threshold(model, method, name, fault_scores)
        basis = "in the gap to its known faults"
    elif value is not None:
        value, basis = float(value), "by value"
    elif rate is not None:
        rate = replace(model.calibration, false_flag_rate=rate).false_flag_rate  # Validates it.
        basis = f"for a false-flag rate of {100 * rate:.3g}%"
    else:
        basis = "by the model's rate"
    overrides = replace(model.get_overrides(name), false_flag_rate=rate, threshold=value)
    updated = update_thresholds(
        replace(model, overrides=model.overrides | {name: overrides}), method, [name]
    )
    old_threshold, new_threshold = model.machines[name].threshold, updated.machines[name].threshold
    normal_scores = method.get_held_out_scores(model.machines[name])
    false_positives = is_flagged(normal_scores, new_threshold).sum()
    effect = f"It flags {false_positives} of its {len(normal_scores)} held-out normal windows"
    if fault_scores:
        true_positives = sum(is_flagged(score, new_threshold) for score in fault_scores)
        effect += f", and {true_positives} of {len(fault_scores)} known faults"
    summary = (
        f"{THRESHOLD_PREFIX} of {name} from {old_threshold:.2f} to {new_threshold:.2f}, {basis}."
    )
    return Draft(updated, summary, name, f"{effect}.")


def _compute_gap_threshold(
    model: Model, method: FitMethod[Any, Any], name: str, fault_scores: list[float]
) -> float:
    """Return the midpoint of the normal scores' upper quantile and the next higher fault score."""
    if not fault_scores:
        raise DataError(f"{name} has no known faults; add some with `asd-edge mark`")
    rate = model.calibration.false_flag_rate
    normal_scores = method.get_held_out_scores(model.machines[name])
    normal_quantile = float(np.quantile(normal_scores, 1 - rate, method="higher"))
    if max(fault_scores) <= normal_quantile:
        raise DataError(
            f"there is no gap: the known faults of {name} score at most {max(fault_scores):.2f}, "
            f"and its normal windows reach {normal_quantile:.2f}"
        )
    next_fault_score = min(score for score in fault_scores if score > normal_quantile)
    midpoint = (normal_quantile + next_fault_score) / 2
    # Never raise the threshold: a faint fault of another kind could score below the known ones.
    return min(midpoint, compute_machine_thresholds(rate, model, method)[name])
