"""The masks that reviewers have rejected, which are not shown again."""

from collections import defaultdict

from sqlalchemy import ColumnElement, select, union
from sqlalchemy.orm import Session

from annotator.review.label_resolution import is_active_verdict
from annotator.storage.models import (
    Decision,
    Mask,
    Origin,
    Project,
    Proposal,
    ProposalState,
    Verdict,
)

# A mask that was rejected in earlier classes may be right in the current ones.
_CURRENT_CLASS_VERSION = (
    select(Project.class_version).where(Project.id == Proposal.project_id).scalar_subquery()
)


def get_rejected_masks(session: Session, condition: ColumnElement[bool]) -> dict[int, set[str]]:
    """Return, by photo id, the rejected masks and repairs of the proposals matching `condition`."""
    rejected = select(Mask.image_id, Mask.sha256).where(
        condition,
        Proposal.state.in_([ProposalState.REJECTED, ProposalState.CORRECTED]),
        Mask.origin != Origin.BLANK,
        Mask.class_version == _CURRENT_CLASS_VERSION,
    )
    query = union(
        rejected.join(Proposal, Proposal.mask_id == Mask.id),
        rejected.join(Verdict, Verdict.mask_id == Mask.id)
        .join(Verdict.proposal)
        .where(Verdict.decision == Decision.REJECT, is_active_verdict()),
    )
    hashes_by_image_id = defaultdict(set)
    for image_id, sha256 in session.execute(query):
        hashes_by_image_id[image_id].add(sha256)
    return hashes_by_image_id
