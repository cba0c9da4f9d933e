"""Writes the log on a background thread, since stderr can block just as stdout can."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import IO

from asd_edge.service.outputs.background import BackgroundOutput


class _LogOutput(BackgroundOutput[str]):
    def __init__(self, file: IO[bytes]) -> None:
        # A thread that is stuck in a buffered write would abort the interpreter's exit.
        self._file: IO[bytes] = getattr(file, "raw", file)
        super().__init__("log lines")

    def deliver(self, item: str) -> None:
        with suppress(OSError):
            self._file.write(f"{item}\n".encode(errors="backslashreplace"))

    def record_drop(self, reason: str | None) -> None:
        """Do nothing: the log cannot report its own failure."""


class _BackgroundHandler(logging.Handler):
    def __init__(self, output: _LogOutput) -> None:
        super().__init__()
        self._output = output

    def emit(self, record: logging.LogRecord) -> None:
        self._output.submit(self.format(record))


@contextmanager
def log_in_background(logger: logging.Logger, file: IO[bytes]) -> Iterator[None]:
    """Within the context, send the records of `logger` to `file` without blocking."""
    with closing(_LogOutput(file)) as output:
        previous_handlers, logger.handlers = logger.handlers, [_BackgroundHandler(output)]
        try:
            yield
        finally:
            logger.handlers = previous_handlers
