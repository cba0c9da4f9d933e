"""Lopez et al., "A speaker recognition approach to anomaly detection" (DCASE 2020)."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from asd_edge.config import check_range
from asd_edge.models.layers import (
    AdditiveMarginHead,
    BandNormalization,
    normalize_l2,
    pool_statistics,
)
from asd_edge.models.network import Network
from asd_edge.models.tracing import get_static_shape


@dataclass(frozen=True)
class XVectorArchitecture:
    encoder_channels: int = 64
    xvector: bool = True
    pooled_channels: int = 1500
    embedding_size: int = 128
    dropout: float = 0.1
    head: Literal["ams", "fc"] = "ams"
    ams_scale: float = 30
    ams_margin: float = 0.35
    scoring: Literal["cosine", "softmax"] = "cosine"

    def __post_init__(self) -> None:
        check_range(self, 2, 8192, "encoder_channels", "pooled_channels", "embedding_size")
        check_range(self, 0, 0.9, "dropout", "ams_margin")
        check_range(self, 1, 100, "ams_scale")

    @property
    def min_frames(self) -> int:
        """The minimum input frame count that leaves 2 to pool after the unpadded convolutions."""
        return 12 + 2 * (8 if self.xvector else 2)


class Encoder(nn.Module):
    """(batch, bands, frames) to (batch, 6 * (bands - 12) // 2, (frames - 12) // 2)."""

    def __init__(self, bands: int, channels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(1, channels, 7),
            nn.BatchNorm2d(channels),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels, channels // 2, 5),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels // 2, 6, 3),
            nn.MaxPool2d(2),
            nn.ReLU(),
        )
        self.width = 6 * ((bands - 12) // 2)

    def forward(self, spectrogram: Tensor) -> Tensor:
        feature_maps: Tensor = self.layers(spectrogram[:, None])
        return feature_maps.reshape(-1, self.width, get_static_shape(feature_maps)[-1])


class XVector(nn.Module):
    """(batch, width, frames) to an embedding (batch, embedding_size)."""

    def __init__(self, width: int, architecture: XVectorArchitecture) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        layer_sizes = [(width, 3), (width, 3), (width, 3), (architecture.pooled_channels, 1)]
        for channels, kernel in layer_sizes:
            layers += [nn.Conv1d(width, channels, kernel), nn.BatchNorm1d(channels), nn.ReLU()]
        self.frame_layers = nn.Sequential(*layers)
        self.embed = nn.Linear(2 * architecture.pooled_channels, architecture.embedding_size)
        self.dropout = nn.Dropout(architecture.dropout)

    def forward(self, frames: Tensor) -> Tensor:
        embedding: Tensor = self.dropout(self.embed(pool_statistics(self.frame_layers(frames))))
        return embedding


class LinearHead(nn.Linear):
    def forward(self, embedding: Tensor, targets: Tensor | None = None) -> Tensor:
        return super().forward(embedding).float()


class XVectorNetwork(Network):
    """Normalisation by machine type, encoder, optional x-vector, and a classifier of machines."""

    def __init__(
        self, architecture: XVectorArchitecture, bands: int, types: int, classes: int
    ) -> None:
        super().__init__()
        self.scoring = architecture.scoring
        self.served_type = 0
        self.normalization = BandNormalization(types, bands)
        self.encoder = Encoder(bands, architecture.encoder_channels)
        self.xvector = XVector(self.encoder.width, architecture) if architecture.xvector else None
        width = architecture.embedding_size if architecture.xvector else 2 * self.encoder.width
        self.head = (
            AdditiveMarginHead(width, classes, architecture.ams_scale, architecture.ams_margin)
            if architecture.head == "ams"
            else LinearHead(width, classes)
        )
        self.reference_size = width if architecture.scoring == "cosine" else classes

    def embed(self, spectrogram: Tensor, types: Tensor | int) -> Tensor:
        """Return the embedding of `spectrogram`, normalised per machine type index in `types`."""
        frames = self.encoder(self.normalization(spectrogram, types))
        return pool_statistics(frames) if self.xvector is None else self.xvector(frames)

    def forward(self, spectrogram: Tensor) -> Tensor:
        embedding = self.embed(spectrogram, self.served_type)
        return embedding if self.scoring == "cosine" else self.head(embedding)

    def distance(self, features: Tensor, reference: Tensor) -> Tensor:
        compute_distance = (
            compute_log_cosine_distance if self.scoring == "cosine" else compute_softmax_log_odds
        )
        return compute_distance(features, reference)


def compute_log_cosine_distance(embedding: Tensor, mean_embedding: Tensor) -> Tensor:
    """Return log(1 - cosine similarity) of each pair of rows, as (batch, 1)."""
    # Half the squared chord length equals 1 - cosine, and avoids catastrophic cancellation.
    chord = normalize_l2(embedding) - normalize_l2(mean_embedding)
    return torch.log((chord * chord).sum(dim=1, keepdim=True) / 2 + 1e-9)


def compute_softmax_log_odds(logits: Tensor, class_weights: Tensor) -> Tensor:
    """Return the log-odds of sum(class_weights * softmax(logits)), as (batch, 1).

    Log-odds keep their order where the sum rounds to 0 or 1. With a weight of 0 for the machine's
    class and 1 for the others, the sum is 1 - P(machine).
    """
    log_numerator = _compute_weighted_logsumexp(logits, class_weights)
    return log_numerator - _compute_weighted_logsumexp(logits, 1 - class_weights)


def _compute_weighted_logsumexp(logits: Tensor, weights: Tensor) -> Tensor:
    """Return log(sum(weights * exp(logits))) of each row, without overflow or log(0)."""
    zero_weight_mask = (weights < 1e-6).float()
    terms = logits + torch.log(weights + zero_weight_mask) - 1e9 * zero_weight_mask
    max_term = terms.amax(dim=1, keepdim=True)
    return max_term + torch.log(torch.exp(terms - max_term).sum(dim=1, keepdim=True))
