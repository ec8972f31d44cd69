"""Verify every file's hash and every reference."""

from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import ColumnElement, exists, func, select
from sqlalchemy.orm import Session

from annotator.storage.database import is_sqlite
from annotator.storage.file_usage import find_file_usages, get_referenced_hashes
from annotator.storage.home import SECRET_KEY_FILENAME, Home
from annotator.storage.models import (
    Base,
    Decision,
    Image,
    Label,
    Mask,
    Project,
    Proposal,
    ProposalState,
    Round,
    Split,
    Verdict,
)
from annotator.storage.pending_counter import OPEN_PROPOSAL_COUNT
from annotator.utils.formatting import format_count
from learner.core.parallel import parallel_map
from learner.core.types import Progress, ignore_progress

_INVARIANT_VIOLATIONS: dict[str, tuple[type[Base], ColumnElement[bool]]] = {
    "has another photo's label": (Image, Image.label.has(Label.image_id != Image.id)),
    "has a partial label that is not its own": (
        Image,
        Image.partial_label_id.is_not(None) & ~Image.partial_label.has(Label.image_id == Image.id),
    ),
    "is open, though its classes have changed": (
        Proposal,
        (Proposal.state == ProposalState.OPEN)
        & exists().where(
            Mask.id == Proposal.mask_id,
            Project.id == Proposal.project_id,
            Mask.class_version != Project.class_version,
        ),
    ),
    "has another photo's mask": (Label, Label.mask.has(Mask.image_id != Label.image_id)),
    "proposes another photo's mask": (
        Proposal,
        Proposal.mask.has(Mask.image_id != Proposal.image_id),
    ),
    "is on another photo's mask": (
        Verdict,
        exists().where(
            Mask.id == Verdict.mask_id,
            Proposal.id == Verdict.proposal_id,
            Mask.image_id != Proposal.image_id,
        ),
    ),
    "accepts a mask and has no label": (
        Verdict,
        (Verdict.decision == Decision.ACCEPT) & ~exists().where(Label.verdict_id == Verdict.id),
    ),
    "has a label that was undone": (
        Image,
        exists().where(Label.id == Image.label_id, Verdict.undoes_id == Label.verdict_id),
    ),
    "is open, though its photo is withheld or set aside": (
        Proposal,
        (Proposal.state == ProposalState.OPEN)
        & Proposal.image.has(Image.split.in_([Split.WITHHELD, Split.SET_ASIDE])),
    ),
    "uses another project's model": (
        Project,
        exists().where(Round.id == Project.model_round_id, Round.project_id != Project.id),
    ),
    "has a wrong count of open proposals": (Project, Project.pending != OPEN_PROPOSAL_COUNT),
}


@dataclass(frozen=True)
class CheckReport:
    files: int
    damage: list[str]
    leftovers: int  # unreferenced files, such as a killed process leaves; they are harmless


def check_home(home: Home, progress: Progress = ignore_progress) -> CheckReport:
    """Verify the files and the database. It is read-only, and may run during review."""
    with home.read() as session:
        damage = list(_find_database_errors(session))
        referenced_hashes = sorted(get_referenced_hashes(session))
    faults: dict[str, str] = {}
    for done, (sha256, fault) in enumerate(
        zip(referenced_hashes, parallel_map(home.files.find_fault, referenced_hashes), strict=True),
        1,
    ):
        progress("Checking files", done, len(referenced_hashes))
        if fault:
            faults[sha256] = fault
    damage += describe_faults(home, faults)
    if not (home.directory / SECRET_KEY_FILENAME).is_file():
        damage.append(f"{SECRET_KEY_FILENAME} is missing")
    stored_names = {path.name for path in home.files.root.rglob("*") if path.is_file()}
    return CheckReport(
        len(referenced_hashes), damage, len(stored_names.difference(referenced_hashes))
    )


def describe_faults(home: Home, faults: dict[str, str]) -> list[str]:
    """Describe the faults, by hash, of files that no concurrent erasure has unreferenced."""
    with home.read() as session:
        usages = find_file_usages(session, faults)
    return [
        f"{usage.describe(next(iter(usage.names), None))} {fault} (files/{sha256[:2]}/{sha256})"
        for sha256, fault in faults.items()
        if (usage := usages.get(sha256))
    ]


def _find_database_errors(session: Session) -> Iterator[str]:
    connection = session.connection()
    if is_sqlite(connection):
        messages = connection.exec_driver_sql("PRAGMA integrity_check(10)").scalars().all()
        yield from (f"the database: {line}" for line in messages if line != "ok")
    for table in Base.metadata.tables.values():
        for key in table.foreign_keys:
            target = key.column.table.alias()
            dangling = key.parent.is_not(None) & ~exists().where(target.c.id == key.parent)
            if row_count := connection.scalar(
                select(func.count()).select_from(table).where(dangling)
            ):
                yield f"{key.parent} references a missing row, in {format_count(row_count, 'row')}"
    for fault, (model, condition) in _INVARIANT_VIOLATIONS.items():
        for row_id in session.scalars(select(model.__table__.c.id).where(condition).limit(10)):
            yield f"{model.__name__.lower()} {row_id} {fault}"
