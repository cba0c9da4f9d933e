"""Time and memory of `learn` and `check`; with --data, their results on real machines."""

import argparse
import resource
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import soxr
from interfaces import measure_command
from timing import describe_hardware, format_markdown_table
from trial_cases import list_trial_runs, train_scorer

from asd_edge import Scorer
from asd_edge.commissioning.data_validation import build_machine_reports
from asd_edge.commissioning.feature_dataset import FeatureDataset
from asd_edge.commissioning.learning import fit_model
from asd_edge.datasets.synthetic import SAMPLE_RATE, synthesize_audio
from asd_edge.model_file.encoding import encode_model

# Name: (machine count, files per machine, seconds per file, sample rate).
INPUTS = {
    "1 min": (1, 6, 10, 16_000),
    **{
        f"10 min in {seconds} s files at {khz} kHz": (1, 600 // seconds, seconds, 1000 * khz)
        for khz in (16, 48)
        for seconds in (600, 10, 2, 1)
    },
    "4 machines of 20 min": (4, 120, 10, 16_000),
}
TARGET = "10 min: under 3 s and 200 MB"


def write_synthetic_dataset(directory, machine_count, file_count, seconds, sample_rate):
    """Write synthetic pumps, with timestamps in the file names that span three days."""
    for machine in range(machine_count):
        machine_directory = directory / f"pump/id_{machine:02}"
        machine_directory.mkdir(parents=True)
        for file_index in range(file_count):
            clip_indices = range(file_index * seconds, (file_index + 1) * seconds, 10)
            clips = [
                synthesize_audio(machine_directory.name, index, min(seconds, 10))
                for index in clip_indices
            ]
            samples = np.concatenate(clips)
            day, (minute, second) = 1 + 3 * file_index // file_count, divmod(file_index, 60)
            name = f"2024-05-0{day}_12-{minute:02}-{second:02}.wav"
            soundfile.write(
                machine_directory / name,
                soxr.resample(samples, SAMPLE_RATE, sample_rate),
                sample_rate,
            )


def measure_resource_usage(directory):
    for name, dimensions in INPUTS.items():
        write_synthetic_dataset(directory / name, *dimensions)
        for command in ("learn", "check"):
            cpu_seconds_before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            seconds, megabytes = measure_command(command, "--data", ".", cwd=directory / name)
            cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_seconds_before
            yield [
                f"`{command}`, {name}",
                f"{seconds:.1f}",
                f"{cpu_seconds:.1f}",
                f"{megabytes:.0f}",
            ]


def compare_learn_with_train(data_directory, directory):
    """Yield each trial run's flag rates, for a model from `learn` and one from `train`."""
    for run in list_trial_runs(data_directory):
        dataset = FeatureDataset(run.case, {"id_00": run.learn})
        model, fit_result = fit_model(dataset)
        scorers = Scorer(encode_model(model), "cpu"), train_scorer(run, directory / run.name)
        flag_rates = [
            measure_flag_rate(scorer, paths)
            for paths in (run.healthy, run.faulty)
            for scorer in scorers
        ]
        (report,) = build_machine_reports(dataset, fit_result)
        warnings = "; ".join(warning.partition(". ")[0] for warning in report.warnings)
        yield [run.name, *flag_rates, warnings]


def measure_flag_rate(scorer, paths):
    """Return the percentage of windows in `paths` whose status is not normal, as text."""
    flags = [result.status != "normal" for path in paths for result in scorer.score_windows(path)]
    return f"{np.mean(flags):.1%}" if flags else ""


def measure_outlier_detection(data_directory):
    """Yield how often `check` reports one clip injected into a mimii16 machine's normal clips.

    Each machine is checked separately.
    """
    machines = sorted(Path(data_directory, "mimii16").glob("*/id_*"))
    outlier_selectors = {
        "Nothing": lambda _: [],
        "A fault": lambda index: sorted(machines[index].glob("abnormal/*"))[:1],
        "A peer": lambda index: sorted(machines[index ^ 1].glob("normal/*"))[:1],
        "Another type": lambda index: sorted(machines[index - 4].glob("normal/*"))[:1],
    }
    for name, select_outliers in outlier_selectors.items():
        true_positives = false_positives = 0
        for index, machine in enumerate(machines):
            normal_paths, injected_paths = sorted(machine.glob("normal/*")), select_outliers(index)
            paths = normal_paths[:5] + injected_paths + normal_paths[5:]
            (report,) = build_machine_reports(FeatureDataset("any", {"id_00": paths}))
            detected_count = len(set(map(str, injected_paths)) & set(report.outlier_files))
            true_positives += detected_count
            false_positives += len(report.outlier_files) - detected_count
        yield [
            name,
            f"{true_positives} of {len(machines)}" if injected_paths else "",
            false_positives,
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the directory that contains trial/ and mimii16/")
    data_directory = parser.parse_args().data
    with tempfile.TemporaryDirectory() as directory:
        if data_directory is None:
            print(f"{describe_hardware()}. Synthetic audio. Target for `learn` on {TARGET}.\n")
            rows = measure_resource_usage(Path(directory))
            print(format_markdown_table(["Command", "s", "CPU s", "MB"], rows))
            return
        header = ["Injected clip", "Reported", "Normal clips reported"]
        print(format_markdown_table(header, measure_outlier_detection(data_directory)), flush=True)
        header = ["Run", "Healthy: learn", "train", "Faulty: learn", "train", "Warnings"]
        rows = compare_learn_with_train(data_directory, Path(directory))
        print(format_markdown_table(header, rows))


if __name__ == "__main__":
    main()
