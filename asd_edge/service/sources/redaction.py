"""Removes passwords from messages."""

import re
from collections.abc import Iterator, Sequence
from urllib.parse import unquote

# Some cameras take the password in the path or the query, so only the host is kept.
_ADDRESS = re.compile(r"(\w+://)(?:\S*@)?([^\s/?#]*)\S*")
_PASSWORD_IN_ADDRESS = re.compile(r"://[^:/]*:(.+)@")
_SECRET_AFTER_KEYWORD = re.compile(r"(?:pass|pwd|secret|token|key)\w*[=\0]([^&\0]+)", re.IGNORECASE)


def redact_secrets(text: str, command: Sequence[str]) -> str:
    """Return `text` with each address reduced to its host, and the secrets in `command` masked."""
    text = _ADDRESS.sub(r"\1\2", text)
    for secret in sorted(_find_secrets(command), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def _find_secrets(command: Sequence[str]) -> Iterator[str]:
    in_addresses = [
        secret for argument in command for secret in _PASSWORD_IN_ADDRESS.findall(argument)
    ]
    for secret in in_addresses + _SECRET_AFTER_KEYWORD.findall("\0".join(command)):
        yield from (secret, unquote(secret))
