"""Power spectra by a Cooley-Tukey DFT, at under a tenth of the multiplications.

With N = P * Q, write a sample's index in a frame as n = P * n1 + n2, and a bin as k = k1 + Q * k2:

    X[k] = sum over n2 of  exp(-2 pi i n2 k2 / P) * Y[n2, k1]
    Y[n2, k1] = sum over n1 of  window[n] * x[n] * exp(-2 pi i n k1 / N)

Y is one small filter bank for each phase n2. X is one matrix for every k1. The input is real, so k1
stops at Q / 2: the bins above N / 2 mirror those that are left out.

With many phases, X is factored once more. A real DFT over every fourth phase comes first, and
makes each k2 depend on just one of its frequencies: on 8 terms instead of P.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from asd_edge.models.spectrogram import (
    ConvSpectrogram,
    NnAudioSpectrogram,
    Spectrogram,
    SpectrogramSettings,
    pad_by_reflection,
)
from asd_edge.models.tracing import get_static_shape

# Beyond about twice this many frames, the stages' outputs no longer fit a core's cache.
_TILE_FRAMES = 256
# With fewer phases, a third pass over memory costs more than the multiplications that it saves.
_PHASES_TO_FOLD, _FOLD_STRIDE = 32, 4
_PHASE_COUNTS = (1, 4, 8, 16, 32, 64, 80)
_MIN_PIECE_SAMPLES = 64
# The maximum bands in a block, and a block's minimum width as a fraction of the bins.
_MEL_BLOCK_BANDS, _MEL_BLOCK_FRACTION = 6, 1 / 24


def can_factor(settings: SpectrogramSettings) -> bool:
    # Below 4 phases there is little to save, and an STFT's bands are not whole DFT bins.
    return settings.spectrogram == "mel" and _choose_phase_count(settings) >= 4


def create_fastest_spectrogram(settings: SpectrogramSettings) -> Spectrogram:
    return FactoredSpectrogram(settings) if can_factor(settings) else ConvSpectrogram(settings)


class FactoredDft(nn.Module):
    """Maps (frames, samples) to power (1, rows, frames), up to `last_bin`."""

    first_stage: Tensor
    fold: Tensor | None
    last_stage: Tensor

    def __init__(self, window: NDArray[np.floating], phases: int, last_bin: int) -> None:
        super().__init__()
        size, self.phases = len(window), phases
        k1 = np.arange(size // phases // 2 + 1)
        indices = np.arange(size).reshape(-1, phases).T[:, None, :]
        filters = window[indices] * np.exp(-2j * np.pi * indices * k1[:, None] / size)
        self.register_buffer("first_stage", _to_tensor(np.hstack([filters.real, filters.imag])))

        fold = _build_real_dft(phases // _FOLD_STRIDE) if phases >= _PHASES_TO_FOLD else np.eye(2)
        self.groups = len(fold) // 2
        self.register_buffer("fold", _to_tensor(fold) if self.groups > 1 else None)

        # Each group of k2 needs two rows of the fold. Any k2 above `last_bin` is dropped.
        k2: NDArray[np.int64] = np.arange(phases)
        group = np.minimum(k2 % len(fold), -k2 % len(fold)) % self.groups
        k2 = np.lexsort([np.minimum(k2, phases - 1 - k2), group]).reshape(self.groups, -1)
        bins = k2[:, :, None] * (size // phases) + k1
        bins = np.minimum(bins, size - bins)
        is_needed = (bins <= last_bin).any(axis=(0, 2))
        k2, bins = k2[:, is_needed], bins[:, is_needed]
        self.row_count = bins.size
        self.rows: NDArray[np.int64] = np.unique(bins, return_index=True)[1][: last_bin + 1]
        """The row of the output that holds each bin."""

        unfold = np.kron(np.linalg.inv(fold), np.eye(phases // len(fold)))
        twiddles = np.exp(-2j * np.pi * k2[:, :, None] * np.arange(phases) / phases)
        twiddles = twiddles @ np.stack(np.hsplit(unfold, self.groups))
        real, imaginary = [twiddles.real, -twiddles.imag], [twiddles.imag, twiddles.real]
        stage = np.hstack([np.stack(real, axis=-1), np.stack(imaginary, axis=-1)])
        self.register_buffer("last_stage", _to_tensor(stage).flatten(2))

    def forward(self, frames: Tensor) -> Tensor:
        steps = get_static_shape(frames)[0] // self.phases
        # The first transpose works within each frame, and so within the cache. ONNX Runtime fuses
        # the second into the MatMul, provided that a reshape separates the two.
        by_phase = frames.reshape(-1, steps, self.phases).transpose(1, 2)
        by_phase = by_phase.reshape(-1, self.phases, steps).permute(1, 2, 0)
        return self.apply_later_stages(self.first_stage @ by_phase, None)

    def apply_later_stages(self, partial: Tensor, frame_count: int | None) -> Tensor:
        """Return power (batch, rows, frames) from (batch, n2, real or imaginary, k1, frames).

        `partial` may have any shape in that order. With `frame_count=None`, the batch is part of
        the frames' axis.
        """
        columns = get_static_shape(self.first_stage)[0] // 2
        terms = 2 * self.phases // self.groups
        if self.fold is not None:
            by_fold = _reshape_frames(partial, [2 * self.groups], terms // 2 * columns, frame_count)
            partial = self.fold @ by_fold
        parts = self.last_stage @ _reshape_frames(
            partial, [self.groups, terms], columns, frame_count
        )
        squares = _reshape_frames(
            parts * parts, [self.groups, 2], self.row_count // self.groups, frame_count
        )
        # A product, since ONNX Runtime's sum over a short axis is ten times slower.
        power = torch.ones(self.groups, 1, 2, device=parts.device) @ squares
        return _reshape_frames(power, [self.row_count], 1, frame_count)


class FactoredSpectrogram(Spectrogram):
    hop_kernels: Tensor

    def __init__(self, settings: SpectrogramSettings) -> None:
        super().__init__(settings)
        layer = NnAudioSpectrogram(settings).layer
        mels = layer.mel_basis.numpy()
        last_bin = int(np.flatnonzero(mels.any(axis=0))[-1])
        self.dft = FactoredDft(
            layer.stft.window_mask.numpy().ravel(), _choose_phase_count(settings), last_bin
        )
        self.mel = _MelFilters(mels[:, : last_bin + 1], self.dft.rows)

        # For much overlap, the first stage is a grouped convolution, which copies no frames.
        self.hops_per_frame = math.ceil(settings.n_fft / settings.hop)
        padding_taps = (self.hops_per_frame * settings.hop - settings.n_fft) // self.dft.phases
        kernels = functional.pad(self.dft.first_stage.flatten(0, 1), (0, padding_taps))
        kernels = kernels.unflatten(1, (self.hops_per_frame, -1)).transpose(1, 2)
        self.register_buffer("hop_kernels", kernels.contiguous())

    def _compute_power(self, audio: Tensor) -> Tensor:
        hop, n_fft, margin = self.settings.hop, self.settings.n_fft, self.settings.margin
        (samples,) = get_static_shape(audio)
        frame_count, overlap = self.settings.frames(samples), self.hops_per_frame - 1
        if not margin and overlap <= 1:
            power = self.dft(cut_frames(audio, n_fft, hop, frame_count).reshape(-1, n_fft))
            return (
                self.mel.forward(power, None)
                .reshape(self.settings.bands, -1, frame_count)
                .transpose(0, 1)
            )
        # Tiles of equal length, which CUDA concatenates with no copy from the host.
        tiles = math.ceil(frame_count / _TILE_FRAMES) if frame_count > 2 * _TILE_FRAMES else 1
        length = math.ceil(frame_count / tiles)
        count = tiles * length + overlap
        hops = pad_by_reflection(audio, margin, count * hop - samples - margin).reshape(
            -1, count, hop
        )
        if tiles == 1:
            return self._transform_hops(hops)
        starts = range(0, tiles * length, length)
        parts = [
            self._transform_hops(hops[:, start : start + length + overlap]) for start in starts
        ]
        return torch.cat(parts, dim=2)[:, :, :frame_count]

    def _transform_hops(self, hops: Tensor) -> Tensor:
        """Map (batch, hops, samples in a hop) to (batch, bands, frames)."""
        (count, hop), phases = get_static_shape(hops), self.dft.phases
        # ONNX Runtime runs two transposes of one axis five times faster than one of both.
        by_phase = hops.transpose(1, 2).reshape(-1, hop // phases, phases, count).transpose(1, 2)
        partial = functional.conv1d(
            by_phase.reshape(-1, hop, count), self.hop_kernels, groups=phases
        )
        frame_count = count - self.hops_per_frame + 1
        return self.mel.forward(self.dft.apply_later_stages(partial, frame_count), frame_count)


def cut_frames(audio: Tensor, size: int, hop: int, frame_count: int) -> Tensor:
    """Map (batch, samples) to (batch, `frame_count`, `size`), gathered in long pieces."""
    (samples,), piece = get_static_shape(audio), math.gcd(size, hop)
    if size != hop and math.gcd(piece, samples) >= _MIN_PIECE_SAMPLES:
        piece = math.gcd(piece, samples)  # Avoids the copy that would drop the last samples.
    truncated = audio[:, : samples - samples % piece] if samples % piece else audio
    if size == hop:
        return truncated.reshape(-1, frame_count, size)
    pieces = torch.arange(frame_count)[:, None] * (hop // piece) + torch.arange(size // piece)
    gathered = truncated.reshape(-1, samples // piece, piece).index_select(
        1, pieces.flatten().to(audio.device)
    )
    return gathered.reshape(-1, frame_count, size)


class _MelFilters(nn.Module):
    """Blocks of neighbouring mel filters, each applied to only the bins that it covers."""

    block_rows: Tensor
    filters: Tensor
    band_slots: Tensor

    def __init__(self, mels: NDArray[np.float32], rows: NDArray[np.int64]) -> None:
        super().__init__()
        covered = [np.flatnonzero(mel) for mel in mels]
        width = max(round(_MEL_BLOCK_FRACTION * len(rows)), *map(len, covered))
        starts, indices = [0], [-1]
        for bins in covered:
            slot = indices[-1] + 1
            if slot == len(starts) * _MEL_BLOCK_BANDS or any(bins >= starts[-1] + width):
                slot = len(starts) * _MEL_BLOCK_BANDS
                starts.append(min(bins[0] if len(bins) else starts[-1], len(rows) - width))
            indices.append(slot)

        block_bins = np.add.outer(starts, np.arange(width))
        filters = np.zeros((len(starts) * _MEL_BLOCK_BANDS, width))
        for mel, slot in zip(mels, indices[1:], strict=True):
            filters[slot] = mel[block_bins[slot // _MEL_BLOCK_BANDS]]
        self.register_buffer("block_rows", torch.tensor(rows[block_bins].ravel()))
        self.register_buffer("filters", _to_tensor(filters).unflatten(0, (len(starts), -1)))
        self.register_buffer("band_slots", torch.tensor(indices[1:]))

    def forward(self, power: Tensor, frame_count: int | None) -> Tensor:
        """Map (batch, the DFT's rows, frames) to (batch, bands, frames)."""
        blocks, bands, width = map(int, self.filters.shape)
        covered = _reshape_frames(
            power.index_select(1, self.block_rows), [blocks, width], 1, frame_count
        )
        by_slot = _reshape_frames(self.filters @ covered, [blocks * bands], 1, frame_count)
        return by_slot.index_select(1, self.band_slots)


def _reshape_frames(
    values: Tensor, sizes: list[int], width: int, frame_count: int | None
) -> Tensor:
    """Return (batch, *sizes, width * frames), or (1, *sizes, -1) if `frame_count` is None."""
    return values.reshape(
        (1, *sizes, -1) if frame_count is None else (-1, *sizes, width * frame_count)
    )


def _build_real_dft(size: int) -> NDArray[np.float64]:
    """Return each frequency's cosine and sine as rows. Row 1 holds the Nyquist cosine."""
    angles = 2 * np.pi * np.outer(np.arange(size // 2), np.arange(size)) / size
    waves = np.stack([np.cos(angles), np.sin(angles)], axis=1).reshape(size, size)
    waves[1] = np.cos(np.pi * np.arange(size))
    return waves


def _choose_phase_count(settings: SpectrogramSettings) -> int:
    """Return the most phases that leave the first stage a quarter as many taps, or more."""
    common = math.gcd(settings.hop, settings.n_fft // 2)
    return max(p for p in _PHASE_COUNTS if common % p == 0 and p <= 4 * settings.n_fft / p)


def _to_tensor(values: NDArray[np.float64]) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)
