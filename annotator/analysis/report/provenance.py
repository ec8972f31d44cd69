"""Count labels by their provenance, and by the criteria under which they were accepted."""

from collections import Counter
from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from annotator.projects.modality import get_modality
from annotator.review.label_resolution import is_active_verdict
from annotator.storage.models import (
    Decision,
    Image,
    Label,
    Mask,
    Origin,
    Project,
    Proposal,
    ReviewAssignment,
    Split,
    Verdict,
    VerdictSource,
)
from annotator.utils.formatting import format_count

_BASIS_BY_SOURCE = {
    VerdictSource.RULING: "on an owner’s ruling between readers",
    VerdictSource.EXPORT: "on a verdict given elsewhere",
}


@dataclass(frozen=True)
class CriteriaUse:
    version: int | None  # None if the verdicts did not record it
    criteria: list[str]
    label_count: int  # the number of regions, in a project of cubes


def describe_origin(label: Label) -> str:
    """Return how the label was made, as the report names it."""
    if label.is_unreviewed:
        return "unreviewed"
    return "no wound" if label.mask.is_no_wound else label.mask.origin.value


def _describe_basis(source: VerdictSource | None, origin: Origin, reader_count: int) -> str:
    if source is None:
        return "on a model alone, unreviewed" if origin == Origin.MODEL else "on an import alone"
    return _BASIS_BY_SOURCE.get(source, f"on {format_count(reader_count, 'reader')}")


def count_label_bases(session: Session, project: Project) -> Counter[str]:
    """Count labels by their basis: readers, a ruling, an import or a model."""
    reader_count = select(func.count()).where(
        ReviewAssignment.proposal_id == Proposal.id, ReviewAssignment.has_verdict
    )
    rows = session.execute(
        select(Verdict.source, Mask.origin, reader_count.scalar_subquery())
        .select_from(Image)
        .join(Label, Label.id == Image.label_id)
        .join(Mask, Mask.id == Label.mask_id)
        .outerjoin(Verdict, Verdict.id == Label.verdict_id)
        .outerjoin(Proposal, Proposal.id == Verdict.proposal_id)
        .where(Image.project_id == project.id, Image.split != Split.SET_ASIDE)
    )
    return Counter(_describe_basis(*row) for row in rows)


def count_criteria_uses(session: Session, project: Project) -> list[CriteriaUse]:
    """Count the labels accepted under each version of the criteria, including the current one.

    A label counts under every version under which one of its readers accepted it. Imported masks
    and marks on cubes were not judged by the criteria, so they are not counted.
    """
    project = session.get_one(Project, project.id)  # the caller's may predate a change
    query = (
        select(Verdict.criteria_version, func.count(Verdict.proposal_id.distinct()))
        .join(Proposal, Proposal.id == Verdict.proposal_id)
        .join(Image, Image.id == Proposal.image_id)
        .where(Image.project_id == project.id, Image.split != Split.SET_ASIDE)
        .where(Verdict.decision == Decision.ACCEPT, is_active_verdict())
        .where(Verdict.source.not_in([VerdictSource.IMPORT, VerdictSource.MARK]))
        .group_by(Verdict.criteria_version)
    )
    query = get_modality(project).filter_label_verdicts(query)
    counts: dict[int | None, int] = {project.criteria_version: 0}
    counts |= {row[0]: row[1] for row in session.execute(query)}
    return [
        CriteriaUse(version, project.get_criteria(version) if version else [], counts[version])
        for version in sorted(counts, key=lambda version: version or 0)
    ]
