"""History and alarms as CSV."""

import csv
import io
import re
import sys
import time
from collections.abc import Iterable, Iterator
from urllib.parse import quote

from flask import Blueprint, Response, request, stream_with_context

from asd_edge.gateway.trend import SECONDS_PER_HOUR, floor_to_hour
from asd_edge.service.history import Alarm, Point
from asd_edge.service.history.timeline import TimelineEntry
from asd_edge.service.web.context import SPANS, get_requested_period, history, live
from asd_edge.service.web.time_format import format_local_iso_time
from asd_edge.service.web.timeline_text import describe_entry
from asd_edge.text import escape_csv_cell

blueprint = Blueprint("downloads", __name__)
_ALARM_COLUMNS = (
    "id machine machine_id raised_at cleared_at acknowledged_at score threshold label note message"
    " status answered timeline"
).split()
_TIME_COLUMNS = ("raised_at", "cleared_at", "acknowledged_at")


@blueprint.get("/history.csv")
def download_history() -> Response:
    """Return a row for each hour or, for up to a day whose windows are stored, each window."""
    span, since, until, _ = get_requested_period()
    name = request.args.get("name")
    names = [live.get_machine(name).name] if name else list(live.machines)
    is_by_window = SPANS[span] <= SPANS["day"] and history.has_all_windows(since)
    read_points = history.read_windows if is_by_window else _read_hours

    def generate_rows(name: str) -> Iterator[list[object]]:
        for status, (start, *values) in read_points(name, since, until):
            rounded = [value and round(value, 3) for value in values]
            yield [name, format_local_iso_time(start), *rounded, status]

    end = time.strftime("%Y-%m-%d-%H%M", time.localtime(until))
    return _build_csv_response(
        f"{span}-to-{end}-by-{'window' if is_by_window else 'hour'}",
        ["machine", "time", *Point._fields[1:], "status"],
        map(generate_rows, names),
    )


@blueprint.get("/alarms.csv")
def download_alarms() -> Response:
    alarms = history.alarms(request.args.get("name"), limit=sys.maxsize)
    rows = map(_build_alarm_row, alarms, history.read_timelines(alarms))
    return _build_csv_response(f"alarms-to-{time.strftime('%Y-%m-%d')}", _ALARM_COLUMNS, [rows])


def _read_hours(name: str, since: float, until: float) -> Iterator[tuple[str, Point]]:
    """Yield (the status of most windows, point) for each hour that overlaps the span."""
    start, end = floor_to_hour(since), floor_to_hour(until) + SECONDS_PER_HOUR
    for point in history.series(name, start, end, points=(end - start) // SECONDS_PER_HOUR):
        counts = {"anomalous": point.anomalous, "no_verdict": point.no_verdict}
        counts["normal"] = point.windows - sum(counts.values())
        # Only the current hour would have a speed.
        hour = point._replace(start=floor_to_hour(point.start), speed=None)
        yield max(counts, key=counts.__getitem__), hour


def _build_alarm_row(alarm: Alarm, timeline: list[TimelineEntry]) -> list[object]:
    record = alarm.to_record()
    record |= {key: format_local_iso_time(record[key]) for key in _TIME_COLUMNS if record[key]}
    record |= {
        "answered": alarm.is_answered,
        "status": "cleared" if alarm.cleared_at else "standing",
    }
    record["timeline"] = "\n".join(map(_format_entry, timeline))
    return [record.get(column) for column in _ALARM_COLUMNS]


def _format_entry(entry: TimelineEntry) -> str:
    parts = [
        entry.time and format_local_iso_time(entry.time),
        describe_entry(entry, format_local_iso_time),
        entry.author and f"({entry.author})",
    ]
    return " ".join(map(str, filter(None, parts))) + (
        f": {entry.text}" if entry.kind == "note" else ""
    )


def _build_csv_response(
    subject: str, header: list[str], row_groups: Iterable[Iterable[list[object]]]
) -> Response:
    def generate_csv() -> Iterator[str]:
        yield f"\ufeff{','.join(header)}\r\n"  # Without a BOM, Excel misreads accents.
        for rows in row_groups:
            csv.writer(buffer := io.StringIO()).writerows(map(escape_csv_cell, row) for row in rows)
            yield buffer.getvalue()

    machine = re.sub(r"\W+", "-", request.args.get("name") or "all machines").strip("-")
    file_name = quote(f"{machine or 'machine'}-{subject}.csv")
    headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{file_name}"}
    return Response(stream_with_context(generate_csv()), mimetype="text/csv", headers=headers)
