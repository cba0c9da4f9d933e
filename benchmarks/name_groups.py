"""Count how often two groups of one machine's real recordings are found to sound different."""

import argparse
import os
import random
from functools import cache
from pathlib import Path
from unittest import mock

from timing import format_markdown_table

from asd_edge.audio import group_difference
from asd_edge.audio.tables.options import NO_TABLE_OPTIONS

TRIAL_COUNT = 96  # For each row, shared by its machines.
MAX_FIRST_GROUP_SIZE, SECOND_GROUP_SIZE = 10, 5
COLUMNS = "5 healthy, random", "5 healthy, in order", "5 faulty", "1 healthy", "1 faulty"


def list_machines(data):
    """Return, for each row, the (healthy, faulty) paths of its machines in the order of time."""

    def list_paths(directory, *patterns):
        return [path for pattern in patterns for path in sorted(directory.glob(pattern))]

    valve = data / "valve2023/valve/test"
    machines = {
        "mimii16": [
            (list_paths(directory, "normal/*"), list_paths(directory, "abnormal/*"))
            for directory in list_paths(data, "mimii16/*/id_*")
        ],
        "valve2023": [(list_paths(valve, "*_normal_*"), list_paths(valve, "*_anomaly_*"))],
    }
    for name in ("fan", "bearing", "slider", "compressor", "washer"):
        directory = data / "trial" / name
        healthy = list_paths(directory, "learn/*", "healthy/*")
        machines[name] = [(healthy, list_paths(directory, "faulty/*"))]
    return machines


def is_distinct(first, second):
    paths = [*first, *second]
    no_values, groups = [None] * len(paths), [set(range(len(first)))]
    return bool(
        group_difference.find_distinct_pair(paths, groups, no_values, no_values, NO_TABLE_OPTIONS)
    )


def run_trial(healthy, faulty, rng):
    """Return `is_distinct` for each of `COLUMNS`, or None if there is no faulty recording."""
    size = min(MAX_FIRST_GROUP_SIZE, len(healthy) - SECOND_GROUP_SIZE)
    shuffled = rng.sample(healthy, size + SECOND_GROUP_SIZE)
    consecutive = healthy[rng.randint(0, len(healthy) - len(shuffled)) :][: len(shuffled)]
    faults = rng.sample(faulty, SECOND_GROUP_SIZE) if faulty else []
    return (
        is_distinct(shuffled[:size], shuffled[size:]),
        is_distinct(consecutive[:size], consecutive[size:]),
        is_distinct(shuffled[:MAX_FIRST_GROUP_SIZE], faults) if faults else None,
        is_distinct(shuffled[1:MAX_FIRST_GROUP_SIZE], shuffled[:1]),
        is_distinct(shuffled[1:MAX_FIRST_GROUP_SIZE], faults[:1]) if faults else None,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("ASD_EDGE_DATA"))
    data, rng, rows = parser.parse_args().data, random.Random(0), []
    extract_cached = cache(group_difference.extract_features)
    with mock.patch.object(group_difference, "extract_features", extract_cached):
        for name, machines in list_machines(data).items():
            trials = [run_trial(*machines[i % len(machines)], rng) for i in range(TRIAL_COUNT)]
            rates = [
                "" if None in column else f"{sum(column) / len(column):.0%}"
                for column in zip(*trials, strict=True)
            ]
            rows.append([name, *rates])
    print(format_markdown_table(["Set", *COLUMNS], rows))


if __name__ == "__main__":
    main()
