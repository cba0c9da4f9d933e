"""The graph of `compact`.

A window is normal if, for one operating mode, its band statistics match the mode's template and
every feature bin is below the mode's limit.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.linalg import vector_norm
from torch.nn import functional

from asd_edge.audio.decibels import DB_PER_LOG
from asd_edge.detectors.compact.feature_layout import (
    DELTA_POWER_BLOCK,
    INNER_STEPS,
    NEGATIVE_SCORE_SLOPE,
    SPEEDS,
    FeatureLayout,
    StatusThresholds,
    build_speed_matrix,
)
from asd_edge.detectors.compact.graph.envelope import (
    MAINS_COLUMNS,
    PEAK_COLUMNS,
    PROMINENCE_COLUMNS,
    EnvelopeSpectrum,
)
from asd_edge.detectors.compact.graph.network import (
    CompactNetwork,
    compute_mean_log_power,
    compute_spectrum,
)
from asd_edge.model_file.layout import SignalBounds, SpeedColumns
from asd_edge.models.detector import Detector, build_detail_columns
from asd_edge.models.layers import register_constant
from asd_edge.models.operators import concatenate_columns, normalize_vectors, scale_and_shift
from asd_edge.models.signal_meter import SignalMeasures, compute_repeat_correlation
from asd_edge.models.spectrogram import Spectrogram
from asd_edge.models.status_rules import (
    ANOMALY_RULE,
    DEGRADED_SIGNAL_RULES,
    NO_SIGNAL_RULES,
    LessThan,
    Rule,
    StatusRules,
)
from asd_edge.status import Status

# A dead microphone's noise is white or very faint, and background noise is neither.
_MAX_WHITE_DEVIATION_DB, _MIN_BACKGROUND_DB = 2.5, -75
# Added to the distance at another speed. Interpolation smooths noise, which would favour those.
_SPEED_CHANGE_DISTANCE = 0.07
_MIN_NORM = 1e-10
_EXCLUDED_BAND_OFFSET = 1000
# The bins of the groups from `level` to `speed`, in unused columns of the waveform's row.
_LEVEL_COLUMNS = slice(MAINS_COLUMNS.stop, MAINS_COLUMNS.stop + 6)

_IS_MACHINE_ABSENT = [
    LessThan("level_db", "unheard_level"),
    LessThan("unheard_distance", "distance"),
]
_IS_UNSATURATED = LessThan("clipped_fraction", 0.3)  # Saturated audio repeats by chance.
_IS_AUDIBLE = LessThan(_MIN_BACKGROUND_DB, "level_db")


def _build_rules(band_count: int) -> list[Rule]:
    max_white_norm = _MAX_WHITE_DEVIATION_DB / DB_PER_LOG * math.sqrt(band_count)
    is_not_white = LessThan(max_white_norm, "spectral_deviation")
    return [
        *NO_SIGNAL_RULES,
        (Status.STUCK, [LessThan("repeat_ceiling", "repeat_correlation"), _IS_UNSATURATED]),
        (Status.SPEED_UNKNOWN, [LessThan("speed_change", 0)]),
        (Status.SPEED_OUT_OF_RANGE, [LessThan("speed", "min_speed")]),
        (Status.SPEED_OUT_OF_RANGE, [LessThan("max_speed", "speed")]),
        (Status.SPEED_CHANGING, [LessThan("speed", "speed_change", 1 / np.ptp(SPEEDS))]),
        (Status.UNHEARD, [*_IS_MACHINE_ABSENT, _IS_AUDIBLE, is_not_white]),
        *DEGRADED_SIGNAL_RULES,
        (Status.UNHEARD, _IS_MACHINE_ABSENT),
        ANOMALY_RULE,
    ]


class CompactDetector(Detector):
    network: CompactNetwork
    speed_matrices: Tensor
    speed_offsets: Tensor
    gate_columns: Tensor
    gate_gains: Tensor
    reference_rows: Tensor
    noise_floor_offsets: Tensor
    level_weights: Tensor
    # Fitting sets these four by name, also in stored models, so their names never change.
    whitening: Tensor
    band_weighting: Tensor
    """Maps each band's log power ratio to the log weight of each whitened component."""
    bin_weights: Tensor
    """The score for each dB by which a feature bin exceeds its baseline."""
    gate_offsets: Tensor
    """With a scaled line gate, it gives the most dB by which a bin may exceed its baseline."""

    def __init__(self, front_end: Spectrogram, network: CompactNetwork) -> None:
        super().__init__(front_end, network)
        settings = front_end.settings
        self.layout = layout = FeatureLayout(settings.bands, settings.sample_rate)
        self.speed_column = layout.speed_columns.start
        # Parts of the features that are equally wide concatenate without a Pad.
        width = max(layout.bands, _LEVEL_COLUMNS.stop)
        self.envelope = EnvelopeSpectrum(settings.sample_rate, layout.envelope_centres_hz, width)
        bound_names = ["threshold", *SignalBounds._fields, *StatusThresholds._fields]
        bound_names += SpeedColumns._fields
        bound_names += ["padding"] * (layout.head_width - len(bound_names))
        self.rules = StatusRules(_build_rules(layout.bands), bound_names)

        # After the speeds comes a block of zeros, from which the mode's template is subtracted.
        matrices = [build_speed_matrix(network.band_hz, speed) for speed in SPEEDS]
        register_constant(self, "speed_matrices", np.hstack([*matrices, 0 * matrices[0]]))
        offsets = [1 + _SPEED_CHANGE_DISTANCE * (speed != 1) for speed in (*SPEEDS, 1)]
        register_constant(self, "speed_offsets", offsets)
        self.register_buffer("reference_rows", _build_reference_rows(layout), persistent=False)
        self.register_buffer("gate_columns", torch.tensor(layout.gate_columns), persistent=False)
        register_constant(self, "gate_gains", layout.gate_gains)
        register_constant(self, "level_weights", _build_level_weights(width))
        # From a band's log power to that of white noise of the same density. The lower half of the
        # bands is excluded from the minimum.
        white_gain = math.log(settings.n_fft**2 / settings.sample_rate / 2)
        floor_offsets = np.repeat([_EXCLUDED_BAND_OFFSET, -white_gain], layout.bands // 2)
        register_constant(self, "noise_floor_offsets", floor_offsets)
        # Placeholders. The exporter would fold ones out of the graph.
        placeholder = 2 * torch.eye(layout.bands, layout.whitened_size)
        self.register_buffer("whitening", placeholder.repeat(layout.blocks, 1, 1))
        self.register_buffer("band_weighting", placeholder / 8)
        self.register_buffer("bin_weights", 2 * torch.ones(layout.feature_bins.stop))
        self.register_buffer("gate_offsets", 1000 * torch.ones(layout.feature_bins.stop))

    @property
    def reference_width(self) -> int:
        return self.layout.width

    def forward(self, audio: Tensor, reference: Tensor) -> tuple[Tensor, ...]:
        measures = self.signal_meter(audio)
        # ONNX Runtime follows this order, so the readers of `centred` find it in the CPU's cache.
        centred = audio - audio.mean(dim=1, keepdim=True)
        repeat_correlation = compute_repeat_correlation(
            centred, self.front_end.settings.sample_rate
        )
        *envelopes, waveform = self.envelope(centred)
        power = self.front_end.power(audio) + self.front_end.settings.power_floor
        spectrogram = power.log()
        head = reference[:, : 3 * self.layout.head_width]
        bounds, centres, scales = head.split(self.layout.head_width, dim=1)
        speed = bounds.split(1, dim=1)[self.layout.speed_columns.start]
        broadband = waveform + self._compute_level_terms(measures, spectrogram, speed)
        absence = -functional.max_pool1d(waveform[:, None], 3, stride=1, padding=1).flatten(1)
        spectral_bins, statistics = self.network(spectrogram, power)
        features = concatenate_columns(
            [
                (broadband, _LEVEL_COLUMNS),
                (broadband, MAINS_COLUMNS),  # hum
                *((envelope, PROMINENCE_COLUMNS) for envelope in envelopes),  # impacts
                (broadband, PEAK_COLUMNS),  # vibration
                (absence, _select_inner_steps(PEAK_COLUMNS)),  # missing_line
                *((part, slice(None)) for part in spectral_bins),
                (waveform, PROMINENCE_COLUMNS),  # The line gates of those two groups.
                (absence, _select_inner_steps(PROMINENCE_COLUMNS)),
                *((part, slice(None)) for part in statistics),
            ]
        )

        distances = self._compute_distances(features, reference)
        score = self._compute_score(features, (distances - centres) / scales, reference)
        distance = distances.amin(dim=1, keepdim=True)
        relative_spectrum = compute_spectrum(spectrogram) - compute_mean_log_power(spectrogram)
        operands = measures._asdict() | {
            "score": score,
            "distance": distance,
            "repeat_correlation": repeat_correlation,
            "spectral_deviation": vector_norm(relative_spectrum, dim=1, keepdim=True),
        }
        status = self.rules(operands, bounds)
        columns = [*build_detail_columns(status, distance, measures), repeat_correlation]
        return score.reshape(-1), torch.cat(columns, dim=1), features, spectrogram, distances

    def _compute_score(self, features: Tensor, linear_scores: Tensor, reference: Tensor) -> Tensor:
        """Return the worst feature's score in the mode where that is lowest: (batch, 1)."""
        layout = self.layout
        distance_scores = functional.leaky_relu(linear_scores, NEGATIVE_SCORE_SLOPE)
        excess_db = features[:, None, layout.feature_bins] - layout.get_part(reference, "baselines")
        gates = features.index_select(1, self.gate_columns)
        gates = scale_and_shift(gates, self.gate_gains, self.gate_offsets)
        bin_scores = (torch.minimum(excess_db, gates[:, None]) * self.bin_weights).amax(dim=2)
        return torch.maximum(distance_scores, bin_scores).amin(dim=1, keepdim=True)

    def _compute_distances(self, features: Tensor, reference: Tensor) -> Tensor:
        """Return 1 - the mean cosine of each block with each template's: (batch, modes).

        Background noise that is louder than usual masks the machine. So each band is weighted by
        the mode's usual power there, divided by the window's.
        """
        layout = self.layout
        statistics = features[:, layout.band_statistics].reshape(-1, layout.blocks, layout.bands)
        log_ratios = (
            layout.get_part(reference, "band_levels")
            - statistics[:, DELTA_POWER_BLOCK : DELTA_POWER_BLOCK + 1]
        )
        log_weights = (log_ratios @ self.band_weighting)[:, :, None, None]

        # (batch, modes, speeds + 1, blocks, whitened_size): the statistics at each speed minus the
        # background, followed by the negated template.
        rows = reference.reshape(-1, layout.width // layout.whitened_size, layout.whitened_size)
        differences = self._whiten_at_speeds(statistics)[:, None] - rows[:, self.reference_rows]
        vectors = normalize_vectors(log_weights.exp() * differences, _MIN_NORM, layout.blocks**-0.5)
        vectors = vectors.reshape(
            -1, layout.modes, len(SPEEDS) + 1, layout.blocks * layout.whitened_size
        )
        # -cos at each speed. The last is the template's with itself, and never the minimum.
        products = vectors[:, :, -1:] @ vectors.transpose(2, 3)
        products = products.reshape(-1, layout.modes, len(SPEEDS) + 1)
        return (products + self.speed_offsets).amin(dim=2)

    def _whiten_at_speeds(self, statistics: Tensor) -> Tensor:
        """Map (batch, blocks, bands) to (batch, speeds + 1, blocks, whitened_size)."""
        block_count, band_count, size = map(int, self.whitening.shape)
        # With the blocks first, the second MatMul does not broadcast over the batch.
        shifted = statistics.transpose(0, 1) @ self.speed_matrices
        whitened = shifted.reshape(block_count, -1, band_count) @ self.whitening
        return whitened.transpose(0, 1).reshape(-1, len(SPEEDS) + 1, block_count, size)

    def _compute_level_terms(
        self, measures: SignalMeasures, spectrogram: Tensor, speed: Tensor
    ) -> Tensor:
        """Return the dB to add to the waveform's row: the level bins, and offsets for the rest."""
        band_floors = compute_spectrum(spectrogram) + self.noise_floor_offsets
        levels = [
            measures.level_db,
            measures.peak_to_peak_db,
            compute_mean_log_power(spectrogram),
            band_floors.amin(dim=1, keepdim=True),
            speed,
        ]
        return torch.cat(levels, dim=1) @ self.level_weights


def _select_inner_steps(columns: slice) -> slice:
    return slice(columns.start + INNER_STEPS.start, columns.start + INNER_STEPS.stop)


def _build_reference_rows(layout: FeatureLayout) -> Tensor:
    """Return (modes, speeds + 1, blocks) row indices: the background thrice, then the template."""
    first_row = layout.slots["backgrounds"][0].start // layout.whitened_size
    rows = first_row + torch.arange(2 * layout.modes * layout.blocks)
    backgrounds, templates = rows.reshape(2, layout.modes, -1)
    return torch.stack([backgrounds] * len(SPEEDS) + [templates], dim=1)


def _build_level_weights(width: int) -> NDArray[np.float64]:
    """Return the (5, `width`) matrix that `_compute_level_terms` applies to its five terms."""
    level_db, peak_to_peak_db, mean_log_power, log_noise_floor, speed = np.eye(5)
    weights = np.zeros((width, 5))
    overload, floor = level_db - 2 * peak_to_peak_db, DB_PER_LOG * log_noise_floor - level_db
    weights[_LEVEL_COLUMNS] = [level_db, -level_db, overload, floor, speed, -speed]
    weights[MAINS_COLUMNS], weights[PEAK_COLUMNS] = -level_db, -DB_PER_LOG * mean_log_power
    return weights.T
