"""Decide what each imported mask becomes: a label, a reader's verdict, a proposal, or nothing."""

from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from annotator.datasets.importing.diagnostics import DiagnosticCode
from annotator.datasets.importing.options import ImportOptions, ImportReport
from annotator.datasets.importing.staged_image import StagedImage
from annotator.datasets.importing.staged_mask import StagedMask
from annotator.imaging.masks import is_mask_empty
from annotator.projects.splits import is_in_test_set
from annotator.projects.users import get_or_create_user
from annotator.review import model_masks
from annotator.review.imported_masks import queue_for_review, record_reader_mask
from annotator.review.label_resolution import recompute_image_state
from annotator.review.precedence import (
    Authority,
    can_displace,
    get_file_authority,
    get_label_authority,
)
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
    Round,
    Split,
    Verdict,
)


class _SkipReason(NamedTuple):
    code: DiagnosticCode
    text: str


_REPLACED_NOTE = (
    "replaces its photo's label, which stays in its history; if the two are different people's, "
    "start a new project and import each person's with --reader NAME"
)
_FROZEN = _SkipReason(
    DiagnosticCode.TEST_SET_FROZEN, "test masks are frozen by the first round; start a new project"
)
_SUPERSEDED = _SkipReason(DiagnosticCode.SUPERSEDED, "it was judged or replaced here since")
_EARLIER_CLASSES = _SkipReason(
    DiagnosticCode.SUPERSEDED, "its photo had this mask before the classes changed"
)


def _describe_duplicate(image: Image) -> _SkipReason:
    return _SkipReason(DiagnosticCode.DUPLICATE_HAS_MASK, f"its copy {image.name} has a mask")


def _describe_ineligible_split(image: Image) -> _SkipReason:
    return _SkipReason(
        DiagnosticCode.INELIGIBLE_SPLIT, f"a model made it, and its photo's split is {image.split}"
    )


@dataclass
class _MaskHistory:
    """The masks that one photo has had, by hash."""

    origins: dict[str, Origin] = field(default_factory=dict)
    decided_hashes: set[str] = field(
        default_factory=set
    )  # those that were a label or had a verdict
    has_proposals: bool = False
    outdated_hashes: set[str] = field(default_factory=set)  # those of earlier class versions


