"""Feature maps quantised to four bits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from learner.core.types import Pixels
from learner.runtime.batch import Batch, normalise_pixels
from learner.runtime.device import Device


def pack_features(features: Tensor) -> tuple[Tensor, Tensor]:
    """Quantise `features` (batch, rows, columns, channels) to 16 levels per image and channel.

    Returns:
        `codes` (batch, rows, columns, channels / 2), with two channels in a byte, and `ranges`
            (batch, 2, channels), each channel's minimum and step.
    """
    levels, low, step = quantise_features(features)
    first, second = levels.to(torch.uint8).chunk(2, -1)
    ranges = torch.cat([low, step], 1).flatten(2)
    return first | second << 4, ranges


def quantise_features(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return float levels from 0 to 15, `low` and `step`: `features` ≈ levels * step + low."""
    low = features.amin((1, 2), keepdim=True)
    step = (features.amax((1, 2), keepdim=True) - low) / 15 + 1e-8
    return (features - low).div_(step).round_(), low, step


def unpack_features(codes: Tensor, ranges: Tensor, dtype: torch.dtype) -> Tensor:
    """Dequantise `codes` (batch, rows, columns, channels / 2) by `ranges` (batch, 2, channels).

    Returns:
        Features (batch, channels, rows, columns), in channels-last memory format.
    """
    low, step = ranges.to(dtype)[:, :, None, None].unbind(1)
    levels = torch.cat([codes & 15, codes >> 4], -1).float().to(dtype)  # direct is slower
    return levels.mul_(step).add_(low).permute(0, 3, 1, 2)


@dataclass(frozen=True)
class FeatureMap:
    codes: Tensor  # (rows, columns, channels / 2), on the device
    ranges: Tensor  # (2, channels), on the device
    pixels: Pixels  # PIXELS_PER_PATCH times the grid's size
    targets: np.ndarray | None = None  # (height, width, layers), on a scale of 255


def collate_feature_maps(feature_maps: Sequence[FeatureMap], device: Device) -> Batch:
    """Stack equally shaped `feature_maps` for inference, without augmentation or targets."""
    codes = torch.stack([item.codes for item in feature_maps])
    ranges = torch.stack([item.ranges for item in feature_maps])
    pixels = device.upload(np.stack([item.pixels for item in feature_maps]))
    return Batch(
        normalise_pixels(pixels.permute(0, 3, 1, 2)), unpack_features(codes, ranges, device.dtype)
    )
