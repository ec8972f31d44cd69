"""The selective scan for two channels, fused and compiled for the CPU.

For each channel d and state n, along the sequence:

    h[d, n] = exp(step[d] · A[d, n]) · h[d, n] + step[d] · x[d] · (B[n] @ x)
    y[d]    = Σ h[d, n] · (C[n] @ x)

Tensors are (channels, length, batch). The innermost loops run over `LANES` sequences, which the
compiler vectorises; their states stay in cache, and are computed again for the gradient.
"""

from typing import Any

import numpy as np
import torch
from numba import float32, njit
from torch import Tensor
from torch.nn import functional

from learner.core.parallel import parallel_map
from learner.networks.mamba.parallel_scan import parallel_scan

LANES = 64
_compiled = njit(fastmath=True, nogil=True, cache=True, error_model="numpy")


@njit(fastmath={"contract", "nnan", "nsz"}, inline="always")
def _exp(x: Any) -> Any:
    """For x ≤ 0. Unlike the library's it vectorises: a series for x/64, squared six times."""
    bounded: Any = max(x, float32(-30))
    t = bounded * float32(1 / 64)
    e = float32(1 / 120) + t * float32(1 / 720)
    e = float32(1 / 6) + t * (float32(1 / 24) + t * e)
    e = t * (float32(1) + t * (float32(0.5) + t * e))  # exp(t) - 1, which keeps its precision
    for _ in range(6):
        e *= float32(2) + e
    return float32(1) + e


@_compiled
def _advance_state(x: Any, step: Any, a: Any, b: Any, before: Any, after: Any, decay: Any) -> None:
    """Advance the state by one position in the sequence, for all channels and states."""
    for d in range(2):
        for n in range(a.shape[1]):
            rate, b0, b1 = a[d, n], b[n, 0], b[n, 1]
            for i in range(LANES):
                decay_factor = _exp(step[d, i] * rate)
                decay[d, n, i] = decay_factor
                input_term = step[d, i] * x[d, i] * (b0 * x[0, i] + b1 * x[1, i])
                after[d, n, i] = decay_factor * before[d, n, i] + input_term


@_compiled
def _forward(x: Any, step: Any, a: Any, b: Any, c: Any, y: Any) -> None:
    """`x`, `step` and `y` are (groups, length, 2, LANES)."""
    states = np.empty((2, 2, a.shape[1], LANES), np.float32)
    decay = np.empty_like(states[0])
    for group in range(len(x)):
        states[:] = 0
        for t in range(x.shape[1]):
            x_t, h, out = x[group, t], states[1 - t % 2], y[group, t]
            _advance_state(x_t, step[group, t], a, b, states[t % 2], h, decay)
            for d in range(2):
                for n in range(a.shape[1]):
                    c0, c1 = c[n, 0], c[n, 1]
                    for i in range(LANES):
                        out[d, i] += h[d, n, i] * (c0 * x_t[0, i] + c1 * x_t[1, i])


