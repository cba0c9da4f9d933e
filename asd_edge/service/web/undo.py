"""Undoes one machine's model updates, after a confirmation."""

import re
import secrets
from datetime import datetime
from urllib.parse import urlencode

from flask import Blueprint, current_app, redirect, render_template, request
from werkzeug import Response
from werkzeug.exceptions import Conflict

from asd_edge.calibration.teaching import Proposal, propose_undo
from asd_edge.calibration.teaching.undo import select_changes
from asd_edge.errors import DataError
from asd_edge.model_file.encoding import read_model
from asd_edge.model_file.undo import Change
from asd_edge.service.links import get_alarm_path, get_machine_path
from asd_edge.service.web.context import history, live
from asd_edge.service.web.live import LiveMachine
from asd_edge.service.web.operator_input import get_author
from asd_edge.service.web.teaching import feedback_lock
from asd_edge.service.web.time_format import format_time

blueprint = Blueprint("undo", __name__)
_CLIP_NAME = re.compile(r"\banomaly-(\d{8}T\d{6})\.\d{3}Z\.wav")


@blueprint.app_template_filter()
def insert_name(text: str, machine: LiveMachine) -> str:
    """Return a model's summary or warning `text` with the name of `machine` in place of its ID.

    The name of an alarm's clip, whose time is in UTC, is replaced by the alarm's local time.
    """
    text = _CLIP_NAME.sub(_describe_clip, text)
    # Only where such a text has an ID, since an ID may also be a number or a common word.
    pattern = rf"(^|\b(?:Teach|of|for|machine|which) ){re.escape(machine.machine_id)}(?![\w-])"
    return re.sub(pattern, lambda match: match[1] + machine.name, text)


@blueprint.post("/alarms/<alarm_id>/undo")
def open_confirmation(alarm_id: str) -> Response:
    """Go to the confirmation. It is a POST so that the form's note is stored."""
    query = {"name": history.alarm(alarm_id).machine, "change": request.form["change"]}
    return redirect(f"/machine/undo?{urlencode(query | {'alarm': alarm_id})}", 303)


@blueprint.get("/machine/undo")
def confirm_undo() -> str:
    machine = live.get_machine(request.args["name"])
    changes, _ = _prepare_undo(machine)
    return render_template(
        "undo.html",
        machine=machine,
        changes=changes,
        request_id=secrets.token_hex(8),
        return_path=_get_return_path(machine),
    )


@blueprint.post("/machine/undo")
def undo_changes() -> Response:
    """Undo the changes that the confirmation listed. A repeated request changes nothing more."""
    machine = live.get_machine(request.args["name"])
    with feedback_lock:
        if current_app.extensions.get("last_undo_request") != request.form["request_id"]:
            changes, proposal = _prepare_undo(machine)
            if request.form["seen"].split() != [change.id for change in changes]:
                raise Conflict("The model has changed since you looked. Nothing was undone.")
            proposal.apply()
            current_app.extensions["last_undo_request"] = request.form["request_id"]
            for change in changes:
                for change_id in change.stored_ids:
                    history.reset_taught(change_id, get_author())
    return redirect(_get_return_path(machine), 303)


def _describe_clip(match: re.Match[str]) -> str:
    raised_at = datetime.strptime(match[1] + "Z", "%Y%m%dT%H%M%S%z")
    return f"the alarm of {format_time(raised_at.timestamp())}"


def _prepare_undo(machine: LiveMachine) -> tuple[list[Change], Proposal]:
    """Return the query's `change` with those that depend on it, and the proposal to undo them."""
    change_id = request.args["change"]
    try:
        # In this order, so that `apply` refuses if the file changes between the two.
        proposal = propose_undo(machine.model, machine.machine_id, change_id)
        model = read_model(machine.model)
        changes = select_changes(model, machine.machine_id, change_id)
    except DataError as error:
        raise Conflict(f"{insert_name(str(error), machine)}.") from error
    if model.machines.keys() - proposal.model.machines.keys():
        raise Conflict("That would forget a whole machine. If you mean to, use asd-edge undo.")
    return changes, proposal


def _get_return_path(machine: LiveMachine) -> str:
    if alarm_id := request.args.get("alarm"):
        return f"{get_alarm_path(history.alarm(alarm_id).id)}#answer"
    return f"{get_machine_path(machine.name)}#learnt"
