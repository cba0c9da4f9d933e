"""JSON lines on stdout."""

import json
from collections.abc import Callable
from select import select
from typing import IO

from asd_edge.service.outputs.background import BackgroundOutput, DeliveryError
from asd_edge.service.reports import Event, Record, Report


class JsonLinesOutput(BackgroundOutput[Event | Record]):
    acknowledges_events = True

    def __init__(self, file: IO[bytes], should_block: Callable[[], bool]) -> None:
        self.has_reader = True
        # A buffer would keep what a full disk refused, and fail again on exit.
        self._file: IO[bytes] = getattr(file, "raw", file)
        self._is_mid_line = False
        super().__init__("JSON lines", should_block)

    def write(self, report: Report) -> None:
        # A window is queued as its record, so that its samples can be freed.
        self.submit(report if isinstance(report, Event) else report.to_record())

    def deliver(self, item: Event | Record) -> None:
        content = json.dumps(item.to_record() if isinstance(item, Event) else item).encode() + b"\n"
        if self._is_mid_line:  # Terminate a partial line, or it would corrupt this one.
            content = b"\n" + content
        try:
            while content:
                if written_bytes := self._file.write(content):
                    self._is_mid_line = not content[:written_bytes].endswith(b"\n")
                    content = content[written_bytes:]
                else:  # The reader made the pipe non-blocking.
                    select([], [self._file], [])
        except OSError as error:
            self.has_reader = not isinstance(error, BrokenPipeError)
            raise DeliveryError(f"cannot write JSON lines: {error.strerror}") from error
