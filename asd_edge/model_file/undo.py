"""A model's update log and undo stack."""

import base64
import hashlib
import itertools
import json
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from asd_edge import limits
from asd_edge.model_file import onnx_container, schema
from asd_edge.model_file.encoding import decode_entries, encode_entries, report_damaged_metadata
from asd_edge.model_file.model import LogEntry, Model, UndoStep
from asd_edge.model_file.versions import create_timestamp

_Entries = dict[str, str]
_MACHINE_PREFIXES = (schema.REFERENCE.name, schema.HISTORY.name, schema.TAUGHT.name)


@dataclass(frozen=True)
class Change:
    """The undo step at `index`, with the model's entries `before` and `after` its update."""

    index: int
    step: UndoStep
    before: _Entries
    after: _Entries

    @property
    def keys(self) -> set[str]:
        """The keys that the update added, changed or removed."""
        all_keys = self.before.keys() | self.after.keys()
        return {key for key in all_keys if self.before.get(key) != self.after.get(key)}

    @property
    def machine_keys(self) -> set[str]:
        return {key for key in self.keys if key.startswith(_MACHINE_PREFIXES)}

    @property
    def is_model_wide(self) -> bool:
        """Whether the update set the false positive rate that all machines' thresholds follow."""
        old, new = (schema.CALIBRATION.read(entries) for entries in (self.before, self.after))
        return bool(old.false_flag_rate != new.false_flag_rate)

    @property
    def machine_ids(self) -> set[str]:
        """The machines that the update concerns."""
        keys = self.after if self.is_model_wide else self.machine_keys
        return {key.partition(".")[2] for key in keys if key.startswith(_MACHINE_PREFIXES)}

    @property
    def id(self) -> str:
        """An ID that stays the same when other updates are undone."""
        values = [(k, self.before.get(k), self.after.get(k)) for k in sorted(self.machine_keys)]
        return _hash_text(json.dumps([self.step.summary, values]))

    @property
    def stored_ids(self) -> tuple[str, str]:
        """`id`, and the ID under which a history of schema version 1 refers to the step."""
        return self.id, _hash_text(f"{self.step.summary}{self.step.packed}")

    def depends_on(self, earlier: "Change") -> bool:
        """Return whether undoing `earlier` requires undoing this update too."""
        if self.is_model_wide or earlier.is_model_wide or self.machine_keys & earlier.machine_keys:
            return True
        return any(
            schema.REFERENCE.name + name not in earlier.before
            for name in self.machine_ids & earlier.machine_ids
        )


def append_log_entry(model: Model, summary: str, machine_id: str | None = None) -> Model:
    log = (*model.log, LogEntry(create_timestamp(), summary, machine_id))
    return replace(model, log=log[-limits.MAX_LOG_ENTRIES :])


def push_undo_step(before: Model, after: Model, summary: str) -> Model:
    """Return `after` with an undo step that restores `before`, or `before` if they are equal."""
    old_entries, new_entries = encode_entries(before), encode_entries(after)
    if old_entries == new_entries:
        return before
    return _append_step(after, _pack_step(summary, old_entries, new_entries))


def push_replacement_step(before: Model, after: Model, summary: str) -> Model:
    """Return `after` with an undo step that restores `before`, which may have another graph."""
    step = _pack_step(summary, _encode_content(before), _encode_content(after))
    graph = onnx_container.join_metadata(before.graph, before.foreign_metadata)
    return _append_step(after, replace(step, packed_graph=_pack_bytes(graph)))


def revert_replacement(model: Model) -> Model:
    """Return the model that the latest undo step replaced. The log is unchanged."""
    *steps, step = model.undo
    with report_damaged_metadata(_describe_step(model, len(steps))):
        graph, metadata = onnx_container.split_metadata(_unpack_bytes(step.packed_graph or ""))
        onnx_container.check_self_contained(graph)
        restored = decode_entries(graph, _unpack_entries(step, _encode_content(model)), metadata)
    return replace(restored, log=model.log, undo=tuple(steps))


