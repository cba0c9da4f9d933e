"""Reading the audio passed to `enroll` and `mark`, and extracting its features."""

import itertools
import logging
import os
import random
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from asd_edge import limits
from asd_edge.audio.file_discovery import expand_paths, log_skipped_files
from asd_edge.audio.files import read_sample_count
from asd_edge.audio.samples import AudioFormat
from asd_edge.audio.tables.options import TableOptions
from asd_edge.calibration.methods.base import FitMethod
from asd_edge.calibration.training_windows import TrainingWindows
from asd_edge.calibration.window_filter import (
    FeatureExtractor,
    RecordingWindows,
    Rejection,
    filter_windows,
    log_rejections,
)
from asd_edge.datasets.ambiguous_labels import reject_distinct_groups, reject_label_like_names
from asd_edge.datasets.labels import ParsedPath, parse_name, parse_path, parse_root_label
from asd_edge.datasets.manifest import apply_manifests
from asd_edge.datasets.speeds import find_speeds
from asd_edge.errors import AudioError, ConfigError, DataError
from asd_edge.model_file.axes import require_all_axes, select_axis, split_axis_id
from asd_edge.model_file.model import Machine, Model
from asd_edge.names import match_name
from asd_edge.runtime.scorer import AudioInput
from asd_edge.speeds import check_speed

