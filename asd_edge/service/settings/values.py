"""Limits, checks and readers of values that several tables have."""

import ipaddress
from pathlib import Path

from asd_edge.errors import ConfigError

MAX_PORT = 65_535
MAX_SECONDS = 86_400


def read_secret(text: str | None, file: str | None) -> str | None:
    """Return the single line of `file` if that is given, and otherwise `text`."""
    try:
        return Path(file).read_text("utf-8-sig").rstrip("\r\n") if file else text
    except (OSError, UnicodeDecodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise ConfigError(f"cannot read {file}: {reason}") from None


def check_password_source(password: str | None, password_file: str | None) -> None:
    if password and password_file:
        raise ConfigError("give either password or password_file")


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def check_topic(topic: str | None, key: str) -> None:
    if topic is not None and ({"+", "#"} & set(topic) or not topic.isprintable()):
        raise ConfigError(
            f"{key} must be printable text without the wildcards + and #, not {topic!r}"
        )
