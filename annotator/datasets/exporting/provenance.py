"""Look up the provenance of a project's stored masks."""

from collections import defaultdict

from sqlalchemy import select
from sqlalchemy.orm import Session

from annotator.formats.provenance import Provenance, ReviewStatus, compute_fingerprint
from annotator.projects.users import get_user_names
from annotator.review.label_resolution import is_active_verdict
from annotator.storage.models import (
    MODEL_ORIGINS,
    Decision,
    Label,
    Mask,
    Origin,
    Project,
    Proposal,
    Round,
    Verdict,
)
from learner.core.types import ClassMap


class ProvenanceIndex:
    """The verdicts and rounds of a project, as they are in `session`."""

    def __init__(
        self, session: Session, project: Project, publish: bool, image_id: int | None = None
    ) -> None:
        """Cover only the masks of the photo `image_id`, if that is given."""
        self._classes, self._publish = project.classes, publish
        self._user_names = get_user_names(session)
        rounds = session.execute(
            select(Round.id, Round.number, Round.model_sha256).where(Round.project_id == project.id)
        ).all()
        self._round_numbers = {row.id: row.number for row in rounds}
        self._model_hashes = {row.id: row.model_sha256 for row in rounds}
        project_filter = Proposal.project_id == project.id
        if image_id is not None:
            project_filter &= Proposal.image_id == image_id
        agreed_query = select(Mask.image_id, Mask.sha256).join(
            Proposal, Proposal.agreed_mask_id == Mask.id
        )
        self._agreed_masks = {
            tuple(row) for row in session.execute(agreed_query.where(project_filter))
        }
        verdicts = session.execute(
            select(
                Verdict.id,
                Verdict.proposal_id,
                Verdict.user_id,
                Verdict.decision,
                Verdict.criteria_version,
                Mask.image_id,
                Mask.sha256,
            )
            .join(Mask, Mask.id == Verdict.mask_id)
            .join(Proposal, Proposal.id == Verdict.proposal_id)
            .where(project_filter, Verdict.decision != Decision.SKIP, is_active_verdict())
            .order_by(Verdict.id)
        ).all()
        self._criteria_versions = {row.id: row.criteria_version for row in verdicts}
        self._acceptor_ids: dict[tuple[int, str], list[int]] = defaultdict(list)
        for row in {(row.proposal_id, row.user_id): row for row in verdicts}.values():
            if row.decision == Decision.ACCEPT:  # each reader's latest verdict on a proposal
                self._acceptor_ids[row.image_id, row.sha256].append(row.user_id)

    def get_round_number(self, mask: Mask) -> int | None:
        """Return the number of the round that proposed `mask`. A draft model has none."""
        return self._round_numbers.get(mask.round_id)

    def get_criteria_version(self, label: Label) -> int | None:
        return self._criteria_versions.get(label.verdict_id)

    def get_reader_names(self, mask: Mask, label: Label | None = None) -> list[str]:
        """Return the names of those who accepted `mask`, and of whoever made it `label`."""
        if label and label.source_id and label.source:  # the verdicts are on the original
            mask = label.source.mask
        user_ids = self._acceptor_ids.get((mask.image_id, mask.sha256), [])
        user_ids = [*user_ids, label.user_id] if label else user_ids
        return [self._user_names[user_id] for user_id in dict.fromkeys(user_ids)]

    def get_status(self, mask: Mask, label: Label | None = None) -> ReviewStatus:
        if label:
            is_accepted = label.verdict_id is not None
        else:
            is_accepted = (mask.image_id, mask.sha256) in self._agreed_masks
        if is_accepted and mask.origin in MODEL_ORIGINS:
            return ReviewStatus.ACCEPTED
        return ReviewStatus.UNREVIEWED if mask.origin == Origin.MODEL else ReviewStatus.PERSON

    def describe_mask(self, mask: Mask, pixels: ClassMap, label: Label | None = None) -> Provenance:
        """Return the record for `mask`, which is the mask of `label` if that is given."""
        status = self.get_status(mask, label)
        includes_readers = status == ReviewStatus.ACCEPTED and not self._publish
        return Provenance(
            status=status,
            origin=mask.origin,
            classes=self._classes,
            fingerprint=compute_fingerprint(pixels),
            # The hash would link a published data set to the clinic's other files.
            model_sha256=None if self._publish else self._model_hashes.get(mask.round_id),
            mask_sha256=mask.sha256,
            accepted_by=self.get_reader_names(mask, label) if includes_readers else [],
        )
