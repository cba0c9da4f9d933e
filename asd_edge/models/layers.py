"""Layers that several networks share."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from asd_edge.models.network import full_precision


class BandNormalization(nn.Module):
    """Standardises each band with the training mean and deviation of a group of machines."""

    gain: Tensor
    offset: Tensor

    def __init__(self, groups: int, bands: int) -> None:
        super().__init__()
        self.register_buffer("gain", torch.ones(groups, bands, 1))
        self.register_buffer("offset", torch.zeros(groups, bands, 1))

    def fit(self, group: int, mean: Tensor, deviation: Tensor) -> None:
        # An empty mel filter has no deviation at all.
        self.gain[group, :, 0] = 1 / deviation.clamp(min=0.1)
        self.offset[group, :, 0] = -mean * self.gain[group, :, 0]

    def forward(self, spectrogram: Tensor, group: Tensor | int) -> Tensor:
        return spectrogram * self.gain[group] + self.offset[group]


class AdditiveMarginHead(nn.Module):
    """Returns logits: `scale` * (the cosine to each class's direction - `margin` * its target)."""

    def __init__(self, width: int, classes: int, scale: float, margin: float) -> None:
        super().__init__()
        self.directions = nn.Parameter(nn.init.xavier_normal_(torch.empty(classes, width)))
        self.scale, self.margin = scale, margin

    def forward(self, embedding: Tensor, targets: Tensor | None = None) -> Tensor:
        with full_precision(embedding):
            cosines = normalize_l2(embedding.float()) @ normalize_l2(self.directions).T
            return self.scale * (cosines if targets is None else cosines - self.margin * targets)


def normalize_l2(vectors: Tensor) -> Tensor:
    return vectors / ((vectors * vectors).sum(dim=1, keepdim=True) + 1e-12).sqrt()


def compute_mean_and_std(frames: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and standard deviation of (batch, channels, frames) over the frames."""
    mean = frames.mean(dim=2)
    centred = frames - mean[:, :, None]
    return mean, ((centred * centred).mean(dim=2) + 1e-4).sqrt()


def pool_statistics(frames: Tensor) -> Tensor:
    """Concatenate means and deviations: (batch, channels, frames) to (batch, 2 * channels)."""
    return torch.cat(compute_mean_and_std(frames.float()), dim=1)


def register_constant(module: nn.Module, name: str, values: ArrayLike) -> None:
    """Add `values` to `module` as a float32 buffer that checkpoints leave out."""
    tensor = torch.tensor(np.array(values, np.float32))
    tensor[tensor.abs() < 1e-30] = 0  # Many CPUs are slow on denormal numbers.
    module.register_buffer(name, tensor, persistent=False)
