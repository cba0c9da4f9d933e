"""The axes of a three-axis sensor. A model stores each as a machine, such as `id_00.z`."""

from dataclasses import replace

from asd_edge.audio.samples import AudioFormat
from asd_edge.limits import MAX_CHANNELS

AXES = ("x", "y", "z")
"""The names of channels 0, 1 and 2."""
UNSELECTED_CHANNEL = MAX_CHANNELS - 1
"""The `channel` of a model with axes. A reader that selects no axis fails on three channels."""


def list_axis_ids(machine_id: str) -> list[str]:
    return [f"{machine_id}.{axis}" for axis in AXES]


def split_axis_id(axis_id: str) -> tuple[str, int | None]:
    """Return (machine ID, channel index) of `axis_id`, or (`axis_id`, None) if it names no axis."""
    machine_id, _, axis = axis_id.rpartition(".")
    return (machine_id, AXES.index(axis)) if machine_id and axis in AXES else (axis_id, None)


def select_axis(audio_format: AudioFormat, axis_id: str) -> AudioFormat:
    """Return `audio_format` with the channel of `axis_id`, unless a channel is already selected."""
    if audio_format.channel != UNSELECTED_CHANNEL:
        return audio_format
    channel = split_axis_id(axis_id)[1]
    return audio_format if channel is None else replace(audio_format, channel=channel, is_axis=True)


def require_all_axes(audio_format: AudioFormat) -> AudioFormat:
    """Return `audio_format`, changed to reject mono input, which would stand in for every axis."""
    return replace(audio_format, min_channels=len(AXES))
