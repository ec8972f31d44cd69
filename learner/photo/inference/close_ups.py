"""Choose the close-ups of a photo, and blend their predictions into the whole photo's."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from learner.core.pause import call_pause_hook
from learner.core.types import Probabilities
from learner.ops.crops import CropRegion, find_component_boxes

REFINEMENT_THRESHOLD = 0.2  # the foreground probability above which a close-up is predicted
MIN_COVERED_WEIGHT = 0.9  # of earlier close-ups, above which a component needs none of its own


def build_blend_weights(side: int) -> NDArray[np.float32]:
    """Return weights (side, side) that fall to 0 over the outer eighth, which lacks context."""
    ramp = np.arange(side, dtype=np.float32) / (side / 8)
    edge_weights = np.minimum(ramp, ramp[::-1]).clip(max=1)
    return np.outer(edge_weights, edge_weights)


def plan_close_ups(
    probabilities: Probabilities, blend_weights: NDArray[np.float32], max_count: int
) -> list[CropRegion]:
    """Return a region around each of the `max_count` largest components of `probabilities`.

    A component that earlier regions cover gets none. This depends on their geometry alone, so all
    close-ups can be encoded together.
    """
    regions: list[CropRegion] = []
    if not max_count:
        return regions
    for box in find_component_boxes(probabilities[0] < 1 - REFINEMENT_THRESHOLD)[:max_count]:
        left, top, width, height, _ = box.tolist()
        window = slice(top, top + height), slice(left, left + width)
        covered_weight = sum(region.paste(blend_weights, window) for region in regions)
        if np.min(covered_weight) <= MIN_COVERED_WEIGHT:
            regions.append(CropRegion.around_box(box, max(probabilities.shape[1:])))
    return regions


def blend_close_ups(
    probabilities: Probabilities,
    close_ups: Sequence[tuple[CropRegion, Probabilities]],
    blend_weights: NDArray[np.float32],
) -> None:
    """Replace `probabilities`, in place, with its weighted mean with `close_ups`.

    Args:
        probabilities: The whole photo's (1 + classes, height, width), which has weight 1.
        close_ups: Each region with its prediction (1 + classes, side, side).
        blend_weights: A close-up's weights (side, side).
    """
    weights = np.ones(probabilities.shape[1:], np.float32)
    windows = [region.get_window(weights.shape) for region, _ in close_ups]
    for window, (region, close_up) in zip(windows, close_ups, strict=True):
        call_pause_hook()
        for plane, close_up_plane in zip(probabilities, close_up, strict=True):
            plane[window] += region.paste(close_up_plane * blend_weights, window)
        weights[window] += region.paste(blend_weights, window)
    for window in windows:
        probabilities[:, *window] /= weights[window]
        weights[window] = 1  # windows may overlap
