"""Comparing the verdicts of two models on the same recordings."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from asd_edge.names import match_name
from asd_edge.runtime.file_scoring import score_files
from asd_edge.runtime.results import Result, select_worst_result
from asd_edge.runtime.scorer import Scorer
from asd_edge.status import Status


class RecordingVerdict(NamedTuple):
    worst_result: Result
    anomalous_count: int
    result_count: int
    """1, except for a recording over `MAX_CLIP_SECONDS`, which has a result for each window."""


class VerdictComparison(NamedTuple):
    """One recording's verdicts. A verdict is None if its model lacks the machine."""

    path: Path
    machine_id: str
    old: RecordingVerdict | None
    new: RecordingVerdict | None

    @property
    def has_changed(self) -> bool:
        """Whether the status differs, or else the fraction of anomalous windows."""
        old, new = (
            verdict
            and (verdict.worst_result.status, verdict.anomalous_count / verdict.result_count)
            for verdict in (self.old, self.new)
        )
        return old != new


def compare_verdicts(
    old_scorer: Scorer, new_scorer: Scorer, jobs: Mapping[Path, tuple[str, float | None]]
) -> list[VerdictComparison]:
    """Return a comparison for each path in `jobs`, which maps it to (machine ID, speed)."""
    old, new = (_score_recordings(scorer, jobs) for scorer in (old_scorer, new_scorer))
    return [
        VerdictComparison(path, name, old.get(path), new.get(path))
        for path, (name, _) in jobs.items()
    ]


def _score_recordings(
    scorer: Scorer, jobs: Mapping[Path, tuple[str, float | None]]
) -> dict[Path, RecordingVerdict]:
    accepted_ids = scorer.model.accepted_ids
    known_jobs = [
        (path, name) for path, (name, _) in jobs.items() if match_name(name, accepted_ids)
    ]
    all_rows = score_files(scorer, known_jobs, speeds=[jobs[path][1] for path, _ in known_jobs])
    verdicts = {}
    for path, rows in itertools.groupby(all_rows, key=lambda row: row[0]):
        results = [result for _, result in rows]
        anomalous_count = sum(result.status is Status.ANOMALOUS for result in results)
        verdicts[path] = RecordingVerdict(
            select_worst_result(results), anomalous_count, len(results)
        )
    return verdicts
