"""Return a label to the review queue. It stays the label until a verdict rejects or replaces it."""

from collections.abc import Sequence
from enum import StrEnum

from sqlalchemy import select
from sqlalchemy.orm import Session

from annotator.projects.proposal_states import create_proposal
from annotator.review.imported_masks import IMPORTED_MASK_RANK
from annotator.review.label_resolution import recompute_image_state
from annotator.storage.home import Home
from annotator.storage.models import ACTIVE_SPLITS, Image, Project, Proposal, ProposalState

_NOTE = "Second look: a check found that this label may be wrong. Accept, repair or reject it."
_RANK_RANGE = 0.1  # keeps second looks ahead of a model's proposals
_WAITING_STATES = (ProposalState.OPEN, ProposalState.DISPUTED)


class SecondLook(StrEnum):
    QUEUED = "queued"  # the photo waits for a verdict
    CONFIRMED = "confirmed"  # its label is the outcome of a second look


def load_second_looks(
    session: Session, project: Project, images: Sequence[Image]
) -> dict[int, SecondLook]:
    """Return the state of each of `images` that has one, by image id."""
    mask_ids = {image.id: image.label.mask_id for image in images if image.label}
    query = select(Proposal.image_id, Proposal.state, Proposal.agreed_mask_id).where(
        Proposal.project_id == project.id,
        Proposal.state.in_(_WAITING_STATES) | Proposal.is_second_look,
    )
    states = {}
    for image_id, state, agreed_mask_id in session.execute(query):
        if state in _WAITING_STATES:
            states[image_id] = SecondLook.QUEUED
        elif agreed_mask_id and agreed_mask_id == mask_ids.get(image_id):
            states.setdefault(image_id, SecondLook.CONFIRMED)
    return states


def queue_second_look(home: Home, session: Session, checked: Image, position: float) -> bool:
    """Queue the label that `checked` had, at `position` (0 to 1) among the second looks.

    Returns False if the photo has since left training, got another label or joined the queue.
    """
    image = session.get(Image, checked.id)
    if not (image and image.label and image.label_id == checked.label_id):
        return False
    waiting = select(Proposal.id).where(
        Proposal.image_id == image.id, Proposal.state.in_(_WAITING_STATES)
    )
    if image.split not in ACTIVE_SPLITS or session.scalar(waiting):
        return False
    proposal = create_proposal(
        session,
        image.project_id,
        image.label.mask,
        session.get_one(Project, image.project_id).readers,
        rank=IMPORTED_MASK_RANK + _RANK_RANGE * position,
        note=_NOTE,
        is_second_look=True,
    )
    session.flush()
    recompute_image_state(home, session, image, reopen=proposal)
    return True
