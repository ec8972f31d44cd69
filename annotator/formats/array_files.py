"""Cubes and label maps in NumPy, MATLAB and TIFF files. Nothing is unpickled."""

import re
import shutil
import uuid
import zipfile
import zlib
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from annotator.formats.errors import MalformedFileError
from annotator.formats.raw_cube import RawCube, check_shape, convert_to_nanometres
from annotator.utils.errors import FileFormatError, LimitExceededError

if TYPE_CHECKING:
    from tifffile import TiffFile

SUFFIXES = (".npy", ".npz", ".mat", ".tif", ".tiff")
_WAVELENGTH_ARRAY_NAME = re.compile(r"wave|^wv?ls?($|_)|lambda|^bands?($|_?cent)", re.IGNORECASE)
_MAX_UNPACKED_BYTES = 64 << 30

Arrays = dict[str, np.ndarray]


def _read_npz(path: Path, scratch_directory: Path) -> Arrays:
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
            raise LimitExceededError(
                "unpacked bytes",
                _MAX_UNPACKED_BYTES,
                f"it unpacks to more than {_MAX_UNPACKED_BYTES >> 30} GB",
            )
        for name in (name for name in archive.namelist() if name.endswith(".npy")):
            with (
                archive.open(name) as member_file,
                (unpacked := scratch_directory / uuid.uuid4().hex).open("wb") as file,
            ):
                shutil.copyfileobj(member_file, file, 1 << 22)
            try:
                arrays[name.removesuffix(".npy")] = np.load(unpacked, mmap_mode="r")
            except ValueError:
                continue  # Python objects, such as a dict of notes
    return arrays


def _read_mat(path: Path, scratch_directory: Path) -> Arrays:
    import h5py
    from scipy.io import loadmat

    if not h5py.is_hdf5(path):
        return {
            name: array for name, array in loadmat(path).items() if isinstance(array, np.ndarray)
        }
    arrays: Arrays = {}
    with h5py.File(path) as file:  # version 7.3, which holds each array's axes in reverse
        for name, dataset in file.items():
            if isinstance(dataset, h5py.Dataset) and dataset.dtype.kind in "uif" and dataset.ndim:
                unpacked = np.memmap(
                    scratch_directory / uuid.uuid4().hex, dataset.dtype, "w+", shape=dataset.shape
                )
                dataset.read_direct(unpacked)
                arrays[name] = unpacked.T
    return arrays


def _check_page_chain(file: TiffFile) -> None:
    """Raise for a truncated file, of which tifffile would silently return the first pages."""
    page_count = len(file.pages)
    handle = file.filehandle
    handle.seek(file.pages.next_page_offset or 0)
    if handle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
        raise MalformedFileError(
            "TIFF", f"it is truncated or damaged after page {page_count}; copy it again"
        )


