"""A model file that may be replaced while it is in use."""

import os
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

import numpy as np

from asd_edge.errors import ModelError
from asd_edge.gateway.stream import WindowStream
from asd_edge.model_file.encoding import encode_model
from asd_edge.model_file.layout import THRESHOLD_INDEX
from asd_edge.model_file.versions import compute_digest, compute_fit_version, compute_model_version
from asd_edge.runtime.scorer import Scorer
from asd_edge.service.model_guard import ModelGuard
from asd_edge.service.state import ModelChange
from asd_edge.status import Status

_MAX_BATCH = 16


class LiveModel:
    """The scorer of the file at `path`, reloaded when the file changes.

    Args:
        path: The model file.
        engine: As for `Scorer`.
        threads: As for `Scorer`.
        machine_count: The number of machines that share it, which sets the batch size.
        placeholder_model: An encoded model to load in place of the file, during learning.
        guard: Keeps the local changes of the file. The default merges them in memory only.
    """

    def __init__(
        self,
        path: str,
        engine: str,
        threads: int | None,
        machine_count: int = 1,
        placeholder_model: bytes | None = None,
        guard: ModelGuard | None = None,
    ) -> None:
        self.path, self._threads = path, threads
        self._guard = guard or ModelGuard(path, is_read_only=True)
        self.is_placeholder = placeholder_model is not None
        self.merge_summary: str | None = None
        """The local changes that the last reload merged into the file's model, if any."""
        # A GPU reserves memory for the largest batch. Each size is another TensorRT engine, so
        # powers of two keep a new machine in the config from causing a build.
        self._max_batch = min(1 << (machine_count - 1).bit_length(), _MAX_BATCH)
        self._file_signature = self._read_file_signature()
        self._load_future: Future[tuple[Scorer, str | None]] | None = None
        self._rewritten_signature: tuple[int, ...] | None = None
        content = placeholder_model or encode_model(self._guard.resolve_model().model)
        self._set_scorer(self._load_scorer(content, engine))

    def describe(self) -> ModelChange:
        """Return the history's record of the loaded model."""
        return ModelChange(self.loaded_at, self.version, self.path, self.scorer.engine)

    def request_reload(self) -> None:
        """Make the next `refresh` reload the file even if it is unchanged."""
        self._file_signature = ()

    def refresh(self, streams: Sequence[WindowStream]) -> bool:
        """Start loading a changed file, or switch `streams` to one that has finished loading.

        Returns:
            Whether `streams` were switched.

        Raises:
            AsdEdgeError: The new file is unusable. This is raised once for each change.
        """
        if self._load_future is None:
            if (signature := self._read_file_signature()) != self._file_signature:
                self._file_signature, self._load_future = signature, Future()
                # A TensorRT build takes minutes, during which the old model keeps scoring.
                threading.Thread(
                    target=self._load_in_background, args=[self._load_future], daemon=True
                ).start()
            return False
        if not self._load_future.done():
            return False
        future, self._load_future = self._load_future, None
        if self._rewritten_signature and self._file_signature:  # The guard's write is no change.
            self._file_signature = self._rewritten_signature
        scorer, self.merge_summary = future.result()
        switch_scorer(streams, scorer)
        self._set_scorer(scorer)
        return True

    def _set_scorer(self, scorer: Scorer) -> None:
        self.scorer, self.loaded_at = scorer, time.time()
        self.version = compute_model_version(scorer.model)
        self.fit_version = compute_fit_version(scorer.model)
        self.scale_ids: dict[str, str] = {}
        """By machine ID: a digest of its reference, and one of the fit. See `is_same_scale`."""
        for name, machine in scorer.model.machines.items():
            reference = np.delete(machine.reference, THRESHOLD_INDEX)
            self.scale_ids[name] = f"{compute_digest(reference.tobytes())} {self.fit_version}"

    def _read_file_signature(self) -> tuple[int, ...] | None:
        try:
            stat = os.stat(self.path)
        except OSError:
            return None
        return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns

    def _load_in_background(self, future: "Future[tuple[Scorer, str | None]]") -> None:
        self._rewritten_signature = None
        try:
            model, message, is_rejected = self._guard.resolve_model()
            content, signature = encode_model(model), self._read_file_signature()
            with suppress(OSError):
                if message and Path(self.path).read_bytes() == content:
                    self._rewritten_signature = signature
            if is_rejected:
                raise ModelError(message)
            # By name, so that `auto` cannot fall back to a slower engine on a reload.
            future.set_result((self._load_scorer(content, self.scorer.engine), message))
        except Exception as error:  # After any failure, the old model stays in use.
            future.set_exception(ModelError(str(error)))

    def _load_scorer(self, content: bytes, engine: str) -> Scorer:
        scorer = Scorer(content, engine, self._threads, max_batch=self._max_batch)
        spec = scorer.model.spec
        noise = np.random.default_rng(0).normal(0, 0.05 * spec.full_scale, spec.window_samples)
        (result,) = scorer.score_batch(
            [noise], scorer.machine_ids[0], sample_rate=scorer.sample_rate
        )
        if result.status is Status.ERROR:
            raise ModelError(f"{self.path} cannot score: {result.message}")
        return scorer


def is_same_scale(first_id: str, second_id: str) -> bool:
    """Return whether scores under two `LiveModel.scale_ids` are comparable.

    They are if the reference is unchanged, or the fit is, as after an enrolment or an `undo`.
    """
    return not set(first_id.split()).isdisjoint(second_id.split())


def switch_scorer(streams: Sequence[WindowStream], scorer: Scorer) -> None:
    """Switch all `streams` to `scorer`. If any is incompatible, raise and switch none."""
    for stream in streams:
        stream.check_compatible(scorer)
    for stream in streams:
        stream.use(scorer)
