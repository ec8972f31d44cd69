"""Control the threads on which torch computes."""

import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import torch

from learner.core.wait_policy import has_torch_missed_defaults

_default_thread_count_lock = threading.Lock()
_PARALLEL_ELEMENT_COUNT = 1 << 18  # above torch's grain size, so that an operation starts a team


@contextmanager
def _preserve_default_thread_count() -> Iterator[None]:
    """torch's thread count is per thread, but setting it also sets that of later threads."""
    with _default_thread_count_lock:
        thread_count = torch.get_num_threads()
        try:
            yield
        finally:
            torch.set_num_threads(thread_count)


def _set_thread_count(thread_count: int) -> None:
    torch.get_num_threads()  # or its lazy initialisation would overwrite the next line
    torch.set_num_threads(thread_count)


def start_single_threaded_workers(worker_count: int) -> ThreadPoolExecutor:
    """Return a pool of `worker_count` threads, in each of which torch uses one thread."""
    pool, barrier = ThreadPoolExecutor(worker_count), threading.Barrier(worker_count)

    def initialise_worker(_: int) -> None:
        _set_thread_count(1)
        barrier.wait()  # so that each call gets a thread of its own

    with _preserve_default_thread_count():
        try:
            list(pool.map(initialise_worker, range(worker_count)))
        except BaseException:
            barrier.abort()  # or the workers that did start would wait forever
            raise
    return pool


@cache
def throttle_openmp_spinning() -> ThreadPoolExecutor | None:
    """Limit spinning in a process that imported torch before `set_default_wait_policy` ran.

    GNU OpenMP has no function for this, but spins only 100 times while it manages more threads
    than there are cores. So this starts a team of threads that then stays idle.

    Returns:
        The pool whose thread owns the team, which the cache keeps alive; None if none is needed.
    """
    if sys.platform != "linux" or not has_torch_missed_defaults():
        return None

    def start_team() -> None:
        _set_thread_count(os.process_cpu_count() or 1)
        torch.ones(_PARALLEL_ELEMENT_COUNT)

    pool = ThreadPoolExecutor(1)
    with _preserve_default_thread_count():
        pool.submit(start_team).result()
    return pool
