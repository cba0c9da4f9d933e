"""Find audio files and tables of samples in a directory tree."""

import logging
import os
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from pathlib import Path

from asd_edge.audio.recording import get_file_identity
from asd_edge.audio.tables import TABLE_SUFFIXES, TEXT_SUFFIXES
from asd_edge.errors import AudioError, DataError
from asd_edge.text import format_count

MANIFEST_NAME = "manifest.csv"
SPEEDS_NAME = "speeds.csv"

# Undecodable types, such as .raw, are included so that they are reported instead of skipped.
_AUDIO_SUFFIXES = frozenset(
    """.wav .wave .bwf .rf64 .w64 .flac .aif .aiff .aifc .au .caf .mp3 .ogg .oga .opus
    .m4a .m4b .aac .wma .amr .ac3 .eac3 .ec3 .mp2 .wv .mka .weba .3ga .raw .pcm
    .mp4 .m4v .mov .webm .mkv .3gp .3g2 .avi .wmv .asf .flv .ogv .mpg .mpeg .ts
    .mts .m2ts""".split()
)
_UNSUPPORTED_TABLE_SUFFIXES = frozenset(".xlsx .xls .ods .parquet .h5 .hdf5 .uff".split())
_METADATA_STEM = re.compile(
    r"readme|licen[cs]e|notes|metadata|labels?|manifest|speeds|eval_data_list.*|ground_truth.*",
    re.IGNORECASE,
)
# Recycle bins, snapshots and thumbnails of Synology, QNAP, Buffalo, NetApp, Samba, Windows, macOS
# and Linux, and translations. A bare `recycle` may name a machine, such as a compressor.
_SYSTEM_DIRECTORY_NAME = re.compile(
    r"[#@$~_]+(recycle|trash|snapshot|recently-snapshot).*|recycler|recycled|recycle[-_. ]?bin"
    r"|trash(es|box|-\d+)?|network (trash folder|recycle bin.*)|temporary items|lost\+found"
    r"|@(eadir|tmp|sharebin|sharesnap|syno.*|transcode|_*thumb.*)|_?thumb(nail)?s|__macosx"
    r"|system volume information|dfsrprivate|found\.\d{3}|lost\.dir"
    r"|papierkorb|corbeille|papelera|cestino|lixeira|prullenbak|корзина|回收站|ごみ箱|휴지통",
    re.IGNORECASE,
)
_MAX_LISTED_NAMES, _MAX_LISTED_SUFFIXES = 3, 6
_log = logging.getLogger(__name__)


def is_hidden(name: str) -> bool:
    """Return whether a directory of this name belongs to the system, not to the user."""
    return name.startswith(".") or bool(_SYSTEM_DIRECTORY_NAME.fullmatch(name))


def is_recording(name: str) -> bool:
    """Return whether a file of this name may be a recording. A text table's content decides."""
    stem, suffix = os.path.splitext(name.lower())
    return suffix in _AUDIO_SUFFIXES or (
        suffix in TABLE_SUFFIXES and not _METADATA_STEM.fullmatch(stem)
    )


def find_recordings(directory: Path, skipped_files: list[Path] | None = None) -> list[Path]:
    """Return the recordings under `directory`, sorted. Each real directory is visited once.

    The other files are appended to `skipped_files` or, if that is None, counted in the log.
    """
    recordings, other_files, visited, queue = [], [], set(), deque([directory])
    paths_by_warning: dict[str, list[Path]] = defaultdict(list)
    while queue:
        current_directory = queue.popleft()
        if (real_path := os.path.realpath(current_directory)) in visited:
            continue
        visited.add(real_path)
        try:
            entries = sorted(os.scandir(current_directory), key=lambda entry: entry.name)
        except OSError as error:
            raise DataError(
                f"cannot read the directory {current_directory}: {error.strerror}"
            ) from error
        for entry in entries:
            path = current_directory / entry.name
            if entry.name.startswith(".") or entry.name.lower() in (MANIFEST_NAME, SPEEDS_NAME):
                continue
            if is_hidden(entry.name) and os.path.isdir(path):
                _log.info("skipped %r: it is a recycle bin or a system directory", str(path))
            elif entry.is_symlink() and os.path.isdir(path):
                # Symlinks go last, so that a directory is listed under its real name.
                queue.append(path)
            elif entry.is_dir(follow_symlinks=False):
                queue.appendleft(path)
            elif (suffix := os.path.splitext(entry.name)[1].lower()) in _AUDIO_SUFFIXES:
                recordings.append(path)
            elif not is_recording(entry.name):
                other_files.append(path)
            elif (warning := _find_skip_reason(path, suffix)) is None:
                recordings.append(path)
            else:
                other_files.append(path)
                if warning:
                    paths_by_warning[warning].append(path)
    for warning, paths in paths_by_warning.items():
        names = ", ".join(repr(str(path)) for path in paths[:_MAX_LISTED_NAMES])
        omitted_count = len(paths) - _MAX_LISTED_NAMES
        names += f" and {omitted_count} more" if omitted_count > 0 else ""
        _log.warning("skipped %s: %s", names, warning)
    if skipped_files is None:
        log_skipped_files(other_files)
    else:
        skipped_files += other_files
    # The same order as comparing Path objects, and several times faster.
    return sorted(recordings, key=lambda path: path.parts)


def log_skipped_files(paths: Iterable[Path]) -> None:
    """Log one line that counts `paths`, which are not recordings, by their extension."""
    if not (counts := Counter(path.suffix.lower() for path in dict.fromkeys(paths))):
        return
    listed = [
        f"{count} {repr(suffix) if suffix else 'without an extension'}"
        for suffix, count in counts.most_common(_MAX_LISTED_SUFFIXES)
    ]
    listed += ["..."] * (len(counts) > _MAX_LISTED_SUFFIXES)
    message = f"skipped {format_count(counts.total(), 'file')} by type: {', '.join(listed)}"
    if unsupported := sorted(_UNSUPPORTED_TABLE_SUFFIXES.intersection(counts)):
        _log.warning("%s. If %s holds samples, save it as CSV", message, " or ".join(unsupported))
    else:
        _log.info("%s", message)


def _find_skip_reason(path: Path, suffix: str) -> str | None:
    """Return None if the table at `path` is a recording, "" if it lists files, or a warning."""
    from asd_edge.audio.tables.text_layout import check_row_count, read_text_layout
    from asd_edge.audio.tables.timing import MIN_PLAUSIBLE_RATE, find_time_axis

    if suffix not in TEXT_SUFFIXES or not os.path.isfile(path):
        return None
    try:
        layout = read_text_layout(str(path), get_file_identity(path.stat()))
        if layout.is_listing:
            return ""
        check_row_count(layout)
    except OSError:
        return None  # Reported when the file is read.
    except AudioError as error:
        return str(error)
    time_axis = find_time_axis(layout.columns)
    if time_axis and time_axis.sample_rate < MIN_PLAUSIBLE_RATE:
        return f"the table has under {MIN_PLAUSIBLE_RATE:g} rows per second"
    return None


def expand_paths(paths: Iterable[Path], skipped_files: list[Path] | None = None) -> list[Path]:
    """Return `paths` with each directory replaced by its `find_recordings`."""
    expanded = []
    for path in paths:
        recordings = find_recordings(path, skipped_files) if os.path.isdir(path) else [path]
        if not recordings:
            raise DataError(f"there are no recordings in {path}")
        expanded += recordings
    return expanded