@_compiled
def _backward(x: Any, step: Any, a: Any, b: Any, c: Any, dy: Any, dx: Any, dstep: Any) -> Any:
    """Fills `dx` and `dstep`. Gives the gradients of A, B and C as (channel, state, 5)."""
    length, size = x.shape[1], a.shape[1]
    states = np.zeros((length + 1, 2, size, LANES), np.float32)
    decays = np.empty((length, 2, size, LANES), np.float32)
    sums = np.zeros((2, size, 5), np.float64)
    carried, dh = np.empty((2, size, LANES), np.float32), np.empty(LANES, np.float32)
    for group in range(len(x)):
        for t in range(length):
            _advance_state(x[group, t], step[group, t], a, b, states[t], states[t + 1], decays[t])
        carried[:] = 0
        for t in range(length - 1, -1, -1):
            x0, x1, dx0, dx1 = x[group, t, 0], x[group, t, 1], dx[group, t, 0], dx[group, t, 1]
            for d in range(2):
                x_d, dt, dy_d = x[group, t, d], step[group, t, d], dy[group, t, d]
                dx_d, ddt = dx[group, t, d], dstep[group, t, d]
                for n in range(size):
                    rate, b0, b1, c0, c1 = a[d, n], b[n, 0], b[n, 1], c[n, 0], c[n, 1]
                    before, after = states[t, d, n], states[t + 1, d, n]
                    decay, carry = decays[t, d, n], carried[d, n]
                    da = db0 = db1 = dc0 = dc1 = float32(0)
                    for i in range(LANES):
                        dh[i] = carry[i] + dy_d[i] * (c0 * x0[i] + c1 * x1[i])
                        carry[i] = dh[i] * decay[i]
                    for i in range(LANES):
                        input_gradient, decay_gradient = (
                            dh[i] * (b0 * x0[i] + b1 * x1[i]),
                            carry[i] * before[i],
                        )
                        ddt[i] += input_gradient * x_d[i] + decay_gradient * rate
                        dx_d[i] += input_gradient * dt[i]
                        da += decay_gradient * dt[i]
                    for i in range(LANES):
                        by_b, by_c = dh[i] * dt[i] * x_d[i], dy_d[i] * after[i]
                        dx0[i] += by_b * b0 + by_c * c0
                        dx1[i] += by_b * b1 + by_c * c1
                        db0, db1 = db0 + by_b * x0[i], db1 + by_b * x1[i]
                        dc0, dc1 = dc0 + by_c * x0[i], dc1 + by_c * x1[i]
                    for index, value in enumerate((da, db0, db1, dc0, dc1)):
                        sums[d, n, index] += value
    return sums


def _to_lanes(values: Tensor) -> np.ndarray:
    padded = functional.pad(values.detach(), (0, -values.shape[2] % LANES))
    return padded.unflatten(2, (-1, LANES)).permute(2, 1, 0, 3).contiguous().numpy()


def _from_lanes(lanes: np.ndarray, batch: int) -> Tensor:
    return torch.from_numpy(lanes).permute(2, 1, 0, 3).flatten(2)[..., :batch]


def _run_in_threads(kernel: Any, inputs: list, weights: list, buffers: list) -> list:
    """Split the groups into shards, and run `kernel` on each in its own thread."""
    thread_count = min(torch.get_num_threads(), len(inputs[0]) // 4 or 1)  # a thread costs too
    shards = zip(
        *(np.array_split(array, thread_count) for array in (*inputs, *buffers)), strict=True
    )

    def run_shard(shard: tuple) -> Any:
        return kernel(*shard[:2], *weights, *shard[2:])

    return list(
        parallel_map(run_shard, shards, thread_count)
        if thread_count > 1
        else map(run_shard, shards)
    )


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, step: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
        context.inputs = [_to_lanes(x), _to_lanes(step)]
        context.weights = [weight.detach().contiguous().numpy() for weight in (a, b, c)]
        y = np.zeros_like(context.inputs[0])
        _run_in_threads(_forward, context.inputs, context.weights, [y])
        return _from_lanes(y, x.shape[2])

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        [dy], (dx, dstep) = gradients, map(np.zeros_like, context.inputs)
        parts = _run_in_threads(
            _backward, context.inputs, context.weights, [_to_lanes(dy), dx, dstep]
        )
        sums = torch.from_numpy(np.sum(parts, 0)).float()
        inputs = (_from_lanes(array, dy.shape[2]) for array in (dx, dstep))
        return *inputs, sums[..., 0], sums[..., 1:3].sum(0), sums[..., 3:].sum(0)


def selective_scan(x: Tensor, step: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """`a` is (2, states) and negative; `b` and `c` are (states, 2). All are float32."""
    if x.device.type != "cpu":
        return parallel_scan(x, step, a, b, c)
    return _Scan.apply(x, step, a, b, c)
