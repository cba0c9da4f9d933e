"""The recipe `xvector`: Lopez et al.'s presets and training strategies."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from asd_edge.audio.samples import Floats
from asd_edge.config import check_range
from asd_edge.detectors.xvector.network import XVectorArchitecture, XVectorNetwork
from asd_edge.errors import DataError
from asd_edge.names import match_name, require_name
from asd_edge.schema import Key, Schema
from asd_edge.training.corpus import Piece
from asd_edge.training.recipes.base import Recipe, Unit
from asd_edge.training.settings import Settings


class _Preset(NamedTuple):
    spectrogram: str
    xvector: bool
    head: str
    batch_size: int
    bands: int
    hop: int
    fmin: float
    fmax: float
    scoring: str
    strategy: str = "classify"


# The paper's Tables 1 and 2. `general` is not in the paper: it is `slider` at 1/7 of the cost.
PRESETS = {
    "fan":         _Preset("stft", True,  "ams",  64, 128, 512,   1, 4000, "cosine"),
    "pump":        _Preset("mel",  True,  "ams",  64, 256,  80, 100, 7700, "cosine"),
    "slider":      _Preset("mel",  True,  "ams",  64, 128,  80,  10, 7700, "cosine"),
    "valve":       _Preset("mel",  False, "ams", 128, 128, 512,   0, 8000, "softmax"),
    "ToyCar":      _Preset("mel",  True,  "ams",  64, 128,  80,  10, 4000, "softmax"),
    "ToyConveyor": _Preset("mel",  False, "fc",    7, 128, 512,   0, 4000, "softmax", "mix"),
    "general":     _Preset("mel",  True,  "ams",  64, 128, 512,  10, 7700, "cosine"),
}  # fmt: skip


_XVECTOR_ARCHITECTURE = Schema(
    encoder_channels=Key("encoder_channels"),
    xvector=Key("xvector"),
    pooled_channels=Key("pooled_channels"),
    embedding_size=Key("embedding_size"),
    dropout=Key("dropout"),
    head=Key("head"),
    ams_scale=Key("ams_scale"),
    ams_margin=Key("ams_margin"),
    scoring=Key("scoring"),
)
_XVECTOR_SETTINGS = Schema(
    strategy=Key("strategy"),
    crop_seconds=Key("crop_seconds"),
    l1_weight=Key("l1_weight"),
    mix_weight=Key("mix_weight"),
    mix_probability=Key("mix_probability"),
)


@dataclass(frozen=True)
class XVectorSettings(Settings, XVectorArchitecture):
    strategy: Literal["classify", "mix"] = "classify"
    """`mix` (ToyConveyor): a batch is one clip's segments; a corrupted one has class Other."""
    crop_seconds: float = 10 / 7
    l1_weight: float = 1e-5
    mix_weight: float = 0.03
    mix_probability: float = 0.5

    stored_schema = _XVECTOR_ARCHITECTURE | Settings.stored_schema | _XVECTOR_SETTINGS

    def __post_init__(self) -> None:
        Settings.__post_init__(self)
        XVectorArchitecture.__post_init__(self)
        check_range(self, 0.01, 0.5, "held_out_share")
        check_range(self, 0.05, 60, "crop_seconds")
        check_range(self, 0, 1, "l1_weight", "mix_weight", "mix_probability")


