"""Distinguish masks from photos by their pixel statistics."""

from enum import IntEnum
from functools import reduce
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from annotator.datasets.importing.pixel_values import (
    COLOUR_TOLERANCE,
    PixelValues,
    compute_brightness,
    get_pixel_values,
    pack_rgb,
)
from annotator.imaging import dicom, image_io
from annotator.utils.errors import UserError


class ImageKind(IntEnum):
    """Ordered by how much an image resembles a mask."""

    UNREADABLE = 0
    PHOTO = 1
    FLAT_COLOURS = 2
    FLAT_ON_BLACK = 3
    BLACK_AND_WHITE = 4


def classify_image(path: Path, is_named_as_mask: bool) -> ImageKind:
    try:
        content = image_io.read_file(path)
        with image_io.open_image(content) as image:
            is_jpeg = image.format in ("JPEG", "MPO")
            # EXIF Make avoids decoding, but a mask that was painted over a photo may inherit it.
            is_from_camera = is_jpeg and ExifTags.Base.Make in image.getexif()
            if image.format in ("HEIF", dicom.FORMAT) or (is_from_camera and not is_named_as_mask):
                return ImageKind.PHOTO
            if is_jpeg and not is_named_as_mask and _is_colourful(_sample_pixels(image, 64)):
                return ImageKind.PHOTO
        with image_io.open_image(content) as image:
            values = _sample_pixels(image, 512)
    except UserError:
        return ImageKind.UNREADABLE
    brightness = compute_brightness(values)
    is_grey = _compute_chroma(values).max() <= COLOUR_TOLERANCE
    black_fraction = np.mean(brightness <= COLOUR_TOLERANCE)
    white_fraction = np.mean(brightness >= 255 - COLOUR_TOLERANCE)
    if is_grey and black_fraction and white_fraction and black_fraction + white_fraction > 0.9:
        return ImageKind.BLACK_AND_WHITE
    counts = _count_colours(values)
    # Padding can fill most of a photo, so the commonest colour proves nothing.
    is_flat = counts[1:9].sum() >= 0.6 * counts[1:].sum() and counts[:9].sum() >= 0.8 * counts.sum()
    if not is_flat and not (
        is_grey and black_fraction + white_fraction > 0.7 and counts[0] > 0.3 * counts.sum()
    ):
        return ImageKind.PHOTO
    return ImageKind.FLAT_ON_BLACK if is_grey or black_fraction else ImageKind.FLAT_COLOURS


def _sample_pixels(image: Image.Image, side: int) -> PixelValues:
    """Return at most 256 × 256 pixels. A JPEG is decoded at the smallest scale above `side`."""
    image.draft(None, (side, side))
    size = (min(image.width, 256), min(image.height, 256))
    return get_pixel_values(image.resize(size, Image.Resampling.NEAREST))


def _compute_chroma(values: PixelValues) -> np.ndarray:
    """Return each pixel's difference between its highest and lowest channel."""
    return compute_brightness(values) - reduce(np.minimum, cv2.split(values))


def _count_colours(values: PixelValues) -> np.ndarray:
    return np.sort(np.unique(pack_rgb(values), return_counts=True)[1])[::-1]


def _is_colourful(values: PixelValues) -> bool:
    """Return whether colours vary widely. In a mask they vary only along edges."""
    counts = _count_colours(values)
    is_varied = counts[9:].sum() >= max(0.8 * counts[1:].sum(), 0.15 * counts.sum())
    return bool(is_varied and _compute_chroma(values).max() > COLOUR_TOLERANCE)
