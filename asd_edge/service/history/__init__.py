"""All windows, events and alarms, in one SQLite file that the gateway, CLI and page share."""

from asd_edge.service.history.records import Alarm, MachineRecord, Point
from asd_edge.service.history.store import History

__all__ = ["Alarm", "History", "MachineRecord", "Point"]
