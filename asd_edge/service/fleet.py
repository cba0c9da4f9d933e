"""Builds the model, source, monitor and learning session of each machine in a config."""

import os
from collections import Counter
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from asd_edge.durations import parse_duration
from asd_edge.errors import ConfigError
from asd_edge.gateway.stream import resolve_audio_format
from asd_edge.limits import MAX_MACHINES
from asd_edge.model_file.axes import require_all_axes
from asd_edge.model_file.model import Model
from asd_edge.names import build_model_file_name, find_similar_name, match_name
from asd_edge.service.learning.sample import Sample, clean_up_samples
from asd_edge.service.model_guard import ModelGuard, Resolution
from asd_edge.service.models import LiveModel
from asd_edge.service.monitor import MachineMonitor
from asd_edge.service.settings import GatewaySettings, MachineSettings
from asd_edge.service.sources import create_sources

if TYPE_CHECKING:
    from asd_edge.service.learning.session import LearningSession


class Fleet(NamedTuple):
    monitors: list[MachineMonitor]
    learning_sessions: "dict[str, LearningSession]"
    """By machine name. The monitors of these machines have a placeholder model."""
    resolutions: dict[str, Resolution]
    """By path: the model of each file that existed at the start."""


def build_fleet(settings: GatewaySettings) -> Fleet:
    """Load the models of `settings`, and return a monitor for each machine, not started."""
    paths = [_resolve_model_path(settings, machine) for machine in settings.machine]
    guards = {path: _create_guard(settings, path) for path in dict.fromkeys(paths)}
    # First, since a merge can restore a machine that would otherwise be learnt again.
    resolutions = {path: guards[path].resolve_model() for path in guards if os.path.exists(path)}
    stored_models = {path: resolution.model for path, resolution in resolutions.items()}
    axes = list(map(_expand_axes, settings.machine, map(stored_models.get, paths)))
    machines = tuple(axis for machine_axes in axes for axis in machine_axes)
    settings = settings.model_copy(update={"machine": machines})
    models, models_by_path, sessions_by_index = [], {}, {}
    for index, machine in enumerate(machines):
        path = _resolve_model_path(settings, machine)
        stored_model, guard = stored_models.get(path), guards[path]
        if machine.learn and not _has_machine(stored_model, machine.id or ""):
            model, session = _start_learning(settings, machine, path, stored_model, guard)
            sessions_by_index[index] = session
        else:
            if path not in models_by_path:
                models_by_path[path] = _load_model(settings, path, guard)
            model = models_by_path[path]
            if machine.learn:  # The previous run may have ended just after writing the model.
                _open_sample(settings, machine).finish()
        models.append(model)

    audio_formats = [
        resolve_audio_format(model.scorer, machine.channel, machine.id)
        for model, machine in zip(models, machines, strict=True)
    ]
    axis_counts = [len(machine_axes) for machine_axes in axes for _ in machine_axes]
    audio_formats = [
        require_all_axes(audio_format) if axis_count > 1 else audio_format
        for audio_format, axis_count in zip(audio_formats, axis_counts, strict=True)
    ]
    monitors = list(map(MachineMonitor, machines, models, create_sources(machines, audio_formats)))
    name, count = Counter(monitor.name for monitor in monitors).most_common(1)[0]
    if count > 1:
        raise ConfigError(f"{count} machines are called {name!r}; give each its own name")
    sessions = {monitors[index].name: session for index, session in sessions_by_index.items()}
    if settings.state_dir:
        clean_up_samples(Path(settings.state_dir, "past"), sessions)
        if any(monitor.is_live for monitor in monitors):
            clean_up_samples(Path(settings.state_dir), sessions)
    return Fleet(monitors, sessions, resolutions)


def _expand_axes(machine: MachineSettings, model: Model | None) -> list[MachineSettings]:
    """Return the settings of each axis if `machine` is a three-axis sensor, or else `machine`."""
    if machine.channel is not None or model is None:
        return [machine]
    if not model.spec.has_axes or (machine.id is None and len(model.sensor_ids) > 1):
        return [machine]
    sensor_id = match_name(machine.id or model.sensor_ids[0], model.axis_ids_by_sensor)
    if sensor_id is None:
        return [machine]
    return [
        machine.model_copy(
            update={
                "id": axis_id,
                "name": (machine.name or sensor_id) + axis_id[len(sensor_id) :],
                "modbus_slot": machine.modbus_slot and machine.modbus_slot + index,
            }
        )
        for index, axis_id in enumerate(model.expand_axes(sensor_id))
    ]


