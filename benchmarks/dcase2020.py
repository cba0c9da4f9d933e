"""Train every recipe on DCASE 2020 Task 2, and print its AUC and pAUC beside the papers' tables.

    asd-edge download dcase2020
    python benchmarks/dcase2020.py dcase2020

Other data works too: a dataset with no test split is cross-validated, and one that is too small to
calibrate a threshold is only trained on. Checkpoints are cached in --out, so a run can resume.
"""

import logging
import sys
from pathlib import Path
from statistics import fmean
from typing import Any

import click

from asd_edge import AsdEdgeError
from asd_edge.cli import options
from asd_edge.cli.output import print_table
from asd_edge.datasets.layouts import Clip, list_machine_types, scan
from asd_edge.errors import DataError
from asd_edge.evaluation import Fold, ScoredClip, dcase_files, run_fold, split_folds, summarise
from asd_edge.evaluation.grouping import group_by
from asd_edge.names import escape_file_stem
from asd_edge.training import train
from asd_edge.training.recipes import RECIPES

MACHINE_TYPES = ("ToyCar", "ToyConveyor", "fan", "pump", "slider", "valve")
# AUC, then pAUC, in percent and in the order of MACHINE_TYPES.
PUBLISHED_RESULTS = {
    "development": {
        "Lopez et al., Table 2": (
            (95.73, 74.17, 88.23, 93.21, 99.97, 99.89),
            (90.32, 65.86, 80.57, 86.19, 99.82, 99.41),
        ),
        "Chen et al., Table 2": (
            (81.62, 77.59, 69.56, 74.53, 90.32, 81.17),
            (66.97, 62.50, 51.40, 59.72, 72.09, 53.65),
        ),
        "baseline (Lopez, Table 3)": (
            (78.77, 72.53, 65.83, 72.89, 84.76, 66.29),
            (67.58, 60.43, 52.45, 59.99, 66.53, 50.98),
        ),
    },
    "evaluation": {
        "Lopez et al., Table 4": (
            (86.59, 71.21, 93.03, 93.98, 98.88, 96.80),
            (81.85, 61.41, 90.67, 90.72, 95.38, 90.61),
        ),
    },
}
# Below this many training clips per machine, the data is a subset of the challenge's.
MIN_FULL_SIZE_CLIP_COUNT = 500

AucsByType = dict[str, tuple[float, float]]


@click.command(help=__doc__.partition("\n")[0])
@click.argument("data", type=options.DIRECTORY)
@click.option("--recipe", "recipes", type=click.Choice(list(RECIPES)), multiple=True)
@options.epochs
@options.seed
@options.config
@click.option("--device", help="cpu, cuda or cuda:N. Default: a GPU if available.")
@options.engine
@click.option("--out", type=options.PATH, default="asd-edge-work/dcase2020", show_default=True)
def main(
    data: Path,
    recipes: tuple[str, ...],
    config: Path | None,
    device: str | None,
    engine: str,
    out: Path,
    **flags: object,
) -> None:
    logger = logging.getLogger("asd_edge")
    logger.addHandler(logging.StreamHandler(sys.stderr))
    logger.setLevel(logging.INFO)
    try:
        settings, datasets = options.merge_settings(config, **flags), find_datasets(data)
    except AsdEdgeError as error:
        raise click.ClickException(str(error)) from error
    has_failed = False
    for name, clips in datasets.items():
        protocol, folds = choose_protocol(clips)
        results, notes = {}, []
        for recipe in recipes or RECIPES:
            training_options = {"recipe": recipe, "settings": settings, "device": device}
            try:
                output_directory = out / escape_file_stem(name) / recipe
                rows = run_recipe(data, clips, folds, output_directory, engine, training_options)
            except AsdEdgeError as error:
                # Continue with the other recipes. A DataError is reported, but is not a failure.
                notes.append(f"{recipe}: {error}")
                has_failed |= not isinstance(error, DataError)
                continue
            results[recipe] = rows
            notes += list_warnings(recipe, rows)
        click.echo(f"\n{name}: {protocol}; settings: {settings or 'recipe defaults'}")
        print_tables(results, is_full_size(clips))
        click.echo("\n".join(notes))
    sys.exit(1 if has_failed else 0)


