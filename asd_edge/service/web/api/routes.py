"""Adds the API to the Flask application."""

from functools import cache
from typing import Any

from flask import Flask
from werkzeug.routing import PathConverter

from asd_edge.service.web.api import alarms, machines, scoring
from asd_edge.service.web.api.openapi import build_document

_PATH_PREFIX = "/api/v1"
OPERATIONS = [*machines.operations, *scoring.operations, *alarms.operations]


class _NameConverter(PathConverter):
    """A machine's name. It may have slashes, but not end like the path of an operation."""

    _suffixes = "|".join(o.rule.rpartition("/")[2] for o in OPERATIONS if "name>/" in o.rule)
    regex = f"(?:(?!/(?:{_suffixes})$).)+"
    part_isolating = False


def register_api(app: Flask) -> None:
    app.url_map.converters["name"] = _NameConverter
    app.add_url_rule(f"{_PATH_PREFIX}/openapi.json", "api.get_document", _get_document)
    for operation in OPERATIONS:
        app.add_url_rule(
            _PATH_PREFIX + operation.rule,
            f"api.{operation.view.__name__}",
            operation.handle_request,
            methods=[operation.method],
            merge_slashes=False,
        )


@cache
def _get_document() -> dict[str, Any]:
    return build_document(OPERATIONS, _PATH_PREFIX)
