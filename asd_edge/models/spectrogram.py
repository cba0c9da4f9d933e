"""The front end: waveform (batch, samples) to log power (batch, bands, frames).

nnAudio is the definition. The other forms take its constants and compute the same function faster.
"""

import copy
import warnings
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import torch
from nnAudio.features import STFT, MelSpectrogram
from torch import Tensor, nn
from torch.nn import functional

from asd_edge.config import check_range
from asd_edge.errors import ConfigError


@dataclass(frozen=True)
class SpectrogramSettings:
    spectrogram: Literal["mel", "stft"] = "mel"
    sample_rate: int = 16_000
    n_fft: int = 1024
    hop: int = 512
    taper: Literal["hann", "cosine"] = "hann"
    bands: int = 128
    fmin: float = 0
    fmax: float = 8000
    htk: bool = True
    center: bool = True
    """Whether frames are centred on the clip's ends, which are padded by reflection."""
    remove_offset: bool = False
    power_floor: float = 1e-10
    sensor_stride: int = 29
    """The sensor checks use one sample in this many. A prime aliases no common tone to DC."""

    def __post_init__(self) -> None:
        check_range(self, 4000, 192_000, "sample_rate")
        check_range(self, 64, 8192, "n_fft")
        check_range(self, 16, self.n_fft, "hop")
        check_range(self, 16, self.n_fft // 2, "bands")
        check_range(self, 100, self.sample_rate / 2, "fmax")
        check_range(self, 0, self.fmax, "fmin")
        check_range(self, 1, self.sample_rate // 100, "sensor_stride")
        check_range(self, 1e-30, 1, "power_floor")
        if self.fmax - self.fmin < 16 * self.sample_rate / self.n_fft:
            raise ConfigError(
                f"fmin and fmax must be 16 or more DFT bins apart, which is "
                f"{16 * self.sample_rate / self.n_fft:g} Hz, not {self.fmax - self.fmin:g} Hz"
            )
        if self.n_fft % 2:
            raise ConfigError(f"n_fft must be even, not {self.n_fft}")

    @property
    def margin(self) -> int:
        return self.n_fft // 2 if self.center else 0

    def frames(self, samples: int) -> int:
        return (samples + 2 * self.margin - self.n_fft) // self.hop + 1


class Spectrogram(nn.Module):
    def __init__(self, settings: SpectrogramSettings) -> None:
        super().__init__()
        self.settings = settings

    def power(self, audio: Tensor) -> Tensor:
        if self.settings.remove_offset:
            audio = audio - audio.mean(dim=1, keepdim=True)
        return self._compute_power(audio)

    def _compute_power(self, audio: Tensor) -> Tensor:
        raise NotImplementedError

    def log(self, power: Tensor) -> Tensor:
        return torch.log(power + self.settings.power_floor)

    def forward(self, audio: Tensor) -> Tensor:
        return self.log(self.power(audio))


@lru_cache(maxsize=2)
def _create_nnaudio_layer(settings: SpectrogramSettings) -> Any:
    """Cached, since nnAudio fills its kernels in a Python loop and an export needs them often."""
    common = {
        "sr": settings.sample_rate,
        "n_fft": settings.n_fft,
        "hop_length": settings.hop,
        "fmin": settings.fmin,
        "fmax": settings.fmax,
        "window": settings.taper,
        "center": settings.center,
        "verbose": False,
    }
    if settings.spectrogram == "stft":
        return STFT(
            freq_bins=settings.bands, freq_scale="linear", output_format="Magnitude", **common
        )
    with warnings.catch_warnings():
        # The paper's 256 mels include filters narrower than a bin. They stay at the floor.
        warnings.filterwarnings("ignore", "Empty filters")
        return MelSpectrogram(n_mels=settings.bands, htk=settings.htk, **common)


class NnAudioSpectrogram(Spectrogram):
    def __init__(self, settings: SpectrogramSettings) -> None:
        super().__init__(settings)
        # Only these fields: a subclass may add unhashable ones.
        values = {item.name: getattr(settings, item.name) for item in fields(SpectrogramSettings)}
        self.layer = copy.deepcopy(_create_nnaudio_layer(SpectrogramSettings(**values)))

    def _compute_power(self, audio: Tensor) -> Tensor:
        output: Tensor = self.layer(audio)
        return output if self.settings.spectrogram == "mel" else output.square()

    def compute_band_centres_hz(self) -> list[float]:
        if self.settings.spectrogram == "stft":
            return list(self.layer.bins2freq)
        filters = self.layer.mel_basis.numpy()
        used = np.flatnonzero(filters.any(axis=1))
        centres = filters[used] @ np.array(self.layer.stft.bins2freq) / filters[used].sum(axis=1)
        return list(np.interp(np.arange(len(filters)), used, centres))


class ConvSpectrogram(Spectrogram):
    """nnAudio's kernels as one convolution, without the bins that no band uses."""

    kernels: Tensor
    mel_filters: Tensor | None

    def __init__(self, settings: SpectrogramSettings) -> None:
        super().__init__(settings)
        layer = NnAudioSpectrogram(settings).layer
        if settings.spectrogram == "mel":
            used = layer.mel_basis.any(dim=0)
            kernels, filters = (
                [layer.stft.wcos[used], layer.stft.wsin[used]],
                layer.mel_basis[:, used],
            )
        else:
            kernels, filters = [layer.wcos, layer.wsin], None
        self.register_buffer("kernels", torch.cat(kernels))
        self.register_buffer("mel_filters", filters)
        self.bins = len(kernels[0])

    def _compute_power(self, audio: Tensor) -> Tensor:
        padded = pad_by_reflection(audio, self.settings.margin, self.settings.margin)
        parts = functional.conv1d(padded, self.kernels, stride=self.settings.hop)
        real, imaginary = (parts * parts).split(self.bins, dim=1)
        power: Tensor = real + imaginary
        return power if self.mel_filters is None else self.mel_filters @ power


def pad_by_reflection(audio: Tensor, before: int, after: int) -> Tensor:
    """Return (batch, 1, `before` + samples + `after`). A negative `after` truncates the end."""
    padded = audio[:, None]
    if before or after > 0:
        padded = functional.pad(padded, (before, max(after, 0)), mode="reflect")
    return padded[:, :, :after] if after < 0 else padded
