"""Read TOML settings and validate them against a dataclass.

Loading a model imports this module, and importing pydantic would add 20% to the time of a one-clip
`score`. msgspec imports quickly, but accepts misspelt keys and does not list the allowed values.
"""

import dataclasses
import difflib
import math
import os
import sys
import types
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from asd_edge.errors import ConfigError
from asd_edge.limits import MAX_CONFIG_BYTES
from asd_edge.names import match_name

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

T = TypeVar("T")
_TYPE_DESCRIPTIONS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the parsed TOML file at `path`, or raise ConfigError."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_CONFIG_BYTES + 1)
        if len(text) > MAX_CONFIG_BYTES:
            raise ConfigError(f"{path} is larger than the limit of {MAX_CONFIG_BYTES} bytes")
        return dict(tomllib.loads(text))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from error


def from_mapping(dataclass_type: type[T], values: Mapping[str, Any]) -> T:
    """Build `dataclass_type` from `values`.

    Raises ConfigError for a key that is unknown, is missing or has a value of the wrong type.
    """
    type_hints = get_type_hints(dataclass_type)
    fields = {field.name: field for field in dataclasses.fields(dataclass_type)}  # type: ignore[arg-type]
    for key in values:
        if key not in fields:
            similar_keys = difflib.get_close_matches(key.lower(), fields, n=1)
            suggestion = (
                f"did you mean {similar_keys[0]!r}?"
                if similar_keys
                else f"known: {', '.join(fields)}"
            )
            raise ConfigError(f"unknown setting {key!r}; {suggestion}")
    for name, field in fields.items():
        if name not in values and field.default is field.default_factory is dataclasses.MISSING:
            raise ConfigError(f"the setting {name!r} is missing")
    return dataclass_type(
        **{key: _convert_value(key, value, type_hints[key]) for key, value in values.items()}
    )


def check_range(settings: object, minimum: float, maximum: float, *names: str) -> None:
    """Raise ConfigError unless each attribute in `names` is None or in [`minimum`, `maximum`]."""
    for name in names:
        value = getattr(settings, name)
        if value is not None and not (
            isinstance(value, Real) and minimum <= float(value) <= maximum
        ):
            raise ConfigError(f"{name} must be between {minimum:g} and {maximum:g}, not {value!r}")


def check_integer(settings: object, *names: str) -> None:
    """Raise ConfigError unless each attribute in `names` is None or an integer."""
    for name in names:
        if not isinstance(value := getattr(settings, name), Integral | None):
            raise ConfigError(f"{name} must be a whole number, not {value!r}")


def _convert_value(key: str, value: Any, type_hint: Any) -> Any:
    """Return `value` as `type_hint`, or raise a ConfigError that names `key`.

    The message omits a value of the wrong type, since it may contain a password.
    """
    origin, arguments = get_origin(type_hint), get_args(type_hint)
    if origin in (Union, types.UnionType):  # The only supported union is `X | None`.
        return None if value is None else _convert_value(key, value, arguments[0])
    if origin is Literal:
        value = match_name(value, arguments) or value
        if value not in arguments:
            raise ConfigError(f"{key} must be one of {', '.join(arguments)}, not {value!r}")
        return value
    if origin is dict:
        if not isinstance(value, dict):
            raise ConfigError(f"{key} must be a table, not {type(value).__name__}")
        return value
    if origin is tuple:
        if not isinstance(value, list | tuple):
            raise ConfigError(f"{key} must be a list, not {type(value).__name__}")
        return tuple(_convert_value(key, item, arguments[0]) for item in value)
    if type_hint is float and type(value) in (int, float) and math.isfinite(value):
        return float(value)
    if type_hint is float or type(value) is not type_hint:
        raise ConfigError(f"{key} must be {_TYPE_DESCRIPTIONS[type_hint]}")
    return value
