"""The weights of a DINOv2 vision transformer, from a state dict with timm's keys."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

HEAD_WIDTH = 64  # channels of one attention head, in every size of DINOv2
LAYER_NORM_EPSILON = 1e-6


class LayerWeights(NamedTuple):
    weight: Tensor
    bias: Tensor


def apply_layer_norm(tokens: Tensor, norm: LayerWeights) -> Tensor:
    return functional.layer_norm(tokens, norm.weight.shape, *norm, LAYER_NORM_EPSILON)


def resample_positions(positions: Tensor, rows: int, columns: int) -> Tensor:
    """Return `VitWeights.positions` as (1, 1 + rows * columns, width), as timm resamples them."""
    class_position, grid = positions.tensor_split([1], 1)
    grid = grid.unflatten(1, (math.isqrt(grid.shape[1]), -1)).permute(0, 3, 1, 2)
    grid = functional.interpolate(grid, (rows, columns), mode="bicubic", antialias=True)
    return torch.cat([class_position, grid.flatten(2).transpose(1, 2)], 1)


@dataclass(frozen=True)
class BlockWeights:
    """One transformer block, in the order of computation."""

    norm1: LayerWeights
    qkv: LayerWeights
    projection: LayerWeights
    scale1: Tensor
    norm2: LayerWeights
    fc1: LayerWeights
    fc2: LayerWeights
    scale2: Tensor

    def convert_dtype(self, dtype: torch.dtype) -> BlockWeights:
        """Return a copy in `dtype`."""

        def convert_tensor(tensor: Tensor) -> Tensor:
            return tensor.to(dtype, copy=True)

        layers = {
            name: LayerWeights(*map(convert_tensor, layer))
            for name, layer in vars(self).items()
            if isinstance(layer, LayerWeights)
        }
        return BlockWeights(
            scale1=convert_tensor(self.scale1), scale2=convert_tensor(self.scale2), **layers
        )


@dataclass(frozen=True)
class VitWeights:
    patch_embedding: LayerWeights
    class_token: Tensor  # (1, 1, width)
    positions: Tensor  # (1, 1 + side * side, width), the class token's first
    blocks: list[BlockWeights]
    norm: LayerWeights

    @property
    def width(self) -> int:
        return self.class_token.shape[2]

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Tensor], device: torch.device) -> VitWeights:
        def get_tensor(key: str) -> Tensor:
            # Copied, so that the file does not stay mapped. Blocks are converted before use.
            return state[key].to(device, copy=not key.startswith("blocks."))

        def get_layer(prefix: str) -> LayerWeights:
            return LayerWeights(get_tensor(f"{prefix}.weight"), get_tensor(f"{prefix}.bias"))

        block_count = sum(key.endswith(".ls1.gamma") for key in state)
        blocks = [
            BlockWeights(
                norm1=get_layer(f"blocks.{index}.norm1"),
                qkv=get_layer(f"blocks.{index}.attn.qkv"),
                projection=get_layer(f"blocks.{index}.attn.proj"),
                scale1=get_tensor(f"blocks.{index}.ls1.gamma"),
                norm2=get_layer(f"blocks.{index}.norm2"),
                fc1=get_layer(f"blocks.{index}.mlp.fc1"),
                fc2=get_layer(f"blocks.{index}.mlp.fc2"),
                scale2=get_tensor(f"blocks.{index}.ls2.gamma"),
            )
            for index in range(block_count)
        ]
        return cls(
            patch_embedding=get_layer("patch_embed.proj"),
            class_token=get_tensor("cls_token"),
            positions=get_tensor("pos_embed"),
            blocks=blocks,
            norm=get_layer("norm"),
        )
