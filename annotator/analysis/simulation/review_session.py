"""A simulated review session. Each action calls the same function as the review page."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from annotator.analysis.simulation.config import SimulationConfig
from annotator.analysis.simulation.results import Action
from annotator.analysis.simulation.reviewer import SimulatedReviewer
from annotator.imaging.masks import load_mask
from annotator.review.editing import operations
from annotator.review.editing.sam_client import SamClient, SamUnavailableError
from annotator.review.editing.service import apply_gesture
from annotator.review.queue import get_next_proposals
from annotator.review.verdicts import NewVerdict, record_verdict
from annotator.storage.home import Home
from annotator.storage.models import Decision, Origin, Project, Proposal
from annotator.utils.errors import UserError
from learner.core.types import ClassMap
from learner.metrics.segmentation import compute_mask_dice


@dataclass(frozen=True)
class ReferencePhoto:
    stem: str
    true_sha256: str


@dataclass
class _ReviewItem:
    proposal: Proposal
    true_mask: ClassMap
    mask: ClassMap  # on screen
    mask_sha256: str
    guidance: operations.Guidance | None = None


@dataclass
class ReviewSession:
    sam_client: SamClient
    project: Project
    user_id: int
    config: SimulationConfig
    reviewer: SimulatedReviewer
    references: Mapping[str, Sequence[ReferencePhoto]]  # by a photo's hash: its identical copies
    labelled_count: int
    actions: list[Action] = field(default_factory=list)
    gained_labels: dict[str, str] = field(default_factory=dict)  # mask hashes, by photo hash

    @property
    def home(self) -> Home:
        return self.sam_client.home

    @property
    def photo_count(self) -> int:
        return sum(map(len, self.references.values()))

    @property
    def is_finished(self) -> bool:
        return self.labelled_count / self.photo_count >= self.config.until

    def load_true_mask(self, proposal: Proposal) -> ClassMap:
        return load_mask(self.home, self.references[proposal.image.sha256][0].true_sha256)

    def get_next_proposal(self) -> Proposal | None:
        proposals, _ = get_next_proposals(self.home, self.project, self.user_id, 1)
        return proposals[0] if proposals else None

    def review(self, proposal: Proposal) -> Iterator[float]:
        """Judge `proposal`. Before each action takes effect, yield its duration in seconds."""
        sha256 = proposal.mask.sha256
        item = _ReviewItem(
            proposal, self.load_true_mask(proposal), load_mask(self.home, sha256), sha256
        )
        is_blank = proposal.mask.origin == Origin.BLANK
        if not is_blank and self.reviewer.accepts_mask(item.mask, item.true_mask):
            yield from self._submit_verdict(item, Decision.ACCEPT)
        elif self.config.policy == "deepskin":
            yield from self._submit_verdict(item, Decision.REJECT)
        elif not item.true_mask.any():
            item.mask = item.true_mask
            yield from self._submit_verdict(item, Decision.ACCEPT, nothing_here=True)
        else:
            yield from self._repair(item, is_blank)

    def _repair(self, item: _ReviewItem, is_blank: bool) -> Iterator[float]:
        for gesture in self.reviewer.generate_repairs(lambda: item.mask, item.true_mask, is_blank):
            yield self.config.gesture_seconds
            unchanged_hashes = (item.mask_sha256, item.proposal.mask.sha256)
            request = operations.GestureRequest(
                proposal=item.proposal.id,
                mask=item.mask_sha256,
                gesture=gesture,
                guidance=item.guidance,
            )
            try:
                result = apply_gesture(self.sam_client, self.project, request)
                item.mask_sha256, item.mask, item.guidance = result
            except SamUnavailableError:
                raise
            except UserError:
                pass  # a gesture without a result costs as much as any other
            self._record_action(item, gesture.tool)
            is_changed = item.mask_sha256 not in unchanged_hashes
            if is_changed and self.reviewer.accepts_mask(item.mask, item.true_mask):
                yield from self._submit_verdict(item, Decision.ACCEPT)
                return
        yield from self._submit_verdict(item, Decision.REJECT)

    def _submit_verdict(
        self, item: _ReviewItem, decision: Decision, nothing_here: bool = False
    ) -> Iterator[float]:
        yield self.config.verdict_seconds
        verdict = NewVerdict(
            key=uuid.uuid4().hex,
            proposal=item.proposal.id,
            mask=item.mask_sha256,
            decision=decision,
            nothing_here=nothing_here,
        )
        judged_sha256 = record_verdict(self.home, self.project, self.user_id, verdict)
        if decision == Decision.ACCEPT:
            self.gained_labels[item.proposal.image.sha256] = judged_sha256
            self.labelled_count += len(self.references[item.proposal.image.sha256])
        self._record_action(item, "nothing here" if nothing_here else decision.value)

    def _record_action(self, item: _ReviewItem, action_name: str) -> None:
        round_ = item.proposal.round
        self.actions.append(
            Action(
                number=len(self.actions) + 1,
                round=(round_ and round_.number) or 0,
                photo=self.references[item.proposal.image.sha256][0].stem,
                action=action_name,
                dice=round(compute_mask_dice(item.mask, item.true_mask), 4),
                labelled=self.labelled_count,
            )
        )
