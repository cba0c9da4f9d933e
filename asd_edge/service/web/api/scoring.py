"""Scores an uploaded clip, on one CPU thread of the web process."""

import tempfile
import threading
from pathlib import Path

from flask import request
from werkzeug.exceptions import Conflict, ServiceUnavailable, TooManyRequests, UnsupportedMediaType

from asd_edge import limits
from asd_edge.audio.tables.options import TableOptions
from asd_edge.errors import AudioError, ClipTooLongError
from asd_edge.model_file.axes import split_axis_id
from asd_edge.model_file.encoding import encode_model
from asd_edge.model_file.versions import compute_model_version
from asd_edge.names import match_name
from asd_edge.runtime.scorer import Scorer
from asd_edge.service.model_guard import ModelGuard
from asd_edge.service.web.api.operations import OperationList
from asd_edge.service.web.api.request_models import ScoreQuery
from asd_edge.service.web.api.response_models import ClipResult
from asd_edge.service.web.context import live
from asd_edge.service.web.live import LiveMachine

MAX_UPLOAD_BYTES = 16 * 2**20  # A minute of 16-bit stereo at 48 kHz has 11 MiB.
MAX_CONCURRENT_UPLOADS = 3  # Half of the server's threads, so that the page still answers.
_MAT_SIGNATURE = b"MATL"
_ERRORS = {
    409: "The machine is still in its learning period.",
    415: "The body is a multipart form or a MAT file.",
}

operations = OperationList()
_upload_slots = threading.BoundedSemaphore(MAX_CONCURRENT_UPLOADS)


@operations.declare(
    "POST", "/machines/<name:name>/score", _ERRORS, ("application/octet-stream", "text/csv")
)
def score_clip(name: str, query: ScoreQuery) -> ClipResult:
    """Score the recording in the body, of up to 60 s and 16 MiB, with a machine's model.

    The result is that of its worst window. Nothing is stored, and no alarm is raised.
    """
    machine = live.get_machine_or_axis(name)
    if machine.is_learning:
        raise Conflict(f"{name!r} is in its learning period, so it has no model yet")
    machine_id = machine.machine_id
    if not match_name(name, [machine.name]):  # A whole three-axis sensor.
        machine_id = split_axis_id(machine_id)[0]
    if not _upload_slots.acquire(blocking=False):
        raise TooManyRequests(f"{MAX_CONCURRENT_UPLOADS} clips are being scored", retry_after=1)
    try:
        with tempfile.TemporaryDirectory() as directory:
            path, table = _save_upload(Path(directory)), TableOptions(query.rate, query.column)
            model = _read_loaded_model(machine)
            scorer = Scorer(model, "cpu", threads=1, channel=query.channel, table=table)
            result = scorer.score(path, machine_id, speed=query.speed)
    except ClipTooLongError:
        raise AudioError(f"the clip exceeds {limits.MAX_CLIP_SECONDS} s; split it") from None
    finally:
        _upload_slots.release()
    return ClipResult.model_validate(result.to_dict() | {"model_version": machine.model_version})


def _read_loaded_model(machine: LiveMachine) -> bytes:
    """Return the model that the gateway scores `machine` with, and never one that it rejected."""
    guard = ModelGuard(machine.model, machine_ids=[machine.machine_id], is_read_only=True)
    model = guard.resolve_model().model
    if (version := compute_model_version(model)) != machine.model_version:
        raise ServiceUnavailable(
            f"the gateway scores with the model {machine.model_version}, and its file holds "
            f"{version}, which it has rejected or is still loading"
        )
    return encode_model(model)


def _save_upload(directory: Path) -> Path:
    """Write the request's body to a file in `directory`, and return its path."""
    request.max_content_length = MAX_UPLOAD_BYTES
    if request.mimetype.startswith("multipart/"):
        raise UnsupportedMediaType("send the file as the body, as with curl --data-binary @FILE")
    # A MAT file is decompressed whole, which could take the memory that the gateway needs.
    if (content := request.get_data()).startswith(_MAT_SIGNATURE):
        raise UnsupportedMediaType("a MAT file cannot be uploaded; send CSV, NPY or TDMS")
    # Only a text table has no signature. Its suffix tells the reader its format.
    path = directory / ("clip.csv" if request.mimetype.startswith("text/") else "clip")
    path.write_bytes(content)
    return path
