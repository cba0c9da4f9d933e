"""The form fields that accompany an operator's command: a name, a note, a mute's duration."""

import threading
import time
from urllib.parse import quote, unquote

from flask import redirect, request
from werkzeug import Response

from asd_edge.durations import parse_duration
from asd_edge.service.links import get_alarm_path
from asd_edge.service.web.auth import COOKIE_SECONDS
from asd_edge.service.web.context import history, is_api_request, live
from asd_edge.service.web.live import LiveMachine

_AUTHOR_COOKIE = "asd-edge-name"
_mute_lock = threading.Lock()


def get_author() -> str:
    """Return the name in the submitted form or, if it has no such field, the browser's last one."""
    return request.form.get("author", unquote(request.cookies.get(_AUTHOR_COOKIE, "")))


def remember_author(response: Response) -> Response:
    if response.status_code == 303 and "author" in request.form:
        author = quote(get_author())
        response.set_cookie(_AUTHOR_COOKIE, author, COOKIE_SECONDS, httponly=True, samesite="Lax")
    return response


def save_submitted_note() -> None:
    """Store the note of an alarm's form before its command runs, so that a failure loses none."""
    if is_api_request():
        return
    note = request.form.get("note", "").replace("\r\n", "\n").strip()
    if note and (alarm_id := (request.view_args or {}).get("alarm_id")):
        history.set_note(alarm_id, note, get_author())


def redirect_to_alarm(alarm_id: str) -> Response:
    """Return to the form of the alarm's view, which confirms a submitted note."""
    query = "?saved=note" if request.form.get("note", "").strip() else ""
    return redirect(f"{get_alarm_path(alarm_id)}{query}#answer", 303)


def apply_mute_form(name: str) -> None:
    """Mute the machine `name` for the form's duration, or unmute it if that is empty.

    An active mute is kept: the form that was sent, as by a second press, did not show it.
    """
    with _mute_lock:
        machine = live.get_machine(name)
        if not (duration := request.form["for"]):
            store_mute(machine, None, get_author())
        elif not machine.muted_until:
            store_mute(machine, time.time() + parse_duration(duration), get_author())


def store_mute(machine: LiveMachine, until: float | None, author: str | None) -> None:
    """Mute `machine` until the Unix time `until`, or unmute it if that is None."""
    if until is None:
        history.unmute(machine.name, author)
    else:
        history.mute(machine.name, until, author)
    live.expect_mute(machine.name, until)
