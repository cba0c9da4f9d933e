"""Thread pool helpers whose memory use does not grow with the number of items."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace
from typing import TypeVar

from asd_edge.config import check_integer, check_range
from asd_edge.limits import MAX_THREADS

Item = TypeVar("Item")
Output = TypeVar("Output")


def count_usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def check_worker_count(workers: object) -> None:
    """Raise ConfigError unless `workers` is None or an integer from 1 to `MAX_THREADS`."""
    arguments = SimpleNamespace(workers=workers)
    check_integer(arguments, "workers")
    check_range(arguments, 1, MAX_THREADS, "workers")


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, for workloads of many small matrices.

    BLAS threads busy-wait for each other, which is slow when another process occupies a core.
    """
    from threadpoolctl import threadpool_limits  # Scoring does not need it.

    with threadpool_limits(1, "blas"):
        yield


def map_prefetched(
    function: Callable[[Item], Output], items: Iterable[Item], workers: int | None = None
) -> Iterator[Output]:
    """Yield `function(item)` in order, computing up to 2 * `workers` items ahead in threads.

    An error of `items` is raised after the outputs of the items before it.
    """
    workers = workers or min(count_usable_cores(), 8)
    pending: deque[Future[Output]] = deque()
    pool = ThreadPoolExecutor(workers)

    def submit_items() -> Iterator[Future[Output]]:
        try:
            for item in items:
                yield pool.submit(function, item)
        except Exception as error:
            failure: Future[Output] = Future()
            failure.set_exception(error)
            yield failure

    try:
        for future in submit_items():
            pending.append(future)
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