class MaskRecorder:
    """Records masks within one transaction, which gets all the files of each of its photos."""

    def __init__(
        self,
        home: Home,
        session: Session,
        project: Project,
        options: ImportOptions,
        report: ImportReport,
    ) -> None:
        self.home, self.session, self.report = home, session, report
        self.reader_count = session.get_one(Project, project.id).readers
        self.class_version = project.class_version
        self.user = get_or_create_user(session, options.by)
        self.requires_review = options.review
        self.declares_model = options.origin == Origin.MODEL
        self.reader = (
            None if options.reader is None else get_or_create_user(session, options.reader)
        )
        rounds = session.execute(
            select(Round.id, Round.number, Round.model_sha256, Round.record).where(
                Round.project_id == project.id
            )
        ).all()
        self.round_ids = {row.model_sha256: row.id for row in rounds}
        self.is_test_set_frozen = any(
            row.number is not None and not row.record.get("automatic") for row in rounds
        )
        # A new photo needs no query for its history.
        self.images_with_masks = set(session.scalars(select(Mask.image_id).distinct()))
        self.labelled_ids: set[int] = set()  # photos that a file of this import has labelled

    def record_masks(self, image: Image, staged_image: StagedImage, joins_test: bool) -> None:
        """Record the masks of `staged_image` for `image`.

        `joins_test` says that this import moves the photo into the test set.
        """
        if joins_test and image.label and image.label.mask.origin not in HUMAN_ORIGINS:
            recompute_image_state(self.home, self.session, image)  # a model's mask is no test label
        if not staged_image.masks:
            return
        history = self._load_history(image)
        previous_label = image.label
        first_mask = staged_image.masks[0]
        if image.id in self.labelled_ids and not joins_test:
            return self._store_unused(image, first_mask, history, _describe_duplicate(image))
        for staged_mask in staged_image.masks:
            sha256 = staged_mask.exported_sha256 or staged_mask.sha256
            is_label = previous_label and previous_label.mask.sha256 == sha256
            is_outdated = sha256 in history.outdated_hashes
            if is_outdated and not (is_label or staged_mask.names_current_classes):
                self._report_skipped(staged_mask, _EARLIER_CLASSES)
            elif self.reader or self.requires_review or len(staged_image.masks) > 1:
                self._record_for_readers(image, staged_mask, history, len(staged_image.masks))
            else:
                self._record_mask(image, staged_image, staged_mask, history, joins_test)
        if image.label is not None:
            self.report.labels += image.label is not previous_label
        is_used = image.label and image.label.mask.sha256 == first_mask.sha256
        if is_used or self.reader or self.requires_review:
            self.labelled_ids.add(image.id)
        self.images_with_masks.add(image.id)

    def _is_frozen(self, image: Image) -> bool:
        return self.is_test_set_frozen and is_in_test_set(image)

    def _report_skipped(self, staged_mask: StagedMask, reason: _SkipReason) -> None:
        self.report.add_note(staged_mask.name, f"not used: {reason.text}", reason.code)

    def _store_unused(
        self, image: Image, staged_mask: StagedMask, history: _MaskHistory, reason: _SkipReason
    ) -> None:
        """Store a mask that is no label, so that it is reported only once."""
        if staged_mask.sha256 not in history.origins:
            self.session.add(self._create_mask(image, staged_mask, history))
            self._report_skipped(staged_mask, reason)

    def _load_history(self, image: Image) -> _MaskHistory:
        history = _MaskHistory()
        if image.id not in self.images_with_masks:
            return history
        is_decided = exists().where(Label.mask_id == Mask.id) | exists().where(
            Verdict.mask_id == Mask.id
        )
        is_proposed = exists().where(Proposal.mask_id == Mask.id)
        query = select(Mask.sha256, Mask.class_version, Mask.origin, is_decided, is_proposed)
        for sha256, class_version, origin, was_decided, was_proposed in self.session.execute(
            query.where(Mask.image_id == image.id).order_by(Mask.id)
        ):
            history.has_proposals |= was_proposed
            if origin != Origin.BLANK:
                history.origins[sha256] = origin
                if class_version != self.class_version:
                    history.outdated_hashes.add(sha256)
                elif was_decided:
                    history.decided_hashes.add(sha256)
        return history

    def _create_mask(self, image: Image, staged_mask: StagedMask, history: _MaskHistory) -> Mask:
        """Create the row. A non-empty mask that is already stored keeps its stored origin."""
        origin = staged_mask.origin
        stored_origin = history.origins.get(staged_mask.sha256)
        if stored_origin not in (None, origin) and (
            origin in HUMAN_ORIGINS or staged_mask.is_edited
        ):
            origin = (
                origin
                if is_mask_empty(self.home, staged_mask.sha256)
                else history.origins[staged_mask.sha256]
            )
        round_id = self.round_ids.get(staged_mask.model_sha256) if origin in MODEL_ORIGINS else None
        return Mask(image_id=image.id, sha256=staged_mask.sha256, origin=origin, round_id=round_id)

    def _record_for_readers(
        self, image: Image, staged_mask: StagedMask, history: _MaskHistory, author_count: int
    ) -> None:
        mask = self._create_mask(image, staged_mask, history)
        label = image.label
        reader = (
            get_or_create_user(self.session, staged_mask.author)
            if staged_mask.author
            else self.reader
        )
        reader_count = max(self.reader_count, author_count)
        is_label = label and label.mask.sha256 == mask.sha256
        may_change_label = label and (self.requires_review or label.verdict_id)
        is_readers_mask = (
            staged_mask.author or mask.origin in HUMAN_ORIGINS or staged_mask.is_edited
        )
        if image.split == Split.SET_ASIDE:
            self._report_skipped(
                staged_mask, _SkipReason(DiagnosticCode.INELIGIBLE_SPLIT, "its photo is set aside")
            )
        elif self._is_frozen(image) and may_change_label:
            self._report_skipped(staged_mask, _FROZEN)
        elif self.requires_review and author_count == 1:
            if mask.origin == Origin.MODEL and not is_label:
                self._record_unreviewed(image, staged_mask, mask, history)
            else:
                self.report.for_readers += queue_for_review(
                    self.home, self.session, image, mask, reader, reader_count
                )
        elif reader and is_readers_mask and (staged_mask.author or mask.origin != Origin.MODEL):
            mask.origin = Origin.IMPORTED if mask.origin in HUMAN_ORIGINS else mask.origin
            self.report.for_readers += record_reader_mask(
                self.home, self.session, image, mask, reader, reader_count
            )
        else:
            self._report_skipped(
                staged_mask,
                _SkipReason(
                    DiagnosticCode.NOT_READERS_MASK, "it is a model's mask, not the reader's"
                ),
            )

    def _record_mask(
        self,
        image: Image,
        staged_image: StagedImage,
        staged_mask: StagedMask,
        history: _MaskHistory,
        joins_test: bool,
    ) -> None:
        mask = self._create_mask(image, staged_mask, history)
        label = image.label
        has_verdict = mask.origin in MODEL_ORIGINS and staged_mask.accepted_by is not None
        authority = get_file_authority(mask.origin, has_verdict)
        source_sha256 = staged_mask.exported_sha256 or staged_mask.sha256

        if label and label.mask.sha256 in (source_sha256, staged_mask.sha256):
            is_human_import = label.verdict_id is None and label.mask.origin in HUMAN_ORIGINS
            # A person's empty mask equals any model's.
            if (
                self.declares_model
                and is_human_import
                and not is_mask_empty(self.home, mask.sha256)
            ):
                model_masks.flag_label_as_unreviewed(
                    self.home, self.session, image, mask, self.user, self.reader_count
                )
                self.report.add_note(
                    staged_mask.name,
                    "its label is now marked as a model's, for review",
                    DiagnosticCode.LABEL_MARKED_UNREVIEWED,
                )
            return
        if authority == Authority.UNREVIEWED:
            return self._record_unreviewed(image, staged_mask, mask, history)

        # A stale file must not revert a later verdict. Only a plain import may be repeated.
        from_export = staged_mask.exported_sha256 or staged_image.original_sha256 or has_verdict
        may_repeat = joins_test or (label and label.verdict_id is None)
        if source_sha256 in history.decided_hashes and (from_export or not may_repeat):
            return self._report_skipped(staged_mask, _SUPERSEDED)
        if label and (
            reason := self._find_conflict(image, label, staged_image, authority, joins_test)
        ):
            return self._report_skipped(staged_mask, reason)

        if has_verdict and image.split in (Split.TEST, Split.SET_ASIDE):
            return self._report_skipped(staged_mask, _describe_ineligible_split(image))
        if label and not joins_test:
            self.report.add_note(staged_mask.name, _REPLACED_NOTE, DiagnosticCode.LABEL_REPLACED)
        if has_verdict:
            readers = [
                get_or_create_user(self.session, name) for name in staged_mask.accepted_by or ()
            ]
            unique_readers = list(dict.fromkeys(readers)) or [self.user]
            return model_masks.restore_accepted_mask(
                self.home, self.session, image, mask, unique_readers
            )
        image.label = Label(image_id=image.id, mask=mask, user_id=self.user.id)
        if history.has_proposals:
            self.session.flush()
            recompute_image_state(self.home, self.session, image)

    def _find_conflict(
        self,
        image: Image,
        label: Label,
        staged_image: StagedImage,
        authority: Authority,
        joins_test: bool,
    ) -> _SkipReason | None:
        """Return why a mask of that `authority` may not replace `label`, if it may not."""
        if not can_displace(authority, get_label_authority(self.session, label)):
            return _SkipReason(
                DiagnosticCode.OUTRANKED, "a model made it, and a person gave its photo's label"
            )
        if joins_test or label.mask.origin not in HUMAN_ORIGINS:
            return None
        if (
            PurePosixPath(staged_image.name).name.casefold()
            != PurePosixPath(image.name).name.casefold()
        ):
            return _describe_duplicate(image)
        if self._is_frozen(image):
            return _FROZEN
        if image.split == Split.TEST and not staged_image.is_test:
            return _SkipReason(
                DiagnosticCode.INELIGIBLE_SPLIT, "its photo is a test photo; add --test"
            )
        return None

    def _record_unreviewed(
        self, image: Image, staged_mask: StagedMask, mask: Mask, history: _MaskHistory
    ) -> None:
        is_disputed = select(Proposal.id).where(
            Proposal.image_id == image.id, Proposal.state == ProposalState.DISPUTED
        )
        if image.label:
            self._report_skipped(
                staged_mask,
                _SkipReason(DiagnosticCode.OUTRANKED, "a model made it, and its photo has a label"),
            )
        elif image.split not in ACTIVE_SPLITS:
            self._report_skipped(staged_mask, _describe_ineligible_split(image))
        elif (staged_mask.exported_sha256 or staged_mask.sha256) in history.decided_hashes:
            self._report_skipped(staged_mask, _SUPERSEDED)
        elif history.origins.get(staged_mask.sha256) == Origin.MODEL:
            return  # it has been proposed already
        elif history.has_proposals and self.session.scalar(is_disputed):
            self._report_skipped(
                staged_mask,
                _SkipReason(
                    DiagnosticCode.UNDER_REVIEW, "a model made it, and its photo waits for a ruling"
                ),
            )
        elif model_masks.propose_model_mask(
            self.home, self.session, image, mask, self.reader_count
        ):
            self.report.proposals += 1
        else:
            self._report_skipped(
                staged_mask,
                _SkipReason(
                    DiagnosticCode.UNDER_REVIEW,
                    "its photo has a newer proposal, or one that is being reviewed",
                ),
            )
