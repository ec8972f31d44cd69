"""A project's spectral bands, and the resampling of another cube's bands onto them."""

import numpy as np
from pydantic import BaseModel

from annotator.formats.raw_cube import RawCube
from annotator.spectral.diagnostics import CubeFault, CubeFileError
from annotator.spectral.stored_keys import map_stored_keys

_MAX_INTERPOLATION_GAP = 4  # in multiples of the project's local band spacing


class Bands(BaseModel):
    """The good bands of the project's first cube, by ascending wavelength."""

    model_config = map_stored_keys(source_band_count="in_file", band_indices="places")

    wavelengths: list[float] | None  # nm
    source_band_count: int  # in that cube's file, including bad bands
    band_indices: list[int]  # of the good bands in that file

    @classmethod
    def from_source(cls, source: RawCube) -> Bands:
        indices = _get_good_band_indices(source)
        return cls(
            wavelengths=None
            if source.wavelengths is None
            else source.wavelengths[indices].tolist(),
            source_band_count=source.values.shape[2],
            band_indices=indices.tolist(),
        )

    @property
    def names(self) -> list[str]:
        if self.wavelengths:
            return [f"{wavelength:g} nm" for wavelength in self.wavelengths]
        return [f"band {index + 1}" for index in self.band_indices]

    def format_ranges(self, selected: np.ndarray) -> str:
        """Name the bands where `selected` is true, as in "400–430, 970 nm" or "bands 1–3"."""
        if not (indices := np.flatnonzero(selected)).size:
            return ""
        values = self.wavelengths or [index + 1 for index in self.band_indices]
        ranges = ", ".join(
            "–".join(dict.fromkeys(f"{values[index]:.0f}" for index in (run[0], run[-1])))
            for run in np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
        )
        return f"{ranges} nm" if self.wavelengths else f"bands {ranges}"


class Resampling(BaseModel):
    """Linear interpolation between two of the file's bands, for each of the project's bands."""

    model_config = map_stored_keys(
        lower_indices="low", upper_indices="high", upper_weights="weight"
    )

    lower_indices: list[int]
    upper_indices: list[int] | None = None  # None if no interpolation is needed
    upper_weights: list[float] | None = None

    def resample_flags(self, flags: np.ndarray) -> np.ndarray:
        """Return whether each of the project's bands uses a file band that is true in `flags`."""
        return flags[self.lower_indices] | flags[self.upper_indices or self.lower_indices]


def _get_good_band_indices(source: RawCube) -> np.ndarray:
    """Return the indices of the usable bands, by ascending wavelength."""
    is_good = (
        np.ones(source.values.shape[2], bool) if source.bad_bands is None else ~source.bad_bands
    )
    if source.wavelengths is not None:
        is_good &= source.wavelengths > 0
    indices = np.flatnonzero(is_good)
    if not len(indices):
        raise CubeFileError(CubeFault.NO_GOOD_BANDS, "all its bands are marked as bad")
    if source.wavelengths is None:
        return indices
    return indices[np.argsort(source.wavelengths[indices], kind="stable")]


def _match_by_index(source: RawCube, good_indices: np.ndarray, bands: Bands) -> Resampling:
    if (band_count := source.values.shape[2]) != bands.source_band_count:
        raise CubeFileError(
            CubeFault.BAND_COUNT,
            f"it has {band_count} bands and the project {bands.source_band_count}; without "
            "wavelengths for both, they cannot be matched",
        )
    if not np.isin(bands.band_indices, good_indices).all():
        raise CubeFileError(
            CubeFault.BAD_BANDS,
            "it marks bands as bad that the project uses, and lacks wavelengths",
        )
    return Resampling(lower_indices=bands.band_indices)


def build_resampling(source: RawCube, bands: Bands) -> Resampling:
    """Map the bands of `source` onto the project's `bands`, or raise `CubeFileError`."""
    good_indices = _get_good_band_indices(source)
    if source.wavelengths is None or bands.wavelengths is None:
        return _match_by_index(source, good_indices, bands)
    source_nm = source.wavelengths[good_indices]
    target_nm = np.array(bands.wavelengths)
    if source_nm.shape == target_nm.shape and np.allclose(source_nm, target_nm, rtol=0, atol=0.01):
        return Resampling(lower_indices=good_indices.tolist())
    spacing_nm = (
        np.maximum(np.gradient(target_nm), np.median(np.diff(target_nm)))
        if len(target_nm) > 1
        else np.ones(1)
    )
    if (
        source_nm[0] > target_nm[0] + spacing_nm[0]
        or source_nm[-1] < target_nm[-1] - spacing_nm[-1]
    ):
        raise CubeFileError(
            CubeFault.BAND_RANGE,
            f"its bands ({source_nm[0]:g} to {source_nm[-1]:g} nm) do not cover the project's "
            f"({target_nm[0]:g} to {target_nm[-1]:g} nm)",
        )
    positions = np.interp(target_nm, source_nm, np.arange(len(source_nm)))
    lower, upper = np.floor(positions).astype(int), np.ceil(positions).astype(int)
    is_gap = source_nm[upper] - source_nm[lower] > _MAX_INTERPOLATION_GAP * spacing_nm
    if is_gap.any():
        index = int(is_gap.argmax())
        raise CubeFileError(
            CubeFault.BAND_GAP,
            f"it lacks the project's bands between {source_nm[lower[index]]:g} and "
            f"{source_nm[upper[index]]:g} nm",
        )
    return Resampling(
        lower_indices=good_indices[lower].tolist(),
        upper_indices=good_indices[upper].tolist(),
        upper_weights=(positions - lower).tolist(),
    )
