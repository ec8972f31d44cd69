"""Proposals whose readers disagree, and an owner's ruling on them."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from sqlalchemy.orm import Session

from annotator.projects.users import get_user_names
from annotator.review.editing.drafts import DraftStep, delete_draft, save_draft
from annotator.review.label_resolution import (
    get_active_verdicts,
    get_latest_votes,
    recompute_image_state,
)
from annotator.review.partial_labels import load_converted_mask
from annotator.review.queue import find_proposal, select_proposals
from annotator.review.queue_statistics import is_disputed
from annotator.review.submission import (
    Submission,
    build_undo,
    submit_verdict,
)
from annotator.review.verdicts import check_not_final, get_shown_mask, resolve_accepted_mask
from annotator.storage.blob_store import StoredFileError
from annotator.storage.home import Home
from annotator.storage.models import (
    Decision,
    Mask,
    Origin,
    Project,
    Proposal,
    ProposalState,
    VerdictSource,
)
from annotator.utils.errors import ConflictError, NotFoundError
from learner.core.types import ClassMap


@dataclass(frozen=True)
class CandidateMask:
    mask: Mask
    is_proposed: bool
    reader_names: list[str]  # the readers who accepted it


@dataclass(frozen=True)
class Dispute:
    proposal: Proposal
    candidates: list[CandidateMask]
    rejections: list[tuple[str, str | None]]  # (reader name, failed criterion)

    def get_candidate_mask(self, sha256: str) -> Mask | None:
        masks = (candidate.mask for candidate in self.candidates)
        return next((mask for mask in masks if mask.sha256 == sha256), None)


def _load_dispute(session: Session, proposal: Proposal) -> Dispute:
    verdicts = get_active_verdicts(session, Proposal.image_id == proposal.image_id)
    user_names = get_user_names(session)
    votes = get_latest_votes(verdicts, proposal)
    if parent := proposal.parent_id and session.get_one(Proposal, proposal.parent_id):
        parent_votes = get_latest_votes(verdicts, parent)
        votes = {
            user_id: vote
            for user_id, vote in parent_votes.items()
            if vote.decision == Decision.ACCEPT
        } | votes
    proposed_sha256 = None if proposal.mask.origin == Origin.BLANK else proposal.mask.sha256
    masks = {proposed_sha256: proposal.mask} if proposed_sha256 else {}
    accepting_readers = defaultdict(list)
    rejections = []
    for user_id, vote in votes.items():
        if vote.decision == Decision.ACCEPT:
            masks.setdefault(vote.mask.sha256, vote.mask)
            accepting_readers[vote.mask.sha256].append(user_names[user_id])
        else:
            rejections.append((user_names[user_id], vote.criterion))
    candidates = [
        CandidateMask(mask, sha256 == proposed_sha256, accepting_readers[sha256])
        for sha256, mask in masks.items()
    ]
    return Dispute(proposal, candidates, rejections)


def get_next_dispute(home: Home, project: Project, after_id: int = 0) -> Dispute | None:
    """Return the first dispute whose proposal id exceeds `after_id`, or else the first of all."""
    query = (
        select_proposals(project)
        .where(is_disputed())
        .order_by(Proposal.id <= after_id, Proposal.id)
    )
    with home.read() as session:
        proposal = session.scalar(query.limit(1))
        return proposal and _load_dispute(session, proposal)


def _find_disputed_proposal(session: Session, project: Project, proposal_id: int) -> Proposal:
    proposal = find_proposal(session, project, proposal_id)
    if proposal.state != ProposalState.DISPUTED:
        raise ConflictError(
            "proposal", "This disagreement has been settled meanwhile. Go on to the next."
        )
    return proposal


def get_dispute(home: Home, project: Project, proposal_id: int) -> Dispute:
    with home.read() as session:
        return _load_dispute(session, _find_disputed_proposal(session, project, proposal_id))


def find_differences(home: Home, project: Project, dispute: Dispute) -> ClassMap | None:
    """Return 1 where the readers' masks differ, or None if no two masks can be compared.

    A proposed mask that nobody accepted counts only if there is a single other mask.
    """
    accepted = [candidate for candidate in dispute.candidates if candidate.reader_names]
    masks = []
    for candidate in accepted if len(accepted) > 1 else dispute.candidates:
        with suppress(StoredFileError):  # the page reports it beside that candidate
            masks.append(load_converted_mask(home, project, candidate.mask))
    if len(masks) < 2:
        return None
    return np.any([mask != masks[0] for mask in masks[1:]], axis=0).view(np.uint8)


def _find_candidate_mask(session: Session, proposal: Proposal, sha256: str) -> Mask:
    if mask := _load_dispute(session, proposal).get_candidate_mask(sha256):
        return mask
    raise NotFoundError(
        "mask", sha256, "Its reader has taken that mask back. Look at this photo again."
    )


def _submit_ruling(
    home: Home,
    session: Session,
    proposal: Proposal,
    user_id: int,
    mask: Mask | None,
    criteria_version: int | None,
) -> None:
    """Accept `mask` or, if it is None, reject all candidates."""
    if mask:
        home.files.read(mask.sha256)  # a damaged file must not become the label
    ruling = Submission(
        VerdictSource.RULING,
        user_id,
        Decision.ACCEPT if mask else Decision.REJECT,
        mask.id if mask else proposal.mask_id,
        criteria_version=criteria_version,
    )
    submit_verdict(home, session, proposal, ruling)
    delete_draft(session, proposal.id, user_id)


def accept_candidate(
    home: Home,
    project: Project,
    user_id: int,
    proposal_id: int,
    mask_sha256: str,
    criteria_version: int | None = None,
) -> None:
    """Resolve a dispute with a ruling that makes the candidate `mask_sha256` the label."""
    with home.write(project) as session:
        proposal = _find_disputed_proposal(session, project, proposal_id)
        mask = _find_candidate_mask(session, proposal, mask_sha256)
        _submit_ruling(home, session, proposal, user_id, mask, criteria_version)


def reject_candidates(
    home: Home,
    project: Project,
    user_id: int,
    proposal_id: int,
    criteria_version: int | None = None,
) -> None:
    """Resolve a dispute with a ruling that rejects all its candidates."""
    with home.write(project) as session:
        proposal = _find_disputed_proposal(session, project, proposal_id)
        _submit_ruling(home, session, proposal, user_id, None, criteria_version)


def start_repair(
    home: Home, project: Project, user_id: int, proposal_id: int, mask_sha256: str
) -> None:
    """Replace the user's draft of a disputed proposal with its candidate `mask_sha256`."""
    with home.write(project) as session:
        proposal = _find_disputed_proposal(session, project, proposal_id)
        check_not_final(session, proposal)
        mask = _find_candidate_mask(session, proposal, mask_sha256)
        delete_draft(session, proposal_id, user_id)
        save_draft(session, proposal, user_id, DraftStep(mask.sha256))


