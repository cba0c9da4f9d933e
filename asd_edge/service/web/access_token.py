"""The tokens in the state directory: that of a page without a password, and that of the API."""

import logging
import re
import secrets
from contextlib import suppress
from pathlib import Path

from asd_edge.errors import AsdEdgeError
from asd_edge.storage import remove_permissions, write_atomically

PAGE_TOKEN_FILE, API_TOKEN_FILE = "page-token", "api-token"
_log = logging.getLogger(__name__)


def load_or_create_token(state_dir: Path, file_name: str = PAGE_TOKEN_FILE) -> str:
    """Return the token in `state_dir`. A missing or damaged one is replaced."""
    path = state_dir / file_name
    remove_permissions(path, 0o077)
    with suppress(OSError):
        if re.fullmatch(rb"[\w-]{32,}", stored := path.read_bytes().strip()):
            return stored.decode()
    token = secrets.token_urlsafe(24)
    try:
        write_atomically(path, f"{token}\n".encode(), 0o600)
    except AsdEdgeError as error:  # A full or read-only disk must not stop the gateway.
        _log.warning("%s; the token will change at the next start", error)
    return token


def format_login_url(address: str, token: str | None) -> str:
    """Return the page's `address`, with `token` if there is one."""
    return f"{address}/?token={token}" if token else address
