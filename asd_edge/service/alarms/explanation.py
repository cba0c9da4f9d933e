"""The `explanation` of an alarm or a warning."""

from asd_edge.errors import AsdEdgeError
from asd_edge.gateway.explanation import explain
from asd_edge.gateway.stream import Reading
from asd_edge.service.monitor import MachineInfo
from asd_edge.status import Status

_NO_SINGLE_BAND = "the sound differs as a whole, with no single band out of its normal range"
_EXPLANATION_BY_STATUS: dict[str, str] = {
    Status.CLIPPED: "the sound is loud enough to clip; if the machine is well, lower the gain",
    Status.NORMAL: "no window is anomalous, but the score has stayed close to the threshold",
}


def explain_reading(machine: MachineInfo, reading: Reading) -> tuple[str, ...]:
    """Return one phrase for each way in which the audio of `reading` differs from normal."""
    if reading.status is Status.ANOMALOUS and reading.message:  # It names a defect of the signal.
        return (*_list_differences(machine, reading), reading.message)
    if reading.concealed_score is not None and reading.message:
        return _EXPLANATION_BY_STATUS[Status.NORMAL], reading.message
    return _list_differences(machine, reading)


def _list_differences(machine: MachineInfo, reading: Reading) -> tuple[str, ...]:
    if reading.status in _EXPLANATION_BY_STATUS:
        return (_EXPLANATION_BY_STATUS[reading.status],)
    if reading.samples is None:
        return ()
    scorer, rpm = machine.model.scorer, (reading.speed or 0) * machine.rpm_scale or None
    try:
        explanation = explain(scorer, reading, rpm=rpm, orders=machine.orders if rpm else None)
    except AsdEdgeError as error:  # The alarm must be raised even without an explanation.
        return (f"no explanation: {error}",)
    return tuple(map(str, explanation.differences)) or (_NO_SINGLE_BAND,)
