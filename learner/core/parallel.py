"""A thread pool for work that releases the GIL, such as decoding."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from learner.core.pause import call_pause_hook

MAX_WORKERS = 8  # each may hold a decoded photo


def parallel_map[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    worker_count: int | None = None,
    io_bound: bool = False,
) -> Iterator[Result]:
    """Yield `function(item)` for each of `items`, in order, with bounded prefetching.

    `worker_count` defaults to the number of cores, doubled if `io_bound`, up to `MAX_WORKERS`.
    """
    worker_count = worker_count or min((os.process_cpu_count() or 1) * (1 + io_bound), MAX_WORKERS)
    with ThreadPoolExecutor(worker_count) as pool:
        yield from map_on_pool(pool, function, items, 2 * worker_count)


def map_on_pool[Item, Result](
    pool: ThreadPoolExecutor,
    function: Callable[[Item], Result],
    items: Iterable[Item],
    prefetch_count: int,
) -> Iterator[Result]:
    """`pool.map`, which calls the pause hook before each of `items`."""

    def process_item(item: Item) -> Result:
        call_pause_hook()
        return function(item)

    return pool.map(process_item, items, buffersize=prefetch_count)
