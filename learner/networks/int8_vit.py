"""A ViT's blocks with int8 matrix products, for x86 processors that lack bfloat16.

A ViT has a few outlier channels whose range eight bits cannot span. So the residual stream is kept
in a rotated basis, which spreads them over all channels and needs no calibration. The rotation, the
norms' weights and the layer scales are folded into the matrices.
"""

import platform
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from learner.core.pause import call_pause_hook
from learner.networks.vit_weights import HEAD_WIDTH, LAYER_NORM_EPSILON, LayerWeights, VitWeights
from learner.runtime.device import Device

_LEVELS = 32.0  # to a normalised token's standard deviation, so that four fit each side of zero
_MAX_WEIGHT_CODE = 63  # without VNNI, the processor adds pairs of products in 16 bits


def supports_int8(device: Device) -> bool:
    """With bfloat16, converting to and from bytes costs what the products save."""
    x86 = platform.machine().lower() in ("x86_64", "amd64") and torch.backends.mkldnn.is_available()
    return x86 and device.is_cpu and device.dtype == torch.float32


def _build_rotation(width: int) -> Tensor:
    """Its own inverse. It keeps a token's mean and length, and so commutes with a layer norm."""
    indices = np.arange(width)
    cosines = np.cos(np.outer(indices, indices + 0.5) * np.pi / width)  # the DCT-II matrix
    cosines /= np.linalg.norm(cosines, axis=1, keepdims=True)
    signs = np.r_[1, np.random.RandomState(0).choice([-1, 1], width - 1)]
    return torch.from_numpy(cosines.T * signs @ cosines).float()


class QuantizedLinear:
    """`weight @ (codes - zero_point) + bias`, for rows of unsigned bytes, by oneDNN."""

    def __init__(self, weight: Tensor, bias: Tensor | None, zero_point: int) -> None:
        scales = weight.abs().amax(1).clamp(min=1e-12) / _MAX_WEIGHT_CODE
        codes = (weight / scales[:, None]).round()
        self.row_sums, self.zero_point = codes.sum(1) * scales, zero_point
        self.pack_weights(codes.to(torch.int8), scales, bias)

    def pack_weights(self, codes: Tensor, scales: Tensor, bias: Tensor | None) -> None:
        packed = torch.ops.onednn.qlinear_prepack(codes, None)
        self._weights = (packed, scales, torch.zeros(len(codes), dtype=torch.int64), bias)

    def __call__(self, codes: Tensor) -> Tensor:
        call_pause_hook()
        return torch.ops.onednn.qlinear_pointwise(
            torch.from_numpy(codes.numpy().astype(np.uint8)),  # five times as fast as torch
            1.0,
            self.zero_point,
            *self._weights,
            1.0,
            0,
            torch.float32,
            "none",
            [],
            "",
        )


class _NormLinear:
    """A layer norm of the residual stream, followed by a linear layer."""

    def __init__(
        self,
        norm: LayerWeights,
        layer: LayerWeights,
        rotation: Tensor,
        linear_class: type[QuantizedLinear],
    ) -> None:
        weight, bias = layer
        self.linear = linear_class(
            weight * norm.weight @ rotation / _LEVELS, bias + weight @ norm.bias, 128
        )
        ones = torch.ones_like(norm.weight)
        self._to_codes = (ones.shape, _LEVELS * ones, 128.5 * ones, LAYER_NORM_EPSILON)

    def __call__(self, tokens: Tensor) -> Tensor:
        return self.linear(functional.layer_norm(tokens, *self._to_codes).clamp_(0, 255))


class _ResidualLinear:
    """A linear layer and a layer scale, added to the residual stream. Quantised per token."""

    def __init__(
        self,
        layer: LayerWeights,
        scale: Tensor,
        rotation: Tensor,
        linear_class: type[QuantizedLinear],
    ) -> None:
        self.linear = linear_class(rotation * scale @ layer.weight, None, 0)
        self._offsets = torch.stack([self.linear.row_sums, rotation @ (scale * layer.bias)])

    def __call__(self, tokens: Tensor, values: Tensor) -> None:
        low = values.amin(1, keepdim=True)
        step = (values.amax(1, keepdim=True) - low).clamp_(min=1e-6) / 255
        tokens += self.linear(values.sub_(low - step / 2).mul_(1 / step)).mul_(step)
        tokens.addmm_(torch.cat([low, torch.ones_like(low)], 1), self._offsets)


class Int8Blocks:
    def __init__(
        self, weights: VitWeights, output_blocks: Sequence[int], linear_class: type[QuantizedLinear]
    ) -> None:
        self.rotation = rotation = _build_rotation(weights.width)
        self.output_blocks = output_blocks
        identity = LayerWeights(torch.eye(weights.width), torch.zeros(weights.width))
        self.last_norm = _NormLinear(weights.norm, identity, rotation, linear_class)
        self.blocks = [
            (
                _NormLinear(block.norm1, block.qkv, rotation, linear_class),
                _ResidualLinear(block.projection, block.scale1, rotation, linear_class),
                _NormLinear(block.norm2, block.fc1, rotation, linear_class),
                _ResidualLinear(block.fc2, block.scale2, rotation, linear_class),
            )
            for block in weights.blocks
        ]

    def __call__(self, tokens: Tensor) -> list[Tensor]:
        """Return the normalised patch tokens (batch, patches, width) after each output block.

        `tokens` is (batch, 1 + patches, width), with the class token first.
        """
        shape, outputs = tokens.shape, []
        tokens = tokens.flatten(0, 1) @ self.rotation
        for index, (qkv, projection, fc1, fc2) in enumerate(self.blocks):
            heads = qkv(tokens).view(*shape[:2], 3, -1, HEAD_WIDTH).permute(2, 0, 3, 1, 4)
            attended = functional.scaled_dot_product_attention(*heads.contiguous())
            projection(tokens, attended.transpose(1, 2).reshape(tokens.shape))
            fc2(tokens, functional.gelu(fc1(tokens)))
            if index in self.output_blocks:
                outputs.append(self.last_norm(tokens).view(shape)[:, 1:])
        return outputs
