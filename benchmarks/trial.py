"""The field trial: train on each machine separately, and test on recordings from another time.

DATA contains trial/. Models are cached in --work-dir; empty it when the detector changes.
"""

import argparse
import logging
import os
import zlib
from collections import defaultdict
from pathlib import Path

import changes
import numpy as np
from timing import describe_hardware, format_markdown_table
from trial_cases import list_trial_runs, read_whole_windows, train_scorer

from asd_edge.audio.files import read_sample_rate
from asd_edge.evaluation.metrics import compute_auc

CHANGED_WINDOW_COUNT = 12  # Per case, divided among its runs.
CHANGES = changes.FAULTS | changes.BENIGN_CHANGES | changes.SENSOR_FAULTS


def choose_settings(recipe, run):
    """Return setting overrides. The autoencoder's defaults do not fit audio below 16 kHz."""
    sample_rate = read_sample_rate(run.learn[0])
    if recipe == "compact" or sample_rate >= 16_000:
        return {}
    return {"sample_rate": sample_rate, "fmax": sample_rate / 2}


def score_windows(scorer, windows):
    """Return (scores, flags). A window is flagged if its status is not `normal`."""
    clips = [np.asarray(window, np.float32) for window in windows]
    results = scorer.score_batch(clips, sample_rate=scorer.sample_rate)
    scores = np.array([result.score for result in results])
    return scores, np.array([result.status != "normal" for result in results])


def measure_run(run, recipe, work_dir, changed_window_count):
    """Return {metric name: the values to average} for one run."""
    scorer = train_scorer(run, work_dir / recipe / run.name, recipe, choose_settings(recipe, run))
    healthy_windows = read_whole_windows(scorer, run.healthy)
    scores, flags = score_windows(scorer, healthy_windows)
    metrics = {"healthy": list(flags)}
    if run.faulty:
        faulty_scores, faulty_flags = score_windows(scorer, read_whole_windows(scorer, run.faulty))
        metrics |= {"faulty": list(faulty_flags), "AUC": [compute_auc(scores, faulty_scores)]}
    normal_windows = healthy_windows[~flags]
    selected_count = min(changed_window_count, len(normal_windows))
    indices = np.linspace(0, len(normal_windows) - 1, selected_count).round().astype(int)
    for change_name, apply_change in CHANGES.items() if len(indices) else ():
        rng = np.random.default_rng(zlib.crc32(f"{run.name} {change_name}".encode()))
        changed = [
            apply_change(window, scorer.sample_rate, rng) for window in normal_windows[indices]
        ]
        metrics[change_name] = list(score_windows(scorer, changed)[1])
    return metrics


def measure_cases(runs, recipe, work_dir, changed_window_count):
    """Return {case: {metric name: mean in percent}}."""
    values = defaultdict(lambda: defaultdict(list))
    for run in runs:
        windows_per_run = changed_window_count // sum(other.case == run.case for other in runs)
        for metric, run_values in measure_run(run, recipe, work_dir, windows_per_run).items():
            values[run.case][metric] += run_values
    return {
        case: {metric: 100 * np.mean(samples) for metric, samples in case_values.items()}
        for case, case_values in values.items()
    }


def format_metrics_table(metrics, columns):
    rows = [
        [case, *(case_metrics.get(name) for name in columns)]
        for case, case_metrics in metrics.items()
    ]
    means = [
        np.mean([case_metrics[name] for case_metrics in metrics.values() if name in case_metrics])
        for name in columns
    ]
    formatted_rows = [
        [row[0], *("" if value is None else f"{value:.1f}" for value in row[1:])]
        for row in [*rows, ["mean", *means]]
    ]
    return format_markdown_table(["Case", *columns], formatted_rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("ASD_EDGE_DATA"))
    parser.add_argument("--recipes", nargs="+", default=["compact", "autoencoder"])
    parser.add_argument("--changed-windows", type=int, default=CHANGED_WINDOW_COUNT)
    parser.add_argument("--work-dir", type=Path, default=Path("asd-edge-work/trial"))
    arguments = parser.parse_args()
    if arguments.data is None:
        parser.error("pass --data, or set ASD_EDGE_DATA")
    logging.basicConfig(level=logging.ERROR)
    print(describe_hardware())
    for recipe in arguments.recipes:
        metrics = measure_cases(
            list_trial_runs(arguments.data), recipe, arguments.work_dir, arguments.changed_windows
        )
        columns = ["AUC", "healthy", "faulty"]
        print(f"\n{recipe}: % of windows flagged\n\n" + format_metrics_table(metrics, columns))
        for group in (changes.FAULTS, changes.BENIGN_CHANGES, changes.SENSOR_FAULTS):
            print(format_metrics_table(metrics, list(group)))
        single_recording_metrics = measure_cases(
            list_trial_runs(arguments.data, from_one=True), recipe, arguments.work_dir, 0
        )
        print(
            "From one recording\n\n" + format_metrics_table(single_recording_metrics, columns),
            flush=True,
        )


if __name__ == "__main__":
    main()
