"""The exported graph, from waveform to score and status."""

import torch
from torch import Tensor, nn

from asd_edge.model_file.layout import DetailColumn, ModeLayout, SignalBounds
from asd_edge.models.network import Network
from asd_edge.models.signal_meter import SignalMeasures, SignalMeter
from asd_edge.models.spectrogram import Spectrogram
from asd_edge.models.status_rules import (
    ANOMALY_RULE,
    DEGRADED_SIGNAL_RULES,
    NO_SIGNAL_RULES,
    StatusRules,
)

OUTPUT_NAMES = ("score", "details", "features", "spectrogram", "distances")


class Detector(nn.Module):
    """The inputs and outputs are those of docs/model-format.md."""

    speed_column: int | None = None
    """The index of `SpeedColumns` in a reference, if the detector takes a speed."""

    def __init__(self, front_end: Spectrogram, network: Network) -> None:
        super().__init__()
        self.front_end, self.network = front_end, network
        self.signal_meter = SignalMeter(front_end.settings)
        self.rules = StatusRules(
            [*NO_SIGNAL_RULES, *DEGRADED_SIGNAL_RULES, ANOMALY_RULE], SignalBounds._fields
        )

    @property
    def reference_width(self) -> int:
        return ModeLayout(self.network.modes).compute_width(self.network.reference_size)

    def forward(self, audio: Tensor, reference: Tensor) -> tuple[Tensor, ...]:
        measures = self.signal_meter(audio)
        spectrogram = self.front_end(audio)
        features = self.network(spectrogram)

        layout = ModeLayout(self.network.modes)
        distances = self.network.distance(features, reference[:, layout.references])
        scores = (distances - reference[:, layout.centres]) / reference[:, layout.spreads]
        score, distance = scores.amin(dim=1, keepdim=True), distances.amin(dim=1, keepdim=True)
        values = measures._asdict() | {"score": score, "threshold": reference[:, layout.threshold]}
        status = self.rules(values, reference[:, layout.bounds])
        details = torch.cat(build_detail_columns(status, distance, measures), dim=1)
        return score.reshape(-1), details, features, spectrogram, distances


def build_detail_columns(
    status: Tensor, distance: Tensor, measures: SignalMeasures
) -> list[Tensor]:
    """Return the columns with which every graph's `details` begins."""
    columns = measures._asdict() | {"status": status, "distance": distance}
    return [columns[detail.name.lower()] for detail in DetailColumn]
