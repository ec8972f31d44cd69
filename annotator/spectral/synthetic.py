"""Simulate pig skin under a line-scanning camera, for the demo and the tests.

Skin is a scattering layer with blood, water and fat, below a film of melanin. Heat removes blood
and water, whitens the tissue and finally chars it. The rates are invented, not measured.
"""

from pathlib import Path

import cv2
import numpy as np

from annotator.formats import envi
from annotator.formats.tabular import write_table
from learner.core.types import ClassMap

WAVELENGTHS = np.linspace(400, 1000, 260)
TEMPERATURES_C = (50, 100, 150, 200, 250, 300)
_DARK_LEVEL = 90
_SATURATION_VALUE = 4095
_DESCRIPTION = "Simulated pig skin: not a measurement"


def _sum_gaussian_peaks(wavelengths: np.ndarray, *peaks: tuple[float, float, float]) -> np.ndarray:
    """Return a spectrum from each peak's centre (nm), width (nm) and height."""
    return np.sum(
        [
            height * np.exp(-0.5 * ((wavelengths - centre) / width) ** 2)
            for centre, width, height in peaks
        ],
        0,
    )


def compute_skin_reflectance(
    heat: np.ndarray, melanin: np.ndarray, blood: np.ndarray, wavelengths: np.ndarray = WAVELENGTHS
) -> np.ndarray:
    """Return reflectance spectra, shape (..., bands).

    Args:
        heat: Shape (...). 0 is unburnt skin, and 1 is a burn at 300 °C.
        melanin, blood: Volume fractions, shape (...).
        wavelengths: In nm, shape (bands,).
    """
    heat, melanin, blood = (
        np.asarray(values, np.float32)[..., None] for values in (heat, melanin, blood)
    )
    haemoglobin = _sum_gaussian_peaks(
        wavelengths,
        (418, 19, 2200),
        (475, 35, 150),
        (542, 14, 255),
        (576, 10, 250),
        (600, 18, 14),
        (900, 170, 5),
    )
    methaemoglobin = _sum_gaussian_peaks(
        wavelengths, (410, 22, 1800), (500, 45, 140), (630, 18, 70)
    )
    water = _sum_gaussian_peaks(wavelengths, (975, 28, 0.47), (840, 70, 0.035))
    fat = _sum_gaussian_peaks(wavelengths, (930, 14, 0.12))
    denatured_fraction = 1 - np.exp(-4 * heat)
    absorption = (
        0.13
        + blood
        * ((1 - denatured_fraction) * haemoglobin + 0.6 * denatured_fraction * methaemoglobin)
        + 0.7 * (1 - 0.7 * heat) * water
        + 0.2 * fat
        + 16 * heat**3 * (wavelengths / 500) ** -3.6
    )
    ratio = absorption / (30 * (1 + 1.3 * denatured_fraction) * (wavelengths / 500) ** -1.2)
    diffuse = 1 / (1 + 4.2 * np.sqrt(ratio) + 4 * ratio)
    epidermis_transmission = np.exp(-0.018 * melanin * 690 * (wavelengths / 500) ** -3.4)
    return (0.04 + 0.9 * epidermis_transmission * diffuse).astype(np.float32)


def _generate_smooth_noise(
    rng: np.random.Generator, size: tuple[int, int], cell_count: int
) -> np.ndarray:
    return cv2.resize(
        rng.standard_normal((cell_count, cell_count), np.float32),
        size,
        interpolation=cv2.INTER_CUBIC,
    )


