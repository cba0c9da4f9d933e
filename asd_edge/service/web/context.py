"""The objects and query parameters that the views share."""

import re
import time
from typing import NamedTuple, cast

from flask import current_app, request
from werkzeug.exceptions import BadRequest
from werkzeug.local import LocalProxy

from asd_edge.service.history import History
from asd_edge.service.web.live import LiveState

SPANS = {
    "hour": 3600,
    "day": 86_400,
    "week": 7 * 86_400,
    "month": 30 * 86_400,
    "year": 365 * 86_400,
}

history = cast(History, LocalProxy(lambda: current_app.extensions["history"]))
live = cast(LiveState, LocalProxy(lambda: current_app.extensions["live"]))


def is_api_request() -> bool:
    return request.path.startswith("/api/")


class Period(NamedTuple):
    """The span of time that a request asks for. `since` and `until` are Unix times."""

    span: str
    """A key of `SPANS`."""
    since: float
    until: float
    is_current: bool
    """Whether it ends now."""


def get_requested_period() -> Period:
    """Return the period of the query parameters `span` and `until`, by default the last day."""
    if (span := request.args.get("span", "day")) not in SPANS:
        raise BadRequest(f"The span must be one of {', '.join(SPANS)}, not {span!r}.")
    until = now = time.time()
    if (text := request.args.get("until")) is not None:
        if not re.fullmatch("[0-9]{1,12}", text):
            raise BadRequest(f"until must be a Unix time in whole seconds, not {text!r}.")
        until = min(int(text), now)
    return Period(span, until - SPANS[span], until, until == now)
