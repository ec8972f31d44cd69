"""ENVI: a text header beside a file of raw values.

The header is read here, as the `spectral` package refuses real ones without a byte order, with a
byte-order mark, or with a µ in a Windows code page.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from annotator.formats.errors import MalformedFileError, UnsupportedFeatureError
from annotator.formats.raw_cube import RawCube, check_shape, convert_to_nanometres
from annotator.imaging.masks import get_class_colour
from annotator.utils.errors import FileFormatError, LimitExceededError, UserError
from learner.core.types import ClassMap

DATA_SUFFIXES = (
    "",
    ".raw",
    ".img",
    ".dat",
    ".bin",
    ".bil",
    ".bip",
    ".bsq",
    ".cube",
    ".spec",
    ".float",
    ".hyspex",
    ".sli",
)
# Files that share a header's stem and have a format of their own.
NON_DATA_SUFFIXES = {
    *(".hdr", ".npy", ".npz", ".mat", ".tif", ".tiff", ".png", ".bmp", ".jpg", ".jpeg"),
    *(".txt", ".log", ".xml", ".json", ".csv", ".xlsx", ".pdf", ".sta", ".enp", ".zip", ".gz"),
}
PROVENANCE_KEY = "annotator provenance"
_DTYPES = {1: "u1", 2: "i2", 3: "i4", 4: "f4", 5: "f8", 12: "u2", 13: "u4", 14: "i8", 15: "u8"}
_AXES_BY_INTERLEAVE = {"bsq": "bls", "bil": "lbs", "bip": "lsb"}
_EXPOSURE_KEYS = ("tint", "shutter", "exposure", "exposure time", "integration time")
_PLAIN_NUMBER = re.compile(r"\d+(\.\d*)?")
_MAX_HEADER_BYTES = 4 << 20
_COMMENT = re.compile(r"^[ \t]*;.*", re.MULTILINE)
_ENTRY = re.compile(r"^([^=\n{}]{1,100})=[ \t]*(?:\n?[ \t]*\{([^}]*)\}?|(.*))", re.MULTILINE)


def read_header(path: Path) -> dict[str, str]:
    if path.stat().st_size > _MAX_HEADER_BYTES:
        raise LimitExceededError("bytes", _MAX_HEADER_BYTES, "it is too large to be an ENVI header")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if not text.lstrip().upper().startswith("ENVI"):
        raise MalformedFileError(
            "ENVI", "it is not an ENVI header, which begins with the word ENVI"
        )
    entries = _ENTRY.findall(_COMMENT.sub("", text))
    return {
        " ".join(key.lower().split()): (list_value or scalar_value).strip()
        for key, list_value, scalar_value in entries
    }


def _parse_numbers(header: dict[str, str], key: str, expected_count: int) -> np.ndarray | None:
    if not header.get(key):
        return None
    try:
        numbers = np.array(header[key].replace(",", " ").split(), float)
    except ValueError as error:
        raise MalformedFileError(
            "ENVI", f"its header's '{key}' is not a number, or a list of them"
        ) from error
    if len(numbers) != expected_count:
        raise MalformedFileError(
            "ENVI", f"its header's '{key}' has {len(numbers)} values, not {expected_count}"
        )
    return numbers


def _parse_number(header: dict[str, str], key: str) -> float | None:
    parsed = _parse_numbers(header, key, 1)
    return None if parsed is None else float(parsed[0])


def _parse_integer(header: dict[str, str], key: str, default: int | None = None) -> int:
    number = default if (parsed := _parse_number(header, key)) is None else parsed
    if number is None or not (0 <= number < 2**62 and number == int(number)):
        raise MalformedFileError("ENVI", f"its header lacks a whole number for '{key}'")
    return int(number)


@dataclass(frozen=True)
class _Layout:
    """The layout of a data file, as its header states it."""

    shape: tuple[int, ...]  # in the file's order of axes
    axes: str  # l, s and b, for lines, samples and bands
    dtype: np.dtype
    offset: int

    @property
    def file_size(self) -> int:
        return self.offset + self.dtype.itemsize * math.prod(self.shape)

    def matches_size(self, path: Path) -> bool:
        """Return whether the size of the file `path` matches this layout.

        Allow a trailer that is too short to be a further line, sample or band.
        """
        smallest_plane = self.dtype.itemsize * math.prod(self.shape) // max(self.shape)
        return 0 <= path.stat().st_size - self.file_size < smallest_plane


def _parse_layout(header: dict[str, str]) -> _Layout:
    size = {key[0]: _parse_integer(header, key) for key in ("lines", "samples", "bands")}
    check_shape(*size.values())
    data_type = _parse_integer(header, "data type")
    byte_order = _parse_integer(header, "byte order", 0)
    axes = _AXES_BY_INTERLEAVE.get(
        header.get("interleave", "bsq" if size["b"] == 1 else "").lower()
    )
    if data_type not in _DTYPES or byte_order > 1 or axes is None:
        raise MalformedFileError(
            "ENVI", "its header needs a real data type, a byte order of 0 or 1, and bsq, bil or bip"
        )
    dtype = np.dtype("<>"[byte_order] + _DTYPES[data_type])
    offset = _parse_integer(header, "header offset", 0)
    return _Layout(tuple(size[axis] for axis in axes), axes, dtype, offset)


def _select_data_file(header_path: Path, layout: _Layout | None) -> Path | None:
    """Choose among the files with the header's stem: by size, then by a conventional suffix."""
    stem = header_path.stem.casefold()
    siblings = {path.name.casefold(): path for path in header_path.parent.iterdir()}
    conventional_paths = [
        siblings[stem + suffix] for suffix in DATA_SUFFIXES if stem + suffix in siblings
    ]
    other_paths = [
        path
        for name, path in sorted(siblings.items())
        if name.rpartition(".")[0] == stem
        and path.suffix.lower() not in {*DATA_SUFFIXES, *NON_DATA_SUFFIXES}
        and f"{name}.hdr" not in siblings
    ]
    conventional_paths, other_paths = (
        [*filter(Path.is_file, paths)] for paths in (conventional_paths, other_paths)
    )
    matching_paths = [
        path for path in [*conventional_paths, *other_paths] if layout and layout.matches_size(path)
    ]
    if len(matching_paths) > 1 and matching_paths[0] in other_paths:
        raise FileFormatError(
            f"{' and '.join(path.name for path in matching_paths)} both have the size that it "
            f"states; rename its data file to {header_path.stem}.raw"
        )
    return next(iter(matching_paths or conventional_paths or other_paths), None)


