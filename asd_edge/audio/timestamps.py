"""Infer a recording's time from its metadata, its path or its modification time."""

import os
import re
import time
from collections import Counter
from contextlib import suppress
from datetime import datetime, timezone
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from dateutil import parser

from asd_edge.audio.header_time import HeaderTime, read_header_time

_YEAR = r"(?P<year>20\d\d)"
_MONTH = r"(?<![a-z])(?P<month>jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DATE_PATTERNS = [
    re.compile(rf"(?<!\d){pattern}", re.IGNORECASE)
    for pattern in (
        rf"{_YEAR}[-_./]?(?P<month>[01]\d)[-_./]?(?P<day>[0-3]\d)(?=\D|$|(\d\d){{2}})",
        rf"{_YEAR}[-_./年](?P<month>\d\d?)[-_./月](?P<day>\d\d?)(?!\d)日?",
        rf"(?P<day>\d\d?)\.(?P<month>\d\d?)\.{_YEAR}(?!\d)",
        rf"(?P<either>\d\d?)[-_](?P<other>\d\d?)[-_]{_YEAR}(?!\d)",
        rf"{_YEAR}[-_ /]?{_MONTH}[-_ /]?(?P<day>\d\d?)(?!\d)",
        rf"(?P<day>\d\d?)[-_. ]*{_MONTH}[-_, ]*{_YEAR}(?!\d)",
        rf"{_MONTH}[-_ ]*(?P<day>\d\d?)[-_, ]+{_YEAR}(?!\d)",
        r"(?P<year>[12]\d)(?P<month>[01]\d)(?P<day>[0-3]\d)(?=[-_T]\d{6}(?!\d))",
    )
]
_TIME_SUFFIX = (
    r"\s?(?P<half>[ap]m(?![a-z]))?"
    r"(?:[_ ]?(?P<utc>z|utc|gmt)(?![a-z]))?"
    r"(?:[_ ]?(?P<offset>(?:\+(?:0\d|1[0-4])|-(?:0\d|1[0-2]))[:_-]?(?:00|30|45)"
    # A short offset with a minus could be a counter, unless it follows "UTC" or a time with colons.
    r"|(?:\+|(?:(?<=utc)|(?<=gmt)|(?<=:\d\d))-)(?:0?\d|1[0-4])(?:[:_]?(?:00|30|45))?)(?!\d))?"
)
_FRACTION = r"(?:[.,](?P<fraction>\d+)|(?P<milliseconds>\d{3}))?(?!\d)"
# A short time could be a counter, so it must directly follow the date. A full time may be anywhere
# in the file name.
_SHORT_TIME = re.compile(
    rf"(?:[-_T ,]+|\sat\s|)(?P<hour>\d\d|\d(?=[:.]))[-_:.h]?(?P<minute>[0-5]\d)"
    rf"(?:[-_:.m]?(?P<second>[0-5]\d)s?{_FRACTION})?(?!\d){_TIME_SUFFIX}",
    re.IGNORECASE,
)
_FULL_TIME = re.compile(
    rf"(?<!\d)(?P<hour>\d\d|\d(?=[:.]))(?P<mark>[-_:.h]?)(?P<minute>[0-5]\d)"
    rf"(?:(?:(?P=mark)|m)(?P<second>[0-5]\d)s?{_FRACTION}|(?<=[-:h]\d\d))(?!\d){_TIME_SUFFIX}",
    re.IGNORECASE,
)
# Only UTC is applied. Many other abbreviations are ambiguous, or could be a machine's name.
_ZONE_NAME = re.compile(
    r"(?<![a-z])(?:(?P<utc>utc|gmt)(?![_ ]?\+|(?:[_ ]?-)?\d{1,4}(?!\d))|(?:utc|gmt)[_ ]?[-+]\d+"
    r"|[ce]es?t|mes?z"
    r"|(?-i:WES?T)|(?:a?[ecmpw]|nz|ak)[sd]t|(?:[bijk]|sa)st|msk|hkt|sgt|brt)(?![a-z])",
    re.IGNORECASE,
)
_UNIX_TIME = re.compile(r"(?<![\da-z])(1[4-9]\d{8})(\d{3})?(?![\da-z])", re.IGNORECASE)
_HOUR_AND_MINUTE = re.compile(r"([01]\d|2[0-3])[0-5]\d")
_PARENT_DEPTH = 4  # Year, month, day and machine.
_ZONE_STEP_SECONDS, _MAX_ZONE_SECONDS = 900, 14 * 3600
_MAX_START_DELAY_SECONDS = 60  # Between a recorder's naming a file and writing its metadata.


