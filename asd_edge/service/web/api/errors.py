"""The status code and JSON body of each error."""

from flask import jsonify
from pydantic import ValidationError
from werkzeug import Response
from werkzeug.exceptions import HTTPException

from asd_edge.errors import AudioError, ConfigError, NotFoundError


def get_status_code(error: Exception) -> int:
    """Return the HTTP status of an `AsdEdgeError`. 503 means that the history or a model failed."""
    if isinstance(error, NotFoundError):
        return 404
    return 400 if isinstance(error, AudioError | ConfigError) else 503


def build_error_response(status_code: int, message: str) -> Response:
    response = jsonify(error=message)
    response.status_code = status_code
    return response


def convert_error(error: Exception) -> Response:
    """Return the response to an `AsdEdgeError` or an `HTTPException`."""
    if not isinstance(error, HTTPException):
        return build_error_response(get_status_code(error), str(error))
    response = build_error_response(error.code or 500, error.description or error.name)
    response.headers.extend(item for item in error.get_headers() if item[0] != "Content-Type")
    return response


def describe_validation_error(error: ValidationError, source: str) -> str:
    """Return a message that names each invalid field of `source`, the query or the body."""
    return "; ".join(
        f"{' '.join([source, *map(str, item['loc'])])}: {item['msg']}" for item in error.errors()
    )
