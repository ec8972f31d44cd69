"""Drafts: repairs that are not accepted yet. They persist across skips, reloads and rounds."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from annotator.review.queue import find_proposal
from annotator.review.verdicts import NewVerdict, get_shown_mask
from annotator.storage.models import Decision, Project, Proposal, ReviewAssignment, Verdict

MAX_UNDO_STEPS = 20  # the length of the undo history after a reload
_FINAL_DECISIONS = (Decision.ACCEPT, Decision.REJECT)


class DraftStep(NamedTuple):
    sha256: str
    guidance: dict[str, Any] | None = None  # the guided strokes behind the mask, as JSON


def get_drafts(
    session: Session, proposal_ids: Sequence[int], user_id: int
) -> dict[int, list[DraftStep]]:
    """Return the steps of the user's drafts, oldest first, by proposal id."""
    query = select(ReviewAssignment.proposal_id, ReviewAssignment.repair_steps).where(
        ReviewAssignment.proposal_id.in_(proposal_ids), ReviewAssignment.user_id == user_id
    )
    return {
        proposal_id: [DraftStep(*step) for step in steps]
        for proposal_id, steps in session.execute(query)
        if steps
    }


def get_draft(session: Session, proposal_id: int, user_id: int) -> list[DraftStep]:
    return get_drafts(session, [proposal_id], user_id).get(proposal_id, [])


def get_revision(session: Session, proposal_id: int, user_id: int) -> object:
    """Return a value that changes when the draft is changed, accepted or rejected."""
    latest_verdict = select(func.max(Verdict.id)).where(
        Verdict.proposal_id == proposal_id,
        Verdict.user_id == user_id,
        Verdict.decision.in_(_FINAL_DECISIONS),
    )
    return get_draft(session, proposal_id, user_id), session.scalar(latest_verdict)


def save_draft(session: Session, proposal: Proposal, user_id: int, step: DraftStep) -> None:
    """Make `step` the draft's last one. The proposed mask without guidance deletes the draft."""
    if get_shown_mask(session, proposal, step.sha256) is proposal.mask and not step.guidance:
        delete_draft(session, proposal.id, user_id)
        return
    steps = get_draft(session, proposal.id, user_id)
    steps = steps[: steps.index(step) + 1] if step in steps else [*steps, step]
    assignment = session.get(ReviewAssignment, (proposal.id, user_id))
    if assignment is None:
        session.add(assignment := ReviewAssignment(proposal_id=proposal.id, user_id=user_id))
    assignment.repair_steps = [list(step) for step in steps[-MAX_UNDO_STEPS:]]


def delete_draft(session: Session, proposal_id: int, user_id: int) -> None:
    if assignment := session.get(ReviewAssignment, (proposal_id, user_id)):
        assignment.repair_steps = None


def update_draft(session: Session, project: Project, user_id: int, verdict: NewVerdict) -> None:
    """Delete the draft after an acceptance or rejection; save it after a skip or an undo."""
    if verdict.decision in _FINAL_DECISIONS:
        delete_draft(session, verdict.proposal, user_id)
        return
    proposal = find_proposal(session, project, verdict.proposal)
    # A verdict has no guidance, so take that of the latest step with its mask.
    steps = {step.sha256: step for step in get_draft(session, proposal.id, user_id)}
    save_draft(session, proposal, user_id, steps.get(verdict.mask, DraftStep(verdict.mask)))
