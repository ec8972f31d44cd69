"""Generated wound-like photos with their masks, for the demo and the tests."""

import cv2
import numpy as np

from learner.core.types import ClassMap, Pixels

_SKIN_TONES = [
    (244, 214, 192),
    (230, 186, 152),
    (205, 156, 116),
    (168, 116, 80),
    (122, 80, 54),
    (82, 54, 40),
]
_BACKGROUND_COLOURS = [
    (226, 228, 230),
    (120, 165, 190),
    (90, 140, 125),
    (110, 92, 74),
    (58, 60, 66),
]
_TISSUE_COLOURS = [(176, 48, 52), (206, 178, 104), (52, 36, 34)]  # red, yellow and black


def _generate_noise(rng: np.random.Generator, size: tuple[int, int], cell_count: int) -> np.ndarray:
    """Return smooth noise of shape (height, width) and about unit variance, from a coarse grid."""
    coarse = rng.standard_normal((cell_count, cell_count), np.float32)
    return cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC)


def _generate_blob(
    rng: np.random.Generator, size: tuple[int, int], centre: np.ndarray, radius: float
) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 120, endpoint=False)
    radial_noise = sum(
        rng.uniform(0, 0.35) / k * np.cos(k * angles + rng.uniform(0, 7)) for k in range(2, 9)
    )
    ring = (
        centre
        + np.reshape(radius * (1 + radial_noise), (-1, 1)) * np.c_[np.cos(angles), np.sin(angles)]
    )
    return cv2.fillPoly(np.zeros(size[::-1], np.uint8), [ring.round().astype(np.int32)], 1)


def _blend_colour(
    canvas: np.ndarray, region: np.ndarray, colour: object, blur_sigma: float, opacity: float = 1
) -> None:
    alpha = opacity * cv2.GaussianBlur(region.astype(np.float32), (0, 0), blur_sigma)[..., None]
    canvas += alpha * (np.asarray(colour, np.float32) - canvas)


def generate_photo(
    seed: int, size: tuple[int, int] = (640, 480), num_classes: int = 1
) -> tuple[Pixels, ClassMap]:
    """Generate a limb with up to two wounds, on a cluttered background.

    Args:
        seed: Determines the photo.
        size: The (width, height) in pixels.
        num_classes: 1 for a binary mask, or up to 3 for tissue types.

    Returns:
        RGB pixels of shape (height, width, 3) and class ids of shape (height, width), both uint8.
    """
    rng = np.random.default_rng(seed)
    short_side = min(size)
    canvas = (
        rng.choice(np.array(_BACKGROUND_COLOURS, np.float32))
        + 9 * _generate_noise(rng, size, 9)[..., None]
    )
    for _ in range(rng.integers(2, 6)):  # gauze, gloves and packets
        box = (
            tuple(rng.uniform(0, size)),
            tuple(rng.uniform(0.05, 0.4, 2) * short_side),
            rng.uniform(0, 90),
        )
        shape = cv2.fillPoly(
            np.zeros(size[::-1], np.uint8), [cv2.boxPoints(box).astype(np.int32)], 1
        )
        _blend_colour(canvas, shape, rng.uniform(40, 250, 3), 0.004 * short_side)

    centre = rng.uniform(0.4, 0.6, 2) * size
    angle = rng.uniform(0, np.pi)
    along = np.array([np.cos(angle), np.sin(angle)])
    across = np.array([-np.sin(angle), np.cos(angle)])
    rows, columns = np.indices(size[::-1], np.float32)
    half_width = rng.uniform(0.26, 0.42) * short_side
    offset = ((columns - centre[0]) * across[0] + (rows - centre[1]) * across[1]) / half_width
    offset = offset.astype(np.float32) + 0.06 * _generate_noise(rng, size, 4)
    tone = np.array(_SKIN_TONES[seed % len(_SKIN_TONES)]) + rng.normal(0, 4, 3)
    shading = (
        1
        - 0.35 * offset.clip(-1, 1) ** 2
        + 0.025 * _generate_noise(rng, size, 14)
        + 0.012 * _generate_noise(rng, size, 160)
    )
    _blend_colour(canvas, np.abs(offset) < 1, tone * shading[..., None], 0.003 * short_side)
    for _ in range(rng.integers(0, 4)):  # moles
        position = (
            centre
            + along * rng.uniform(-0.5, 0.5) * short_side
            + across * rng.uniform(-0.7, 0.7) * half_width
        )
        _blend_colour(
            canvas,
            _generate_blob(rng, size, position, 0.008 * short_side),
            tone * 0.5,
            0.003 * short_side,
            0.8,
        )

    wound = np.zeros(size[::-1], np.uint8)
    for index in range(rng.choice(3, p=[0.04, 0.76, 0.2])):
        position = centre + along * (rng.uniform(-0.15, 0.05) + 0.38 * index) * short_side
        position += across * rng.uniform(-0.25, 0.25) * half_width
        wound |= _generate_blob(
            rng, size, position, half_width * rng.uniform(0.1, 0.5) / (1 + index)
        )
    _blend_colour(canvas, wound, tone * (1.0, 0.62, 0.62), 0.035 * short_side, rng.uniform(0.4, 1))
    tissue = np.digitize(_generate_noise(rng, size, 12) + rng.normal(0, 0.5), (0.3, 1.2))
    grain = 1 + 0.09 * _generate_noise(rng, size, 110) + 0.06 * _generate_noise(rng, size, 30)
    wound_bed = (
        cv2.GaussianBlur(np.array(_TISSUE_COLOURS, np.float32)[tissue], (0, 0), 0.004 * short_side)
        * grain[..., None]
    )
    _blend_colour(canvas, wound, wound_bed, 0.003 * short_side, rng.uniform(0.75, 1))

    illumination = (
        rng.uniform(0.75, 1.1)
        * rng.normal(1, 0.04, 3)
        * (1 + 0.07 * _generate_noise(rng, size, 3)[..., None])
    )
    pixels = canvas * illumination + 2 * rng.standard_normal(canvas.shape, np.float32)
    mask = wound if num_classes == 1 else wound * (tissue % num_classes + 1)
    return pixels.clip(0, 255).astype(np.uint8), mask.astype(np.uint8)
