"""A program that writes one synthetic machine's PCM to stdout in real time."""

import itertools
import sys
import time
from collections.abc import Iterator

import numpy as np

from asd_edge.audio.samples import Floats
from asd_edge.datasets.synthetic import SAMPLE_RATE, synthesize_audio

CLIP_SECONDS = 2
_FIRST_LIVE_CLIP_INDEX = 1000  # Beyond the clips that are used for training.
_HEALTHY_SECONDS, _RAMP_SECONDS = 20, 60
_WHINE_HZ, _WHINE_AMPLITUDE = 4200, 0.01
_PACKET_SAMPLES = SAMPLE_RATE // 4


def synthesize_clip(machine: str, index: int, fault_strength: float = 0) -> Floats:
    """Return clip `index` of `machine`, with a whine of `fault_strength` from 0 to 1."""
    healthy = synthesize_audio(machine, index, CLIP_SECONDS)
    whine = np.sin(2 * np.pi * _WHINE_HZ * np.arange(len(healthy)) / SAMPLE_RATE)
    return (healthy + _WHINE_AMPLITUDE * fault_strength * whine).astype(np.float32)


def generate_clips(machine: str, scenario: str) -> Iterator[Floats]:
    """Yield endless clips of `machine` with the fault or gain of `scenario`."""
    for index in itertools.count():
        growth = (index * CLIP_SECONDS - _HEALTHY_SECONDS) / _RAMP_SECONDS
        strength = min(max(growth, 0), 1) ** 2 if scenario == "failing" else 0
        gain = {"dead sensor": 0.0, "off": 0.02}.get(scenario, 1.0)
        yield gain * synthesize_clip(machine, _FIRST_LIVE_CLIP_INDEX + index, strength)


def play_scenario(machine: str, scenario: str) -> None:
    next_packet_at = time.monotonic()
    for samples in generate_clips(machine, scenario):
        for packet in (32767 * samples).astype("<i2").reshape(-1, _PACKET_SAMPLES):
            next_packet_at += _PACKET_SAMPLES / SAMPLE_RATE
            time.sleep(max(0, next_packet_at - time.monotonic()))
            sys.stdout.buffer.write(packet.tobytes())
            sys.stdout.flush()


if __name__ == "__main__":
    play_scenario(*sys.argv[1:])
