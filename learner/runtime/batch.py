"""The input of a training module, and its pixel transforms."""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

# ImageNet's mean and standard deviation, on a scale of 255.
_STATISTICS = torch.tensor([[123.675, 116.28, 103.53], [58.395, 57.12, 57.375]]).view(2, 3, 1, 1)


@dataclass(frozen=True)
class Batch:
    pixels: Tensor  # (batch, 3, height, width), normalised
    features: Tensor | None = None  # (batch, channels, height / 8, width / 8)
    # (batch, layers, height, width): per-pixel class fractions, background first. Soft labels, if
    # used, follow as the same number of layers.
    targets: Tensor | None = None
    has_partial_targets: bool = False  # `targets` may be those of `ops.partial_labels`


@cache
def _upload_statistics(device: torch.device) -> Tensor:
    return _STATISTICS.to(device)


def normalise_pixels(pixels: Tensor) -> Tensor:
    """Standardise `pixels` (batch, 3, height, width), from 0 to 255, by ImageNet's statistics."""
    # The cache would keep the fake tensor of an export, which traces on the CPU.
    mean, std = _STATISTICS if pixels.device.type == "cpu" else _upload_statistics(pixels.device)
    return (pixels - mean) / std


def augment_colour(pixels: Tensor) -> Tensor:
    """Randomise each image's exposure and white balance. `pixels` is (batch, 3, height, width)."""
    exposure = torch.randn(len(pixels), 1, 1, 1, device=pixels.device) * 0.12
    tint = torch.randn(len(pixels), 3, 1, 1, device=pixels.device) * 0.04
    return pixels * (exposure + tint).exp()
