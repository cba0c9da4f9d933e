"""Leave each inner speed out of learning, and count the flags of its healthy and faulty clips."""

import argparse
import logging
import os
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path
from unittest import mock

import numpy as np
import soundfile
from timing import format_markdown_table

from asd_edge import Scorer, learn, limits
from asd_edge.datasets.speeds import find_speeds
from asd_edge.gateway.explanation import explain

MAIN_CASES = ("bearing_rig", "motor_1", "motor_3")
# Its healthy clips last 20 s in all, which `learn` refuses as too little.
SHORT_CASE, SHORT_CASE_SECONDS = "fault_rig", 16


def list_clips(case_directory):
    """Return (path, label, speed) for each clip. A faulty clip's label is its fault."""
    paths = sorted(case_directory.glob("*/*.flac"))
    labels = ["healthy" if p.parent.name == "healthy" else p.stem.split("_")[0] for p in paths]
    return list(zip(paths, labels, find_speeds(paths), strict=True))


def learn_scorer(clips, has_speeds):
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name, "data")
        directory.mkdir()
        for path, _, _ in clips:
            shutil.copyfile(path, directory / path.name)
        if has_speeds:
            rows = [f"{path.name},{speed}\n" for path, _, speed in clips]
            (directory / "speeds.csv").write_text("".join(["file,speed\n", *rows]))
        (model_path,) = learn(directory, "motor", Path(name, "motor.onnx")).values()
        return Scorer(model_path.read_bytes(), "cpu", threads=1)


def flag_clips(scorer, clips):
    """Return each clip's label, and whether its status is other than `normal`."""
    results = scorer.score_batch([clip[0] for clip in clips], speed=[clip[2] for clip in clips])
    return [(clip[1], r.status != "normal") for clip, r in zip(clips, results, strict=True)]


def flag_at_healthy_level(scorer, clips):
    """Scale each faulty clip to the RMS of the healthy ones, so that loudness cannot reveal it."""
    audio = [(label, speed, *soundfile.read(path)) for path, label, speed in clips]
    rms = np.mean([samples.std() for label, _, samples, _ in audio if label == "healthy"])
    results = [
        (label, scorer.score(samples * rms / samples.std(), sample_rate=rate, speed=speed))
        for label, speed, samples, rate in audio
        if label != "healthy"
    ]
    return [(label, result.status != "normal") for label, result in results]


def flag_between_speeds(clips, has_speeds, flag_function=flag_clips):
    flags = []
    for speed in sorted({clip[2] for clip in clips})[1:-1]:
        training_clips = [clip for clip in clips if clip[1] == "healthy" and clip[2] != speed]
        scorer = learn_scorer(training_clips, has_speeds)
        flags += flag_function(scorer, [clip for clip in clips if clip[2] == speed])
    return flags


def flag_at_training_speeds(clips, fold_count=5):
    """Hold out a fifth of each speed's healthy clips in turn."""
    healthy = sorted((clip for clip in clips if clip[1] == "healthy"), key=lambda clip: clip[2])
    flags = []
    for fold in range(fold_count):
        held_out = healthy[fold::fold_count]
        scorer = learn_scorer([clip for clip in healthy if clip not in held_out], has_speeds=True)
        flags += flag_clips(scorer, held_out + [clip for clip in clips if clip[1] != "healthy"])
    return flags


def compute_flag_rates(flags):
    """Return the fraction of healthy and of faulty clips that are flagged. NaN if there is none."""
    groups = [[flag for label, flag in flags if (label == "healthy") == h] for h in (True, False)]
    return [np.mean(group) if group else np.nan for group in groups]


def format_percent(fraction):
    return "" if np.isnan(fraction) else f"{fraction:.0%}"


def report_main_cases(data_directory):
    rates = {}
    for case in MAIN_CASES:
        clips = list_clips(data_directory / case)
        rates[case] = [
            *compute_flag_rates(flag_between_speeds(clips, has_speeds=True)),
            *compute_flag_rates(flag_between_speeds(clips, has_speeds=False)),
            *compute_flag_rates(flag_at_training_speeds(clips)),
            compute_flag_rates(flag_between_speeds(clips, True, flag_at_healthy_level))[1],
        ]
    rates["mean"] = np.nanmean(list(rates.values()), axis=0)
    conditions = ("between speeds", "the same without speeds", "at learnt speeds")
    header = ["Case", *(f"{kind}, {c}" for c in conditions for kind in ("Healthy", "Faulty"))]
    header.append("Faulty, between speeds, at the healthy level")
    rows = [[case, *map(format_percent, values)] for case, values in rates.items()]
    print(format_markdown_table(header, rows), end="\n\n")


def report_short_case(data_directory):
    clips, counts = list_clips(data_directory / SHORT_CASE), defaultdict(lambda: ([], []))
    with mock.patch.object(limits, "MIN_NORMAL_SECONDS", SHORT_CASE_SECONDS):
        for label, flag in flag_between_speeds(clips, has_speeds=True):
            counts[label][0].append(flag)
        scorer = learn_scorer([clip for clip in clips if clip[1] == "healthy"], has_speeds=True)
    for label, flag in flag_clips(scorer, [clip for clip in clips if clip[1] != "healthy"]):
        counts[label][1].append(flag)
    rows = [
        [label, *(f"{sum(flags)} of {len(flags)}" if flags else "" for flags in pair)]
        for label, pair in counts.items()
    ]
    print(format_markdown_table([SHORT_CASE, "Between speeds", "At learnt speeds"], rows))


def report_explanations(data_directory):
    """Learn one speed without `speeds.csv`, and count the explanations that name another speed."""
    clips = list_clips(data_directory / "bearing_rig")
    counts = defaultdict(list)
    for training_speed in sorted({clip[2] for clip in clips}):
        training_clips = [clip for clip in clips if clip[1:] == ("healthy", training_speed)]
        scorer = learn_scorer(training_clips, has_speeds=False)
        for path, label, speed in clips:
            if (label == "healthy") != (speed == training_speed):
                views = [difference.view for difference in explain(scorer, path).differences]
                kind = (
                    "healthy, at another speed" if label == "healthy" else "faulty, at that speed"
                )
                counts[kind].append("speed" in views)
    for kind, flags in counts.items():
        print(f"\nAnother speed is named for {sum(flags)} of {len(flags)} clips: {kind}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("ASD_EDGE_DATA"))
    data_directory = parser.parse_args().data / "speeds"
    logging.disable(logging.WARNING)
    report_main_cases(data_directory)
    report_short_case(data_directory)
    report_explanations(data_directory)


if __name__ == "__main__":
    main()
