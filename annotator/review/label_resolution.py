"""Derive a photo's label and open proposal from its history."""

from collections import Counter
from collections.abc import Sequence

from sqlalchemy import ColumnElement, Select, bindparam, exists, select
from sqlalchemy.orm import Session, aliased, joinedload

from annotator.projects.proposal_states import (
    create_proposal,
)
from annotator.review.consensus import Outcome, resolve_consensus
from annotator.review.strategies import (
    ResolvedHistory,
    get_review_strategy,
)
from annotator.storage.home import Home
from annotator.storage.models import (
    Decision,
    Image,
    Project,
    Proposal,
    ProposalState,
    ReviewAssignment,
    Verdict,
    VerdictSource,
)


def is_active_verdict() -> ColumnElement[bool]:
    """Return the condition that a verdict is neither an undo nor undone."""
    undo = aliased(Verdict)
    return (Verdict.decision != Decision.UNDO) & ~exists().where(undo.undoes_id == Verdict.id)


def _select_active_verdicts(condition: ColumnElement[bool]) -> Select:
    query = (
        select(Verdict)
        .join(Verdict.proposal)
        .where(condition, is_active_verdict())
        .order_by(Verdict.id)
    )
    return query.options(joinedload(Verdict.mask))


def get_active_verdicts(session: Session, condition: ColumnElement[bool]) -> Sequence[Verdict]:
    """Return the active verdicts on the proposals that match `condition`, oldest first."""
    return session.scalars(_select_active_verdicts(condition)).all()


# Built once, as every verdict runs them.
_IMAGE_FILTER = Proposal.image_id == bindparam("photo")
_PROPOSALS = (
    select(Proposal).where(_IMAGE_FILTER).options(joinedload(Proposal.mask)).order_by(Proposal.id)
)
_LATEST_PROPOSAL = select(Proposal).where(_IMAGE_FILTER).order_by(Proposal.id.desc()).limit(1)
_VERDICTS = _select_active_verdicts(_IMAGE_FILTER)
_ASSIGNMENTS = select(ReviewAssignment).where(ReviewAssignment.proposal_id == bindparam("proposal"))


def get_latest_proposal(session: Session, image_id: int) -> Proposal | None:
    return session.scalar(_LATEST_PROPOSAL, {"photo": image_id})


def get_latest_votes(verdicts: Sequence[Verdict], proposal: Proposal) -> dict[int, Verdict]:
    """Return each reader's latest verdict on `proposal` by user id, except skips and rulings."""
    return {
        verdict.user_id: verdict
        for verdict in verdicts
        if verdict.proposal_id == proposal.id
        and verdict.decision != Decision.SKIP
        and verdict.source != VerdictSource.RULING
    }


def recompute_image_state(
    home: Home, session: Session, image: Image, reopen: Proposal | None = None
) -> None:
    """Derive `image.label` and its proposals' states from the active verdicts.

    `reopen` is a proposal to return to the queue, if it still lacks verdicts.
    """
    proposals, outcomes = _resolve_outcomes(home, session, image, reopen)
    pending = [p for p in proposals if _is_pending(p, outcomes[p.id], reopen)]
    history = ResolvedHistory(proposals, outcomes, pending, reopen)
    get_review_strategy(image).update_image(home, session, image, history)


def _resolve_outcomes(
    home: Home, session: Session, image: Image, reopen: Proposal | None
) -> tuple[list[Proposal], dict[int, Outcome]]:
    """Return the image's proposals, with any follow-up that this adds, and each outcome by id."""
    proposals = list(session.scalars(_PROPOSALS, {"photo": image.id}))
    verdicts = session.scalars(_VERDICTS, {"photo": image.id}).all()
    rulings = {
        verdict.proposal_id: verdict
        for verdict in verdicts
        if verdict.source == VerdictSource.RULING
    }
    outcomes: dict[int, Outcome] = {}
    for proposal in proposals:  # a follow-up is appended during the loop, after its parent
        votes = get_latest_votes(verdicts, proposal)
        if proposal.parent_id:
            escalated = outcomes[proposal.parent_id].escalated_verdicts
            if not escalated or escalated[0].mask.sha256 != proposal.mask.sha256:
                outcomes[proposal.id] = Outcome(ProposalState.REPLACED)
                proposal.agreed_mask_id = None
                continue
            votes = {verdict.user_id: verdict for verdict in escalated} | votes
        outcome = resolve_consensus(home, proposal, list(votes.values()), rulings.get(proposal.id))
        if proposal is reopen and outcome.state == ProposalState.OPEN:
            reader_count = session.get_one(Project, proposal.project_id).readers  # may have risen
            proposal.required_verdicts = max(proposal.required_verdicts, reader_count)
        outcomes[proposal.id] = outcome
        proposal.remaining_verdicts = max(proposal.required_verdicts - len(votes), 0)
        _update_assignments(session, proposal, verdicts, set(votes))
        if outcome.escalated_verdicts:
            proposals += _create_follow_up(
                session, proposal, outcome.escalated_verdicts[0], proposals
            )
        proposal.agreed_mask_id = outcome.agreed.mask_id if outcome.agreed else None
    return proposals, outcomes


def _is_pending(proposal: Proposal, outcome: Outcome, reopen: Proposal | None) -> bool:
    """Whether `proposal` lacks verdicts, and is open, partly judged or the one to reopen."""
    return outcome.state == ProposalState.OPEN and (
        proposal is reopen
        or proposal.state == ProposalState.OPEN
        or proposal.remaining_verdicts < proposal.required_verdicts
    )


def _update_assignments(
    session: Session, proposal: Proposal, verdicts: Sequence[Verdict], voter_ids: set[int]
) -> None:
    skip_counts = Counter(
        verdict.user_id
        for verdict in verdicts
        if verdict.proposal_id == proposal.id and verdict.decision == Decision.SKIP
    )
    assignments = {
        row.user_id: row for row in session.scalars(_ASSIGNMENTS, {"proposal": proposal.id})
    }
    for user_id in {*assignments, *voter_ids, *skip_counts}:
        assignment = assignments.get(user_id) or ReviewAssignment(
            proposal_id=proposal.id, user_id=user_id
        )
        assignment.has_verdict = user_id in voter_ids
        assignment.skip_count = skip_counts[user_id]
        session.add(assignment)


def _create_follow_up(
    session: Session, parent: Proposal, repair: Verdict, proposals: Sequence[Proposal]
) -> list[Proposal]:
    """Add a proposal of the `repair` mask for further readers, unless `proposals` has one."""
    if any(p.parent_id == parent.id and p.mask.sha256 == repair.mask.sha256 for p in proposals):
        return []
    proposal = create_proposal(
        session,
        parent.project_id,
        repair.mask,
        parent.required_verdicts,
        parent_id=parent.id,
        piece_id=parent.piece_id,
        note=parent.note,
        probabilities_sha256=parent.probabilities_sha256,
    )
    session.flush()
    return [proposal]
