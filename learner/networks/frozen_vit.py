"""DINOv2 as a frozen encoder, from images to grids of patch features.

It reads timm's weights without timm, whose import and random initialisation take two seconds.
"""

from collections.abc import Callable
from functools import lru_cache

import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional

from learner.core.pause import call_pause_hook
from learner.core.types import Pixels
from learner.networks import int8_vit
from learner.networks.vit_weights import (
    HEAD_WIDTH,
    BlockWeights,
    VitWeights,
    apply_layer_norm,
    resample_positions,
)
from learner.runtime.batch import normalise_pixels
from learner.runtime.device import Device
from learner.runtime.pretrained_weights import get_weights_file

PATCH_SIZE = 14
OUTPUT_BLOCKS = (5, 8, 11)  # whose outputs are kept


class _FloatBlocks:
    """Keeps the residual stream in float32; only the blocks run in the device's dtype."""

    def __init__(self, weights: VitWeights, device: Device) -> None:
        self.device, self.norm = device, weights.norm
        self.blocks = [block.convert_dtype(device.dtype) for block in weights.blocks]

    def __call__(self, tokens: Tensor) -> list[Tensor]:
        dtype, outputs = self.device.dtype, []
        for index, block in enumerate(self.blocks):
            call_pause_hook()
            attended = self._attend(block, apply_layer_norm(tokens.to(dtype), block.norm1))
            tokens += functional.linear(attended, *block.projection) * block.scale1
            call_pause_hook()
            hidden = functional.linear(apply_layer_norm(tokens.to(dtype), block.norm2), *block.fc1)
            tokens += functional.linear(functional.gelu(hidden), *block.fc2) * block.scale2
            if index in OUTPUT_BLOCKS:
                outputs.append(apply_layer_norm(tokens[:, 1:], self.norm))
        return outputs

    def _attend(self, block: BlockWeights, tokens: Tensor) -> Tensor:
        heads = functional.linear(tokens, *block.qkv).unflatten(2, (3, -1, HEAD_WIDTH))
        queries, keys, values = heads.permute(2, 0, 3, 1, 4).contiguous()
        if self.device.is_cpu and tokens.dtype == torch.bfloat16:
            # Head by head the scores stay in cache: twice as fast as the fused CPU kernel.
            inputs = (queries * HEAD_WIDTH**-0.5, keys, values)
            per_head = zip(*(tensor.flatten(0, 1) for tensor in inputs), strict=True)
            attended = torch.stack([(q @ k.T).softmax(-1) @ v for q, k, v in per_head])
        else:
            attended = functional.scaled_dot_product_attention(queries, keys, values)
        return attended.reshape(queries.shape).transpose(1, 2).flatten(2)


class FrozenVit:
    def __init__(
        self,
        name: str,
        device: Device,
        int8: bool = False,
        linear_class: type[int8_vit.QuantizedLinear] = int8_vit.QuantizedLinear,
    ) -> None:
        state = safetensors.torch.load_file(get_weights_file(name))
        weights = VitWeights.from_state_dict(state, device.torch_device)
        self.device, self.numeric_format = device, "int8" if int8 else str(device.dtype)
        self.channels = len(OUTPUT_BLOCKS) * weights.width
        self._patch_embedding, self._class_token = weights.patch_embedding, weights.class_token
        self._trained_positions = weights.positions
        self._get_positions = lru_cache(maxsize=16)(self._resample_positions)
        self._blocks: Callable[[Tensor], list[Tensor]] = (
            int8_vit.Int8Blocks(weights, OUTPUT_BLOCKS, linear_class)
            if int8
            else _FloatBlocks(weights, device)
        )

    def _resample_positions(self, rows: int, columns: int) -> Tensor:
        return resample_positions(self._trained_positions, rows, columns)

    def __call__(self, pixels: Pixels) -> Tensor:
        """Encode `pixels` (batch, height, width, 3), whose sides are multiples of `PATCH_SIZE`.

        Returns:
            Float32 features (batch, rows, columns, channels), on the device.
        """
        return self.encode(self.device.upload(pixels).permute(0, 3, 1, 2))

    def encode(self, images: Tensor) -> Tensor:
        """As `__call__`, for `images` (batch, 3, height, width) on the device."""
        patches = functional.conv2d(normalise_pixels(images), *self._patch_embedding, PATCH_SIZE)
        batch_size, _, rows, columns = patches.shape
        class_tokens = self._class_token.expand(batch_size, -1, -1)
        tokens = torch.cat([class_tokens, patches.flatten(2).transpose(1, 2)], 1)
        is_symbolic = torch.compiler.is_exporting()  # such sizes cannot be cache keys
        tokens += (self._resample_positions if is_symbolic else self._get_positions)(rows, columns)
        return torch.cat(self._blocks(tokens), 2).view(batch_size, rows, columns, -1)


@lru_cache(maxsize=1)
def get_frozen_vit(name: str, device: Device) -> FrozenVit:
    """Return a cached instance, shared by the new model and the gate's baseline."""
    return FrozenVit(name, device, int8_vit.supports_int8(device))