def iter_changes(model: Model) -> Iterator[Change]:
    """Yield the updates since the last replacement, newest first. Each is decoded when reached."""
    after = _encode_content(model)
    for index, step in reversed(list(enumerate(model.undo))):
        if step.is_replacement:
            return
        with report_damaged_metadata(_describe_step(model, index)):
            before = _unpack_entries(step, after)
        yield Change(index, step, before, after)
        after = before


def revert_changes(model: Model, indices: Collection[int]) -> Model:
    """Return `model` without the updates at `indices` of `model.undo`. The log is unchanged.

    The other updates stay, and can still be undone. None of them may depend on a reverted one.
    """
    oldest_index = min(indices)
    changes = list(itertools.islice(iter_changes(model), len(model.undo) - oldest_index))
    entries, steps = changes[-1].before, list(model.undo[:oldest_index])
    with report_damaged_metadata(_describe_step(model, oldest_index)):
        for change in reversed(changes):
            if change.index not in indices:
                previous_entries, entries = entries, _replay_change(change, entries)
                steps.append(_pack_step(change.step.summary, previous_entries, entries))
        restored = decode_entries(model.graph, entries, model.foreign_metadata)
    return replace(restored, log=model.log, undo=tuple(steps))


def decode_earlier_model(model: Model, change: Change) -> Model:
    """Return `model` as it was before `change`, without a log or undo steps."""
    with report_damaged_metadata(_describe_step(model, change.index)):
        return decode_entries(model.graph, change.before, model.foreign_metadata)


def _replay_change(change: Change, entries: _Entries) -> _Entries:
    """Return `entries` with the update of `change` applied."""
    keys = change.keys
    updated = entries | {key: value for key, value in change.after.items() if key in keys}
    # All machines share this list, so apply only the difference.
    current, old, new = map(schema.ENROLLED.read, (entries, change.before, change.after))
    enrolled_ids = [name for name in current if name in new or name not in old]
    enrolled_ids += [name for name in new if name not in old]
    updated |= schema.ENROLLED.write(tuple(dict.fromkeys(enrolled_ids)))
    return {key: value for key, value in updated.items() if key in change.after or key not in keys}


def _append_step(model: Model, step: UndoStep) -> Model:
    """Return `model` with `step`, and without the oldest steps that exceed a limit."""
    steps = [*model.undo, step][-limits.MAX_UNDO_STEPS :]

    def exceeds_limit(is_replacement: bool, max_bytes: int) -> bool:
        selected = [item for item in steps if item.is_replacement == is_replacement]
        byte_count = sum(len(item.packed) + len(item.packed_graph or "") for item in selected)
        return len(selected) > 1 and byte_count > max_bytes

    while exceeds_limit(False, limits.MAX_UNDO_BYTES) or exceeds_limit(
        True, limits.MAX_REPLACEMENT_UNDO_BYTES
    ):
        del steps[0]
    return replace(model, undo=tuple(steps))


def _encode_content(model: Model) -> _Entries:
    return encode_entries(replace(model, log=(), undo=()))


def _pack_step(summary: str, before: _Entries, after: _Entries) -> UndoStep:
    # Store every key, to preserve the machines' order. None marks an unchanged value.
    entries = {key: None if after.get(key) == value else value for key, value in before.items()}
    return UndoStep(summary, _pack_bytes(json.dumps(entries).encode()))


def _unpack_entries(step: UndoStep, after: _Entries) -> _Entries:
    """Return the entries before the update of `step`, given those `after` it."""
    return {
        key: after[key] if value is None else value
        for key, value in json.loads(_unpack_bytes(step.packed)).items()
        if key not in (schema.LOG.name, schema.UNDO.name)
    }


def _pack_bytes(content: bytes) -> str:
    return base64.b64encode(zlib.compress(content)).decode()


def _unpack_bytes(packed: str) -> bytes:
    return zlib.decompress(base64.b64decode(packed))


def _describe_step(model: Model, index: int) -> str:
    is_latest = index == len(model.undo) - 1
    return "the model's latest undo step" if is_latest else f"the model's undo step {index}"


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