def _resolve_model_path(settings: GatewaySettings, machine: MachineSettings) -> str:
    """Return the configured model of `machine`, or else a path in the state directory."""
    if configured_path := machine.model or settings.model:
        return configured_path
    state_dir = settings.state_dir or ""
    file_name = build_model_file_name(machine.name or machine.id or "")
    live_path = os.path.join(state_dir, "models", file_name)
    # A live gateway may be about to write `live_path`.
    if machine.kind == "recordings" and not os.path.exists(live_path):
        return os.path.join(state_dir, "past", "models", file_name)
    return live_path


def _list_machines_of_model(settings: GatewaySettings, path: str) -> list[MachineSettings]:
    return [m for m in settings.machine if _resolve_model_path(settings, m) == path]


def _create_guard(settings: GatewaySettings, path: str) -> ModelGuard:
    machines = _list_machines_of_model(settings, path)
    is_read_only = all(machine.kind == "recordings" for machine in machines)
    machine_ids = [machine.id for machine in machines if machine.id]
    return ModelGuard(path, settings.state_dir, machine_ids, is_read_only)


def _load_model(settings: GatewaySettings, path: str, guard: ModelGuard) -> LiveModel:
    machine_count = len(_list_machines_of_model(settings, path))
    return LiveModel(path, settings.engine, settings.threads, machine_count, guard=guard)


def _has_machine(model: Model | None, machine_id: str) -> bool:
    return model is not None and match_name(machine_id, model.machines) is not None


def _open_sample(settings: GatewaySettings, machine: MachineSettings) -> Sample:
    """Return the stored sample. Past recordings get an empty one, apart from a live gateway's."""
    directory, name = Path(settings.state_dir or ""), machine.name or machine.id or ""
    should_archive = settings.clips is not None  # Only `[clips]` consents to keeping audio.
    if machine.kind == "recordings":
        directory /= "past"
        Sample(directory, name, should_archive).finish()
    return Sample(directory, name, should_archive)


def _start_learning(
    settings: GatewaySettings,
    machine: MachineSettings,
    path: str,
    model: Model | None,
    guard: ModelGuard,
) -> tuple[LiveModel, "LearningSession"]:
    """Return the placeholder model of `machine`, and the session that will add it to `path`."""
    # These are slow to import, and a gateway that only scores never needs them.
    from asd_edge.calibration.graph_template import GraphTemplate
    from asd_edge.service.learning.placeholder_model import (
        build_placeholder_model,
        choose_graph_template,
    )
    from asd_edge.service.learning.session import LearningSession

    machine_id, machines = machine.id or "", _list_machines_of_model(settings, path)
    if sum(bool(match_name(machine_id, [other.id or ""])) for other in machines) > 1:
        raise ConfigError(f"{machine_id} has two sources to learn from; give each a distinct id")
    if model:
        if not model.calibration.supports_enrolment:
            raise ConfigError(
                f"{path} cannot enrol machines. Give {machine_id} a model of its own, with "
                f'model = "{build_model_file_name(machine_id)}" in its [[machine]], or learn '
                "that model again. The stored part of its learning period is kept"
            )
        new_count = sum(not match_name(m.id or "", model.machines) for m in machines if m.learn)
        if len(model.machines) + new_count > MAX_MACHINES:
            raise ConfigError(
                f"{path} has {len(model.machines)} of at most {MAX_MACHINES} machines, and "
                f"{new_count} more would be learnt; give {machine_id} a separate model"
            )
        if similar_id := find_similar_name(machine_id, model.machines):
            raise ConfigError(
                f"{path} has {similar_id}; use that ID for {machine_id}, or a more distinct one"
            )
        template = GraphTemplate.from_model(model)
    else:
        guard.discard_changes()
        samples = [_open_sample(settings, m) for m in machines if m.learn]
        template = choose_graph_template(path, machines, samples)
    session = LearningSession(
        machine_id,
        path,
        template,
        parse_duration(machine.learn or ""),
        _open_sample(settings, machine),
        partial(_load_model, settings, path, guard),
        is_resumable=machine.kind != "recordings",
        speed_key=machine.get_signal_key("speed"),
    )
    placeholder = build_placeholder_model(template, machine_id)
    return LiveModel(path, "cpu", 1, placeholder_model=placeholder), session
