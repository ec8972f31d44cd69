"""Resize images and stacks of planes with a suitable interpolation."""

import cv2
import numpy as np


def resize(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize `image` to `size` (width, height): by area if it shrinks, else bicubically."""
    is_downscaling = size[0] * size[1] < image.shape[0] * image.shape[1]
    return cv2.resize(
        image, size, interpolation=cv2.INTER_AREA if is_downscaling else cv2.INTER_CUBIC
    )


def resize_planes(planes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize `planes` (planes, height, width) to `size` (width, height), keeping per-pixel sums."""
    is_downscaling = size[0] * size[1] < planes[0].size
    interpolation = cv2.INTER_AREA if is_downscaling else cv2.INTER_LINEAR
    resized = np.empty((len(planes), size[1], size[0]), planes.dtype)
    for plane, resized_plane in zip(planes, resized, strict=True):
        cv2.resize(plane, size, resized_plane, interpolation=interpolation)
    return resized


def get_size(image: np.ndarray) -> tuple[int, int]:
    """Return the (width, height) of `image`."""
    return image.shape[1], image.shape[0]


def scale_to_area(size: tuple[int, int], area: float, min_side: int = 1) -> tuple[int, int]:
    """Scale `size` (width, height) to about `area` pixels, keeping its aspect ratio."""
    scale = (area / (size[0] * size[1])) ** 0.5
    width, height = (min(max(round(side * scale), min_side), round(area)) for side in size)
    return width, height
