"""The operations on the gateway's and the machines' state, history and signals."""

import time

from werkzeug.exceptions import Conflict, ServiceUnavailable

import asd_edge
from asd_edge.service.history import Point
from asd_edge.service.reports import format_iso_time
from asd_edge.service.signals.base import SignalKind
from asd_edge.service.web.api.operations import OperationList
from asd_edge.service.web.api.request_models import (
    Command,
    HistoryQuery,
    MuteCommand,
    RunningSignal,
    SpeedSignal,
)
from asd_edge.service.web.api.response_models import Health, HistoryPage, Machine, MachineList
from asd_edge.service.web.conditions import list_conditions
from asd_edge.service.web.context import history, live
from asd_edge.service.web.live import LiveMachine
from asd_edge.service.web.operator_input import store_mute

operations = OperationList()
_SIGNAL_ERRORS = {409: "The gateway's config gives this signal another source."}


@operations.declare("GET", "/health")
def check_health() -> Health:
    """Check that the gateway scores, and that its history works. No machine's state affects it."""
    _require_current_state()
    if live.history_error:
        raise ServiceUnavailable(f"nothing is being recorded: {live.history_error}")
    history.events(limit=1)  # It raises if the file is unreadable.
    return Health(status="ok", version=asd_edge.__version__, machine_count=len(live.machines))


@operations.declare("GET", "/machines")
def list_machines() -> MachineList:
    """List the live state of every machine, in the order of the config."""
    _require_current_state()
    return MachineList(machines=list(map(_convert_machine, live.machines.values())))


@operations.declare("GET", "/machines/<name:name>")
def get_machine(name: str) -> Machine:
    """Get one machine's live state."""
    _require_current_state()
    return _convert_machine(live.get_machine(name))


@operations.declare("GET", "/machines/<name:name>/history")
def list_history(name: str, query: HistoryQuery) -> HistoryPage:
    """List a machine's windows or finished hours, oldest first.

    A window is stored up to a minute after its end.
    """
    if query.resolution == "hour":
        hours = history.read_hour_page(name, query.to_page_request())
        return _build_history_page([(None, point) for point in hours.items], hours.next_cursor)
    windows = history.read_window_page(name, query.to_page_request())
    return _build_history_page([*windows.items], windows.next_cursor)


@operations.declare("POST", "/machines/<name:name>/mute")
def mute_machine(name: str, body: MuteCommand) -> None:
    """Make a machine raise and clear nothing for a time. This replaces an active mute."""
    store_mute(live.get_machine(name), time.time() + body.seconds, body.author)


@operations.declare("POST", "/machines/<name:name>/unmute")
def unmute_machine(name: str, body: Command) -> None:
    """End a machine's mute."""
    store_mute(live.get_machine(name), None, body.author)


@operations.declare("PUT", "/machines/<name:name>/running", _SIGNAL_ERRORS)
def set_running(name: str, body: RunningSignal) -> None:
    """Set whether a machine runs. False expires after an hour unless it is repeated."""
    history.set_running(_get_signal_receiver(name, "running"), body.running)


@operations.declare("PUT", "/machines/<name:name>/speed", _SIGNAL_ERRORS)
def set_speed(name: str, body: SpeedSignal) -> None:
    """Set a machine's speed. It expires after the machine's `speed_timeout_seconds`."""
    history.set_speed(_get_signal_receiver(name, "speed"), body.speed)


def _require_current_state() -> None:
    """Raise if the live state is stale, so that an old `normal` is never served."""
    if live.is_stale:
        raise ServiceUnavailable(f"nothing has been scored since {format_iso_time(live.time)}")


def _get_signal_receiver(name: str, kind: SignalKind) -> str:
    """Return the name under which to store the signal `kind` of the machine or sensor `name`."""
    machine = live.get_machine_or_axis(name)
    if key := machine.signal_keys[kind]:
        raise Conflict(f"the config sets the {kind} signal of {name!r}, with its key {key}")
    return machine.name


def _convert_machine(machine: LiveMachine) -> Machine:
    conditions = [condition.key for condition in list_conditions(machine)]
    return Machine(
        **vars(machine),
        condition=conditions[0],
        conditions=conditions,
        alarm="alarm" in machine.active_conditions,
        warning="warning" in machine.active_conditions,
        running=machine.is_running,
    )


def _build_history_page(rows: list[tuple[str | None, Point]], cursor: str | None) -> HistoryPage:
    points = [point._asdict() | {"time": point.start, "status": status} for status, point in rows]
    return HistoryPage.model_validate({"points": points, "next_cursor": cursor})
