"""Decode a mask file of any encoding to class numbers."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import batched

import cv2
import numpy as np
from PIL import Image, ImageOps

from annotator.datasets.importing.image_layout import (
    MultipleFramesError,
    check_bit_depth,
    read_layout,
)
from annotator.datasets.importing.photo_validation import check_jpeg_complete
from annotator.datasets.importing.pixel_values import (
    COLOUR_TOLERANCE,
    PixelValues,
    compute_brightness,
    get_pixel_values,
    pack_rgb,
)
from annotator.formats.errors import UnclearMaskError, UnsupportedFeatureError
from annotator.formats.registry import list_conventions
from annotator.imaging import image_io
from annotator.imaging.masks import Colour, get_class_colour, get_unique_values
from annotator.utils.errors import FileFormatError
from learner.core.types import ClassMap

_SAMPLE_SIDE = 1024
_BLACK = (0, 0, 0)
_WHITE = (255, 255, 255)


class NoBackgroundError(UnclearMaskError):
    """No pixel is 0. `mask` holds the file's values, which are valid unless they are 1-based."""

    def __init__(self, colours: list[Colour], mask: ClassMap) -> None:
        super().__init__(colours, "it has no background (0), so its values may start at 1")
        self.mask = mask


class ValueRangeError(FileFormatError):
    """Scaling `max_value` to 8 bits would turn the class number `min_value` into background."""

    def __init__(self, min_value: int, max_value: int) -> None:
        super().__init__(
            f"its values {min_value} and {max_value} do not fit 8 bits together; "
            "save it with class numbers up to 255"
        )
        self.min_value, self.max_value = min_value, max_value


def read_mask(
    content: bytes, class_count: int, class_map: dict[Colour, int] | None = None, *, stem: str = ""
) -> ClassMap:
    """Return the class numbers in a mask file, shape (height, width).

    Args:
        class_count: The number of classes, excluding background.
        class_map: The class number of each colour. None infers the encoding.
        stem: The stem of the file's name, which may identify a tool's colour scheme.

    Raises:
        UnclearMaskError: The meaning of the file's values cannot be inferred.
    """
    default_map = {get_class_colour(class_id): class_id for class_id in range(class_count + 1)}
    exact_map = class_map or (default_map if class_count > 1 else {})
    with _open_mask(content) as image:
        is_lossy = image.format in ("JPEG", "MPO")
        ImageOps.exif_transpose(image, in_place=True)
        palette = _get_palette(image)
        indices = np.asarray(image) if palette else np.empty(0, np.uint8)
        if palette and exact_map.keys() >= {*palette.values()} and not image.has_transparency_data:
            table = [exact_map[palette[index]] if index in palette else 0 for index in range(256)]
            return np.asarray(cv2.LUT(indices, np.array(table, np.uint8)))
        if class_map is None and _has_white_background(image, palette, class_count):
            return indices
        values = get_pixel_values(image)

    if class_map is not None:
        return _map_nearest_colours(values, class_map)
    if values.ndim == 2 and values.max() <= class_count:
        return _decode_class_numbers(values, is_lossy)
    if class_count == 1:
        return _decode_binary_mask(values, stem, is_lossy)
    if palette and values.ndim == 3:  # a grey palette only stores grey values
        has_class_indices = max(palette) <= class_count and palette.get(0, _BLACK) == _BLACK
        if has_class_indices and not default_map.keys() >= set(palette.values()):
            return _require_background(indices, list(palette.values()))
    if values.ndim == 2 and values.max() <= 2 * COLOUR_TOLERANCE:
        raise UnclearMaskError(_find_flat_colours(values))
    return _map_nearest_colours(values, default_map)


def _decode_class_numbers(values: PixelValues, is_lossy: bool) -> ClassMap:
    if is_lossy and values.any():
        raise UnsupportedFeatureError(
            "class numbers in JPEG", "JPEG has blurred its class numbers; save it as PNG"
        )
    greys = [(value, value, value) for value in sorted(get_unique_values(values))]
    return _require_background(values, greys)


