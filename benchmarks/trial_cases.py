"""The field trial's machines, each with training and test recordings from different times."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from asd_edge import Scorer
from asd_edge.audio.windows import read_windows
from asd_edge.datasets.layouts import Clip


@dataclass(frozen=True)
class Run:
    """One train/test split of a machine's recordings. Each list is in chronological order."""

    case: str
    name: str
    learn: list[Path]
    healthy: list[Path]
    faulty: list[Path]


def list_trial_runs(data_directory, from_one=False):
    """Return the runs in `data_directory`/trial.

    A machine with no learn/ directory gives one run per healthy recording. That recording is the
    only healthy test recording or, with `from_one`, the only training recording. `from_one` omits
    the machines that have learn/.
    """
    runs = []
    for directory in sorted(
        path.parent for path in Path(data_directory, "trial").glob("*/healthy")
    ):
        case = directory.name
        learn, healthy, faulty = (
            sorted((directory / split).glob("*.flac")) for split in ("learn", "healthy", "faulty")
        )
        if learn:
            runs += [] if from_one else [Run(case, case, learn, healthy, faulty)]
            continue
        for path in healthy:
            other_paths = [other for other in healthy if other != path]
            if from_one:
                runs.append(Run(case, f"{case}-from-{path.stem}", [path], other_paths, faulty))
            else:
                runs.append(Run(case, f"{case}-without-{path.stem}", other_paths, [path], faulty))
    return runs


def train_scorers(data_directory, clips, directory, recipe=None, settings=None):
    """Return {machine type: Scorer} trained on `clips`, reusing the models in `directory`."""
    paths = {clip.machine_type: directory / f"{clip.machine_type}.onnx" for clip in clips}
    if not all(path.exists() for path in paths.values()):
        from asd_edge.export import export
        from asd_edge.training import train

        train(data_directory, None, recipe, settings, work_dir=directory, device="cpu", clips=clips)
        for name, path in paths.items():
            export(name, out=path, work_dir=directory)
    return {name: Scorer(path, "cpu", threads=1) for name, path in paths.items()}


def train_scorer(run, directory, recipe=None, settings=None):
    clips = [Clip(path, run.case, "id_00", "normal") for path in run.learn]
    return train_scorers(run.learn[0].parent, clips, directory, recipe, settings)[run.case]


def read_whole_windows(scorer, paths):
    """Return the non-overlapping windows of `paths`, with shape (windows, samples)."""
    window_samples = scorer.model.spec.window_samples
    return np.array(
        [
            window
            for path in paths
            for start, window in read_windows(path, None, scorer.audio_format, window_samples)
            if start % window_samples == 0
        ]
    )