class XVectorRecipe(Recipe[XVectorSettings]):
    name = "xvector"
    settings_class = XVectorSettings
    network: XVectorNetwork

    @classmethod
    def preset(cls, machine_type: str, name: str | None) -> Mapping[str, Any]:
        preset_name = (
            require_name(name, PRESETS, "preset") if name else match_name(machine_type, PRESETS)
        )
        return PRESETS[preset_name or "general"]._asdict()

    @classmethod
    def learns_from_other_types(cls, settings: XVectorSettings) -> bool:
        return settings.strategy == "classify"

    def build_network(self) -> XVectorNetwork:
        settings, machine_count = self.settings, len(self.corpus.machines)
        if machine_count < 2:
            raise DataError(
                "xvector learns by telling machines apart, and a softmax over one ID is constant. "
                "Add recordings of another machine, or use the recipe compact"
            )
        self.check_frames(self._crop_samples, settings.min_frames)
        network = XVectorNetwork(
            settings, settings.bands, len(self.corpus.types), self._class_count
        )
        network.served_type = self.corpus.types.index(self.machine_type)
        return network

    def prepare(self) -> None:
        for group, machine_type in enumerate(self.corpus.types):
            type_pieces = [
                piece for piece in self.pieces if self.corpus.type_of(piece) == machine_type
            ]
            self.fit_normalization(self.network.normalization, group, type_pieces)

    def units(self, rng: np.random.Generator) -> list[Unit]:
        if self.settings.strategy == "mix":
            return list(rng.permutation(len(self.pieces))[:, None])
        return super().units(rng)

    def load(self, unit: Unit, rng: np.random.Generator) -> list[NDArray[Any]]:
        pieces = [self.pieces[index] for index in unit]
        if self.settings.strategy == "mix":
            return self._load_segments(pieces[0], rng)
        type_indices = [self._type_index_by_machine[piece.machine] for piece in pieces]
        labels = [piece.machine for piece in pieces]
        crops = self.corpus.random_crops(pieces, self._crop_samples, rng)
        return [crops, np.array(type_indices), np.array(labels)]

    def losses(self, *loaded: Tensor) -> Iterator[Tensor]:
        audio, type_indices, labels = loaded
        power = self.front_end.power(audio)
        if self.settings.strategy == "mix":
            is_other = (labels == len(self.corpus.machines))[:, None, None]
            power = torch.lerp(power[:-1], power[-1:], is_other * self.settings.mix_weight)
        spectrogram, targets = (
            self.front_end.log(power),
            functional.one_hot(labels, self._class_count),
        )
        with self.mixed_precision():
            logits = self.network.head(self.network.embed(spectrogram, type_indices), targets)
        convolutions = [
            layer for layer in self.network.encoder.layers if isinstance(layer, nn.Conv2d)
        ]
        l1_norm = sum(layer.weight.abs().sum() for layer in convolutions)
        yield functional.cross_entropy(logits, labels) + self.settings.l1_weight * l1_norm

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adamax(self.network.parameters(), self.settings.learning_rate)

    @property
    def reference_method(self) -> str:
        return "mean" if self.settings.scoring == "cosine" else "fixed"

    def fixed_reference(self, machine: int) -> Floats | None:
        if self.settings.scoring == "cosine":
            return None
        class_weights: Floats = (np.arange(len(self.corpus.machines)) != machine).astype(np.float32)
        if self.settings.strategy == "classify":
            return class_weights
        return np.append(class_weights / 2, np.float32(1))  # (1 - P(machine) + P(Other)) / 2.

    @cached_property
    def _crop_samples(self) -> int:
        if self.settings.strategy == "mix":
            return self.corpus.window_samples[self.machine_type] // self.settings.batch_size
        return self.crop_samples(self.settings.crop_seconds)

    @property
    def _class_count(self) -> int:
        return len(self.corpus.machines) + (self.settings.strategy == "mix")

    @cached_property
    def _type_index_by_machine(self) -> list[int]:
        return [self.corpus.types.index(machine_type) for machine_type, _ in self.corpus.machines]

    def _load_segments(self, piece: Piece, rng: np.random.Generator) -> list[NDArray[Any]]:
        """Return [audio, type indices, labels] for the segments of `piece`.

        The audio has one extra row, from another machine, to mix into the segment labelled Other.
        """
        segment_count, length = self.settings.batch_size, self._crop_samples
        segments = self.corpus.random_crops([piece], segment_count * length, rng).reshape(
            segment_count, length
        )
        other_pieces = [other for other in self.pieces if other.machine != piece.machine]
        interference = self.corpus.random_crops(
            [other_pieces[rng.integers(len(other_pieces))]], length, rng
        )
        labels = np.full(segment_count, piece.machine)
        if rng.random() < self.settings.mix_probability:
            labels[rng.integers(segment_count)] = len(self.corpus.machines)
        return [np.concatenate([segments, interference]), np.zeros(segment_count, np.int64), labels]
