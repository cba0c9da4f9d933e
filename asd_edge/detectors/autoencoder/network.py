"""The DCASE 2020 baseline, and the residual autoencoders of Chen et al."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from asd_edge.models.network import Network
from asd_edge.models.tracing import get_static_shape

_DECIBELS_PER_LOG = 10 / math.log(10)


@dataclass(frozen=True)
class Topology:
    stages: int
    """Each stage encodes the residual of the preceding ones, and the outputs are summed."""
    encoder_layers: int
    decoder_layers: int
    """Including the output layer."""
    skips: tuple[tuple[int, int], ...] = ()
    """(a, b) adds the output of encoder layer a to that of layer b, counted from 1."""


TOPOLOGIES = {
    "baseline":           Topology(1, 4, 5),
    "iteration-residual": Topology(2, 4, 5),
    "encoder-residual":   Topology(1, 6, 6, ((1, 4), (2, 5), (3, 6))),
    "mix-residual-13":    Topology(2, 4, 5, ((1, 3),)),
    "mix-residual-1324":  Topology(2, 4, 5, ((1, 3), (2, 4))),
}  # fmt: skip


class Dense(nn.Module):
    def __init__(self, input_size: int, output_size: int) -> None:
        super().__init__()
        self.linear = _create_glorot_linear(input_size, output_size)
        self.norm = nn.BatchNorm1d(output_size, eps=1e-3)

    def forward(self, vectors: Tensor, slopes: list[Tensor] | None = None) -> Tensor:
        """Return ReLU(BatchNorm(Linear(vectors))). Append d output / d linear to `slopes`."""
        if torch.onnx.is_in_onnx_export():  # The exporter folds BatchNorm only into a Conv.
            return functional.linear(vectors, *self._fold_batch_norm()).relu()
        linear = self.linear(vectors)
        output: Tensor = self.norm(linear).relu()
        if slopes is not None:
            variance = linear.var(dim=0, correction=0) if self.training else self.norm.running_var
            assert variance is not None
            slopes.append((output > 0) * self.norm.weight * (variance + self.norm.eps).rsqrt())
        return output

    def _fold_batch_norm(self) -> tuple[Tensor, Tensor]:
        """Return the (weight, bias) of the linear layer with BatchNorm folded in."""
        assert self.norm.running_mean is not None
        assert self.norm.running_var is not None
        gain = self.norm.weight / (self.norm.running_var + self.norm.eps).sqrt()
        bias = (self.linear.bias - self.norm.running_mean) * gain + self.norm.bias
        return self.linear.weight * gain[:, None], bias


class Stage(nn.Module):
    """One autoencoder of vectors (count, size)."""

    def __init__(self, topology: Topology, size: int, width: int, bottleneck: int) -> None:
        super().__init__()
        self.skip_sources = {target: source for source, target in topology.skips}
        sizes = [size, *[width] * topology.encoder_layers, bottleneck]
        self.encoder = nn.ModuleList(map(Dense, sizes, sizes[1:]))
        sizes = [bottleneck, *[width] * (topology.decoder_layers - 1)]
        self.decoder = nn.Sequential(
            *map(Dense, sizes, sizes[1:]), _create_glorot_linear(width, size)
        )

    def encode(self, vectors: Tensor, slopes: list[Tensor] | None = None) -> Tensor:
        """Return the codes of `vectors`, and append each layer's derivatives to `slopes`."""
        outputs = [vectors]
        for layer_number, layer in enumerate(self.encoder, 1):
            output = layer(outputs[-1], slopes)
            skip = self.skip_sources.get(layer_number)
            outputs.append(output if skip is None else output + outputs[skip])
        return outputs[-1]

    def compute_contractive_penalty(self, slopes: list[Tensor]) -> Tensor:
        """Return the squared Frobenius norm of each code's Jacobian, at fixed batch statistics.

        The Jacobian J is back-propagated from the code only as far as the first layer's output: the
        norm of J W needs only the small matrix W W', not the wide input.
        """
        weights = [layer.get_parameter("linear.weight") for layer in self.encoder]
        jacobians: dict[int, Tensor] = {len(weights): torch.eye(len(weights[-1])).to(weights[-1])}
        for layer_number in range(len(weights), 1, -1):
            jacobian = jacobians.pop(layer_number)
            if source := self.skip_sources.get(layer_number):
                jacobians[source] = jacobians.get(source, 0) + jacobian
            previous = layer_number - 1
            input_jacobian = (jacobian * slopes[previous][:, None]) @ weights[previous]
            jacobians[previous] = jacobians.get(previous, 0) + input_jacobian
        first_jacobian = jacobians[1] * slopes[0][:, None]
        return (first_jacobian @ (weights[0] @ weights[0].T) * first_jacobian).sum(dim=(1, 2))


class AutoencoderNetwork(Network):
    """The feature is the mean squared error in reconstructing a few stacked frames of dB."""

    bulk_operator = "Gemm"

    def __init__(
        self, topology: Topology, bands: int, frames: int, width: int, bottleneck: int
    ) -> None:
        super().__init__()
        self.frames = frames
        self.stages = nn.ModuleList(
            Stage(topology, bands * frames, width, bottleneck) for _ in range(topology.stages)
        )

    def stack_frames(self, spectrogram: Tensor) -> Tensor:
        """Stack frames: (batch, bands, time) to (batch * positions, frames * bands).

        The element order is the baseline's.
        """
        bands, frame_count = get_static_shape(spectrogram)
        rows = spectrogram.transpose(1, 2) * _DECIBELS_PER_LOG
        shifted = [rows[:, i : frame_count - self.frames + 1 + i] for i in range(self.frames)]
        return torch.cat(shifted, dim=2).reshape(-1, self.frames * bands)

    def compute_residual(self, vectors: Tensor, penalties: list[Tensor] | None = None) -> Tensor:
        """Return the reconstruction error, and append each stage's penalty to `penalties`."""
        for stage in self.stages:
            assert isinstance(stage, Stage)
            slopes: list[Tensor] | None = None if penalties is None else []
            vectors = vectors - stage.decoder(stage.encode(vectors, slopes))
            if penalties is not None and slopes:
                penalties.append(stage.compute_contractive_penalty(slopes))
        return vectors

    def forward(self, spectrogram: Tensor) -> Tensor:
        position_count = get_static_shape(spectrogram)[1] - self.frames + 1
        error = self.compute_residual(self.stack_frames(spectrogram))
        return (error * error).mean(dim=1).reshape(-1, position_count).mean(dim=1, keepdim=True)

    def distance(self, features: Tensor, reference: Tensor) -> Tensor:
        """Return the log of the reconstruction error `features`. `reference` is unused."""
        return torch.log(features + 1e-9)


def _create_glorot_linear(input_size: int, output_size: int) -> nn.Linear:
    """Return a linear layer with the initialisation of Keras, which the baseline uses."""
    layer = nn.Linear(input_size, output_size)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
