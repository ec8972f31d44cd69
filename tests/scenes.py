"""Generated photos of a wound of known size beside the scale card, from a tilted camera."""

import cv2
import numpy as np

from annotator.analysis.measurement.aruco_marker import MARKER_SIDE_CM, get_marker_corners
from tests.support import generate_sample

PIXELS_PER_CM = 80  # before the perspective warp


def generate_tilted_scene(seed, tilt_degrees, size=(1600, 1200), card_image=None):
    """Return the photo, its mask, and the wound's true area, perimeter, length and width in cm.

    `card_image` is a grey image of a card at `PIXELS_PER_CM`. By default the markers are drawn.
    """
    rng = np.random.default_rng(seed)
    skin_image = cv2.resize(generate_sample(seed % 6, (320, 320))[0], (24 * PIXELS_PER_CM,) * 2)
    card_origin = np.array([8.0, 8.0])
    if card_image is None:
        card_image = np.full((round(6.3 * PIXELS_PER_CM),) * 2, 255, np.uint8)
        dictionary = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_5X5_50)
        side = round(MARKER_SIDE_CM * PIXELS_PER_CM)
        for marker_id in range(5):
            x, y = np.round((get_marker_corners(marker_id)[0] + 0.3) * PIXELS_PER_CM).astype(int)
            marker = cv2.aruco.generateImageMarker(dictionary, marker_id, 7)
            card_image[y : y + side, x : x + side] = cv2.resize(
                marker, (side, side), interpolation=6
            )
    x, y = (card_origin * PIXELS_PER_CM).astype(int)
    skin_image[y : y + len(card_image), x : x + len(card_image)] = (25 + 0.82 * card_image)[
        ..., None
    ]

    angles = np.linspace(0, 2 * np.pi, 720, endpoint=False)
    radii = rng.uniform(0.5, 2.5, 2)
    outline = (
        card_origin
        + 2.6
        + radii
        + rng.uniform(0, 2, 2)
        + radii * np.c_[np.cos(angles), np.sin(angles)]
    )
    cv2.fillPoly(skin_image, [np.int32(outline * PIXELS_PER_CM)], (170, 50, 55))

    axis, roll = rng.uniform(0, 2 * np.pi, 2)
    tilt_rotation = cv2.Rodrigues(
        np.radians(tilt_degrees) * np.array([np.cos(axis), np.sin(axis), 0])
    )[0]
    rotation = cv2.Rodrigues(np.array([0, 0, roll]))[0] @ tilt_rotation
    camera = np.array([[0.8 * size[0], 0, size[0] / 2], [0, 0.8 * size[0], size[1] / 2], [0, 0, 1]])
    translation = np.array([0, 0, rng.uniform(20, 32)]) - rotation[:, :2] @ (12.5, 12.5)
    to_photo = (
        camera @ np.c_[rotation[:, :2], translation]
    )  # from cm to photo coordinates, with pixel centres at +0.5

    def build_index_to_coordinates(pixels_per_unit):
        return np.array(
            [
                [1 / pixels_per_unit, 0, 0.5 / pixels_per_unit],
                [0, 1 / pixels_per_unit, 0.5 / pixels_per_unit],
                [0, 0, 1],
            ]
        )

    warp = (
        np.linalg.inv(build_index_to_coordinates(2))
        @ to_photo
        @ build_index_to_coordinates(PIXELS_PER_CM)
    )
    upsampled = cv2.warpPerspective(
        skin_image, warp, (2 * size[0], 2 * size[1]), borderMode=cv2.BORDER_REPLICATE
    )
    photo = cv2.GaussianBlur(
        cv2.resize(upsampled, size, interpolation=cv2.INTER_AREA), (0, 0), rng.uniform(0.5, 1.5)
    )
    photo = (255 * (photo / 255) ** rng.uniform(0.6, 1.3) + rng.normal(0, 3, photo.shape)).clip(
        0, 255
    )

    pixel_centres = np.moveaxis(np.indices(size[::-1], np.float32)[::-1] + 0.5, 0, -1)
    skin_points = cv2.perspectiveTransform(
        np.ascontiguousarray(pixel_centres), np.linalg.inv(to_photo)
    )
    mask = (((skin_points - outline.mean(0)) / radii) ** 2).sum(-1) <= 1
    expected_size = {
        "area": np.pi * radii.prod(),
        "perimeter": np.linalg.norm(outline - np.roll(outline, 1, 0), axis=1).sum(),
        "length": 2 * radii.max(),
        "width": 2 * radii.min(),
    }
    return np.uint8(photo), np.uint8(mask), expected_size
