"""Convert raw values to reflectance, with white and dark references or a white plate."""

from collections.abc import Mapping, Sequence

import numpy as np

from annotator.datasets.importing.options import ImportOptions
from annotator.formats.raw_cube import RawCube
from annotator.spectral.bands import Bands, build_resampling
from annotator.spectral.cube import Cube, CubeInfo, StoredArray, iterate_strips
from annotator.spectral.diagnostics import CubeFault, CubeFileError
from annotator.storage.models import Image, Split
from learner.ops.mask_editing import Box, box_to_slices

_MIN_PEAK_REFLECTANCE = 0.02  # floating-point values that peak in this range are reflectance
_MAX_REFLECTANCE = 2.0
_MIN_LIT_FRACTION = 0.7  # of a white reference's values, which must exceed the dark level
_MAX_SATURATED_FRACTION = 0.005  # of a white reference's values
_EXPOSURE_TOLERANCE = 0.01  # relative
_SAMPLED_LINE_COUNT = 8  # of a reference, for the checks above
_MIN_PLATE_PIXELS = 4
_SENSOR_MAXIMA = {2**bits - offset for bits in (10, 12, 14, 16) for offset in (1, 2)} | {
    65520,
    65472,
}


def _infer_saturation_value(source: RawCube) -> float | None:
    """A sensor may have fewer bits than its file, which shows if the maximum is a sensor's."""
    values = source.values
    if source.saturation_value or values.dtype.kind == "f":
        return source.saturation_value
    maximum = max(int(values[rows].max()) for rows in iterate_strips(values.shape))
    return maximum if maximum in _SENSOR_MAXIMA else np.iinfo(values.dtype).max


