"""The contents of a model file, as data classes."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from asd_edge.audio.samples import AudioFormat, Floats
from asd_edge.audio.tables.options import TableOptions
from asd_edge.config import check_range
from asd_edge.model_file.axes import split_axis_id
from asd_edge.model_file.layout import (
    THRESHOLD_INDEX,
    PatchedReference,
    Reference,
    SignalLevels,
    SpeedColumns,
)
from asd_edge.shared_constants import FORMAT_VERSION
from asd_edge.speeds import WindowSpeed

DEFAULT_FALSE_FLAG_RATE = 0.02


@dataclass(frozen=True)
class ModelSpec:
    machine_type: str
    sample_rate: int
    min_sample_rate: int
    channel: int
    window_samples: int
    hop_samples: int
    gmac: float
    """Billions of multiplications for one window."""
    column: str | None = None
    """The `TableOptions.column` that the model was fitted with."""
    full_scale: float = 1.0
    """The sample value that the graph's first node maps to 1. Callers never apply it."""
    has_axes: bool = False
    """Whether each machine is one axis of a sensor. `model_file.axes` describes the IDs."""
    speed_column: int | None = None
    """The index of `SpeedColumns` in a reference. None if the graph takes no speed."""

    @property
    def audio_format(self) -> AudioFormat:
        table = TableOptions(column=self.column)
        return AudioFormat(self.sample_rate, self.min_sample_rate, self.channel, table)

    @property
    def window_seconds(self) -> float:
        return self.window_samples / self.sample_rate


@dataclass(frozen=True)
class Probe:
    """A tonal test signal, and the graph's outputs for it on the CPU at export."""

    loop: Floats
    """Repeated to fill a window."""
    spectrum: Floats
    """The spectrogram's mean over time."""
    features: Floats
    feature_tolerance: float


@dataclass(frozen=True)
class MachineStats:
    """Statistics of a machine's normal audio, so that enrolment needs no earlier recordings."""

    window_count: int
    held_out_window_count: int
    """The number of windows scored against a reference that was fitted without them."""
    mode_count: int
    """The number of operating modes."""
    min_levels: SignalLevels
    """The minimum of each level over all windows."""
    max_level_db: float
    operating_level_db: float
    """The level of the machine's louder windows."""
    digests: tuple[int, ...]
    """Hashes of the latest windows' samples, so that duplicate audio is counted once."""
    arrays: dict[str, Floats]
    """Specific to the fit method. Each is stored as finite float32, with its shape."""


@dataclass(frozen=True)
class Machine:
    reference: Floats
    """This machine's row of the graph's `reference` input."""
    stats: MachineStats

    @property
    def threshold(self) -> float:
        return float(self.reference[THRESHOLD_INDEX])

    def with_threshold(self, threshold: float) -> "Machine":
        """Return a copy with `threshold`. Scores do not change."""
        reference = self.reference.copy()
        reference[THRESHOLD_INDEX] = threshold
        return replace(self, reference=reference)


@dataclass(frozen=True)
class Calibration:
    method: str
    """The name of the fit method in `calibration.methods`."""
    max_modes: int
    """The number of operating modes per machine that the graph supports."""
    false_flag_rate: float = DEFAULT_FALSE_FLAG_RATE
    auxiliary_distances: tuple[tuple[float, ...], ...] = ()
    """The held-out distances of each mode of other types' machines, which are not in the model."""
    can_enroll: bool = True
    tunables: dict[str, Any] = field(default_factory=dict)
    """By stored key. `calibration.methods.read_fit_config` decodes them."""

    @property
    def supports_enrolment(self) -> bool:
        """`can_enroll`, except for the earlier methods of `compact`, which only score."""
        return self.can_enroll and self.method not in ("fingerprint", "views")

    @property
    def flags_infrasound(self) -> bool:
        """Whether broadband noise below `INFRASOUND_HZ`, which any edit adds, raises a score."""
        return self.method == "views"

    def __post_init__(self) -> None:
        check_range(self, 1e-5, 0.5, "false_flag_rate")
        check_range(self, 1, 64, "max_modes")
        # JSON cannot encode a numpy float32.
        object.__setattr__(self, "false_flag_rate", float(self.false_flag_rate))


@dataclass(frozen=True)
class KnownFault:
    """A recording that a user marked as a real fault. Model updates must keep it flagged."""

    name: str
    features: Floats
    """The features of its highest-scoring window."""
    level_db: float
    digests: tuple[int, ...]
    """Hashes of its flagged and highest-scoring windows, which are never enrolled as normal."""


