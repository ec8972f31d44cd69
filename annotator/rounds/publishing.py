"""Add a batch of a model's masks to the review queue, in time independent of its length."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from annotator.imaging.masks import load_mask
from annotator.projects.proposal_states import (
    TransitionCause,
    create_blank_proposal,
    create_proposal,
    supersede_proposal,
)
from annotator.review.class_conversion import ClassConverter
from annotator.review.queue import is_in_review
from annotator.review.ranking import LAST_RANK, compute_rank, estimate_acceptance
from annotator.review.rejections import get_rejected_masks
from annotator.rounds.proposals import ProposedMask
from annotator.storage.home import Home
from annotator.storage.models import (
    ACTIVE_SPLITS,
    Image,
    Mask,
    Origin,
    Project,
    Proposal,
    ProposalState,
    Round,
)
from learner.acquisition.candidate_masks import is_similar

MAX_BATCH_SIZE = 200  # proposals in one transaction, so that no verdict waits long for the lock


@dataclass(frozen=True)
class ProposalSource:
    round: Round  # the round to which the proposals are attributed
    model_round: Round  # owns the predicting model: an earlier round if `round` failed the gate


def publish_proposals(
    home: Home, project: Project, source: ProposalSource, batch: Sequence[ProposedMask]
) -> int:
    """Rank and insert `batch` in one transaction. Return the number of masks that were queued."""
    with home.read() as session:
        probabilities = estimate_acceptance(session, project, [mask.features for mask in batch])
    image_ids = [mask.image_id for mask in batch]
    in_batch = Proposal.image_id.in_(image_ids)
    open_query = select(Proposal).where(in_batch, Proposal.state == ProposalState.OPEN)
    published_count = 0
    with home.write(project) as session:
        eligible_ids = _get_eligible_image_ids(session, image_ids)
        open_proposals = {proposal.image_id: proposal for proposal in session.scalars(open_query)}
        reader_count = session.get_one(Project, project.id).readers
        rejected_hashes = get_rejected_masks(session, in_batch)
        rejected_blank_ids = _get_rejected_blank_ids(session, image_ids)
        for proposed, probability in zip(batch, probabilities, strict=True):
            image_id, previous = proposed.image_id, open_proposals.get(proposed.image_id)
            if image_id not in eligible_ids or (previous and previous.is_imported_for_review):
                continue
            if sha256 := _get_unrejected_hash(home, proposed, rejected_hashes[image_id]):
                mask = Mask(
                    image_id=image_id,
                    sha256=sha256,
                    origin=Origin.MODEL,
                    round_id=source.model_round.id,
                )
                proposal = create_proposal(
                    session,
                    project.id,
                    mask,
                    reader_count,
                    round_id=source.round.id,
                    rank=compute_rank(probability),
                    features=proposed.features.model_dump(),
                )
                proposal.acceptance_probability = float(probability)
                published_count += 1
            elif previous or image_id in rejected_blank_ids:
                continue
            else:
                proposal = _create_manual_proposal(home, session, project, image_id)
            proposal.probabilities_sha256 = proposed.probabilities_sha256
            if previous:
                supersede_proposal(previous, TransitionCause.NEWER_ROUND)
    return published_count


def _create_manual_proposal(
    home: Home, session: Session, project: Project, image_id: int
) -> Proposal:
    """Queue a photo last, for a person to annotate or to complete its partial label."""
    image, project = session.get_one(Image, image_id), session.get_one(Project, project.id)
    if image.partial_label:
        return ClassConverter(home, project).propose_partial_label(session, image, LAST_RANK)
    return create_blank_proposal(home, session, image, project.readers, rank=LAST_RANK)


def _get_rejected_blank_ids(session: Session, image_ids: Sequence[int]) -> set[int]:
    """Return the `image_ids` whose proposal from `_create_manual_proposal` was rejected."""
    query = (
        select(Proposal.image_id)
        .join(Proposal.mask)
        .where(Proposal.image_id.in_(image_ids), Proposal.state == ProposalState.REJECTED)
        .where(
            (Mask.origin == Origin.BLANK) | (Proposal.is_converted & (Proposal.rank >= LAST_RANK))
        )
    )
    return set(session.scalars(query))


def _get_eligible_image_ids(session: Session, image_ids: Sequence[int]) -> set[int]:
    """Return the `image_ids` that are unlabelled, not held out, not in review and not disputed."""
    unlabelled = select(Image.id).where(
        Image.id.in_(image_ids), Image.split.in_(ACTIVE_SPLITS), Image.label_id.is_(None)
    )
    is_started = (Proposal.state == ProposalState.OPEN) & is_in_review()
    blocked = select(Proposal.image_id).where(
        Proposal.image_id.in_(image_ids), is_started | (Proposal.state == ProposalState.DISPUTED)
    )
    return set(session.scalars(unlabelled)) - set(session.scalars(blocked))


def _get_unrejected_hash(
    home: Home, proposed: ProposedMask, rejected_hashes: set[str]
) -> str | None:
    """Return the hash of `proposed`, unless a similar mask was rejected while the round ran."""
    sha256, late_hashes = proposed.mask_sha256, rejected_hashes - proposed.compared_hashes
    if sha256 is None or not late_hashes:
        return sha256
    late_masks = [load_mask(home, late_hash) for late_hash in late_hashes]
    return None if is_similar(load_mask(home, sha256), late_masks) else sha256
