"""Divide work into batches for a device, and into items for the host's threads."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import batched

from learner.core.errors import InvalidValueError
from learner.core.parallel import parallel_map
from learner.core.pause import call_pause_hook
from learner.runtime.device import Device

GPU_BATCH_SIZE = 16
_CONCURRENT_BATCHES = 2  # one uses the device while the other is decoded or postprocessed


@dataclass(frozen=True)
class Batcher:
    """Runs the stages of inference or encoding.

    Attributes:
        batch_size: The photos that pass through the stages together.
        kernel_batch_size: The most images in one call of a network.
    """

    device: Device
    batch_size: int
    kernel_batch_size: int

    @classmethod
    def for_device(cls, device: Device, batch_size: int | None = None) -> Batcher:
        """`batch_size` defaults to one photo for each core of a CPU, else to `GPU_BATCH_SIZE`."""
        if batch_size is None:
            batch_size = 1 if device.is_cpu else GPU_BATCH_SIZE
        if batch_size < 1:
            raise InvalidValueError("batch_size", f"batch_size must be >= 1, got {batch_size}.")
        # A CPU's kernels round differently at each batch size, which would make a mask depend on
        # the other photos in its batch.
        return cls(device, batch_size, 1 if device.is_cpu else batch_size)

    def stream[Item, Result](
        self, function: Callable[[Sequence[Item]], Iterable[Result]], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Call `function` on batches of `items` in worker threads, and yield its results in order.

        At most two batches for each worker are read ahead.
        """
        batches = batched(items, self.batch_size, strict=False)
        max_workers = None if self.batch_size == 1 else _CONCURRENT_BATCHES
        with closing(self.device.map(function, batches, max_workers)) as batch_results:
            for results in batch_results:
                yield from results

    def map_on_threads[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> list[Result]:
        """Run a stage that does not use torch on each of a batch's `items`."""
        if self.batch_size > 1:
            return list(parallel_map(function, items))
        results = []
        for item in items:  # `stream` already runs one batch on each core
            call_pause_hook()
            results.append(function(item))
        return results

    def map_by_shape[Item, Result](
        self,
        function: Callable[[Sequence[Item]], Iterable[Result]],
        items: Sequence[Item],
        get_shape: Callable[[Item], Hashable],
    ) -> list[Result]:
        """Call `function` on buckets of equally shaped `items`. Results keep the items' order."""
        buckets = defaultdict(list)
        for index, item in enumerate(items):
            buckets[get_shape(item)].append(index)
        results: dict[int, Result] = {}
        for bucket in buckets.values():
            for indices in batched(bucket, self.kernel_batch_size, strict=False):
                call_pause_hook()
                outputs = function([items[index] for index in indices])
                results.update(zip(indices, outputs, strict=True))
        return [results[index] for index in range(len(items))]
