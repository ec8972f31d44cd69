"""Latency from releasing a box to the paint of its mask, in Chromium. Needs FUSeg."""

import numpy as np
from playwright.sync_api import Page

from benchmarks.gesture_latency import (
    accept_mask,
    drag_and_wait,
    print_latencies,
    select_tool_and_look,
)
from learner.ops.mask_editing import get_bounding_box


def drag_box(page: Page, wound: np.ndarray, rng: np.random.Generator) -> None:
    corners = np.reshape(get_bounding_box(wound), (2, 2))
    corners = corners + rng.uniform(-0.1, 0.1, (2, 2)) * (corners[1] - corners[0])
    select_tool_and_look(page, "x")
    drag_and_wait(page, corners.clip(1, len(wound) - 1), wound.shape)
    accept_mask(page)


if __name__ == "__main__":
    print_latencies(drag_box, [(512, True), (3500, True), (3500, False)])
