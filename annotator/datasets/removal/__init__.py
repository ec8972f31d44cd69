"""Redact a region or set a photo aside, which can be undone, or erase a patient, which cannot."""

from annotator.datasets.removal.erasure import (
    ErasureReport,
    SelectionChangedError,
    erase_images,
    purge_deleted_data,
)
from annotator.datasets.removal.exclusion import exclude_image, restore_image
from annotator.datasets.removal.preview import ErasurePreview, preview_erasure
from annotator.datasets.removal.selection import find_photo

__all__ = [
    "ErasurePreview",
    "ErasureReport",
    "SelectionChangedError",
    "erase_images",
    "exclude_image",
    "find_photo",
    "preview_erasure",
    "purge_deleted_data",
    "restore_image",
]
