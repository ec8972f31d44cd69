"""Read and calibrate a cube's files without storing anything, and describe the result."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from annotator.datasets.importing.diagnostics import Diagnostic
from annotator.datasets.importing.options import ImportOptions
from annotator.formats.raw_cube import RawCube
from annotator.spectral.bands import Bands
from annotator.spectral.calibration import apply_white_plate, calibrate_source
from annotator.spectral.cube import Cube, iterate_strips
from annotator.spectral.diagnostics import CubeFault, CubeFileError, CubeNote
from annotator.spectral.discovery import CubeFiles, read_raw_cube
from annotator.utils.errors import UserError

_MAX_EXACT_FLOAT32 = 2**24


@dataclass(frozen=True)
class StagedCube:
    files: CubeFiles
    source: RawCube
    bands: Bands  # the project's, or those that this cube would set
    cube: Cube  # `cube.info.raw` is a placeholder until the values are hashed


def stage_cube(
    files: CubeFiles, bands: Bands | None, options: ImportOptions, scratch_directory: Path
) -> StagedCube:
    """Read and check a cube and its references.

    `bands` is None for a project's first cube. Compressed arrays are unpacked into
    `scratch_directory`.
    """
    band_count = bands.source_band_count if bands else None
    source = read_raw_cube(files.file.path, scratch_directory, band_count, options.bands_first)
    if source.class_names:
        raise CubeFileError(
            CubeFault.NOT_A_CUBE, "it is a label map, not a cube; pass it with --masks"
        )
    references = {}
    for kind, file in files.references.items():
        try:
            references[kind] = read_raw_cube(
                file.path, scratch_directory, source.values.shape[2], options.bands_first
            )
        except UserError as error:
            reason = f"its {kind} reference {file.path.name} cannot be used: {error}"
            raise CubeFileError(CubeFault.UNUSABLE_REFERENCE, reason) from error
    bands = bands or Bands.from_source(source)
    cube = calibrate_source(source, bands, references, options)
    if options.white_plate:
        cube = apply_white_plate(cube, options.white_plate, cube.info.white_reflectance)
    return StagedCube(files, source, bands, cube)


def list_unlit_band_notes(staged: StagedCube) -> list[Diagnostic]:
    """Name the bands in which white does not exceed dark, at every pixel or at some."""
    cube = staged.cube
    if cube.white is None:
        return []
    is_unlit_anywhere = np.zeros(cube.raw.shape[2], bool)
    for rows in iterate_strips(cube.raw.shape):
        is_unlit = cube.find_unlit_values(rows, slice(None))
        is_unlit_anywhere |= is_unlit.reshape(-1, is_unlit.shape[-1]).any(0)
    is_partly_unlit = cube.info.resampling.resample_flags(is_unlit_anywhere) & ~cube.unlit_bands
    return [
        Diagnostic(
            staged.files.file.name,
            f"white is at or below dark {extent} {ranges}; those values count as not measured",
            CubeNote.UNLIT_BANDS,
        )
        for extent, selected in [("in", cube.unlit_bands), ("at some pixels in", is_partly_unlit)]
        if (ranges := staged.bands.format_ranges(selected))
    ]


def _exceeds_float32(values: np.ndarray) -> bool:
    is_wide_integer = values.dtype.kind in "ui" and values.dtype.itemsize > 2
    return is_wide_integer and any(
        np.abs(values[rows]).max() > _MAX_EXACT_FLOAT32 for rows in iterate_strips(values.shape)
    )


def list_staging_notes(staged: StagedCube) -> list[Diagnostic]:
    """Return what was assumed, dropped or flagged while the cube was read."""
    source, bands, info = staged.source, staged.bands, staged.cube.info
    file_count = source.values.shape[2]
    project_count = len(bands.band_indices)
    is_resampled = bool(info.resampling.upper_indices)
    conditional_notes = [
        (
            is_resampled,
            CubeNote.RESAMPLED,
            f"its {file_count} bands were resampled to the project's {project_count}",
        ),
        (
            file_count > project_count and not is_resampled,
            CubeNote.BAD_BANDS_DROPPED,
            f"{file_count - project_count} bad bands are left out",
        ),
        (
            _exceeds_float32(source.values),
            CubeNote.PRECISION_LOSS,
            "its values have over 24 bits; they are stored whole, but used and exported as float32",
        ),
        (
            info.calibration == "as given" and not source.reflectance_scale,
            CubeNote.ASSUMED_REFLECTANCE,
            "its values are assumed to be reflectance",
        ),
        (
            info.white and not info.dark,
            CubeNote.NO_DARK_REFERENCE,
            "it has no dark reference, so dim parts will read too high",
        ),
        (
            bands.wavelengths and source.wavelengths is None,
            CubeNote.BANDS_MATCHED_BY_INDEX,
            "it has no wavelengths, so its bands are matched by index",
        ),
        (
            info.calibration == "none",
            CubeNote.NO_WHITE_REFERENCE,
            "it has no white reference, so its values stay raw",
        ),
        (
            info.saturated_count,
            CubeNote.SATURATED_PIXELS,
            f"{info.saturated_count} saturated pixels are flagged and not used",
        ),
        (info.no_data_count, CubeNote.NO_DATA_PIXELS, f"{info.no_data_count} pixels hold no data"),
    ]
    name = staged.files.file.name
    return [
        *(Diagnostic(name, reason, CubeNote.READER_NOTE) for reason in source.notes),
        *list_unlit_band_notes(staged),
        *(Diagnostic(name, reason, code) for applies, code, reason in conditional_notes if applies),
    ]
