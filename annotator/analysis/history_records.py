"""A project's labels, proposals and verdicts as flat records, for scripts and data frames."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import joinedload

from annotator.datasets.exporting.provenance import ProvenanceIndex
from annotator.formats.provenance import ReviewStatus
from annotator.review.label_resolution import is_active_verdict
from annotator.storage.home import Home
from annotator.storage.models import (
    MODEL_ORIGINS,
    Decision,
    Image,
    Mask,
    Origin,
    Project,
    Proposal,
    ProposalState,
    Round,
    Split,
    User,
    Verdict,
    VerdictSource,
)
from annotator.utils.errors import InvalidValueError


@dataclass(frozen=True)
class LabelRecord:
    image_id: int  # for `read_photo`
    photo: str
    patient: str | None
    split: Split
    cohort: str | None  # of a test photo for external validation
    mask_id: int  # for `read_mask`
    status: ReviewStatus  # person, accepted or unreviewed
    origin: Origin
    readers: list[str]  # who made or accepted it
    round: int | None  # whose model proposed it
    created_at: datetime  # UTC


@dataclass(frozen=True)
class ProposalRecord:
    id: int  # for `read_probabilities`
    image_id: int
    photo: str
    mask_id: int
    origin: Origin  # blank: the photo is to be annotated from scratch
    state: ProposalState
    round: int | None  # None for a draft model, or if no round made it
    acceptance_probability: float | None  # as estimated for the queue's order
    has_probabilities: bool


@dataclass(frozen=True)
class VerdictRecord:
    id: int
    proposal_id: int
    image_id: int
    photo: str
    reader: str
    decision: Decision
    mask_id: int  # the mask that was judged: the proposed one, or a repair of it
    source: VerdictSource
    is_active: bool  # False for an undo, and for a verdict that was undone
    undoes_id: int | None
    criterion: str | None  # the criterion that a rejected mask failed
    criteria_version: int | None
    milliseconds: int | None  # how long the mask was on screen
    created_at: datetime  # UTC


def _build_image_filter(project: Project, splits: Collection[str]) -> ColumnElement[bool]:
    if isinstance(splits, str) or not set(splits) <= set(Split):
        raise InvalidValueError(
            "splits", f"splits must be a list of {', '.join(Split)}; got {splits!r}."
        )
    return (Image.project_id == project.id) & Image.split.in_([Split(name) for name in splits])


def list_labels(
    home: Home, project: Project, splits: Collection[str] = ("pool", "validation")
) -> list[LabelRecord]:
    """Return the current label of each photo in `splits`, in import order.

    The default omits the splits `test`, `withheld` and `set aside`, which must not reach training.
    """
    query = select(Image).where(_build_image_filter(project, splits))
    with home.read() as session:
        index = ProvenanceIndex(session, project, publish=False)
        images = session.scalars(query.options(joinedload(Image.label)).order_by(Image.id))
        return [
            LabelRecord(
                image_id=image.id,
                photo=image.name,
                patient=image.patient,
                split=image.split,
                cohort=image.cohort,
                mask_id=label.mask_id,
                status=index.get_status(label.mask, label),
                origin=label.mask.origin,
                readers=index.get_reader_names(label.mask, label),
                round=index.get_round_number(label.mask),
                created_at=label.created_at,
            )
            for image in images
            if (label := image.label)
        ]


def list_proposals(
    home: Home, project: Project, splits: Collection[str] = ("pool", "validation")
) -> list[ProposalRecord]:
    """Return every proposal for the photos in `splits`, oldest first.

    A model's proposals for a photo that has since joined the test set are omitted.
    """
    query = (
        select(
            Proposal.id,
            Proposal.image_id,
            Image.name.label("photo"),
            Proposal.mask_id,
            Mask.origin,
            Proposal.state,
            Round.number.label("round"),
            Proposal.acceptance_probability.label("acceptance_probability"),
            Proposal.probabilities_sha256.is_not(None).label("has_probabilities"),
        )
        .join(Proposal.image)
        .join(Proposal.mask)
        .outerjoin(Proposal.round)
        .where(_build_image_filter(project, splits))
        .where((Image.split != Split.TEST) | Mask.origin.not_in(MODEL_ORIGINS))
        .order_by(Proposal.id)
    )
    with home.read() as session:
        return [ProposalRecord(**row) for row in session.execute(query).mappings()]


def list_verdicts(
    home: Home, project: Project, splits: Collection[str] = ("pool", "validation")
) -> list[VerdictRecord]:
    """Return every verdict on the photos in `splits`, oldest first, with skips and undos."""
    query = (
        select(
            Verdict.id,
            Verdict.proposal_id,
            Proposal.image_id,
            Image.name.label("photo"),
            User.name.label("reader"),
            Verdict.decision,
            Verdict.mask_id,
            Verdict.source,
            is_active_verdict().label("is_active"),
            Verdict.undoes_id,
            Verdict.criterion,
            Verdict.criteria_version,
            Verdict.milliseconds,
            Verdict.created_at,
        )
        .join(Verdict.proposal)
        .join(Proposal.image)
        .join(User, User.id == Verdict.user_id)
        .where(_build_image_filter(project, splits))
        .order_by(Verdict.id)
    )
    with home.read() as session:
        return [VerdictRecord(**row) for row in session.execute(query).mappings()]
