"""How an image is reviewed: as a whole (photos) or region by region (cubes)."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from annotator.projects.proposal_states import TransitionCause, set_proposal_state
from annotator.review.class_conversion import ClassConverter
from annotator.review.consensus import Outcome
from annotator.review.precedence import select_label
from annotator.review.region_composition import build_composed_label
from annotator.storage.home import Home
from annotator.storage.models import (
    ACTIVE_SPLITS,
    HUMAN_ORIGINS,
    MODEL_ORIGINS,
    Image,
    Label,
    Mask,
    Origin,
    Project,
    Proposal,
    ProposalState,
    Split,
)

_LABELS = select(Label).where(Label.image_id == bindparam("photo")).order_by(Label.id)


_UNACCEPTED_STATES = (ProposalState.REJECTED, ProposalState.CORRECTED, ProposalState.DISPUTED)


def _has_dispute(outcomes: dict[int, Outcome]) -> bool:
    return any(outcome.state == ProposalState.DISPUTED for outcome in outcomes.values())


def _filter_reviewable(
    image: Image, pending: Sequence[Proposal], outcomes: dict[int, Outcome]
) -> list[Proposal]:
    """Return the `pending` proposals that the photo's label and split allow in the queue."""
    is_disputed = _has_dispute(outcomes)
    needs_label = image.label is None or image.label.is_unreviewed
    return [
        proposal
        for proposal in pending
        if (proposal.is_imported_for_review or (needs_label and not is_disputed))
        and (
            image.split in ACTIVE_SPLITS
            or (image.split == Split.TEST and proposal.mask.origin not in MODEL_ORIGINS)
        )
    ]


def _store_states(
    proposals: Sequence[Proposal], outcomes: dict[int, Outcome], queued: Sequence[Proposal]
) -> None:
    """Store each outcome. A proposal that lacks verdicts is replaced, unless it is in `queued`."""
    queued_ids = {proposal.id for proposal in queued}
    for proposal in proposals:
        state = outcomes[proposal.id].state
        if state == ProposalState.OPEN and proposal.id not in queued_ids:
            state = ProposalState.REPLACED
        set_proposal_state(proposal, state, TransitionCause.HISTORY)


def _select_current_label(
    session: Session,
    image: Image,
    labels: Sequence[Label],
    history: ResolvedHistory,
    converter: ClassConverter,
) -> Label | None:
    """Return the label that `precedence` selects among those that the history still supports."""
    proposals, outcomes = history.proposals, history.outcomes
    proposals_by_verdict_id = {
        verdict.id: p for p in proposals if (verdict := outcomes[p.id].agreed)
    }
    review_ids_by_hash = {
        converter.get_content_key(p.mask): p.id
        for p in proposals
        if p.is_imported_for_review
        and (not p.is_second_look or outcomes[p.id].state in _UNACCEPTED_STATES)
    }
    unaccepted_hashes = {
        converter.get_content_key(p.mask)
        for p in proposals
        if p.from_file and outcomes[p.id].state in _UNACCEPTED_STATES
    }
    # A person's file replaces the earlier one permanently.
    imported_labels = [
        label for label in labels if label.verdict_id is None and not label.is_unreviewed
    ]

    def is_supported(label: Label) -> bool:
        key = converter.get_content_key(label.mask)
        if image.split == Split.TEST and label.mask.origin not in HUMAN_ORIGINS:
            return False
        if label.is_unreviewed:
            is_judged = key in review_ids_by_hash or key in unaccepted_hashes
            return converter.is_current(label.mask) and not is_judged
        if label.verdict_id is None:
            is_redeclared = any(
                other.is_unreviewed
                and other.id > label.id
                and converter.get_content_key(other.mask) == key
                for other in labels
            )
            is_latest = label is imported_labels[-1] or label is image.source_label
            return is_latest and key not in review_ids_by_hash and not is_redeclared
        proposal = proposals_by_verdict_id.get(label.verdict_id)
        return proposal is not None and proposal.id >= review_ids_by_hash.get(key, 0)

    return select_label(session, filter(is_supported, labels), converter.is_coarser)


def _select_open_proposal(
    session: Session, image: Image, history: ResolvedHistory, converter: ClassConverter
) -> Proposal | None:
    """Return the proposal to queue. It is new if the best one is of earlier classes."""
    eligible = _filter_reviewable(image, history.pending, history.outcomes)
    eligible.sort(key=lambda p: (p is history.reopen, -p.remaining_verdicts, p.id), reverse=True)
    best = next((p for p in eligible if converter.is_current(p.mask)), None)
    current_hashes = {p.mask.sha256 for p in history.proposals if converter.is_current(p.mask)}
    if (
        image.partial_label
        and image.split in ACTIVE_SPLITS
        and not _has_dispute(history.outcomes)
        and not (best and (best.is_imported_for_review or _has_verdicts(best)))
        and converter.convert_mask(image.partial_label.mask).sha256 not in current_hashes
        and not (best and converter.is_confined(best, image.partial_label))
    ):
        return converter.propose_partial_label(session, image)
    if best is None and eligible and (eligible[0] is history.reopen or not current_hashes):
        return converter.convert_proposal(session, eligible[0])
    return best


