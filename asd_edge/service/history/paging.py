"""Keyset paging, so that rows that are added or pruned meanwhile neither repeat nor hide others."""

import math
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

Item = TypeVar("Item")
CURSOR_PATTERN = "^-?[0-9]{1,12}[.][0-9]{17}_[0-9]{1,18}$"
"""A row's time, with enough digits to restore it exactly, and its number."""


class PageRequest(NamedTuple):
    """Up to `limit` rows with `since` <= Unix time < `until`, after the row of `cursor`."""

    limit: int
    since: float = -math.inf
    until: float = math.inf
    cursor: str | None = None
    """The `next_cursor` of the previous page. It must match `CURSOR_PATTERN`."""


@dataclass(frozen=True)
class Page(Generic[Item]):
    items: list[Item]
    next_cursor: str | None
    """None on the last page."""


def select_page(
    database: sqlite3.Connection,
    query: str,
    values: Sequence[object],
    request: PageRequest,
    *,
    is_newest_first: bool = False,
) -> Page[Any]:
    """Return a page of the rows of `query`, whose last columns, `time` and `number`, are a key."""
    operator, direction = ("<", "DESC") if is_newest_first else (">", "ASC")
    since, time, number = request.since, math.inf if is_newest_first else -math.inf, 0
    if request.cursor:
        time_text, number_text = request.cursor.split("_")
        time, number = float(time_text), int(number_text)
        # SQLite seeks to only one lower bound, and would scan all the earlier pages.
        since = since if is_newest_first else max(since, time)
    rows = database.execute(
        f"""SELECT * FROM ({query}) WHERE time >= ? AND time < ?
        AND (+time, number) {operator} (?, ?)
        ORDER BY time {direction}, number {direction} LIMIT ?""",
        [*values, since, request.until, time, number, request.limit + 1],
    ).fetchall()
    if len(rows) <= request.limit:
        return Page(rows, None)
    return Page(rows[:-1], "{:.17f}_{}".format(*rows[-2][-2:]))
