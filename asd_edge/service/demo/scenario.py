"""The demo's machines, and the scenario of each."""

import sys
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import soundfile

from asd_edge.datasets.synthetic import SAMPLE_RATE, synthesize_audio
from asd_edge.gateway.trend import SECONDS_PER_HOUR, floor_to_hour
from asd_edge.runtime.scorer import Scorer
from asd_edge.service.demo import player
from asd_edge.service.demo.synthetic_history import DAYS, SyntheticHistory
from asd_edge.service.history import History, retention
from asd_edge.service.history.database import begin_transaction, open_database
from asd_edge.service.outputs.clips import ClipPathGenerator
from asd_edge.service.settings import (
    AlarmSettings,
    ClipSettings,
    GatewaySettings,
    MachineSettings,
    PageSettings,
)

MACHINE_TYPE = "synthetic-pump"
_TRAINING_CLIP_COUNT = 45
_HISTORY_CLIP_INDICES = range(_TRAINING_CLIP_COUNT, _TRAINING_CLIP_COUNT + 30)


class _DemoMachine(NamedTuple):
    id: str
    name: str
    scenario: str

    @property
    def synthetic_name(self) -> str:
        return f"{MACHINE_TYPE}/{self.id}"


_MACHINES = (
    _DemoMachine("id_00", "Synthetic feed pump", "failing"),
    _DemoMachine("id_01", "Synthetic cooling pump", "once sped up"),
    _DemoMachine("id_02", "Synthetic sump pump", "once faulty"),
    _DemoMachine("id_03", "Synthetic dosing pump", "dead sensor"),
    _DemoMachine("id_04", "Synthetic standby pump", "off"),
    _DemoMachine("id_05", "Synthetic booster pump", "muted"),
)
_LEARNING_MACHINE = _DemoMachine("id_06", "Synthetic new pump", "learning")


def write_recordings(directory: Path) -> None:
    """Write the normal recordings that the demo's model is fitted on."""
    for machine in _MACHINES:
        (directory / machine.synthetic_name).mkdir(parents=True)
        for index in range(_TRAINING_CLIP_COUNT):
            # Dated over three days, as `learn` advises.
            path = directory / machine.synthetic_name / f"2025010{1 + index % 3}_12{index:02}00.wav"
            soundfile.write(
                path, player.synthesize_clip(machine.synthetic_name, index), SAMPLE_RATE
            )


def prepare_gateway(directory: Path, model: Path, page: PageSettings) -> GatewaySettings:
    """Write a synthetic history into `directory`, and return settings that continue from it."""
    clips = ClipSettings(folder=str(directory / "clips"))
    run_signal_path = directory / "standby-runs"
    run_signal_path.write_text("0")
    _write_history(directory, Scorer(model, "cpu"), ClipPathGenerator(clips))
    machines = [
        MachineSettings(
            id=machine.id,
            name=machine.name,
            command=(
                sys.executable,
                "-m",
                player.__name__,
                machine.synthetic_name,
                machine.scenario,
            ),
            rate=SAMPLE_RATE,
            running_file=str(run_signal_path) if machine.scenario == "off" else None,
            learn="5m" if machine is _LEARNING_MACHINE else None,
        )
        for machine in (*_MACHINES, _LEARNING_MACHINE)
    ]
    return GatewaySettings(
        model=str(model),
        engine="cpu",
        alarm=AlarmSettings(raise_seconds=30, clear_seconds=20),  # Short, for a quick demo.
        clips=clips,
        machine=tuple(machines),
        state_dir=str(directory),
        page=page,
    )


def _write_history(directory: Path, scorer: Scorer, clip_paths: ClipPathGenerator) -> None:
    now, seconds, real_alarm_id = time.time(), player.CLIP_SECONDS, ""
    with closing(open_database(directory, 0)) as database, begin_transaction(database):
        for machine in _MACHINES:
            normal = [
                player.synthesize_clip(machine.synthetic_name, index)
                for index in _HISTORY_CLIP_INDICES
            ]
            machine_history = SyntheticHistory(scorer, machine.name, machine.id, normal, now)
            match machine.scenario:
                case "once sped up":
                    windows = [
                        synthesize_audio(machine.synthetic_name, n, seconds, speed=1.2)
                        for n in _HISTORY_CLIP_INDICES
                    ]
                    machine_history.add_alarm(now - 9 * SECONDS_PER_HOUR, windows, clip_paths)
                case "once faulty":
                    windows = [
                        synthesize_audio(machine.synthetic_name, n, seconds, "rub")
                        for n in _HISTORY_CLIP_INDICES
                    ]
                    real_alarm_id = machine_history.add_alarm(
                        now - 50 * SECONDS_PER_HOUR, windows, clip_paths
                    )
                case "dead sensor":
                    machine_history.add_outage(now - 14 * SECONDS_PER_HOUR, "silent")
                case "off":
                    machine_history.add_outage(now - 30 * SECONDS_PER_HOUR, "off")
            machine_history.save(database)
        retention.aggregate_hours(
            database,
            range(
                floor_to_hour(now) - DAYS * 24 * SECONDS_PER_HOUR,
                floor_to_hour(now),
                SECONDS_PER_HOUR,
            ),
        )
    history = History(directory)
    history.set_label(real_alarm_id, "real")
    history.set_note(real_alarm_id, "A made-up note: the seal was rubbing, and was replaced.")
    for machine in _MACHINES:
        if machine.scenario == "muted":
            history.mute(machine.name, now + 8 * SECONDS_PER_HOUR)