def find_datasets(data: Path) -> dict[str, list[Clip]]:
    """Return {name: clips}: one dataset, or one per subdirectory if `data` contains several."""
    clips, root_name = scan(data), data.resolve().name

    def get_dataset_name(clip: Clip) -> str:
        top_directory, *lower_parts = clip.path.relative_to(data).parts
        is_dataset_directory = clip.machine_type in lower_parts and not top_directory.startswith(
            ("dev_", "eval_")
        )
        return top_directory if is_dataset_directory else root_name

    datasets = group_by(clips, get_dataset_name)
    datasets = {
        name: group
        for name, group in datasets.items()
        if any(clip.label != "normal" for clip in group)
    }
    if not datasets:
        raise DataError(f"{data} has neither anomalous nor unlabelled clips")
    return datasets


def choose_protocol(clips: list[Clip]) -> tuple[str, list[Fold]]:
    """Return the name and the folds of the evaluation protocol that `clips` support."""
    training = [clip for clip in clips if clip.is_trainable]
    test = [clip for clip in clips if not clip.is_trainable]
    if training and any(clip.label != "anomalous" for clip in test):
        return "the dataset's train/test split", [Fold(0, training, test)]
    try:
        return "cross-validation (no train/test split)", split_folds(clips)
    except DataError as error:
        return f"training only ({error})", []


def run_recipe(
    data: Path,
    clips: list[Clip],
    folds: list[Fold],
    output_directory: Path,
    engine: str,
    training_options: dict[str, Any],
) -> list[ScoredClip]:
    if not folds:
        train(data, work_dir=output_directory, clips=clips, **training_options)
    rows = []
    for fold in folds:
        work_dir = output_directory / f"fold-{fold.index}"
        rows += run_fold(data, fold, work_dir=work_dir, engine=engine, **training_options)
    if len(folds) == 1:
        for subset, group in group_by(rows, get_subset_name).items():
            dcase_files.write_files(group, output_directory / subset)
    return rows


def get_subset_name(row: ScoredClip) -> str:
    """Return the DCASE subset of `row`. Only evaluation file names start with the ID."""
    return "evaluation" if row.clip and row.clip.path.name.startswith("id_") else "development"


def is_full_size(clips: list[Clip]) -> bool:
    machines = group_by((clip for clip in clips if clip.is_trainable), lambda clip: clip.machine)
    is_2020 = list_machine_types(clips) == list(MACHINE_TYPES)
    return is_2020 and min(map(len, machines.values()), default=0) >= MIN_FULL_SIZE_CLIP_COUNT


def list_warnings(recipe: str, rows: list[ScoredClip]) -> list[str]:
    if not rows:
        return [f"{recipe}: trained; there is too little audio for a threshold or an AUC"]
    warnings = []
    if unscored_clips := {row.clip for row in rows if not row.has_verdict}:
        warnings.append(f"{recipe}: {len(unscored_clips)} clips got no verdict, and are excluded")
    if any(row.label for row in rows) and summarise(rows).pauc_is_inflated:
        warnings.append(f"{recipe}: pAUC is inflated, since there are too few normal clips")
    return warnings


def compute_aucs_by_type(rows: list[ScoredClip]) -> AucsByType:
    labelled = group_by((row for row in rows if row.label), lambda row: row.clip.machine_type)
    means = {machine_type: summarise(group).mean for machine_type, group in labelled.items()}
    return {
        machine_type: (100 * metrics.auc, 100 * metrics.pauc)
        for machine_type, metrics in means.items()
        if metrics.auc is not None
    }


def print_tables(results: dict[str, list[ScoredClip]], is_comparable: bool) -> None:
    for subset, papers in PUBLISHED_RESULTS.items():
        measured = {
            recipe: compute_aucs_by_type([row for row in rows if get_subset_name(row) == subset])
            for recipe, rows in results.items()
        }
        machine_types = sorted(
            {machine_type for aucs_by_type in measured.values() for machine_type in aucs_by_type}
        )
        if not machine_types:
            continue
        published = {
            name: dict(zip(MACHINE_TYPES, zip(aucs, paucs, strict=True), strict=True))
            for name, (aucs, paucs) in papers.items()
        }
        table = [
            [name, *format_auc_cells(aucs_by_type, machine_types)]
            for name, aucs_by_type in (measured | published).items()
        ]
        print_table(["AUC / pAUC", *machine_types, "mean"], table)
        click.echo(
            f"The papers' rows are of DCASE 2020's {subset} set."
            + ("" if is_comparable else " This data differs, so they cannot be compared.")
        )


def format_auc_cells(aucs_by_type: AucsByType, machine_types: list[str]) -> list[str | None]:
    pairs = [aucs_by_type.get(machine_type) for machine_type in machine_types]
    mean = tuple(map(fmean, zip(*pairs, strict=True))) if all(pairs) else None
    return [pair and f"{pair[0]:.1f} / {pair[1]:.1f}" for pair in [*pairs, mean]]


if __name__ == "__main__":
    main()
