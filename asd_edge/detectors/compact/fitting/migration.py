"""Moving a machine's enrolled modes to the graph of a model that was fitted again."""

from dataclasses import replace

from asd_edge.audio.samples import Floats
from asd_edge.calibration.training_windows import merge_stats
from asd_edge.detectors.compact.fitting.context import FitContext
from asd_edge.detectors.compact.fitting.parameters import MachineParameters
from asd_edge.model_file.model import Machine


def merge_machines(
    old_machine: Machine,
    new_machine: Machine | None,
    whitening: Floats,
    context: FitContext,
) -> Machine | None:
    """Return `new_machine` with the enrolled modes of `old_machine`, or None if they do not fit.

    Without `new_machine`, every mode of `old_machine` is kept.
    """
    parameters = old = MachineParameters.from_machine(old_machine)
    stats = old_machine.stats
    if new_machine is not None:
        new = MachineParameters.from_machine(new_machine)
        shared_means = {mode.mean.tobytes() for mode in new.modes}  # Enrolled in both models.
        added = [m for m in old.modes if m.is_enrolled and m.mean.tobytes() not in shared_means]
        if not new.has_speeds:
            added = [replace(mode, speed_range=None) for mode in added]
        elif added and not old.has_speeds:
            return None
        parameters = replace(
            new,
            modes=(*new.modes, *added),
            repeat_mismatch=min(new.repeat_mismatch, old.repeat_mismatch),
            off_level_db=max(new.off_level_db, old.off_level_db),
        )
        stats = merge_stats(new_machine.stats, stats)
    if len(parameters.modes) > context.layout.modes and not parameters.has_speeds:
        return None
    arrays = stats.arrays | parameters.to_arrays()
    stats = replace(stats, mode_count=len(parameters.modes), arrays=arrays)
    return Machine(context.reference_builder.build_row(parameters, stats, whitening), stats)
