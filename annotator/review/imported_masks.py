"""Imported masks that need consensus to become labels: a reader's, or one for review."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from annotator.projects.proposal_states import (
    create_blank_proposal,
    create_proposal,
)
from annotator.review.label_resolution import (
    get_active_verdicts,
    get_latest_votes,
    recompute_image_state,
)
from annotator.review.submission import (
    Submission,
    submit_verdict,
)
from annotator.storage.home import Home
from annotator.storage.models import (
    Decision,
    Image,
    Mask,
    Origin,
    Project,
    Proposal,
    User,
    Verdict,
    VerdictSource,
)

IMPORTED_MASK_RANK = -0.5  # after the test set's blank proposals, before a model's proposals


def _list_proposals(session: Session, image: Image) -> list[Proposal]:
    query = select(Proposal).where(Proposal.image_id == image.id).order_by(Proposal.id.desc())
    return list(session.scalars(query))


def _add_acceptance(
    home: Home, session: Session, proposal: Proposal, mask: Mask, user_id: int
) -> None:
    acceptance = Submission(VerdictSource.IMPORT, user_id, Decision.ACCEPT, mask.id)
    submit_verdict(home, session, proposal, acceptance, recompute=False)


def get_or_create_blank_proposal(
    home: Home, session: Session, image: Image, reader_count: int
) -> Proposal:
    """Return the latest blank proposal of `image`, adding one if it has none."""
    version = session.get_one(Project, image.project_id).class_version
    proposals = (p for p in _list_proposals(session, image) if p.mask.class_version == version)
    blank = next((p for p in proposals if p.mask.origin == Origin.BLANK), None)
    if blank is None:
        blank = create_blank_proposal(home, session, image, reader_count, rank=IMPORTED_MASK_RANK)
        session.flush()
    return blank


def record_reader_mask(
    home: Home, session: Session, image: Image, mask: Mask, reader: User, reader_count: int
) -> bool:
    """Record `mask` as the reader's verdict on the blank proposal. False if already recorded."""
    blank = get_or_create_blank_proposal(home, session, image, reader_count)
    previous_vote = get_latest_votes(
        get_active_verdicts(session, Proposal.id == blank.id), blank
    ).get(reader.id)
    if (
        previous_vote
        and previous_vote.decision == Decision.ACCEPT
        and previous_vote.mask.sha256 == mask.sha256
    ):
        return False
    mask.base_id = blank.mask_id
    session.add(mask)
    session.flush()
    _add_acceptance(home, session, blank, mask, reader.id)
    recompute_image_state(home, session, image)
    return True


def reopen_label(home: Home, session: Session, image: Image) -> Proposal:
    """Return the label as a proposal accepted by its author, for another mask to dispute."""
    label = image.source_label
    assert label is not None
    verdict = session.get(Verdict, label.verdict_id) if label.verdict_id else None
    if verdict and verdict.proposal.is_imported_for_review:
        return verdict.proposal
    proposal = create_proposal(session, image.project_id, label.mask, reader_count=1)
    session.flush()
    _add_acceptance(home, session, proposal, label.mask, label.user_id)
    return proposal


def queue_for_review(
    home: Home, session: Session, image: Image, mask: Mask, reader: User | None, reader_count: int
) -> bool:
    """Queue `mask`, or return False if it is queued. `reader` counts as one of at least two."""
    if any(
        p.is_imported_for_review and p.mask.sha256 == mask.sha256
        for p in _list_proposals(session, image)
    ):
        return False
    reader_count = max(reader_count, 2) if reader else reader_count
    proposal = create_proposal(
        session, image.project_id, mask, reader_count, rank=IMPORTED_MASK_RANK
    )
    session.flush()
    if reader:
        _add_acceptance(home, session, proposal, mask, reader.id)
    recompute_image_state(home, session, image, reopen=proposal)
    return True
