"""The processes that `torchrun` or `accelerate launch` started, on torch.distributed."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from learner.core.types import ProcessGroup
from learner.runtime.device import select_device


class _DistributedGroup(ProcessGroup):
    def gather(self, message: bytes) -> list[bytes]:
        """Exchange byte tensors, because torch's `all_gather_object` unpickles."""
        lengths = torch.zeros(self.world_size, dtype=torch.int64)
        lengths[self.rank] = len(message)
        distributed.all_reduce(lengths)
        local_buffer = torch.frombuffer(
            bytearray(message.ljust(int(lengths.max()) + 1)), dtype=torch.uint8
        )
        buffers = [torch.empty_like(local_buffer) for _ in range(self.world_size)]
        distributed.all_gather(buffers, local_buffer)
        return [
            buffer[:length].numpy().tobytes()
            for buffer, length in zip(buffers, lengths, strict=True)
        ]

    def average(self, tensors: Iterable[Tensor]) -> None:
        tensors = [tensor for tensor in tensors if tensor.is_floating_point()]
        flat = torch.cat([tensor.flatten() for tensor in tensors])  # a single all-reduce
        distributed.all_reduce(flat)
        for tensor, total in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(total.view(tensor.shape) / self.world_size)

    def distribute(self, module: nn.Module) -> nn.Module:
        # A static graph allows unused parameters, without a search for them that waits for the
        # device. The training loop averages the buffers once, at its end.
        return DistributedDataParallel(module, static_graph=True, forward_sync_buffers=False)


@contextmanager
def init_process_group() -> Iterator[ProcessGroup]:
    torch_device = select_device().torch_device
    if on_gpu := torch_device.type == "cuda":
        torch.cuda.set_device(torch_device)
    backend = "cpu:gloo,cuda:nccl" if on_gpu and distributed.is_nccl_available() else "gloo"
    distributed.init_process_group(backend, timeout=timedelta(hours=6))  # shards are uneven
    try:
        yield _DistributedGroup(distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
