"""Score many files in order, decoding and scoring them in a thread pool."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from asd_edge.errors import AudioError, ClipTooLongError
from asd_edge.parallel import map_prefetched
from asd_edge.runtime.results import Result
from asd_edge.runtime.scorer import Scorer

_FILES_PER_TASK = 16
_Job = tuple[Path, str, float | None]


def score_files(
    scorer: Scorer,
    jobs: Sequence[tuple[Path, str]],
    workers: int | None = None,
    by_window: bool = False,
    speeds: Sequence[float | None] = (),
) -> Iterator[tuple[Path, Result]]:
    """Yield (path, result) for each (path, machine ID) in `jobs`.

    With `by_window`, or for a file over `MAX_CLIP_SECONDS`, there is one result per window.
    `speeds` is empty, or has each job's speed.
    """
    pairs = zip(jobs, speeds or [None] * len(jobs), strict=True)
    clips = [(path, scorer.resolve_id(machine_id), speed) for (path, machine_id), speed in pairs]

    def score_task(task: Sequence[_Job]) -> Sequence[Result | AudioError | None]:
        if by_window:
            return [None] * len(task)
        paths, machine_ids, task_speeds = zip(*task, strict=True)
        return scorer.try_score_clips(paths, machine_ids, task_speeds)

    task_size = min(_FILES_PER_TASK, max(scorer.backend.batch_size, len(jobs) // 32))
    tasks = (clips[start : start + task_size] for start in range(0, len(jobs), task_size))
    outcomes = (outcome for task in map_prefetched(score_task, tasks, workers) for outcome in task)
    for (path, machine_id, speed), outcome in zip(clips, outcomes, strict=True):
        if outcome is None or isinstance(outcome, ClipTooLongError):
            results = _score_file_windows(scorer, path, machine_id, speed, workers)
            yield from ((path, result) for result in results)
        elif isinstance(outcome, AudioError):
            yield path, scorer.build_error_result(machine_id, outcome)
        else:
            yield path, outcome


def _score_file_windows(
    scorer: Scorer, path: Path, machine_id: str, speed: float | None, workers: int | None
) -> Iterator[Result]:
    try:
        yield from scorer.score_windows(path, machine_id, speed=speed, workers=workers)
    except AudioError as error:
        yield scorer.build_error_result(machine_id, error)
