"""Tell a defect of the signal path from a machine fault, as cmake/src/diagnosis.c does.

A defect that is found in a window with a high score is concealed, and the window is scored again.
If the score falls to the threshold, the defect was the cause. If not, the window stays anomalous.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from asd_edge.audio import lossy_coding
from asd_edge.audio.channel_count import (
    Layout,
    classify_layout,
    has_half_sample_delay,
    interleave_zeros,
)
from asd_edge.audio.diagnostics import SourceClues
from asd_edge.audio.dropouts import (
    Span,
    conceal_dropouts,
    extend_half_window,
    find_splices,
    reinsert_packets,
)
from asd_edge.audio.infrasound import remove_infrasound
from asd_edge.audio.sample_format import describe_misread_format
from asd_edge.audio.samples import Floats, Samples, to_floats
from asd_edge.engines.process_local import ProcessLocalEngine
from asd_edge.model_file.model import Model
from asd_edge.model_file.schema import PROFILE_MEAN
from asd_edge.runtime.results import Result, read_result, set_unscored_status
from asd_edge.shared_constants import (
    CONCEALMENT_ERROR,
    MAX_DROPOUTS,
    MAX_SPLICES_PER_SECOND,
    MIN_SUSPECT_SCORE,
    STATISTIC_SAMPLES,
)
from asd_edge.speeds import WindowSpeed
from asd_edge.status import DEFECT_WARNINGS, Status

_GAP_STATUSES = (Status.SILENT, Status.STUCK)  # The samples of two gaps look like a repetition.
_DEFECT_STATUSES = (Status.ANOMALOUS, Status.NARROWBAND, Status.UNHEARD, *_GAP_STATUSES)


class Diagnosis(NamedTuple):
    result: Result
    samples: Floats
    """The window without its defects."""
    has_dropouts: bool = False


def needs_diagnosis(status: Status, is_repeated: bool) -> bool:
    """Return whether a defect can have caused the graph's `status`."""
    is_stuck = is_repeated and status is Status.STUCK
    return status is Status.CLIPPED or (status in _DEFECT_STATUSES and not is_stuck)


