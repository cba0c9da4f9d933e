import sys
from types import SimpleNamespace

import librosa
import numpy as np
import pytest
import torch

from asd_edge.calibration.sample_rate import SUPPORTED_SAMPLE_RATES
from asd_edge.detectors.autoencoder.network import TOPOLOGIES, AutoencoderNetwork
from asd_edge.detectors.autoencoder.recipe import AutoencoderSettings
from asd_edge.detectors.compact.recipe import CompactRecipe, CompactSettings
from asd_edge.engines.sessions import create_session
from asd_edge.export import graph
from asd_edge.models.factored_dft import FactoredSpectrogram, can_factor, create_fastest_spectrogram
from asd_edge.models.spectrogram import ConvSpectrogram, NnAudioSpectrogram, SpectrogramSettings
from helpers import synthesize_clip

SETTINGS = [
    SpectrogramSettings(),
    SpectrogramSettings(hop=80, fmin=100, fmax=7700, bands=256),
    SpectrogramSettings(hop=80, fmin=10, fmax=4000),
    SpectrogramSettings(hop=1024, htk=False, center=False),
    SpectrogramSettings(n_fft=400, hop=160, bands=40, center=False),
    SpectrogramSettings(n_fft=2048, hop=768, sample_rate=44_100, fmax=20_000),
    SpectrogramSettings(hop=768, taper="cosine", center=False, fmax=7200),
    SpectrogramSettings(n_fft=2400, hop=2240, sample_rate=48_000, fmax=21_600, center=False),
    SpectrogramSettings(hop=441),
    SpectrogramSettings(spectrogram="stft", fmin=1, fmax=4000),
]


@pytest.fixture
def melspectrogram(monkeypatch):
    """librosa's function, without numba, which would compile 40 unused functions on import."""

    def skip_compilation(*arguments, **options):
        return arguments[0] if arguments and callable(arguments[0]) else lambda function: function

    decorators = dict.fromkeys(("jit", "stencil", "vectorize", "guvectorize"), skip_compilation)
    monkeypatch.setitem(sys.modules, "numba", SimpleNamespace(**decorators))
    return librosa.feature.melspectrogram


def build_clips(samples):
    return torch.from_numpy(
        np.stack([synthesize_clip(take, seconds=3)[:samples] for take in (1, 2)])
    )


@pytest.mark.parametrize("samples", [16_384, 22_857, 48_000])
@pytest.mark.parametrize("settings", SETTINGS, ids=range(len(SETTINGS)))
def test_every_form_equals_nnaudio(settings, samples):
    expected = NnAudioSpectrogram(settings)(build_clips(samples))
    for form in (ConvSpectrogram, create_fastest_spectrogram):
        # One bin can fall in a null, where rounding shows. A mel band's sum rarely does.
        assert (form(settings)(build_clips(samples)) - expected).abs().quantile(0.999) < 2e-3


def test_the_factored_form_is_the_default_wherever_it_applies():
    factored = [isinstance(create_fastest_spectrogram(s), FactoredSpectrogram) for s in SETTINGS]
    assert factored == [True] * 8 + [False] * 2 == [can_factor(s) for s in SETTINGS]


@pytest.mark.parametrize("form", [ConvSpectrogram, FactoredSpectrogram])
def test_the_exported_front_end_equals_an_independent_fft(form, melspectrogram):
    audio = build_clips(48_000)
    exported = graph.trace_module(form(SETTINGS[2]), {"audio": audio[:1]}, ["log_mel"])
    (actual,) = create_session(exported.SerializeToString()).run(None, {"audio": audio.numpy()})
    power = melspectrogram(
        y=audio.numpy(), sr=16_000, n_fft=1024, hop_length=80, fmin=10, fmax=4000, htk=True,
        pad_mode="reflect",
    )  # fmt: skip
    np.testing.assert_allclose(actual, np.log(power + 1e-10), atol=0.02)


@pytest.mark.parametrize("sample_rate", SUPPORTED_SAMPLE_RATES[1:])
def test_the_bins_of_compact_are_about_as_narrow_as_its_lowest_band(sample_rate):
    settings = CompactSettings(**CompactRecipe.settings_for([], {"sample_rate": sample_rate}))
    band_spacing_hz = 700 * ((1 + settings.fmax / 700) ** (1 / (settings.bands + 1)) - 1)
    assert sample_rate / settings.n_fft < 1.3 * band_spacing_hz


def test_the_baselines_vectors_equal_librosas(melspectrogram):
    audio = synthesize_clip(seconds=3)
    power = melspectrogram(
        y=audio, sr=16_000, n_fft=1024, hop_length=512, n_mels=128, pad_mode="reflect"
    )
    decibels = 10 * np.log10(power + np.finfo(float).eps)
    expected = [decibels[:, t : t + 5].T.ravel() for t in range(decibels.shape[1] - 4)]
    network = AutoencoderNetwork(TOPOLOGIES["baseline"], 128, 5, 128, 8)
    actual = network.stack_frames(
        create_fastest_spectrogram(AutoencoderSettings())(torch.tensor(audio)[None])
    )
    np.testing.assert_allclose(actual, expected, atol=0.01)
