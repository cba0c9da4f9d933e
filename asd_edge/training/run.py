"""`train`: from a directory of recordings to a checkpoint for each machine type."""

import logging
import os
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from asd_edge.audio.tables.options import NO_TABLE_OPTIONS, TableOptions
from asd_edge.datasets.layouts import Clip, scan, select_training_clips
from asd_edge.errors import DataError, ModelError
from asd_edge.storage import acquire_write_lock
from asd_edge.training.checkpoint import Checkpoint, RunState, load_checkpoint, save_checkpoint
from asd_edge.training.corpus import Corpus
from asd_edge.training.corpus_building import build_corpus
from asd_edge.training.distributed import Process, join_process_group
from asd_edge.training.loop import run_training_loop
from asd_edge.training.recipes import find_recipe, resolve_settings
from asd_edge.training.recipes.base import BaseRecipe, Recipe
from asd_edge.training.settings import BaseSettings, Settings
from asd_edge.workspace import DEFAULT_WORK_DIRECTORY, Workspace

_log = logging.getLogger(__name__)


def train(
    data: str | os.PathLike[str],
    machine_type: str | None = None,
    recipe: str | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    work_dir: str | os.PathLike[str] = DEFAULT_WORK_DIRECTORY,
    device: str | None = None,
    restart: bool = False,
    clips: list[Clip] | None = None,
    table: TableOptions = NO_TABLE_OPTIONS,
    full_scale: float | None = None,
) -> dict[str, Path]:
    """Train a recipe on normal recordings. An interrupted run with equal inputs is resumed.

    Args:
        data: The directory of recordings.
        machine_type: The type to train for. None trains for every type in `data`.
        recipe: The recipe's name. None selects `compact`.
        settings: Overrides of the recipe's default settings.
        work_dir: The directory for checkpoints.
        device: `cpu`, `cuda` or `cuda:N`. None selects a GPU if there is one.
        restart: Start from epoch 0, even if a run of these settings and recordings can be resumed.
        clips: The clips to use, instead of all those under `data`.
        table: The sample rate and column of CSV, MAT, NPY and TDMS files.
        full_scale: The sample value at which the model reports `clipped`. None selects 1 for
            integer PCM, and for floats a value that leaves headroom for a fault.

    Returns:
        The checkpoint path of each machine type.
    """
    recipe_class, root, workspace = find_recipe(recipe), Path(data), Workspace(Path(work_dir))
    if ignored_keys := sorted(recipe_class.ignored_settings.intersection(settings or {})):
        _log.warning(
            "these settings have no effect on the recipe %s: %s",
            recipe_class.name,
            ", ".join(ignored_keys),
        )
    all_clips = scan(root, machine_type, table) if clips is None else clips
    normal_clips, machine_types = select_training_clips(root, all_clips, machine_type)

    types_by_run: dict[tuple[BaseSettings, str | None], list[str]] = {}
    for type_name in machine_types:
        paths = [clip.path for clip in normal_clips if clip.machine_type == type_name]
        run_settings = resolve_settings(recipe_class, type_name, settings or {}, paths, table)
        types_by_run.setdefault(
            (
                run_settings,
                None if recipe_class.learns_from_other_types(run_settings) else type_name,
            ),
            [],
        ).append(type_name)
    with join_process_group(device) as process:
        gpus = [process.device] if process.device.type == "cuda" else []
        for (run_settings, only_type), served_types in types_by_run.items():
            corpus = build_corpus(
                root,
                [clip for clip in normal_clips if only_type in (None, clip.machine_type)],
                run_settings,
                table,
                full_scale,
            )
            _check_corpus(corpus, served_types, recipe_class.needs_a_threshold)
            with torch.random.fork_rng(gpus):
                if isinstance(run_settings, Settings):
                    torch.manual_seed(run_settings.seed)
                _train_recipe(
                    recipe_class(run_settings, corpus, served_types[0]),
                    served_types,
                    workspace,
                    process,
                    restart,
                )
    return {
        type_name: workspace.get_checkpoint_path(type_name, recipe_class.name)
        for type_name in machine_types
    }


def _train_recipe(
    recipe: BaseRecipe[Any],
    served_types: list[str],
    workspace: Workspace,
    process: Process,
    restart: bool,
) -> None:
    """Train `recipe` under a write lock, and save its checkpoint for each of `served_types`."""
    unfinished_path = workspace.get_unfinished_path(served_types[0], recipe.name)
    checkpoint_paths = [
        workspace.get_checkpoint_path(type_name, recipe.name) for type_name in served_types
    ]
    with (
        acquire_write_lock(unfinished_path, timeout_seconds=0)
        if process.is_leader
        else nullcontext()
    ):
        checkpoint = Checkpoint(recipe, RunState())
        if isinstance(recipe, Recipe):
            if not restart:
                checkpoint.state = _resume_run(recipe, [unfinished_path, checkpoint_paths[0]])
            # Every process reads the old checkpoint before the leader overwrites it.
            process.wait_for_all_ranks()
            type_names = ", ".join(served_types)
            _log.info("training %s for %s on %s", recipe.name, type_names, process.device)
            run_training_loop(
                recipe,
                checkpoint.state,
                process,
                lambda: save_checkpoint(unfinished_path, checkpoint) if process.is_leader else None,
            )
        if not process.is_leader:
            return
        for type_name, path in zip(served_types, checkpoint_paths, strict=True):
            with acquire_write_lock(path):
                save_checkpoint(path, checkpoint)
                workspace.record_training(type_name, recipe.name)
        unfinished_path.unlink(missing_ok=True)
    if (state := checkpoint.state).loss is not None:
        _log.info("finished after %d epochs at a loss of %.4g", state.epochs_done, state.loss)


def _resume_run(recipe: Recipe[Any], candidate_paths: list[Path]) -> RunState:
    """Load the first compatible checkpoint's weights into `recipe`, and return its state.

    A checkpoint is compatible if it has the same audio and settings; an extendable recipe may
    differ in `epochs`. If none is, return the initial state.
    """
    for path in filter(Path.exists, candidate_paths):
        try:
            stored = load_checkpoint(path, recipe.machine_type)
        except ModelError as error:
            raise ModelError(f"{error}. To replace it, train with --restart") from error
        settings = stored.recipe.settings
        if recipe.extendable and stored.state.epochs_done <= recipe.epochs:
            settings = replace(settings, epochs=recipe.settings.epochs)
        if stored.recipe.corpus.has_same_audio(recipe.corpus) and settings == recipe.settings:
            _log.info("resuming %s after epoch %d", path, stored.state.epochs_done)
            recipe.network.load_state_dict(stored.recipe.network.state_dict())
            return stored.state
    return RunState()


def _check_corpus(corpus: Corpus, served_types: list[str], needs_a_threshold: bool) -> None:
    """Warn, before training, of each machine with too little audio for a threshold.

    Raise DataError if a type has no usable audio, or if `needs_a_threshold` and none of its
    machines has enough.
    """
    for machine_type in served_types:
        if machine_type not in corpus.types:
            raise DataError(f"none of the recordings of {machine_type} is usable")
        errors = list(corpus.find_insufficient_data(machine_type).values())
        if needs_a_threshold and len(errors) == len(corpus.machines_of(machine_type)):
            raise errors[0]
        for error in errors:
            _log.warning("%s. It will be trained on, but not exported", error)
