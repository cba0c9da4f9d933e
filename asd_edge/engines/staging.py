"""The reused buffers through which windows reach a GPU, and results come back."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from asd_edge.audio.samples import Floats, Samples, write_floats
from asd_edge.engines.cuda_driver import CudaStream
from asd_edge.engines.runners import join_batches
from asd_edge.model_file.layout import PatchedReference, Reference

Launch = Callable[[], None]
"""Runs the model on the device buffers, in order with the other work of their stream."""

_ALIGNMENT_FLOATS = 64  # TensorRT requires each tensor to start at a multiple of 256 bytes.


class _HostSlot(NamedTuple):
    """Page-locked memory for one batch, and the event that marks the end of its download."""

    audio_rows: list[Floats]
    audio_address: int
    patches: Floats
    results: Floats
    results_address: int
    finished: object


class StagingBuffers:
    """Device tensors of `max_batch` rows for `session`, and two host slots that feed them.

    A smaller batch uses the first rows. The host fills one slot while the GPU works on the other.
    Not thread-safe.
    """

    def __init__(self, stream: CudaStream, session: Any, max_batch: int) -> None:
        self.stream, self.max_batch = stream, max_batch
        tensors = [*session.get_inputs(), *session.get_outputs()]
        self._row_shapes = {tensor.name: tensor.shape[1:] for tensor in tensors}
        (window_samples,), (reference_width,), (self._detail_count,) = (
            self._row_shapes[name] for name in ("audio", "reference", "details")
        )
        self._window_bytes, self._reference_bytes = 4 * window_samples, 4 * reference_width
        # `score` and `details` share an allocation, so that one transfer returns both.
        self._details_offset = -(-max_batch // _ALIGNMENT_FLOATS) * _ALIGNMENT_FLOATS
        result_count = self._details_offset + max_batch * self._detail_count
        with stream:
            self._audio = stream.allocate_device(max_batch * self._window_bytes)
            self._references = stream.allocate_device(max_batch * self._reference_bytes)
            self._results = stream.allocate_device(4 * result_count)
            self._slots = [self._allocate_slot(window_samples, result_count) for _ in range(2)]
        self._resident_references: dict[int, tuple[Floats, int]] = {}
        """By `id`: the array, held so that its `id` stays unique, and its device address."""
        self._row_references: list[Reference | None] = [None] * max_batch

    def _allocate_slot(self, window_samples: int, result_count: int) -> _HostSlot:
        audio = self.stream.allocate_host(self.max_batch, window_samples)
        results = self.stream.allocate_host(result_count)
        patches, event = self.stream.allocate_host(self.max_batch, 2), self.stream.create_event()
        return _HostSlot(
            list(audio), audio.ctypes.data, patches, results, results.ctypes.data, event
        )

    def create_binding(self, session: Any, batch_size: int) -> Any:
        """Return a binding of `session` to the first `batch_size` rows of the device tensors."""
        binding, device = session.io_binding(), (self.stream.memory_type, self.stream.device_index)
        for bind, name, address in [
            (binding.bind_input, "audio", self._audio),
            (binding.bind_input, "reference", self._references),
            (binding.bind_output, "score", self._results),
            (binding.bind_output, "details", self._results + 4 * self._details_offset),
        ]:
            bind(name, *device, np.float32, [batch_size, *self._row_shapes[name]], address)
        return binding

    def run(
        self,
        launches: Sequence[Launch],
        windows: Sequence[Samples],
        references: Sequence[Reference],
    ) -> list[Floats]:
        """Return `score` and `details` of `windows`, with one of `launches` for each `max_batch`.

        A reference is uploaded once and then recognised by identity, so it must never change. A
        launch may cover more rows than its batch fills: their stale results are not returned.
        """
        batches, pending = [], None
        with self.stream:
            for index, launch in enumerate(launches):
                slot, start = self._slots[index % 2], index * self.max_batch
                batch = windows[start : start + self.max_batch]
                self._enqueue_references(slot, references[start : start + self.max_batch])
                self._enqueue_audio(slot, batch)
                launch()
                self.stream.enqueue_copy(slot.results_address, self._results, slot.results.nbytes)
                self.stream.record_event(slot.finished)
                if pending:
                    batches.append(self._collect_results(*pending))
                pending = slot, len(batch)
            if pending:
                batches.append(self._collect_results(*pending))
        return join_batches(batches)

    def _enqueue_audio(self, slot: _HostSlot, windows: Sequence[Samples]) -> None:
        """Convert each window into `slot`. Its upload overlaps the next window's conversion."""
        for row, window in enumerate(windows):
            write_floats(window, slot.audio_rows[row])
            offset = row * self._window_bytes
            self.stream.enqueue_copy(
                self._audio + offset, slot.audio_address + offset, self._window_bytes
            )

    def _enqueue_references(self, slot: _HostSlot, references: Sequence[Reference]) -> None:
        """Copy, within the device, the reference of each row whose machine has changed.

        Of a patched reference, only the patch is uploaded.
        """
        for row, reference in enumerate(references):
            previous = self._row_references[row]
            if previous is reference:
                continue
            self._row_references[row] = None  # In case an interrupt ends the update halfway.
            target = self._references + row * self._reference_bytes
            if isinstance(reference, PatchedReference):
                if not (isinstance(previous, PatchedReference) and previous.row is reference.row):
                    self._enqueue_resident(target, reference.row)
                patch = slot.patches[row]
                patch[:] = reference.values
                self.stream.enqueue_copy(
                    target + 4 * reference.column, patch.ctypes.data, patch.nbytes
                )
            else:
                self._enqueue_resident(target, reference)
            self._row_references[row] = reference

    def _enqueue_resident(self, target: int, reference: Floats) -> None:
        self.stream.enqueue_copy(target, self._make_resident(reference), self._reference_bytes)

    def _make_resident(self, reference: Floats) -> int:
        """Return the device address of `reference`, which its first use uploads."""
        if id(reference) not in self._resident_references:
            if reference.nbytes != self._reference_bytes:
                raise ValueError(
                    f"a reference has {reference.nbytes} bytes; expected {self._reference_bytes}"
                )
            address = self.stream.allocate_device(self._reference_bytes)
            self.stream.enqueue_copy(address, reference.ctypes.data, self._reference_bytes)
            self._resident_references[id(reference)] = reference, address
        return self._resident_references[id(reference)][1]

    def _collect_results(self, slot: _HostSlot, row_count: int) -> list[Floats]:
        self.stream.wait_for_event(slot.finished)
        results = slot.results.copy()
        details = results[self._details_offset :].reshape(-1, self._detail_count)
        return [results[:row_count], details[:row_count]]
