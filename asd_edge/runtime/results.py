"""`Result`, and its decoding from the graph's outputs."""

import math
from dataclasses import dataclass, replace

from asd_edge.limits import MAX_FLOAT_PEAK
from asd_edge.model_file.layout import DetailColumn
from asd_edge.status import STATUS_CODES, STATUS_MESSAGES, Status

_STATUS_BY_CODE: dict[float, Status] = {code: status for status, code in STATUS_CODES.items()}


@dataclass(frozen=True, slots=True)
class Result:
    """The result of scoring a clip or a window. Check `status` first."""

    machine_id: str
    score: float
    """Higher is more anomalous, and 0 is typical. Infinite where there is no verdict."""
    threshold: float
    status: Status
    message: str | None = None
    """Why there is no verdict, or a warning about the file or the signal path."""
    start: float = 0.0
    """The window's start in the recording, in seconds. For a clip, that of its worst window."""
    distance: float = math.nan
    """The recipe's log-scale distance, before it is normalised to `score`."""
    level_db: float = math.nan
    """RMS level relative to full scale."""
    concealed_score: float | None = None
    """The score that counts toward an alarm, if the window has a signal defect that changes it."""
    speed: float | None = None
    """The speed that was given for the window."""

    def to_dict(self) -> dict[str, object]:
        """Return the fields as JSON values. NaN and infinity become None."""
        fields = {name: getattr(self, name) for name in self.__slots__}
        del fields["concealed_score"]
        fields["status"] = self.status.value
        return {
            name: None if isinstance(value, float) and not math.isfinite(value) else value
            for name, value in fields.items()
        }


def create_error_result(
    machine_id: str, threshold: float, message: str, start: float = 0.0
) -> Result:
    """Return a result with the status `error` and an infinite score."""
    return Result(machine_id, math.inf, threshold, Status.ERROR, message, start)


def decode_status(status_code: float, level_db: float, peak: float) -> tuple[Status, str | None]:
    """Return the status, and a message if it is not a verdict.

    The graph does not validate samples, so invalid ones are detected from `level_db` and `peak`.
    """
    if peak > MAX_FLOAT_PEAK and math.isfinite(peak):
        return Status.ERROR, (
            f"float samples reach {peak:.6g}, where full scale is 1. If they are on "
            "an int16 scale, divide them by 32768 or pass them as int16"
        )
    if not math.isfinite(level_db):
        return Status.ERROR, "the samples contain NaN or infinity"
    status = _STATUS_BY_CODE.get(status_code)
    if status is None:
        return Status.ERROR, "the engine gave an unknown status"
    return status, STATUS_MESSAGES.get(status)


def decode_details_status(details: list[float]) -> tuple[Status, str | None]:
    return decode_status(
        details[DetailColumn.STATUS], details[DetailColumn.LEVEL_DB], details[DetailColumn.PEAK]
    )


def read_result(
    machine_id: str,
    threshold: float,
    start: float,
    score: float,
    details: list[float],
    speed: float | None = None,
) -> Result:
    """Build a Result from one row of the graph's `score` and `details` outputs."""
    status, message = decode_details_status(details)
    if status.is_verdict and not math.isfinite(score):
        status, message = Status.ERROR, "the engine gave a score that is not finite"
    score, distance = (
        (score, details[DetailColumn.DISTANCE]) if message is None else (math.inf, math.nan)
    )
    level_db = details[DetailColumn.LEVEL_DB]
    return Result(
        machine_id, score, threshold, status, message, start, distance, level_db, None, speed
    )


def mark_stuck(result: Result) -> Result:
    """Return `result` with the status `stuck` if it was `normal`, and otherwise unchanged."""
    if result.status is not Status.NORMAL:
        return result
    return set_unscored_status(result, Status.STUCK)


def set_unscored_status(result: Result, status: Status) -> Result:
    """Return `result` with `status`, which is not a verdict, its message and an infinite score."""
    message = STATUS_MESSAGES[status]
    return replace(result, status=status, message=message, score=math.inf, distance=math.nan)


def select_worst_result(results: list[Result]) -> Result:
    """Return the worst of `results`: an error, else an anomaly, else the highest score.

    An anomaly outranks a sensor fault's infinite score, so that the fault cannot hide it.
    """
    if len(results) == 1:
        return results[0]
    return max(
        results, key=lambda r: (r.status is Status.ERROR, r.status is Status.ANOMALOUS, r.score)
    )
