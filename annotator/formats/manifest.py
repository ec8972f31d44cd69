"""The manifest of an export: its files, and where each label came from."""

import datetime as dt
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, TypeAdapter

from annotator.formats.errors import MalformedFileError
from annotator.formats.json_file import read_json, validate_json
from annotator.formats.provenance import ReviewStatus, Sha256
from annotator.storage.models import MODEL_ORIGINS, Origin, Split
from annotator.utils.errors import UserError

MANIFEST_FILENAME = "manifest.json"
MANIFEST_FORMAT: Literal["annotator-export"] = "annotator-export"


class LabelEntry(BaseModel):
    file: str
    origin: Origin
    how: Literal["imported", "accepted"]
    tools: list[str] = []  # the editing tools that made or corrected it
    by: list[str]
    at: datetime | None  # None in a published export
    model_round: int | None  # the round whose model proposed it
    criteria_version: int | None = None  # under which it was accepted; None: not recorded
    # These repeat the record inside `file`, which some tools drop. Older manifests lack them.
    status: ReviewStatus | None = None
    fingerprint: Sha256 | None = None
    model_sha256: Sha256 | None = None
    mask_sha256: Sha256 | None = None

    def get_status(self) -> ReviewStatus:
        if self.how == "accepted" and self.origin in MODEL_ORIGINS:
            return ReviewStatus.ACCEPTED
        return ReviewStatus.UNREVIEWED if self.origin == Origin.MODEL else ReviewStatus.PERSON


class PartialLabelEntry(BaseModel):
    """A label from before a class was added or split. It is not a mask of `Manifest.classes`."""

    file: str  # a PNG
    classes: list[str]  # the names of its numbers 1, 2, …
    candidates: list[list[int]]  # for each of its numbers from 0: the current ones that it may be


class PhotoEntry(BaseModel):
    file: str
    original_name: str | None  # these two are not published
    original_sha256: str | None  # before its metadata was removed
    split: Split
    cohort: str | None = None  # of a test photo that is held for external validation
    patient: str | None
    other_patients: list[str] = []  # the patients of its duplicates, who share its split
    details: dict[str, str]
    redacted: list[tuple[int, int, int, int]] = []  # blacked out: left, top, right, bottom
    label: LabelEntry | None
    partial_label: PartialLabelEntry | None = None  # only without `label`


class ClassEntry(BaseModel):
    number: int
    name: str
    colour: str  # in the mask files


class Author(BaseModel, frozen=True):
    """A person, or with `name` an organization. The fields are those of CITATION.cff."""

    family_names: str | None = None
    given_names: str | None = None
    name: str | None = None
    affiliation: str | None = None
    orcid: str | None = None  # as a URL


class ReleaseInfo(BaseModel):
    title: str
    version: str | None = None
    date: dt.date | None = None  # of a numbered version's first export
    licence: str | None = None  # an SPDX identifier or a URL
    authors: list[Author] = []
    ethics: str | None = None
    doi: str | None = None


class Manifest(BaseModel):
    format: Literal["annotator-export"]
    version: Literal[1] = 1
    layout: str
    project: str
    source: str  # the project's pseudonym, which distinguishes projects with equal names
    classes: list[ClassEntry]
    criteria: list[str]  # the current ones
    release: ReleaseInfo | None = None  # if it is published
    criteria_versions: dict[int, list[str]] = {}  # those that a label's `criteria_version` names
    photos: list[PhotoEntry] = []
    calibration: dict[str, str] = {}  # of cubes, by name
    files: dict[str, str] = {}  # the SHA-256 of every other file


_MANIFEST_ADAPTER = TypeAdapter(Manifest)


def read_manifest(directory: Path) -> Manifest | None:
    """Return the manifest of our export in `directory`. Another tool's is ignored."""
    path = directory / MANIFEST_FILENAME
    if not path.is_file():
        return None
    try:
        value = read_json(path)
        if isinstance(value, dict) and value.get("format") == MANIFEST_FORMAT:
            return validate_json(_MANIFEST_ADAPTER, value, "manifest JSON")
    except UserError as error:
        raise MalformedFileError(
            "manifest",
            f"{error}. An export's manifest says which masks a model made and which "
            "photos are the test set: restore it, or export again.",
            path,
        ) from error
    return None
