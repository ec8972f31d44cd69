"""Decode a photo that is new to the home, and either refuse it or list what decoding drops.

Stored photos are decoded by `image_io.decode_image` alone, so that a stricter check never makes one
unreadable.
"""

from typing import NamedTuple

import numpy as np
from PIL import Image

from annotator.datasets.importing.image_layout import ImageLayout, check_bit_depth, read_layout
from annotator.formats.errors import UnsupportedFeatureError
from annotator.imaging import image_io, metadata_removal
from annotator.utils.errors import FileFormatError
from annotator.utils.formatting import format_count
from learner.core.types import Pixels

_FILL_LEVEL = 128  # libjpeg's grey for blocks that have no data
_SRGB_PRIMARIES = (1, 2, 5, 6)  # ITU-T H.273: BT.709, unspecified, and the two of BT.601


class TruncatedImageError(FileFormatError):
    def __init__(self) -> None:
        super().__init__("the image is truncated; copy it again from its source")


class NewPhoto(NamedTuple):
    pixels: Pixels
    size: tuple[int, int]
    notes: list[str]


def decode_new_photo(content: bytes, max_side: int | None = None) -> NewPhoto:
    """Decode a photo, and list the content of its file that `pixels` lacks.

    Raises `FileFormatError` if `pixels` would misrepresent the file.
    """
    layout = read_layout(content)
    pixels, size = image_io.decode_image(content, max_side)
    notes = _describe_layout(layout)
    with image_io.open_image(content) as image:
        if image.format in ("JPEG", "MPO"):
            check_jpeg_complete(content, pixels)
        check_bit_depth(image, content, layout.bit_depth)
        if (alpha := image_io.read_alpha(image, content)) is not None:
            if alpha.getbbox() is None:
                raise UnsupportedFeatureError(
                    "full transparency",
                    "every pixel is transparent; save it without an alpha channel",
                )
            notes.append("its transparent pixels are shown and exported as black")
        if _has_unapplied_primaries(image):
            notes.append("it declares a wide gamut without an ICC profile, and is read as sRGB")
    return NewPhoto(pixels, size, notes)


def _describe_layout(layout: ImageLayout) -> list[str]:
    notes = []
    if layout.bit_depth > 8:
        notes.append(f"it has {layout.bit_depth} bits a channel, and is used and exported with 8")
    if layout.extra_channel_count:
        channels = format_count(layout.extra_channel_count, "more channel")
        notes.append(f"only its colour channels are used and exported; it has {channels}")
    if layout.extra_image_count:
        images = format_count(layout.extra_image_count, "more image")
        notes.append(f"only its main image is used and exported; it has {images}")
    return notes


def _has_unapplied_primaries(image: Image.Image) -> bool:
    nclx = image.info.get("nclx_profile")  # HEIF's alternative to an ICC profile
    if not nclx or image.info.get("icc_profile"):
        return False
    return nclx["color_primaries"] not in _SRGB_PRIMARIES


def check_jpeg_complete(content: bytes, pixels: Pixels | None = None) -> None:
    """Raise `TruncatedImageError` if the JPEG's scan data ends early.

    libjpeg fills in a scan that stops early, and Pillow discards its warning.

    `pixels`, decoded from `content` at any size, usually spare decoding it again.
    """
    end = metadata_removal.find_jpeg_end(content)
    if end is None:
        raise TruncatedImageError
    if pixels is not None:
        corners = pixels[[0, 0, -1, -1], [0, -1, 0, -1]].astype(int)  # any may be stored last
        if not (np.abs(corners - _FILL_LEVEL) <= 24).all(axis=1).any():
            return
    # A complete scan ignores bytes appended to it; an incomplete one decodes them.
    extended = content[:end] + bytes(range(1, 255)) * 8 + content[end:]
    if not np.array_equal(
        image_io.decode_image(extended, 256)[0], image_io.decode_image(content, 256)[0]
    ):
        raise TruncatedImageError
