"""A cube's map as a palette PNG and an ENVI classification, each with its provenance inside."""

import re
from pathlib import Path
from urllib.parse import quote, unquote

from pydantic import ValidationError

from annotator.formats import envi
from annotator.formats.prediction_index import read_prediction_index
from annotator.formats.provenance import (
    Provenance,
    ReviewStatus,
    compute_fingerprint,
    embed_in_png,
    read_from_png,
)
from annotator.imaging.masks import encode_mask_file
from annotator.spectral.diagnostics import CubeFault, CubeFileError
from annotator.storage.blob_store import hash_bytes
from annotator.storage.models import Origin, Project
from learner.core.types import ClassMap

_MODEL_STAMP = "Made with a model: "  # stored text: the first release's only provenance
_MODEL_STAMP_PATTERN = re.compile(f"{_MODEL_STAMP}([0-9a-f]{{64}})".encode())


def encode_map_files(
    project: Project,
    mask: ClassMap,
    status: ReviewStatus,
    model_sha256: str | None = None,
) -> dict[str, bytes]:
    """Return the files' contents by suffix."""
    return _encode_map(project.classes, project.name, mask, status, model_sha256)


def encode_predicted_map(classes: list[str], mask: ClassMap, model_sha256: str) -> dict[str, bytes]:
    return _encode_map(classes, "", mask, ReviewStatus.UNREVIEWED, model_sha256)


def _encode_map(
    classes: list[str], title: str, mask: ClassMap, status: ReviewStatus, model_sha256: str | None
) -> dict[str, bytes]:
    is_human_made = status == ReviewStatus.PERSON
    provenance = Provenance(
        status=status,
        origin=Origin.DRAWN if is_human_made else Origin.MODEL,
        classes=classes,
        fingerprint=compute_fingerprint(mask),
        model_sha256=model_sha256,
    )
    stamp = "" if is_human_made else _MODEL_STAMP + hash_bytes(mask.tobytes())
    # Percent-encoded, as braces delimit lists in an ENVI header.
    header_value = quote(provenance.model_dump_json(), safe='":,[]')
    header, data = envi.encode_classification(mask, classes, stamp or title, header_value)
    png = embed_in_png(encode_mask_file(mask, max(len(classes), 2), stamp), provenance)
    return {".png": png, ".hdr": header, ".img": data}


def read_provenance(path: Path) -> Provenance | None:
    """Return the provenance in a PNG or an ENVI header, or None if the file has none."""
    if path.suffix.lower() == ".png":
        # An editor may drop the provenance; `predict` keeps a copy in its output directory.
        provenance_by_stem = {
            entry.stem: entry.provenance for entry in read_prediction_index(path.parent)
        }
        return read_from_png(path.read_bytes()) or provenance_by_stem.get(path.stem)
    text = (
        envi.read_header(path).get(envi.PROVENANCE_KEY) if path.suffix.lower() == ".hdr" else None
    )
    try:
        return Provenance.model_validate_json(unquote(text)) if text else None
    except ValidationError as error:
        raise CubeFileError(
            CubeFault.DAMAGED_PROVENANCE, f"its '{envi.PROVENANCE_KEY}' is damaged; export it again"
        ) from error


def read_model_stamp(path: Path) -> str | None:
    """Return the hash of the values as written, if a PNG or header says that a model made them."""
    if path.suffix.lower() not in (".png", ".hdr"):
        return None
    match = _MODEL_STAMP_PATTERN.search(path.read_bytes())
    return match[1].decode() if match else None
