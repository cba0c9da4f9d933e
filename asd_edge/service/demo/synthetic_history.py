"""Days of synthetic history, with scores sampled from those of the machine's synthetic audio."""

import json
import secrets
import sqlite3
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile

from asd_edge.audio.samples import Floats
from asd_edge.datasets.synthetic import SAMPLE_RATE
from asd_edge.gateway.events import EventKind
from asd_edge.gateway.explanation import explain
from asd_edge.runtime.scorer import Scorer
from asd_edge.service.history.database import insert_event
from asd_edge.service.outputs.clips import ClipPathGenerator, get_usual_clip_path
from asd_edge.service.reports import Event
from asd_edge.service.state import MachineState

DAYS = 5
_STEP_SECONDS = 30
_ALARM_SECONDS = 2.5 * 3600


def insert_machine(database: sqlite3.Connection, name: str) -> int:
    """Insert a watched machine called `name`, and return its row number."""
    cursor = database.execute(
        "INSERT INTO machines (name, is_watched, state, latest) VALUES (?, 1, ?, 'null')",
        (name, json.dumps(MachineState().to_record())),
    )
    assert cursor.lastrowid
    return cursor.lastrowid


class SyntheticHistory:
    """One machine's history up to the Unix time `now`. Add outages and alarms, then `save` it."""

    def __init__(
        self, scorer: Scorer, name: str, machine_id: str, normal_windows: list[Floats], now: float
    ) -> None:
        self._scorer = scorer
        self._name = name
        self._machine_id = machine_id
        self._normal_windows = normal_windows
        self._threshold = scorer.model.machines[machine_id].threshold
        self._times = np.arange(now - DAYS * 86_400, now, _STEP_SECONDS)
        self._random = np.random.default_rng(list(name.encode()))
        self._scores, self._levels = self._sample_scores(normal_windows, len(self._times))
        load = np.sin(2 * np.pi * (self._times / 86_400 + self._random.random()))
        self._scores += 0.3 * load
        self._levels += load
        self._pauses: list[str | None] = [None] * len(self._times)
        self._events: list[Event] = []

    def add_outage(self, since: float, status: str) -> None:
        """Give every window from the Unix time `since` on `status`, and no score."""
        outage_mask = self._times >= since
        self._pauses = [status if is_out else None for is_out in outage_mask]
        self._levels[outage_mask] = np.nan

    def add_alarm(
        self, timestamp: float, windows: list[Floats], clip_paths: ClipPathGenerator
    ) -> str:
        """Add an alarm at `timestamp` with the audio `windows`, write its clips, return its ID."""
        alarm_mask = (self._times >= timestamp) & (self._times < timestamp + _ALARM_SECONDS)
        self._scores[alarm_mask], self._levels[alarm_mask] = self._sample_scores(
            windows, int(alarm_mask.sum())
        )
        clip = Path(clip_paths.create_path(self._name, timestamp))
        clip.parent.mkdir(parents=True, exist_ok=True)
        for path, clip_windows in (
            (clip, windows),
            (get_usual_clip_path(clip), self._normal_windows[:5]),
        ):
            soundfile.write(path, np.concatenate(clip_windows), SAMPLE_RATE, "FLOAT")
        explanation = explain(self._scorer, windows[-1], self._machine_id, sample_rate=SAMPLE_RATE)
        phrases, alarm_id = tuple(map(str, explanation.differences)), secrets.token_hex(5)
        raised = Event(
            EventKind.ALARM_RAISED, timestamp, machine=self._name, machine_id=self._machine_id
        )
        self._events += [
            replace(
                raised,
                alarm_id=alarm_id,
                score=explanation.result.score,
                threshold=self._threshold,
                explanation=phrases,
                message="; ".join(phrases),
                clip=str(clip),
            ),
            Event(
                EventKind.ALARM_CLEARED,
                timestamp + _ALARM_SECONDS,
                machine=self._name,
                alarm_id=alarm_id,
            ),
        ]
        return alarm_id

    def save(self, database: sqlite3.Connection) -> None:
        number = insert_machine(database, self._name)
        columns = self._times.tolist(), self._pauses, self._scores.tolist(), self._levels.tolist()
        rows = []
        for timestamp, pause, score, level in zip(*columns, strict=True):
            status = pause or ("anomalous" if score > self._threshold else "normal")
            rows.append(
                (number, timestamp, status, None if pause else score, self._threshold, level)
            )
        database.executemany("INSERT INTO windows VALUES (?, ?, ?, ?, ?, ?, NULL)", rows)
        for event in self._events:
            insert_event(database, event)

    def _sample_scores(self, windows: list[Floats], count: int) -> np.ndarray:
        """Return (2, count): scores and levels in dB, drawn at random from those of `windows`."""
        results = self._scorer.score_batch(windows, self._machine_id, sample_rate=SAMPLE_RATE)
        verdicts = [(item.score, item.level_db) for item in results if item.status.is_verdict]
        return self._random.choice(np.array(verdicts), count).T
