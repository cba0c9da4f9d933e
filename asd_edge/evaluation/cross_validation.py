"""Cross-validation of a recipe through its exported models: train, export, then `Scorer`."""

import logging
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from asd_edge.audio.tables.options import NO_TABLE_OPTIONS, TableOptions
from asd_edge.datasets.layouts import list_machine_types, scan
from asd_edge.errors import ConfigError
from asd_edge.evaluation.folds import DEFAULT_FOLDS, Fold, split_folds
from asd_edge.evaluation.scored_clips import ScoredClip, score_clips
from asd_edge.evaluation.summary import Summary, summarise
from asd_edge.names import match_name
from asd_edge.runtime.scorer import Scorer

_log = logging.getLogger(__name__)


def cross_validate(
    data: str | os.PathLike[str],
    machine_type: str | None = None,
    recipe: str | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    folds: int = DEFAULT_FOLDS,
    only: Sequence[int] = (),
    **options: Any,
) -> Summary:
    """Cross-validate a recipe on labelled recordings.

    Args:
        data: The directory of recordings.
        machine_type: The type to evaluate. None evaluates every type in `data`.
        recipe: The recipe's name. None selects `compact`.
        settings: Overrides of the recipe's default settings.
        folds: The number of folds.
        only: The indices of the folds to run. If empty, every fold runs.
        **options: Keyword arguments of `run_fold`.

    Returns:
        The metrics of the test clips of all folds that ran.
    """
    if invalid_folds := sorted(set(only) - set(range(folds))):
        raise ConfigError(f"there is no fold {invalid_folds[0]}; they run from 0 to {folds - 1}")
    clips = scan(Path(data), machine_type, options.get("table", NO_TABLE_OPTIONS))
    if unlabelled_count := sum(clip.label is None for clip in clips):
        _log.warning("skipping %d test clips that have no label", unlabelled_count)
    rows = []
    for fold in split_folds(clips, folds):
        if not only or fold.index in only:
            _log.info("fold %d of 0 to %d", fold.index, folds - 1)
            with tempfile.TemporaryDirectory(prefix="asd-edge-") as work_dir:
                rows += run_fold(
                    data, fold, machine_type, recipe, settings, work_dir=Path(work_dir), **options
                )
    return summarise(rows)


def run_fold(
    data: str | os.PathLike[str],
    fold: Fold,
    machine_type: str | None = None,
    recipe: str | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    work_dir: Path,
    device: str | None = None,
    engine: str = "cpu",
    table: TableOptions = NO_TABLE_OPTIONS,
    **export_options: Any,
) -> list[ScoredClip]:
    """Train on `fold.train`, export each machine type, and return the scores of `fold.test`.

    `data`, `machine_type`, `recipe`, `settings`, `work_dir` and `device` are passed to `train`,
    `export_options` to `export`, `engine` to `Scorer`, and `table` to both `train` and `Scorer`.
    """
    # Imported here, so that a gateway can evaluate its model without torch.
    from asd_edge.export import export
    from asd_edge.training import train

    checkpoints = train(
        data,
        machine_type,
        recipe,
        settings,
        work_dir=work_dir,
        device=device,
        clips=fold.train,
        table=table,
    )
    rows = []
    for type_name in list_machine_types(fold.test):
        clips = [clip for clip in fold.test if clip.machine_type == type_name]
        if type_name in checkpoints:
            output_path = checkpoints[type_name].with_suffix(".onnx")
            model_path = export(type_name, recipe, output_path, work_dir=work_dir, **export_options)
            scorer = Scorer(model_path, engine, threads=1, table=table)
            rows += score_clips(scorer, clips, fold.index)
        elif machine_type is None or match_name(machine_type, [type_name]):
            message = f"{type_name} has no normal clips to train on"
            rows += [ScoredClip.from_failure(clip, fold.index, message) for clip in clips]
    return rows
