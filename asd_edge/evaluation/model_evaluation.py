"""Evaluation of an exported model on a directory of labelled clips."""

import logging
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from asd_edge.audio.windows import read_windows
from asd_edge.calibration.window_filter import compute_digest
from asd_edge.datasets.layouts import Clip, list_machine_types, scan
from asd_edge.datasets.machine_assignment import DEFAULT_MACHINE_ID
from asd_edge.datasets.machine_directories import find_enclosing_machine
from asd_edge.errors import AudioError, DataError
from asd_edge.evaluation.scored_clips import score_clips
from asd_edge.evaluation.summary import Summary, summarise
from asd_edge.model_file.axes import select_axis
from asd_edge.names import match_name, require_name
from asd_edge.parallel import map_prefetched
from asd_edge.runtime.scorer import Scorer

# A machine with this many digests may have been fitted to a sample of its windows, so the digests
# may not identify every training clip.
_MIN_SAMPLED_DIGEST_COUNT = 200
_log = logging.getLogger(__name__)


def evaluate_model(
    scorer: Scorer,
    data: str | os.PathLike[str],
    machine_type: str | None = None,
    machine_id: str | None = None,
) -> Summary:
    """Return the metrics of `scorer` on the clips that `select_evaluation_clips` selects.

    The arguments are those of `select_evaluation_clips`.
    """
    return summarise(
        score_clips(scorer, select_evaluation_clips(scorer, data, machine_type, machine_id))
    )


def select_evaluation_clips(
    scorer: Scorer,
    data: str | os.PathLike[str],
    machine_type: str | None = None,
    machine_id: str | None = None,
    all_clips: list[Clip] | None = None,
) -> list[Clip]:
    """Return the clips of the model's machine type, excluding its training clips.

    If `data` has test clips, every clip on the training side of the split is excluded too.

    Args:
        scorer: The model to evaluate.
        data: The directory of labelled clips.
        machine_type: The type's name in `data`, if it differs from the model's.
        machine_id: The one machine to evaluate, or the clips' machine if the paths name none.
        all_clips: The result of `scan` for `data`, if the caller has it.
    """
    directory, requested_type = Path(data), machine_type or scorer.model.spec.machine_type
    all_clips = all_clips or scan(directory, requested_type, scorer.audio_format.table)
    requested_type = require_name(requested_type, list_machine_types(all_clips), "machine type")
    clips = [clip for clip in all_clips if clip.machine_type == requested_type]
    clips = _map_to_model_ids(clips, scorer, directory, machine_id)
    if not any(match_name(clip.machine_id, scorer.model.accepted_ids) for clip in clips):
        raise DataError(
            f"{directory} has none of the model's machines ({', '.join(scorer.model.sensor_ids)})"
        )
    if any(clip.is_test for clip in clips):
        if training_clip_count := sum(clip.is_trainable for clip in clips):
            _log.info("skipping %d training clips", training_clip_count)
        clips = [clip for clip in clips if not clip.is_trainable]
    elif any(
        len(machine.stats.digests) >= _MIN_SAMPLED_DIGEST_COUNT
        for machine in scorer.model.machines.values()
    ):
        _log.info("no test/ directory, and the model may not identify all of its training clips")
    return _exclude_training_clips(clips, scorer)


def _exclude_training_clips(clips: list[Clip], scorer: Scorer) -> list[Clip]:
    """Return `clips` without the model's normal training clips, which would inflate the metrics."""
    digests = {
        digest for machine in scorer.model.machines.values() for digest in machine.stats.digests
    }

    audio_format = select_axis(scorer.audio_format, scorer.machine_ids[0])

    def is_training_clip(clip: Clip) -> bool:
        if clip.label == "normal":
            with suppress(AudioError):  # Scoring reports the error later.
                window_samples = scorer.model.spec.window_samples
                windows = read_windows(clip.path, None, audio_format, window_samples)
                return any(compute_digest(samples) in digests for _, samples in windows)
        return False

    training_mask = map_prefetched(is_training_clip, clips)
    remaining = [
        clip for clip, is_training in zip(clips, training_mask, strict=True) if not is_training
    ]
    if excluded_count := len(clips) - len(remaining):
        if not any(clip.label == "normal" for clip in remaining):
            raise DataError(
                f"the model was trained on all {excluded_count} normal clips, so they cannot "
                "evaluate it. Add normal clips from another time, or omit MODEL to cross-validate"
            )
        _log.warning("excluding %d normal clips that the model was trained on", excluded_count)
    return remaining


def _map_to_model_ids(
    clips: list[Clip], scorer: Scorer, directory: Path, requested_id: str | None
) -> list[Clip]:
    """Return the clips of `requested_id` (all if None), with the model's machine IDs."""
    if all(_lacks_machine_id(clip, directory) for clip in clips):
        resolved_id = scorer.resolve_id(
            requested_id or find_enclosing_machine(directory, scorer.model.sensor_ids)
        )
        return [replace(clip, machine_id=resolved_id) for clip in clips]
    clip_ids = sorted({clip.machine_id for clip in clips})
    # If the directory has one machine, unknown to the model, `requested_id` may be the model's ID
    # for it.
    is_single_unknown = len(clip_ids) == 1 and not match_name(clip_ids[0], scorer.model.sensor_ids)
    model_id = (
        match_name(requested_id, scorer.model.sensor_ids)
        if requested_id and is_single_unknown
        else None
    )
    if requested_id is not None and not model_id:
        clip_ids = [require_name(requested_id, clip_ids, "machine ID")]
        clips = [clip for clip in clips if clip.machine_id == clip_ids[0]]
    is_one_to_one = len(clip_ids) == len(scorer.model.sensor_ids) == 1
    if is_one_to_one and not match_name(clip_ids[0], scorer.model.sensor_ids):
        model_id = scorer.model.sensor_ids[0]
    if not model_id:
        return clips
    _log.warning("evaluating the clips of %s as the model's machine %s", clip_ids[0], model_id)
    return [replace(clip, machine_id=model_id) for clip in clips]


def _lacks_machine_id(clip: Clip, directory: Path) -> bool:
    """Return whether `clip` has the default ID because its path under `directory` names none."""
    relative_path = clip.path.relative_to(directory).as_posix().lower()
    return clip.machine_id == DEFAULT_MACHINE_ID and DEFAULT_MACHINE_ID not in relative_path
