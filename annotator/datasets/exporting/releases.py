"""Record the numbered versions of a published data set. A number always means the same content."""

import re
from collections.abc import Callable, Sequence
from datetime import date
from itertools import takewhile
from typing import NoReturn

from sqlalchemy import select
from sqlalchemy.orm import Session

from annotator.datasets.exporting.options import ExportOptions
from annotator.datasets.exporting.release_changes import (
    PhotoState,
    ReleaseRecord,
    compare_releases,
)
from annotator.formats import citation
from annotator.formats.manifest import ReleaseInfo
from annotator.projects import pseudonyms, tombstones
from annotator.projects.audit_events import record_event
from annotator.projects.redaction import Redactor
from annotator.projects.users import get_or_create_user
from annotator.storage.home import Home
from annotator.storage.models import EventType, Image, Label, Project, Release, Split
from annotator.utils.errors import ConflictError, InvalidValueError

MAX_FIELD_LENGTH, MAX_ETHICS_LENGTH, MAX_AUTHOR_TEXTS = 1000, 10_000, 200
_VERSION = re.compile(r"v?(\d{1,9}(?:\.\d{1,9}){0,3})(-?[a-z\d][a-z\d.-]{0,30})?", re.I | re.ASCII)


class VersionConflictError(ConflictError):
    """The numbered `version` exists, and would change."""

    def __init__(self, version: str, message: str) -> None:
        super().__init__("version", message)
        self.version = version


def normalize_version(version: str) -> str:
    """Return one spelling for `v1`, `1.0` and `1.0.0`."""
    if not (match := _VERSION.fullmatch(version)):
        raise InvalidValueError(
            "version", f"version must be a number such as 2, 1.1 or 1.0.0-rc1, got {version!r}."
        )
    numbers = ".".join(str(int(number)) for number in match[1].split("."))
    return re.sub(r"(\.0)+$", "", numbers) + (match[2] or "").lower()


def _clean_text(parameter: str, text: str | None, max_length: int = MAX_FIELD_LENGTH) -> str | None:
    """Return `text` with single spaces, or None if it is blank."""
    text = " ".join((text or "").split())
    if len(text) > max_length or not text.isprintable():
        raise InvalidValueError(
            parameter, f"{parameter} must have at most {max_length} printable characters."
        )
    return text or None


def _parse_options(options: ExportOptions) -> dict[str, object]:
    """Return the fields of `ReleaseInfo` that `options` states."""
    if len(options.authors) > MAX_AUTHOR_TEXTS:
        raise InvalidValueError("authors", f"authors must have at most {MAX_AUTHOR_TEXTS} entries.")
    licence, doi = _clean_text("licence", options.licence), _clean_text("doi", options.doi)
    fields = {
        "title": _clean_text("title", options.title),
        "licence": licence and citation.parse_licence(licence),
        "doi": doi and citation.parse_doi(doi),
        "ethics": _clean_text("ethics", options.ethics, MAX_ETHICS_LENGTH),
        "authors": citation.parse_authors(
            _clean_text("authors", text) or "" for text in options.authors
        ),
    }
    return {name: value for name, value in fields.items() if value}


def _describe_photo(project: Project, image: Image, redactor: Redactor) -> PhotoState:
    def hash_value(value: object) -> str:
        return pseudonyms.compute_keyed_hash(project, f"release {image.sha256} {value!a}", 12)

    def hash_label(label: Label | None) -> str | None:
        return hash_value(label.mask.sha256) if label else None

    return PhotoState(
        split=image.split,
        label=hash_label(image.label),
        partial_label=hash_label(image.partial_label),
        patient=hash_value(image.patient and pseudonyms.hash_patient(project, image.patient)),
        redactions=hash_value(redactor.find_boxes(image)),
    )


class ReleaseBuilder:
    """The metadata of one published export, and its changes since the last numbered version.

    Raises:
        VersionConflictError: The version exists with other data or metadata.
    """

    def __init__(
        self,
        home: Home,
        project: Project,
        options: ExportOptions,
        images: Sequence[Image],
        redactor: Redactor,
        accepts_image: Callable[[Split, bool], bool],
    ) -> None:
        self._home, self._project, self._format = home, project, options.format
        version = None if options.version is None else str(options.version).strip()
        self._version_key = None if version is None else normalize_version(version)
        with home.read() as session:
            existing, previous = self._load_records(session)
        info = ReleaseInfo(title=project.name, version=version)
        if version:
            info.date = date.today()
        self.info = (existing.info if existing else info).model_copy(update=_parse_options(options))
        keys = {image: tombstones.hash_project_image(project, image.sha256) for image in images}
        self._record = ReleaseRecord(
            info=self.info,
            classes=project.classes,
            criteria=project.criteria,
            photos={
                keys[image]: _describe_photo(project, image, redactor)
                for image in images
                if image.split != Split.SET_ASIDE
            },
        )
        self._pseudonyms_by_key = {
            key: pseudonyms.hash_image(project, image.sha256) for image, key in keys.items()
        }
        self._check_unchanged(existing)
        self.changes = None
        if previous:
            self.changes = compare_releases(
                previous, self._record, self._pseudonyms_by_key, accepts_image
            )

    def _load_records(self, session: Session) -> tuple[ReleaseRecord | None, ReleaseRecord | None]:
        """Return the record of this version, and that of the version that was published before."""
        query = select(Release.version, Release.id).where(Release.project_id == self._project.id)
        row_ids = {row.version: row.id for row in session.execute(query.order_by(Release.id))}
        earlier_keys = list(takewhile(lambda key: key != self._version_key, row_ids))
        existing, previous = (
            ReleaseRecord.model_validate(session.get_one(Release, row_ids[key]).record)
            if key in row_ids
            else None
            for key in (self._version_key, earlier_keys[-1] if earlier_keys else None)
        )
        return existing, previous

    def _check_unchanged(self, existing: ReleaseRecord | None) -> None:
        if existing and existing != self._record:
            changes = compare_releases(
                existing, self._record, self._pseudonyms_by_key, lambda *_: True
            )
            self._raise_conflict(changes.format_summary())

    def _raise_conflict(self, cause: str) -> NoReturn:
        version = str(self.info.version)
        raise VersionConflictError(
            version,
            f"Version {version} was published on {self.info.date}, and cannot change. {cause} "
            "Choose a new version.",
        )

    def record_version(self, manifest_sha256: str, by: str) -> None:
        """Bind a numbered version in this format to its manifest, which lists every file's hash."""
        if self._version_key is None:
            return
        with self._home.write(self._project) as session:
            self._check_unchanged(self._load_records(session)[0])  # another export may have ended
            key = {"project_id": self._project.id, "version": self._version_key}
            query = select(Release.manifest_sha256).filter_by(**key, format=self._format)
            if recorded_sha256 := session.scalar(query):
                if recorded_sha256 != manifest_sha256:
                    self._raise_conflict("Its files or their provenance would now be different.")
                return
            record = self._record.model_dump(mode="json")
            session.add(
                Release(**key, format=self._format, manifest_sha256=manifest_sha256, record=record)
            )
            details = {"version": self.info.version, "format": self._format}
            user_id = get_or_create_user(session, by).id
            record_event(session, self._project.id, user_id, EventType.RELEASED, details)
