"""Cache directories for TensorRT engines.

ONNX Runtime's cache key ignores the weights, so a retrained model would get the old engine.
"""

import hashlib
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from asd_edge.errors import AsdEdgeError, EngineError
from asd_edge.storage import acquire_write_lock, write_atomically

T = TypeVar("T")
_COMPLETE_MARKER = "complete"
_LOCK_TIMEOUT_SECONDS = 3600


def get_default_cache_root() -> Path:
    import platformdirs  # Only a TensorRT engine needs it.

    return Path(os.environ.get("ASD_EDGE_CACHE") or platformdirs.user_cache_dir("asd-edge"))


def compute_cache_key(graph: bytes, *settings: object) -> str:
    """Return a directory name that changes with `graph`, its weights or any of `settings`."""
    return hashlib.sha256(graph + repr(settings).encode()).hexdigest()[:32]


def build_with_cache(engine_directory: Path, timing_directory: Path, build: Callable[[], T]) -> T:
    """Return `build()`, which reads or fills both directories. A corrupt cache is rebuilt."""
    try:
        with acquire_write_lock(timing_directory, _LOCK_TIMEOUT_SECONDS):
            if (engine_directory / _COMPLETE_MARKER).exists():
                with suppress(EngineError):
                    return build()
            # A build failed or was killed, and may also have corrupted the timing cache.
            if engine_directory.exists():
                shutil.rmtree(engine_directory)
                shutil.rmtree(timing_directory, ignore_errors=True)
            engine_directory.mkdir()
            timing_directory.mkdir(exist_ok=True)
            engine = build()
            write_atomically(engine_directory / _COMPLETE_MARKER, b"")
            return engine
    except EngineError:
        raise
    except (OSError, AsdEdgeError) as error:
        raise EngineError(f"the engine cache is unusable ({error}); set ASD_EDGE_CACHE.") from error
