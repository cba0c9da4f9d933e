"""Opens the history for one query or command, from any thread or process."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from asd_edge.errors import DataError
from asd_edge.schema import SchemaError
from asd_edge.service.history.database import FILE_NAME, begin_transaction, open_database

_BUSY_TIMEOUT_SECONDS = 10


class HistoryConnector:
    """Opens the database in `state_dir`, and turns each failure into a `DataError`."""

    def __init__(self, state_dir: str | os.PathLike[str]) -> None:
        self._state_dir = Path(state_dir)

    @contextmanager
    def _open_database(self) -> Iterator[sqlite3.Connection]:
        path = self._state_dir / FILE_NAME
        try:
            path.stat()
            with closing(open_database(self._state_dir, _BUSY_TIMEOUT_SECONDS)) as database:
                yield database
        except FileNotFoundError:
            raise DataError(
                f"there is no history in {self._state_dir}. A gateway writes one once it watches a "
                "live source; a run on recordings only prints its alarms"
            ) from None
        except (sqlite3.Error, OSError, SchemaError) as error:
            raise DataError(f"cannot use {path}: {error}") from error

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        with self._open_database() as database, begin_transaction(database):
            yield database
