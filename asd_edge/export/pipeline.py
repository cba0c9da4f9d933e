"""The steps of an export, in order."""

import dataclasses
import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from asd_edge.audio.samples import Floats
from asd_edge.calibration.graph_template import GraphTemplate
from asd_edge.calibration.overwrite import resolve_false_flag_rate, write_new_model
from asd_edge.calibration.training_windows import sample_evenly
from asd_edge.errors import ExportError
from asd_edge.export import graph, parity
from asd_edge.export.channel_packing import pack_channels
from asd_edge.export.half_precision import to_half
from asd_edge.export.machines import fit_machines, list_exportable_machines
from asd_edge.export.quantization import to_int8
from asd_edge.model_file.encoding import decode_model, encode_model
from asd_edge.model_file.model import DEFAULT_FALSE_FLAG_RATE, Calibration, ModelSpec
from asd_edge.models.detector import OUTPUT_NAMES
from asd_edge.models.factored_dft import can_factor, create_fastest_spectrogram
from asd_edge.models.spectrogram import ConvSpectrogram, NnAudioSpectrogram, Spectrogram
from asd_edge.names import build_model_file_name
from asd_edge.training.checkpoint import Checkpoint, load_checkpoint
from asd_edge.training.recipes.base import BaseRecipe, Recipe
from asd_edge.training.schema import get_settings_schema
from asd_edge.training.settings import BaseSettings
from asd_edge.workspace import DEFAULT_WORK_DIRECTORY, Workspace

_PARITY_CLIP_COUNT = 4
_QUANTIZATION_CLIP_COUNT = 32
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class ExportOptions:
    precision: str = "fp32"
    target: str = "any"
    front_end: str = "auto"
    false_flag_rate: float = DEFAULT_FALSE_FLAG_RATE

    def __post_init__(self) -> None:
        for value, choices, option_name in [
            (self.precision, parity.TOLERANCES, "precision"),
            (self.target, ("any", "cpu"), "target"),
            (self.front_end, ("auto", "factored", "conv"), "front end"),
        ]:
            if value not in choices:
                raise ExportError(f"unknown {option_name} {value!r}; known: {', '.join(choices)}")


def export(
    machine_type: str,
    recipe: str | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    precision: str = "fp32",
    target: str = "any",
    front_end: str = "auto",
    false_flag_rate: float | None = None,
    data: str | os.PathLike[str] | None = None,
    work_dir: str | os.PathLike[str] = DEFAULT_WORK_DIRECTORY,
    force: bool = False,
) -> Path:
    """Export a checkpoint as a model file. Nothing is written unless it passes every check.

    Args:
        machine_type: A type that was trained.
        recipe: The recipe whose checkpoint to export. None selects the last one trained.
        out: The file to write. None selects ./<type>.onnx.
        precision: `fp32`, `fp16` or `int8`. It has no effect on `compact`, which is always fp32.
        target: `any`, or `cpu` for an int8 model that will run only on CPUs.
        front_end: The form of the spectrogram: `auto`, `factored` or `conv`.
        false_flag_rate: The target false positive rate, as a fraction of normal windows. None
            keeps the rate of the model being replaced, or else selects 0.02.
        data: The directory of the training recordings, if they have moved.
        work_dir: The directory of checkpoints.
        force: Overwrite `out` even if it is not a model, is a model of another machine type, or
            has enrolments, marks or thresholds that would be lost.

    Returns:
        The path of the model.
    """
    workspace = Workspace(Path(work_dir))
    machine_type, checkpoint_path = workspace.find_checkpoint(machine_type, recipe)
    path = Path(out or build_model_file_name(machine_type))
    false_flag_rate = resolve_false_flag_rate(path, machine_type, force, false_flag_rate)
    options = ExportOptions(precision, target, front_end, false_flag_rate)
    checkpoint = load_checkpoint(checkpoint_path, machine_type)
    if data is not None:
        checkpoint.recipe.corpus.root = Path(data)
    _log.info("exporting %s, recipe %s, at %s", machine_type, checkpoint.recipe.name, precision)
    write_new_model(path, decode_model(build_model(checkpoint, options)), force)
    workspace.record_export(path)
    return path


