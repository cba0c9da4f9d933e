"""The single owner of alarm state."""

import queue
import time
from collections.abc import Mapping

from asd_edge.gateway.alarms import AlarmRule
from asd_edge.service.alarms.machine_alarms import ClipPathFactory, MachineAlarms
from asd_edge.service.alarms.peers import PeerMachines
from asd_edge.service.monitor import MachineInfo, Observation
from asd_edge.service.reports import Event, Report
from asd_edge.service.state import MachineSnapshot, MachineState, SavedMachine


class AlarmManager:
    """Holds every machine's alarm, warning, sensor trouble, trend and mute.

    Observations, operator commands and the clock change that state, and each change is returned
    as an event. Storage and outputs see only copies. Call it from the scoring thread; other
    threads may use `commands` and `get_state`.

    Args:
        rules: The alarm rule of each machine, by name.
        create_clip_path: Gives the path of a new alarm's clip. None if clips are off.
    """

    def __init__(
        self, rules: Mapping[str, AlarmRule], create_clip_path: ClipPathFactory | None = None
    ) -> None:
        self.commands: queue.SimpleQueue[Event] = queue.SimpleQueue()
        """Operator commands, each as the event that `History` stored for it."""
        peers = PeerMachines()
        self._machines = {
            name: MachineAlarms(rule, create_clip_path, peers) for name, rule in rules.items()
        }

    def process_observation(self, observation: Observation) -> list[Report]:
        """Update a machine's state with one window. Return the window's report and its events."""
        return list(self._machines[observation.machine.name].process_observation(observation))

    def apply_commands(self) -> list[Event]:
        """Apply the queued commands in order, and return them for the outputs."""
        commands = [self.commands.get() for _ in range(self.commands.qsize())]
        for command in commands:
            if command.machine in self._machines:  # The history also has unwatched machines.
                self._machines[command.machine].apply_command(command)
        return commands

    def expire_state(self, machine: MachineInfo) -> list[Event]:
        """Apply the clock and the current model to `machine`, and return the resulting events."""
        return list(self._machines[machine.name].expire_state(machine, time.time()))

    def get_state(self, name: str) -> MachineState:
        """Return a copy of the state of the machine `name`."""
        return self._machines[name].get_state()

    def take_snapshot(self, machine: MachineInfo) -> MachineSnapshot:
        """Return a copy of all that the history stores about `machine`."""
        alarms = self._machines[machine.name]
        return MachineSnapshot(
            machine.machine_id,
            alarms.get_state(),
            alarms.active_alarm,
            machine.model.describe(),
            machine.model.scorer.window_seconds,
        )

    def restore_state(self, saved_machines: Mapping[str, SavedMachine]) -> list[Event]:
        """Resume from the previous run. Return the events that clear superseded stored alarms."""
        return [
            event
            for name, saved in saved_machines.items()
            for event in self._machines[name].restore_state(saved)
        ]
