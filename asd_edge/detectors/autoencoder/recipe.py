"""The recipes `autoencoder` (the DCASE 2020 baseline) and `residual-ae` (Chen et al.)."""

import math
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import soxr
import torch
from numpy.typing import NDArray
from torch import Tensor

from asd_edge.audio.samples import Floats
from asd_edge.calibration.training_windows import sample_evenly
from asd_edge.config import check_range
from asd_edge.detectors.autoencoder.network import TOPOLOGIES, AutoencoderNetwork
from asd_edge.names import match_name, require_name
from asd_edge.schema import Key, Schema
from asd_edge.training.recipes.base import Recipe, Unit, shuffled_units
from asd_edge.training.settings import Settings

# Vectors are shuffled within groups of this many clips, which bounds memory use.
_CLIPS_PER_UNIT = 64
_MAX_VALIDATION_PIECES = 64
_NOISE_STD, _SHIFT_SAMPLES, _SPEED_FACTOR = 0.005, 1600, 1.2
AUGMENTATIONS = ("none", "noise", "shift", "speed")

# The network of each type in the report's three submissions. The first is its Table 1.
SUBMISSIONS = ("submission-1", "submission-2", "submission-3")
_NETWORKS = {
    "ToyCar":      ("encoder-residual",   "mix-residual-13", "iteration-residual"),
    "ToyConveyor": ("mix-residual-13",    "mix-residual-13", "mix-residual-13"),
    "fan":         ("mix-residual-1324",  "mix-residual-13", "mix-residual-1324"),
    "pump":        ("mix-residual-13",    "mix-residual-13", "mix-residual-13"),
    "slider":      ("mix-residual-1324",  "mix-residual-13", "mix-residual-1324"),
    "valve":       ("iteration-residual", "mix-residual-13", "iteration-residual"),
}  # fmt: skip
_CONTRACTIVE_TYPES, _AUGMENTED_TYPES = ("ToyConveyor", "pump"), ("valve",)


_AUTOENCODER_SETTINGS = Schema(
    network=Key("network"),
    stacked_frames=Key("stacked_frames"),
    width=Key("width"),
    bottleneck=Key("bottleneck"),
    contractive_weight=Key("contractive_weight"),
    augment=Key("augment"),
    patience=Key("patience"),
)


@dataclass(frozen=True)
class AutoencoderSettings(Settings):
    htk: bool = False
    power_floor: float = sys.float_info.epsilon
    held_out_share: float = 0.1
    batch_size: int = 512
    learning_rate: float = 0.001
    mixed_precision: bool = False
    network: Literal[
        "baseline", "iteration-residual", "encoder-residual", "mix-residual-13", "mix-residual-1324"
    ] = "baseline"
    stacked_frames: int = 5
    width: int = 128
    bottleneck: int = 8
    contractive_weight: float = 0
    augment: bool = False
    patience: int = 0
    """Stop after this many epochs with no better validation loss. 0 never stops."""

    stored_schema = Settings.stored_schema | _AUTOENCODER_SETTINGS

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 0.01, 0.5, "held_out_share")
        check_range(self, 1, 4096, "stacked_frames", "width", "bottleneck")
        check_range(self, 0, 1e6, "contractive_weight", "patience")


class AutoencoderRecipe(Recipe[AutoencoderSettings]):
    name = "autoencoder"
    settings_class = AutoencoderSettings
    network: AutoencoderNetwork

    @classmethod
    def learns_from_other_types(cls, settings: AutoencoderSettings) -> bool:
        return False

    def build_network(self) -> AutoencoderNetwork:
        settings = self.settings
        self.check_frames(self._window_samples, settings.stacked_frames + 1)
        sizes = settings.bands, settings.stacked_frames, settings.width, settings.bottleneck
        return AutoencoderNetwork(TOPOLOGIES[settings.network], *sizes)

    def units(self, rng: np.random.Generator) -> list[Unit]:
        variant_count = len(AUGMENTATIONS) if self.settings.augment else 1
        return shuffled_units(variant_count * len(self.pieces), _CLIPS_PER_UNIT, rng)

    def load(self, unit: Unit, rng: np.random.Generator) -> list[NDArray[Any]]:
        variants, indices = np.divmod(unit, len(self.pieces))
        clips = self.corpus.random_crops(
            [self.pieces[index] for index in indices], self._window_samples, rng
        )
        for row, variant in enumerate(variants):
            clips[row] = augment_clip(clips[row], AUGMENTATIONS[variant], rng)
        return [clips]

    def losses(self, *loaded: Tensor) -> Iterator[Tensor]:
        vectors = torch.cat(
            [self.network.stack_frames(self.front_end(clips)) for clips in loaded[0].split(4)]
        )
        step_count = math.ceil(len(vectors) / self.settings.batch_size)
        for batch in torch.randperm(len(vectors)).tensor_split(min(step_count, len(vectors) // 2)):
            penalties: list[Tensor] = []
            penalty_output = penalties if self.settings.contractive_weight else None
            with self.mixed_precision():
                residual = self.network.compute_residual(vectors[batch], penalty_output)
            penalty = sum(stage_penalty.mean() for stage_penalty in penalties)
            yield residual.square().mean() + self.settings.contractive_weight * penalty

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.network.parameters(), self.settings.learning_rate, fused=True)

    def has_converged(self, memory: dict[str, float]) -> bool:
        held_out = [piece for piece in self.corpus.pieces if piece.held_out]
        if not self.settings.patience or not held_out:
            return False
        spectrograms = self.spectrograms(sample_evenly(held_out, _MAX_VALIDATION_PIECES))
        loss = torch.cat([self.network(spectrogram) for spectrogram in spectrograms]).mean().item()
        if loss < memory.get("best_loss", math.inf):
            memory.update(best_loss=loss, stale_epochs=0)
        else:
            memory["stale_epochs"] = memory.get("stale_epochs", 0) + 1
        return memory["stale_epochs"] >= self.settings.patience

    @property
    def reference_method(self) -> str:
        return "fixed"

    @property
    def _window_samples(self) -> int:
        return self.corpus.window_samples[self.machine_type]


class ResidualAutoencoderRecipe(AutoencoderRecipe):
    name = "residual-ae"

    @classmethod
    def preset(cls, machine_type: str, name: str | None) -> Mapping[str, Any]:
        submission = SUBMISSIONS.index(require_name(name or SUBMISSIONS[0], SUBMISSIONS, "preset"))
        known_type = match_name(machine_type, _NETWORKS)
        return {
            "network": _NETWORKS[known_type][submission] if known_type else "mix-residual-13",
            "contractive_weight": 1e-4 if known_type in _CONTRACTIVE_TYPES else 0,
            "augment": known_type in _AUGMENTED_TYPES,
            "patience": 10,
        }


def augment_clip(clip: Floats, augmentation: str, rng: np.random.Generator) -> Floats:
    """Return `clip` with `augmentation` applied, at the same length.

    The clip wraps around, because the network would learn zero padding as silence.
    """
    if augmentation == "noise":
        return clip + _NOISE_STD * rng.standard_normal(len(clip), dtype=np.float32)
    if augmentation == "shift":
        return np.roll(clip, _SHIFT_SAMPLES)
    if augmentation == "speed":
        return np.resize(soxr.resample(clip, _SPEED_FACTOR, 1), len(clip))
    return clip