def _decode_binary_mask(values: PixelValues, stem: str, is_lossy: bool) -> ClassMap:
    for conventions in list_conventions():
        if (mask := conventions.decode_binary_mask(values, stem)) is not None:
            return mask
    return _threshold_foreground(values, is_lossy)


@contextmanager
def _open_mask(content: bytes) -> Iterator[Image.Image]:
    """Open a mask. Raise if it has pages, channels or bits that decoding would drop."""
    advice = "save it as one image of class numbers"
    try:
        layout = read_layout(content)
    except MultipleFramesError as error:
        raise MultipleFramesError(error.frame_count, error.noun, advice) from error
    if layout.extra_channel_count:
        raise UnsupportedFeatureError("extra channels", f"it has more channels than RGB; {advice}")
    with image_io.open_image(content) as image:
        if image.mode.startswith("I"):
            _check_wide_values(np.asarray(image))
        else:
            check_bit_depth(image, content, layout.bit_depth)
        if image.format in ("JPEG", "MPO"):
            check_jpeg_complete(content)
        yield image


def _check_wide_values(samples: np.ndarray) -> None:
    """Raise `ValueRangeError` if scaling `samples` to 8 bits would lose a class.

    Scaled to 8 bits, class 1 beside 65535 for "ignore" would become background.
    """
    is_lost = (samples > 0) & (samples <= int(samples.max()) // 510)
    if np.count_nonzero(is_lost) > 0.25 * np.count_nonzero(samples):
        raise ValueRangeError(int(samples[is_lost].min()), int(samples.max()))


def _require_background(mask: ClassMap, colours: list[Colour]) -> ClassMap:
    if mask.all():  # ilastik numbers its labels from 1, the background included
        raise NoBackgroundError(colours, mask)
    return mask


def _has_white_background(image: Image.Image, palette: dict[int, Colour], class_count: int) -> bool:
    """Return whether the palette shows the background as white.

    QuPath's masks: index 0 is shown white, and the others are class numbers in colour.
    """
    if not palette or max(palette) > class_count or image.has_transparency_data:
        return False
    # The declared colours, as an empty mask uses only the first.
    first_colour, *other_colours = batched(image.getpalette() or _BLACK, 3, strict=False)
    has_colours = any(len(set(colour)) > 1 for colour in other_colours[:class_count])
    return first_colour == _WHITE and has_colours and _BLACK not in palette.values()


def read_painted_pixels(content: bytes) -> ClassMap:
    """Return a mask that is 1 wherever the image is not black."""
    with _open_mask(content) as image:
        return (pack_rgb(get_pixel_values(image)) > 0).view(np.uint8)


def read_palette(content: bytes) -> dict[int, Colour]:
    """Return the colour of each palette index that the image uses."""
    with image_io.open_image(content) as image:
        return _get_palette(image)


def _get_palette(image: Image.Image) -> dict[int, Colour]:
    if image.mode != "P":
        return {}
    colours = np.reshape(image.getpalette() or [], (-1, 3)).tolist() + [_BLACK] * 256
    return {index: tuple(colours[index]) for index in get_unique_values(np.asarray(image))}


def _unpack_rgb(packed: int) -> Colour:
    return packed >> 16, packed >> 8 & 255, packed & 255


def _compute_colour_distance(colour: Colour, other_colour: Colour) -> int:
    return max(abs(x - y) for x, y in zip(colour, other_colour, strict=True))


def _find_flat_colours(values: PixelValues) -> list[Colour]:
    """Return the colours of uniform areas, commonest first. Soft edges and noise have none."""
    step = -(-max(values.shape[:2]) // _SAMPLE_SIDE)
    packed = pack_rgb(values[::step, ::step]).astype(np.float32)  # exact up to 2**24
    kernel = np.ones((5, 5), np.uint8)
    flat_pixels = packed[cv2.erode(packed, kernel) == cv2.dilate(packed, kernel)]
    colours, counts = np.unique(flat_pixels, return_counts=True)
    order = np.argsort(-counts, kind="stable")[:256]
    return [_unpack_rgb(int(colours[index])) for index in order if counts[index] >= 9]


def _threshold_foreground(values: PixelValues, is_lossy: bool) -> ClassMap:
    """Threshold a mask of one colour on black or white at half its brightness."""
    flat_colours = _find_flat_colours(values)
    brightness = compute_brightness(values)
    peak = int(brightness.max())
    tolerance = COLOUR_TOLERANCE if peak > 2 * COLOUR_TOLERANCE else 0
    distinct_colours: list[Colour] = []
    for colour in flat_colours:
        if all(_compute_colour_distance(colour, other) > tolerance for other in distinct_colours):
            distinct_colours.append(colour)
    foreground_colours = [colour for colour in distinct_colours if max(colour) > tolerance]
    if len(foreground_colours) > 1 or (not flat_colours and brightness.size > 32 * 32):
        raise UnclearMaskError(distinct_colours)
    if tolerance and not is_lossy and (1, 1, 1) in flat_colours[1:]:
        # Class 1 within a rim of 255 for "ignore", unless it is only the tail of a soft edge.
        one_count = np.count_nonzero(brightness == 1)
        bright_count = np.count_nonzero(brightness > 1)
        if one_count > 0.25 * bright_count:
            raise UnclearMaskError([(0, 0, 0), (1, 1, 1), (peak, peak, peak)])
    if not tolerance and len(get_unique_values(brightness) - {0}) > 1:
        raise UnclearMaskError(
            [(value, value, value) for value in sorted(get_unique_values(brightness))]
        )
    if brightness.min() > COLOUR_TOLERANCE and values.min() < 255 - COLOUR_TOLERANCE:
        raise UnclearMaskError(distinct_colours)  # neither black nor all white: what is background?
    return (brightness > (max(foreground_colours[0]) if foreground_colours else peak) // 2).view(
        np.uint8
    )


def _map_exact_colours(values: PixelValues, class_map: dict[Colour, int]) -> ClassMap | None:
    """Return the class numbers if `class_map` has every colour in `values`, else None."""
    mask = np.zeros(values.shape[:2], np.uint8)
    matched_count = 0
    for colour, class_id in class_map.items():
        if values.ndim == 3 or len(set(colour)) == 1:
            bound = np.array(colour[: 3 if values.ndim == 3 else 1], float)
            is_match = np.asarray(cv2.inRange(values, bound, bound), np.uint8)
            matched_count += cv2.countNonZero(is_match)
            mask |= is_match & np.uint8(class_id)
    return mask if matched_count == mask.size else None


def _map_nearest_colours(values: PixelValues, class_map: dict[Colour, int]) -> ClassMap:
    """Map colours to classes. A blended pixel takes the class of the nearest unblended one."""
    if (exact_mask := _map_exact_colours(values, class_map)) is not None:
        return exact_mask
    map_colours = np.array(list(class_map), np.int16)
    tolerance = COLOUR_TOLERANCE if values.max() > 2 * COLOUR_TOLERANCE else 0
    flat_colours = _find_flat_colours(values)
    if not flat_colours or any(
        np.abs(map_colours - colour).max(1).min() > tolerance for colour in flat_colours
    ):
        raise UnclearMaskError(flat_colours)
    colours, inverse = np.unique(pack_rgb(values), return_inverse=True)
    rgb = np.stack([colours >> 16, colours >> 8 & 255, colours & 255], 1).astype(np.int16)
    colour_distances = np.stack([np.abs(rgb - colour).max(1) for colour in map_colours], 1)
    inverse = inverse.reshape(values.shape[:2])
    mask = np.array(list(class_map.values()), np.uint8)[colour_distances.argmin(1)][inverse]
    is_blended = (colour_distances.min(1) > tolerance)[inverse]
    if is_blended.any():
        # Red blended with green is nearer to black than to either, so use spatial distance.
        pixel_distances, nearest_labels = cv2.distanceTransformWithLabels(
            is_blended.view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
        )
        most_frequent_index = np.bincount(inverse[is_blended]).argmax()
        if (
            pixel_distances.max() > 0.01 * max(mask.shape) + 4
            or len(colours) <= len(map_colours) + 2
        ):
            raise UnclearMaskError([*flat_colours, _unpack_rgb(int(colours[most_frequent_index]))])
        mask = mask[~is_blended][nearest_labels.astype(np.int32, copy=False) - 1]
    return mask
