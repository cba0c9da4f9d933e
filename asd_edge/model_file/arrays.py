"""Encode arrays as text: little-endian float32 in base64."""

import base64

import numpy as np

from asd_edge.audio.samples import Floats
from asd_edge.errors import ModelError


def encode_array(array: Floats) -> str:
    if not np.isfinite(array).all():  # `decode_array` would reject the file.
        raise ModelError("an array of the model is not finite, so nothing was written")
    return base64.b64encode(array.astype("<f4").tobytes()).decode()


def decode_array(text: str, *, allow_empty: bool = False) -> Floats:
    array = np.frombuffer(base64.b64decode(text, validate=True), "<f4")
    if not (len(array) or allow_empty) or not np.isfinite(array).all():
        raise ValueError(f"an array of {len(array)} values is empty or not finite")
    return array
