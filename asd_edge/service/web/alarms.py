"""The views of alarms, and the operator commands on them."""

from flask import Blueprint, render_template, request, send_file
from werkzeug import Response

from asd_edge.service.web import alarm_media
from asd_edge.service.web.context import history, live
from asd_edge.service.web.feedback_status import get_feedback_status
from asd_edge.service.web.operator_input import apply_mute_form, get_author, redirect_to_alarm

blueprint = Blueprint("alarms", __name__, url_prefix="/alarms")
_MAX_LISTED_ALARMS = 200


@blueprint.get("")
def list_alarms() -> str:
    only_unanswered = request.args.get("show") == "unanswered"
    return render_template(
        "alarms.html",
        alarms=history.alarms(limit=_MAX_LISTED_ALARMS, only_unanswered=only_unanswered),
        max_count=_MAX_LISTED_ALARMS,
        only_unanswered=only_unanswered,
    )


@blueprint.get("/<alarm_id>")
def show_alarm(alarm_id: str) -> str:
    alarm = history.alarm(alarm_id)
    machine, clips = live.machines.get(alarm.machine), alarm_media.find_clips(alarm)
    return render_template(
        "alarm.html",
        alarm=alarm,
        machine=machine,
        clips=clips,
        timeline=history.read_timeline(alarm.id),
        feedback=get_feedback_status(alarm),
    )


@blueprint.get("/<alarm_id>/<part>.wav")
def get_clip(alarm_id: str, part: str) -> Response:
    return send_file(alarm_media.encode_clip(history.alarm(alarm_id), part), "audio/wav")


@blueprint.get("/<alarm_id>/picture.png")
def get_plot(alarm_id: str) -> Response:
    alarm = history.alarm(alarm_id)
    return send_file(alarm_media.render_plot(alarm, live.get_machine(alarm.machine)), "image/png")


@blueprint.post("/<alarm_id>/acknowledge")
def acknowledge_alarm(alarm_id: str) -> Response:
    history.acknowledge(alarm_id, get_author())
    return redirect_to_alarm(alarm_id)


@blueprint.post("/<alarm_id>/clear")
def clear_alarm(alarm_id: str) -> Response:
    history.clear(alarm_id, get_author())
    return redirect_to_alarm(alarm_id)


@blueprint.post("/<alarm_id>/mute")
def mute_machine(alarm_id: str) -> Response:
    apply_mute_form(history.alarm(alarm_id).machine)
    return redirect_to_alarm(alarm_id)


@blueprint.post("/<alarm_id>/note")
def confirm_note(alarm_id: str) -> Response:
    """Return to the alarm. `save_submitted_note` has stored the note, as for every command."""
    return redirect_to_alarm(alarm_id)
