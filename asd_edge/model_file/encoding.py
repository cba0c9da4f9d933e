"""Reading and writing a model, in the format of docs/model-format.md."""

import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from asd_edge import limits
from asd_edge.config import check_range
from asd_edge.errors import AsdEdgeError, ModelError
from asd_edge.model_file import onnx_container, schema, version_1
from asd_edge.model_file.layout import SpeedColumns
from asd_edge.model_file.model import Machine, Model, ModelSpec, Probe
from asd_edge.names import check_name
from asd_edge.schema import Key
from asd_edge.shared_constants import FORMAT_VERSION

_PREFIX = "asd_edge."
# The entries that differ between format versions.
_KEYS_BY_VERSION = {
    "1": (version_1.CALIBRATION, version_1.HISTORY),
    "2": (schema.CALIBRATION, schema.HISTORY),
}


def read_model(path: str | os.PathLike[str]) -> Model:
    """Return the validated model at `path`, or raise a ModelError that names `path`."""
    if not isinstance(path, str | os.PathLike):
        raise ModelError(f"a model is given by its path, not as {type(path).__name__}")
    try:
        file_stat = os.stat(path)
        if not stat.S_ISREG(file_stat.st_mode):
            raise ModelError("it is not a file")
        _check_size(file_stat.st_size)
        return decode_model(Path(path).read_bytes())
    except OSError as error:
        raise ModelError(f"cannot read the model {path}: {error.strerror}") from error
    except ModelError as error:
        raise ModelError(f"cannot use {path} as a model: {error}") from error


def read_model_from_memory(content: bytes | bytearray | memoryview) -> Model:
    byte_count = memoryview(content).nbytes
    try:
        _check_size(byte_count)
        return decode_model(bytes(content))
    except ModelError as error:
        raise ModelError(f"cannot use these {byte_count} bytes as a model: {error}") from error


def decode_model(content: bytes) -> Model:
    graph, metadata = onnx_container.split_metadata(content)
    entries = {k.removeprefix(_PREFIX): v for k, v in metadata.items() if k.startswith(_PREFIX)}
    foreign_metadata = {
        key: value for key, value in metadata.items() if not key.startswith(_PREFIX)
    }
    version = entries.get(schema.VERSION.name)
    if version is None:
        raise ModelError(
            f"it was not written by `asd-edge export`: the key {schema.VERSION.name!r} is missing"
        )
    if version not in _KEYS_BY_VERSION:
        raise ModelError(
            f"it has format version {version[:20]}, and this release reads versions 1 to "
            f"{FORMAT_VERSION}; upgrade to a newer asd-edge"
        )
    onnx_container.check_self_contained(graph)
    with report_damaged_metadata():
        graph_checksum = schema.GRAPH_CHECKSUM.read(entries)
    if graph_checksum != _compute_graph_checksum(graph):
        raise ModelError("its graph is damaged, or was changed after export")
    with report_damaged_metadata():
        metadata_checksum = schema.METADATA_CHECKSUM.read(entries)
        del entries[schema.METADATA_CHECKSUM.name]
        if metadata_checksum != _compute_entries_checksum(entries):
            raise ValueError(f"the checksum differs from {schema.METADATA_CHECKSUM.name}")
        return decode_entries(graph, entries, foreign_metadata)


@contextmanager
def report_damaged_metadata(subject: str = "its metadata") -> Iterator[None]:
    """Convert any decoding error to a ModelError that reports `subject` as damaged."""
    try:
        yield
    except (
        KeyError,
        TypeError,
        ValueError,
        AttributeError,
        OverflowError,
        RecursionError,
        zlib.error,
        AsdEdgeError,
    ) as error:
        raise ModelError(f"{subject} is damaged ({error})") from error


def encode_model(model: Model) -> bytes:
    entries = encode_entries(model)
    entries |= schema.METADATA_CHECKSUM.write(_compute_entries_checksum(entries))
    metadata = {_PREFIX + key: value for key, value in entries.items()}
    content = onnx_container.join_metadata(model.graph, model.foreign_metadata | metadata)
    _check_size(len(content))
    return content


