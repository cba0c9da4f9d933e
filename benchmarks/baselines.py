"""The baseline implementations for the speed benchmarks."""

import io
import warnings

import numpy as np
import torch
from torch import nn

from asd_edge.models.spectrogram import NnAudioSpectrogram


class PlainDetector(nn.Module):
    """A recipe's weights on unmodified nnAudio, without the signal checks."""

    def __init__(self, recipe):
        super().__init__()
        self.detector = recipe.detector(NnAudioSpectrogram(recipe.settings))
        self.register_buffer("reference", torch.rand(1, self.detector.reference_width))

    def forward(self, audio):
        # The exporter removes the nodes that the score does not depend on.
        return self.detector(audio, self.reference.expand(audio.shape[0], -1))[0]


class Residual(nn.Module):
    """An autoencoder's reconstruction error, as a module to export."""

    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, vectors):
        return self.network.compute_residual(vectors)


def export_plain_graph(module, input_length=160_000):
    """Return the ONNX bytes of `module` from `torch.onnx.export`, with no further optimisation."""
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(),
            (torch.zeros(1, input_length),),
            file,
            input_names=["input"],
            dynamic_axes={"input": {0: "batch"}},
            opset_version=17,
            dynamo=False,
        )
    return file.getvalue()


def make_official_autoencoder_scorer(session):
    """Return the DCASE baseline's scoring function: librosa features, then `session`."""
    import librosa

    def score_clip(clip):
        power = librosa.feature.melspectrogram(y=clip, sr=16_000, n_fft=1024, hop_length=512)
        frames = (10 * np.log10(power + np.finfo(float).eps)).T.astype(np.float32)
        vectors = np.hstack([frames[shift : len(frames) - 4 + shift] for shift in range(5)])
        return np.mean(np.square(session.run(None, {"input": vectors})[0]))

    return score_clip
