"""Progress reports as log records, which suit both a file and a terminal."""

import logging
import time
from datetime import timedelta

_LOG_INTERVAL_SECONDS = 5
_log = logging.getLogger(__name__)


class Progress:
    def __init__(self, task: str, total_count: int, done_count: int = 0) -> None:
        self._task, self._total_count, self._initial_count, self._done_count = (
            task,
            total_count,
            done_count,
            done_count,
        )
        self._start_time = self._last_log_time = time.monotonic()

    def advance(self, suffix: str = "") -> None:
        """Count one item. Log the progress and `suffix` at most once per log interval."""
        self._done_count += 1
        now = time.monotonic()
        if now - self._last_log_time >= _LOG_INTERVAL_SECONDS:
            self._last_log_time = now
            seconds_per_item = (now - self._start_time) / (self._done_count - self._initial_count)
            remaining_time = timedelta(
                seconds=round(seconds_per_item * (self._total_count - self._done_count))
            )
            _log.info(
                "%s: %d%%, %s left%s",
                self._task,
                100 * self._done_count // self._total_count,
                remaining_time,
                suffix,
            )
