"""Arrays of different lengths in one tensor on the device, which a batch gathers from."""

import torch
from torch import Tensor


class RowBuffer:
    """Concatenates tensors along their first axis as they arrive, so that none is held twice.

    Args:
        expected_row_count: The rows to reserve. The buffer grows if they do not suffice.
    """

    def __init__(self, expected_row_count: int) -> None:
        self._capacity, self.row_count = expected_row_count, 0
        self._storage = torch.empty(0)

    def append(self, rows: Tensor) -> int:
        """Copy `rows` to the end, and return the index of the first."""
        start, self.row_count = self.row_count, self.row_count + len(rows)
        if self.row_count > len(self._storage):
            storage = rows.new_empty((max(self._capacity, self.row_count), *rows.shape[1:]))
            if start:
                storage[:start] = self._storage[:start]
            self._storage, self._capacity = storage, len(storage) * 3 // 2
        self._storage[start : self.row_count] = rows
        return start

    def gather(self, indices: Tensor) -> Tensor:
        """Return the rows at `indices`, with shape (*indices.shape, *row shape)."""
        return self._storage.index_select(0, indices.flatten()).unflatten(0, indices.shape)