def find_data_file(header_path: Path) -> Path | None:
    """Return the header's data file. `read_cube` reports the faults of an invalid header."""
    try:
        return _select_data_file(header_path, _parse_layout(read_header(header_path)))
    except UserError, OSError:
        return _select_data_file(header_path, None)


def read_cube(path: Path) -> RawCube:
    header = read_header(path)
    if "library" in header.get("file type", "").lower():
        raise UnsupportedFeatureError("spectral library", "it is a spectral library, not a cube")
    layout = _parse_layout(header)
    if (data_path := _select_data_file(path, layout)) is None:
        raise FileFormatError(f"there is no data file beside it, such as {path.stem}.raw")
    expected_size = layout.file_size
    actual_size = data_path.stat().st_size
    if not layout.matches_size(data_path):
        raise MalformedFileError(
            "ENVI",
            f"{data_path.name} is {'shorter' if actual_size < expected_size else 'longer'} than "
            f"its header says: {actual_size} bytes, not {expected_size}; check its lines, "
            "samples, bands and data type",
        )
    notes = []
    band_count = layout.shape[layout.axes.index("b")]
    if actual_size > expected_size:
        notes.append(
            f"the last {actual_size - expected_size} bytes of {data_path.name} were not read"
        )
    if "byte order" not in header and layout.dtype.itemsize > 1:
        notes.append("its header gives no byte order; it was read as little-endian")
    mapped_values = np.memmap(data_path, layout.dtype, "r", layout.offset, layout.shape)
    wavelengths = _parse_numbers(header, "wavelength", band_count)
    good_band_flags = _parse_numbers(header, "bbl", band_count)
    unit = header.get("wavelength units", "").lower()
    return RawCube(
        values=np.asarray(mapped_values).transpose([layout.axes.index(axis) for axis in "lsb"]),
        wavelengths=None if wavelengths is None else convert_to_nanometres(wavelengths, unit),
        bad_bands=None if good_band_flags is None else good_band_flags == 0,
        gains=_parse_numbers(header, "data gain values", band_count),
        offsets=_parse_numbers(header, "data offset values", band_count),
        reflectance_scale=_parse_number(header, "reflectance scale factor"),
        ignore_value=_parse_number(header, "data ignore value"),
        saturation_value=_parse_number(header, "ceiling"),
        exposure=next(
            (
                float(header[key])
                for key in _EXPOSURE_KEYS
                if _PLAIN_NUMBER.fullmatch(header.get(key, ""))
            ),
            None,
        ),
        description=header.get("description", ""),
        class_names=[name.strip() for name in header.get("class names", "").split(",") if name],
        notes=notes,
    )


def encode_classification(
    mask: ClassMap, classes: Sequence[str], description: str, provenance: str
) -> tuple[bytes, bytes]:
    """Return the header and data of `mask`. `provenance` must be one line without braces."""
    names = [re.sub("[{},]", " ", name) for name in ("unclassified", *classes)]
    colours = [value for class_id in range(len(names)) for value in get_class_colour(class_id)]
    entries = {
        "description": "{" + re.sub("[{}]", " ", description) + "}",
        "samples": mask.shape[1],
        "lines": mask.shape[0],
        "bands": 1,
        "header offset": 0,
        "file type": "ENVI Classification",
        "data type": 1,
        "interleave": "bsq",
        "byte order": 0,
        "classes": len(names),
        "class names": "{" + ", ".join(names) + "}",
        "class lookup": "{" + ", ".join(map(str, colours)) + "}",
        PROVENANCE_KEY: provenance,
    }
    return _encode_header(entries), mask.tobytes()


def encode_cube(
    values: np.ndarray, wavelengths: np.ndarray, description: str
) -> tuple[bytes, bytes]:
    """Return the header and 16-bit BIL data of `values`, shape (lines, samples, bands)."""
    entries = {
        "description": "{" + description + "}",
        **dict(zip(("lines", "samples", "bands"), values.shape, strict=True)),
        "data type": 12,
        "interleave": "bil",
        "byte order": 0,
        "wavelength units": "nm",
        "wavelength": "{" + ", ".join(f"{wavelength:.3f}" for wavelength in wavelengths) + "}",
    }
    return _encode_header(entries), values.astype("<u2").transpose(0, 2, 1).tobytes()


def _encode_header(entries: dict[str, object]) -> bytes:
    return "\n".join(["ENVI", *(f"{key} = {value}" for key, value in entries.items()), ""]).encode()
