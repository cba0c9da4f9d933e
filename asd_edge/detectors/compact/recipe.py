"""The recipe `compact`. It has no weights to train: `export` fits all of its parameters."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from asd_edge.audio.tables.options import NO_TABLE_OPTIONS
from asd_edge.calibration.sample_rate import choose_sample_rate
from asd_edge.detectors.compact.graph.detector import CompactDetector
from asd_edge.detectors.compact.graph.network import CompactNetwork
from asd_edge.errors import ConfigError
from asd_edge.models.spectrogram import NnAudioSpectrogram, Spectrogram
from asd_edge.training.recipes.base import BaseRecipe
from asd_edge.training.settings import BaseSettings

_MIN_FRAMES = 15
# (n_fft, hop, sensor_stride) by exclusive upper bound of the sample rate. A DFT bin is about as
# narrow as the lowest mel bands. Otherwise several bands read one bin, and that pattern makes all
# sounds resemble a template. Frames overlap so that a valve's click cannot fall between two.
_FRAMING_BY_MAX_RATE = {
    10_000: (512, 384, 11),
    12_000: (768, 576, 11),
    18_000: (1024, 768, 29),
    21_000: (1280, 960, 29),
    30_000: (1536, 1152, 29),
    40_000: (2048, 1536, 59),
    math.inf: (2400, 2240, 79),
}


@dataclass(frozen=True)
class CompactSettings(BaseSettings):
    hop: int = 768
    taper: Literal["hann", "cosine"] = "cosine"
    """Wider than Hann, so that a click between two frame centres is still detected."""
    fmax: float = 7200
    """Resamplers roll off above 0.45 of the rate."""
    center: bool = False
    """Reflection padding would add a transient of random amplitude at each edge."""
    remove_offset: bool = True
    """A converter's DC offset would leak through the cosine taper into every band."""
    power_floor: float = 1e-12
    held_out_share: float = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bands % 8:
            raise ConfigError(f"bands must be a multiple of 8, not {self.bands}")


class CompactRecipe(BaseRecipe[CompactSettings]):
    name = "compact"
    settings_class = CompactSettings
    # Config files and checkpoints of versions 1 and 2 may hold these.
    ignored_settings = frozenset(
        "epochs batch_size learning_rate mixed_precision seed network crop_seconds weight_decay "
        "ams_scale ams_margin equalization".split()
    )
    needs_a_threshold = True
    network: CompactNetwork

    @classmethod
    def settings_for(cls, recordings: Sequence[Path], chosen: Mapping[str, Any]) -> dict[str, Any]:
        overrides = {
            key: value for key, value in chosen.items() if type(value) is int and value > 0
        }
        sample_rate = overrides.get("sample_rate") or choose_sample_rate(
            recordings, chosen.get("table", NO_TABLE_OPTIONS)
        )
        n_fft, hop, stride = next(
            framing for max_rate, framing in _FRAMING_BY_MAX_RATE.items() if sample_rate < max_rate
        )
        if "n_fft" in overrides:
            n_fft, hop = overrides["n_fft"], overrides["n_fft"] * 3 // 4
        return {
            "sample_rate": sample_rate,
            "n_fft": n_fft,
            "hop": hop,
            "fmax": 0.45 * sample_rate,
            "sensor_stride": stride,
            # Twice the quantisation noise of 16-bit samples, so that bit depth hardly affects
            # scores.
            "power_floor": n_fft**2 / sample_rate / 12 / 2**30,
        }

    def build_network(self) -> CompactNetwork:
        window_samples = self.corpus.window_samples[self.machine_type]
        if (frame_count := self.settings.frames(window_samples)) < _MIN_FRAMES:
            raise ConfigError(
                f"a window has {frame_count} frames, and compact needs {_MIN_FRAMES}; use a "
                "smaller hop or longer windows"
            )
        return CompactNetwork(NnAudioSpectrogram(self.settings).compute_band_centres_hz())

    def detector(self, front_end: Spectrogram) -> CompactDetector:
        return CompactDetector(front_end, self.network)

    @property
    def reference_method(self) -> str:
        return "compact"

    @property
    def reference_tunables(self) -> dict[str, Any]:
        return {"power_floor": self.settings.power_floor}
