"""Extracting the features of a machine type's recordings, for `learn` and `check`."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import cast

from asd_edge.audio.samples import AudioFormat
from asd_edge.audio.tables.options import NO_TABLE_OPTIONS, TableOptions
from asd_edge.calibration.channels import has_three_axes
from asd_edge.calibration.full_scale import choose_full_scale
from asd_edge.calibration.graph_template import GraphTemplate
from asd_edge.calibration.sample_rate import find_source_rate, floor_to_supported_rate
from asd_edge.calibration.training_windows import (
    MAX_TRAINING_WINDOWS,
    TrainingWindows,
    sample_evenly,
)
from asd_edge.calibration.window_filter import (
    FeatureExtractor,
    RecordingWindows,
    Rejection,
    Window,
    assign_window_indices,
    check_min_duration,
    filter_windows,
)
from asd_edge.calibration.window_length import choose_window_samples
from asd_edge.datasets.layouts import Clip
from asd_edge.datasets.speeds import find_speeds
from asd_edge.detectors.compact.fitting.features import CompactTrainingWindows, WindowFeatures
from asd_edge.detectors.compact.fitting.method import CompactMethod
from asd_edge.detectors.compact.graph_templates import (
    WINDOW_SECONDS,
    choose_window_seconds,
    load_graph_template,
)
from asd_edge.errors import DataError
from asd_edge.model_file.axes import (
    UNSELECTED_CHANNEL,
    list_axis_ids,
    require_all_axes,
    select_axis,
)
from asd_edge.parallel import count_usable_cores, map_prefetched
from asd_edge.text import format_count

_MAX_THREADS, _BYTES_PER_THREAD = 8, 2**27
_log = logging.getLogger(__name__)


class FeatureDataset:
    """One type's recordings by machine ID, in chronological order. Features are cached on use.

    With `channel=None`, recordings of three channels give one machine for each axis.
    """

    def __init__(
        self,
        machine_type: str,
        paths: Mapping[str, Sequence[Path]],
        channel: int | None = 0,
        graph_template: GraphTemplate | None = None,
        table: TableOptions = NO_TABLE_OPTIONS,
    ) -> None:
        files = [path for machine_paths in paths.values() for path in machine_paths]
        self._has_axes = channel is None and has_three_axes(files, table)
        if self._has_axes:
            channel = UNSELECTED_CHANNEL
            paths = {axis_id: paths[name] for name in paths for axis_id in list_axis_ids(name)}
        self.machine_type, self.paths, self._channel = machine_type, paths, channel or 0
        self._table = table
        self.full_scale: float | None = None
        """Overrides `choose_full_scale`, if it is set before `graph_template` is used."""
        if graph_template is not None:
            self.graph_template = graph_template

    @classmethod
    def group_by_machine_type(
        cls,
        clips: Sequence[Clip],
        channel: int | None = 0,
        max_files: int | None = None,
        table: TableOptions = NO_TABLE_OPTIONS,
    ) -> dict[str, "FeatureDataset"]:
        """Return a dataset per type, with at most `max_files` evenly spaced files per machine."""
        paths: dict[str, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
        for clip in clips:
            paths[clip.machine_type][clip.machine_id].append(clip.path)
        max_count = max_files or len(clips)
        return {
            machine_type: cls(
                machine_type,
                {name: sample_evenly(by_id[name], max_count) for name in sorted(by_id)},
                channel,
                table=table,
            )
            for machine_type, by_id in sorted(paths.items())
        }

    @cached_property
    def source_rate(self) -> int:
        """The sample rate of the recordings, in Hz."""
        files = [path for paths in self.paths.values() for path in paths]
        return find_source_rate(files, self._table)

    @cached_property
    def graph_template(self) -> GraphTemplate:
        """The shipped template with the sample rate, and the nearest window, that `train` picks."""
        files = [path for paths in self.paths.values() for path in paths]
        rate = floor_to_supported_rate(self.source_rate)

        def load_template(seconds: float) -> GraphTemplate:
            template = load_graph_template(rate, seconds, self.machine_type, self._channel)
            spec = replace(template.spec, column=self._table.column, has_axes=self._has_axes)
            return replace(template, spec=spec).with_source_rate(self.source_rate)

        template = load_template(WINDOW_SECONDS[-1])
        audio_formats = [
            *dict.fromkeys(self._get_audio_format(template, name) for name in self.paths)
        ]
        window_samples = choose_window_samples(
            self.paths.values(), audio_formats[0], WINDOW_SECONDS[-1]
        )
        if (seconds := choose_window_seconds(window_samples, rate)) != WINDOW_SECONDS[-1]:
            template = load_template(seconds)
        return template.with_full_scale(
            max(choose_full_scale(files, item, self.full_scale) for item in audio_formats)
        )

    def _get_audio_format(self, template: GraphTemplate, machine_id: str) -> AudioFormat:
        audio_format = select_axis(template.spec.audio_format.with_table(self._table), machine_id)
        return require_all_axes(audio_format) if self._has_axes else audio_format

    @cached_property
    def method(self) -> CompactMethod:
        """The fit method, which is the same for every shipped template."""
        return cast(CompactMethod, self.graph_template.create_method())

    @cached_property
    def recordings(self) -> dict[str, list[RecordingWindows[WindowFeatures]]]:
        """The windows of each file in `paths`."""
        spec = self.graph_template.spec
        files = [path for paths in self.paths.values() for path in paths]
        thread_count = _choose_thread_count(files)
        threads_per_file = thread_count // max(
            len(files), 1
        )  # A few long files would leave cores idle.
        extractors = {
            name: FeatureExtractor(
                self._get_audio_format(self.graph_template, name),
                spec.window_samples,
                self.method.extract_features,
                threads_per_file,
            )
            for name in self.paths
        }
        _log.info(
            "extracting features from %s of %s",
            format_count(len(set(files)), "recording"),
            self.machine_type,
        )
        speeds = dict(zip(files, find_speeds(files), strict=True))
        recordings = map_prefetched(
            lambda job: extractors[job[0]].extract_recording(
                str(job[1]), job[1], speed=speeds[job[1]]
            ),
            [(name, path) for name, paths in self.paths.items() for path in paths],
            thread_count,
        )
        return {name: [next(recordings) for _ in paths] for name, paths in self.paths.items()}

    @property
    def usable_windows(self) -> dict[str, list[Window[WindowFeatures]]]:
        """The windows that pass `filter_windows`, for each machine that has any."""
        return self._filter_result[0]

    @property
    def rejections(self) -> list[Rejection]:
        return self._filter_result[1]

    @cached_property
    def training_windows(self) -> dict[str, CompactTrainingWindows]:
        """`usable_windows`, subsampled to `MAX_TRAINING_WINDOWS` and without duplicates."""
        return {
            name: subsample_windows(windows, MAX_TRAINING_WINDOWS)
            for name, windows in self.usable_windows.items()
        }

    @cached_property
    def insufficient_data_errors(self) -> dict[str, DataError]:
        """The error of each machine that has too little audio to set a threshold."""
        errors, seconds = {}, self.graph_template.spec.window_seconds
        for name in self.paths:
            try:
                check_min_duration(f"{self.machine_type}/{name}", self.count_windows(name), seconds)
            except DataError as error:
                errors[name] = error
        return errors

    @property
    def fittable_windows(self) -> dict[str, CompactTrainingWindows]:
        """The `training_windows` of the machines that have enough audio."""
        return {
            name: windows
            for name, windows in self.training_windows.items()
            if name not in self.insufficient_data_errors
        }

    def find_duplicates(self, machine_id: str) -> list[Window[WindowFeatures]]:
        """Return the windows that were dropped because a later one holds the same audio."""
        if machine_id not in self.training_windows:
            return []
        kept_locations = {window.location for window in self.training_windows[machine_id].windows}
        sampled = _sample_windows(self.usable_windows[machine_id], MAX_TRAINING_WINDOWS)
        return [
            window
            for window in sampled
            if window.location not in kept_locations and not window.is_tail
        ]

    def count_windows(self, machine_id: str) -> int:
        """Return the number of usable windows, without tails and duplicates."""
        window_indices = {window.window_index for window in self.usable_windows.get(machine_id, [])}
        return len(window_indices) - len(self.find_duplicates(machine_id))

    @cached_property
    def _filter_result(self) -> tuple[dict[str, list[Window[WindowFeatures]]], list[Rejection]]:
        return filter_windows(self.recordings)


def subsample_windows(
    windows: Sequence[Window[WindowFeatures]], max_count: int
) -> CompactTrainingWindows:
    """Return at most `max_count` evenly spaced `windows` and their tails, without duplicates."""
    return TrainingWindows.from_windows(assign_window_indices(_sample_windows(windows, max_count)))


def _choose_thread_count(files: Sequence[Path]) -> int:
    """Return 2 plus one per 128 MiB of `files`, capped at 8 and at the usable cores.

    Each thread uses up to 25 MB, which only a large input justifies.
    """
    total_bytes = sum(path.stat().st_size for path in files if path.is_file())
    return min(count_usable_cores(), 2 + total_bytes // _BYTES_PER_THREAD, _MAX_THREADS)


def _sample_windows(
    windows: Sequence[Window[WindowFeatures]], max_count: int
) -> list[Window[WindowFeatures]]:
    indices = set(sample_evenly(sorted({window.window_index for window in windows}), max_count))
    return [window for window in windows if window.window_index in indices]
