"""The printed scale card: five ArUco markers in an L, which fixes perspective on both axes."""

import io

import cv2
import numpy as np

from learner.core.types import Pixels

MARKER_SIDE_CM = 1.5
MARKER_PITCH_CM = 2.1  # between the centres of adjacent markers
_MARKER_POSITIONS = [(0, 0), (1, 0), (2, 0), (0, 1), (0, 2)]  # by marker id, in pitches
_FIT_ITERATIONS = 4
_DICTIONARY = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_5X5_50)
_MIN_MARKERS = 3
_MAX_RESIDUAL_CM = 0.06  # the RMS reprojection error above which the card is not planar


def get_marker_corners(marker_id: int) -> np.ndarray:
    """Return a marker's corners in cm on the card, shape (4, 2), clockwise from the top left."""
    return np.multiply(_MARKER_POSITIONS[marker_id], MARKER_PITCH_CM) + MARKER_SIDE_CM * np.array(
        [(0, 0), (1, 0), (1, 1), (0, 1)]
    )


def _detect_markers(pixels: Pixels) -> dict[int, np.ndarray]:
    """Return the corners in pixels, shape (4, 2), by marker id. Empty unless one card is found."""
    parameters = cv2.aruco.DetectorParameters()
    parameters.cornerRefinementMethod = cv2.aruco.CORNER_REFINE_SUBPIX
    parameters.relativeCornerRefinmentWinSize = 0.8  # in cells; the default 0.3 is too few pixels
    all_corners, ids, _ = cv2.aruco.ArucoDetector(_DICTIONARY, parameters).detectMarkers(pixels)
    marker_ids = [] if ids is None else [int(marker_id) for marker_id in ids.ravel()]
    markers = {
        marker_id: corners.reshape(4, 2)
        for marker_id, corners in zip(marker_ids, all_corners, strict=True)
        if marker_id < len(_MARKER_POSITIONS)
    }
    has_both_arms = markers.keys() & {1, 2} and markers.keys() & {3, 4}
    has_duplicates = any(marker_ids.count(marker_id) > 1 for marker_id in markers)
    return markers if len(markers) >= _MIN_MARKERS and has_both_arms and not has_duplicates else {}


def find_scale_card(pixels: Pixels) -> np.ndarray | None:
    """Detect the scale card in an RGB image of shape (height, width, 3).

    Returns:
        The (3, 3) homography from pixels to cm, or None unless exactly one flat card is found.
    """
    if not (markers := _detect_markers(pixels)):
        return None
    image_corners = np.stack(list(markers.values())).astype(float) + 0.5
    card_corners = np.stack([get_marker_corners(marker_id) for marker_id in markers])
    # Blur and glare resize all black squares equally, so only their centres give the scale. Each
    # iteration resizes the card's squares to the detected size. Medians reject misplaced corners.
    for _ in range(_FIT_ITERATIONS):
        homography, _ = cv2.findHomography(
            image_corners.reshape(-1, 2), card_corners.reshape(-1, 2), cv2.LMEDS
        )
        if homography is None:
            return None
        projected_corners = cv2.perspectiveTransform(image_corners, homography)
        centres = card_corners.mean(1, keepdims=True)
        half_side = np.median(np.abs(projected_corners - projected_corners.mean(1, keepdims=True)))
        card_corners = centres + np.sign(card_corners - centres) * half_side
    residual_cm = np.sqrt(np.mean((projected_corners - card_corners) ** 2))
    return homography if residual_cm < _MAX_RESIDUAL_CM else None


def render_marker_sheet() -> bytes:
    """Return a PDF of six scale cards that fits both A4 and Letter paper."""
    from matplotlib.figure import Figure
    from matplotlib.patches import Polygon

    width, height = 21.0, 27.9
    figure = Figure((width / 2.54, height / 2.54))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0), frameon=False)
    axes.set(xticks=[], yticks=[])
    arm_width, arm_length = MARKER_SIDE_CM + 0.3, 2 * MARKER_PITCH_CM + MARKER_SIDE_CM + 0.3
    outline = np.array(
        [
            (-0.3, -0.3),
            (arm_length, -0.3),
            (arm_length, arm_width),
            (arm_width, arm_width),
            (arm_width, arm_length),
            (-0.3, arm_length),
        ]
    )
    for card_origin in [(x, y) for x in (3.0, 12.0) for y in (5.6, 12.8, 20.0)]:
        axes.add_patch(
            Polygon(outline + card_origin, fill=False, color="0.7", linestyle="--", lw=0.5)
        )
        for marker_id in range(len(_MARKER_POSITIONS)):
            left, top = get_marker_corners(marker_id)[0] + card_origin
            marker_image = (
                cv2.aruco.generateImageMarker(_DICTIONARY, marker_id, 7).repeat(40, 0).repeat(40, 1)
            )
            extent = (left, left + MARKER_SIDE_CM, top + MARKER_SIDE_CM, top)
            axes.imshow(marker_image, "gray", extent=extent, interpolation="none", aspect="auto")
    axes.set(xlim=(0, width), ylim=(height, 0))
    axes.text(2.7, 1.8, "Print at 100% (actual size), on matt paper. This line must measure 10 cm:")
    axes.plot([2.7, 12.7], [2.4, 2.4], "k|-", linewidth=0.8)
    axes.text(
        2.7, 3.4, "Cut out an L. Lay it flat and level with the wound, which lies in its crook."
    )
    axes.text(2.7, 4.0, "Use one card a photo, and a new card for each patient.")
    buffer = io.BytesIO()
    figure.savefig(buffer, format="pdf", metadata={"CreationDate": None})
    return buffer.getvalue()