def encode_entries(model: Model) -> dict[str, str]:
    """Return the metadata of `model` by key, without the key prefix or the metadata checksum."""
    _check_machine_count(len(model.machines))
    entries = {
        **schema.VERSION.write(FORMAT_VERSION),
        **schema.GRAPH_CHECKSUM.write(_compute_graph_checksum(model.graph)),
        **schema.SPEC.encode(model.spec),
        **schema.BAND_HZ.write(model.band_hz),
        **schema.PROBE.encode(model.probe),
        **schema.CALIBRATION.write(model.calibration),
        **schema.PROVENANCE.write(model.provenance),
        **schema.ENROLLED.write(model.enrolled_ids),
    }
    for machine_id, machine in model.machines.items():
        entries |= schema.REFERENCE.with_suffix(machine_id).write(machine.reference)
        entries |= schema.HISTORY.with_suffix(machine_id).write(machine.stats)
    for machine_id, overrides in model.overrides.items():
        entries |= schema.TAUGHT.with_suffix(machine_id).write(overrides)
    for key, items in [(schema.LOG, model.log), (schema.UNDO, model.undo)]:
        if items:
            entries |= key.write(items)
    return entries


def decode_entries(
    graph: bytes, entries: dict[str, str], foreign_metadata: dict[str, str]
) -> Model:
    spec = ModelSpec(**schema.SPEC.decode(entries, allow_unknown=True))
    check_name(spec.machine_type, "machine type")
    check_range(spec, 1, limits.MAX_SAMPLE_RATE, "sample_rate", "min_sample_rate", "hop_samples")
    check_range(spec, 1, limits.MAX_CLIP_SECONDS * spec.sample_rate, "window_samples")
    check_range(spec, 0, limits.MAX_CHANNELS - 1, "channel")
    check_range(spec, limits.MIN_FULL_SCALE, limits.MAX_FULL_SCALE, "full_scale")
    probe = Probe(**schema.PROBE.decode(entries, allow_unknown=True))
    version = schema.VERSION.read(entries)
    calibration_key, history_key = _KEYS_BY_VERSION[version]
    machine_ids = _list_machine_ids(entries, schema.REFERENCE, history_key)
    _check_machine_count(len(machine_ids))
    machines = {
        check_name(machine_id, "machine ID"): Machine(
            reference=schema.REFERENCE.with_suffix(machine_id).read(entries),
            stats=history_key.with_suffix(machine_id).read(entries),
        )
        for machine_id in machine_ids
    }
    expected_length = len(machines[machine_ids[0]].reference)
    for machine_id, machine in machines.items():
        if len(machine.reference) != expected_length:
            raise ValueError(
                f"the references differ in length: reference.{machine_id} has "
                f"{len(machine.reference)} values; expected {expected_length}"
            )
    if spec.speed_column is not None:
        check_range(spec, 1, expected_length - len(SpeedColumns._fields), "speed_column")
    return Model(
        graph=graph,
        spec=spec,
        band_hz=schema.BAND_HZ.read(entries).reshape(probe.spectrum.shape),
        probe=probe,
        calibration=calibration_key.read(entries),
        machines=machines,
        provenance=schema.PROVENANCE.read(entries),
        enrolled_ids=schema.ENROLLED.read(entries),
        overrides={
            machine_id: schema.TAUGHT.with_suffix(machine_id).read(entries)
            for machine_id in _list_machine_ids(entries, schema.TAUGHT)
        },
        log=schema.LOG.read(entries) or (),
        undo=schema.UNDO.read(entries) or (),
        foreign_metadata=foreign_metadata,
        format_version=int(version),
    )


def _list_machine_ids(entries: dict[str, str], *keys: Key) -> list[str]:
    """Return each machine ID that follows the name of any of `keys` in `entries`, once."""
    machine_ids = (
        name.removeprefix(key.name) for key in keys for name in entries if name.startswith(key.name)
    )
    return list(dict.fromkeys(machine_ids))


def _check_size(byte_count: int) -> None:
    if byte_count > limits.MAX_MODEL_BYTES:
        raise ModelError(
            f"a model holds at most {limits.MAX_MODEL_BYTES // 2**20} MiB, not {byte_count} bytes"
        )


def _check_machine_count(count: int) -> None:
    if not 1 <= count <= limits.MAX_MACHINES:
        raise ModelError(f"a model holds 1 to {limits.MAX_MACHINES} machines, not {count}")


def _compute_graph_checksum(graph: bytes) -> str:
    return str(zlib.crc32(onnx_container.extract_graph_bytes(graph)))


def _compute_entries_checksum(entries: dict[str, str]) -> str:
    """Return the sum of the CRC-32 of each key and value, which is independent of their order."""
    checksums = (zlib.crc32(text.encode()) for entry in entries.items() for text in entry)
    return str(sum(checksums) % 2**32)
