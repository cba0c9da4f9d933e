"""The interface of a fitting method, as export and enrolment use it."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from asd_edge.audio.samples import Floats
from asd_edge.calibration.graph_runner import GraphRunner
from asd_edge.calibration.training_windows import TrainingWindows
from asd_edge.calibration.window_filter import Observation, Window, WindowMeasurement
from asd_edge.model_file.model import Calibration, Machine, ModelSpec
from asd_edge.schema import Schema

Config = TypeVar("Config")


class WindowAssignments(NamedTuple):
    """The mode and held-out score of each training window in which the machine is running."""

    windows: list[Window[Any]]
    mode_indices: NDArray[np.int64]
    """-1 for a window that was rejected as a possible fault."""
    scores: Floats
    """Against parameters fitted without the window. Infinite for a rejected window."""
    outlier_mask: NDArray[np.bool_]
    """True for a window that was rejected, or too far from its mode to be fitted."""

    @classmethod
    def join(cls, parts: Sequence["WindowAssignments"]) -> "WindowAssignments":
        """Return the windows of all `parts` in chronological order, with their modes renumbered."""
        offsets = np.cumsum([0, *(part.mode_indices.max() + 1 for part in parts)])
        mode_indices = [
            np.where(part.mode_indices < 0, -1, part.mode_indices + offset)
            for part, offset in zip(parts, offsets, strict=False)
        ]
        windows = [window for part in parts for window in part.windows]
        order = np.argsort([window.window_index for window in windows], kind="stable")
        return cls(
            [windows[index] for index in order],
            np.concatenate(mode_indices)[order],
            np.concatenate([part.scores for part in parts])[order],
            np.concatenate([part.outlier_mask for part in parts])[order],
        )


@dataclass(frozen=True)
class FitResult:
    machines: dict[str, Machine]
    calibration: Calibration
    """The method's `calibration`, with the auxiliary machines' distances."""
    constants: dict[str, Floats] = field(default_factory=dict)
    """New values for constants of the graph, by name. They must not change `features`."""
    occupied_band_count: int | None = None
    """The number of bands with signal in the recordings. None if the model needs every band."""
    window_assignments: dict[str, WindowAssignments] = field(default_factory=dict)
    """By machine ID. Empty if the method does not report them."""

    def narrow_spec(self, spec: ModelSpec, band_hz: Floats) -> ModelSpec:
        """Return `spec` with the lowest `min_sample_rate` that covers the occupied bands."""
        if self.occupied_band_count in (None, len(band_hz)):
            return spec
        # A resampler's transition band extends about 10% beyond its passband.
        required_rate = round(2 * 0.9 * float(band_hz[: self.occupied_band_count][-1]))
        return dataclasses.replace(spec, min_sample_rate=min(required_rate, spec.min_sample_rate))


class FitMethod(ABC, Generic[Config, Observation]):
    """Computes each machine's `reference` row and threshold from windows of normal audio.

    No call changes the instance or its arguments, apart from caching sessions of the graph.

    `Observation` is what the method extracts from a window. `Config` is a frozen dataclass,
    which `config_schema` stores in the model. Its defaults apply to new models only.

    Args:
        graph: The ONNX model. It is loaded on first use.
        spec: The graph's input format.
        band_hz: The centre frequency of each band of its spectrogram.
        calibration: The stored entry, or the initial entry of a new model.
        config: An instance of `config_class`, which replaces `calibration.tunables`.
        threads: CPU threads for one run of the graph.
    """

    name: ClassVar[str]
    config_class: ClassVar[type[Any]]
    config_schema: ClassVar[Schema]
    can_enroll: ClassVar[bool] = True

    def __init__(
        self,
        graph: bytes,
        spec: ModelSpec,
        band_hz: Floats,
        calibration: Calibration,
        config: Config,
        threads: int | None = None,
    ) -> None:
        self.graph, self.spec = GraphRunner(graph, spec.gmac, threads), spec
        self.band_hz, self.config = band_hz, config
        self.calibration = dataclasses.replace(
            calibration, can_enroll=self.can_enroll, tunables=self.config_schema.encode(config)
        )

    @cached_property
    @abstractmethod
    def unbounded_reference(self) -> Floats:
        """A `reference` row whose signal bounds accept every window."""

    @abstractmethod
    def extract_features(self, samples: Floats) -> WindowMeasurement[Observation]:
        """Return the measurement of one window of `samples`. It must be thread-safe."""

    @abstractmethod
    def fit(
        self,
        machines: Mapping[str, TrainingWindows[Observation]],
        auxiliary_machines: Sequence[TrainingWindows[Observation]] = (),
    ) -> FitResult:
        """Fit a new model's machines. `auxiliary_machines` only add held-out distances."""

    @abstractmethod
    def enroll_machine(
        self,
        training_windows: TrainingWindows[Observation],
        existing_machine: Machine | None,
        peer_machines: Sequence[Machine],
        replaced_machine: Machine | None = None,
    ) -> Machine:
        """Fit a new machine, or add `training_windows` to `existing_machine`.

        The graph does not change. `peer_machines` are the model's other machines, and
        `replaced_machine` is the previous machine of this ID, if it is being discarded.
        """

    @abstractmethod
    def compute_thresholds(
        self, machines: Sequence[Machine], false_flag_rate: float
    ) -> list[float]:
        """Return the threshold at `false_flag_rate` for each of a model's `machines`."""

    @abstractmethod
    def compute_scores(self, features: Floats, level_db: Floats, machine: Machine) -> Floats:
        """Return the graph's score of each window, from its `features` and `level_db`."""

    @abstractmethod
    def get_held_out_scores(self, machine: Machine) -> Floats:
        """Return the scores of normal windows, each against a reference fitted without it."""

    def build_features(self, windows: TrainingWindows[Observation]) -> Floats:
        """Return the `features` that the graph gives for `windows` at their speeds."""
        return windows.features

    def check_enrolment_support(self) -> None:
        """Raise `ModelError` if this method's models only score. It precedes feature extraction."""

    def includes_enrolment(self, old_machine: Machine, new_machine: Machine) -> bool:
        """Return whether `new_machine` was fitted to all the audio that `old_machine` was."""
        return set(old_machine.stats.digests) <= set(new_machine.stats.digests)

    def migrate_machine(self, old_machine: Machine, new_machine: Machine | None) -> Machine | None:
        """Return a machine for this graph with the enrolments of `old_machine`, or None if lost.

        `new_machine` is the same machine, newly fitted to the training recordings.
        """
        return old_machine if new_machine is None else None

    def count_auxiliary_windows(self, window_count: int) -> int:
        """Return how many windows `fit` uses per auxiliary machine, given the type's count."""
        return 0

    def estimate_rounding_error(self, machine: Machine) -> float:
        """Return how far float32 rounding can move the machine's score. Export tolerates it."""
        return 0
