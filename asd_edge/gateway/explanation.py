"""Explaining why a clip is anomalous, in terms of frequencies, times and levels."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from asd_edge.audio.diagnostics import DecodeDiagnostics
from asd_edge.audio.samples import Floats
from asd_edge.audio.windows import read_windows
from asd_edge.detectors.band_comparison import BandComparison, compare_bands, find_band_differences
from asd_edge.detectors.difference import Difference
from asd_edge.errors import AudioError
from asd_edge.gateway.parts.analysis import OrderAnalysis, analyse_orders
from asd_edge.gateway.parts.orders import check_speed_and_orders, compute_bearing_orders
from asd_edge.gateway.similar_machine import (
    MISMATCH_STATUSES,
    find_similar_machine,
    list_model_candidates,
)
from asd_edge.gateway.stream import Reading, resolve_audio_format
from asd_edge.limits import MAX_CLIP_SECONDS
from asd_edge.runtime.results import Result, select_worst_result
from asd_edge.runtime.scorer import AudioInput, Scorer
from asd_edge.speeds import to_window_speed
from asd_edge.status import Status

if TYPE_CHECKING:
    from asd_edge.detectors.compact.explanation.causes import AnomalousWindow

__all__ = ["BandComparison", "Difference", "Explanation", "compute_bearing_orders", "explain"]
_MAX_DIFFERENCES = 5


@dataclass(frozen=True)
class Explanation:
    result: Result
    differences: list[Difference]
    """Distinct causes: those with a part, then by score. Empty unless the clip is anomalous,
    or `unheard` because of a lower speed."""
    comparison: BandComparison
    order_analysis: OrderAnalysis | None = None
    """The envelope spectrum and the orders, for a plot. None without a speed."""
    samples: Floats | None = field(default=None, repr=False, compare=False)
    """The window of `result`, at the model's sample rate."""

    def find_similar_machine(self, scorer: Scorer) -> str | None:
        """Return the ID of another machine of `scorer` for which the flagged audio is normal."""
        if self.samples is None or self.result.status not in MISMATCH_STATUSES:
            return None
        candidates = list_model_candidates(scorer, self.result.machine_id, self.result.speed)
        return find_similar_machine(self.samples, scorer.sample_rate, candidates)


def explain(
    scorer: Scorer,
    audio: AudioInput | Reading,
    machine_id: str | None = None,
    *,
    sample_rate: float | None = None,
    speed: float | None = None,
    rpm: float | None = None,
    orders: Mapping[str, float] | None = None,
    workers: int | None = 1,
) -> Explanation:
    """Score a clip and find the causes of an anomalous result.

    If the clip exceeds one minute or has unscored windows, only its worst scored window is used.

    Args:
        scorer: The scorer of the model.
        audio: A file, an array at `sample_rate`, or a `Stream`'s reading. A reading supplies its
            machine ID, its sample rate and its speed.
        machine_id: The machine's ID. Optional if the model has one machine.
        sample_rate: The sample rate of an array, in Hz.
        speed: The machine's speed during the clip, in the unit that it was learnt with.
        rpm: The shaft's speed, if `speed` is not in rpm. A cause at once or twice that rate, or at
            one of `orders`, has its `part` set.
        orders: Each part's repetitions per turn of the shaft, such as `{"outer race": 7.09}` or
            the result of `compute_bearing_orders`. It requires `speed` or `rpm`.
        workers: As in `Scorer.score_windows`.

    Returns:
        The worst window's result, the causes, and the band levels for a plot.
    """
    if isinstance(audio, Reading):
        if audio.samples is None:
            raise AudioError(f"the reading has no audio, since its status is {audio.status}")
        machine_id, sample_rate = machine_id or audio.machine_id, scorer.sample_rate
        speed = audio.speed if speed is None else speed
        audio = audio.samples
    rpm = (speed or None) if rpm is None else rpm  # A stopped shaft has no orders.
    check_speed_and_orders(rpm, orders)
    results = list(
        scorer.score_windows(
            audio, machine_id, sample_rate=sample_rate, speed=speed, workers=workers
        )
    )
    result = select_worst_result(results)
    if scorer.resolve_id(machine_id) != result.machine_id:  # The worst axis of a sensor.
        return explain(
            scorer,
            audio,
            result.machine_id,
            sample_rate=sample_rate,
            speed=speed,
            rpm=rpm,
            orders=orders,
            workers=workers,
        )
    if result.status is Status.ERROR:
        raise AudioError(result.message)
    scored = [item for item in results if item.status.is_verdict]
    result, spec = select_worst_result(scored or results), scorer.model.spec
    is_fully_scored = len(scored) == len(results)
    use_all_windows = (
        is_fully_scored and results[-1].start + scorer.window_seconds <= MAX_CLIP_SECONDS
    )
    diagnostics = DecodeDiagnostics()
    audio_format = resolve_audio_format(scorer, None, result.machine_id)
    raw_windows = read_windows(audio, sample_rate, audio_format, spec.window_samples, diagnostics)
    concealed_starts = {item.start for item in scored if item.message}
    timed_windows = ((start / spec.sample_rate, samples) for start, samples in raw_windows)
    windows = {
        start: _conceal_defects(scorer, samples, result, diagnostics)
        if start in concealed_starts
        else samples
        for start, samples in timed_windows
        if use_all_windows or start == result.start
    }
    comparison = compare_bands(scorer, windows, result.machine_id)
    flagged = [r for r in results if r.status is Status.ANOMALOUS and r.start in windows]
    causes = _find_causes(scorer, flagged, windows, comparison) if flagged else []
    if result.status is Status.UNHEARD and (
        window := _open_window(scorer, result, windows, comparison)
    ):
        causes = window.find_speed_change()  # A slower machine is quieter.
    analysis = None
    if rpm is not None and scored:
        analysed_windows = [windows[r.start] for r in flagged] or list(windows.values())
        causes, analysis = analyse_orders(
            causes, analysed_windows, spec.sample_rate, float(rpm), orders or {}
        )
    return Explanation(
        result, causes[:_MAX_DIFFERENCES], comparison, analysis, windows[result.start]
    )


