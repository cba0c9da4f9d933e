"""Fitting each machine's reference and threshold to the features of the exported graph."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from asd_edge.calibration.methods.base import FitMethod, FitResult
from asd_edge.calibration.speed_groups import check_speeds_are_complete
from asd_edge.calibration.training_windows import (
    MAX_TRAINING_WINDOWS,
    TrainingWindows,
    sample_evenly,
)
from asd_edge.calibration.window_filter import (
    FeatureExtractor,
    Window,
    assign_window_indices,
    check_min_duration,
)
from asd_edge.datasets.speeds import find_speeds
from asd_edge.errors import DataError
from asd_edge.limits import MIN_NORMAL_WINDOWS
from asd_edge.model_file.model import ModelSpec
from asd_edge.parallel import map_prefetched
from asd_edge.training.corpus import Corpus, Piece
from asd_edge.training.progress import Progress
from asd_edge.training.recipes.base import BaseRecipe

Key = TypeVar("Key")
# In addition to the held-out pieces. The mean is stable by this count, and extraction is slow with
# a large network.
_MAX_TRAINED_PIECES = 200
_log = logging.getLogger(__name__)


def list_exportable_machines(corpus: Corpus, machine_type: str) -> list[int]:
    """Return the indices of the machines of `machine_type` with enough audio for a threshold."""
    return _drop_insufficient_machines(
        corpus.machines_of(machine_type), corpus.find_insufficient_data(machine_type)
    )


def fit_machines(
    recipe: BaseRecipe[Any], machines: list[int], method: FitMethod[Any, Any]
) -> FitResult:
    """Return the result of fitting `method` to the corpus machines with indices `machines`."""
    corpus = recipe.corpus
    pieces_by_machine = {
        machine: _select_calibration_pieces(corpus.pieces_of(machine)) for machine in machines
    }
    if auxiliary_count := method.count_auxiliary_windows(sum(map(len, pieces_by_machine.values()))):
        pieces_by_machine |= _select_auxiliary_pieces(corpus, method.spec, auxiliary_count)
    windows_by_machine = _extract_training_windows(recipe, pieces_by_machine, method)
    windows_by_id = {
        corpus.machines[machine][1]: windows_by_machine.pop(machine) for machine in machines
    }
    auxiliary_machines = [
        training_windows
        for training_windows in windows_by_machine.values()
        if len(training_windows.windows) >= MIN_NORMAL_WINDOWS
    ]
    errors = {}
    # Checked again, since duplicate windows are known only after extraction.
    for machine_id, training_windows in windows_by_id.items():
        window_count = (
            len(set(training_windows.window_indices))
            if any(window.is_held_out for window in training_windows.windows)
            else 0
        )
        try:
            check_min_duration(machine_id, window_count, method.spec.window_seconds)
        except DataError as error:
            errors[machine_id] = error
    machine_ids = _drop_insufficient_machines(windows_by_id, errors)
    return method.fit({key: windows_by_id[key] for key in machine_ids}, auxiliary_machines)


def _drop_insufficient_machines(
    machines: Iterable[Key], errors: Mapping[Key, DataError]
) -> list[Key]:
    """Return the `machines` not in `errors`, and log the others. Raise if none remains."""
    remaining = [machine for machine in machines if machine not in errors]
    if not remaining:
        raise next(iter(errors.values()))
    for error in errors.values():
        _log.warning("%s. It is left out of the model", error)
    return remaining


def _select_calibration_pieces(pieces: list[Piece]) -> list[Piece]:
    """Return every held-out piece, and an evenly spaced sample of the other `pieces`."""
    if not any(piece.held_out for piece in pieces):
        return sample_evenly(pieces, MAX_TRAINING_WINDOWS)
    trained = set(
        sample_evenly([piece for piece in pieces if not piece.held_out], _MAX_TRAINED_PIECES)
    )
    return [piece for piece in pieces if piece.held_out or piece in trained]


def _select_auxiliary_pieces(
    corpus: Corpus, spec: ModelSpec, max_pieces: int
) -> dict[int, list[Piece]]:
    """Return up to `max_pieces` of each machine of another type with the same window length."""
    auxiliary_pieces = {}
    for machine, (machine_type, _) in enumerate(corpus.machines):
        pieces = corpus.pieces_of(machine)
        has_same_window = corpus.window_samples[machine_type] == spec.window_samples
        if (
            machine_type != spec.machine_type
            and has_same_window
            and len(pieces) >= MIN_NORMAL_WINDOWS
        ):
            auxiliary_pieces[machine] = sample_evenly(pieces, max_pieces)
    return auxiliary_pieces


def _extract_training_windows(
    recipe: BaseRecipe[Any], pieces_by_machine: dict[int, list[Piece]], method: FitMethod[Any, Any]
) -> dict[int, TrainingWindows[Any]]:
    """Return each machine's window features. Raise DataError if a recording's level changed."""
    corpus = recipe.corpus
    extractor = FeatureExtractor(
        corpus.audio_format, method.spec.window_samples, method.extract_features
    )

    names = list({piece.path for pieces in pieces_by_machine.values() for piece in pieces})
    speeds = dict(zip(names, find_speeds([corpus.root / name for name in names]), strict=True))
    if method.spec.speed_column is None and any(speed is not None for speed in speeds.values()):
        _log.warning("the recipe %s ignores the recordings' speeds; compact uses them", recipe.name)

    def extract_piece(piece: Piece) -> list[Window[Any]]:
        windows = [
            extractor.extract_window(piece.path, piece.start + offset, samples, speeds[piece.path])
            for offset, samples in corpus.windows(piece)
        ]
        if not abs(windows[0].signal.level_db - piece.level_db) < 0.1:
            raise DataError(f"{corpus.root / piece.path} has changed since training; train again")
        return windows

    progress = Progress("calibrating", sum(map(len, pieces_by_machine.values())))
    windows_by_machine = {}
    for machine, pieces in pieces_by_machine.items():
        check_speeds_are_complete({piece.path: speeds[piece.path] for piece in pieces})
        has_held_out, windows = any(piece.held_out for piece in pieces), []
        for piece, piece_windows in zip(pieces, map_prefetched(extract_piece, pieces), strict=True):
            windows += [
                replace(window, is_held_out=piece.held_out or not has_held_out)
                for window in piece_windows
            ]
            progress.advance()
        windows_by_machine[machine] = TrainingWindows.from_windows(
            assign_window_indices(windows), recipe.fixed_reference(machine)
        )
    return windows_by_machine
