"""A machine's state as labelled conditions for display."""

from typing import NamedTuple

from asd_edge.service.web.live import LiveMachine
from asd_edge.status import SPEED_STATUSES, Status

# The most severe first. Each key also names an icon and a style.
LABELS = {
    "alarm": "Alarm",
    "warning": "Warning",
    "sensor": "Sensor trouble",
    "unheard": "Not heard",
    "unjudged": "Not judged",
    "trend": "Rising",
    "building": "Evidence building",
    "waiting": "No sound yet",
    "learning": "Learning",
    "muted": "Muted",
    "off": "Off",
    "starting": "Starting",
    "normal": "Normal",
}
_SENSOR_FAULT_STATUSES = (
    "stalled",
    "error",
    *(status.value for status in Status if status.is_sensor_fault),
)


class Condition(NamedTuple):
    key: str
    detail: str | None = None

    @property
    def label(self) -> str:
        return LABELS[self.key]

    @property
    def rank(self) -> int:
        return list(LABELS).index(self.key)


def list_conditions(machine: LiveMachine) -> list[Condition]:
    """Return the conditions of `machine`, most severe first. Only an alarm precedes a mute."""
    latest, active = machine.latest or {}, machine.active_conditions
    status, message = latest.get("status", "waiting"), latest.get("message")
    conditions = []
    if "alarm" in active:
        conditions.append(
            Condition("alarm", "it has sounded faulty for too long to be a passing noise")
        )
    elif "warning" in active:
        conditions.append(Condition("warning", "unusual sound is adding up to an alarm"))
    if machine.source_error:
        conditions.append(Condition("sensor", machine.source_error))
    elif machine.has_ended:
        conditions.append(Condition("sensor", "its source has ended"))
    elif status in _SENSOR_FAULT_STATUSES or "sensor_trouble" in active:
        conditions.append(
            Condition(
                "sensor", message if status in _SENSOR_FAULT_STATUSES else "its sound was unusable"
            )
        )
    elif status in SPEED_STATUSES:
        conditions.append(Condition("unjudged", message))
    elif status == "unheard" or "unheard" in active:
        conditions.append(Condition("unheard", message))
    elif "unjudged" in active:
        conditions.append(Condition("unjudged", "it has run for long without a verdict"))
    if "trend" in active:
        conditions.append(Condition("trend", "its score has been creeping up for days"))
    if status == "learning":
        message = f"{message}. It raises no alarms yet"
    if status in ("waiting", "learning", "off", "starting"):
        conditions.append(Condition(status, message))
    if machine.muted_until:
        conditions.insert(1 if "alarm" in active else 0, Condition("muted"))
    if not conditions and status == "anomalous":
        return [Condition("building", "it sounds unusual; a warning follows if that lasts")]
    return conditions or [Condition("normal")]
