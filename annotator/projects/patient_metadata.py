"""Normalize patient ids, and read the patients table's other columns from `Image.details`."""

import re
import unicodedata
from collections.abc import Sequence

from sqlalchemy import Row

from annotator.storage.models import Image

MISSING_VALUES = {"", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none", "unknown"}


def normalize_patient_id(patient: str) -> str:
    """Return a key that ignores case, whitespace and leading zeros, which spreadsheets drop."""
    folded = "".join(unicodedata.normalize("NFC", patient).casefold().split())
    return re.sub(r"(?<!\d)0+(?=\d)", "", folded)


def normalize_column_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def list_columns(images: Sequence[Image | Row]) -> dict[str, str]:
    """Return each column's first spelling, by its normalized name."""
    return {
        normalize_column_name(name): name for image in reversed(images) for name in image.details
    }


def get_column_values(images: Sequence[Image | Row], key: str) -> dict[int, str]:
    """Return the non-missing values of the column with the normalized name `key`, by image id."""
    return {
        image.id: value
        for image in images
        for name, value in image.details.items()
        if normalize_column_name(name) == key and value.casefold() not in MISSING_VALUES
    }
