"""The graph templates shipped with the package, so that `learn` needs no PyTorch.

Without a network, the `compact` graph depends only on the sample rate and the window length. There
is a template for each rate and each of `WINDOW_SECONDS`. `python -m asd_edge.export.blanks` writes
them into one zip file, with a member per rate and a member per large initializer, which they share.
"""

import dataclasses
import hashlib
import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from asd_edge.audio.boundary_repair import can_pad_to_window
from asd_edge.calibration.graph_template import GraphTemplate
from asd_edge.model_file.model import Calibration, ModelSpec

TEMPLATE_ARCHIVE_PATH = Path(__file__).with_name("graph_templates.zip")
WINDOW_SECONDS = (1, 1.024, *range(2, 11))
"""Vibration analysers often record blocks of 1.024 s."""
_MAX_INLINE_BYTES = 4096


def load_graph_template(
    sample_rate: int, seconds: float, machine_type: str, channel: int = 0
) -> GraphTemplate:
    """Return the template for one of `SUPPORTED_SAMPLE_RATES` and one of `WINDOW_SECONDS`."""
    import onnx  # Slow to import, and `watch` needs it only to fit a model.

    bundle = onnx.AttributeProto.FromString(_read_member(f"rates/{sample_rate}"))
    model = onnx.ModelProto.FromString(bundle.strings[WINDOW_SECONDS.index(seconds)])
    for tensor in model.graph.initializer:
        if tensor.doc_string:
            tensor.raw_data = _read_member(tensor.doc_string)
            tensor.ClearField("doc_string")
        elif tensor.data_type == onnx.TensorProto.INT64:
            tensor.raw_data = np.frombuffer(tensor.raw_data, "<i8").cumsum().tobytes()
    metadata = json.loads(model.doc_string)
    model.ClearField("doc_string")
    return GraphTemplate(
        graph=model.SerializeToString(),
        spec=ModelSpec(**metadata["spec"] | {"machine_type": machine_type, "channel": channel}),
        band_hz=np.array(metadata["band_hz"], np.float32),
        calibration=Calibration(**metadata["calibration"] | {"auxiliary_distances": ()}),
        provenance=metadata["provenance"],
    )


def choose_window_seconds(length: int, sample_rate: int) -> float:
    """Return the nearest of `WINDOW_SECONDS` that `length` samples fill, with padding allowed."""
    candidates = (s for s in WINDOW_SECONDS if can_pad_to_window(length, round(s * sample_rate)))
    return min(candidates, key=lambda seconds: abs(seconds - length / sample_rate))


def pack_graph_templates(templates: Mapping[int, Sequence[GraphTemplate]]) -> bytes:
    """Return the zip file of `templates`, by sample rate and in the order of `WINDOW_SECONDS`."""
    import onnx

    members: dict[str, bytes] = {}
    for rate, rate_templates in templates.items():
        bundle = onnx.AttributeProto(
            strings=[_serialize_template(template, members) for template in rate_templates]
        )
        members[f"rates/{rate}"] = bundle.SerializeToString()
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, member in sorted(members.items()):
            # A new ZipInfo has a fixed date, so the archive is reproducible.
            archive.writestr(zipfile.ZipInfo(name), member, zipfile.ZIP_LZMA)
    return content.getvalue()


@lru_cache(maxsize=32)  # About the members of one rate.
def _read_member(name: str) -> bytes:
    with zipfile.ZipFile(TEMPLATE_ARCHIVE_PATH) as archive:
        return archive.read(name)


def _serialize_template(template: GraphTemplate, members: dict[str, bytes]) -> bytes:
    """Return the graph with its metadata as JSON in `doc_string`.

    Large initializers are moved to `members`, and keep the member's name in their `doc_string`.
    """
    import onnx

    model = onnx.ModelProto.FromString(template.graph)
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.INT64:
            # Index tables rise in regular steps, so delta encoding makes them compress well.
            indices = np.frombuffer(tensor.raw_data, "<i8")
            tensor.raw_data = np.diff(indices, prepend=0).tobytes()
        elif len(tensor.raw_data) > _MAX_INLINE_BYTES:
            tensor.doc_string = f"constants/{hashlib.sha256(tensor.raw_data).hexdigest()[:16]}"
            members[tensor.doc_string] = tensor.raw_data
            tensor.ClearField("raw_data")
    metadata = dataclasses.asdict(template) | {"graph": None, "band_hz": template.band_hz.tolist()}
    model.doc_string = json.dumps(metadata)
    return bytes(model.SerializeToString())
