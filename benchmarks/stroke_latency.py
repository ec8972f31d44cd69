"""Latency from releasing a guided stroke to the paint of its mask, in Chromium. Needs FUSeg."""

import argparse

import cv2
import numpy as np
from playwright.sync_api import Page

from benchmarks.gesture_latency import (
    PHOTO_COUNT,
    accept_mask,
    drag_and_wait,
    print_latencies,
    select_tool_and_look,
)


def draw_strokes(page: Page, wound: np.ndarray, rng: np.random.Generator) -> None:
    """Stroke "not wound" outside a random part of the edge, then "wound" inside two others."""
    contours, _ = cv2.findContours(wound, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    edge = max(contours, key=len)[:, 0]
    centre = edge.mean(axis=0)
    select_tool_and_look(page, "d")
    for class_key, distance_factor in [("0", 1.15), ("1", 0.8), ("1", 0.8)]:
        indices = rng.integers(len(edge)) + np.linspace(0, len(edge) / 6, 4).astype(int)
        points = centre + distance_factor * (edge[indices % len(edge)] - centre)
        page.keyboard.press(class_key)
        drag_and_wait(page, points.clip(1, len(wound) - 1), wound.shape)
    accept_mask(page)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=PHOTO_COUNT, help="photos for each row")
    parser.add_argument("--sides", type=int, nargs="+", default=[512, 3500], help="in pixels")
    arguments = parser.parse_args()
    print_latencies(draw_strokes, [(side, True) for side in arguments.sides], arguments.photos)
