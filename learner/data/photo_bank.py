"""Photos of any size that stay on the device, and rotated crops that are resampled there."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from learner.data.row_buffer import RowBuffer
from learner.ops.crops import CropRegion
from learner.runtime.device import Device


@dataclass(frozen=True)
class PhotoLocation:
    """Where a photo is in a `PhotoBank`."""

    first_pixel: int
    size: tuple[int, int]  # (width, height), each at least 2


class PhotoBank:
    """Holds 8-bit planes pixel by pixel. `grid_sample` would need equal sizes, in floating point.

    Args:
        crop_size: The side of a resampled crop, in pixels.
        expected_pixel_count: The total of all photos, for which memory is reserved.
    """

    def __init__(self, crop_size: int, expected_pixel_count: int, device: Device) -> None:
        self.crop_size, self.device = crop_size, device
        self._pixels = RowBuffer(expected_pixel_count)
        self._offsets = torch.arange(crop_size, device=device.torch_device) - (crop_size - 1) / 2

    def add(self, planes: np.ndarray) -> PhotoLocation:
        """Store `planes` (height, width, layers)."""
        height, width, _ = planes.shape
        first_pixel = self._pixels.append(self.device.upload(planes).flatten(0, 1))
        return PhotoLocation(first_pixel, (width, height))

    def upload_plan(
        self, crops: Sequence[tuple[PhotoLocation, CropRegion]]
    ) -> tuple[Tensor, Tensor]:
        """Return the arguments of `extract_crops` for all of `crops`, on the device."""
        locations = np.array([(photo.first_pixel, *photo.size) for photo, _ in crops], np.int64)
        x, y, side, angle, is_mirrored = np.array(
            [(r.x, r.y, r.side, r.angle, r.mirrored) for _, r in crops], np.float32
        ).T
        cos, sin = np.cos(angle) * side / self.crop_size, np.sin(angle) * side / self.crop_size
        sign = 1 - 2 * is_mirrored
        matrices = np.stack([sign * cos, -sin, x, sign * sin, cos, y], 1).reshape(-1, 2, 3)
        return self.device.upload(locations), self.device.upload(matrices)

    def extract_crops(self, locations: Tensor, matrices: Tensor) -> Tensor:
        """`CropRegion.extract` for a batch, with bilinear interpolation.

        Args:
            locations: (batch, 3), each photo's first pixel, width and height.
            matrices: (batch, 2, 3), from offsets to the crop's centre to the photo's x and y.

        Returns:
            Float32 planes (batch, layers, crop_size, crop_size), from 0 to 255.
        """
        per_column, per_row, centres = matrices[..., None, None].unbind(2)
        points = per_column * self._offsets + (per_row * self._offsets[:, None] + centres)
        limits = (locations[:, 1:, None, None] - 1).float()
        points = limits - (points.remainder(2 * limits) - limits).abs()  # reflects at the borders
        corners = torch.minimum(points.floor().clamp(min=0), limits - 1)
        x_weights, y_weights = (points - corners)[..., None].unbind(1)
        columns, rows = corners.long().unbind(1)
        first_pixels, widths, _ = locations[..., None, None].unbind(1)

        def interpolate_row(indices: Tensor) -> Tensor:
            left, right = (self._pixels.gather(i).float() for i in (indices, indices + 1))
            return left.lerp_(right, x_weights)

        indices = first_pixels + rows * widths + columns
        planes = interpolate_row(indices).lerp_(interpolate_row(indices + widths), y_weights)
        return planes.permute(0, 3, 1, 2)
