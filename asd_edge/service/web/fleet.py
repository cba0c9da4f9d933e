"""The view of all machines."""

import time
from collections import Counter
from contextlib import suppress
from statistics import median

from flask import Blueprint, render_template

from asd_edge.errors import DataError
from asd_edge.gateway.trend import SECONDS_PER_HOUR
from asd_edge.service.history import Alarm
from asd_edge.service.web.charts import ChartScale, TimeSeries
from asd_edge.service.web.conditions import LABELS, Condition, list_conditions
from asd_edge.service.web.context import history, live
from asd_edge.service.web.live import RECENT_SECONDS, LiveMachine

blueprint = Blueprint("fleet", __name__)
_TREND_SECONDS = 3 * 86_400
_SEVERITY_SECONDS = 60


@blueprint.get("/")
def show_fleet() -> str:
    now, hours, active_alarms = time.time(), {}, {}
    with suppress(DataError):  # The live state must be shown even if the history fails.
        hours = history.hourly_scores(now - _TREND_SECONDS)
        active_alarms = {alarm.id: alarm for alarm in history.alarms(since=now)}
    rows = [
        {
            "machine": machine,
            "alarm": active_alarms.get(machine.alarm_id or ""),
            "sparklines": _build_sparklines(machine, hours.get(machine.name, []), now),
        }
        for machine in sorted(
            live.machines.values(),
            key=lambda m: _get_sort_key(m, active_alarms.get(m.alarm_id or ""), now),
        )
    ]
    counts = Counter(
        Condition(list_conditions(machine)[0].key) for machine in live.machines.values()
    )
    return render_template(
        "fleet.html", rows=rows, counts=sorted(counts.items(), key=lambda item: item[0].rank)
    )


def _get_sort_key(machine: LiveMachine, alarm: Alarm | None, now: float) -> tuple[object, ...]:
    """Order by condition. Among alarms, the unanswered come first, and then the higher scores."""
    conditions = list_conditions(machine)
    ranks, is_answered, severity = [condition.rank for condition in conditions], False, 0.0
    if conditions[0].key in ("alarm", "warning", "building"):
        # A median, so that rows do not swap with every window. Normal windows would hide how
        # severe a fault is that has just begun, or that comes and goes.
        points = live.get_recent_points(machine.name, now - _SEVERITY_SECONDS)
        scores = [point.score for point in points if point.anomalous and point.score is not None]
        severity = median(scores or [(alarm and alarm.raised.score) or 0])
        is_answered = bool(alarm and alarm.is_answered)
    # The sentinel sorts a machine with further conditions before one without.
    return ranks[0], is_answered, -severity, [*ranks, len(LABELS)], machine.name.casefold()


def _build_sparklines(
    machine: LiveMachine, hours: TimeSeries, now: float
) -> list[tuple[str, ChartScale, TimeSeries]]:
    """Return (label, scale, scores) for the last 3 days and 5 minutes, with one value range."""
    days = [(start + SECONDS_PER_HOUR / 2, score) for start, score in hours]
    minutes = [
        (p.start, p.score) for p in live.get_recent_points(machine.name, now - RECENT_SECONDS)
    ]
    scores = [(machine.latest or {}).get("threshold"), *(score for _, score in days + minutes)]
    return [
        ("3 days", ChartScale.from_scores(now - _TREND_SECONDS, now, scores), days),
        ("5 minutes", ChartScale.from_scores(now - RECENT_SECONDS, now, scores), minutes),
    ]
