"""Past recordings, replayed in chronological order and as fast as they can be scored."""

import itertools
import logging
import os
import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from asd_edge.audio.file_discovery import expand_paths
from asd_edge.audio.files import read_file_blocks, read_sample_count
from asd_edge.audio.samples import AudioFormat
from asd_edge.audio.timestamps import RecordingTimestamp, TimestampSource, infer_timestamps
from asd_edge.datasets.speeds import find_speeds
from asd_edge.errors import AudioError, DataError
from asd_edge.service.sources.base import SegmentEnd, SegmentStart, Source, SourceItem
from asd_edge.speeds import check_speed
from asd_edge.text import format_count

_MAX_PLAUSIBLE_SECONDS = 31 * 86_400
_PLAIN_NAME = re.compile(r"[^:;?=&@%]+(:\d+)?")
_log = logging.getLogger(__name__)


class RecordingSource(Source):
    channels, can_stall, can_wait = 1, False, True

    def __init__(
        self, path: Path, audio_format: AudioFormat, recordings: list[Path] | None = None
    ) -> None:
        if not os.path.exists(path):
            raise DataError(
                f"the source {_redact_missing_path(path)} is not a file, a directory, -, "
                "alsa:DEVICE or rtsp://ADDRESS"
            )
        self.path = str(path)
        self.sample_rate = audio_format.sample_rate
        self._audio_format = audio_format
        files = _list_files_by_time(path, recordings or expand_paths([path]))
        speeds = list(map(check_speed, find_speeds([file for _, file in files])))
        self._items = self._read_files(files, speeds)

    def read_available(self) -> list[SourceItem]:
        items = list(itertools.islice(self._items, 1))
        self.is_exhausted = not items
        return items

    def stop(self) -> None:
        self._items = iter(())

    def _read_files(
        self, files: list[tuple[RecordingTimestamp, Path]], speeds: list[float | None]
    ) -> Iterator[SourceItem]:
        for (timestamp, file), speed in zip(files, speeds, strict=True):
            segment = SegmentStart(str(file), self._get_start_time(file, timestamp), speed=speed)
            yield segment
            try:
                yield from read_file_blocks(file, self._audio_format, segment.diagnostics)
            except AudioError as error:
                yield SegmentEnd("unreadable", str(error))
            else:
                diagnostics = segment.diagnostics
                if warning := diagnostics.truncation_warning or diagnostics.channel_warning:
                    _log.warning("%r: %s", segment.path, warning)
                yield SegmentEnd()

    def _get_start_time(self, file: Path, timestamp: RecordingTimestamp) -> float:
        """Return the Unix time of the first sample of `file`. `timestamp` may mark its end."""
        seconds = 0.0
        if timestamp.is_end_time:
            with suppress(AudioError):
                seconds = read_sample_count(file, self._audio_format) / self.sample_rate
        return timestamp.time - (seconds if seconds < _MAX_PLAUSIBLE_SECONDS else 0)


def _redact_missing_path(path: Path) -> str:
    """Return `path` without the parts that may hold a password, if it is an address.

    Cameras take passwords in any part of the address, so only the existing directory and a plain
    name or host after it are kept.
    """
    directory = next(filter(os.path.isdir, path.parents), Path())
    name, *other_names = path.relative_to(directory).parts
    if "@" in "".join(other_names) or not _PLAIN_NAME.fullmatch(name):
        return str(directory / "***")
    return str(directory / name / ("***" if other_names else ""))


def _list_files_by_time(path: Path, files: list[Path]) -> list[tuple[RecordingTimestamp, Path]]:
    """Return (timestamp, file) pairs in time order, and log where the timestamps come from."""
    timestamps = infer_timestamps(files)
    for time_source, count in Counter(timestamp.source for timestamp in timestamps).items():
        is_local = time_source in (TimestampSource.LOCAL, TimestampSource.HEADER_LOCAL)
        zone = f" ({time.strftime('%Z')})" if is_local else ""
        recordings = format_count(count, "recording")
        level = logging.WARNING if time_source is TimestampSource.OTHER_ZONE else logging.INFO
        _log.log(level, "timing %s in %r by %s%s", recordings, str(path), time_source.value, zone)
    return sorted(zip(timestamps, files, strict=True), key=lambda pair: pair[0].time)
