"""Builds the OpenAPI document."""

import inspect
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

import asd_edge
from asd_edge.service.web.access_token import API_TOKEN_FILE
from asd_edge.service.web.api.operations import Operation
from asd_edge.service.web.api.response_models import Error

_RULE_VARIABLE = re.compile(r"<(?:\w+:)?(\w+)>")
_REFERENCE_TEMPLATE = "#/components/schemas/{model}"
_COMMON_ERRORS = {
    400: "A parameter or the body is invalid.",
    401: "The token or password is missing or wrong.",
    403: "The request came from another site, or named a host that is not allowed.",
    404: "There is no such machine or alarm.",
    429: "Too many wrong passwords, or too many uploads at once.",
    503: "The scoring loop has stopped, or the history or the model cannot be used.",
}


def build_document(operations: Sequence[Operation], path_prefix: str) -> dict[str, Any]:
    """Return the document of `operations`, whose rules are relative to `path_prefix`."""
    models = [Error, *(o.get_model(name) for o in operations for name in ("body", "return"))]
    _, schemas = models_json_schema(
        [(model, "validation") for model in models if model], ref_template=_REFERENCE_TEMPLATE
    )
    paths: dict[str, dict[str, Any]] = defaultdict(dict)
    for operation in operations:
        path = path_prefix + _RULE_VARIABLE.sub(r"{\1}", operation.rule)
        paths[path][operation.method.lower()] = _describe_operation(operation)
    token_location = f"The contents of `{API_TOKEN_FILE}` in the gateway's state directory."
    return {
        "openapi": "3.1.0",
        "info": {"title": "asd-edge gateway", "version": asd_edge.__version__},
        "paths": paths,
        "security": [{"token": []}, {"password": []}],
        "components": {
            "schemas": schemas["$defs"],
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer", "description": token_location},
                "password": {"type": "http", "scheme": "basic", "description": "The page's."},
            },
        },
    }


def _describe_operation(operation: Operation) -> dict[str, Any]:
    summary, _, details = (inspect.getdoc(operation.view) or "").partition("\n\n")
    responses: dict[str, Any] = {"204": {"description": "The command is stored."}}
    if model := operation.get_model("return"):
        responses = {"200": {"description": "Success.", "content": _describe_content(model)}}
    for code, meaning in (_COMMON_ERRORS | operation.errors).items():
        responses[str(code)] = {"description": meaning, "content": _describe_content(Error)}
    description: dict[str, Any] = {
        "operationId": operation.view.__name__,
        "summary": summary,
        "description": details,
        "parameters": _list_parameters(operation),
        "responses": responses,
    }
    if model := operation.get_model("body"):
        is_required = any(field.is_required() for field in model.model_fields.values())
        description["requestBody"] = {"required": is_required, "content": _describe_content(model)}
    elif operation.upload_types:
        media = {"schema": {"type": "string", "format": "binary"}}
        content = dict.fromkeys(operation.upload_types, media)
        description["requestBody"] = {"required": True, "content": content}
    if "requestBody" in description:
        responses["413"] = {"description": "The body is too large. The response may not be JSON."}
    return description


def _describe_content(model: type[BaseModel]) -> dict[str, Any]:
    reference = _REFERENCE_TEMPLATE.format(model=model.__name__)
    return {"application/json": {"schema": {"$ref": reference}}}


def _list_parameters(operation: Operation) -> list[dict[str, Any]]:
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in _RULE_VARIABLE.findall(operation.rule)
    ]
    if model := operation.get_model("query"):
        for name, schema in model.model_json_schema()["properties"].items():
            if schema["default"] is None:  # A query has no null: the parameter is left out.
                del schema["default"]
                schema.update(schema.pop("anyOf")[0])
            description = schema.pop("description")
            parameters.append(
                {"name": name, "in": "query", "description": description, "schema": schema}
            )
    return parameters
