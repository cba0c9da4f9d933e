"""Relating two models by their logs: which continues the other, and which changes are local.

The log is the only record of a change's origin that every released model has, so the summaries'
prefixes below are stored keys.
"""

from collections import Counter
from dataclasses import replace

from asd_edge import limits
from asd_edge.model_file.model import DEFAULT_FALSE_FLAG_RATE, LogEntry, Model
from asd_edge.model_file.versions import compute_fit_version, compute_model_version

RATE_PREFIX = "Set the false-flag rate"
THRESHOLD_PREFIX = "Move the threshold"
UNDO_PREFIX = "Undo: "
_IMPORTED_PREFIX = "In the new model: "


def is_descendant(model: Model, ancestor: Model) -> bool:
    """Return whether `model` is `ancestor`, or was derived from it by logged updates."""
    log, earlier_log = model.log, ancestor.log
    if log == earlier_log:
        return compute_model_version(model) == compute_model_version(ancestor)
    if not earlier_log:
        version = compute_model_version(ancestor)
        is_same_fit = compute_fit_version(model) == compute_fit_version(ancestor)
        return (is_same_fit and bool(ancestor.enrolled_ids)) or any(
            version in entry.summary for entry in log
        )
    start_count = len(earlier_log) if _is_log_truncated(model) else 1
    suffixes = (earlier_log[start:] for start in range(start_count))
    return any(log[: len(suffix)] == suffix for suffix in suffixes)


def has_changes(model: Model) -> bool:
    """Return whether `model` may differ from what `learn` or `export` fitted."""
    return bool(model.log or model.enrolled_ids or model.overrides or _has_unlogged_rate(model))


def merge_logs(old: Model, new: Model) -> tuple[LogEntry, ...]:
    """Return the log of `old`, then the entries that only `new` has, marked as imported."""
    return old.log + tuple(
        replace(entry, summary=_IMPORTED_PREFIX + entry.summary)
        for entry in map(_remove_import_mark, _subtract_log(new, old))
    )


def list_shared_machines(old: Model, new: Model) -> set[str]:
    """Return the machines of `old` whose every logged change is in the log of `new` too."""

    def collect_ids(entries: list[LogEntry]) -> set[str]:
        return {name for entry in entries for name in old.expand_axes(entry.machine_id or "")}

    return collect_ids(list(old.log)) - collect_ids(_subtract_log(old, new))


def has_local_rate(old: Model, new: Model) -> bool:
    """Return whether the false positive rate of `old` was set in it, and not in `new`."""
    summaries = [entry.summary for entry in _subtract_log(old, new)]
    set_count = sum(summary.startswith(RATE_PREFIX) for summary in summaries)
    undo_count = sum(summary.startswith(UNDO_PREFIX + RATE_PREFIX) for summary in summaries)
    return set_count > undo_count or _has_unlogged_rate(old)


def has_local_threshold(old: Model, new: Model, machine_id: str) -> bool:
    """Return whether the threshold override of `machine_id` was set in `old`, and not imported."""
    return _is_log_truncated(old) or any(
        entry.machine_id == machine_id and entry.summary.startswith(THRESHOLD_PREFIX)
        for entry in _subtract_log(old, new)
    )


def _subtract_log(model: Model, other: Model) -> list[LogEntry]:
    """Return the log entries of `model` that `other` lacks, in order."""
    counts, entries = Counter(map(_remove_import_mark, other.log)), []
    for entry in model.log:
        counts[key := _remove_import_mark(entry)] -= 1
        if counts[key] < 0:
            entries.append(entry)
    return entries


def _remove_import_mark(entry: LogEntry) -> LogEntry:
    return replace(entry, summary=entry.summary.removeprefix(_IMPORTED_PREFIX))


def _is_log_truncated(model: Model) -> bool:
    return len(model.log) >= limits.MAX_LOG_ENTRIES


def _has_unlogged_rate(model: Model) -> bool:
    """Return whether a rate may have been set without a log entry. Version 1 had no log."""
    is_log_incomplete = model.format_version == 1 or _is_log_truncated(model)
    return is_log_incomplete and model.calibration.false_flag_rate != DEFAULT_FALSE_FLAG_RATE
