"""An engine for each process, since neither a thread pool nor CUDA survives a fork."""

import os
from typing import Any

from asd_edge.engines.loader import Engine, EngineOptions, open_engine
from asd_edge.model_file.model import Model


class ProcessLocalEngine:
    """Opens `model` on the engine `name` on first use in each process. It can be pickled."""

    def __init__(self, model: Model, name: str, options: EngineOptions) -> None:
        self._arguments = model, name, options
        self._identity = os.urandom(16)
        self._opened: tuple[int, Engine] | None = None

    def get_engine(self) -> Engine:
        if self._opened is None or self._opened[0] != os.getpid():
            self._opened = os.getpid(), open_engine(*self._arguments)
        return self._opened[1]

    def __reduce__(self) -> tuple[Any, ...]:
        # Unpickling opens nothing: an exception there would hang a `multiprocessing.Pool`.
        return _unpickle_engine, (self._identity, self._arguments)


_last_unpickled: dict[bytes, ProcessLocalEngine] = {}
"""A pool pickles its `Scorer` with each task. This cache keeps the engine open between tasks."""


def _unpickle_engine(
    identity: bytes, arguments: tuple[Model, str, EngineOptions]
) -> ProcessLocalEngine:
    engine = _last_unpickled.get(identity) or ProcessLocalEngine(*arguments)
    _last_unpickled.clear()
    _last_unpickled[identity] = engine
    return engine
