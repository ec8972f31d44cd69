"""A cube as it is read from a file of any format, before calibration."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from annotator.formats.errors import UnsupportedFeatureError
from annotator.utils.errors import FileFormatError, LimitExceededError

MAX_BANDS = 4096
MAX_PIXELS = 100_000_000


@dataclass
class RawCube:
    values: Any  # (lines, samples, bands), mapped from the file where that can be done
    wavelengths: np.ndarray | None = None  # nm
    bad_bands: np.ndarray | None = None
    gains: np.ndarray | None = None
    offsets: np.ndarray | None = None
    reflectance_scale: float | None = None  # the value that means a reflectance of 1
    ignore_value: float | None = None
    saturation_value: float | None = None  # the sensor's highest value
    exposure: float | None = None  # in the camera's own unit
    description: str = ""
    class_names: list[str] = field(default_factory=list)  # of a label map, 0 first
    notes: list[str] = field(default_factory=list)


def check_shape(lines: int, samples: int, bands: int) -> None:
    if min(lines, samples, bands) < 1:
        raise FileFormatError("it is empty")
    if bands > MAX_BANDS:
        raise LimitExceededError("bands", MAX_BANDS, f"it has more than {MAX_BANDS} bands")
    if lines * samples > MAX_PIXELS:
        raise LimitExceededError(
            "pixels", MAX_PIXELS, f"it has more than {MAX_PIXELS // 10**6} megapixels"
        )


def convert_to_nanometres(wavelengths: np.ndarray, unit: str = "") -> np.ndarray | None:
    """Return `wavelengths` in nanometres, or None if they are only band numbers.

    Infer the unit from the magnitude: headers that say micrometres often list nanometres.
    """
    if unit.startswith("index") or not np.isfinite(wavelengths).all():
        return None
    if unit.startswith(("wavenumber", "ghz", "mhz")):
        raise UnsupportedFeatureError(
            unit, f"its bands are in {unit}; give them in nanometres or micrometres"
        )
    if np.ptp(wavelengths) == 0 and len(wavelengths) > 1:
        return None
    if wavelengths[0] in (0, 1) and (np.diff(wavelengths) == 1).all():
        return None  # band numbers
    return (wavelengths * 1000).round(6) if wavelengths.max() < 50 else wavelengths
