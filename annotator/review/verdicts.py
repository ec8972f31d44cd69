"""Verdicts from the review page, and the masks that they refer to."""

from itertools import batched
from typing import Annotated

from pydantic import BaseModel, Field
from sqlalchemy import bindparam, case, exists, select, update
from sqlalchemy.orm import Session, joinedload

from annotator.imaging.masks import is_mask_empty, store_empty_mask
from annotator.projects.repository import MAX_CRITERION_LENGTH, record_change
from annotator.review.label_resolution import (
    get_latest_votes,
    is_active_verdict,
    recompute_image_state,
)
from annotator.review.precedence import Authority, get_verdict_authority
from annotator.review.queue import acquire_lease, find_proposal
from annotator.review.submission import (
    Submission,
    check_verdict_allowed,
    submit_verdict,
)
from annotator.storage.home import Home
from annotator.storage.models import (
    MODEL_ORIGINS,
    NO_WOUND_TOOL,
    OWNER_NAME,
    Decision,
    EventType,
    Image,
    Mask,
    Origin,
    Project,
    Proposal,
    ProposalState,
    ReviewAssignment,
    Split,
    Verdict,
    VerdictSource,
)
from annotator.utils.errors import UserError, VerdictRefusedError

MAX_READERS = 9
_RECOMPUTE_BATCH_SIZE = 50  # photos in one transaction, so that no verdict waits long

RowId = Annotated[int, Field(ge=1, lt=2**63)]
Key = Annotated[str, Field(min_length=8, max_length=64)]

# A verdict's statements are built once: building one takes longer than running it.
_VERDICT_BY_KEY = select(Verdict).where(Verdict.key == bindparam("key"))
_USER_VERDICTS = (
    select(Verdict)
    .where(Verdict.proposal_id == bindparam("proposal"), Verdict.user_id == bindparam("user"))
    .where(is_active_verdict())
    .order_by(Verdict.id)
)


class NewVerdict(BaseModel):
    key: Key  # chosen by the sender; sending it again adds nothing
    proposal: RowId
    mask: str  # SHA-256 of the mask that was on screen
    decision: Decision
    nothing_here: bool = False  # with accept: the label is an empty mask, whatever was on screen
    criterion: str | None = Field(
        default=None, max_length=MAX_CRITERION_LENGTH
    )  # with reject: it failed
    undoes: Key | None = None  # for an undo: the key of the undone verdict
    milliseconds: int | None = Field(default=None, ge=0, lt=2**31)
    criteria_version: int | None = Field(default=None, ge=1)  # on screen; None: the current one


def get_shown_mask(session: Session, proposal: Proposal, sha256: str) -> Mask:
    """Return the proposal's mask, or its latest repair, that has the hash `sha256`."""
    if proposal.mask.sha256 == sha256:
        return proposal.mask
    repairs = select(Mask).where(Mask.base_id == proposal.mask_id, Mask.sha256 == sha256)
    if mask := session.scalar(repairs.order_by(Mask.id.desc()).limit(1)):
        return mask
    raise UserError("The mask on screen is not this proposal's. Reload the page.")


def add_repair(session: Session, proposal: Proposal, before: Mask, sha256: str, tool: str) -> Mask:
    tools = list(dict.fromkeys([*before.tools, tool]))
    origin = Origin.BOXED if {"box", "click"} & set(tools) else Origin.DRAWN
    mask = Mask(
        image_id=proposal.image_id,
        sha256=sha256,
        origin=Origin.CORRECTED if proposal.mask.origin in MODEL_ORIGINS else origin,
        round_id=proposal.mask.round_id,
        base_id=proposal.mask_id,
        tools=tools,
    )
    session.add(mask)
    session.flush()
    return mask


def check_not_final(session: Session, proposal: Proposal) -> None:
    """Raise `VerdictRefusedError` if the review page can no longer change `proposal`."""
    check_verdict_allowed(session, proposal, VerdictSource.PAGE)


def _resolve_judged_mask(home: Home, session: Session, proposal: Proposal, new: NewVerdict) -> Mask:
    mask = get_shown_mask(session, proposal, new.mask)
    if new.decision != Decision.ACCEPT:
        return mask
    if new.nothing_here:
        empty_sha256 = store_empty_mask(home, proposal.image.size)
        if proposal.mask.origin != Origin.BLANK and proposal.mask.sha256 == empty_sha256:
            return proposal.mask
        return add_repair(session, proposal, proposal.mask, empty_sha256, NO_WOUND_TOOL)
    is_emptied = (
        mask is not proposal.mask and not mask.is_no_wound and is_mask_empty(home, mask.sha256)
    )
    if mask.origin == Origin.BLANK or is_emptied:
        raise UserError("Nothing is marked on this photo. Box it, or say that there is nothing.")
    return mask


def _check_keeps_own_repair(session: Session, proposal: Proposal, user_id: int, mask: Mask) -> None:
    """Refuse an acceptance of the model's mask, from a stale page, over the user's own repair."""
    if get_verdict_authority(proposal, mask) != Authority.ACCEPTED:
        return
    verdicts = session.scalars(_USER_VERDICTS, {"proposal": proposal.id, "user": user_id}).all()
    previous_vote = get_latest_votes(verdicts, proposal).get(user_id)
    if (
        previous_vote
        and previous_vote.decision == Decision.ACCEPT
        and previous_vote.mask.sha256 != mask.sha256
    ):
        raise VerdictRefusedError(
            proposal.image.name,
            "You have corrected this mask, and that stays. To accept the model's, undo that first.",
        )


