"""A stored cube. Its raw values are calibrated and resampled as they are read."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from annotator.imaging import image_io
from annotator.projects.redaction import Redactor, black_out
from annotator.spectral.bands import Bands, Resampling
from annotator.spectral.stored_keys import map_stored_keys
from annotator.storage.home import Home
from annotator.storage.models import Image, Project
from learner.core.types import Photo

SATURATED, NO_DATA, REDACTED = 1, 2, 3  # pixel flags; 0 is a valid pixel
_VALUES_PER_STRIP = 4_000_000
_MAX_MISSING_FRACTION = 0.2  # of a pixel's bands, above which it is NO_DATA
_MAX_UNLIT_FRACTION = 0.25  # of a band's pixels; above it, white − dark is noise in all
_REFERENCE_SAMPLE_SHAPE = (8, 64)  # lines and samples


def iterate_strips(shape: tuple[int, ...]) -> Iterator[slice]:
    """Split the first axis of `shape` (lines, samples, bands) into slices that bound memory."""
    line_count = max(_VALUES_PER_STRIP // (shape[1] * shape[2]), 1)
    return (slice(top, top + line_count) for top in range(0, shape[0], line_count))


class StoredArray(BaseModel):
    """A headerless little-endian file of shape (lines, samples, bands)."""

    sha256: str
    shape: tuple[int, int, int]
    dtype: str

    @classmethod
    def from_values(cls, values: np.ndarray, home: Home | None = None) -> StoredArray:
        """Hash `values`. With a `home`, also store them, which repairs a damaged copy."""
        dtype = values.dtype.newbyteorder("<")
        chunks = (
            np.ascontiguousarray(values[rows], dtype).data for rows in iterate_strips(values.shape)
        )
        if home:
            return cls(sha256=home.files.put_chunks(chunks), shape=values.shape, dtype=dtype.str)
        digest = hashlib.sha256()
        for chunk in chunks:
            digest.update(chunk)
        return cls(sha256=digest.hexdigest(), shape=values.shape, dtype=dtype.str)

    def open(self, home: Home) -> np.ndarray:
        """Verify and map the file. The array holds a file descriptor until it is released."""
        path = home.files.get_verified_path(self.sha256)
        return np.asarray(np.memmap(path, self.dtype, "r", 0, self.shape))


class CubeInfo(BaseModel):
    """The metadata in `Image.cube`: the cube's stored arrays, and how to calibrate them."""

    model_config = map_stored_keys(
        ignore_value="ignore",
        saturation_value="ceiling",
        is_simulated="simulated",
        saturated_count="saturated",
        no_data_count="no_data",
    )

    raw: StoredArray
    resampling: Resampling
    calibration: Literal["none", "references", "white plate", "as given"]
    gains: list[float] | None = None  # per band in the file; unused with a white reference
    offsets: list[float] | None = None
    dark: StoredArray | None = None  # each axis has the cube's length, or 1
    white: StoredArray | None = None
    white_reflectance: float = 1.0
    ignore_value: float | None = None
    saturation_value: float | None = None  # raw values at or above it are saturated
    is_simulated: bool = False  # according to its header
    saturated_count: int = 0  # pixels
    no_data_count: int = 0

    @property
    def file_hashes(self) -> list[str]:
        return [array.sha256 for array in (self.raw, self.dark, self.white) if array]


def _fill_gaps(spectra: np.ndarray) -> np.ndarray:
    """Replace each NaN by the previous band's value, or else by the first measured one.

    `spectra` and the result have the shape (pixels, bands).
    """
    is_measured = np.isfinite(spectra)
    previous_indices = np.maximum.accumulate(
        np.where(is_measured, np.arange(spectra.shape[1]), 0), axis=1
    )
    return np.take_along_axis(
        spectra, np.maximum(previous_indices, is_measured.argmax(1)[:, None]), 1
    )