@dataclass(frozen=True)
class MachineOverrides:
    """A user's settings and labels for one machine."""

    false_flag_rate: float | None = None
    """Overrides the model's rate."""
    threshold: float | None = None
    """Overrides the threshold derived from either rate."""
    known_faults: tuple[KnownFault, ...] = ()
    excluded_digests: tuple[int, ...] = ()
    """Hashes of windows that were removed, so that a new export does not restore them."""
    accepts_new_fits: bool = False
    """Whether the user has confirmed that new models are fitted only to audio after `--forget`."""


@dataclass(frozen=True)
class LogEntry:
    """One entry of a model's update log."""

    time: str
    """In ISO 8601, in UTC."""
    summary: str
    machine_id: str | None = None


@dataclass(frozen=True)
class UndoStep:
    summary: str
    """The summary of the update that this step reverts."""
    packed: str
    """The previous entries, compressed. Only `model_file.undo` decodes them, to keep loading fast.
    """
    packed_graph: str | None = None
    """If the update replaced the whole model: the previous graph and foreign metadata."""

    @property
    def is_replacement(self) -> bool:
        return self.packed_graph is not None


@dataclass(frozen=True)
class Model:
    graph: bytes
    """The ONNX model without metadata. Enrolment never changes it."""
    spec: ModelSpec
    band_hz: Floats
    probe: Probe
    calibration: Calibration
    machines: dict[str, Machine]
    provenance: dict[str, Any] = field(default_factory=dict)
    enrolled_ids: tuple[str, ...] = ()
    """The machines with enrolled audio that was not in the training set."""
    overrides: dict[str, MachineOverrides] = field(default_factory=dict)
    log: tuple[LogEntry, ...] = ()
    """Oldest first."""
    undo: tuple[UndoStep, ...] = ()
    """Oldest first."""
    foreign_metadata: dict[str, str] = field(default_factory=dict)
    """Metadata entries that other tools added, preserved when the file is rewritten."""
    format_version: int = FORMAT_VERSION
    """The version of the file that was read. Writing always uses `FORMAT_VERSION`."""

    @cached_property
    def axis_ids_by_sensor(self) -> dict[str, list[str]]:
        """The keys of `machines` that are axes, by the ID that stands for all of them."""
        axis_ids: dict[str, list[str]] = {}
        for axis_id in self.machines if self.spec.has_axes else ():
            if (sensor_id := split_axis_id(axis_id)[0]) not in self.machines:
                axis_ids.setdefault(sensor_id, []).append(axis_id)
        return axis_ids

    @property
    def sensor_ids(self) -> list[str]:
        """The keys of `machines`, with one ID in place of the axes of each sensor."""
        axis_ids = {axis_id for ids in self.axis_ids_by_sensor.values() for axis_id in ids}
        return [*self.axis_ids_by_sensor, *(name for name in self.machines if name not in axis_ids)]

    @cached_property
    def accepted_ids(self) -> Collection[str]:
        """Every ID that can be scored: each sensor's, and each of its axes'."""
        return dict.fromkeys([*self.axis_ids_by_sensor, *self.machines])

    def expand_axes(self, machine_id: str) -> list[str]:
        """Return the keys of `machines` that `machine_id`, one of `accepted_ids`, stands for."""
        return self.axis_ids_by_sensor.get(machine_id, [machine_id])

    @cached_property
    def speed_ranges(self) -> dict[str, tuple[float, float]]:
        """The lowest and highest speed that gets a verdict, for each machine that has speeds."""
        if (start := self.spec.speed_column) is None:
            return {}
        end = start + len(SpeedColumns._fields)
        columns = {n: SpeedColumns(*m.reference[start:end]) for n, m in self.machines.items()}
        return {
            name: (float(item.min_speed), float(item.max_speed))
            for name, item in columns.items()
            if item.speed_change < 0
        }

    def get_example_speed(self, machine_id: str) -> float | None:
        """Return a speed at which `machine_id` gets a verdict, or None if it has no speeds."""
        speed_range = self.speed_ranges.get(self.expand_axes(machine_id)[0])
        return sum(speed_range) / 2 if speed_range else None

    def get_reference(self, machine_id: str, speed: WindowSpeed | None) -> Reference:
        """Return the graph's `reference` input. A machine without speeds ignores `speed`."""
        row, column = self.machines[machine_id].reference, self.spec.speed_column
        if speed is None or column is None or machine_id not in self.speed_ranges:
            return row
        return PatchedReference(row, column, speed)

    def get_overrides(self, machine_id: str) -> MachineOverrides:
        return self.overrides.get(machine_id, MachineOverrides())

    def get_example_reference(self, rows: int = 1) -> Floats:
        """Return a valid `reference` input, for runs that need only features or a spectrogram."""
        return np.tile(next(iter(self.machines.values())).reference, (rows, 1))
