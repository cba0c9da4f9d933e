"""Explaining a `compact` model's anomalous window from the feature groups over the threshold."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from asd_edge.audio.samples import Floats
from asd_edge.calibration.graph_editing import read_constant
from asd_edge.calibration.methods import read_fit_config
from asd_edge.detectors.band_comparison import BandComparison, find_runs
from asd_edge.detectors.compact.explanation.spectrum import Spectrum
from asd_edge.detectors.compact.feature_layout import (
    INNER_STEPS,
    MAINS_HZ,
    FeatureGroup,
    FeatureLayout,
    compute_rate_steps_hz,
)
from asd_edge.detectors.compact.fitting.masks import Masks
from asd_edge.detectors.compact.fitting.parameters import MachineParameters, find_modes_near_speed
from asd_edge.detectors.compact.fitting.schema import MODE_PARAMETERS_SCHEMA
from asd_edge.detectors.compact.fitting.version_2 import VIEWS_BIN_WEIGHTS_TENSOR, ViewsLayout
from asd_edge.detectors.compact.speed_ratio import SpeedComparator, warp_to_speed
from asd_edge.detectors.difference import (
    Difference,
    format_frequency_range,
    format_level_change,
    format_rate,
)
from asd_edge.model_file.layout import build_reference_row
from asd_edge.runtime.results import Result
from asd_edge.runtime.scorer import Scorer
from asd_edge.speeds import SPEED_TOLERANCE, to_window_speed

_EXISTING_TONE_DB = 6
_MIN_HISS_EXCESS_DB = 3
_SPEED_DEPENDENT_GROUPS = (
    FeatureGroup.IMPACTS,
    FeatureGroup.VIBRATION,
    FeatureGroup.TONE,
    FeatureGroup.SQUEAL,
    FeatureGroup.KNOCK,
)


class AnomalousWindow:
    """One anomalous window, compared with the operating mode under which it scores lowest."""

    def __init__(
        self,
        scorer: Scorer,
        result: Result,
        samples: Floats,
        comparison: BandComparison,
    ) -> None:
        model, spec = scorer.model, scorer.model.spec
        machine, self._band_hz = model.machines[result.machine_id], model.band_hz
        speed, has_speeds = to_window_speed(result.speed), result.machine_id in model.speed_ranges
        reference = build_reference_row(model.get_reference(result.machine_id, speed))[None]
        outputs = scorer.backend.run(samples[None], reference, ["features", "distances"])
        self._features, distances = (output[0] for output in outputs)
        if model.calibration.method == "views":
            layout: FeatureLayout = ViewsLayout(len(model.band_hz), spec.sample_rate)
            self._weights = read_constant(model.graph, VIEWS_BIN_WEIGHTS_TENSOR)
            self._gates = np.full_like(self._weights, np.inf)
        else:
            layout = FeatureLayout(len(model.band_hz), spec.sample_rate)
            masks = Masks(layout, read_fit_config(model.calibration), spec.window_seconds)
            self._weights, gate_offsets = masks.constants.values()
            self._gates = layout.gate_gains * self._features[layout.gate_columns] + gate_offsets
        centres, scales, baselines = (
            layout.get_part(reference, name)[0] for name in ("centres", "scales", "baselines")
        )
        excess_db = np.minimum(self._features[layout.feature_bins] - baselines, self._gates)
        template_scores = (distances - centres) / scales
        scores = np.maximum((excess_db * self._weights).max(axis=1), template_scores)
        # Without speeds, the first slots are the modes. With them, a slot may lie between two.
        slot = mode_index = int(scores[: None if has_speeds else machine.stats.mode_count].argmin())
        is_at_mode_speed = True
        if has_speeds:
            modes = MachineParameters.from_machine(machine).modes
            mode_index = min(
                find_modes_near_speed(modes, result.speed),
                key=lambda i: np.abs(modes[i].mean - self._features)[layout.band_statistics].sum(),
            )
            # Between learnt speeds, the lines are expected to have moved from the mode's.
            is_at_mode_speed = _is_only_speed(result.speed, modes[mode_index].speed_range)

        self._layout, self._threshold, self._comparison = layout, machine.threshold, comparison
        mean_key = MODE_PARAMETERS_SCHEMA.keys["mean"].with_suffix(str(mode_index))
        self._mode_mean: Floats = mean_key.read(machine.stats.arrays)
        self._baselines = baselines[slot]
        self._is_template_flagged = template_scores[slot] > machine.threshold
        self._span = result.start, result.start + spec.window_seconds
        self._spectrum = Spectrum(samples, spec.sample_rate)
        self._rate_hz = compute_rate_steps_hz(spec.sample_rate)
        self._comparator = SpeedComparator(layout, model.band_hz)
        self._speed = (
            self._comparator.detect_change(self._mode_mean, self._features)
            if is_at_mode_speed
            else None
        )

    def find_speed_change(self) -> list[Difference]:
        """Return a cause if the window sounds like the machine at another speed."""
        if self._speed is None:
            return []
        percent, direction = abs(100 * (self._speed - 1)), "faster" if self._speed > 1 else "slower"
        description = f"{percent:.0f}% {direction}, like the same machine at another speed"
        return [self._build_difference("speed", description)]

    def find_causes(self) -> list[Difference]:
        """Return each cause once, most specific first, since one fault can flag several groups."""
        causes = _drop_harmonics([*self._find_tones()])
        # A new tone beats with its neighbours, which appears as modulation in the envelopes.
        modulations = [
            cause
            for cause in self._find_modulations()
            if not any(cause.overlaps(t, 2) for t in causes)
        ]
        # A pulsed source also raises the vibration features at its repetition rate.
        is_pulsed = modulations or not all(tone.throughout for tone in causes)
        other_causes = [*([] if is_pulsed else self._find_vibrations()), *self._find_hiss()]
        causes += modulations
        causes += [
            cause
            for cause in other_causes
            if not any(cause.overlaps(other, 1.25) for other in causes)
        ]
        if causes := [*self.find_speed_change(), *causes]:
            return causes
        # A drop in gain weakens every line too.
        changes = [*self._find_broadband_changes()] or [*self._find_missing_lines()]
        return [*changes, *self._find_template_change()]

    def _find_tones(self) -> Iterator[Difference]:
        steady_mask, transient_mask = (
            self._compute_bin_scores(group)[0] > self._threshold
            for group in (FeatureGroup.TONE, FeatureGroup.SQUEAL)
        )
        for bands in find_runs(steady_mask | transient_mask, 1):
            hz = self._spectrum.find_peak_hz(*self._get_edges_hz(self._band_hz, bands))
            if not self._spectrum.is_tone(hz):
                continue
            band = int(np.abs(self._band_hz - hz).argmin())
            db, interval = self._comparison.measure_band_excess(band, self._span)
            is_existing = (
                self._select_group(self._mode_mean, FeatureGroup.TONE)[0, band] > _EXISTING_TONE_DB
            )
            description = f"the tone at {hz:,.0f} Hz is {format_level_change(db)}"
            if not is_existing:
                description = f"a new tone at {hz:,.0f} Hz, {db:.0f} dB above normal"
            group = FeatureGroup.TONE if steady_mask[bands].any() else FeatureGroup.SQUEAL
            tone = self._build_difference(group.value, description, (hz, hz), db)
            yield (
                tone
                if interval is None
                else replace(tone, start=interval[0], end=interval[1], throughout=False)
            )

    def _find_modulations(self) -> Iterator[Difference]:
        impacts, knock = map(self._compute_bin_scores, (FeatureGroup.IMPACTS, FeatureGroup.KNOCK))
        full_band = float(self._band_hz[0]), float(self._band_hz[-1])
        step = impacts.max(axis=0).argmax()
        rises = self._select_group(self._features - self._mode_mean, FeatureGroup.IMPACTS)[:, step]
        # Impacts excite some bands far more than others, whereas a wobble modulates all equally.
        if impacts.max() > self._threshold and rises.min() > rises.max() / 2:
            rate = self._spectrum.estimate_repetition_rate(*full_band) or self._rate_hz[step]
            yield self._build_difference("wobble", f"the whole sound pulses {format_rate(rate)}")
            return
        bands_by_group = {}
        if flagged_runs := find_runs(knock[0] > self._threshold, 4):
            bands = max(flagged_runs, key=lambda run: knock[0, run].max())
            bands_by_group[FeatureGroup.KNOCK] = self._get_edges_hz(self._band_hz[1::2], bands)
        if impacts.max() > self._threshold:
            centre = self._layout.envelope_centres_hz[impacts.max(axis=1).argmax()]
            bands_by_group[FeatureGroup.IMPACTS] = centre / 1.6, min(centre * 1.6, full_band[1])
        # A repetition rate identifies a part, so knocks in another band must not hide it.
        causes_by_rate: dict[float, Difference] = {}
        for group, band in bands_by_group.items():
            if (rate_hz := self._spectrum.estimate_repetition_rate(*band)) is None:
                continue
            cause = self._build_impacts(group, band, rate_hz)
            if not any(
                cause.overlaps(other) or _is_harmonic(max(rate_hz, hz), min(rate_hz, hz))
                for hz, other in causes_by_rate.items()
            ):
                causes_by_rate[rate_hz] = cause
        yield from causes_by_rate.values()
        if bands_by_group and not causes_by_rate:
            yield self._build_impacts(*next(iter(bands_by_group.items())), rate_hz=None)

    def _build_impacts(
        self, group: FeatureGroup, band: tuple[float, float], rate_hz: float | None
    ) -> Difference:
        if rate_hz is None:
            description = f"irregular knocks or rattling at {format_frequency_range(*band)}"
        else:
            if group is FeatureGroup.IMPACTS:
                band = self._spectrum.find_modulated_band(rate_hz, self._band_hz[::3].tolist())
            description = f"impacts {format_rate(rate_hz)}, at {format_frequency_range(*band)}"
        return self._build_difference(
            group.value, description, band, self._measure_band_excess(band)
        )

    def _find_vibrations(self) -> Iterator[Difference]:
        scores = self._compute_bin_scores(FeatureGroup.VIBRATION)[0]
        if scores.max() > self._threshold:  # Further peaks are usually its harmonics.
            step = int(scores.argmax())
            hz = self._spectrum.find_peak_hz(
                *self._get_edges_hz(self._rate_hz, slice(step, step + 1))
            )
            db = float(
                self._select_group(self._features - self._mode_mean, FeatureGroup.VIBRATION)[
                    0, step
                ]
            )
            description = f"hum or vibration at {hz:.0f} Hz, {db:.0f} dB above normal"
            yield self._build_difference("vibration", description, (hz, hz), db)

    def _find_missing_lines(self) -> Iterator[Difference]:
        scores = self._compute_bin_scores(FeatureGroup.MISSING_LINE).ravel()
        if scores.max(initial=0) > self._threshold:
            step = int(scores.argmax())
            hz = float(self._rate_hz[INNER_STEPS][step])
            change = self._select_group(self._mode_mean - self._features, FeatureGroup.MISSING_LINE)
            db = float(change[0, step])
            description = f"the hum or vibration near {hz:.0f} Hz is gone, as after a stop"
            yield self._build_difference("missing_line", description, (hz, hz), db)

    def _find_hiss(self) -> Iterator[Difference]:
        scores = {
            group: self._compute_bin_scores(group)[0]
            for group in (FeatureGroup.HISS, FeatureGroup.LEAK)
        }
        group = max(scores, key=lambda group: scores[group].max())
        excess = self._select_group(self._features - self._mode_mean, FeatureGroup.HISS)[0]
        peak_index = int(scores[group].argmax())
        # The group `leak` also rises when the octave below gets quieter.
        if scores[group][peak_index] > self._threshold and excess[peak_index] > _MIN_HISS_EXCESS_DB:
            louder_runs = find_runs(excess >= excess[peak_index] / 2, 0)
            band = self._get_edges_hz(
                self._band_hz[2::4], next(r for r in louder_runs if peak_index < r.stop)
            )
            db = self._measure_band_excess(band)
            description = (
                f"hiss or rubbing at {format_frequency_range(*band)}, {format_level_change(db)}"
            )
            yield self._build_difference(group.value, description, band, db)

    def _find_broadband_changes(self) -> Iterator[Difference]:
        if self._compute_bin_scores(FeatureGroup.LEVEL).max() > self._threshold:
            db = float(
                self._select_group(self._features - self._mode_mean, FeatureGroup.LEVEL)[0, 0]
            )
            yield self._build_difference("level", f"{format_level_change(db)} overall", db=db)
        elif self._compute_bin_scores(FeatureGroup.FLOOR).max() > self._threshold:
            yield self._build_difference("floor", "hiss over the whole band")
        elif (hum := self._compute_bin_scores(FeatureGroup.HUM)).max() > self._threshold:
            hz = MAINS_HZ[hum.argmax() % len(MAINS_HZ)]
            yield self._build_difference("hum", f"mains hum at {hz} Hz", (hz, hz))
        elif self._compute_bin_scores(FeatureGroup.OVERLOAD).max() > self._threshold:
            yield self._build_difference("overload", "the peaks are flattened, as by an overload")

    def _find_template_change(self) -> Iterator[Difference]:
        if self._is_template_flagged:
            change = np.abs(
                self._comparator.select_band_features(self._features - self._mode_mean)
            ).sum(axis=0)
            hz = float(
                self._band_hz[np.convolve(change - np.median(change), np.ones(5), "same").argmax()]
            )
            description = f"the machine's usual pattern has changed, most around {hz:,.0f} Hz"
            yield replace(self._build_difference("pattern", description), peak_hz=hz)

    def _compute_bin_scores(self, group: FeatureGroup) -> Floats:
        """Return each bin's score in `group`, against a mask widened to the detected speed."""
        baselines = self._select_group(self._baselines, group)
        if self._speed is not None and group in _SPEED_DEPENDENT_GROUPS:
            hz_by_bin_count = {
                len(self._band_hz) // 2: self._band_hz[1::2],
                len(self._band_hz): self._band_hz,
            }
            hz = (
                self._rate_hz
                if group in _SPEED_DEPENDENT_GROUPS[:2]
                else hz_by_bin_count[baselines.shape[1]]
            )
            baselines = np.maximum(baselines, warp_to_speed(baselines, hz, self._speed))
        excess = self._select_group(self._features, group) - baselines
        excess = np.minimum(excess, self._select_group(self._gates, group))
        return np.asarray(excess * self._select_group(self._weights, group))

    def _select_group(self, values: Floats, group: FeatureGroup) -> Floats:
        return values[self._layout.group_slices[group]].reshape(self._layout.shapes[group])

    def _measure_band_excess(self, band: tuple[float, float]) -> float:
        """Return the largest mean excess in dB in this window, within `band` (low Hz, high Hz)."""
        first, last = np.searchsorted(self._band_hz, band)
        return float(
            self._comparison.get_excess_in_span(self._span)[first - (first > 0) : last + 1]
            .mean(axis=1)
            .max()
        )

    @staticmethod
    def _get_edges_hz(centres: Floats, bins: slice) -> tuple[float, float]:
        """Return the centre frequencies just before and just after `bins`."""
        return float(centres[max(bins.start - 1, 0)]), float(
            centres[min(bins.stop, len(centres) - 1)]
        )

    def _build_difference(
        self, view: str, description: str, band: tuple[float, float] | None = None, db: float = 0
    ) -> Difference:
        low, high = band or (float(self._band_hz[0]), float(self._band_hz[-1]))
        return Difference(low, high, (low * high) ** 0.5, *self._span, db, True, view, description)


def _is_only_speed(speed: float | None, speed_range: tuple[float, float] | None) -> bool:
    """Return whether all of `speed_range` counts as `speed`."""
    if speed is None or speed_range is None:
        return False
    return all(abs(limit - speed) <= 2 * SPEED_TOLERANCE * speed for limit in speed_range)


def _drop_harmonics(tones: list[Difference]) -> list[Difference]:
    """Return `tones`, which are sorted by frequency, without the harmonics of lower ones."""
    fundamentals: list[Difference] = []
    for tone in tones:
        if not any(_is_harmonic(tone.peak_hz, lower.peak_hz) for lower in fundamentals):
            fundamentals.append(tone)
    return fundamentals


def _is_harmonic(hz: float, fundamental_hz: float) -> bool:
    order = hz / fundamental_hz
    return order < 8 and abs(order - round(order)) < 0.02
