"""Outlines that follow pixels' edges, where OpenCV's join their centres."""

import cv2
import numpy as np

# A pixel's corners, in the direction in which OpenCV goes round a region.
_CORNERS = np.array([(0, 0), (0, 1), (1, 1), (1, 0)])
# The corner at which a step leaves its pixel, by the step's (dy + 1, dx + 1).
_EXIT_CORNERS = np.array([[0, 3, 3], [0, 0, 2], [1, 1, 2]])


def _get_ring_neighbours(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's previous and next index, in concatenated rings of `lengths` points."""
    ends = lengths.cumsum()
    previous, following = np.arange(-1, ends[-1] - 1), np.arange(1, ends[-1] + 1)
    previous[ends - lengths], following[ends - 1] = ends - 1, ends - lengths
    return previous, following


def trace_pixel_edges(region: np.ndarray, origin: tuple[int, int]) -> list[list[int]]:
    """Return the rings of the boolean `region` as [x0, y0, x1, y1, ...], offset by `origin`."""
    contours, _ = cv2.findContours(region.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    if not contours:
        return []
    pixels = np.concatenate(contours)[:, 0]
    lengths = np.array([len(contour) for contour in contours])
    previous, following = _get_ring_neighbours(lengths)
    steps = pixels[following] - pixels
    exits = _EXIT_CORNERS[steps[:, 1] + 1, steps[:, 0] + 1]
    entries = (exits - np.abs(steps).sum(1))[previous]
    # Go round each pixel, from the corner at which it is entered to that at which it is left.
    counts = (exits - entries - 1) % 4 + 1
    corners = np.repeat(exits + 1 - counts.cumsum(), counts) + np.arange(counts.sum())
    points = np.repeat(pixels, counts, 0) + _CORNERS[corners % 4] + origin
    lengths = np.add.reduceat(counts, lengths.cumsum() - lengths)
    previous, following = _get_ring_neighbours(lengths)
    is_turn = (points[previous] != points[following]).all(1)
    ring_ends = 2 * is_turn.cumsum()[lengths.cumsum() - 1]
    return [ring.tolist() for ring in np.split(points[is_turn].ravel(), ring_ends[:-1])]
