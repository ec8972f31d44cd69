"""Render a cube in colour or one band at a time, and read its spectra for display."""

import io
import math

import numpy as np
from PIL import Image as PillowImage
from PIL.PngImagePlugin import PngInfo
from pydantic import BaseModel

from annotator.imaging import image_io
from annotator.imaging.masks import load_mask
from annotator.spectral.bands import Bands
from annotator.spectral.cube import NO_DATA, REDACTED, SATURATED, Cube, iterate_strips, open_cube
from annotator.storage.home import Home
from annotator.storage.models import Image, Project
from annotator.utils.errors import InvalidValueError
from learner.core.parallel import parallel_map
from learner.core.types import Pixels

_PRIMARIES_NM = (610, 550, 465)
_FILTER_WIDTH_NM = 22
_FLAG_COLOURS = {SATURATED: (255, 0, 255), NO_DATA: (0, 0, 0)}
_MAX_SAMPLED_PIXELS = 2000  # per class, for its mean and standard deviation


class ClassSpectrum(BaseModel):
    class_id: int
    pixel_count: int
    mean: list[float | None]  # None in a band that none of the pixels has measured
    std: list[float | None]


def _compute_colour_weights(bands: Bands) -> np.ndarray:
    """Return each band's weight in red, green and blue, shape (bands, 3).

    Bands that do not span the visible range are rendered in false colour.
    """
    centres = np.array(bands.wavelengths or bands.band_indices, float)
    is_visible_range = bands.wavelengths and centres[0] < 500 and centres[-1] > 590
    peaks = np.array(_PRIMARIES_NM) if is_visible_range else np.quantile(centres, [0.8, 0.5, 0.2])
    squared_distances = (
        (centres[:, None] - peaks)
        / (_FILTER_WIDTH_NM if is_visible_range else np.ptp(centres) / 12 + 1)
    ) ** 2
    weights = np.exp(squared_distances.min(0) - squared_distances)
    return (weights / weights.sum(0)).astype(np.float32)


def _to_display_levels(values: np.ndarray, white: np.ndarray) -> Pixels:
    fractions = np.nan_to_num(values / np.maximum(white, 1e-12)).clip(0, 1)
    return (255 * fractions ** np.float32(1 / 2.2)).astype(np.uint8)


def _estimate_white_level(values: np.ndarray) -> np.ndarray:
    """Return the 99.5th percentile of each channel of `values`, shape (..., channels)."""
    sample = values.reshape(-1, values.shape[-1])[:: values.size // 300_000 + 1]
    return np.percentile(np.nan_to_num(sample), 99.5, axis=0).astype(np.float32)


def _draw_flags(pixels: Pixels, flags: np.ndarray) -> None:
    """Stripe the flagged pixels in place, so that they cannot be mistaken for measurements."""
    for flag, colour in _FLAG_COLOURS.items():
        rows, columns = np.nonzero(flags == flag)
        pixels[rows, columns] = np.where(((rows + columns) // 2 % 3 == 2)[:, None], 255, colour)


def _to_json_values(values: np.ndarray) -> list[float | None]:
    return [None if math.isnan(value) else value for value in values.tolist()]


def render_colour_view(cube: Cube, bands: Bands) -> tuple[bytes, Pixels]:
    """Return the cube's colour view as a PNG and as RGB pixels, shape (height, width, 3).

    Also sets the counts of flagged pixels in `cube.info`.
    """
    weights = _compute_colour_weights(bands)
    width, height = cube.size
    colours = np.empty((height, width, 3), np.float32)
    flags = np.empty((height, width), np.uint8)

    def fill_strip(rows: slice) -> None:
        values, flags[rows] = cube.read_filled(rows, slice(None))
        colours[rows] = np.einsum("yxb,cb->yxc", values, weights.T.copy())

    for _ in parallel_map(fill_strip, iterate_strips(cube.raw.shape)):
        pass
    # Raw values are white-balanced per channel. Reflectance keeps its colour.
    white = _estimate_white_level(colours)
    white = white if cube.info.calibration == "none" else white.max()
    pixels = np.concatenate(
        [_to_display_levels(colours[rows], white) for rows in iterate_strips(colours.shape)]
    )
    _draw_flags(pixels, flags)
    cube.info.saturated_count, cube.info.no_data_count = (
        int((flags == flag).sum()) for flag in (SATURATED, NO_DATA)
    )
    png_info = PngInfo()
    png_info.add_text("cube", cube.info.raw.sha256)  # gives identical views different hashes
    buffer = io.BytesIO()
    PillowImage.fromarray(pixels).save(buffer, "PNG", compress_level=1, pnginfo=png_info)
    return buffer.getvalue(), pixels


def render_band_view(home: Home, image: Image, band: int) -> bytes:
    """Return a JPEG of the project's band at index `band`, no larger than a preview."""
    cube = open_cube(home, image)
    if band >= (band_count := len(cube.info.resampling.lower_indices)):
        raise InvalidValueError("band", f"band must be below {band_count}, got {band}.")
    subsampled = slice(None, None, math.ceil(max(cube.size) / image_io.PREVIEW_SIDE))
    values, flags = cube.read(subsampled, subsampled, band)
    pixels = _to_display_levels(values, _estimate_white_level(values)).repeat(3, 2)
    _draw_flags(pixels, flags)
    return image_io.encode_image(pixels)


def get_spectrum(
    home: Home, image: Image, x: int, y: int
) -> tuple[list[float | None] | None, str | None]:
    """Return the pixel's values, None in each unmeasured band, and its flag if it has one."""
    if not (0 <= x < image.width and 0 <= y < image.height):
        raise InvalidValueError("pixel", f"The pixel ({x}, {y}) is outside the cube.")
    values, flags = open_cube(home, image).read(slice(y, y + 1), slice(x, x + 1))
    if flags.item() in (NO_DATA, REDACTED):
        return None, "no data" if flags.item() == NO_DATA else "redacted"
    return _to_json_values(values.ravel()), "saturated" if flags.item() else None


def compute_class_spectra(home: Home, project: Project, image: Image) -> list[ClassSpectrum]:
    """Return the mean and standard deviation of each class's labelled spectra."""
    if image.label is None:
        return []
    cube = open_cube(home, image)
    mask = load_mask(home, image.label.mask.sha256)
    class_spectra = []
    for class_id in range(1, len(project.classes) + 1):
        pixel_indices = np.flatnonzero(mask == class_id)
        rows, columns = np.unravel_index(
            pixel_indices[:: len(pixel_indices) // _MAX_SAMPLED_PIXELS + 1], mask.shape
        )
        values, flags = cube.read(rows, columns)
        if len(spectra := np.ma.masked_invalid(values[flags == 0])):
            mean, std = spectra.mean(0).tolist(), spectra.std(0).tolist()
            class_spectra.append(
                ClassSpectrum(class_id=class_id, pixel_count=len(pixel_indices), mean=mean, std=std)
            )
    return class_spectra
