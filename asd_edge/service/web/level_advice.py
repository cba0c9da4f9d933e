"""Advice beside the level meter.

The level is part of a machine's reference, so a change of gain after learning raises a false alarm.
"""

from typing import NamedTuple

from asd_edge.service.web.live import LiveMachine
from asd_edge.speeds import is_standstill
from asd_edge.status import SILENT_DB, SPEED_STATUSES, Status

_MAX_PEAK_DB, _MIN_LEVEL_DB = -3, -65
_DEAD_SENSOR_STATUSES = (Status.SILENT, Status.CONSTANT, Status.STUCK)
_REENROL = "A change of gain raises a false alarm until the machine is enrolled afresh."
_RELEARN = "Then start the learning period again."


class Advice(NamedTuple):
    headline: str
    detail: str = ""


def get_level_advice(machine: LiveMachine) -> Advice:
    """Return what the current level of `machine` means in its current state."""
    status = (machine.latest or {}).get("status")
    if machine.level_db is None or machine.peak_db is None:
        return Advice("No sound is arriving.")
    if status in ("off", "starting"):
        return Advice(f"The machine is {status}.", "Leave the gain as it is.")
    if status in _DEAD_SENSOR_STATUSES or machine.level_db < SILENT_DB:
        return Advice(
            "No usable signal.",
            "If the machine is running, check the microphone, its cable and its power. Leave the "
            "gain as it is.",
        )
    if status == Status.UNHEARD:
        return Advice("The machine is not heard.", "It may have stopped. Leave the gain as it is.")
    if status in SPEED_STATUSES:  # The level at such a speed says nothing about the gain.
        return _get_speed_advice(machine, status)
    if machine.peak_db > _MAX_PEAK_DB:
        if machine.is_learning:
            return Advice("Close to clipping.", f"Lower the gain. {_RELEARN}")
        return Advice("Close to clipping.", f"Check the machine first. {_REENROL}")
    if machine.level_db < _MIN_LEVEL_DB:
        if machine.is_learning:
            detail = (
                "If the machine is running and the microphone works, move it closer or raise the "
                "gain."
            )
            return Advice("Very faint.", f"{detail} {_RELEARN}")
        return Advice("Very faint.", _REENROL)
    return Advice("", "A usable level, with room for a fault to be louder.")


def _get_speed_advice(machine: LiveMachine, status: str) -> Advice:
    top_speed = machine.speed_range[1] if machine.speed_range else 0
    if status == Status.SPEED_CHANGING:
        headline, action = "The speed is changing.", "Verdicts resume once it is steady."
    elif status == Status.SPEED_UNKNOWN:
        headline, action = "The speed is unknown.", "Check the speed signal, not the sensor."
    elif machine.speed is not None and is_standstill(machine.speed, top_speed):
        headline, action = "The speed is 0.", "If the machine is running, check the speed signal."
    else:
        headline = "This speed was not learnt."
        action = "Check the speed signal. If it is right and the machine is healthy, enrol it."
    return Advice(headline, f"{action} Leave the gain as it is.")