def accept_repair(
    home: Home,
    project: Project,
    user_id: int,
    proposal_id: int,
    mask_sha256: str,
    *,
    nothing_here: bool = False,
    criteria_version: int | None = None,
) -> None:
    """Resolve a dispute with the repair `mask_sha256` or, if `nothing_here`, an empty mask."""
    with home.write(project) as session:
        proposal = _find_disputed_proposal(session, project, proposal_id)
        shown_mask = get_shown_mask(session, proposal, mask_sha256)
        mask = resolve_accepted_mask(home, session, proposal, shown_mask, nothing_here)
        _submit_ruling(home, session, proposal, user_id, mask, criteria_version)


def undo_adjudication(home: Home, project: Project, user_id: int, proposal_id: int) -> None:
    """Undo the rulings on a proposal. A repair that one had accepted becomes the user's draft."""
    with home.write(project) as session:
        proposal = find_proposal(session, project, proposal_id)
        dispute = _load_dispute(session, proposal)
        for ruling in get_active_verdicts(session, Proposal.id == proposal.id):
            if ruling.source == VerdictSource.RULING:
                undo = build_undo(VerdictSource.RULING, user_id, ruling)
                submit_verdict(home, session, proposal, undo, recompute=False)
                if not (ruling.mask.is_no_wound or dispute.get_candidate_mask(ruling.mask.sha256)):
                    save_draft(session, proposal, user_id, DraftStep(ruling.mask.sha256))
        recompute_image_state(home, session, proposal.image)