def _read_tiff(path: Path, scratch_directory: Path) -> tuple[np.ndarray, bool]:
    """Return the file's values, and whether the bands are the last axis."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        _check_page_chain(file)
        if len(file.series) > 1:  # written page by page
            if len({(page.shape, page.dtype) for page in file.pages}) > 1:
                raise FileFormatError(
                    f"its {len(file.pages)} pages differ in size or bit depth, so they are not "
                    "bands; save it again with only the bands"
                )
            return file.asarray(
                key=range(len(file.pages)), out=f"memmap:{scratch_directory}"
            ), False
        if len(file.pages) == 1 and file.pages.first.photometric in (2, 6):
            raise FileFormatError("it is a colour photo, not a cube")
        return file.asarray(out=f"memmap:{scratch_directory}"), file.series[0].axes.endswith("S")


def _read_arrays(path: Path, scratch_directory: Path) -> tuple[Arrays, bool | None]:
    """Return the numeric arrays by name, and whether bands are first, if the format states it."""
    from scipy.io.matlab import MatReadError

    bands_first = None
    suffix = path.suffix.lower()
    try:
        if suffix == ".npy":
            arrays = {"": np.load(path, mmap_mode="r")}
        elif suffix in (".npz", ".mat"):
            arrays = (_read_npz if suffix == ".npz" else _read_mat)(path, scratch_directory)
        else:
            values, bands_last = _read_tiff(path, scratch_directory)
            arrays = {"": values}
            bands_first = not bands_last
    except (
        OSError,
        ValueError,
        EOFError,
        IndexError,
        RuntimeError,
        MatReadError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise MalformedFileError(
            "array", f"it is damaged, or holds no plain array of numbers ({error})"
        ) from error
    return {
        name: np.asarray(array) for name, array in arrays.items() if array.dtype.kind in "uifb"
    }, bands_first


def _get_single_array(arrays: Arrays, dimension_count: int, content_name: str) -> np.ndarray:
    names = [
        name
        for name, array in arrays.items()
        if array.ndim == dimension_count and (dimension_count == 3 or min(array.shape) > 1)
    ]
    if len(names) > 1:
        raise FileFormatError(
            f"it holds several arrays that could be the {content_name}: {', '.join(names)}"
        )
    if not names:
        shapes = ", ".join(str(array.shape) for array in arrays.values()) or "none"
        raise FileFormatError(
            f"it holds no array of real numbers in {dimension_count} dimensions (found: {shapes}), "
            f"so it is not a {content_name}"
        )
    return arrays[names[0]]


def read_cube(
    path: Path, scratch_directory: Path, band_count: int | None, bands_first: bool | None
) -> RawCube:
    """Read the only three-dimensional array in `path`.

    Args:
        scratch_directory: Compressed arrays are unpacked there.
        band_count: The expected number of bands, if any. It helps to identify the band axis.
        bands_first: Whether the bands are the first axis. None infers it.
    """
    arrays, format_bands_first = _read_arrays(path, scratch_directory)
    values = _get_single_array(arrays, 3, "cube")
    wavelengths = _find_wavelengths(arrays, values.shape)
    if wavelengths is not None:
        band_count = len(wavelengths)
    if bands_first is None:
        bands_first = format_bands_first
    notes: list[str] = []
    if bands_first is None:
        bands_first, notes = _infer_bands_first(values.shape, band_count)
    if unread := [f"{name} {array.shape}" for name, array in arrays.items() if array.ndim > 3]:
        notes.append(f"these arrays in it were not read: {', '.join(unread)}")
    values = np.moveaxis(values, 0, -1) if bands_first else values
    check_shape(*values.shape)
    if wavelengths is None:
        return RawCube(values, notes=notes)
    if len(wavelengths) != values.shape[2]:
        raise FileFormatError(
            f"it lists {len(wavelengths)} wavelengths for {values.shape[2]} bands"
        )
    return RawCube(values, convert_to_nanometres(wavelengths.astype(float)), notes=notes)


def _find_wavelengths(arrays: Arrays, cube_shape: tuple[int, ...]) -> np.ndarray | None:
    """Return the vector that is named like wavelengths and is as long as an axis of the cube."""
    vectors = [
        array.ravel()
        for name, array in arrays.items()
        if _WAVELENGTH_ARRAY_NAME.search(name) and array.size == max(array.shape or [0])
    ]
    wavelengths = next((vector for vector in vectors if len(vector) in cube_shape), None)
    if vectors and wavelengths is None:
        raise FileFormatError(
            f"it lists {len(vectors[0])} wavelengths for an array of {cube_shape}"
        )
    return wavelengths


def _infer_bands_first(shape: tuple[int, ...], band_count: int | None) -> tuple[bool, list[str]]:
    """Return whether the bands are the first axis, with a note if that is a guess."""
    first_length, middle_length, last_length = shape
    if first_length != last_length and band_count in (first_length, last_length):
        return band_count == first_length, []
    bands_first = middle_length == last_length != first_length
    position, option = ("first", "--bands-last") if bands_first else ("last", "--bands-first")
    note = f"of its axes {shape}, the {position} was taken for the bands; else use {option}"
    return bands_first, [note]


def read_map(path: Path, scratch_directory: Path) -> np.ndarray:
    return _get_single_array(_read_arrays(path, scratch_directory)[0], 2, "label map")
