"""Lease proposals to readers, so that each gets the verdicts that it needs and no more.

These statements are built once: building one takes longer than running it.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, Select, bindparam, exists, func, select, true, update
from sqlalchemy.orm import Mapped, Session, aliased, joinedload

from annotator.storage.home import Home
from annotator.storage.models import (
    Base,
    Project,
    Proposal,
    ProposalState,
    ReviewAssignment,
    get_utc_now,
)
from annotator.utils.errors import NotFoundError

LEASE_DURATION = timedelta(seconds=60)  # a review page renews this while it is in use
_MAX_LEASE_DURATION = 2 * LEASE_DURATION  # allows for servers whose clocks differ
EXCLUSIVE_LEASE_COUNT = 2  # on screen and next; an idle reader may preempt later leases
_LEASE_RENEWAL_TOLERANCE = timedelta(seconds=5)  # a smaller extension is not written

# Why a reader's lease on a proposal that is still open has ended. The review page reads these.
JUDGED = "judged"  # this reader has given a verdict
TAKEN = "taken"  # it is leased to other readers

QUEUE_ORDER = (Proposal.remaining_verdicts, Proposal.rank, Proposal.id)
_PROJECT_FILTER = Proposal.project_id == bindparam("project")
_EAGER_PROPOSALS = select(Proposal).options(
    joinedload(Proposal.image), joinedload(Proposal.mask), joinedload(Proposal.round)
)
_PROPOSAL_BY_ID = _EAGER_PROPOSALS.where(_PROJECT_FILTER, Proposal.id == bindparam("proposal"))
_USER_ASSIGNMENT = (ReviewAssignment.proposal_id == Proposal.id) & (
    ReviewAssignment.user_id == bindparam("user")
)
_ID_FILTER = Proposal.id.in_(bindparam("ids", expanding=True))


def _is_unexpired(lease_expires_at: Mapped[datetime | None]) -> ColumnElement[bool]:
    """A lease that expires too far ahead predates a backward clock step, and is ignored."""
    return lease_expires_at.between(
        bindparam(None, callable_=get_utc_now),
        bindparam(None, callable_=lambda: get_utc_now() + _MAX_LEASE_DURATION),
    )


def _has_capacity(exclusive_only: bool = False) -> ColumnElement[bool]:
    other = aliased(ReviewAssignment)
    lease_count = select(func.count()).where(
        other.proposal_id == Proposal.id,
        other.user_id != bindparam("user"),
        _is_unexpired(other.lease_expires_at),
        ~other.has_verdict,
        other.is_exclusive if exclusive_only else true(),
    )
    return lease_count.scalar_subquery() < Proposal.remaining_verdicts


def _select_assignable(skipped: bool, exclusive_only: bool) -> Select:
    skip_count = select(ReviewAssignment.skip_count).where(_USER_ASSIGNMENT)
    is_unseen = ~skip_count.where(
        ReviewAssignment.has_verdict | (ReviewAssignment.skip_count > 0)
    ).exists()
    condition = (
        skip_count.where(~ReviewAssignment.has_verdict, ReviewAssignment.skip_count > 0).exists()
        if skipped
        else is_unseen
    )
    skip_order = [skip_count.scalar_subquery()] if skipped else []
    return (
        _EAGER_PROPOSALS.where(
            _PROJECT_FILTER,
            Proposal.state == ProposalState.OPEN,
            ~_ID_FILTER,
            condition,
            _has_capacity(exclusive_only),
        )
        .order_by(*skip_order, *QUEUE_ORDER)
        .limit(bindparam("limit"))
    )


_LEASE_STATES = (
    select(Proposal.id, Proposal.project_id, Proposal.state, _has_capacity().label("has_capacity"))
    .add_columns(
        ReviewAssignment.has_verdict,
        ReviewAssignment.lease_expires_at,
        ReviewAssignment.is_exclusive,
    )
    .add_columns(_is_unexpired(ReviewAssignment.lease_expires_at).label("is_unexpired"))
    .outerjoin(ReviewAssignment, _USER_ASSIGNMENT)
    .where(_ID_FILTER)
)
# In order of preference, each with whether it preempts another reader's non-exclusive lease.
_ASSIGNMENT_QUERIES = [
    (_select_assignable(skipped=False, exclusive_only=False), False),
    (_select_assignable(skipped=False, exclusive_only=True), True),
    (_select_assignable(skipped=True, exclusive_only=False), False),
]
_JUDGED_OPEN_COUNT = select(func.count()).where(
    _PROJECT_FILTER,
    Proposal.state == ProposalState.OPEN,
    Proposal.remaining_verdicts < bindparam("readers"),
    _USER_ASSIGNMENT,
    ReviewAssignment.has_verdict,
)
_PENDING_COUNT = select(Project.pending).where(Project.id == bindparam("project"))
_ASSIGNMENT_TABLE = Base.metadata.tables["readings"]
_INSERT_ASSIGNMENT = _ASSIGNMENT_TABLE.insert()
_UPDATE_ASSIGNMENT = _ASSIGNMENT_TABLE.update().where(
    ReviewAssignment.proposal_id == bindparam("proposal"),
    ReviewAssignment.user_id == bindparam("user"),
)


def select_proposals(project: Project) -> Select:
    return _EAGER_PROPOSALS.where(Proposal.project_id == project.id)


def find_proposal(session: Session, project: Project, proposal_id: int) -> Proposal:
    proposal = session.scalar(_PROPOSAL_BY_ID, {"project": project.id, "proposal": proposal_id})
    if proposal is None:
        raise NotFoundError(
            "proposal",
            proposal_id,
            "This project has no such proposal. Its photo may have been erased.",
        )
    return proposal


def is_leased() -> ColumnElement[bool]:
    return exists().where(
        ReviewAssignment.proposal_id == Proposal.id,
        _is_unexpired(ReviewAssignment.lease_expires_at),
    )


def is_in_review() -> ColumnElement[bool]:
    """Return the condition that a proposal has a verdict, lease or draft, so rounds keep it."""
    has_draft = exists().where(
        ReviewAssignment.proposal_id == Proposal.id, ReviewAssignment.repair_steps.is_not(None)
    )
    return (Proposal.remaining_verdicts < Proposal.required_verdicts) | is_leased() | has_draft


def acquire_lease(session: Session, proposal_id: int, user_id: int, is_exclusive: bool) -> None:
    values = {"lease_expires_at": get_utc_now() + LEASE_DURATION, "is_exclusive": is_exclusive}
    session.flush()
    connection = session.connection()
    if not connection.execute(
        _UPDATE_ASSIGNMENT, {"proposal": proposal_id, "user": user_id, **values}
    ).rowcount:
        connection.execute(
            _INSERT_ASSIGNMENT, {"proposal_id": proposal_id, "user_id": user_id, **values}
        )


def _is_recently_renewed(lease_expires_at: datetime | None) -> bool:
    if lease_expires_at is None:
        return False
    return abs(get_utc_now() + LEASE_DURATION - lease_expires_at) < _LEASE_RENEWAL_TOLERANCE


def _renew_leases(
    session: Session, project: Project, user_id: int, leased_ids: Sequence[int]
) -> dict[int, str]:
    """Renew the leases on `leased_ids`. Return, by id, why each of the others has ended."""
    end_reasons = dict.fromkeys(leased_ids, TAKEN)  # an id without a row was erased
    session.flush()
    rows = session.connection().execute(_LEASE_STATES, {"user": user_id, "ids": list(leased_ids)})
    rows_by_id = {row.id: row for row in rows if row.project_id == project.id}
    renewed_count = 0
    for row in (rows_by_id[key] for key in list(end_reasons) if key in rows_by_id):
        if row.state != ProposalState.OPEN:
            end_reasons[row.id] = row.state
        elif row.has_verdict:
            end_reasons[row.id] = JUDGED
        # An exclusive lease is on screen, so it is renewed even without capacity.
        elif row.has_capacity or (row.is_exclusive and row.is_unexpired):
            del end_reasons[row.id]
            is_exclusive = renewed_count < EXCLUSIVE_LEASE_COUNT
            renewed_count += 1
            if is_exclusive != row.is_exclusive or not _is_recently_renewed(row.lease_expires_at):
                acquire_lease(session, row.id, user_id, is_exclusive)
    return end_reasons


def _preempt_lease(session: Session, proposal: Proposal, user_id: int) -> None:
    preemptible = select(ReviewAssignment).where(
        ReviewAssignment.proposal_id == proposal.id,
        ReviewAssignment.user_id != user_id,
        _is_unexpired(ReviewAssignment.lease_expires_at),
        ~ReviewAssignment.has_verdict,
        ~ReviewAssignment.is_exclusive,
    )
    if assignment := session.scalar(preemptible.limit(1)):
        assignment.lease_expires_at = None


def assign_proposals(
    session: Session, project: Project, user_id: int, count: int, leased_ids: Sequence[int]
) -> tuple[list[Proposal], dict[int, str]]:
    """Do the work of `get_next_proposals` within the transaction of `session`."""
    end_reasons = _renew_leases(session, project, user_id, leased_ids)
    leased_count = len(set(leased_ids) - end_reasons.keys())
    assigned: list[Proposal] = []
    for query, preempts in _ASSIGNMENT_QUERIES:
        max_count = min(count, EXCLUSIVE_LEASE_COUNT - leased_count) if preempts else count
        limit = max_count - len(assigned)
        if limit <= 0:
            continue
        values = {"project": project.id, "user": user_id, "limit": limit}
        excluded_ids = [*leased_ids, *(proposal.id for proposal in assigned)]
        for proposal in session.scalars(query, values | {"ids": excluded_ids}).all():
            if preempts:
                _preempt_lease(session, proposal, user_id)
            acquire_lease(
                session, proposal.id, user_id, leased_count + len(assigned) < EXCLUSIVE_LEASE_COUNT
            )
            assigned.append(proposal)
    return assigned, end_reasons


def get_next_proposals(
    home: Home, project: Project, user_id: int, count: int, leased_ids: Sequence[int] = ()
) -> tuple[list[Proposal], dict[int, str]]:
    """Lease up to `count` more proposals. `leased_ids` starts with the one on screen.

    Also returns, for each of `leased_ids` whose lease has ended, its state, `JUDGED` or `TAKEN`.
    """
    with home.write(project) as session:
        return assign_proposals(session, project, user_id, count, leased_ids)


def release_proposals(
    home: Home, project: Project, user_id: int, leased_ids: Sequence[int] | None = None
) -> None:
    """Release the user's leases on `leased_ids`, or all of the user's leases if it is None."""
    proposal_ids = select(Proposal.id).where(
        Proposal.project_id == project.id,
        true() if leased_ids is None else Proposal.id.in_(leased_ids),
    )
    with home.write(project) as session:
        session.execute(
            update(ReviewAssignment)
            .where(
                ReviewAssignment.user_id == user_id, ReviewAssignment.proposal_id.in_(proposal_ids)
            )
            .values(lease_expires_at=None)
        )


def count_open_proposals(session: Session, project: Project, user_id: int | None = None) -> int:
    """Count open proposals; with `user_id`, only those that the user has not judged."""
    session.flush()
    values = {"project": project.id, "user": user_id, "readers": project.readers}
    pending = session.connection().execute(_PENDING_COUNT, values).scalar_one()
    if user_id and project.readers > 1:
        pending -= session.connection().execute(_JUDGED_OPEN_COUNT, values).scalar_one()
    return pending


def count_pending(home: Home, project: Project, user_id: int | None = None) -> int:
    with home.read() as session:
        return count_open_proposals(session, project, user_id)
