"""The interface that every decoder implements."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from asd_edge.audio.diagnostics import DecodeDiagnostics


class Recording(ABC):
    """An open audio file, which can be read once."""

    sample_rate: int
    channels: int
    frame_count: int | None = None
    """None if the header has no length. It may be wrong, so never allocate from it."""
    column_names: tuple[str, ...] = ()
    """The name of each channel of a table. Empty for an audio file."""
    has_float_samples: bool = False
    """Whether an audio file stores floats, which may be in any unit."""

    @property
    def is_table(self) -> bool:
        return bool(self.column_names)

    @abstractmethod
    def read_blocks(
        self, block_frames: int, diagnostics: DecodeDiagnostics, start: int = 0
    ) -> Iterator[NDArray[Any]]:
        """Yield (frames, channels) arrays of about `block_frames`, from frame index `start`."""

    def read_tags(self) -> dict[str, str]:
        """Return the file's text metadata, with FFmpeg's keys in lower case."""
        return {}

    def format_truncation_warning(self, frame_count: int) -> str:
        return f"the file is cut short or damaged after {frame_count / self.sample_rate:.2f} s"


def get_file_identity(file_stat: os.stat_result) -> tuple[int, ...]:
    """Return a cache key that changes when the file does."""
    return file_stat.st_dev, file_stat.st_ino, file_stat.st_size, file_stat.st_mtime_ns
