"""The only place that creates a verdict row, with a policy for each source of verdicts."""

from collections.abc import Callable
from dataclasses import dataclass

from sqlalchemy import bindparam, exists, select
from sqlalchemy.orm import Session

from annotator.imaging.masks import compute_stored_dice
from annotator.projects.proposal_states import TransitionCause, supersede_proposal
from annotator.review.label_resolution import (
    get_latest_proposal,
    is_active_verdict,
    recompute_image_state,
)
from annotator.review.ranking import rerank_if_due
from annotator.review.strategies import get_review_strategy
from annotator.storage.home import Home
from annotator.storage.models import (
    MODEL_ORIGINS,
    Decision,
    Label,
    Mask,
    Origin,
    Project,
    Proposal,
    ProposalState,
    RoundImage,
    RoundRole,
    Split,
    Verdict,
    VerdictSource,
    generate_key,
)
from annotator.utils.errors import VerdictRefusedError
from learner.acquisition.candidate_masks import SIMILARITY_DICE_THRESHOLD

# These statements are built once: building one takes longer than running it.
_IS_SCORED = select(
    exists().where(
        RoundImage.image_id == bindparam("photo"),
        RoundImage.role == RoundRole.TEST,
        Mask.id == RoundImage.mask_id,
        Mask.class_version >= bindparam("version"),  # a partial test mask may be completed
    )
)
_IS_ADJUDICATED = select(
    exists().where(
        Proposal.image_id == bindparam("photo"),
        (Proposal.id == bindparam("proposal")) | (Proposal.parent_id == bindparam("proposal")),
        Verdict.proposal_id == Proposal.id,
        Verdict.source == VerdictSource.RULING,
        is_active_verdict(),
    )
)


class FrozenMaskError(VerdictRefusedError):
    def __init__(self, image_name: str) -> None:
        super().__init__(image_name, "A round has been scored on this test mask, so it is frozen.")


class AlreadyAdjudicatedError(VerdictRefusedError):
    def __init__(self, image_name: str) -> None:
        super().__init__(
            image_name, "An owner has ruled on this mask, and only an owner can take that back."
        )


def _check_not_frozen(session: Session, proposal: Proposal) -> None:
    if proposal.mask.origin not in MODEL_ORIGINS and session.scalar(
        _IS_SCORED, {"photo": proposal.image_id, "version": proposal.mask.class_version}
    ):
        raise FrozenMaskError(proposal.image.name)


def _check_not_adjudicated(session: Session, proposal: Proposal) -> None:
    parameters = {"proposal": proposal.id, "photo": proposal.image_id}
    if proposal.state != ProposalState.OPEN and session.scalar(_IS_ADJUDICATED, parameters):
        raise AlreadyAdjudicatedError(proposal.image.name)


@dataclass(frozen=True)
class VerdictPolicy:
    """The steps of `submit_verdict` that depend on the verdict's source.

    Attributes:
        checks: Each raises `VerdictRefusedError` if the proposal takes no such verdict.
        updates_queue: A rejection supersedes similar newer proposals, and every verdict counts
            toward the next reranking.
        reopens_on_undo: An undo makes its proposal the image's open one.
        records_criteria: The verdict was given under this project's criteria.
    """

    checks: tuple[Callable[[Session, Proposal], None], ...] = ()
    updates_queue: bool = False
    reopens_on_undo: bool = False
    records_criteria: bool = True


POLICIES: dict[VerdictSource, VerdictPolicy] = {
    VerdictSource.PAGE: VerdictPolicy(
        (_check_not_frozen, _check_not_adjudicated), updates_queue=True, reopens_on_undo=True
    ),
    # A verdict that arrives after a ruling is stored, and the ruling still overrides it.
    VerdictSource.LABEL_STUDIO: VerdictPolicy((_check_not_frozen,), updates_queue=True),
    # A table judges only a model's masks, which are never frozen.
    VerdictSource.TABLE: VerdictPolicy(updates_queue=True),
    VerdictSource.RULING: VerdictPolicy((_check_not_frozen,)),
    # An import skips frozen test masks itself, since it reports each skipped file.
    VerdictSource.IMPORT: VerdictPolicy(),
    VerdictSource.EXPORT: VerdictPolicy(records_criteria=False),
    # Cubes have no test set.
    VerdictSource.MARK: VerdictPolicy(),
}


