"""Store, encode and outline masks: uint8 arrays of class ids, of shape (height, width)."""

import io
from collections.abc import Callable
from functools import lru_cache
from math import ceil

import cv2
import numpy as np
from PIL import Image, PngImagePlugin

from annotator.storage.home import Home
from learner.core.types import ClassMap, Pixels, Probabilities
from learner.metrics.segmentation import compute_mean_dice, count_pixels
from learner.ops.contours import trace_pixel_edges
from learner.ops.resize import get_size, resize_planes

Colour = tuple[int, int, int]

_PROBABILITIES_SIDE = 640

# Okabe and Ito's colours for colour-blind readers, those least like tissue first.
_PALETTE: list[Colour] = [
    (86, 180, 233),
    (240, 228, 66),
    (0, 158, 115),
    (204, 121, 167),
    (230, 159, 0),
    (0, 114, 178),
    (213, 94, 0),
    (255, 255, 255),
]


def get_class_colour(class_id: int) -> Colour:
    """Return black for the background. After eight classes the palette repeats, darker."""
    if class_id == 0:
        return (0, 0, 0)
    cycle, index = divmod(class_id - 1, len(_PALETTE))
    red, green, blue = (round(value * 0.8**cycle) for value in _PALETTE[index])
    return red, green, blue


def format_hex_colour(colour: Colour) -> str:
    return "#" + bytes(colour).hex()


def get_unique_values(plane: ClassMap) -> set[int]:
    """Return the values in a uint8 array, ten times faster than `np.unique` or `np.bincount`."""
    return set(np.flatnonzero(cv2.calcHist([plane], [0], None, [256], [0, 256])).tolist())


def _encode_png(values: ClassMap) -> bytes:
    # A mask is read at every gesture, and these decode four times faster than OpenCV's defaults.
    options = [cv2.IMWRITE_PNG_COMPRESSION, 1, cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE]
    return cv2.imencode(".png", values, options)[1].tobytes()


def store_mask(home: Home, mask: ClassMap, comment: str = "") -> str:
    """Return the hash of `mask`. A `comment` is written into the file, and so changes the hash."""
    if not comment:
        return home.files.put(_encode_png(mask))
    buffer, png_info = io.BytesIO(), PngImagePlugin.PngInfo()
    png_info.add_text("Comment", comment)
    Image.fromarray(mask).save(buffer, "PNG", compress_level=1, pnginfo=png_info)
    return home.files.put(buffer.getvalue())


def load_mask(home: Home, sha256: str) -> ClassMap:
    content = np.frombuffer(home.files.read(sha256), np.uint8)
    return np.asarray(cv2.imdecode(content, cv2.IMREAD_GRAYSCALE))


def is_mask_empty(home: Home, sha256: str) -> bool:
    return not load_mask(home, sha256).any()


@lru_cache(maxsize=50_000)
def compute_stored_counts(home: Home, first_sha256: str, second_sha256: str) -> np.ndarray:
    return count_pixels(load_mask(home, first_sha256), load_mask(home, second_sha256))


def compute_stored_dice(home: Home, first_sha256: str, second_sha256: str) -> float:
    return (
        1.0
        if first_sha256 == second_sha256
        else compute_mean_dice(compute_stored_counts(home, *sorted([first_sha256, second_sha256])))
    )


def store_empty_mask(home: Home, size: tuple[int, int]) -> str:
    return home.files.put(_encode_empty_png(size))


@lru_cache(maxsize=16)
def _encode_empty_png(size: tuple[int, int]) -> bytes:
    return _encode_png(np.zeros(size[::-1], np.uint8))


def store_probabilities(home: Home, probabilities: Probabilities) -> str:
    """Store (num_classes + 1, height, width) as one downscaled PNG of the stacked class planes."""
    _, height, width = probabilities.shape
    scale = min(_PROBABILITIES_SIDE / max(height, width), 1)
    planes = resize_planes(probabilities[1:], (ceil(width * scale), ceil(height * scale)))
    return store_mask(home, (255 * np.concatenate(planes)).round().astype(np.uint8))


def load_probabilities(home: Home, sha256: str, num_classes: int) -> Probabilities:
    """Return float32 of shape (num_classes + 1, height, width), at the stored resolution."""
    planes = np.stack(np.split(load_mask(home, sha256) / np.float32(255), num_classes))
    return np.concatenate([1 - planes.sum(0, keepdims=True), planes])


def encode_mask_file(mask: ClassMap, num_classes: int, description: str = "") -> bytes:
    """Encode a PNG for export: 0 and 255 for one class, else a palette and `description`."""
    if num_classes == 1:
        return _encode_png(mask * np.uint8(255))
    image = Image.fromarray(mask)
    image.putpalette(
        [value for class_id in range(num_classes + 1) for value in get_class_colour(class_id)]
    )
    buffer = io.BytesIO()
    png_info = PngImagePlugin.PngInfo()
    if description:
        png_info.add_text("Description", description)
    image.save(buffer, "PNG", compress_level=1, pnginfo=png_info)
    return buffer.getvalue()


def trace_outlines(mask: ClassMap) -> dict[int, list[list[int]]]:
    """Return each class's rings as [x0, y0, x1, y1, ...] on pixel edges, for even-odd filling."""
    left, top, width, height = cv2.boundingRect(mask)
    crop = mask[top : top + height, left : left + width]
    rings = {}
    for class_id in range(1, int(crop.max(initial=0)) + 1):
        if class_rings := trace_pixel_edges(crop == class_id, (left, top)):
            rings[class_id] = class_rings
    return rings


def draw_outlines(
    pixels: Pixels, mask: ClassMap, get_colour: Callable[[int], Colour] = get_class_colour
) -> Pixels:
    """Return a copy of `pixels` with each class outlined. `mask` may have another size."""
    resized_mask = cv2.resize(mask, get_size(pixels), interpolation=cv2.INTER_NEAREST_EXACT)
    outlined = pixels.copy()
    for class_id in range(1, int(resized_mask.max()) + 1):
        class_mask = (resized_mask == class_id).view(np.uint8)
        rings, _ = cv2.findContours(class_mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(outlined, rings, -1, get_colour(class_id), 2, cv2.LINE_AA)
    return outlined
