"""What the model currently stores about a labelled alarm, and how it scores the alarm's audio."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asd_edge.audio.tables.options import NO_TABLE_OPTIONS
from asd_edge.calibration.methods import load_method
from asd_edge.calibration.teaching.enrolment_audio import EnrolmentAudio
from asd_edge.calibration.teaching.undo import list_machine_changes
from asd_edge.calibration.training_windows import MAX_DIGESTS, TrainingWindows
from asd_edge.errors import AsdEdgeError
from asd_edge.model_file.encoding import read_model
from asd_edge.model_file.model import Machine, Model
from asd_edge.model_file.undo import Change, decode_earlier_model
from asd_edge.service.history import Alarm
from asd_edge.service.web import alarm_media
from asd_edge.service.web.context import live
from asd_edge.status import is_flagged

_MAX_CHANCE_FRACTION = 0.1  # Of the windows of normal audio, up to this fraction is flagged.
_MASKING_FACTOR = 2  # An update masks audio if it divides its flagged windows by more than this.


@dataclass
class FeedbackStatus:
    is_known_fault: bool = False
    enrolment: Change | None = None
    """The update that enrolled the alarm's audio, if it can still be undone."""
    masking_change: Change | None = None
    """For a known fault: the update since which its audio scores as normal."""
    is_enrolled: bool = False
    """Whether the machine's reference was fitted to the alarm's clip."""
    has_all_digests: bool = False
    """Whether `is_enrolled` is certain: the clip was read, and the model has dropped no digest."""
    flagged_count: int = 0
    window_count: int = 0
    """The windows of the alarm's clip. 0 if it was not scored."""
    is_detected: bool = False
    """Whether the model flags the clip, beyond chance."""

    @property
    def may_be_enrolled(self) -> bool:
        """For an alarm that was taught: False only if the model shows that it no longer is."""
        is_removed = not self.is_enrolled and (self.has_all_digests or self.is_detected)
        return bool(self.enrolment) or not is_removed


def get_feedback_status(alarm: Alarm) -> FeedbackStatus | None:
    """Return the status of a labelled `alarm`, or None if its machine's model cannot be read."""
    status = FeedbackStatus()
    if not alarm.raised.clip or not (alarm.label == "real" or alarm.taught):
        return status
    machine = live.machines.get(alarm.machine)
    if not machine or not (model := machine.read_model()):
        return None
    machine_id = machine.machine_id
    fault_names = [fault.name for fault in model.get_overrides(machine_id).known_faults]
    status.is_known_fault = Path(alarm.raised.clip).name in fault_names
    with suppress(AsdEdgeError):  # A damaged clip or undo step leaves the rest unknown.
        changes = list_machine_changes(model, machine_id)
        status.enrolment = next((c for c in changes if alarm.taught in c.stored_ids), None)
        clip = alarm_media.find_clips(alarm).get("alarm")
        if clip and machine_id in model.machines and not status.enrolment:
            checksum, speed = zlib.crc32(model.graph), alarm.raised.speed
            windows = _extract_windows(machine.model, checksum, machine_id, clip, speed)
            _score_windows(status, windows, model, machine_id, changes)
    return status


def _score_windows(
    status: FeedbackStatus,
    windows: TrainingWindows[Any],
    model: Model,
    machine_id: str,
    changes: list[Change],
) -> None:
    """Fill in the fields of `status` that depend on the clip's `windows`."""
    if not windows.windows:
        return
    method, machine = load_method(model), model.machines[machine_id]
    features = method.build_features(windows)

    def flag_windows(parameters: Machine) -> NDArray[np.bool_]:
        scores = method.compute_scores(features, windows.levels_db, parameters)
        return is_flagged(scores, parameters.threshold)

    def find_change(condition: Callable[[Machine], bool]) -> Change | None:
        """Return the latest of `changes` before which the machine met `condition`."""
        for change in changes:
            earlier = decode_earlier_model(model, change).machines.get(machine_id)
            if earlier and condition(earlier):
                return change
        return None

    flags = flag_windows(machine)
    status.window_count, status.flagged_count = len(flags), int(flags.sum())
    # The last window raised the alarm. A sudden fault leaves most of the clip normal.
    status.is_detected = bool(flags[-1] or flags.mean() > _MAX_CHANCE_FRACTION)
    digests = {window.digest for window in windows.windows}
    status.is_enrolled = not digests.isdisjoint(machine.stats.digests)
    status.has_all_digests = len(machine.stats.digests) < MAX_DIGESTS
    if status.is_enrolled and not status.is_known_fault:
        # The stored ID may be of schema version 1, which does not survive an undo of an older step.
        status.enrolment = find_change(lambda earlier: digests.isdisjoint(earlier.stats.digests))
    if not status.is_known_fault or _MASKING_FACTOR * status.flagged_count >= status.window_count:
        return
    # One window is flagged by chance too often to count as a difference.
    max_unchanged_count = max(_MASKING_FACTOR * status.flagged_count, 1)
    status.masking_change = find_change(
        lambda earlier: flag_windows(earlier).sum() > max_unchanged_count
    )


@lru_cache(maxsize=16)
def _extract_windows(
    model_path: str, graph_checksum: int, machine_id: str, clip: Path, speed: float | None
) -> TrainingWindows[Any]:
    """Return the valid windows of `clip`. `graph_checksum` is only part of the cache key."""
    model = read_model(model_path)
    audio = EnrolmentAudio([clip], None, None, NO_TABLE_OPTIONS, machine_id=machine_id, speed=speed)
    (recording,) = audio.extract_fault_recordings(model, load_method(model))
    return TrainingWindows([window for window in recording.windows if not window.error_message])