def _find_verdict_to_undo(
    session: Session, proposal: Proposal, user_id: int, key: str | None
) -> Verdict:
    verdict = session.scalar(
        select(Verdict).where(
            Verdict.key == key,
            Verdict.proposal_id == proposal.id,
            Verdict.user_id == user_id,
            Verdict.decision != Decision.UNDO,
        )
    )
    if verdict is None:
        raise UserError("You have no such verdict to take back.")
    return verdict


def record_verdict(home: Home, project: Project, user_id: int, new: NewVerdict) -> str:
    """Commit a verdict in its own transaction, and return the hash of its mask."""
    with home.write() as session:
        return add_verdict(home, session, project, user_id, new)


def add_verdict(
    home: Home, session: Session, project: Project, user_id: int, new: NewVerdict
) -> str:
    """Add a verdict within `session`, and return the hash of its mask. Idempotent by key."""
    if existing := session.scalar(_VERDICT_BY_KEY, {"key": new.key}):
        return existing.mask.sha256
    proposal = find_proposal(session, project, new.proposal)
    check_not_final(session, proposal)
    mask, is_undo = (
        _resolve_judged_mask(home, session, proposal, new),
        new.decision == Decision.UNDO,
    )
    if new.decision == Decision.ACCEPT:
        _check_keeps_own_repair(session, proposal, user_id, mask)
    submission = Submission(
        source=VerdictSource.PAGE,
        key=new.key,
        mask_id=mask.id,
        user_id=user_id,
        decision=new.decision,
        undoes=_find_verdict_to_undo(session, proposal, user_id, new.undoes) if is_undo else None,
        milliseconds=new.milliseconds,
        criterion=new.criterion if new.decision == Decision.REJECT else None,
        criteria_version=new.criteria_version,
    )
    assignment = session.get(ReviewAssignment, (proposal.id, user_id))
    submit_verdict(home, session, proposal, submission, is_checked=True)
    if is_undo:  # it is back on the user's screen
        acquire_lease(session, proposal.id, user_id, is_exclusive=True)
    elif assignment:
        assignment.lease_expires_at = None
    return mask.sha256


def mark_viewed(home: Home, proposal: Proposal, user_id: int) -> None:
    """Record that the gallery showed `proposal`, so its photo can no longer join a test set."""
    if proposal.state == ProposalState.OPEN:
        with home.write() as session:
            acquire_lease(session, proposal.id, user_id, is_exclusive=True)


def list_undoable_verdicts(home: Home, project: Project, user_id: int, count: int) -> list[Verdict]:
    """Return up to `count` verdicts that the user can undo on the review page, latest first."""
    query = (
        select(Verdict)
        .join(Verdict.proposal)
        .where(Verdict.user_id == user_id, Proposal.project_id == project.id)
        .where(Verdict.source == VerdictSource.PAGE, is_active_verdict())
        .options(
            joinedload(Verdict.proposal).options(
                joinedload(Proposal.image), joinedload(Proposal.mask), joinedload(Proposal.round)
            ),
            joinedload(Verdict.mask),
        )
        .order_by(Verdict.id.desc())
        .limit(count)
    )
    with home.read() as session:
        return list(session.scalars(query))


def set_readers(home: Home, project: Project, readers: int, by: str = OWNER_NAME) -> None:
    """Set the number of verdicts that each proposal needs. Resolved proposals are unchanged."""
    if not 1 <= readers <= MAX_READERS:
        raise UserError(f"A proposal can have 1 to {MAX_READERS} readers.")
    # A replaced proposal may still get a late verdict, or reopen when its photo is restored.
    is_reopenable = (Proposal.state == ProposalState.REPLACED) & (
        (Proposal.remaining_verdicts == Proposal.required_verdicts)
        | Proposal.image.has(Image.split == Split.SET_ASIDE)
    )
    is_open = (Proposal.project_id == project.id) & (
        (Proposal.state == ProposalState.OPEN) | is_reopenable
    )
    # A mask that was imported for review needs one verdict besides its author's.
    is_accepted_by_author = exists().where(
        Verdict.proposal_id == Proposal.id,
        Verdict.mask_id == Proposal.mask_id,
        Verdict.source == VerdictSource.IMPORT,
    )
    requested_count = case((is_accepted_by_author, max(readers, 2)), else_=readers)
    verdict_count = (
        Proposal.required_verdicts - Proposal.remaining_verdicts
    )  # kappa needs the count of blind verdicts
    required_count = case((verdict_count > requested_count, verdict_count), else_=requested_count)
    reset = (
        update(Proposal)
        .where(is_open)
        .values(required_verdicts=required_count, remaining_verdicts=required_count)
    )
    with home.write() as session:
        stored_project = session.get_one(Project, project.id)
        if stored_project.readers != readers:
            details = {"from": stored_project.readers, "to": readers}
            record_change(session, project, EventType.READERS_CHANGED, details, by)
        stored_project.readers = readers
        partly_judged_ids = session.scalars(
            select(Proposal.image_id).where(is_open, verdict_count > 0)
        ).all()
        session.execute(reset.where(verdict_count == 0))
    for image_ids in batched(dict.fromkeys(partly_judged_ids), _RECOMPUTE_BATCH_SIZE, strict=False):
        with home.write() as session:
            session.execute(reset.where(Proposal.image_id.in_(image_ids)))
            for image in session.scalars(select(Image).where(Image.id.in_(image_ids))).all():
                recompute_image_state(home, session, image)
    project.readers = readers
