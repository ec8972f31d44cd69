"""Session hooks that keep `Project.pending` equal to the number of open proposals.

The response to every verdict includes that number, and counting would dominate its latency.
"""

from collections import Counter

from sqlalchemy import Engine, bindparam, event, func, inspect, select, update
from sqlalchemy.orm import ORMExecuteState, Session

from annotator.storage.class_version import assign_class_versions
from annotator.storage.models import Project, Proposal, ProposalState

OPEN_PROPOSAL_COUNT = (
    select(func.count())
    .where(Proposal.project_id == Project.id, Proposal.state == ProposalState.OPEN)
    .scalar_subquery()
)
_INCREMENT_PENDING = (
    update(Project)
    .where(Project.id == bindparam("project"))
    .values(pending=Project.pending + bindparam("delta"))
)


class WriteSession(Session):
    """A session that holds the write lock of `project_id` or, if that is None, of the home."""

    def __init__(
        self, engine: Engine, project_id: int | None, class_version: int | None = None
    ) -> None:
        super().__init__(engine, expire_on_commit=False)
        self.project_id = project_id
        self.class_version = class_version  # of the caller's `Project`, if it passed one


@event.listens_for(WriteSession, "before_flush")
def _assign_class_versions(session: WriteSession, _context: object, _instances: object) -> None:
    assign_class_versions(session, session.project_id, session.class_version)


@event.listens_for(WriteSession, "after_flush")
def _count_state_changes(session: WriteSession, _context: object) -> None:
    deltas: Counter[int] = Counter()
    for row in (*session.new, *session.dirty):
        if isinstance(row, Proposal):
            previous_states = inspect(row).attrs.state.history.non_added()
            was_open = ProposalState.OPEN in previous_states and row not in session.new
            deltas[row.project_id] += (row.state == ProposalState.OPEN) - was_open
    for project_id, delta in deltas.items():
        # Checked on SQLite too, so that any test detects a write under the wrong lock.
        assert session.project_id in (None, project_id), "the proposal's project is not locked"
        if delta:
            session.connection().execute(
                _INCREMENT_PENDING, {"project": project_id, "delta": delta}
            )


@event.listens_for(WriteSession, "do_orm_execute")
def _detect_bulk_change(state: ORMExecuteState) -> None:
    if not state.is_select and state.bind_mapper is inspect(Proposal):
        state.session.info["needs_recount"] = True


@event.listens_for(WriteSession, "before_commit")
def _recount_pending(session: WriteSession) -> None:
    if session.info.pop("needs_recount", False):
        session.flush()
        statement = update(Project).values(pending=OPEN_PROPOSAL_COUNT)
        if session.project_id is not None:
            statement = statement.where(Project.id == session.project_id)
        session.connection().execute(statement)
