"""The `_SpecCube.dat` files of Diaspective Vision's TIVITA cameras, read only.

The vendor does not document them. The layout is that of DKFZ's reader in the `htc` package.
"""

from pathlib import Path

import numpy as np

from annotator.formats.errors import MalformedFileError
from annotator.formats.raw_cube import RawCube, check_shape

CUBE_SUFFIX = "_speccube.dat"  # in lower case
_HEADER_BYTES = 12  # width, height and band count, as big-endian int32
_VALUE_TYPE = np.dtype(">f4")
_WAVELENGTHS_NM = np.arange(500.0, 1000.0, 5)  # nominal; the file lists none


def is_cube_file(path: Path) -> bool:
    return path.name.lower().endswith(CUBE_SUFFIX)


def read_cube(path: Path) -> RawCube:
    """Map the cube, which the camera has calibrated to reflectance."""
    file_size = path.stat().st_size
    if file_size < _HEADER_BYTES:
        raise MalformedFileError("TIVITA", "it is too short for a TIVITA header; copy it again")
    width, height, band_count = np.fromfile(path, ">i4", 3).tolist()
    expected_size = _HEADER_BYTES + width * height * band_count * _VALUE_TYPE.itemsize
    if file_size != expected_size:
        raise MalformedFileError(
            "TIVITA",
            f"it has {file_size} bytes, but its TIVITA header of {width}×{height} pixels and "
            f"{band_count} bands requires {expected_size}; copy it again",
        )
    check_shape(height, width, band_count)
    columns = np.memmap(path, _VALUE_TYPE, "r", _HEADER_BYTES, (width, height, band_count))
    values = np.asarray(columns).transpose(1, 0, 2)[::-1]  # each column is stored bottom-up
    if band_count != len(_WAVELENGTHS_NM):
        note = f"it has {band_count} bands, not TIVITA's 100, so their wavelengths are unknown"
        return RawCube(values, reflectance_scale=1, notes=[note])
    return RawCube(values, _WAVELENGTHS_NM.copy(), reflectance_scale=1)
