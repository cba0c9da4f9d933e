"""What the gateway and its PLC process send each other."""

from typing import NamedTuple

from asd_edge.service.settings.plc import ModbusSettings, OpcUaSettings, PlcSettings
from asd_edge.service.signals.base import SignalValue

NO_DATA = "no_data"
"""The status before a machine's first window, after a lost or ended source, and during a hang."""
CONDITIONS = ("alarm", "warning", "sensor_trouble", "unheard", "unjudged", "trend", "muted")
"""Their order is part of the Modbus register map."""


class WorkerConfig(NamedTuple):
    """The first message to the process. It replies with an error message, or None once ready."""

    modbus: ModbusSettings | None
    opcua: OpcUaSettings | None
    machine_names: list[str]
    modbus_slots: dict[str, int]
    addresses_by_plc: dict[PlcSettings, list[str]]


class MachineTags(NamedTuple):
    """The values that are served for one machine. A number is None if it is unknown."""

    status: str = NO_DATA
    score: float | None = None
    """None unless `status` is a verdict."""
    threshold: float | None = None
    speed: float | None = None
    time: float | None = None
    """The Unix time of the last window's end."""
    conditions: frozenset[str] = frozenset()
    """The active ones of `CONDITIONS`."""

    @property
    def has_verdict(self) -> bool:
        return self.score is not None

    @property
    def is_healthy(self) -> bool:
        return self.status == "normal" and self.conditions.isdisjoint(("alarm", "warning"))

    def discard_window(self) -> "MachineTags":
        """Return these tags without the last window's values, which are outdated."""
        return self._replace(status=NO_DATA, score=None, speed=None)


class StateUpdate(NamedTuple):
    """Every later message to the process."""

    heartbeat: int
    """The seconds since the gateway started, as the scoring thread counts them."""
    machines: dict[str, MachineTags]


class PollResult(NamedTuple):
    """Every later message from the process."""

    plc_name: str
    values: dict[str, SignalValue | str]
    """The value or the error message of each address. Empty with a `connection_error`."""
    connection_error: str | None = None
