"""The start time that a recorder states in a file's metadata."""

import re
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import NamedTuple

from asd_edge.audio.files import open_recording
from asd_edge.audio.tables import TABLE_SUFFIXES
from asd_edge.audio.tables.options import NO_TABLE_OPTIONS
from asd_edge.errors import AudioError

_CLOCK = r"(?P<hour>\d\d)[-_:. ](?P<minute>\d\d)[-_:. ](?P<second>\d\d(?:\.\d+)?)"
_ZONE = (
    r" ?\(?(?P<utc>Z|UTC|GMT)?"
    r"(?:(?P<sign>[-+])(?P<zone_hours>\d\d?)(?::?(?P<zone_minutes>\d\d))?(?!\d))?"
)
# ISO 8601, with the other separators that BWF allows.
_DATE_TIME = rf"(?P<year>\d{{4}})[-_:./ ](?P<month>\d\d)[-_:./ ](?P<day>\d\d)[T ]{_CLOCK}{_ZONE}"
_COMMENT_PATTERNS = (
    rf"Recorded at {_CLOCK} (?P<day>\d\d)/(?P<month>\d\d)/(?P<year>\d{{4}}){_ZONE}",  # AudioMoth.
    # Any other time in a comment may be that of a calibration or a repair.
    rf"(?i:^|recorded(?: at| on)?|start(?:ed| time)?|timestamp)[:= ]*{_DATE_TIME}",
)
_MIN_YEAR = 2001  # A clock that was never set starts in 1904, 1970, 1980 or 2000.


class HeaderTime(NamedTuple):
    start: datetime
    """The time of the first sample. Naive if the file states no zone."""
    is_creation_time: bool = False
    """Whether it is a container's, which is in UTC wherever it was made, and an export resets."""


def read_header_time(path: Path) -> HeaderTime | None:
    """Return the time in the metadata of the audio file at `path`, or None if it has none."""
    if path.suffix.lower() not in TABLE_SUFFIXES:
        # Decoding the file reports the error.
        with suppress(AudioError), open_recording(path, NO_TABLE_OPTIONS) as recording:
            return parse_header_time(recording.read_tags())
    return None


def parse_header_time(tags: dict[str, str]) -> HeaderTime | None:
    """Return the most specific time in `tags`, which come from `Recording.read_tags`."""
    comment = "\n".join(filter(None, map(tags.get, ("comment", "description"))))
    date, creation_time = tags.get("date", ""), tags.get("creation_time", "")
    candidates = [
        *((pattern, comment) for pattern in _COMMENT_PATTERNS),
        (_DATE_TIME, tags.get("com.apple.quicktime.creationdate", "")),
        (_DATE_TIME, date),
        (f"^{_DATE_TIME}", f"{date} {creation_time}"),  # FFmpeg's keys for a BWF chunk's fields.
    ]
    starts = [start for candidate in candidates if (start := _search_time(*candidate))]
    if starts:
        return HeaderTime(max(starts, key=lambda start: start.tzinfo is not None))
    if not (start := _search_time(_DATE_TIME, creation_time)):
        return None
    if any(key.startswith("com.android.") for key in tags):  # Android stores the time of the end.
        with suppress(OverflowError):
            start -= timedelta(seconds=float(tags.get("duration", 0)))
    return HeaderTime(start, is_creation_time=True)


def _search_time(pattern: str, text: str) -> datetime | None:
    if not (match := re.search(pattern, text)) or not _MIN_YEAR <= int(match["year"]) < 2200:
        return None
    offset = timedelta(hours=int(match["zone_hours"] or 0), minutes=int(match["zone_minutes"] or 0))
    with suppress(ValueError):
        zone = timezone(-offset if match["sign"] == "-" else offset)
        year, month, day, hour, minute = map(
            int, match.group("year", "month", "day", "hour", "minute")
        )
        start = datetime(year, month, day, hour, minute) + timedelta(seconds=float(match["second"]))
        return start.replace(tzinfo=zone) if match["utc"] or match["sign"] else start
    return None