@dataclass(frozen=True)
class Submission:
    """A verdict that is not stored yet. `source` selects its policy."""

    source: VerdictSource
    user_id: int
    decision: Decision
    mask_id: int
    undoes: Verdict | None = None  # an undo is stored with the source of the verdict it undoes
    key: str | None = None  # idempotency key; None generates one
    milliseconds: int | None = None
    criterion: str | None = None
    criteria_version: int | None = None  # None: the project's current version


def build_undo(source: VerdictSource, user_id: int, verdict: Verdict) -> Submission:
    return Submission(source, user_id, Decision.UNDO, verdict.mask_id, undoes=verdict)


def check_verdict_allowed(session: Session, proposal: Proposal, source: VerdictSource) -> None:
    """Raise `VerdictRefusedError` unless `proposal` accepts a verdict from `source`."""
    if proposal.image.split == Split.SET_ASIDE:
        raise VerdictRefusedError(
            proposal.image.name,
            "This photo is set aside, and is not judged until an owner brings it back.",
        )
    for check in POLICIES[source].checks:
        check(session, proposal)


def submit_verdict(
    home: Home,
    session: Session,
    proposal: Proposal,
    submission: Submission,
    *,
    is_checked: bool = False,
    recompute: bool = True,
) -> Verdict:
    """Store a verdict on `proposal`, and update its image and the queue as the policy requires.

    Args:
        is_checked: The caller has called `check_verdict_allowed`, before writing rows of its own.
        recompute: If False, only the rows are added. The caller then calls
            `recompute_image_state` once, after its last verdict on the image.

    Raises:
        VerdictRefusedError: The image is set aside, or a check of the policy failed.
    """
    policy = POLICIES[submission.source]
    if not is_checked:
        check_verdict_allowed(session, proposal, submission.source)
    project = session.get_one(Project, proposal.project_id) if policy.records_criteria else None
    verdict = _insert_verdict(session, proposal, submission, project)
    if not recompute:
        return verdict
    reopens = policy.reopens_on_undo and verdict.decision == Decision.UNDO
    recompute_image_state(home, session, proposal.image, proposal if reopens else None)
    if policy.updates_queue:
        if proposal.state == ProposalState.REJECTED:
            _reopen_latest_proposal(home, session, proposal)
            _supersede_similar_proposals(home, session, proposal, verdict.mask)
        rerank_if_due(session, project or session.get_one(Project, proposal.project_id))
    return verdict


def _insert_verdict(
    session: Session, proposal: Proposal, submission: Submission, project: Project | None
) -> Verdict:
    """Insert the verdict and, for an acceptance, a label that is current once readers agree."""
    undone = submission.undoes
    version = submission.criteria_version
    if project:
        version = min(version or project.criteria_version, project.criteria_version)
    verdict = Verdict(
        key=submission.key or generate_key(),
        proposal_id=proposal.id,
        mask_id=submission.mask_id,
        user_id=submission.user_id,
        decision=submission.decision,
        source=undone.source if undone else submission.source,
        undoes_id=undone.id if undone else None,
        milliseconds=submission.milliseconds,
        criterion=submission.criterion,
        criteria_version=version,
    )
    session.add(verdict)
    session.flush()
    if verdict.decision == Decision.ACCEPT:
        session.add(
            Label(
                image_id=proposal.image_id,
                mask_id=verdict.mask_id,
                user_id=verdict.user_id,
                verdict_id=verdict.id,
            )
        )
    return verdict


def _reopen_latest_proposal(home: Home, session: Session, rejected: Proposal) -> None:
    """Reopen a round's newer proposal that an undo on the `rejected` one had displaced."""
    image = rejected.image
    latest = get_latest_proposal(session, image.id)
    if latest and get_review_strategy(image).can_reopen_after_undo(latest):
        recompute_image_state(home, session, image, reopen=latest)


def _supersede_similar_proposals(
    home: Home, session: Session, proposal: Proposal, rejected_mask: Mask
) -> None:
    """Supersede similar masks that a later round proposed before the rejection arrived."""
    if rejected_mask.origin == Origin.BLANK:
        return
    query = select(Proposal).where(
        Proposal.image_id == rejected_mask.image_id,
        Proposal.state == ProposalState.OPEN,
        Proposal.round_id > (proposal.round_id or 0),
    )
    for newer in session.scalars(query).all():
        dice = compute_stored_dice(home, newer.mask.sha256, rejected_mask.sha256)
        is_comparable = newer.mask.class_version == rejected_mask.class_version
        if is_comparable and dice >= SIMILARITY_DICE_THRESHOLD:
            supersede_proposal(newer, TransitionCause.SIMILAR_REJECTED)
