"""Labels an alarm as real or false. `calibration.teaching` validates each model update."""

import threading
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from flask import Blueprint, redirect, render_template, request
from werkzeug import Response
from werkzeug.exceptions import Conflict

from asd_edge.calibration import teaching
from asd_edge.errors import AsdEdgeError
from asd_edge.model_file.undo import iter_changes
from asd_edge.runtime.scorer import Scorer
from asd_edge.service.history import Alarm
from asd_edge.service.history.records import Label
from asd_edge.service.links import get_alarm_path
from asd_edge.service.web import alarm_media
from asd_edge.service.web.context import history, live
from asd_edge.service.web.feedback_status import get_feedback_status
from asd_edge.service.web.operator_input import get_author, redirect_to_alarm
from asd_edge.status import Status

blueprint = Blueprint("teaching", __name__)
_ENROLLED_PARTS = ("alarm", "after")
feedback_lock = threading.Lock()
"""Held while a label and the model are checked and changed together."""


class _AlarmFeedback(NamedTuple):
    """An alarm's clips, and the model file and machine to update with them."""

    model_path: str
    machine_id: str
    clips: list[Path]
    speed: float | None
    """The machine's speed at the alarm, and so in all of `clips`."""

    def propose_enrolment(self) -> teaching.Proposal:
        return teaching.propose_enrolment(
            self.model_path, self.machine_id, self.clips, speed=self.speed
        )


@blueprint.get("/alarms/<alarm_id>/false")
def preview_enrolment(alarm_id: str) -> str:
    """Return the view of what enrolling the alarm's audio as normal would change."""
    alarm = history.alarm(alarm_id)
    parts = list(alarm_media.find_clips(alarm))
    try:
        feedback = _build_feedback(alarm, parts)
        with ThreadPoolExecutor(1) as executor:  # The first column needs no proposal.
            pending_proposal = executor.submit(feedback.propose_enrolment)
            scorer = Scorer(feedback.model_path, "cpu", threads=1)
            columns = [_compute_preview_column(scorer, feedback)]
        proposal = pending_proposal.result()
        columns.append(_compute_preview_column(scorer.with_model(proposal.model), feedback))
    except AsdEdgeError as error:
        return render_template("false_alarm.html", alarm=alarm, error_message=str(error))
    return render_template(
        "false_alarm.html",
        alarm=alarm,
        machine=live.get_machine(alarm.machine),
        proposal=proposal,
        columns=columns,
        parts=parts,
    )


@blueprint.post("/alarms/<alarm_id>/preview")
def open_preview(alarm_id: str) -> Response:
    """Go to the preview. It is a POST so that the form's note is stored."""
    return redirect(f"{get_alarm_path(alarm_id)}/false", 303)


@blueprint.post("/alarms/<alarm_id>/teach")
def enroll_alarm(alarm_id: str) -> Response:
    """Enrol the alarm's audio as normal and clear the alarm, unless the preview is outdated."""
    with feedback_lock:
        alarm, author = _get_alarm_to_label(alarm_id, "false"), get_author()
        if (status := get_feedback_status(alarm)) and status.enrolment:  # A repeated request.
            return redirect_to_alarm(alarm.id)
        # Only the clips of the preview: the one after the alarm may have arrived since.
        proposal = _build_feedback(alarm, request.form["parts"].split()).propose_enrolment()
        if request.form["seen"] != " ".join(proposal.describe()):
            raise Conflict("The model has changed since you looked. Nothing was taught.")
        model = proposal.apply(yes="sure" in request.form)
        history.set_label(alarm.id, "false", author)
        if not proposal.is_noop:
            history.set_taught(alarm.id, next(iter_changes(model)).id, author)
        history.clear(alarm.id, author)
    return redirect_to_alarm(alarm.id)


@blueprint.post("/alarms/<alarm_id>/false")
def mark_false(alarm_id: str) -> Response:
    with feedback_lock:
        history.set_label(_get_alarm_to_label(alarm_id, "false").id, "false", get_author())
    return redirect_to_alarm(alarm_id)


@blueprint.post("/alarms/<alarm_id>/real")
def mark_real(alarm_id: str) -> Response:
    """Label the alarm as real, and store its clip in the model as a known fault."""
    with feedback_lock:
        alarm = _get_alarm_to_label(alarm_id, "real")
        history.set_label(alarm.id, "real", get_author())
        if "alarm" in alarm_media.find_clips(alarm) and alarm.machine in live.machines:
            model_path, machine_id, clips, speed = _build_feedback(alarm)
            try:
                teaching.propose_marking(model_path, machine_id, clips[0], speed=speed).apply()
            except AsdEdgeError as error:
                raise Conflict(
                    f"It is marked as real, but the model cannot keep it: {error}"
                ) from error
    return redirect_to_alarm(alarm.id)


@blueprint.post("/alarms/<alarm_id>/unmark")
def remove_label(alarm_id: str) -> Response:
    """Remove the alarm's label, and its known fault from the model."""
    with feedback_lock:
        alarm = history.alarm(alarm_id)
        status = get_feedback_status(alarm)
        if alarm.taught and (not status or status.may_be_enrolled):
            raise Conflict("This sound was taught as normal, so the label stays.")
        if status and status.is_known_fault:
            machine = live.get_machine(alarm.machine)
            names = [alarm.raised.clip or ""]
            teaching.propose_unmarking(machine.model, machine.machine_id, names).apply()
        history.set_label(alarm.id, None, get_author())
    return redirect_to_alarm(alarm.id)


def _get_alarm_to_label(alarm_id: str, label: Label) -> Alarm:
    """Return the alarm, or raise if it was given a label other than `label` in the meantime."""
    if (alarm := history.alarm(alarm_id)).label not in (None, label):
        raise Conflict(
            f"Someone has marked this alarm as {alarm.label} in the meantime, and that stands. "
            "To change it, take it back first."
        )
    return alarm


def _build_feedback(alarm: Alarm, parts: Collection[str] = _ENROLLED_PARTS) -> _AlarmFeedback:
    machine, clips = live.get_machine(alarm.machine), alarm_media.find_clips(alarm)
    if "alarm" not in clips:
        raise AsdEdgeError("its sound was not kept")
    if machine.machine_id != alarm.raised.machine_id:
        raise AsdEdgeError(f"{alarm.machine} had another ID when this alarm was raised")
    paths = [clips[part] for part in _ENROLLED_PARTS if part in clips and part in parts]
    return _AlarmFeedback(machine.model, machine.machine_id, paths, alarm.raised.speed)


def _compute_preview_column(scorer: Scorer, feedback: _AlarmFeedback) -> dict[str, str]:
    """Return {row label: value} of the preview table, with the clips scored by `scorer`."""
    results = [
        r
        for clip in feedback.clips
        for r in scorer.score_windows(clip, feedback.machine_id, speed=feedback.speed)
    ]
    flagged_count = sum(result.status is Status.ANOMALOUS for result in results)
    machine = scorer.model.machines[feedback.machine_id]
    return {
        "Windows of this alarm flagged": f"{flagged_count} of {len(results)}",
        "Ways of running": str(machine.stats.mode_count),
        "Threshold": f"{machine.threshold:.1f}",
    }