# The gateway gives an alarm's clip this prefix. It is no label, since the alarm may be false.
_ALARM_CLIP_PREFIX = re.compile(r"^anomaly-(?=\d{4}.*Z)")
# The only names that label an ancestor of a source: "faults" may name a project.
_ANOMALOUS_ANCESTOR_NAMES = {"abnormal", "anomalous", "faulty", "defective", "broken", "damaged"}
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EnrolmentAudio:
    """Files, directories and arrays, with the arrays' sample rate and the channel to read."""

    sources: list[AudioInput]
    sample_rate: float | None
    channel: int | None
    table: TableOptions
    speed: float | None = None
    """The speed of all sources. None takes each file's from its speeds.csv."""
    machine_id: str = ""
    """Selects the channel of a model with axes."""
    needs_all_axes: bool = False
    skipped_files: list[Path] = field(default_factory=list)
    """Shared by the copies for each axis, so that the files are counted in the log once."""

    @classmethod
    def from_inputs(
        cls,
        audio: AudioInput | Iterable[AudioInput],
        sample_rate: float | None,
        channel: int | None,
        table: TableOptions,
        speed: float | None = None,
    ) -> "EnrolmentAudio":
        if (speed := check_speed(speed)) is not None and speed < 0:
            raise ConfigError(f"speed must be 0 or greater, not {speed:g}")
        if isinstance(audio, Iterable) and not isinstance(audio, str | np.ndarray):
            return cls(list(audio), sample_rate, channel, table, speed)
        return cls([audio], sample_rate, channel, table, speed)

    def extract_training_windows(
        self, model: Model, method: FitMethod[Any, Any], existing_machine: Machine | None
    ) -> TrainingWindows[Any]:
        """Return the usable windows, except those that `existing_machine` was already fitted to."""
        rejections: list[Rejection] = []
        named_sources = dict(self._iter_named_sources(rejections))
        extractor = self._create_extractor(model, method)
        selection_mask = self._generate_selection_mask(named_sources.values(), extractor)
        speeds = self._find_speeds(named_sources, model, existing_machine is None)
        recordings = [
            extractor.extract_recording(
                name, source, self.sample_rate, selection_mask, speeds[name]
            )
            for name, source in named_sources.items()
        ]
        usable, window_rejections = filter_windows(
            {self.machine_id: recordings},
            existing_machines={self.machine_id: existing_machine.stats} if existing_machine else {},
            fleet=[machine.stats for machine in model.machines.values()],
        )
        windows, fitted_digests = (
            usable.get(self.machine_id, []),
            set(existing_machine.stats.digests if existing_machine else ()),
        )
        rejections += window_rejections
        rejections += [
            Rejection(w.location, "it is already in the model")
            for w in windows
            if w.digest in fitted_digests
        ]
        log_rejections(rejections)
        if not windows:
            reason = "; {}: {}".format(*rejections[0]) if rejections else ""
            raise DataError(f"there is no usable normal sound to enrol{reason}")
        return TrainingWindows.from_windows(
            [window for window in windows if window.digest not in fitted_digests]
        )

    def extract_fault_recordings(
        self, model: Model, method: FitMethod[Any, Any]
    ) -> Iterator[RecordingWindows[Any]]:
        """Return the windows of each recording, whatever its label."""
        extractor, named_sources = (
            self._create_extractor(model, method),
            dict(self._iter_named_sources(None)),
        )
        if not named_sources:
            raise DataError("there is no recording to mark")
        speeds = self._find_speeds(named_sources, model, is_new_machine=False)
        return (
            extractor.extract_recording(name, source, self.sample_rate, speed=speeds[name])
            for name, source in named_sources.items()
        )

    def _find_speeds(
        self, sources: dict[str, AudioInput], model: Model, is_new_machine: bool
    ) -> dict[str, float | None]:
        """Return the speed of each of `sources`. A machine without speeds ignores them."""
        has_speeds = self.machine_id in model.speed_ranges and not is_new_machine
        if not (has_speeds or (is_new_machine and model.spec.speed_column is not None)):
            return dict.fromkeys(sources)
        speeds: dict[str, float | None] = dict.fromkeys(sources, self.speed)
        if self.speed is None:
            paths = {name: source for name, source in sources.items() if isinstance(source, Path)}
            speeds.update(zip(paths, find_speeds(list(paths.values())), strict=True))
        if has_speeds and (missing := [name for name in speeds if speeds[name] is None]):
            raise DataError(
                f"{self.machine_id} was learnt with speeds, and {missing[0]} has none; pass "
                "--speed, or add the recording to a speeds.csv"
            )
        return speeds

    def _create_extractor(self, model: Model, method: FitMethod[Any, Any]) -> FeatureExtractor[Any]:
        spec = model.spec
        channel = spec.channel if self.channel is None else self.channel
        audio_format = replace(spec.audio_format, channel=channel).with_table(self.table)
        audio_format = select_axis(audio_format, self.machine_id)
        if self.needs_all_axes:
            audio_format = require_all_axes(audio_format)
        return FeatureExtractor(audio_format, spec.window_samples, method.extract_features)

    def _iter_named_sources(
        self, rejections: list[Rejection] | None
    ) -> Iterator[tuple[str, AudioInput]]:
        """Yield (name, source) for each recording, with directories expanded.

        Unless `rejections` is None, anomalous and test clips are appended to it instead.
        """
        paths_by_index, is_first_scan = {}, not self.skipped_files
        for index, source in enumerate(self.sources):
            if isinstance(source, str | os.PathLike):
                if not os.path.exists(source):
                    raise DataError(f"{source} does not exist")
                source_path = Path(os.path.abspath(source))
                paths_by_index[index] = source_path, expand_paths([source_path], self.skipped_files)
        if is_first_scan:
            log_skipped_files(self.skipped_files)
        reasons = {}
        if rejections is not None:
            reasons = self._find_unusable_paths(paths_by_index.values())
            rejections += [Rejection(str(path), reason) for path, reason in reasons.items()]
        for index, source in enumerate(self.sources):
            if index in paths_by_index:
                paths = paths_by_index[index][1]
                yield from ((str(path), path) for path in paths if path not in reasons)
            else:
                yield f"array {index}", source

    def _find_unusable_paths(self, sources: Iterable[tuple[Path, list[Path]]]) -> dict[Path, str]:
        """Return the paths that are not this machine's normal audio, each with the reason.

        Each of `sources` is (a file or a directory, its recordings).
        """
        parsed = {
            path: _parse_source_path(source, path) for source, paths in sources for path in paths
        }
        records = apply_manifests([record for _, record in parsed.values()])
        machine_ids = {self.machine_id, split_axis_id(self.machine_id)[0]}
        reasons, records_by_root = {}, defaultdict(list)
        for record in records:
            if record.stated_id and not match_name(record.stated_id, machine_ids):
                reasons[record.path] = f"the manifest assigns it to the machine {record.stated_id}"
                continue
            records_by_root[parsed[record.path][0]].append(record)
            if record.label == "anomalous" or record.is_test:
                reasons[record.path] = "it is marked as anomalous or as a test clip"
        for root, root_records in records_by_root.items():
            reject_label_like_names(root, root_records)
        # The suffix "-after" of an alarm's clip names no class, though the two clips often differ.
        records = [record for record in records if not _ALARM_CLIP_PREFIX.match(record.path.name)]
        reject_distinct_groups([r for r in records if r.path not in reasons], self.table)
        return reasons

    def _generate_selection_mask(
        self, sources: Iterable[AudioInput], extractor: FeatureExtractor[Any]
    ) -> Iterator[bool]:
        """Return an endless mask that selects about `MAX_ENROLLED_WINDOWS` of the windows.

        The selection is random, since a fixed stride could miss a phase of a machine's cycle.
        """
        sample_count = sum(
            self._count_samples(source, extractor.audio_format) for source in sources
        )
        fraction = limits.MAX_ENROLLED_WINDOWS / max(sample_count / extractor.window_samples, 1)
        if fraction < 1:
            _log.info("enrolling a random sample of %.0f%% of the windows", 100 * fraction)
        draw_uniform = random.Random(0).random
        return (draw_uniform() < fraction for _ in itertools.count())

    def _count_samples(self, source: AudioInput, audio_format: AudioFormat) -> float:
        """Return the length of `source` at the rate of `audio_format`, or 0 if it is invalid."""
        with suppress(AudioError, TypeError):  # Feature extraction reports invalid input.
            if isinstance(source, str | os.PathLike):
                return read_sample_count(source, audio_format)
            return (
                len(source)
                * audio_format.sample_rate
                / (self.sample_rate or audio_format.sample_rate)
            )
        return 0


def _parse_source_path(source_path: Path, path: Path) -> tuple[Path, ParsedPath]:
    """Return (root, record) of `path`, which is `source_path` or is below it.

    The name of the root counts as a label too, as does an ancestor's that can only be one.
    """
    directory = source_path.parent if path == source_path else source_path
    root = directory.parent if parse_root_label(directory) == "normal" else directory
    name = _ALARM_CLIP_PREFIX.sub("", path.name) if path == source_path else path.name
    record = parse_path(path.with_name(name), root)
    ancestors = {part.strip().lower() for part in directory.parts}
    is_fault = parse_root_label(root) == "anomalous" or ancestors & _ANOMALOUS_ANCESTOR_NAMES
    return root, record._replace(
        path=path,
        label="anomalous" if is_fault else record.label,
        is_test=record.is_test or parse_name(root.name).split == "test",
    )
