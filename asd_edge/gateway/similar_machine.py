"""Finding the other machine that flagged audio comes from, as when two microphones are swapped."""

import itertools
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from asd_edge.audio.files import read_span
from asd_edge.audio.samples import Floats
from asd_edge.errors import AudioError
from asd_edge.model_file.axes import select_axis
from asd_edge.runtime.results import Result
from asd_edge.runtime.scorer import Scorer
from asd_edge.shared_constants import MIN_SUSPECT_SCORE
from asd_edge.status import Status

_MAX_CANDIDATES = 32  # Each costs a window's scoring time, on the gateway's scoring thread.
_INITIAL_SEARCH_COUNT, _RESULTS_PER_SEARCH = 8, 64
SIMILAR_MACHINE_PREFIX = "it sounds like "
# A machine's limits on the level and the bandwidth also reject another machine's audio.
MISMATCH_STATUSES = (Status.ANOMALOUS, Status.UNHEARD, Status.SILENT, Status.NARROWBAND)


class Candidate(NamedTuple):
    name: str
    scorer: Scorer
    machine_id: str
    speed: float | None = None


def list_model_candidates(scorer: Scorer, machine_id: str, speed: float | None) -> list[Candidate]:
    """Return the machines in the model of `scorer`, other than `machine_id`."""
    return [Candidate(id_, scorer, id_, speed) for id_ in scorer.machine_ids if id_ != machine_id]


def find_similar_machine(
    samples: Floats, sample_rate: int, candidates: Iterable[Candidate]
) -> str | None:
    """Return the name of the candidate for which `samples` are most typical, or None."""
    matches = []
    for name, scorer, machine_id, speed in itertools.islice(candidates, _MAX_CANDIDATES):
        with suppress(AudioError):  # Its model needs a longer window or a higher sample rate.
            result = scorer.score(samples, machine_id, sample_rate=sample_rate, speed=speed)
            if result.status is Status.NORMAL and result.score <= MIN_SUSPECT_SCORE:
                matches.append((result.score, name))
    return min(matches)[1] if matches else None


def describe_similar_machine(name: str) -> str:
    return f"{SIMILAR_MACHINE_PREFIX}{name}, for which it is normal; check for swapped microphones"


class SwapAnnotator:
    """Adds `describe_similar_machine` to the flagged results of files, at a bounded cost.

    Each machine ID gets `_INITIAL_SEARCH_COUNT` searches of the whole model, and one more per
    `_RESULTS_PER_SEARCH` flagged results. Between those, only its latest match is tried.
    """

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._flagged_counts: Counter[str] = Counter()
        self._search_counts: Counter[str] = Counter()
        self._latest_matches: dict[str, str] = {}

    def annotate_result(self, path: Path, result: Result) -> Result:
        """Return `result`, which is of the file at `path`, with the similar machine if any."""
        if result.status not in MISMATCH_STATUSES or len(self._scorer.model.sensor_ids) < 2:
            return result
        with suppress(AudioError):  # The file has changed since it was scored.
            if name := self._find_match(path, result):
                self._latest_matches[result.machine_id] = name
                phrases = filter(None, [result.message, describe_similar_machine(name)])
                return replace(result, message="; ".join(phrases))
        return result

    def _find_match(self, path: Path, result: Result) -> str | None:
        scorer, machine_id = self._scorer, result.machine_id
        self._flagged_counts[machine_id] += 1
        max_count = _INITIAL_SEARCH_COUNT + self._flagged_counts[machine_id] // _RESULTS_PER_SEARCH
        can_search = self._search_counts[machine_id] < max_count
        if not (can_search or machine_id in self._latest_matches):
            return None
        audio_format, rate = select_axis(scorer.audio_format, machine_id), scorer.sample_rate
        window_samples = scorer.model.spec.window_samples
        samples = read_span(path, audio_format, round(result.start * rate), window_samples)
        candidates = list_model_candidates(scorer, machine_id, result.speed)
        if can_search:
            self._search_counts[machine_id] += 1
        else:
            candidates = [c for c in candidates if c.name == self._latest_matches[machine_id]]
        return find_similar_machine(samples, rate, candidates)
