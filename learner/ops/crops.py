"""Crops of a photo: without its padding, and around each wound."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from learner.core.types import Pixels
from learner.ops.mask_editing import Window, box_to_slices

MAX_PADDING_VALUE = 12
MIN_PADDING_FRACTION = 0.98  # of a row or column of padding that is black
MIN_UNPADDED_SIDE = 16


def find_unpadded_window(pixels: Pixels) -> Window:
    """Return the row and column slices of `pixels` without a data set's black padding."""
    black_mask = cv2.inRange(pixels, (0, 0, 0), (MAX_PADDING_VALUE,) * 3)
    black_sums = (cv2.reduce(black_mask, axis, cv2.REDUCE_SUM, dtype=cv2.CV_32S) for axis in (1, 0))
    rows, columns = (
        np.flatnonzero(sums < MIN_PADDING_FRACTION * 255 * black_mask.size / sums.size)
        for sums in black_sums
    )
    if min(len(rows), len(columns)) < MIN_UNPADDED_SIDE:
        return slice(None), slice(None)
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


def find_component_boxes(mask: np.ndarray) -> np.ndarray:
    """Return left, top, width, height and area of each component of `mask`, largest first."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    if not width:
        return np.empty((0, 5), np.int32)
    # Labelling scans 2×2 blocks, so an even origin keeps the order of components of equal area.
    window = slice(top - top % 2, top + height), slice(left - left % 2, left + width)
    boxes = cv2.connectedComponentsWithStats(mask[window].view(np.uint8))[2][1:]
    boxes[:, :2] += window[1].start, window[0].start
    return boxes[np.argsort(-boxes[:, 4], kind="stable")]


@dataclass(frozen=True)
class CropRegion:
    """A square region of a photo. Its centre (`x`, `y`) and `side` are in pixels."""

    x: float
    y: float
    side: float
    angle: float = 0.0  # radians
    mirrored: bool = False

    @classmethod
    def around_box(cls, box: np.ndarray, longest_side: int) -> CropRegion:
        """Return a region with a margin around `box` (left, top, width, height, ...)."""
        left, top, width, height = box[:4].tolist()
        side = min(1.5 * max(width, height) + 0.12 * longest_side, 0.9 * longest_side)
        return cls(left + width / 2, top + height / 2, side)

    def _get_affine_matrix(self, size: int) -> np.ndarray:
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        linear = np.array([[cos, sin], [-sin, cos]]) * size / self.side
        linear[0] *= -1 if self.mirrored else 1
        return np.c_[linear, (size - 1) / 2 - linear @ (self.x, self.y)]

    def extract(
        self, image: np.ndarray, size: int, interpolation: int = cv2.INTER_CUBIC
    ) -> np.ndarray:
        """Resample this region of `image` to (size, size, ...), with reflection padding."""
        # Warping does not antialias, so a downscaled region is warped large and then averaged.
        warp_size = size * math.ceil(self.side / size / 1.5)
        warped = self.sample(image, warp_size, interpolation)
        return cv2.resize(warped, (size, size), interpolation=cv2.INTER_AREA)

    def sample(self, image: np.ndarray, size: int, interpolation: int) -> np.ndarray:
        """Like `extract`, without antialiasing: for class ids, and for planes that are smooth."""
        return cv2.warpAffine(
            image,
            self._get_affine_matrix(size),
            (size, size),
            flags=interpolation,
            borderMode=cv2.BORDER_REFLECT_101,
        )

    def rescale(self, scale: float) -> CropRegion:
        """Return this region in a copy of the photo that is `scale` times as large."""
        x, y = ((centre + 0.5) * scale - 0.5 for centre in (self.x, self.y))
        return replace(self, x=x, y=y, side=self.side * scale)

    def normalise_points(self, points: np.ndarray) -> np.ndarray:
        """Map `points` (n, 2), with pixel centres at +0.5, to 0 to 1 within this region."""
        return (points - 0.5 - (self.x, self.y)) / self.side + 0.5

    def get_window(self, shape: tuple[int, ...]) -> Window:
        """Return the slices that this region, unrotated, covers in an image of `shape`."""
        return box_to_slices((self.x, self.y, self.x, self.y), shape, 0.6 * self.side + 2)

    def paste(self, plane: np.ndarray, window: Window) -> np.ndarray:
        """Invert `extract`: warp the square `plane` into the photo's `window`, zero-padded."""
        rows, columns = window
        shifted = replace(self, x=self.x - columns.start, y=self.y - rows.start)
        size = (columns.stop - columns.start, rows.stop - rows.start)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(plane, shifted._get_affine_matrix(len(plane)), size, flags=flags)


def sample_crop_region(
    boxes: np.ndarray, size: tuple[int, int], rng: np.random.Generator
) -> CropRegion:
    """Return a randomly shifted, scaled and rotated training crop, usually around a box.

    `boxes` is from `find_component_boxes`, and `size` is the photo's (width, height).
    """
    if len(boxes) and rng.random() < 0.92:
        weights = np.sqrt(boxes[:, 4])
        crop = CropRegion.around_box(
            boxes[rng.choice(len(boxes), p=weights / weights.sum())], max(size)
        )
        side = crop.side * math.exp(rng.uniform(-0.3, 0.3))
        x, y = (crop.x, crop.y) + rng.uniform(-0.15, 0.15, 2) * side
    else:
        side = max(size) * rng.uniform(0.15, 0.4)
        x, y = rng.uniform(0.2, 0.8, 2) * size
    return CropRegion(x, y, side, rng.uniform(0, math.tau), rng.random() < 0.5)


def jitter_colour(pixels: Pixels, rng: np.random.Generator) -> Pixels:
    """Randomise the contrast, exposure and white balance of `pixels`."""
    levels = np.linspace(0, 1, 256)[:, None] ** math.exp(rng.normal(0, 0.15))
    lookup_table = levels * np.exp(rng.normal(0, 0.1) + rng.normal(0, 0.04, 3))
    return np.asarray(cv2.LUT(pixels, (255 * lookup_table.clip(0, 1)).astype(np.uint8)[None]))
