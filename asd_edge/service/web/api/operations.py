"""Declares operations. A view's annotations both validate a request and describe it in OpenAPI."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from flask import request
from pydantic import BaseModel, ValidationError
from werkzeug import Response
from werkzeug.exceptions import BadRequest

from asd_edge.service.web.api.errors import describe_validation_error

View = TypeVar("View", bound=Callable[..., BaseModel | None])


@dataclass(frozen=True)
class Operation:
    """`view` takes the variables of `rule`, and optionally a `query` and a `body` model."""

    method: str
    rule: str
    view: Callable[..., BaseModel | None]
    errors: dict[int, str]
    """The meaning of each status code that not every operation has."""
    upload_types: tuple[str, ...]
    """The media types of a body that `view` reads itself."""

    def get_model(self, name: str) -> type[BaseModel] | None:
        """Return the model of the view's `query`, `body` or `return`, if it has one."""
        return self.view.__annotations__.get(name)

    def handle_request(self, **arguments: Any) -> Response:
        source = "query"
        try:
            if model := self.get_model(source):
                values = {key: value for key, value in request.args.items() if key != "token"}
                arguments[source] = model.model_validate(values)
            if model := self.get_model(source := "body"):
                # Whatever the media type, since `curl -d` labels JSON as a form.
                content = request.get_data() or b"{}"
                arguments[source] = model.model_validate_json(content, strict=True)
        except ValidationError as error:
            raise BadRequest(describe_validation_error(error, source)) from None
        if (result := self.view(**arguments)) is None:
            return Response(status=204)
        return Response(result.model_dump_json(), mimetype="application/json")


class OperationList(list[Operation]):
    def declare(
        self,
        method: str,
        rule: str,
        errors: dict[int, str] | None = None,
        upload_types: tuple[str, ...] = (),
    ) -> Callable[[View], View]:
        """Return a decorator that appends the `Operation` of a view."""

        def append_view(view: View) -> View:
            self.append(Operation(method, rule, view, errors or {}, upload_types))
            return view

        return append_view
