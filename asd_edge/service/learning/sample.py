"""A uniform random sample of a learning period's windows, stored in bounded disk space."""

import io
import json
import logging
import os
import random
import shutil
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import soundfile

from asd_edge.audio.file_discovery import SPEEDS_NAME
from asd_edge.audio.samples import Floats
from asd_edge.datasets.speeds import find_speeds
from asd_edge.errors import AsdEdgeError
from asd_edge.names import escape_file_stem
from asd_edge.schema import FINITE_FLOAT, INTEGER, Key
from asd_edge.storage import create_directory, remove_permissions, write_atomically

MAX_WINDOWS = 300
_SAVE_INTERVAL_SECONDS = 60
_SAMPLES_NAME, _ARCHIVES_NAME = "learning", "learnt"
# Audio can contain speech, so only the gateway's user can read it.
_DIRECTORY_MODE, _FILE_MODE = 0o700, 0o600
# So that a machine which is briefly out of the config keeps its progress.
_ABANDONED_AFTER_SECONDS = 7 * 86_400
# The keys of progress.json.
_SECONDS_KEY, _OFFERED_KEY = Key("seconds", FINITE_FLOAT), Key("offered", INTEGER)
_log = logging.getLogger(__name__)


class Sample:
    """A reservoir sample of the machine `name`: all offered windows are equally likely to stay.

    Args:
        state_dir: The directory to store it under.
        name: The machine's name.
        should_archive: Whether `finish` keeps the audio.
    """

    def __init__(self, state_dir: Path, name: str, should_archive: bool = False) -> None:
        self._directory = state_dir / _SAMPLES_NAME / escape_file_stem(name)
        self._archive_directory = state_dir / _ARCHIVES_NAME / escape_file_stem(name)
        self._should_archive = should_archive
        self._progress_path = self._directory / "progress.json"
        self.seconds, self._offered_count = 0.0, len(self.paths)
        """The elapsed part of the learning period."""
        try:
            record = json.loads(self._progress_path.read_bytes())
            self.seconds, self._offered_count = _SECONDS_KEY.read(record), _OFFERED_KEY.read(record)
        except FileNotFoundError:
            pass
        except (OSError, ValueError, TypeError) as error:  # It must not stop the gateway.
            _log.warning(
                "cannot use %s (%s), so the period starts again", self._progress_path, error
            )
        self._saved_seconds = self.seconds
        self._speeds: dict[Path, float | None] = {}
        try:
            self._speeds = dict(zip(paths := self.paths, find_speeds(paths), strict=True))
        except AsdEdgeError as error:
            _log.warning("%s, so the stored audio has no speeds", error)

    @property
    def paths(self) -> list[Path]:
        """The file of each kept window, oldest first."""
        return _list_window_files(self._directory)

    def reset_if_rate_below(self, sample_rate: int) -> None:
        """Restart the period if the stored audio is below `sample_rate` Hz, and so is unusable."""
        with suppress(IndexError, soundfile.SoundFileError):
            if soundfile.info(self.paths[0]).samplerate < sample_rate:
                message = "%s has audio below %d Hz, so the period starts again"
                _log.warning(message, self._directory, sample_rate)
                self.finish()
                self.seconds, self._saved_seconds, self._offered_count = 0.0, 0.0, 0

    def select_training_paths(self) -> list[Path]:
        """Return the files to fit. All have a speed in their speeds.csv, or else none has.

        Speeds are used if at least half the files have one, and are otherwise deleted.
        """
        paths = self.paths
        paths_with_speed = [path for path in paths if self._speeds.get(path) is not None]
        if 2 * len(paths_with_speed) >= len(paths):
            return paths_with_speed
        self._speeds = {}
        (self._directory / SPEEDS_NAME).unlink(missing_ok=True)
        return paths

    def offer_window(
        self, samples: Floats, sample_rate: int, full_scale: float = 1, speed: float | None = None
    ) -> None:
        if random.randrange(self._offered_count + 1) < MAX_WINDOWS:
            content, paths = io.BytesIO(), self.paths
            if full_scale == 1:
                suffix, subtype, samples = "flac", "PCM_24", samples.clip(-1, 1)
            else:  # FLAC holds no floats.
                suffix, subtype = "wav", "FLOAT"
            soundfile.write(content, samples, sample_rate, subtype, format=suffix)
            # After a crash, the saved count can be lower than the last file's index.
            index = max(self._offered_count, int(paths[-1].stem) + 1 if paths else 0)
            self._write_file(path := self._directory / f"{index:08}.{suffix}", content.getvalue())
            if len(paths) >= MAX_WINDOWS:
                paths.pop(random.randrange(len(paths))).unlink()
            self._speeds = {kept: self._speeds.get(kept) for kept in paths} | {path: speed}
            if speed is not None:
                self._save_speeds()
        self._offered_count += 1

    def add_seconds(self, seconds: float) -> None:
        self.seconds += seconds
        if self.seconds >= self._saved_seconds + _SAVE_INTERVAL_SECONDS:
            self.save_progress()

    def save_progress(self) -> None:
        if self.seconds != self._saved_seconds:
            record = _SECONDS_KEY.write(self.seconds) | _OFFERED_KEY.write(self._offered_count)
            self._write_file(self._progress_path, json.dumps(record).encode())
            self._saved_seconds = self.seconds

    def finish(self) -> None:
        """Delete the audio, or move it to `learnt/`. No later learning period resumes from it."""
        if self._should_archive and self._directory.exists():
            with suppress(OSError):  # The model is written, so this is not fatal.
                shutil.rmtree(self._archive_directory, ignore_errors=True)
                create_directory(self._archive_directory.parent, _DIRECTORY_MODE)
                self._directory.rename(self._archive_directory)
        else:
            _delete_directory(self._directory)

    def _save_speeds(self) -> None:
        rows = [f"{path.name},{speed}" for path, speed in self._speeds.items() if speed is not None]
        self._write_file(self._directory / SPEEDS_NAME, "\n".join(["file,speed", *rows]).encode())

    def _write_file(self, path: Path, content: bytes) -> None:
        try:
            create_directory(self._directory.parent, _DIRECTORY_MODE)
        except OSError as error:
            raise AsdEdgeError(f"cannot write {path}: {error.strerror}") from error
        write_atomically(path, content, _FILE_MODE)


def clean_up_samples(state_dir: Path, learning_names: Collection[str]) -> None:
    """Make the stored audio private, and delete abandoned samples, of none of `learning_names`."""
    for name in (_SAMPLES_NAME, _ARCHIVES_NAME):
        remove_permissions(state_dir / name, 0o777 & ~_DIRECTORY_MODE)
    used_stems = set(map(escape_file_stem, learning_names))
    with suppress(OSError):
        for directory in (state_dir / _SAMPLES_NAME).iterdir():
            is_old = time.time() - directory.stat().st_mtime > _ABANDONED_AFTER_SECONDS
            has_audio = any(_list_window_files(directory))
            if is_old and has_audio and directory.name not in used_stems:
                _log.info("deleting %s, the audio of an abandoned learning period", directory)
                _delete_directory(directory)


def _delete_directory(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    if os.path.exists(directory):
        _log.warning("cannot delete the audio in %s", directory)


def _list_window_files(directory: Path) -> list[Path]:
    patterns = (f"{'[0-9]' * 8}.{suffix}" for suffix in ("flac", "wav"))
    return sorted(path for pattern in patterns for path in directory.glob(pattern))
