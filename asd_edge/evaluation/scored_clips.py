"""Clips with their scores, the input of every metric."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from asd_edge.datasets.labels import Label
from asd_edge.datasets.layouts import Clip
from asd_edge.datasets.speeds import resolve_speeds
from asd_edge.errors import DataError
from asd_edge.names import match_name
from asd_edge.runtime.file_scoring import score_files
from asd_edge.runtime.results import select_worst_result
from asd_edge.runtime.scorer import Scorer
from asd_edge.status import is_flagged

_LABELS: dict[object, Label | None] = {
    "normal": "normal",
    "anomalous": "anomalous",
    0: "normal",
    1: "anomalous",
    None: None,
}


@dataclass(frozen=True, slots=True)
class ScoredClip:
    machine: str
    """`<type>/<id>`, or any other unique name of the machine."""
    fold: int
    """Scores are only ranked against those of the same machine and fold."""
    label: Label | None
    score: float
    """Not finite if there is no verdict."""
    threshold: float | None = None
    clip: Clip | None = None
    message: str | None = None
    """The reason, if there is no verdict."""

    @classmethod
    def from_row(cls, row: "ScoredClip | tuple[Any, ...]") -> "ScoredClip":
        """Convert (machine, fold, label, score[, threshold]). A true label means anomalous."""
        if isinstance(row, ScoredClip):
            return row
        machine, fold, label, *numbers = row
        if label not in _LABELS:
            raise DataError(f"label must be 'normal', 'anomalous', 0 or 1, not {label!r}")
        threshold = float(numbers[1]) if len(numbers) > 1 else None
        return cls(machine, int(fold), _LABELS[label], float(numbers[0]), threshold)

    @classmethod
    def from_failure(cls, clip: Clip, fold: int, message: str) -> "ScoredClip":
        """Return a row with no verdict for `clip`, with `message` as the reason."""
        return cls(clip.machine, fold, clip.label, math.inf, None, clip, message)

    @property
    def has_verdict(self) -> bool:
        return math.isfinite(self.score)

    @property
    def is_flagged(self) -> bool:
        if not self.has_verdict or self.threshold is None:
            return False
        return is_flagged(self.score, self.threshold)

    def to_dict(self) -> dict[str, object]:
        return {
            "path": str(self.clip.path) if self.clip else None,
            "machine": self.machine,
            "fold": self.fold,
            "label": self.label,
            "score": self.score if self.has_verdict else None,
            "threshold": self.threshold,
            "message": self.message,
        }


def score_clips(scorer: Scorer, clips: Iterable[Clip], fold: int = 0) -> list[ScoredClip]:
    """Return one row per clip, in order. A long recording gets the score of its worst window."""
    clips = list(clips)
    model_ids = {
        clip.path: match_name(clip.machine_id, scorer.model.accepted_ids) for clip in clips
    }
    jobs = [(path, name) for path, name in model_ids.items() if name]
    speeds = resolve_speeds([path for path, _ in jobs], scorer.model)
    results = {
        path: select_worst_result([result for _, result in windows])
        for path, windows in itertools.groupby(
            score_files(scorer, jobs, speeds=speeds), lambda pair: pair[0]
        )
    }
    return [
        ScoredClip(
            clip.machine, fold, clip.label, result.score, result.threshold, clip, result.message
        )
        if (result := results.get(clip.path))
        else ScoredClip.from_failure(clip, fold, f"the model has no machine {clip.machine_id}")
        for clip in clips
    ]