class Cube:
    """Raw values of shape (lines, samples, file bands), with references that broadcast to them."""

    def __init__(
        self,
        info: CubeInfo,
        raw: np.ndarray,
        white: np.ndarray | None = None,
        dark: np.ndarray | None = None,
    ) -> None:
        self.info, self.raw, self.white, self.dark = info, raw, white, dark
        self.size = (raw.shape[1], raw.shape[0])
        self.is_visible: np.ndarray | None = None  # (lines, samples); False where it is redacted

    @classmethod
    def open(cls, home: Home, info: CubeInfo) -> Cube:
        white, dark = (array.open(home) if array else None for array in (info.white, info.dark))
        return cls(info, info.raw.open(home), white, dark)

    def find_unlit_values(self, rows: slice, columns: slice) -> np.ndarray:
        """Return where white does not exceed dark, broadcastable to `raw[rows, columns]`."""
        if self.white is None:
            return np.zeros(self.raw.shape[2], bool)
        dark = (
            0 if self.dark is None else self._read_reference(self.dark, rows, columns, slice(None))
        )
        return ~(self._read_reference(self.white, rows, columns, slice(None)) > dark)

    @cached_property
    def _unlit_file_bands(self) -> np.ndarray:
        rows, columns = (
            slice(None, None, max(size // count, 1))
            for size, count in zip(self.raw.shape, _REFERENCE_SAMPLE_SHAPE, strict=False)
        )
        is_unlit = self.find_unlit_values(rows, columns).reshape(-1, self.raw.shape[2])
        is_unlit = is_unlit[~is_unlit.all(1)]  # wholly unlit pixels are no evidence about a band
        return is_unlit.sum(0) > _MAX_UNLIT_FRACTION * len(is_unlit)

    @cached_property
    def unlit_bands(self) -> np.ndarray:
        """Whether each of the project's bands is unmeasured, because white does not exceed dark."""
        return self.info.resampling.resample_flags(self._unlit_file_bands)

    def _read_reference(
        self, reference: np.ndarray, rows: Any, columns: Any, bands: Any
    ) -> np.ndarray:
        if reference.shape[:2] == (1, 1):
            selected = reference[0, 0]
        elif reference.shape[0] == 1 and isinstance(columns, slice):
            selected = reference[0, columns]
        else:
            selected = np.broadcast_to(reference, self.raw.shape)[rows, columns]
        return selected[..., bands].astype(np.float32)

    def _read_calibrated(
        self, rows: Any, columns: Any, band_indices: list[int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the file's bands `band_indices`, NaN where unmeasured, and a saturation mask."""
        info = self.info
        is_contiguous = band_indices == list(range(band_indices[0], band_indices[-1] + 1))
        bands = slice(band_indices[0], band_indices[-1] + 1) if is_contiguous else band_indices
        raw = self.raw[rows, columns][..., bands]
        values = raw.astype(np.float32, order="C")
        if info.ignore_value is not None:
            values[values == np.float32(info.ignore_value)] = np.nan
        is_saturated = (
            np.zeros(raw.shape[:-1], bool)
            if info.saturation_value is None
            else raw.max(-1) >= info.saturation_value
        )
        if self.white is not None:
            dark = (
                np.float32(0)
                if self.dark is None
                else self._read_reference(self.dark, rows, columns, bands)
            )
            white_minus_dark = self._read_reference(self.white, rows, columns, bands) - dark
            values -= dark
            is_lit = (white_minus_dark > 0) & ~self._unlit_file_bands[bands]
            values *= info.white_reflectance / np.where(is_lit, white_minus_dark, np.nan)
        elif info.gains and info.offsets:
            values *= np.array(info.gains, np.float32)[bands]
            values += np.array(info.offsets, np.float32)[bands]
        return values, is_saturated

    def read(
        self, rows: Any, columns: Any, band: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Read calibrated values in the project's bands.

        Args:
            rows, columns: Slices or index arrays, as in `raw[rows, columns]`.
            band: The index of one band, or None for all.

        Returns:
            float32 values of shape (..., bands), NaN where not measured, and uint8 flags of shape
            (...): 0, `SATURATED`, `NO_DATA` or `REDACTED`.
        """
        resampling = self.info.resampling
        bands = slice(None) if band is None else slice(band, band + 1)
        values, is_saturated = self._read_calibrated(rows, columns, resampling.lower_indices[bands])
        if resampling.upper_indices and resampling.upper_weights:
            upper_values, is_upper_saturated = self._read_calibrated(
                rows, columns, resampling.upper_indices[bands]
            )
            values += (upper_values - values) * np.array(
                resampling.upper_weights[bands], np.float32
            )
            is_saturated = is_saturated | is_upper_saturated
        flags = np.array(is_saturated * SATURATED, np.uint8)
        if (has_gaps := ~np.isfinite(values.sum(-1))).any():
            spectra = values[has_gaps]
            spectra[np.isinf(spectra)] = np.nan
            lit_spectra = spectra[:, ~self.unlit_bands[bands]]
            missing_count = np.isnan(lit_spectra).sum(1)
            is_no_data = (missing_count > _MAX_MISSING_FRACTION * lit_spectra.shape[1]) | np.isnan(
                spectra
            ).all(1)
            values[has_gaps] = np.where(is_no_data[:, None], np.nan, spectra)
            flags[has_gaps] = np.where(is_no_data, NO_DATA, flags[has_gaps])
        if self.is_visible is not None:
            is_redacted = ~self.is_visible[rows, columns]
            values[is_redacted], flags[is_redacted] = np.nan, REDACTED
        return values, flags

    def read_filled(self, rows: Any, columns: Any) -> tuple[np.ndarray, np.ndarray]:
        """Like `read`, but fill each gap from a neighbouring band. Never export these values."""
        values, flags = self.read(rows, columns)
        if (has_gaps := np.isnan(values.sum(-1))).any():
            values[has_gaps] = _fill_gaps(values[has_gaps])
        return values, flags

    def read_spectra(self, rows: Any, columns: Any) -> np.ndarray:
        """Return a learner's input, shape (..., bands): gaps filled, and NaN at flagged pixels."""
        values, flags = self.read_filled(rows, columns)
        values[flags > 0] = np.nan
        return values


def get_bands(project: Project) -> Bands:
    assert project.bands
    return Bands(**project.bands)


def open_cube(home: Home, image: Image) -> Cube:
    """Open a cube for display or export: its redacted regions have no values."""
    assert image.cube
    cube = Cube.open(home, CubeInfo(**image.cube))
    if boxes := Redactor(home).find_boxes(image):
        cube.is_visible = black_out(np.ones(cube.raw.shape[:2], bool), boxes)
    return cube


def _read_spectra(home: Home, info: CubeInfo, rows: Any, columns: Any) -> np.ndarray:
    return Cube.open(home, info).read_spectra(rows, columns)


def to_learner_cube(home: Home, image: Image) -> Photo:
    """Return a learner's input. Files are mapped only during a read, to limit open files."""
    assert image.cube
    spectra = partial(_read_spectra, home, CubeInfo(**image.cube))
    return replace(image_io.to_learner_input(home, image), spectra=spectra)
