"""Render a prediction beside its label."""

import cv2
import numpy as np

from annotator.formats.provenance import encode_overlay
from annotator.imaging.masks import draw_outlines
from learner.core.types import ClassMap, Pixels
from learner.ops.mask_editing import Window, get_bounding_box
from learner.ops.resize import get_size, resize

_PANEL_SIDE = 480  # pixels, of a panel's longer side
_TITLE_HEIGHT = 28
_GAP = 4
_MIN_ZOOM_FRACTION = 0.4  # of the photo's sides that a panel shows
_ZOOM_MARGIN = 1.4
_BACKGROUND_LEVEL = 24
# Okabe and Ito's colours, which also differ in lightness.
_ERROR_COLOURS = {"missed": (240, 228, 66), "extra": (0, 114, 178), "wrong class": (204, 121, 167)}


def _choose_window(foreground: np.ndarray) -> Window:
    """Return a window around `foreground`, with the photo's aspect ratio."""
    size = np.array(get_size(foreground))
    start, end = np.reshape(get_bounding_box(foreground), (2, 2))
    fraction = np.clip(_ZOOM_MARGIN * max((end - start) / size), _MIN_ZOOM_FRACTION, 1)
    extent = np.ceil(size * (fraction if foreground.any() else 1)).astype(int)
    left, top = ((start + end - extent) // 2).clip(0, size - extent).astype(int)
    return slice(top, top + extent[1]), slice(left, left + extent[0])


def _resize_mask(mask: ClassMap, size: tuple[int, int]) -> ClassMap:
    return np.asarray(cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT), np.uint8)


def _draw_errors(pixels: Pixels, true: ClassMap, predicted: ClassMap) -> Pixels:
    panel = cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB) // 4 * 3
    is_wrong = true != predicted
    panel[is_wrong] = _ERROR_COLOURS["wrong class"]
    panel[is_wrong & (predicted == 0)] = _ERROR_COLOURS["missed"]
    panel[is_wrong & (true == 0)] = _ERROR_COLOURS["extra"]
    return np.asarray(panel, np.uint8)


def _add_title(panel: Pixels, title: str, legend: list[str]) -> Pixels:
    padding = [(_TITLE_HEIGHT, 0), (0, _GAP), (0, 0)]
    titled = np.pad(panel, padding, constant_values=_BACKGROUND_LEVEL)
    font, scale, left, baseline = cv2.FONT_HERSHEY_SIMPLEX, 0.5, 6, _TITLE_HEIGHT - 9
    for text in filter(None, [title, *legend]):
        if text in legend:
            titled[baseline - 11 : baseline + 1, left : left + 12] = _ERROR_COLOURS[text]
            left += 16
        cv2.putText(titled, text, (left, baseline), font, scale, (235, 235, 235), 1, cv2.LINE_AA)
        left += cv2.getTextSize(text, font, scale, 1)[0][0] + 12
    return titled


def render_comparison(pixels: Pixels, true: ClassMap, predicted: ClassMap, dice: float) -> bytes:
    """Return a JPEG of three panels: the label, the prediction and their differences.

    Args:
        pixels: The whole photo from a `Redactor`, shape (height, width, 3), at any resolution.
        true: The label, at the photo's full size, like `predicted`.
    """
    photo_size = get_size(pixels)
    true, predicted = (_resize_mask(mask, photo_size) for mask in (true, predicted))
    window = _choose_window((true | predicted) > 0)
    width, height = (max(round(side * _PANEL_SIDE / max(photo_size)), 1) for side in photo_size)
    pixels = resize(pixels[window], (width, height))
    true, predicted = (_resize_mask(mask[window], (width, height)) for mask in (true, predicted))
    has_classes = max(true.max(), predicted.max()) > 1
    panels = [
        _add_title(draw_outlines(pixels, true), "Label", []),
        _add_title(draw_outlines(pixels, predicted), f"Prediction, Dice {dice:.2f}", []),
        _add_title(
            _draw_errors(pixels, true, predicted), "", [*_ERROR_COLOURS][: 3 if has_classes else 2]
        ),
    ]
    return encode_overlay(np.hstack(panels)[:, :-_GAP], "JPEG")
