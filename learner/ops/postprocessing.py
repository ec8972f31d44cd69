"""From probabilities to a mask at the photo's full size."""

import cv2
import numpy as np

from learner.core.pause import call_pause_hook
from learner.core.types import ClassMap, Probabilities


def to_mask(
    probabilities: Probabilities,
    size: tuple[int, int],
    threshold: float,
    min_peak_probability: float,
) -> ClassMap:
    """Upsample `probabilities` and then threshold them, so that outlines are smooth.

    Args:
        probabilities: Shape (1 + classes, height, width), at any resolution.
        size: The mask's (width, height) in pixels.
        threshold: A pixel whose foreground probabilities sum to more takes the likeliest class.
        min_peak_probability: A component that nowhere exceeds this is removed.
    """
    mask = np.zeros(size[::-1], np.uint8)
    foreground = 1 - probabilities[0]
    left, top, width, height = cv2.boundingRect((foreground > threshold).view(np.uint8))
    if not width:
        return mask
    # Process only the components' bounding box: a wound is often 1% of its photo.
    candidates = foreground[top : top + height, left : left + width]
    component_count, components = cv2.connectedComponents((candidates > threshold).view(np.uint8))
    is_confident = np.zeros(component_count, bool)
    is_confident[components[candidates > max(min_peak_probability, threshold)]] = True
    keep_mask = is_confident[components]
    if not keep_mask.any():
        return mask
    candidates[~keep_mask & (components > 0)] = 0

    scale = np.divide(size, foreground.shape[::-1])
    box = np.reshape(cv2.boundingRect(keep_mask.view(np.uint8)), (2, 2))
    box[0] += left, top
    start = np.floor((box[0] - 1) * scale).clip(0).astype(int)
    end = np.minimum(np.ceil((box.sum(0) + 1) * scale), size).astype(int)
    to_source = np.c_[np.diag(1 / scale), (start + 0.5) / scale - 0.5]

    def upsample_plane(plane: np.ndarray) -> np.ndarray:
        call_pause_hook()
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        shape = (end - start).tolist()
        return cv2.warpAffine(plane, to_source, shape, flags=flags, borderMode=cv2.BORDER_REPLICATE)

    region = mask[start[1] : end[1], start[0] : end[0]]
    region[:] = upsample_plane(foreground) > threshold
    if len(probabilities) > 2:
        max_probability = upsample_plane(probabilities[1])
        for class_id in range(2, len(probabilities)):
            plane = upsample_plane(probabilities[class_id])
            region[(plane > max_probability) & (region > 0)] = class_id
            np.maximum(max_probability, plane, out=max_probability)
    return mask