def _has_verdicts(proposal: Proposal) -> bool:
    return proposal.remaining_verdicts < proposal.required_verdicts


@dataclass(frozen=True)
class Card:
    image: Image
    mask: Mask | None  # the mask of its label, else of its latest proposal
    proposal: Proposal | None  # the proposal that a new verdict applies to
    state: str


def _get_label_state(label: Label) -> str:
    if label.is_unreviewed:
        return "unreviewed"
    if label.mask.is_no_wound:
        return "no wound"
    return "accepted" if label.verdict_id else "imported"


@dataclass(frozen=True)
class ResolvedHistory:
    """An image's proposals, with the outcome of each one's active verdicts."""

    proposals: Sequence[Proposal]
    outcomes: dict[int, Outcome]  # by proposal id
    pending: Sequence[Proposal]  # those that still need verdicts
    reopen: Proposal | None  # the proposal that the caller asks to reopen


class ReviewStrategy(ABC):
    has_regions: ClassVar[bool]  # whether a proposal covers only part of its image

    @abstractmethod
    def update_image(
        self, home: Home, session: Session, image: Image, history: ResolvedHistory
    ) -> None:
        """Set `image.label`, and store the state of each proposal in `history`."""

    @abstractmethod
    def can_reopen_after_undo(self, latest: Proposal) -> bool:
        """Return whether rejecting an earlier proposal again returns `latest` to the queue."""

    @abstractmethod
    def build_card(
        self, image: Image, latest: Proposal | None, proposals_by_mask_id: Mapping[int, Proposal]
    ) -> Card:
        """Return the gallery card of `image`, whose open or newest proposal is `latest`."""


class WholeImageReview(ReviewStrategy):
    """At most one proposal is open: `reopen`, else the one that lacks the fewest verdicts."""

    has_regions = False

    def update_image(
        self, home: Home, session: Session, image: Image, history: ResolvedHistory
    ) -> None:
        converter = ClassConverter(home, session.get_one(Project, image.project_id))
        labels = session.scalars(_LABELS, {"photo": image.id}).all()
        originals = [label for label in labels if label.source_id is None]
        source = _select_current_label(session, image, originals, history, converter)
        converter.assign_label(image, source, labels)
        queued = _select_open_proposal(session, image, history, converter)
        _store_states(history.proposals, history.outcomes, [queued] if queued else [])

    def can_reopen_after_undo(self, latest: Proposal) -> bool:
        return latest.state == ProposalState.REPLACED and latest.round_id is not None

    def build_card(
        self, image: Image, latest: Proposal | None, proposals_by_mask_id: Mapping[int, Proposal]
    ) -> Card:
        if latest and latest.state == ProposalState.OPEN:
            return Card(image, latest.mask, latest, "to review")
        if image.partial_label and not (latest and latest.state == ProposalState.DISPUTED):
            return Card(image, image.partial_label.mask, None, "partly labelled")
        if image.label and image.source_label:
            mask = image.source_label.mask
            source = proposals_by_mask_id.get(mask.id) or proposals_by_mask_id.get(
                mask.base_id or 0
            )
            return Card(image, mask, source, _get_label_state(image.label))
        if latest:
            return Card(image, latest.mask, latest, latest.state.value)
        return Card(image, None, None, "no mask")


class RegionReview(ReviewStrategy):
    """Regions are reviewed independently, so several are open. Accepted ones compose the label."""

    has_regions = True

    def update_image(
        self, home: Home, session: Session, image: Image, history: ResolvedHistory
    ) -> None:
        is_active = image.split in ACTIVE_SPLITS
        regions = [p for p in history.pending if is_active and p.mask.origin != Origin.BLANK]
        _store_states(history.proposals, history.outcomes, regions)
        image.label = build_composed_label(home, session, image)

    def can_reopen_after_undo(self, latest: Proposal) -> bool:
        return False

    def build_card(
        self, image: Image, latest: Proposal | None, proposals_by_mask_id: Mapping[int, Proposal]
    ) -> Card:
        if image.label:
            return Card(image, image.label.mask, None, "marked")
        return Card(image, None, None, "no marks")


def get_review_strategy(image: Image) -> ReviewStrategy:
    """Choose by the image alone, so that a verdict need not load its project."""
    return RegionReview() if image.cube else WholeImageReview()
