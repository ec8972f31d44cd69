"""The record inside every mask file that we write: who made the mask, and who reviewed it."""

import hashlib
import io
from collections.abc import Iterable, Sequence
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from PIL import Image, PngImagePlugin
from pydantic import BaseModel, Field, ValidationError

from annotator.formats.errors import MalformedFileError
from annotator.imaging import image_io
from annotator.storage.models import Origin
from annotator.utils.errors import UserError
from learner.core.types import ClassMap, Pixels

PROVENANCE_KEY = (
    "annotator_provenance"  # the keyword of the PNG text chunk, and the key in JSON files
)

_OVERLAY_COMMENT = "annotator: outline overlay"
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_HEADER_BYTES = 33  # the signature and the IHDR chunk, whose length is fixed

Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Polygon = tuple[str, Sequence[tuple[float, float]]]  # a label and its vertices


class ReviewStatus(StrEnum):
    PERSON = "person"  # a person made or corrected it
    ACCEPTED = "accepted"  # a model made it, and a verdict accepted it
    UNREVIEWED = "unreviewed"  # a model made it, and no verdict has accepted it


class Provenance(BaseModel, frozen=True):
    """The record. It identifies no photo and no patient."""

    status: ReviewStatus
    origin: Origin
    classes: list[str] = Field(max_length=255)  # the names of the class numbers 1, 2, …
    fingerprint: Sha256 | None  # of the content as written; None where the source recorded none
    model_sha256: Sha256 | None = None
    mask_sha256: Sha256 | None = None  # of the stored mask that an export wrote
    accepted_by: list[str] = []  # empty when published

    def matches(self, mask: ClassMap) -> bool:
        """Return whether `mask`, numbered by `classes`, has the pixels that were written."""
        return self.fingerprint == compute_fingerprint(mask)


def compute_fingerprint(mask: ClassMap) -> str:
    """Hash the class numbers, so that a lossless re-encoding does not count as an edit."""
    height, width = mask.shape
    fingerprint = hashlib.sha256(f"{width}x{height}\n".encode())
    fingerprint.update(np.ascontiguousarray(mask, np.uint8).data)
    return fingerprint.hexdigest()


def compute_polygon_fingerprint(polygons: Iterable[Polygon]) -> str:
    """Hash labels and vertices, which do not depend on how a library fills a polygon."""
    values = [(label, [(float(x), float(y)) for x, y in points]) for label, points in polygons]
    return hashlib.sha256(ascii(values).encode()).hexdigest()


def embed_in_png(content: bytes, provenance: Provenance) -> bytes:
    """Return the PNG `content` with `provenance` in a tEXt chunk after its header."""
    return _insert_text_chunk(
        content, PROVENANCE_KEY, provenance.model_dump_json(ensure_ascii=True)
    )


def encode_overlay(pixels: Pixels, image_format: Literal["PNG", "JPEG"]) -> bytes:
    """Encode a photo with an outline drawn on it, marked so that imports skip it."""
    if image_format == "PNG":
        return _insert_text_chunk(
            image_io.encode_image(pixels, image_format), "Comment", _OVERLAY_COMMENT
        )
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(
        buffer, image_format, quality=95, subsampling=0, comment=_OVERLAY_COMMENT
    )
    return buffer.getvalue()


def is_overlay(path: Path) -> bool:
    """Return whether `encode_overlay` wrote the file, whose comment follows the first header."""
    with suppress(OSError), path.open("rb") as file:  # the import reports unreadable files
        return _OVERLAY_COMMENT.encode() in file.read(128)
    return False


def has_provenance(path: Path) -> bool:
    """Return whether the file `path` contains a record, valid or not."""
    with suppress(UserError):  # the import reports unreadable files
        return PROVENANCE_KEY.encode() in image_io.read_file(path)
    return False


def _insert_text_chunk(content: bytes, keyword: str, text: str) -> bytes:
    chunk = io.BytesIO()
    PngImagePlugin.putchunk(chunk, b"tEXt", f"{keyword}\0{text}".encode("ascii"))
    return content[:_PNG_HEADER_BYTES] + chunk.getvalue() + content[_PNG_HEADER_BYTES:]


def read_from_png(content: bytes) -> Provenance | None:
    """Return the record in `content`, or None for any file that has none."""
    if not content.startswith(_PNG_SIGNATURE) or PROVENANCE_KEY.encode() not in content:
        return None
    with image_io.open_image(content) as image:
        if PROVENANCE_KEY not in image.info:
            image.load()  # an editor may move text chunks behind the pixel data
        text = image.info.get(PROVENANCE_KEY)
    try:
        return None if text is None else Provenance.model_validate_json(text)
    except ValidationError as error:
        raise MalformedFileError(
            "provenance", f"its {PROVENANCE_KEY} record is damaged; export or predict it again"
        ) from error
