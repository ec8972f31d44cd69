"""Queries for `status`. This module imports no imaging library, so the command starts fast."""

from statistics import mean
from typing import NamedTuple

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session, aliased

from annotator.projects.repository import get_latest_round
from annotator.storage.home import Home
from annotator.storage.models import (
    ACTIVE_SPLITS,
    Image,
    Label,
    Mask,
    Project,
    Proposal,
    ProposalState,
    Split,
)

_LOOKAHEAD_COUNT = 16  # queued proposals whose acceptance probabilities are averaged


def is_disputed() -> ColumnElement[bool]:
    is_undecided = (Image.label_id.is_(None) | Image.cube.is_not(None)) & Image.split.not_in(
        [Split.WITHHELD, Split.SET_ASIDE]
    )
    return (Proposal.state == ProposalState.DISPUTED) & Proposal.image.has(is_undecided)


def count_disputes(home: Home, project: Project) -> int:
    with home.read() as session:
        query = select(func.count()).where(Proposal.project_id == project.id, is_disputed())
        return session.execute(query).scalar_one()


def count_unreviewed_labels(session: Session, project: Project) -> int:
    """Count the pool and validation labels that are a model's mask without a verdict."""
    query = (
        select(func.count())
        .select_from(Proposal)  # faster than scanning labels: few proposals have `from_file`
        .join(Proposal.image)
        .join(Image.label)
        .where(
            Proposal.project_id == project.id, Proposal.from_file, Image.split.in_(ACTIVE_SPLITS)
        )
        .where(Label.mask_id == Proposal.mask_id, Label.verdict_id.is_(None))
    )
    return session.execute(query).scalar_one()


def count_partial_labels(session: Session, project: Project) -> int:
    """Count the pool and validation photos whose label is partial."""
    if not project.class_version:  # avoids a scan, since no index covers the column
        return 0
    query = select(func.count(Image.partial_label_id)).where(
        Image.project_id == project.id, Image.split.in_(ACTIVE_SPLITS)
    )
    return session.execute(query).scalar_one()


class LabelCounts(NamedTuple):
    """The number of labels in the pool and the validation set together.

    After a class is added or split, only later labels count, since only they can teach it.
    """

    current: int
    at_last_round: int

    @property
    def has_doubled(self) -> bool:
        return self.current >= max(2 * self.at_last_round, self.at_last_round + 20)


def count_labels(session: Session, project: Project) -> LabelCounts:
    current_query = select(func.count(Image.label_id)).where(
        Image.project_id == project.id, Image.split.in_(ACTIVE_SPLITS)
    )
    if min_version := project.refined_class_version:
        source = aliased(Label)
        current_query = (
            current_query.join(Image.label)
            .join(source, source.id == func.coalesce(Label.source_id, Label.id))
            .join(Mask, Mask.id == source.mask_id)
            .where(Mask.class_version >= min_version)
        )
    round_ = get_latest_round(session, project)
    record = round_.record if round_ and round_.class_version >= min_version else {"labels": 0}
    active_count = record.get("active_labels")
    return LabelCounts(
        session.execute(current_query).scalar_one(),
        record["labels"] if active_count is None else active_count,
    )


def get_latest_proposal_id(home: Home) -> int | None:
    with home.read() as session:
        return session.scalar(select(func.max(Proposal.id)))


def count_unjudged_proposals(session: Session, project: Project, limit: int) -> int:
    """Count the open proposals that have no verdict, up to `limit`."""
    query = select(Proposal.id).where(
        Proposal.project_id == project.id,
        Proposal.state == ProposalState.OPEN,
        Proposal.remaining_verdicts == Proposal.required_verdicts,
    )
    return len(session.execute(query.limit(limit)).all())


def should_start_round(session: Session, project: Project) -> bool:
    """Return whether the next proposals are unlikely to be accepted and labels have doubled."""
    estimates = session.scalars(
        select(Proposal.acceptance_probability)
        .where(Proposal.project_id == project.id, Proposal.state == ProposalState.OPEN)
        .order_by(Proposal.remaining_verdicts, Proposal.rank)
        .limit(_LOOKAHEAD_COUNT)
    ).all()
    probabilities = [estimate for estimate in estimates if estimate is not None]
    if len(probabilities) < _LOOKAHEAD_COUNT or mean(probabilities) > 0.8:
        return False
    return count_labels(session, project).has_doubled