class TimestampSource(Enum):
    """The origin of a timestamp. Each value completes a log message of `sources.recordings`."""

    HEADER = "the time and zone in the metadata"
    HEADER_LOCAL = "the time in the metadata, taken as this computer's local time"
    ZONED = "name, with the UTC offset that it gives"
    LOCAL = "name, taken as this computer's local time"
    OTHER_ZONE = (
        "name, taken as this computer's local time; if the zone that it names is another, set TZ "
        "to that zone, as in TZ=Europe/Berlin"
    )
    DAY = "the date in the name; it gives no time of day, so each starts at local midnight"
    FILE = "the time of the last change, since name and metadata give none; copying can reset it"
    AMBIGUOUS = (
        "the time of the last change, since the date in the name could have the day or the "
        "month first; put the year first"
    )


class RecordingTimestamp(NamedTuple):
    time: float
    source: TimestampSource

    @property
    def is_end_time(self) -> bool:
        """Whether `time` is that of the last sample (modification time), not the first."""
        return self.source in (TimestampSource.FILE, TimestampSource.AMBIGUOUS)


def infer_timestamps(files: list[Path]) -> list[RecordingTimestamp]:
    """Return a Unix time for each file. An unambiguous date sets the day/month order for all."""
    names = [
        "/".join([*Path(os.path.abspath(file)).parent.parts[-_PARENT_DEPTH:], file.stem])
        for file in files
    ]
    dates = [_find_innermost_date(name) for name in names]
    day_month_pairs = [
        (int(d["either"]), int(d["other"])) for d in dates if d and "either" in d.groupdict()
    ]
    day_first_values = {first > 12 for first, second in day_month_pairs if max(first, second) > 12}
    day_first = day_first_values.pop() if len(day_first_values) == 1 else None
    hhmm_directories = _find_hhmm_directories(files)
    timestamps = [
        _infer_timestamp(file, name, date, day_first, file.parent in hhmm_directories)
        for file, name, date in zip(files, names, dates, strict=True)
    ]
    headers = [
        None if timestamp.source is TimestampSource.ZONED else read_header_time(file)
        for file, timestamp in zip(files, timestamps, strict=True)
    ]
    header_counts = Counter(zip((file.parent for file in files), headers, strict=True))
    return [
        _apply_header(timestamp, header, header_counts[file.parent, header] > 1)
        if header
        else timestamp
        for file, timestamp, header in zip(files, timestamps, headers, strict=True)
    ]


def _apply_header(
    timestamp: RecordingTimestamp, header: HeaderTime, is_shared: bool
) -> RecordingTimestamp:
    """Return the more reliable of `timestamp`, from the file's path, and the time of `header`.

    `is_shared` means that other files have the same `header`, as parts of a split recording do.
    """
    zone = header.start.tzinfo
    source = TimestampSource.HEADER if zone else TimestampSource.HEADER_LOCAL
    from_header = RecordingTimestamp(header.start.timestamp(), source)
    if timestamp.source is TimestampSource.DAY and is_shared:
        return timestamp
    if timestamp.source not in (TimestampSource.LOCAL, TimestampSource.OTHER_ZONE):
        return from_header
    if zone is None:
        return timestamp
    in_header_zone = datetime.fromtimestamp(timestamp.time).replace(tzinfo=zone).timestamp()
    if not header.is_creation_time:
        return RecordingTimestamp(in_header_zone, source) if is_shared else from_header
    # Unless the two times differ by a UTC offset, the file was created by a later export.
    difference = in_header_zone - from_header.time
    offset = round(difference / _ZONE_STEP_SECONDS) * _ZONE_STEP_SECONDS
    is_offset = (
        abs(offset) <= _MAX_ZONE_SECONDS and abs(difference - offset) <= _MAX_START_DELAY_SECONDS
    )
    return from_header if is_offset and not is_shared else timestamp


