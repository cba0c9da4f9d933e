"""The view of one machine."""

from contextlib import suppress
from typing import Any

from flask import Blueprint, redirect, render_template, request, url_for
from werkzeug import Response

from asd_edge.calibration.teaching.undo import list_machine_changes
from asd_edge.errors import DataError, ModelError
from asd_edge.model_file.encoding import read_model
from asd_edge.service.web.chart_notes import build_readouts, find_gaps
from asd_edge.service.web.charts import ChartScale
from asd_edge.service.web.context import SPANS, Period, get_requested_period, history, live
from asd_edge.service.web.live import LiveMachine
from asd_edge.service.web.operator_input import apply_mute_form
from asd_edge.status import SILENT_DB

blueprint = Blueprint("machines", __name__)
_MAX_LISTED_EVENTS = 8
_POINT_COUNT = 360


@blueprint.get("/machine")
def show_machine() -> str:
    machine, period = live.get_machine(request.args["name"]), get_requested_period()
    try:
        history_values = _read_history(machine.name, period)
    except DataError as error:  # The live state must be shown even if the history fails.
        history_values = {"history_error": str(error)}
    return render_template(
        "machine.html",
        machine=machine,
        period=period,
        spans=SPANS,
        **history_values,
        **_read_model(machine),
    )


@blueprint.get("/machine/now")
def show_live_state() -> str:
    """Return the fragment of a machine's view that is refreshed twice a second."""
    return render_template("live_state.html", machine=live.get_machine(request.args["name"]))


@blueprint.post("/machine/mute")
def set_mute() -> Response:
    name = live.get_machine(request.args["name"]).name
    apply_mute_form(name)
    return redirect(
        url_for(
            ".show_machine",
            name=name,
            span=request.args.get("span"),
            until=request.args.get("until"),
        ),
        303,
    )


def _read_history(name: str, period: Period) -> dict[str, Any]:
    """Return the template variables of the charts, alarms and events of the machine `name`."""
    span, since, until, is_current = period
    points = history.series(name, since, until, points=_POINT_COUNT)
    if is_current and (span == "hour" or not points):  # The history is written once a minute.
        points += live.get_recent_points(name, points[-1].start if points else since)
    lines = {
        "score": [(p.start, p.score) for p in points],
        "max_score": [(p.start, p.max_score) for p in points],
        "threshold": [(p.start, None if p.score is None else p.threshold) for p in points],
    }
    scores = ChartScale.from_scores(since, until, (v for line in lines.values() for _, v in line))
    # Digital silence has no level, and would stretch the axis to -200 dB.
    levels = [(p.start, p.level_db if (p.level_db or 0) > SILENT_DB else None) for p in points]
    speeds = [point.speed for point in points if point.speed is not None]
    gaps = find_gaps(
        points,
        period,
        (until - since) / _POINT_COUNT,
        lambda spans: history.find_statuses(name, spans),
    )
    return {
        "lines": lines | {"level_db": levels, "speed": [(p.start, p.speed) for p in points]},
        "scores": scores,
        "levels": ChartScale.from_levels(since, until, (level for _, level in levels)),
        "speeds": ChartScale.from_speeds(since, until, speeds) if speeds else None,
        "gaps": gaps,
        "readouts": build_readouts(points, gaps, scores),
        "alarms": [alarm for alarm in history.alarms(name, since) if alarm.raised_at <= until],
        "changes": [c for c in history.models(name)[1:] if since <= c.since <= until],
        "events": history.events(name, limit=_MAX_LISTED_EVENTS),
    }


def _read_model(machine: LiveMachine) -> dict[str, Any]:
    """Return the template variables of what the model stores about `machine`."""
    try:
        model = read_model(machine.model)
    except ModelError as error:
        return {"model_error": str(error)}
    changes = []
    with suppress(ModelError):  # A damaged undo step must not hide the view.
        changes = list_machine_changes(model, machine.machine_id)
    return {"model": model, "last_change": changes[0] if changes else None}
