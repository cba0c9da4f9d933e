"""The sources of a machine's audio."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from asd_edge.audio.pcm_stream import PcmFormat
from asd_edge.audio.samples import AudioFormat
from asd_edge.errors import ConfigError
from asd_edge.service.settings import MachineSettings
from asd_edge.service.sources.alsa import build_arecord_command, identify_hardware_device
from asd_edge.service.sources.backlog import Backlog
from asd_edge.service.sources.base import Source
from asd_edge.service.sources.fan_out import SourceBranch
from asd_edge.service.sources.pipes import ProgramSource, StdinSource
from asd_edge.service.sources.recordings import RecordingSource

MICROPHONE_RATE = 48_000
_MICROPHONE_CHANNELS = 2  # ALSA would downmix a stereo card to one, but duplicates a mono card.


def create_sources(
    machines: Sequence[MachineSettings], audio_formats: Sequence[AudioFormat]
) -> list[Source]:
    """Return the source of each machine. Machines on one pipe, in one format, share it."""
    groups: dict[object, list[int]] = defaultdict(list)
    for index, machine in enumerate(machines):
        groups[_get_sharing_key(machine) or index].append(index)
    sources: dict[int, Source] = {}
    _check_exclusive_devices([machines[group[0]] for group in groups.values()])
    for group in groups.values():
        combined_format = replace(
            audio_formats[group[0]],
            channel=max(audio_formats[index].channel for index in group),
            min_sample_rate=max(audio_formats[index].min_sample_rate for index in group),
        )
        machine = _combine_settings([machines[index] for index in group])
        source = _create_source(machine, combined_format, Backlog(len(group), len(machines)))
        branches: list[SourceBranch] = []
        for index in group:
            channel = audio_formats[index].channel
            sources[index] = SourceBranch(source, branches, channel) if group[1:] else source
    return [sources[index] for index in range(len(machines))]


def _get_sharing_key(machine: MachineSettings) -> object:
    """Return a value that is equal for machines that can share a source, or None."""
    rate, channels = machine.rate, machine.channels or 1
    if machine.kind == "alsa":
        rate, channels = rate or MICROPHONE_RATE, machine.channels or _MICROPHONE_CHANNELS
    pipe_key = identify_hardware_device(machine.source or "") or machine.pipe_key
    return pipe_key and (pipe_key, rate, channels, machine.sample_format)


def _combine_settings(machines: Sequence[MachineSettings]) -> MachineSettings:
    """Return the settings of the source that `machines` share."""
    # `plughw` delivers every format that `hw` does.
    machine = max(machines, key=lambda m: (m.source or "").startswith("alsa:plughw:"))
    # The longest timeout restarts the source. Each machine still reports stalls by its own.
    return machine.model_copy(update={"stall_seconds": max(m.stall_seconds for m in machines)})


def _check_exclusive_devices(machines: Sequence[MachineSettings]) -> None:
    """Raise ConfigError if two of `machines` would open one sound card, which allows only one."""
    devices = [identify_hardware_device(machine.source or "") for machine in machines]
    for machine, device in zip(machines, devices, strict=True):
        if device and devices.count(device) > 1:
            raise ConfigError(
                f"the machines on {machine.source} need the same rate, channels and sample_format"
            )


def _create_source(machine: MachineSettings, audio_format: AudioFormat, backlog: Backlog) -> Source:
    """Return the source of `machine`, for a model that needs `audio_format`."""
    address, command = machine.source or "", list(machine.command)
    rate, channels = machine.rate or MICROPHONE_RATE, machine.channels or 1
    if machine.kind == "alsa":
        channels = machine.channels or max(_MICROPHONE_CHANNELS, audio_format.channel + 1)
        command = build_arecord_command(address, rate, channels, machine.sample_format)
    pcm_format = PcmFormat.from_alsa_format(rate, channels, machine.sample_format)
    match machine.kind:
        case "stdin":
            raw_format = pcm_format if machine.rate else None
            return StdinSource(sys.stdin.buffer, raw_format, audio_format, backlog)
        case "recordings":
            audio_format = audio_format.with_table(machine.table)
            return RecordingSource(Path(address), audio_format, machine.recordings)
        case "command" | "alsa":
            return ProgramSource(
                command, address, pcm_format, audio_format, backlog, machine.stall_seconds
            )
        case "rtsp":
            from asd_edge.service.sources.camera import CameraSource  # FFmpeg is slow to import.

            return CameraSource(machine, audio_format, backlog)