def simulate_sample(
    seed: int, side: int = 48
) -> tuple[dict[str, np.ndarray], ClassMap, list[tuple[int, ...]]]:
    """Simulate six burnt pieces in a grid of 3 × 2 cells, each `side` pixels wide.

    Returns:
        Raw counts of shape (lines, samples, bands) under "cube", "white" and "dark", the ground
        truth map, and each piece's x, y, width and height in pixels.
    """
    rng = np.random.default_rng(seed)
    size = (3 * side, 2 * side)
    ground_truth = np.ones(size[::-1], np.uint8)
    heat = np.zeros(size[::-1], np.float32)
    ys, xs = np.indices(ground_truth.shape)
    boxes: list[tuple[int, ...]] = [()] * len(TEMPERATURES_C)
    for cell_index, index in enumerate(rng.permutation(len(TEMPERATURES_C))):
        x, y = np.array([cell_index % 3, cell_index // 3]) * side + rng.integers(
            side // 12, side // 7 + 1, 2
        )
        boxes[index] = (int(x), int(y), piece_side := side * 3 // 4, piece_side)
        ground_truth[y : y + piece_side, x : x + piece_side] = 2
        radius = np.hypot(
            xs - x - piece_side / 2, (ys - y - piece_side / 2) * rng.uniform(0.85, 1.15)
        ) / (0.3 * piece_side)
        radius += 0.06 * _generate_smooth_noise(rng, size, 14)
        ground_truth[radius < 1] = 3 + index
        strength = (TEMPERATURES_C[index] - 20) / 280 * rng.normal(1, 0.025)
        heat += (
            strength
            * (1 + 0.035 * _generate_smooth_noise(rng, size, 30))
            * np.clip((1 - radius) * 14 + 0.5, 0, 1)
        )
    melanin = rng.uniform(0.028, 0.04) * (1 + 0.08 * _generate_smooth_noise(rng, size, 12))
    blood = rng.uniform(0.005, 0.007) * (1 + 0.1 * _generate_smooth_noise(rng, size, 20))
    reflectance = compute_skin_reflectance(heat, melanin, blood)
    drape_spectrum = 0.07 + _sum_gaussian_peaks(WAVELENGTHS, (490, 45, 0.16), (950, 120, 0.1))
    reflectance[ground_truth == 1] = drape_spectrum
    surface_shading = 1 + 0.025 * _generate_smooth_noise(rng, size, 10)
    reflectance *= surface_shading[..., None]

    lamp_spectrum = _sum_gaussian_peaks(WAVELENGTHS, (690, 190, rng.uniform(3000, 3500)))
    vignetting = 1 - 0.35 * np.linspace(-1, 0.7, size[0]) ** 2
    illumination = np.outer(vignetting, lamp_spectrum)

    def simulate_counts(reflectance: np.ndarray) -> np.ndarray:
        signal = np.float32(reflectance * illumination)
        noise = np.sqrt(0.3 * signal + 9) * rng.standard_normal(signal.shape, np.float32)
        return (_DARK_LEVEL + signal + noise).clip(0, _SATURATION_VALUE).astype(np.uint16)

    frames = {
        "cube": simulate_counts(reflectance),
        "white": simulate_counts(np.ones((16, 1, 1))),
        "dark": simulate_counts(np.zeros((16, 1, 1))),
    }
    x, y, piece_side, _ = boxes[0]
    frames["cube"][y + 2 : y + 4, x + 2 : x + 5, 60:200] = _SATURATION_VALUE  # a glint on wet skin
    return frames, ground_truth, boxes


def generate_sparse_marks(ground_truth: ClassMap) -> ClassMap:
    """Imitate a person's marks: the interiors of all burns, and of other classes' upper half."""
    kernel = np.ones((5, 5), np.uint8)
    marks = ground_truth * (cv2.erode(ground_truth, kernel) == cv2.dilate(ground_truth, kernel))
    lower_half = marks[len(marks) // 2 :]
    lower_half[lower_half <= 2] = 0
    return marks


def write_samples(output_directory: Path, sample_count: int, side: int = 48) -> dict[str, ClassMap]:
    """Write a directory per sample, and `protocol.csv`. Return the ground truth by cube stem.

    The protocol has no depth or force, because nothing was measured.
    """
    rows = []
    ground_truths = {}
    for sample_number in range(1, sample_count + 1):
        stem = f"simulated-{sample_number}"
        frames, ground_truths[stem], boxes = simulate_sample(sample_number, side)
        (output_directory / stem).mkdir(parents=True)
        for kind, values in frames.items():
            name = stem if kind == "cube" else f"{kind}Reference"
            for suffix, content in zip(
                (".hdr", ".raw"), envi.encode_cube(values, WAVELENGTHS, _DESCRIPTION), strict=True
            ):
                (output_directory / stem / f"{name}{suffix}").write_bytes(content)
        rows += [
            ["simulated pig", stem, piece, temperature, 6, stem, *box]
            for piece, (temperature, box) in enumerate(zip(TEMPERATURES_C, boxes, strict=True), 1)
        ]
    header = [
        "animal",
        "sample",
        "piece",
        "temperature (°C)",
        "duration (s)",
        "cube",
        "x",
        "y",
        "width",
        "height",
    ]
    (output_directory / "protocol.csv").write_bytes(write_table(header, rows))
    return ground_truths
