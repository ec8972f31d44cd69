"""Imported masks that a model made: proposals, unless their file carries a person's verdict."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from annotator.projects.proposal_states import (
    create_proposal,
)
from annotator.review.imported_masks import IMPORTED_MASK_RANK
from annotator.review.label_resolution import recompute_image_state
from annotator.review.queue import is_in_review
from annotator.review.submission import (
    Submission,
    submit_verdict,
)
from annotator.storage.home import Home
from annotator.storage.models import (
    Decision,
    Image,
    Label,
    Mask,
    Proposal,
    ProposalState,
    User,
    VerdictSource,
)

_UNREVIEWED_NOTE = "A model made this label, and nobody has judged it. Accept, repair or reject it."


def propose_model_mask(
    home: Home, session: Session, image: Image, mask: Mask, reader_count: int
) -> bool:
    """Queue `mask` as a proposal of the round that made it, in place of the photo's open one.

    Returns False, and adds nothing, if the open one is in review or from a later round.
    """
    open_proposals = select(Proposal, is_in_review()).where(
        Proposal.image_id == image.id, Proposal.state == ProposalState.OPEN
    )
    for existing, is_being_reviewed in session.execute(open_proposals):
        is_newer = mask.round_id and (existing.mask.round_id or 0) > mask.round_id
        if is_being_reviewed or is_newer or existing.is_imported_for_review:
            return False
    proposal = create_proposal(
        session, image.project_id, mask, reader_count, from_file=True, round_id=mask.round_id
    )
    session.flush()
    recompute_image_state(home, session, image, reopen=proposal)
    return True


def restore_accepted_mask(
    home: Home, session: Session, image: Image, mask: Mask, readers: Sequence[User]
) -> None:
    """Record the verdicts that an export carries. They resolve the proposal here too."""
    proposal = create_proposal(session, image.project_id, mask, len(readers), from_file=True)
    session.flush()
    for reader in readers:
        acceptance = Submission(VerdictSource.EXPORT, reader.id, Decision.ACCEPT, mask.id)
        submit_verdict(home, session, proposal, acceptance, recompute=False)
    recompute_image_state(home, session, image)


def flag_label_as_unreviewed(
    home: Home, session: Session, image: Image, mask: Mask, user: User, reader_count: int
) -> None:
    """Handle an import that declares `mask`, which equals the current label, to be a model's.

    It remains the label, is no longer used as ground truth, and is queued for review.
    """
    session.add(Label(image_id=image.id, mask=mask, user_id=user.id, is_baseline=True))
    proposal = create_proposal(
        session,
        image.project_id,
        mask,
        reader_count,
        from_file=True,
        rank=IMPORTED_MASK_RANK,
        note=_UNREVIEWED_NOTE,
    )
    session.flush()
    recompute_image_state(home, session, image, reopen=proposal)
