"""Look up the masks that each round trained on and proposed, for writers that export them."""

from collections import defaultdict
from collections.abc import Iterator

from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from annotator.datasets.exporting.provenance import ProvenanceIndex
from annotator.formats.writer import RoundMask
from annotator.imaging.masks import load_mask
from annotator.projects.class_mapping import get_class_mapping
from annotator.storage.home import Home
from annotator.storage.models import (
    Mask,
    Origin,
    Project,
    Proposal,
    ProposalState,
    Round,
    RoundImage,
    RoundRole,
)

ACCEPTANCE_BY_STATE = {
    ProposalState.ACCEPTED: True,
    ProposalState.CORRECTED: False,
    ProposalState.REJECTED: False,
}


def _rank_outcome(state: ProposalState) -> tuple[bool, bool]:
    return state == ProposalState.ACCEPTED, state in ACCEPTANCE_BY_STATE


class RoundHistory:
    """The numbered rounds of a project, as they are in `session`. Masks are loaded on demand."""

    def __init__(
        self, home: Home, session: Session, project: Project, provenance_index: ProvenanceIndex
    ) -> None:
        self._home, self._project = home, project
        self._provenance_index = provenance_index
        round_filter = (Round.project_id == project.id) & Round.number.is_not(None)

        self._training_masks: dict[int, list[tuple[int, Mask]]] = defaultdict(list)  # by image id
        training_query = (
            select(RoundImage.image_id, Round.number, Mask)
            .join(Round, Round.id == RoundImage.round_id)
            .join(Mask, Mask.id == RoundImage.mask_id)
            .where(round_filter, RoundImage.role == RoundRole.TRAIN)
        )
        for image_id, round_number, mask in session.execute(training_query):
            assert round_number is not None
            self._training_masks[image_id].append((round_number, mask))

        self._proposals: dict[int, dict[int, Proposal]] = defaultdict(dict)  # by image id and round
        proposal_rows = session.execute(
            select(Proposal, Round.number)
            .join(Proposal.round)
            .where(round_filter)
            .options(joinedload(Proposal.mask))
            .order_by(Proposal.id)
        )
        # An imported prediction may be a second proposal of its round. The highest rank wins.
        ranked_rows = sorted(proposal_rows, key=lambda row: _rank_outcome(row[0].state))
        for proposal, round_number in ranked_rows:
            assert round_number is not None
            if proposal.mask.origin == Origin.MODEL:
                self._proposals[proposal.image_id][round_number] = proposal

    def load_training_masks(self, image_id: int) -> Iterator[RoundMask]:
        for round_number, mask in self._training_masks.get(image_id, []):
            yield from self._load_if_complete(round_number, mask)

    def load_proposed_masks(self, image_id: int) -> Iterator[RoundMask]:
        for round_number, proposal in self._proposals.get(image_id, {}).items():
            is_accepted = ACCEPTANCE_BY_STATE.get(proposal.state)
            yield from self._load_if_complete(round_number, proposal.mask, is_accepted)

    def _load_if_complete(
        self, round_number: int, mask: Mask, is_accepted: bool | None = None
    ) -> Iterator[RoundMask]:
        """Yield `mask` in the current classes, unless a later class makes it partial."""
        pixels = load_mask(self._home, mask.sha256)
        mapping = get_class_mapping(self._project, mask.class_version)
        if mapping.is_complete(pixels):
            pixels = mapping.convert_mask(pixels)
            provenance = self._provenance_index.describe_mask(mask, pixels)
            yield RoundMask(round_number, pixels, provenance, is_accepted)
