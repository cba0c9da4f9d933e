"""What identifies a model in an audit: its version, its fit's version, and its timestamps."""

import hashlib
import json
import os
from dataclasses import replace
from datetime import datetime, timezone

from asd_edge.errors import ConfigError
from asd_edge.model_file.encoding import encode_model
from asd_edge.model_file.model import Model


def compute_model_version(model: Model) -> str:
    """Return a digest of `model` without its log and undo steps, so that an undo restores it."""
    return compute_digest(encode_model(replace(model, log=(), undo=())))


def compute_fit_version(model: Model) -> str:
    """Return a digest of the graph and provenance, which only `learn` and `export` change."""
    return compute_digest(model.graph + json.dumps(model.provenance, sort_keys=True).encode())


def compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def create_timestamp() -> str:
    """Return the time to store in a model, in ISO 8601: `SOURCE_DATE_EPOCH` if set, else now."""
    if not (epoch := os.environ.get("SOURCE_DATE_EPOCH")):
        return datetime.now(timezone.utc).isoformat(timespec="seconds")
    try:
        return datetime.fromtimestamp(int(epoch), timezone.utc).isoformat(timespec="seconds")
    except (ValueError, OverflowError, OSError) as error:
        raise ConfigError(
            f"SOURCE_DATE_EPOCH must be a Unix time in whole seconds, not {epoch!r}"
        ) from error