def build_model(checkpoint: Checkpoint, options: ExportOptions) -> bytes:
    """Return the bytes of the model file, after the portability and parity checks."""
    recipe, corpus = checkpoint.recipe, checkpoint.recipe.corpus
    machines = list_exportable_machines(corpus, recipe.machine_type)
    pieces = [piece for machine in machines for piece in corpus.pieces_of(machine)]

    template = trace_graph_template(recipe, corpus.window_samples[recipe.machine_type], options)
    torch_detector = recipe.detector(NnAudioSpectrogram(recipe.settings)).eval()
    onnx_model = onnx.load_model_from_string(template.graph)
    layers: set[str] = set()
    if isinstance(recipe, Recipe):
        layers = graph.find_network_layers(onnx_model, recipe.network.bulk_operator)
    if not layers and options.precision != "fp32":
        _log.warning(
            "precision %s has no effect: the recipe %s has no trained layers to convert, so the "
            "model is fp32",
            options.precision,
            recipe.name,
        )
        options = dataclasses.replace(options, precision="fp32")
    placeholder_reference = np.ones((1, torch_detector.reference_width), np.float32)
    normal_inputs = (
        {"audio": corpus.first_window(piece)[None], "reference": placeholder_reference}
        for piece in sample_evenly(
            [piece for piece in pieces if not piece.held_out], _QUANTIZATION_CLIP_COUNT
        )
    )
    onnx_model = _convert_precision(onnx_model, layers, normal_inputs, options)
    template = dataclasses.replace(template, graph=onnx_model.SerializeToString()).with_provenance(
        precision=options.precision,
        epochs=checkpoint.state.epochs_done,
        training_machines=len(corpus.machines),
        training_windows=len(recipe.pieces),
    )

    fit_result = fit_machines(recipe, machines, template.create_method())
    for name, values in fit_result.constants.items():
        torch_detector.get_buffer(name).copy_(torch.from_numpy(values))
    model = template.build_model(fit_result)
    pieces = [piece for piece in pieces if corpus.machines[piece.machine][1] in model.machines]
    content = encode_model(model)
    graph.check_portable(content)
    real_clips = [
        (corpus.machines[piece.machine][1], corpus.first_window(piece))
        for piece in sample_evenly(pieces, _PARITY_CLIP_COUNT)
    ]
    score_errors = parity.check_parity(
        decode_model(content), torch_detector, real_clips, options.precision
    )
    _log.info(
        "scores agree with PyTorch: %s",
        ", ".join(f"{kind} {error:.1g}" for kind, error in score_errors.items()),
    )
    return content


def trace_graph_template(
    recipe: BaseRecipe[Any], window_samples: int, options: ExportOptions
) -> GraphTemplate:
    """Return the float32 graph template of `recipe` for windows of `window_samples`."""
    settings, audio_format = recipe.settings, recipe.corpus.audio_format
    detector = recipe.detector(_create_front_end(settings, options.front_end))
    inputs = {
        "audio": torch.zeros(1, window_samples),
        "reference": torch.ones(1, detector.reference_width),
    }
    onnx_model = graph.trace_module(detector, inputs, OUTPUT_NAMES)
    is_factored = options.front_end != "conv" and can_factor(settings)
    return GraphTemplate(
        graph=onnx_model.SerializeToString(),
        spec=ModelSpec(
            machine_type=recipe.machine_type,
            sample_rate=audio_format.sample_rate,
            min_sample_rate=audio_format.min_sample_rate,
            channel=audio_format.channel,
            column=audio_format.table.column,
            window_samples=window_samples,
            hop_samples=settings.hop,
            gmac=graph.count_gmac(onnx_model),
            speed_column=detector.speed_column,
        ),
        band_hz=np.array(NnAudioSpectrogram(settings).compute_band_centres_hz(), np.float32),
        calibration=Calibration(
            recipe.reference_method,
            recipe.network.modes,
            options.false_flag_rate,
            tunables=recipe.reference_tunables,
        ),
        provenance={
            "recipe": recipe.name,
            "precision": "fp32",
            "target": options.target,
            "front_end": "factored" if is_factored else "conv",
            "torch": str(torch.__version__),
            "settings": get_settings_schema(recipe.settings_class).encode(settings),
        },
    ).with_full_scale(recipe.corpus.full_scale)


def _create_front_end(settings: BaseSettings, form: str) -> Spectrogram:
    if form == "factored" and not can_factor(settings):
        raise ExportError(
            "the factored DFT needs mel bands, and a hop and n_fft / 2 divisible by 4; got "
            f"spectrogram={settings.spectrogram!r}, hop={settings.hop}, n_fft={settings.n_fft}"
        )
    return (ConvSpectrogram if form == "conv" else create_fastest_spectrogram)(settings)


def _convert_precision(
    onnx_model: onnx.ModelProto,
    layers: set[str],
    normal_inputs: Iterable[Mapping[str, Floats]],
    options: ExportOptions,
) -> onnx.ModelProto:
    """Return `onnx_model` with `layers` converted to `options.precision`.

    The front end and the scoring stay in float32, because float16 overflows on a loud tone.
    """
    if options.precision == "fp32":
        return onnx_model
    if options.precision == "fp16":
        return to_half(onnx_model, layers)
    return to_int8(
        pack_channels(onnx_model, layers), layers, normal_inputs, options.target == "cpu"
    )