def _find_hhmm_directories(files: list[Path]) -> set[Path]:
    """Return the directories whose file stems are all HHMM times, such as `1330.wav`.

    At least one stem must be 0100 or later, since lower ones are more likely counters.
    """
    candidates = {file.parent for file in files if file.stem >= "0100"}
    return candidates - {file.parent for file in files if not _HOUR_AND_MINUTE.fullmatch(file.stem)}


def _find_innermost_date(name: str) -> re.Match[str] | None:
    """Return the first date in the innermost path component of `name` that has one."""
    matches = [
        match
        for pattern in _DATE_PATTERNS
        for match in pattern.finditer(name)
        if _parse_date(match, None)
    ]
    return max(matches, key=lambda match: name.count("/", 0, match.end()), default=None)


def _parse_date(date: re.Match[str], day_first: bool | None) -> datetime | None:
    parts = date.groupdict()
    with suppress(ValueError):
        if "either" in parts:
            return parser.parse("{either}/{other}/{year}".format(**parts), dayfirst=bool(day_first))
        month = parts["month"]
        month_number = int(month) if month.isdigit() else parser.parserinfo().month(month) or 0
        return datetime(2000 + int(parts["year"][-2:]), month_number, int(parts["day"]))
    return None


def _infer_timestamp(
    file: Path, name: str, date: re.Match[str] | None, day_first: bool | None, is_hhmm_name: bool
) -> RecordingTimestamp:
    modified_time = 0.0
    with suppress(OSError):  # Decoding the file reports the error.
        modified_time = file.stat().st_mtime
    stem_start = len(name) - len(file.stem)
    is_in_stem = date is not None and date.end() > stem_start
    if not is_in_stem and (unix := _UNIX_TIME.search(file.stem)) and int(unix[1]) < time.time():
        return RecordingTimestamp(float(f"{unix[1]}.{unix[2] or 0}"), TimestampSource.ZONED)
    if date is None or (day := _parse_date(date, day_first)) is None:
        return RecordingTimestamp(modified_time, TimestampSource.FILE)
    if day_first is None and _parse_date(date, True) != day:
        return RecordingTimestamp(modified_time, TimestampSource.AMBIGUOUS)

    candidates = [
        _SHORT_TIME.match(name, date.end()) if is_in_stem else None,
        _SHORT_TIME.match(file.stem) if is_hhmm_name else None,
        *_FULL_TIME.finditer(name, max(date.end(), stem_start)),
        *_FULL_TIME.finditer(name, stem_start, max(date.start(), stem_start)),
    ]
    for match in filter(None, candidates):
        with suppress(ValueError):
            return _resolve_time_zone(_parse_time_of_day(day, match), file.stem)
    # A directory such as backup_2024-05-01 does not give the recording date.
    is_recording_date = is_in_stem or f"/{date[0]}/" in f"/{name}"
    if is_recording_date and datetime.fromtimestamp(modified_time).date() != day.date():
        return RecordingTimestamp(day.timestamp(), TimestampSource.DAY)
    return RecordingTimestamp(modified_time, TimestampSource.FILE)


def _resolve_time_zone(date_time: datetime, stem: str) -> RecordingTimestamp:
    if date_time.tzinfo:
        return RecordingTimestamp(date_time.timestamp(), TimestampSource.ZONED)
    zone = _ZONE_NAME.search(stem)
    if zone and zone["utc"]:
        return RecordingTimestamp(
            date_time.replace(tzinfo=timezone.utc).timestamp(), TimestampSource.ZONED
        )
    is_local = not zone or zone[0].upper() == date_time.astimezone().tzname()
    return RecordingTimestamp(
        date_time.timestamp(), TimestampSource.LOCAL if is_local else TimestampSource.OTHER_ZONE
    )


def _parse_time_of_day(day: datetime, match: re.Match[str]) -> datetime:
    fraction = match["fraction"] or match["milliseconds"] or 0
    time_text = f"{match['hour']}:{match['minute']}:{match['second'] or 0:0>2}.{fraction}"
    offset = match["offset"] or ("+00" if match["utc"] else "")
    # Without seconds, 1200-1230 is more likely a time range than a UTC offset.
    if offset.startswith("-") and not (match["second"] or match["utc"]):
        offset = ""
    digits = re.sub(r"\D", "", offset)
    zone = offset and offset[0] + digits.zfill(2 if len(digits) <= 2 else 4)
    return parser.parse(f"{time_text} {match['half'] or ''} {zone}", default=day)
