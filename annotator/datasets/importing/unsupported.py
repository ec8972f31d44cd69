"""Recognise formats that hold photos or labels but are not read, to refuse them by name."""

from pathlib import Path

from annotator.formats import tivita
from annotator.formats.registry import list_conventions

_UNSUPPORTED_IMAGE_SUFFIXES = {
    ".gif",
    ".avif",
    ".jxl",
    ".dng",
    ".cr2",
    ".cr3",
    ".nef",
    ".arw",
    ".raf",
}
_ARCHIVE_SUFFIXES = {".zip", ".7z", ".rar", ".tar", ".tgz", ".gz", ".bz2", ".xz"}
_UNSUPPORTED_LABEL_FORMATS = {
    ".nii": "NIfTI",
    ".nrrd": "NRRD",
    ".mha": "MetaImage",
    ".geojson": "GeoJSON",
    ".roi": "ImageJ ROI",
}
_CONVERSION_ADVICE = "convert them to PNG masks named like their photos, or to COCO"


def get_unsupported_image_reason(path: Path) -> str | None:
    """Return why the photos in `path` cannot be read, judging by its name, or None."""
    suffix = path.suffix.lower()
    if suffix in _UNSUPPORTED_IMAGE_SUFFIXES:
        return "this format is not read; save it as JPEG or PNG"
    if suffix == ".hdr" or tivita.is_cube_file(path):
        return "cubes need a project of their own: init --preset pig-skin"
    if suffix in _ARCHIVE_SUFFIXES and not _get_label_format(path):
        return f"{suffix[1:]} archives are not read; unpack it, and import the directory"
    reasons = (conventions.get_unsupported_image_reason(path) for conventions in list_conventions())
    return next(filter(None, reasons), None)


def get_unsupported_label_reason(path: Path) -> str | None:
    """Return why the labels in `path` cannot be read, or None if it is not known to hold any."""
    if label_format := _get_label_format(path):
        return f"{label_format} labels are not read; {_CONVERSION_ADVICE}"
    reasons = (conventions.get_unsupported_label_reason(path) for conventions in list_conventions())
    return next(filter(None, reasons), None)


def _get_label_format(path: Path) -> str | None:
    return _UNSUPPORTED_LABEL_FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix)
