"""Read the colours of an image that may be a mask, in any Pillow mode."""

from functools import reduce

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

PixelValues = NDArray[np.uint8]  # (height, width) grey, or (height, width, 3)

COLOUR_TOLERANCE = 24  # how far compression moves a flat area's colour, in any channel


def get_pixel_values(image: Image.Image) -> PixelValues:
    """Return grey values if the image is grey, else RGB. Transparent pixels become black."""
    if image.mode == "F" or image.mode.startswith("I"):
        samples = np.nan_to_num(np.asarray(image)).clip(0)
        if samples.max() > 255 or (samples % 1).any():
            samples = samples * (255 / max(samples.max(), 1))
        return samples.round().astype(np.uint8)
    if image.mode in ("1", "L") and not image.has_transparency_data:
        return np.asarray(image.convert("L"))
    if image.has_transparency_data:
        *channels, alpha = cv2.split(np.asarray(image.convert("RGBA")))
        if not alpha.any() and not any(np.ptp(channel) for channel in channels):
            return np.zeros_like(alpha, np.uint8)  # an untouched layer
        if alpha.min() < alpha.max():
            is_opaque = alpha > alpha.max() // 2
            if max(channel[is_opaque].max() for channel in channels) == 0:
                return is_opaque * np.uint8(255)  # black on a transparent background
            channels = [channel * is_opaque for channel in channels]
    else:
        channels = list(cv2.split(np.asarray(image.convert("RGB"))))
    if np.array_equal(channels[0], channels[1]) and np.array_equal(channels[0], channels[2]):
        return np.asarray(channels[0])
    return np.asarray(cv2.merge(channels))


def pack_rgb(values: PixelValues) -> np.ndarray:
    """Return each pixel as the integer 0xRRGGBB, shape (height, width)."""
    samples = values.astype(np.uint32)
    return (
        samples * 0x010101
        if values.ndim == 2
        else samples[..., 0] << 16 | samples[..., 1] << 8 | samples[..., 2]
    )


def compute_brightness(values: PixelValues) -> np.ndarray:
    """Return each pixel's highest channel, shape (height, width)."""
    return reduce(np.maximum, cv2.split(values))  # twenty times faster than along an axis
