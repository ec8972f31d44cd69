"""Validate a mask against its photo: its area, size, rotation and polarity."""

from enum import Enum, auto

import cv2
import numpy as np
from PIL import Image

from annotator.datasets.importing.options import MaskOrientation
from annotator.formats.errors import SizeMismatchError
from annotator.utils.errors import FileFormatError
from annotator.utils.formatting import format_count
from learner.core.types import ClassMap, Pixels

_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_ANALYSIS_SIDE = 128
MIN_LABEL_AREA = 5  # pixels; coordinates from 0 to 1 reach at most 2 × 2


class Polarity(Enum):
    WHITE_ON_BLACK = auto()
    BLACK_ON_WHITE = auto()
    UNCLEAR = auto()


class LabelTooSmallError(FileFormatError):
    def __init__(self, pixel_count: int) -> None:
        super().__init__(
            f"its label covers only {format_count(pixel_count, 'pixel')}; give coordinates in "
            "pixels, not as fractions of the photo, or erase the stray mark"
        )
        self.pixel_count = pixel_count


def check_label_area(mask: ClassMap, has_shapes: bool = False) -> None:
    """Raise `LabelTooSmallError` if `mask` has fewer than `MIN_LABEL_AREA` pixels.

    An empty mask is a valid label, unless shapes of some class were drawn to make it.
    """
    pixel_count = int(np.count_nonzero(mask))
    if pixel_count < MIN_LABEL_AREA and (pixel_count or has_shapes):
        raise LabelTooSmallError(pixel_count)


class MaskOrientationError(FileFormatError):
    """The photo has an EXIF rotation, and the mask's orientation cannot be determined."""


def check_same_size(size: tuple[int, int], photo_size: tuple[int, int]) -> None:
    if size != photo_size:
        raise SizeMismatchError(size, photo_size)


def fit_to_photo(
    mask: ClassMap,
    photo: Pixels,
    size: tuple[int, int],
    orientation: int,
    mask_orientation: MaskOrientation | None,
) -> ClassMap:
    """Return `mask` oriented like the upright photo.

    Args:
        mask: Class numbers, shape (height, width), as stored in the mask's file.
        photo: The upright photo's pixels, at any scale.
        size: The upright photo's (width, height).
        orientation: The photo's EXIF orientation, from 1 to 8.
        mask_orientation: How the mask was drawn. None infers it from size and edge contrast.
    """
    candidates = {MaskOrientation.UPRIGHT: mask}
    if orientation != 1:
        transposed = Image.fromarray(mask).transpose(_TO_UPRIGHT[orientation])
        candidates[MaskOrientation.STORED] = np.asarray(transposed)
        if mask_orientation:
            candidates = {mask_orientation: candidates[mask_orientation]}
    matching = [candidate for candidate in candidates.values() if candidate.shape[::-1] == size]
    if not matching:
        check_same_size((mask.shape[1], mask.shape[0]), size)
        raise MaskOrientationError("it was not drawn as --mask-orientation says")
    if len(matching) == 1 or np.array_equal(matching[0], matching[1]):
        return matching[0]
    upright_contrast, stored_contrast = (
        _compute_edge_contrast(candidate, photo) for candidate in matching
    )
    if max(upright_contrast, stored_contrast) < 1.5 * min(upright_contrast, stored_contrast) + 1:
        raise MaskOrientationError(
            "its photo is stored rotated, and the mask fits either way; "
            "say how it was drawn with --mask-orientation upright or stored"
        )
    return matching[0] if upright_contrast > stored_contrast else matching[1]


def _downscale(mask: ClassMap, photo: Pixels) -> tuple[np.ndarray, np.ndarray]:
    foreground = (
        cv2.resize(mask, (_ANALYSIS_SIDE, _ANALYSIS_SIDE), interpolation=cv2.INTER_NEAREST_EXACT)
        > 0
    )
    small_photo = cv2.resize(photo, (_ANALYSIS_SIDE, _ANALYSIS_SIDE), interpolation=cv2.INTER_AREA)
    return foreground, cv2.cvtColor(small_photo, cv2.COLOR_RGB2LAB).astype(np.float32)


def _compute_edge_contrast(mask: ClassMap, photo: Pixels) -> float:
    """Return the mean CIELAB colour difference across the mask's edge."""
    foreground, lab = _downscale(mask, photo)
    edge = cv2.morphologyEx(foreground.view(np.uint8), cv2.MORPH_GRADIENT, np.ones((7, 7))) > 0
    if not edge.any():
        return 0.0
    return float(np.linalg.norm(lab[edge & foreground].mean(0) - lab[edge & ~foreground].mean(0)))


def detect_polarity(mask: ClassMap, photo: Pixels) -> Polarity:
    """Return whether white or black is the wound in a one-class mask.

    The white fraction is no evidence, because a lesion can fill the view. In that case black lies
    at the border, whereas a wound drawn in black is more central than the white area, or redder.
    """
    border_fraction = np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]]).mean()
    if not mask.any() or mask.all():
        return Polarity.UNCLEAR
    if border_fraction < 0.5:
        return Polarity.WHITE_ON_BLACK
    is_white, lab = _downscale(mask, photo)
    if is_white.all():
        return Polarity.BLACK_ON_WHITE if border_fraction == 1 else Polarity.UNCLEAR
    if not is_white.any():
        return Polarity.UNCLEAR
    centre_distances = np.hypot(*(np.indices(is_white.shape) - (_ANALYSIS_SIDE - 1) / 2))
    is_black_central = centre_distances[~is_white].mean() < centre_distances[is_white].mean()
    is_black_redder = lab[~is_white, 1].mean() > lab[is_white, 1].mean() + 5
    is_black_enclosed = border_fraction == 1
    return (
        Polarity.BLACK_ON_WHITE
        if is_black_central or (is_black_enclosed and is_black_redder)
        else Polarity.UNCLEAR
    )
