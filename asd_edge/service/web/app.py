"""The Flask application."""

import time
from contextlib import suppress

from flask import Flask, render_template, request
from werkzeug import Response
from werkzeug.exceptions import HTTPException

from asd_edge.durations import format_duration
from asd_edge.errors import AsdEdgeError, DataError
from asd_edge.service import links
from asd_edge.service.event_format import format_headline
from asd_edge.service.history import History
from asd_edge.service.web import alarms, downloads, fleet, machines, teaching, undo
from asd_edge.service.web.api.errors import convert_error, get_status_code
from asd_edge.service.web.api.routes import register_api
from asd_edge.service.web.auth import RequestAuthorizer, add_security_headers
from asd_edge.service.web.conditions import list_conditions
from asd_edge.service.web.context import history, is_api_request
from asd_edge.service.web.level_advice import get_level_advice
from asd_edge.service.web.live import LiveState, SiteConfig
from asd_edge.service.web.number_format import format_number, format_quantity
from asd_edge.service.web.operator_input import get_author, remember_author, save_submitted_note
from asd_edge.service.web.time_format import format_time
from asd_edge.service.web.timeline_text import describe_entry

_MAX_BODY_BYTES = 200_000  # The longest note, percent-encoded. Only an uploaded clip may be larger.


def create_app(site: SiteConfig, live: LiveState) -> Flask:
    """Return the app that serves `live` and the history in `site.state_dir`."""
    app = Flask(__package__)
    app.config["MAX_CONTENT_LENGTH"] = _MAX_BODY_BYTES
    app.extensions |= {"history": History(site.state_dir), "live": live}
    app.before_request(RequestAuthorizer(site).check_request)
    app.before_request(save_submitted_note)
    app.after_request(remember_author)
    app.after_request(add_security_headers)
    for module in (fleet, machines, alarms, teaching, undo, downloads):
        app.register_blueprint(module.blueprint)
    register_api(app)
    app.register_error_handler(AsdEdgeError, _show_error)
    app.register_error_handler(HTTPException, _show_error)

    environment = app.jinja_env
    environment.trim_blocks = environment.lstrip_blocks = True
    environment.filters |= {
        "format_time": format_time,
        "describe_entry": lambda entry: describe_entry(entry, format_time),
        "format_duration": format_duration,
        "format_number": format_number,
        "format_quantity": format_quantity,
    }
    environment.globals |= {"title": site.title, "live": live, "get_time": time.time}
    environment.globals |= {"get_time_zone": lambda: time.strftime("%Z (%z)")}
    for function in (
        links.get_alarm_path,
        links.get_machine_path,
        list_conditions,
        format_headline,
        get_author,
        get_level_advice,
        count_unanswered,
    ):
        app.add_template_global(function)
    return app


def count_unanswered() -> int:
    with suppress(DataError):  # Every view shows the count, and must work without a history.
        return history.count_unanswered()
    return 0


def _show_error(error: Exception) -> Response | tuple[str, int]:
    if is_api_request():
        return convert_error(error)
    if isinstance(error, HTTPException):
        return render_template("error.html", message=error.description), error.code or 500
    status = get_status_code(error) if request.method == "GET" else 400
    return render_template("error.html", message=str(error)), status
