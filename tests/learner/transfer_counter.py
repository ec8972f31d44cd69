"""Count what crosses between the host and a device, with the meta device in place of a GPU."""

from collections import Counter
from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from learner.runtime.device import Device

META = Device(torch.device("meta"), torch.float32)


class _OperatorCounter(TorchDispatchMode):
    """Operators with a data-dependent shape also synchronise. The meta device refuses them."""

    def __init__(self, counts):
        super().__init__()
        self.counts = counts

    def __torch_dispatch__(self, operator, _types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        destination = kwargs.get("device")
        if operator is torch.ops.aten._local_scalar_dense.default and args[0].is_meta:
            self.counts["synchronisations"] += 1
            return 0
        if operator is torch.ops.aten._to_copy.default and destination is not None:
            if args[0].is_meta and destination.type == "cpu":
                self.counts["synchronisations"] += 1
                return torch.zeros(args[0].shape, dtype=args[0].dtype)
            self.counts["uploads"] += args[0].is_cpu and destination.type == "meta"
        elif any(t.is_meta for t in tensors):  # such as `copy_`, or indexing by a host tensor
            self.counts["uploads"] += sum(t.is_cpu and t.dim() > 0 for t in tensors)
        return operator(*args, **kwargs)


class _ConstructorCounter(TorchFunctionMode):
    """These functions copy from Python's data without dispatching an operator."""

    def __init__(self, counts):
        super().__init__()
        self.counts = counts

    def __torch_function__(self, function, _types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if function in (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor):
            self.counts["uploads"] += result.is_meta
        return result


@contextmanager
def count_transfers():
    """Yield a `Counter` of this thread's "uploads" and "synchronisations"."""
    counts = Counter()
    with _ConstructorCounter(counts), _OperatorCounter(counts):
        yield counts