def _estimate_peak(source: RawCube) -> float:
    """Return the 99th percentile of the valid values in a sample of lines."""
    sample = source.values[:: len(source.values) // 16 + 1]
    sample = sample[np.isfinite(sample) & (sample != source.ignore_value)]
    return float(np.percentile(sample, 99)) if sample.size else 0


def _infer_reflectance_scale(source: RawCube, white: RawCube | None) -> float | None:
    """Return the value that means a reflectance of 1, or None if the values are not reflectance."""
    if source.gains is not None:
        return source.reflectance_scale
    peak = _estimate_peak(source)
    if peak > _MAX_REFLECTANCE * (source.reflectance_scale or 1):
        return None  # cameras also write a scale factor of 1 for raw counts
    if source.reflectance_scale:
        return source.reflectance_scale
    has_white_in_same_range = white and _estimate_peak(white) <= _MAX_REFLECTANCE
    is_reflectance = source.values.dtype.kind == "f" and peak > _MIN_PEAK_REFLECTANCE
    return 1 if is_reflectance and not has_white_in_same_range else None


def _validate_reference(reference: RawCube, source: RawCube, kind: str) -> None:
    _, width, band_count = source.values.shape
    _, reference_width, reference_band_count = reference.values.shape
    if reference_band_count != band_count or not (
        reference.wavelengths is None
        or source.wavelengths is None
        or np.allclose(reference.wavelengths, source.wavelengths, atol=0.5)
    ):
        raise CubeFileError(
            CubeFault.REFERENCE_MISMATCH, f"its {kind} reference has different bands"
        )
    if reference_width not in (1, width):
        raise CubeFileError(
            CubeFault.REFERENCE_MISMATCH,
            f"its {kind} reference is {reference_width} pixels wide, not {width}",
        )
    if (
        reference.exposure
        and source.exposure
        and abs(reference.exposure / source.exposure - 1) > _EXPOSURE_TOLERANCE
    ):
        raise CubeFileError(
            CubeFault.EXPOSURE_MISMATCH,
            f"its {kind} reference has exposure {reference.exposure:g}, not {source.exposure:g}",
        )
    if kind == "white" and (saturation_value := _infer_saturation_value(reference)):
        is_saturated = reference.values[:_SAMPLED_LINE_COUNT] >= saturation_value
        if is_saturated.mean() > _MAX_SATURATED_FRACTION:
            raise CubeFileError(CubeFault.SATURATED_WHITE, "its white reference is saturated")


def _build_reference_frame(reference: RawCube, source: RawCube, kind: str) -> np.ndarray:
    """Return a reference of the cube's size as it is, and average any other over its lines."""
    _validate_reference(reference, source, kind)
    if reference.values.shape[:2] == source.values.shape[:2]:
        return reference.values
    return reference.values.mean(0, dtype=np.float64, keepdims=True).astype(np.float32)


def _check_white_exceeds_dark(white_minus_dark: np.ndarray, reason: str) -> None:
    if np.mean(white_minus_dark > 0) < _MIN_LIT_FRACTION:
        raise CubeFileError(CubeFault.DARK_WHITE, reason)


def calibrate_source(
    source: RawCube, bands: Bands, references: Mapping[str, RawCube], options: ImportOptions
) -> Cube:
    """Return `source` as a calibrated cube, whose `info.raw` is a placeholder until it is hashed.

    `references` may have the keys "white" and "dark". `options` override the header.
    """
    scale = options.reflectance_scale
    if not (scale or options.white):
        scale = _infer_reflectance_scale(source, references.get("white"))
    has_ignore_value = source.ignore_value is not None and np.isfinite(source.ignore_value)
    info = CubeInfo(
        raw=StoredArray(sha256="", shape=(0, 0, 0), dtype=""),
        resampling=build_resampling(source, bands),
        calibration="as given" if scale else "none",
        ignore_value=source.ignore_value if has_ignore_value else None,
        saturation_value=_infer_saturation_value(source),
        white_reflectance=options.white_reflectance or 1,
        is_simulated="simulated" in source.description.casefold(),
    )
    if scale or source.gains is not None or source.offsets is not None:
        band_count = source.values.shape[2]
        gains = np.ones(band_count) if source.gains is None else source.gains
        offsets = np.zeros(band_count) if source.offsets is None else source.offsets
        info.gains = (gains / (scale or 1)).tolist()
        info.offsets = (offsets / (scale or 1)).tolist()
    if scale:
        return Cube(info, source.values)  # any references beside it were already applied
    frames = {
        kind: _build_reference_frame(reference, source, kind)
        for kind, reference in references.items()
    }
    white, dark = frames.get("white"), frames.get("dark")
    if white is not None:
        dark_level = 0 if dark is None else dark[:_SAMPLED_LINE_COUNT]
        _check_white_exceeds_dark(
            white[:_SAMPLED_LINE_COUNT].astype(np.float32) - dark_level,
            "its white reference is no brighter than its dark one",
        )
        info.white = StoredArray.from_values(white)
        info.calibration = "references"
    if dark is not None:
        info.dark = StoredArray.from_values(dark)
    return Cube(info, source.values, white, dark)


def apply_white_plate(cube: Cube, box: Box, reflectance: float) -> Cube:
    """Use the median spectrum in `box` as the white reference. Uneven light is not corrected.

    Args:
        box: The plate's left, top, right and bottom, in pixels.
        reflectance: The plate's reflectance, from 0 to 1.
    """
    info = cube.info
    if info.calibration in ("references", "as given"):
        raise CubeFileError(
            CubeFault.ALREADY_CALIBRATED, "it is calibrated already, and needs no white plate"
        )
    rows, columns = box_to_slices(box, cube.raw.shape)
    step = max(rows.stop - rows.start, columns.stop - columns.start, 0) // 100 + 1
    plate_spectra = cube.raw[rows, columns][::step, ::step].reshape(-1, cube.raw.shape[2])
    if len(plate_spectra) < _MIN_PLATE_PIXELS:
        raise CubeFileError(
            CubeFault.PLATE_TOO_SMALL,
            f"the white plate's box must contain at least {_MIN_PLATE_PIXELS} of its pixels, "
            f"got {len(plate_spectra)}",
        )
    white = np.median(plate_spectra, 0).astype(np.float32)
    if (
        info.saturation_value
        and white[info.resampling.lower_indices].max() >= info.saturation_value
    ):
        raise CubeFileError(
            CubeFault.SATURATED_WHITE, "the white plate is saturated, so it cannot calibrate"
        )
    dark_level = 0 if cube.dark is None else np.median(cube.dark[:_SAMPLED_LINE_COUNT], (0, 1))
    _check_white_exceeds_dark(
        white - dark_level, "the white plate is no brighter than the dark level"
    )
    frame = white[None, None]
    changes = {
        "white": StoredArray.from_values(frame),
        "white_reflectance": reflectance,
        "calibration": "white plate",
    }
    return Cube(info.model_copy(update=changes), cube.raw, frame, cube.dark)


def can_recalibrate(old: CubeInfo, new: CubeInfo, options: ImportOptions) -> bool:
    """A repeated import that only adds labels must not undo the first import's options."""
    adds_dark_reference = new.white and new.white == old.white and new.dark and not old.dark
    return bool(old.calibration == "none" or options.has_calibration_options or adds_dark_reference)


def describe_mixed_calibration(images: Sequence[Image]) -> str | None:
    """Return a warning if the cubes mix raw values and reflectance, else None."""
    active = [image for image in images if image.split != Split.SET_ASIDE]
    raw_names = [
        image.name for image in active if image.cube and image.cube["calibration"] == "none"
    ]
    if 0 < len(raw_names) < len(active):
        return (
            f"Some cubes are reflectance, but these are raw: {', '.join(raw_names[:5])}. No round "
            "will mix them. Import them again with references, mark their white plate, or set "
            "them aside."
        )
    return None
