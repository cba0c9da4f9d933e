"""Summarises the events that a gateway would have raised on past recordings."""

import logging
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from statistics import median

from asd_edge.audio.file_discovery import log_skipped_files
from asd_edge.audio.tables.options import NO_TABLE_OPTIONS, TableOptions
from asd_edge.datasets.machine_directories import find_machine_directories, match_recordings
from asd_edge.datasets.manifest import has_machine_column
from asd_edge.gateway.events import EventKind
from asd_edge.gateway.trend import floor_to_hour
from asd_edge.model_file.encoding import read_model
from asd_edge.names import match_name
from asd_edge.service.outputs.base import Output
from asd_edge.service.reports import Event, Record, Report, WindowReport, format_iso_time
from asd_edge.service.settings import GatewaySettings, MachineSettings
from asd_edge.status import Status

_REPLAYED_KEYS = ("alarm", "speed", "rpm_scale", "orders", "bearing")
_log = logging.getLogger(__name__)


@dataclass
class ConditionSpan:
    """The interval, in Unix time, in which an alarm, a trend or another condition was active."""

    condition: str
    start: float
    end: float | None
    """None if it was still active at the end of the recordings."""
    message: str | None

    def to_record(self) -> Record:
        return {
            "condition": self.condition,
            "start": format_iso_time(self.start),
            "end": self.end and format_iso_time(self.end),
            "message": self.message,
        }


@dataclass
class DaySummary:
    """One machine's window counts, scores and conditions on one local calendar day."""

    windows: int = 0
    anomalous: int = 0
    no_verdict: int = 0
    alarms: int = 0
    """The number of alarms raised on this day."""
    seconds_in_alarm: float = 0
    """The duration of recorded audio with an active alarm."""
    scores: list[float] = field(default_factory=list)
    spans: list[ConditionSpan] = field(default_factory=list)
    """The conditions that were active at any of the day's windows."""

    def to_record(self) -> Record:
        return {
            "windows": self.windows,
            "anomalous": self.anomalous,
            "no_verdict": self.no_verdict,
            "alarms": self.alarms,
            "seconds_in_alarm": self.seconds_in_alarm,
            "spans": [span.to_record() for span in self.spans],
            "alarms_standing": sum(span.condition == "alarm" for span in self.spans),
            "median_score": median(self.scores) if self.scores else None,
        }


class MachineSummary:
    def __init__(self) -> None:
        self.days: dict[str, DaySummary] = defaultdict(DaySummary)
        self.spans: list[ConditionSpan] = []
        self.scores_by_hour: dict[int, list[tuple[float, float]]] = defaultdict(list)
        """(time, score) of each window with a verdict."""
        self.threshold = self.last_time = 0.0
        self._active_spans: dict[str, ConditionSpan] = {}

    def add_window(self, report: WindowReport) -> None:
        reading, day = report.reading, self._get_day(report.time)
        self.threshold, self.last_time = reading.threshold, report.time
        day.windows += 1
        day.anomalous += reading.status is Status.ANOMALOUS
        if reading.status in (Status.NORMAL, Status.ANOMALOUS):
            day.scores.append(reading.score)
            self.scores_by_hour[floor_to_hour(report.time)].append((report.time, reading.score))
        else:
            day.no_verdict += 1
        day.seconds_in_alarm += report.seconds * ("alarm" in self._active_spans)
        day.spans += [span for span in self._active_spans.values() if span not in day.spans]

    def insert_event(self, event: Event) -> None:
        condition, _, transition = event.kind.value.rpartition("_")
        if transition == "raised":
            self._active_spans[condition] = span = ConditionSpan(
                condition, event.time, None, event.message
            )
            self.spans.append(span)
            self._get_day(event.time).spans.append(span)
            self._get_day(event.time).alarms += event.kind is EventKind.ALARM_RAISED
        elif transition == "cleared":
            self._active_spans.pop(condition).end = event.time

    def _get_day(self, time: float) -> DaySummary:
        # A window that ends exactly at midnight belongs to the previous day.
        return self.days[datetime.fromtimestamp(time - 0.001).date().isoformat()]


class SummaryOutput(Output):
    """Collects a `MachineSummary` for each machine, by name."""

    def __init__(self) -> None:
        self.machines: dict[str, MachineSummary] = defaultdict(MachineSummary)

    @property
    def days(self) -> list[Record]:
        return [
            {"machine": name, "day": date, **day.to_record()}
            for name, machine in sorted(self.machines.items())
            for date, day in sorted(machine.days.items())
        ]

    def write(self, report: Report) -> None:
        if isinstance(report, WindowReport):
            self.machines[report.machine].add_window(report)
            if report.reading.status is Status.ERROR:
                _log.error("%r: %s", report.path, report.reading.message)
        elif report.machine:
            self.machines[report.machine].insert_event(report)


def build_replay_machines(
    model: Path,
    path: Path,
    machine_id: str | None,
    channel: int | None,
    gateway: GatewaySettings,
    table: TableOptions = NO_TABLE_OPTIONS,
    speed: float | None = None,
) -> tuple[MachineSettings, ...]:
    """Return the settings of each machine that has recordings under `path`.

    `path` holds the recordings of `machine_id` or, if that is None, a directory for each machine
    or a manifest. A machine keeps the `_REPLAYED_KEYS` that it has in `gateway`. `speed` replaces
    any other.
    """
    stored_model = read_model(model)
    machine_ids = stored_model.accepted_ids if machine_id else stored_model.sensor_ids
    sources = _find_sources(path, machine_ids, stored_model.spec.machine_type, machine_id)
    # A machine with no ID is the model's only one.
    default_id = next(iter(machine_ids))
    configured_values = {
        match_name(machine.id or default_id, machine_ids): {
            key: getattr(machine, key) for key in _REPLAYED_KEYS
        }
        for machine in gateway.machine
    }
    return tuple(
        MachineSettings.from_values(
            {
                "id": name,
                "source": str(source.absolute()),
                "channel": channel,
                "rate": table.rate,
                "column": table.column,
            }
            | configured_values.get(name, {})
            | ({} if speed is None else {"speed": speed})
        ).with_recordings(recordings)
        for name, source, recordings in sources
    )


def _find_sources(
    path: Path, machine_ids: Collection[str], machine_type: str, machine_id: str | None
) -> list[tuple[str, Path, list[Path] | None]]:
    """Return each machine's (ID, file or directory, recordings there or None for all of them)."""
    if machine_id is None and has_machine_column([path])[0]:
        recordings_by_id = defaultdict(list)
        for file, name in match_recordings([path], machine_ids, machine_type, None)[0]:
            recordings_by_id[name].append(file.absolute())
        return [(name, path, recordings) for name, recordings in recordings_by_id.items()]
    skipped_files: list[Path] = []
    sources = find_machine_directories(path, machine_ids, machine_type, machine_id, skipped_files)
    log_skipped_files(skipped_files)
    return [(name, source, None) for source, name in sources.items()]
