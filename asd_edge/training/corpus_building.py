"""Building a corpus from the usable windows of the recordings, in one pass."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from asd_edge.audio.samples import Floats
from asd_edge.audio.tables.options import NO_TABLE_OPTIONS, TableOptions
from asd_edge.calibration.channels import has_three_axes
from asd_edge.calibration.full_scale import choose_full_scale
from asd_edge.calibration.sample_rate import accept_source_rate, find_source_rate
from asd_edge.calibration.window_filter import (
    FeatureExtractor,
    RecordingWindows,
    Rejection,
    Window,
    WindowMeasurement,
    filter_windows,
    log_rejections,
)
from asd_edge.calibration.window_length import choose_window_samples
from asd_edge.datasets.layouts import Clip
from asd_edge.datasets.speeds import find_speeds
from asd_edge.model_file.layout import SignalBounds, SignalLevels
from asd_edge.models.signal_meter import SignalMeter
from asd_edge.models.status_rules import DEGRADED_SIGNAL_RULES, NO_SIGNAL_RULES, StatusRules
from asd_edge.parallel import map_prefetched
from asd_edge.runtime.results import decode_status
from asd_edge.text import format_count
from asd_edge.training.corpus import Corpus, Piece
from asd_edge.training.progress import Progress
from asd_edge.training.settings import BaseSettings

_MAX_HELD_OUT_PIECES = 200
_MAX_HELD_OUT_BLOCK_LENGTH = 25
_SIGNAL_RULES = StatusRules([*NO_SIGNAL_RULES, *DEGRADED_SIGNAL_RULES], SignalBounds._fields)
_log = logging.getLogger(__name__)


def build_corpus(
    root: Path,
    clips: list[Clip],
    settings: BaseSettings,
    table: TableOptions = NO_TABLE_OPTIONS,
    full_scale: float | None = None,
) -> Corpus:
    """Return the corpus of the usable windows of `clips`, and log the rejected windows."""
    paths: dict[str, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for clip in clips:
        paths[clip.machine_type][clip.machine_id].append(clip.path)
    files = [clip.path for clip in clips]
    audio_format = accept_source_rate(
        settings.audio_format, find_source_rate(files, table)
    ).with_table(table)
    if has_three_axes(files, table):
        message = "only channel %d of 3 is used; `asd-edge learn` fits every axis of a sensor"
        _log.warning(message, settings.channel)
    full_scale = choose_full_scale(files, audio_format, full_scale)
    measure = partial(_measure_window, SignalMeter(settings), full_scale)
    progress = Progress("reading", len(clips))

    machines: list[tuple[str, str]] = []
    window_samples: dict[str, int] = {}
    pieces: list[Piece] = []
    rejections: list[Rejection] = []
    for machine_type, paths_by_id in sorted(paths.items()):
        window_length = choose_window_samples(
            paths_by_id.values(), audio_format, settings.window_seconds
        )
        extractor = FeatureExtractor(audio_format, window_length, measure)
        usable, type_rejections = filter_windows(
            _extract_recordings(extractor, paths_by_id, progress)
        )
        rejections += type_rejections
        for machine_id, windows in sorted(usable.items()):
            pieces += _build_pieces(
                root, len(machines), windows, window_length, settings.held_out_share
            )
            machines.append((machine_type, machine_id))
            window_samples[machine_type] = window_length
    log_rejections(rejections)
    _log.info(
        "%d windows of normal sound from %s", len(pieces), format_count(len(machines), "machine")
    )
    return Corpus(root.resolve(), audio_format, machines, window_samples, pieces, full_scale)


def _measure_window(
    signal_meter: SignalMeter, full_scale: float, samples: Floats
) -> WindowMeasurement[None]:
    """Return the signal levels and rejection reason that the graph would give for `samples`."""
    measures = signal_meter(torch.from_numpy(samples)[None] / full_scale)
    signal = SignalLevels(*(getattr(measures, name).item() for name in SignalLevels._fields))
    status_code = _SIGNAL_RULES(measures._asdict(), torch.tensor([SignalBounds()]).float())
    _, rejection_reason = decode_status(status_code.item(), signal.level_db, measures.peak.item())
    return WindowMeasurement(signal, rejection_reason, None)


def _extract_recordings(
    extractor: FeatureExtractor[None], paths_by_id: dict[str, list[Path]], progress: Progress
) -> dict[str, list[RecordingWindows[None]]]:
    files = [
        (machine_id, path)
        for machine_id, machine_paths in paths_by_id.items()
        for path in machine_paths
    ]
    paths = [path for _, path in files]
    extracted = map_prefetched(
        lambda job: extractor.extract_recording(str(job[0]), job[0], speed=job[1]),
        zip(paths, find_speeds(paths), strict=True),
    )
    recordings = defaultdict(list)
    for (machine_id, _), recording in zip(files, extracted, strict=True):
        recordings[machine_id].append(recording)
        progress.advance()
    return recordings


def _build_pieces(
    root: Path,
    machine: int,
    windows: list[Window[None]],
    window_length: int,
    held_out_fraction: float,
) -> Iterator[Piece]:
    """Return the pieces of one machine's `windows`, each tail merged into the preceding piece."""
    pieces: list[Piece] = []
    for window in windows:
        if window.is_tail:
            pieces[-1] = replace(pieces[-1], length=window.start + window_length - pieces[-1].start)
        else:
            path = Path(window.recording).relative_to(root).as_posix()
            pieces.append(
                Piece(path, machine, window.start, window_length, round(window.signal.level_db, 2))
            )
    held_out_indices = _choose_held_out_indices(len(pieces), held_out_fraction)
    return (
        replace(piece, held_out=index in held_out_indices) for index, piece in enumerate(pieces)
    )


def _choose_held_out_indices(piece_count: int, fraction: float) -> set[int]:
    """Return the indices of about `fraction` of `piece_count` pieces, in evenly spaced blocks.

    The blocks are contiguous because consecutive clips are strongly correlated.
    """
    held_out_count = (
        min(max(2, round(piece_count * fraction)), _MAX_HELD_OUT_PIECES)
        if piece_count >= 4 and fraction
        else 0
    )
    block_count = math.ceil(held_out_count / _MAX_HELD_OUT_BLOCK_LENGTH)
    block_ends = [piece_count * (block + 1) // block_count for block in range(block_count)]
    return {
        end - 1 - offset for end in block_ends for offset in range(held_out_count // block_count)
    }
