"""Logic that exists in both Python and C is checked against one file of reference vectors."""

from reference_vectors import VECTORS_PATH, generate_vector_lines

from asd_edge.gateway.events import EventKind
from asd_edge.status import STATUS_CODES


def test_reference_vectors_match_python():
    advice = "if this is intended, run tests/c_library/reference_vectors.py, then `make test-c`"
    assert list(generate_vector_lines()) == VECTORS_PATH.read_text().splitlines(), advice


def test_queries_cover_every_status_and_stream_event():
    text = VECTORS_PATH.read_text()
    assert all(f"status {code} -> {status}" in text for status, code in STATUS_CODES.items())
    assert all(f"{event}@" in text for event in list(EventKind)[:8])
