"""Descriptions of a model and its machines."""

from typing import Any

from asd_edge.model_file.model import Model
from asd_edge.model_file.schema import SPEC
from asd_edge.model_file.versions import compute_fit_version, compute_model_version


def describe_model(model: Model) -> dict[str, Any]:
    return {
        "version": compute_model_version(model),
        "fit_version": compute_fit_version(model),
        "format_version": model.format_version,
        **{
            key.name: value
            for attribute, key in SPEC.keys.items()
            if (value := getattr(model.spec, attribute)) != key.implied_value
        },
        "window_seconds": model.spec.window_seconds,
        "false_flag_rate": model.calibration.false_flag_rate,
        "can_enroll": model.calibration.supports_enrolment,
        "provenance": model.provenance,
        "machines": describe_machines(model),
    }


def describe_machines(model: Model) -> dict[str, dict[str, Any]]:
    """Return each machine's threshold and the amount of data that it is based on, by ID."""
    pooled_window_count = sum(
        machine.stats.held_out_window_count for machine in model.machines.values()
    )
    pooled_window_count += sum(map(len, model.calibration.auxiliary_distances))
    return {
        machine_id: {
            "threshold": machine.threshold,
            "normal_seconds": machine.stats.window_count * model.spec.window_seconds,
            "modes": machine.stats.mode_count,
            "unseen_windows": machine.stats.held_out_window_count,
            "pooled_windows": pooled_window_count,
            "enrolled": machine_id in model.enrolled_ids,
            **({"speed_range": model.speed_ranges.get(machine_id)} if model.speed_ranges else {}),
        }
        for machine_id, machine in model.machines.items()
    }