def _find_causes(
    scorer: Scorer, flagged: list[Result], windows: dict[float, Floats], comparison: BandComparison
) -> list[Difference]:
    """Return the distinct causes of the `flagged` results. `windows` is keyed by start time."""
    spec = scorer.model.spec
    span, window_causes = (min(windows), max(windows) + spec.window_seconds), []
    for result in sorted(flagged, key=lambda r: -r.score):
        if window := _open_window(scorer, result, windows, comparison):
            window_causes += window.find_causes()
    causes = _merge_causes(window_causes, span)
    if all(cause.view == "pattern" for cause in causes):  # A band difference is more specific.
        causes = find_band_differences(comparison, span)[: 1 if window_causes else None] or causes
    return causes


def _open_window(
    scorer: Scorer, result: Result, windows: dict[float, Floats], comparison: BandComparison
) -> "AnomalousWindow | None":
    """Return the analysis of the window of `result`, or None if the detector has none."""
    if scorer.model.calibration.method not in ("compact", "views"):
        return None
    from asd_edge.detectors.compact.explanation.causes import AnomalousWindow  # Slow to import.

    return AnomalousWindow(scorer, result, windows[result.start], comparison)


def _conceal_defects(
    scorer: Scorer, samples: Floats, clip_result: Result, diagnostics: DecodeDiagnostics
) -> Floats:
    """Return `samples` without their defects, so that no dropout is named as a machine fault."""
    machine_id, speed = clip_result.machine_id, to_window_speed(clip_result.speed)
    (result,) = scorer.score_raw_windows([samples], [machine_id], [speed])
    clues = diagnostics.get_clues(resolve_audio_format(scorer, None, machine_id).channel)
    return scorer.diagnoser.diagnose(result, samples, clues).samples


def _merge_causes(window_causes: list[Difference], span: tuple[float, float]) -> list[Difference]:
    """Merge the causes that several windows share into one, which spans all their times."""
    causes: list[Difference] = []
    for new in window_causes:
        is_tone = new.low_hz == new.high_hz
        for index, old in enumerate(causes):
            if old.overlaps(new, 1.03) and (
                old.view == new.view or (is_tone and old.low_hz == old.high_hz)
            ):
                causes[index] = replace(
                    old, start=min(old.start, new.start), end=max(old.end, new.end)
                )
                break
        else:
            causes.append(new)
    # 80% of `span` suffices, since a steady cause may be just under the threshold in one window.
    return [replace(c, throughout=c.end - c.start > 0.8 * (span[1] - span[0])) for c in causes]
