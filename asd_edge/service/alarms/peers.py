"""The latest state of each watched machine, to recognise one's audio at another's source."""

from asd_edge.gateway.similar_machine import (
    MISMATCH_STATUSES,
    Candidate,
    describe_similar_machine,
    find_similar_machine,
    list_model_candidates,
)
from asd_edge.gateway.stream import Reading
from asd_edge.service.monitor import MachineInfo
from asd_edge.status import Status


class PeerMachines:
    def __init__(self) -> None:
        self._machines: dict[str, MachineInfo] = {}
        self._normal_names: set[str] = set()  # Of the machines whose last window was normal.
        self._speeds: dict[str, float | None] = {}

    def add_machine(self, machine: MachineInfo) -> None:
        self._machines[machine.name] = machine

    def add_reading(self, machine: MachineInfo, reading: Reading) -> None:
        self._speeds[machine.name] = reading.speed
        if machine.is_live and reading.status is Status.NORMAL:
            self._normal_names.add(machine.name)
        else:
            self._normal_names.discard(machine.name)

    def describe_swap(self, machine: MachineInfo, reading: Reading) -> tuple[str, ...]:
        """Return a phrase that names the machine which `reading` sounds like, or none."""
        if reading.samples is None or reading.status not in MISMATCH_STATUSES:
            return ()
        scorer = machine.model.scorer
        watched = [
            Candidate(name, peer.model.scorer, peer.machine_id, self._speeds.get(name))
            for name, peer in self._machines.items()
        ]
        watched_ids = {peer.machine_id for peer in watched if peer.scorer is scorer}
        # A machine that is normal at its own source has not been swapped.
        candidates = [
            peer
            for peer in watched
            if peer.name != machine.name and peer.name not in self._normal_names
        ]
        candidates += [
            candidate
            for candidate in list_model_candidates(scorer, reading.machine_id, reading.speed)
            if candidate.machine_id not in watched_ids
        ]
        name = find_similar_machine(reading.samples, scorer.sample_rate, candidates)
        return (describe_similar_machine(name),) if name else ()
