"""Carry a photo's label and open proposal over to the current classes, by adding rows."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from annotator.imaging.masks import load_mask, load_probabilities, store_mask, store_probabilities
from annotator.projects.class_mapping import ClassMapping, get_class_mapping
from annotator.projects.proposal_states import create_proposal
from annotator.review.partial_labels import PartialLabel, describe_partial_label
from annotator.storage.home import Home
from annotator.storage.models import (
    Image,
    Label,
    Mask,
    Origin,
    Project,
    Proposal,
    ReviewAssignment,
)

_INSTRUCTION = "Mark each class that you see, then accept."


@dataclass(frozen=True)
class ConvertedMask:
    sha256: str  # of its pixels in current class ids
    is_complete: bool


class ClassConverter:
    """Converts to the classes of `project`. It reads and stores each file only once.

    Use it within a write transaction or `protect_from_gc`, since it stores files.
    """

    def __init__(self, home: Home, project: Project) -> None:
        self.home, self.project = home, project
        self._masks: dict[tuple[int, str], ConvertedMask] = {}
        self._probabilities: dict[tuple[int, str], str] = {}
        self._mappings: dict[int, ClassMapping] = {}

    def is_current(self, mask: Mask) -> bool:
        return mask.class_version == self.project.class_version

    def get_mapping(self, mask: Mask) -> ClassMapping:
        if mask.class_version not in self._mappings:
            self._mappings[mask.class_version] = get_class_mapping(self.project, mask.class_version)
        return self._mappings[mask.class_version]

    def convert_mask(self, mask: Mask) -> ConvertedMask:
        if self.is_current(mask):
            return ConvertedMask(mask.sha256, is_complete=True)
        if (key := (mask.class_version, mask.sha256)) not in self._masks:
            mapping, pixels = self.get_mapping(mask), load_mask(self.home, mask.sha256)
            converted = mapping.convert_mask(pixels)
            is_unchanged = converted is pixels or (converted == pixels).all()
            sha256 = mask.sha256 if is_unchanged else store_mask(self.home, converted)
            self._masks[key] = ConvertedMask(sha256, mapping.is_complete(pixels))
        return self._masks[key]

    def get_content_key(self, mask: Mask) -> tuple[int, str]:
        """Return a key that is equal for masks that say the same in the current classes."""
        if (converted := self.convert_mask(mask)).is_complete:
            return self.project.class_version, converted.sha256
        return mask.class_version, mask.sha256

    def is_coarser(self, mask: Mask, other: Mask) -> bool:
        """Return whether `mask` is partial in the classes of `other`."""
        if mask.class_version >= other.class_version:
            return False
        mapping = get_class_mapping(self.project, mask.class_version, other.class_version)
        return not (mapping.is_exact or mapping.is_complete(load_mask(self.home, mask.sha256)))

    def convert_probabilities(self, proposal: Proposal) -> str | None:
        """Return the hash of the proposal's probabilities in current classes, if they map."""
        mapping, sha256 = self.get_mapping(proposal.mask), proposal.probabilities_sha256
        if sha256 is None or not mapping.is_exact:
            return None
        if (key := (proposal.mask.class_version, sha256)) not in self._probabilities:
            stored = load_probabilities(self.home, sha256, len(mapping.source_classes))
            converted = mapping.convert_probabilities(stored)
            self._probabilities[key] = store_probabilities(self.home, converted)
        return self._probabilities[key]

    def _copy_mask(self, mask: Mask, base_id: int | None = None) -> Mask:
        return Mask(
            image_id=mask.image_id,
            sha256=self.convert_mask(mask).sha256,
            class_version=self.project.class_version,
            origin=mask.origin,
            round_id=mask.round_id,
            base_id=base_id,
            tools=mask.tools,
        )

    def _build_note(self, mask: Mask) -> str:
        return f"{describe_partial_label(self.get_mapping(mask))} {_INSTRUCTION}"

    def is_confined(self, proposal: Proposal, partial_label: Label) -> bool:
        """Return whether the current `proposal` gives each pixel one of the label's candidates."""
        if proposal.mask.origin == Origin.BLANK:
            return False
        pixels, values = (
            load_mask(self.home, m.sha256) for m in (proposal.mask, partial_label.mask)
        )
        confined = PartialLabel(values, self.get_mapping(partial_label.mask)).confine(pixels)
        return bool((confined == pixels).all())

    def assign_label(self, image: Image, source: Label | None, labels: Sequence[Label]) -> None:
        """Make `source` the photo's label or partial label, converted if its pixels change.

        `labels` includes the earlier conversions of the photo's labels, which are reused.
        """
        if source is None or not (converted := self.convert_mask(source.mask)).is_complete:
            image.label, image.partial_label = None, source
            return
        image.partial_label = None
        candidates = [source, *(label for label in labels if label.source_id == source.id)]
        image.label = next(
            (label for label in candidates if label.mask.sha256 == converted.sha256), None
        ) or Label(
            image_id=image.id,
            mask=self._copy_mask(source.mask, source.mask.base_id),
            user_id=source.user_id,
            verdict_id=source.verdict_id,
            created_at=source.created_at,
            source=source,
        )

    def propose_partial_label(
        self, session: Session, image: Image, rank: float | None = None
    ) -> Proposal:
        """Queue the photo's partial label, with each pixel's first candidate, to be completed.

        It keeps the label's origin, so that the result scores a model only if people drew both.
        """
        assert image.partial_label is not None
        mask = image.partial_label.mask
        return create_proposal(
            session,
            self.project.id,
            self._copy_mask(mask),
            self.project.readers,
            is_converted=True,
            note=self._build_note(mask),
            # By hash, so that the first proposals are not all of one patient.
            rank=int(image.sha256[:8], 16) / 16**8 if rank is None else rank,
        )

    def convert_proposal(self, session: Session, source: Proposal) -> Proposal:
        """Add an open proposal of the mask of `source`, without its verdicts."""
        proposal = create_proposal(
            session,
            self.project.id,
            self._copy_mask(source.mask),
            source.required_verdicts,
            is_converted=not source.is_imported_for_review,
            is_second_look=source.is_second_look,
            rank=source.rank,
            probabilities_sha256=self.convert_probabilities(source),
        )
        if self.get_mapping(source.mask).is_exact:
            proposal.note, proposal.features = source.note, source.features
            proposal.acceptance_probability = source.acceptance_probability
        elif source.mask.origin != Origin.BLANK:
            proposal.note = self._build_note(source.mask)
            proposal.rank += source.round_id is not None  # after the partial labels
            if source.is_converted and source.note:  # an earlier change left questions open too
                proposal.note = source.note.removesuffix(_INSTRUCTION) + proposal.note
        return proposal

    def convert_draft(self, session: Session, draft: ReviewAssignment, target: Proposal) -> None:
        """Give `target` a converted copy of each step of a reader's unfinished repair.

        Its guided strokes name the earlier classes, and are left out.
        """
        source = session.get_one(Proposal, draft.proposal_id)
        query = select(Mask).where(Mask.base_id == source.mask_id).order_by(Mask.id)
        repairs = {mask.sha256: mask for mask in session.scalars(query)}
        steps = [
            self._copy_mask(repairs[sha256], target.mask_id)
            for sha256, _ in draft.repair_steps or []
            if sha256 in repairs
        ]
        session.add_all(steps)
        stored_steps = [[mask.sha256, None] for mask in steps if mask.sha256 != target.mask.sha256]
        session.add(
            ReviewAssignment(
                proposal_id=target.id, user_id=draft.user_id, repair_steps=stored_steps or None
            )
        )