@dataclass
class Diagnoser:
    """Diagnoses the windows of `model`. Thread-safe."""

    model: Model
    engine: ProcessLocalEngine
    is_enabled: bool

    def diagnose(
        self, result: Result, window: Samples, clues: SourceClues, speed_change: float = 0
    ) -> Diagnosis:
        """Return the diagnosis of `window`, whose `result` is normal or `needs_diagnosis`.

        With `speed_change`, that of its `WindowSpeed`, a concealed ramp gets no verdict either.
        """
        if not self.is_enabled or len(window) < STATISTIC_SAMPLES:
            return Diagnosis(result, window)
        # The C library's sample types are explicit, so it has no counterpart of this check.
        if clues.excerpt is not None and (message := describe_misread_format(clues.excerpt)):
            misread = set_unscored_status(result, Status.BAD_FORMAT)
            return Diagnosis(replace(misread, message=message), window)
        unchanged = Diagnosis(result, samples := to_floats(window))
        if result.status is Status.CLIPPED:
            return unchanged
        if diagnosis := self._diagnose_channel_count(result, samples, clues, speed_change):
            return Diagnosis(*diagnosis)
        requires_gap = result.status in _GAP_STATUSES
        if not (result.status.is_verdict or requires_gap):
            return unchanged

        defect, concealed = (
            None,
            conceal_dropouts(samples, self.model.spec.sample_rate, requires_gap),
        )
        if concealed is not None:
            defect = Status.DROPOUT
        elif requires_gap:
            return unchanged
        else:
            concealed = samples
        if clues.is_lossy or lossy_coding.has_cutoff(concealed, self.model.spec.audio_format):
            filled = self._fill_lost_bands(concealed, result.machine_id)
            if filled is not None or clues.is_lossy:
                defect, concealed = defect or Status.LOSSY, concealed if filled is None else filled
        if defect is None:
            return unchanged

        edit = self._score_edited(result, concealed, speed_change)
        if defect is Status.LOSSY and not clues.is_lossy and edit[0].status is not Status.NORMAL:
            return unchanged  # The upper edge of a fault's noise can be as steep as a cutoff.
        return self._compare_scores(unchanged, edit, defect, speed_change)

    def _compare_scores(
        self, original: Diagnosis, edit: tuple[Result, Floats], defect: Status, speed_change: float
    ) -> Diagnosis:
        """Return the diagnosis of the window of `original`, whose `defect` `edit` conceals."""
        (result, samples, _), (rescored, concealed) = original, edit
        has_dropouts = defect is Status.DROPOUT
        may_hide_fault = has_dropouts and result.status is Status.NORMAL
        splices = self._find_dense_splices(samples) if may_hide_fault else []
        if splices and rescored.status is not Status.ANOMALOUS:
            # The errors of a wrong packet size are no worse than the splices, which scored normal.
            restored = reinsert_packets(samples, splices, self.model.spec.sample_rate)
            if restored is not None:
                edit = self._score_edited(result, restored, speed_change)
            if edit[0].status is Status.ANOMALOUS:
                rescored, concealed = edit
        is_lower = rescored.score < result.score - CONCEALMENT_ERROR
        # Splices smear a fault's tone or rhythm, which concealment can restore.
        is_higher = has_dropouts and result.score < rescored.score - CONCEALMENT_ERROR
        if rescored.status is Status.ANOMALOUS and (is_lower or is_higher):
            result = replace(rescored, concealed_score=rescored.score)
        elif is_lower or splices:
            score = rescored.score - CONCEALMENT_ERROR if is_lower else result.score
            if result.status is not Status.SILENT:
                result = set_unscored_status(result, defect)
            result = replace(result, concealed_score=score)
        samples = concealed if is_lower or has_dropouts else samples
        return Diagnosis(_add_warning(result, defect), samples, has_dropouts)

    def _find_dense_splices(self, samples: Floats) -> list[Span]:
        """Return the splices of `samples` if they are enough to erase a fault, and else none."""
        splices = find_splices(samples - samples.mean())[:MAX_DROPOUTS]
        is_dense = len(splices) > MAX_SPLICES_PER_SECOND * self.model.spec.window_seconds
        return splices if is_dense else []

    def _diagnose_channel_count(
        self, result: Result, samples: Floats, clues: SourceClues, speed_change: float
    ) -> tuple[Result, Floats] | None:
        """Return None unless the source is read with the wrong number of channels."""
        if (frames := clues.excerpt) is None:
            return None
        misread = set_unscored_status(result, Status.BAD_FORMAT)
        if frames.shape[1] == 2 and self._is_mono_read_as_stereo(result, samples, frames):
            return misread, samples
        layout = classify_layout(frames[:, clues.channel if frames.shape[1] > 1 else 0])
        if layout not in (Layout.INTERLEAVED, Layout.MIRRORED):
            return None
        # Some recorders always deliver such audio, and then the model was fitted to it.
        for channel in samples[: len(samples) // 2 * 2].reshape(-1, 2).T:
            extended = extend_half_window(channel, len(samples), self.model.spec.sample_rate)
            rescored, extended = self._score_edited(result, extended, speed_change)
            if (
                rescored.status is Status.NORMAL
                and rescored.score < result.score - CONCEALMENT_ERROR
            ):
                # Extending half a window raises its score, which must not add to an alarm.
                return replace(misread, concealed_score=min(rescored.score, 0.0)), extended
        if result.status is Status.NARROWBAND:
            # Resampling removed the mirrored half of the spectrum, and made both channels equal.
            result, samples = replace(rescored, concealed_score=rescored.score), extended
        if layout is Layout.INTERLEAVED and result.status is Status.ANOMALOUS:
            return _add_warning(result, Status.BAD_FORMAT), samples
        return None

    def _is_mono_read_as_stereo(self, result: Result, samples: Floats, frames: Samples) -> bool:
        if (layout := classify_layout(frames.ravel())) is Layout.ONE_CHANNEL:
            return True
        is_suspect = result.status.is_verdict and result.score > MIN_SUSPECT_SCORE
        if layout is Layout.INTERLEAVED or not (is_suspect and has_half_sample_delay(frames)):
            return False
        # A spectrum that resembles its mirror image could be real stereo, so the model decides.
        rescored, _ = self._score_edited(result, interleave_zeros(samples), speed_change=0)
        return rescored.score < result.score / 2

    def _fill_lost_bands(self, samples: Floats, machine_id: str) -> Floats | None:
        """Return `samples` with noise in the bands that are below normal, or None if none is."""
        if not (arrays := self.model.machines[machine_id].stats.arrays):
            return None  # The placeholder model of a learning period has no normal levels.
        normal_levels = PROFILE_MEAN.read(arrays)[0]
        missing = lossy_coding.compute_missing_powers(self._measure_bands(samples), normal_levels)
        return lossy_coding.add_band_noise(
            samples, self.model.spec.sample_rate, self.model.band_hz, missing / self._noise_powers
        )

    @cached_property
    def _noise_powers(self) -> Floats:
        noise = lossy_coding.generate_noise(self.model.spec.window_samples)
        # Measured at the model's full scale, so that it is above the graph's noise floor.
        full_scale = np.float32(self.model.spec.full_scale)
        return np.asarray(np.exp(self._measure_bands(noise * full_scale)) / full_scale**2)

    def _measure_bands(self, samples: Floats) -> Floats:
        """Return the mean log power of each band of the model's spectrogram."""
        reference = self.model.get_example_reference()
        (spectrogram,) = self.engine.get_engine().run(samples[None], reference, ["spectrogram"])
        return np.asarray(spectrogram[0].mean(axis=1))

    def _score_edited(
        self, original: Result, samples: Floats, speed_change: float
    ) -> tuple[Result, Floats]:
        """Score `samples`, an edit of the window of `original`."""
        if self.model.calibration.flags_infrasound:
            samples = remove_infrasound(samples, self.model.spec.sample_rate)
        machine_id, speed = original.machine_id, original.speed
        window_speed = None if speed is None else WindowSpeed(speed, speed_change)
        reference = self.model.get_reference(machine_id, window_speed)
        scores, details = self.engine.get_engine().score([samples], [reference])
        score, row = float(scores[0]), details[0].tolist()
        result = read_result(machine_id, original.threshold, original.start, score, row, speed)
        return replace(result, level_db=original.level_db), samples


def _add_warning(result: Result, defect: Status) -> Result:
    is_anomalous = result.status is Status.ANOMALOUS
    return replace(result, message=DEFECT_WARNINGS[defect]) if is_anomalous else result
