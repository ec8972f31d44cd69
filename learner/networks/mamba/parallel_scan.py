"""The selective scan in tensor operations, for a GPU: log2(length) passes instead of a loop."""

from typing import Any

import torch
from torch import Tensor


def _solve_recurrence(decays: Tensor, inputs: Tensor) -> Tensor:
    """Return h with h[t] = decays[t] · h[t − 1] + inputs[t], by Hillis and Steele's scan."""
    states, decays, offset = inputs.clone(), decays.clone(), 1
    while offset < len(states):
        states[offset:] += decays[offset:] * states[:-offset]
        decays[offset:] = decays[offset:] * decays[:-offset]
        offset *= 2
    return states


class _LinearRecurrence(torch.autograd.Function):
    """The gradient is the same recurrence in reverse, so no pass's intermediates are kept."""

    @staticmethod
    def forward(context: Any, decays: Tensor, inputs: Tensor) -> Tensor:
        states = _solve_recurrence(decays, inputs)
        context.save_for_backward(decays, states)
        return states

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        [gradient], (decays, states) = gradients, context.saved_tensors
        input_gradient = _solve_recurrence(decays.roll(-1, 0).flip(0), gradient.flip(0)).flip(0)
        previous_states = torch.cat([torch.zeros_like(states[:1]), states[:-1]])
        return input_gradient * previous_states, input_gradient


def parallel_scan(x: Tensor, step: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """`scan.selective_scan` on any device. `x` and `step` are (channels, length, batch)."""
    x, step = x.transpose(0, 1), step.transpose(0, 1)
    # The states are (length, channels, states, batch).
    decays = (step[:, :, None] * a[..., None]).exp()
    states = _LinearRecurrence.apply(decays, (step * x)[:, :, None] * (b @ x)[:, None])
    return (states * (c @ x)[:, None]).sum(2).transpose(0, 1)
