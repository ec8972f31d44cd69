"""The only module that creates a proposal or changes its state.

It is in `projects` because a change of split closes proposals, and `review` imports `projects`.
The session hooks in `storage/pending_counter.py` keep `Project.pending` equal to the open count.
"""

from enum import Enum, auto
from typing import TypedDict, Unpack

from sqlalchemy import ColumnElement, update
from sqlalchemy.orm import Session

from annotator.imaging.masks import store_empty_mask
from annotator.storage.home import Home
from annotator.storage.models import Image, Mask, Origin, Proposal, ProposalState


class TransitionCause(Enum):
    HISTORY = auto()  # `recompute_image_state` derived the state from the active verdicts
    NEWER_ROUND = auto()  # a later round proposed masks for the image
    SIMILAR_REJECTED = auto()  # a late verdict rejected a similar mask of an earlier round
    HELD_OUT = auto()  # the image joined the test set, or was withheld
    CLASSES_CHANGED = auto()  # a class was added, merged or split


# For each cause: (source states, target states). Every proposal starts as OPEN. No state is final:
# a verdict can be undone, and a late verdict on a replaced proposal still counts.
TRANSITIONS: dict[TransitionCause, tuple[set[ProposalState], set[ProposalState]]] = {
    TransitionCause.HISTORY: (set(ProposalState), set(ProposalState)),
    TransitionCause.NEWER_ROUND: (
        {ProposalState.OPEN, ProposalState.DISPUTED},
        {ProposalState.REPLACED},
    ),
    TransitionCause.SIMILAR_REJECTED: ({ProposalState.OPEN}, {ProposalState.REPLACED}),
    TransitionCause.CLASSES_CHANGED: ({ProposalState.OPEN}, {ProposalState.REPLACED}),
    TransitionCause.HELD_OUT: ({ProposalState.OPEN}, {ProposalState.REPLACED}),
}


class InvalidTransitionError(RuntimeError):
    """A programming error: `TRANSITIONS` does not allow the change."""

    def __init__(
        self, source: ProposalState, target: ProposalState, cause: TransitionCause
    ) -> None:
        super().__init__(f"{cause.name} cannot change a proposal from {source} to {target}.")
        self.source, self.target, self.cause = source, target, cause


class ProposalFields(TypedDict, total=False):
    """The optional columns of a new `Proposal`."""

    round_id: int | None
    parent_id: int | None
    piece_id: int | None
    note: str | None
    rank: float
    features: dict[str, object] | None
    probabilities_sha256: str | None
    from_file: bool
    is_converted: bool
    is_second_look: bool


def create_proposal(
    session: Session,
    project_id: int,
    mask: Mask,
    reader_count: int,
    **fields: Unpack[ProposalFields],
) -> Proposal:
    """Add an open proposal of `mask` that needs `reader_count` verdicts. It is not flushed."""
    proposal = Proposal(
        project_id=project_id,
        image_id=mask.image_id,
        mask=mask,
        state=ProposalState.OPEN,
        required_verdicts=reader_count,
        remaining_verdicts=reader_count,
        **fields,
    )
    session.add(proposal)
    return proposal


def create_blank_proposal(
    home: Home, session: Session, image: Image, reader_count: int, **fields: Unpack[ProposalFields]
) -> Proposal:
    """Add an open proposal of an empty mask, on which a person annotates `image`."""
    mask = Mask(image_id=image.id, sha256=store_empty_mask(home, image.size), origin=Origin.BLANK)
    return create_proposal(session, image.project_id, mask, reader_count, **fields)


def set_proposal_state(proposal: Proposal, state: ProposalState, cause: TransitionCause) -> None:
    sources, targets = TRANSITIONS[cause]
    if proposal.state not in sources or state not in targets:
        raise InvalidTransitionError(proposal.state, state, cause)
    proposal.state = state


def supersede_proposal(proposal: Proposal, cause: TransitionCause) -> None:
    set_proposal_state(proposal, ProposalState.REPLACED, cause)


def supersede_matching_proposals(
    session: Session, condition: ColumnElement[bool], cause: TransitionCause
) -> None:
    """In one statement, supersede the proposals that match `condition` and that `cause` allows."""
    sources, _ = TRANSITIONS[cause]
    session.execute(
        update(Proposal)
        .where(Proposal.state.in_(sorted(sources)), condition)
        .values(state=ProposalState.REPLACED)
    )
