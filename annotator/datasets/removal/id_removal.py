"""Remove an erased patient's id from the rows that stay."""

import re
from collections.abc import Collection, Iterable, Set
from dataclasses import dataclass
from pathlib import PurePosixPath

from sqlalchemy import Row, select
from sqlalchemy.orm import Session, undefer

from annotator.projects.patient_metadata import normalize_patient_id
from annotator.storage.models import Event, EventType, Image, Project
from annotator.utils.filenames import claim_stem

_REPLACEMENT = "erased"
# Shorter text, such as "P1" or a camera's counter "0001", occurs in names by chance.
_MIN_CHARACTERS, _MIN_DIGITS = 4, 6
_NO_LETTER_BEFORE, _NO_LETTER_AFTER = r"(?<![^\W\d_])", r"(?![^\W\d_])"


class PatientPattern:
    """Finds a patient's id in text, in the spellings that `normalize_patient_id` treats as one."""

    def __init__(self, patient: str) -> None:
        key = normalize_patient_id(patient)
        tokens = re.findall(r"\d+|.", key)
        body = r"\s*".join(
            f"0*{token}" if token.isdecimal() else re.escape(token) for token in tokens
        )
        left_boundary = r"(?<!\d)" if key[0].isdecimal() else _NO_LETTER_BEFORE
        right_boundary = r"(?!\d)" if key[-1].isdecimal() else _NO_LETTER_AFTER
        # As typed too: case folding changes some letters, such as ß, beyond `re.IGNORECASE`.
        self.regex = re.compile(
            f"{left_boundary}(?:{body}|{re.escape(patient)}){right_boundary}", re.IGNORECASE
        )

    def redact(self, text: str) -> str:
        """Replace each match that is long enough not to be chance."""

        def replace(match: re.Match[str]) -> str:
            minimum = _MIN_DIGITS if match[0].isdecimal() else _MIN_CHARACTERS
            return _REPLACEMENT if len(match[0]) >= minimum else match[0]

        return self.regex.sub(replace, text)

    def occurs_in(self, texts: Iterable[str]) -> bool:
        return any(self.redact(text) != text for text in texts)

    def has_stale_stem(self, photo: Image | Row) -> bool:
        """Whether the id is in the stem alone, which was made from an earlier name of the file."""
        return bool(self.regex.search(photo.stem)) and not self.regex.search(photo.name)


@dataclass(frozen=True)
class Mentions:
    """Photos that stay, and hold an erased patient's id in a name or a table cell."""

    assigned: list[Row]  # to another patient: the id is removed from them
    unassigned: list[Row]  # they may be the erased patient's, and are only reported
    has_stale_stem: bool


def find_mentions(
    session: Session, project: Project, patient: str | None, erased_ids: Set[int]
) -> Mentions:
    if not patient:
        return Mentions([], [], False)
    pattern = PatientPattern(patient)
    assigned, unassigned = [], []
    columns = select(
        Image.id,
        Image.name,
        Image.stem,
        Image.other_names,
        Image.patient,
        Image.other_patients,
        Image.source_records,
        Image.details,
    )
    for row in session.execute(columns.where(Image.project_id == project.id).order_by(Image.id)):
        texts = [row.name, row.stem, *row.other_names, *row.details.values()]
        texts += [record["name"] for record in row.source_records]
        if row.id in erased_ids or not (pattern.has_stale_stem(row) or pattern.occurs_in(texts)):
            continue
        if not row.patient:
            unassigned.append(row)
        # The id "Anna" is part of the id "Anna Maria", whose files keep their names.
        elif not any(map(pattern.regex.search, [row.patient, *row.other_patients])):
            assigned.append(row)
    return Mentions(assigned, unassigned, any(map(pattern.has_stale_stem, assigned)))


def redact_photos(
    session: Session, project: Project, patient: str, image_ids: Collection[int]
) -> None:
    pattern = PatientPattern(patient)
    all_stems = session.scalars(select(Image.stem).where(Image.project_id == project.id))
    stems = {stem.casefold() for stem in all_stems}
    images = select(Image).where(Image.id.in_(image_ids)).options(undefer(Image.source_records))
    for image in session.scalars(images).all():
        needs_stem = pattern.has_stale_stem(image) or pattern.occurs_in([image.stem])
        image.name = pattern.redact(image.name)
        image.other_names = [
            name
            for name in image.other_names
            if not pattern.occurs_in([name]) and name != PurePosixPath(image.name).name
        ]
        image.source_records = [
            {**record, "name": pattern.redact(record["name"])} for record in image.source_records
        ]
        image.details = {column: pattern.redact(cell) for column, cell in image.details.items()}
        if needs_stem:
            image.stem = claim_stem(image.name, image.sha256, stems)


def redact_reasons(session: Session, project: Project, patient: str) -> None:
    """Redact the free-text reasons for which other photos were set aside or redacted."""
    pattern = PatientPattern(patient)
    kinds = (EventType.SET_ASIDE, EventType.REDACTED)
    events = select(Event).where(Event.project_id == project.id, Event.kind.in_(kinds))
    for event in session.scalars(events):
        event.details = event.details | {"reason": pattern.redact(event.details["reason"])}


def redact_copy_paths(
    session: Session, project_ids: Collection[int], names: Iterable[str | None]
) -> None:
    """Redact `names` from recorded export paths, which are often named after patients."""
    search_terms = sorted({name for name in names if name and len(name) > 2}, key=len, reverse=True)
    events = select(Event).where(Event.project_id.in_(project_ids), Event.kind == EventType.COPIED)
    regex = re.compile("|".join(map(re.escape, search_terms)), re.IGNORECASE)
    for event in session.scalars(events) if search_terms else ():
        event.details = event.details | {"where": regex.sub("[erased]", event.details["where"])}
