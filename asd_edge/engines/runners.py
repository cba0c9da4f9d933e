"""The interface between `Scorer` and a session, and its plain implementation."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from asd_edge.audio.samples import Floats, Samples, to_floats
from asd_edge.model_file.layout import Reference, build_reference_row

Runner = Callable[[Sequence[Samples], Sequence[Reference]], list[Floats]]
"""Takes any number of windows and the reference of each, and returns `RESULT_OUTPUTS`."""
RESULT_OUTPUTS = ["score", "details"]


def create_plain_runner(session: Any, max_batch: int) -> Runner:
    """Return a runner that leaves every allocation and transfer to ONNX Runtime."""

    def run_batch(windows: Sequence[Samples], references: Sequence[Reference]) -> list[Floats]:
        inputs = {
            "audio": _stack_rows(list(map(to_floats, windows))),
            "reference": _stack_rows(list(map(build_reference_row, references))),
        }
        return list(session.run(RESULT_OUTPUTS, inputs))

    def run_batches(windows: Sequence[Samples], references: Sequence[Reference]) -> list[Floats]:
        return join_batches(
            [
                run_batch(windows[start : start + max_batch], references[start : start + max_batch])
                for start in range(0, len(windows), max_batch)
            ]
        )

    return run_batches


def join_batches(batches: list[list[Floats]]) -> list[Floats]:
    """Concatenate each output over consecutive `batches`."""
    if len(batches) == 1:
        return batches[0]
    return [np.concatenate(parts) for parts in zip(*batches, strict=True)]


def _stack_rows(rows: Sequence[Floats]) -> Floats:
    return rows[0][None] if len(rows) == 1 else np.stack(rows)
