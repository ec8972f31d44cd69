"""Feature maps that stay on the device, and training batches of their crops."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from learner.data.feature_maps import FeatureMap, unpack_features
from learner.data.loader import FOREGROUND_CROP_RATIO, STEPS_PER_PLAN
from learner.data.row_buffer import RowBuffer
from learner.networks.encoders import PIXELS_PER_PATCH
from learner.ops.partial_labels import get_sampling_planes
from learner.runtime.batch import Batch, augment_colour, normalise_pixels
from learner.runtime.device import Device


@dataclass(frozen=True)
class MapLocation:
    """Where a feature map is in a `FeatureBank`."""

    index: int
    first_patch: int
    rows: int
    columns: int
    class_cells: list[np.ndarray]  # for each sampling plane, (cells, 2) as row and column


class CropSampler:
    """Samples crops of `side` patches from `maps`. Foreground crops are balanced across classes."""

    def __init__(self, maps: Sequence[MapLocation], side: int) -> None:
        self.side = side
        self._maps = np.array([(m.index, m.first_patch, m.rows, m.columns) for m in maps])
        # For each class that occurs: its cells in all maps, and how many each map has.
        self._classes = [
            (np.concatenate(cells), np.array([len(map_cells) for map_cells in cells]))
            for cells in zip(*(location.class_cells for location in maps), strict=True)
            if any(map(len, cells))
        ]

    def sample_crops(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return (count, 3): each crop's map index, top left patch, and its map's column count."""
        positions = rng.integers(len(self._maps), size=count)
        # Sample past the edges and clip, or the photo's border would be undersampled.
        corners = rng.integers(-2, self._maps[positions, 2:] - (self.side - 3))
        is_foreground = rng.random(count) < FOREGROUND_CROP_RATIO
        class_indices = rng.integers(max(len(self._classes), 1), size=count)
        for class_index, (cells, cell_counts) in enumerate(self._classes):
            crops = np.flatnonzero(is_foreground & (class_indices == class_index))
            positions[crops] = chosen = rng.choice(np.flatnonzero(cell_counts), len(crops))
            cell_indices = cell_counts.cumsum()[chosen] - 1 - rng.integers(cell_counts[chosen])
            corners[crops] = cells[cell_indices] - rng.integers(1, self.side - 1, (len(crops), 2))
        indices, first_patches, _, columns = self._maps[positions].T
        tops, lefts = corners.clip(0, self._maps[positions, 2:] - self.side).T
        return np.stack([indices, first_patches + tops * columns + lefts, columns], 1)


class FeatureBank:
    """Holds codes, pixels and targets patch by patch, so that one index gathers all three.

    Args:
        side: The patches along a crop's side.
        expected_patch_count: The total of all maps, for which memory is reserved.
    """

    def __init__(
        self, class_count: int, side: int, expected_patch_count: int, device: Device
    ) -> None:
        self.class_count, self.side, self.device = class_count, side, device
        self._codes, self._planes = RowBuffer(expected_patch_count), RowBuffer(expected_patch_count)
        self._ranges = RowBuffer(0)
        self._offsets = torch.arange(side, device=device.torch_device)

    def add(self, feature_map: FeatureMap) -> MapLocation:
        rows, columns, _ = feature_map.codes.shape
        patch_shape = (rows, PIXELS_PER_PATCH, columns, PIXELS_PER_PATCH)
        planes, class_cells = feature_map.pixels, []
        if (targets := feature_map.targets) is not None:
            planes = np.dstack([planes, targets])
            hard_targets = targets[..., : 1 + self.class_count].transpose(2, 0, 1)
            class_cells = [
                np.argwhere(plane.reshape(patch_shape).mean((1, 3)) > 10)
                for plane in get_sampling_planes(hard_targets)
            ]
        patches = self.device.upload(planes).reshape(*patch_shape, -1).transpose(1, 2)
        self._planes.append(patches.flatten(0, 1))
        first_patch = self._codes.append(feature_map.codes.flatten(0, 1))
        index = self._ranges.append(feature_map.ranges[None])
        return MapLocation(index, first_patch, rows, columns, class_cells)

    def iterate_batches(
        self, groups: Sequence[Sequence[MapLocation]], batch_size: int, rng: np.random.Generator
    ) -> Iterator[Batch]:
        """Yield batches indefinitely. Crops alternate between the `groups` that are not empty."""
        samplers = [CropSampler(maps, self.side) for maps in groups if maps]
        while True:
            plan = np.empty((STEPS_PER_PLAN, batch_size, 3), np.int64)
            for position, sampler in enumerate(samplers):
                slots = plan[:, position :: len(samplers)]
                slots[:] = sampler.sample_crops(slots[..., 0].size, rng).reshape(slots.shape)
            orientations = (rng.random((STEPS_PER_PLAN, 3)) < 0.5).tolist()
            for crops, orientation in zip(self.device.upload(plan), orientations, strict=True):
                yield self.gather_batch(crops, orientation)

    def gather_batch(self, crops: Tensor, orientation: Sequence[bool]) -> Batch:
        """Gather `crops` from `CropSampler.sample_crops`, with colour jitter for each.

        `orientation` is whether to flip the rows, flip the columns, and transpose, for all crops.
        """
        flip_axes = [axis for axis in (1, 2) if orientation[axis - 1]]

        def orient(maps: Tensor) -> Tensor:
            maps = maps.flip(flip_axes) if flip_axes else maps
            return maps.transpose(1, 2).contiguous() if orientation[2] else maps

        corners, column_counts = crops[:, 1, None, None], crops[:, 2, None, None]
        indices = corners + self._offsets[:, None] * column_counts + self._offsets
        features = unpack_features(
            self._codes.gather(orient(indices)), self._ranges.gather(crops[:, 0]), self.device.dtype
        )
        patches = self._planes.gather(indices).transpose(2, 3)
        planes = orient(patches.flatten(3, 4).flatten(1, 2)).permute(0, 3, 1, 2)
        pixels = planes[:, :3].contiguous(memory_format=torch.channels_last)
        targets = planes[:, 3:].contiguous() / 255 if planes.shape[1] > 3 else None
        return Batch(normalise_pixels(augment_colour(pixels)), features, targets)
