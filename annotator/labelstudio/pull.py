"""Convert annotations to verdicts, and undo those whose annotation was edited or deleted."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy.orm import Session

from annotator.datasets.importing import Diagnostic
from annotator.formats.label_studio import Annotation
from annotator.labelstudio.annotation_parser import ParsedVerdict
from annotator.labelstudio.client import RemoteUser
from annotator.labelstudio.options import SyncReport
from annotator.projects.users import MAX_NAME_LENGTH, find_user, get_or_create_user, normalize_name
from annotator.review.class_conversion import ClassConverter
from annotator.review.imported_masks import get_or_create_blank_proposal, reopen_label
from annotator.review.label_resolution import (
    get_active_verdicts,
    get_latest_votes,
    recompute_image_state,
)
from annotator.review.precedence import Authority, get_verdict_authority
from annotator.review.submission import (
    Submission,
    build_undo,
    check_verdict_allowed,
    submit_verdict,
)
from annotator.storage.home import Home
from annotator.storage.models import (
    ACTIVE_SPLITS,
    HUMAN_ORIGINS,
    Decision,
    Image,
    LabelStudioLink,
    Mask,
    Project,
    Proposal,
    ProposalState,
    RemoteTask,
    User,
    Verdict,
    VerdictSource,
)
from annotator.utils.errors import FileFormatError, UserError

TOOL_NAME = "Label Studio"


@dataclass(frozen=True)
class AnnotationUpdate:
    """A new or edited annotation, without its large region data."""

    fingerprint: str
    parsed: ParsedVerdict
    remote_user_id: int | None
    milliseconds: int | None

    @classmethod
    def from_annotation(
        cls, annotation: Annotation, fingerprint: str, parsed: ParsedVerdict
    ) -> AnnotationUpdate:
        seconds = annotation.lead_time
        is_timed = seconds is not None and 0 <= seconds < 1e6
        milliseconds = round(1000 * (seconds or 0)) if is_timed else None
        return cls(fingerprint, parsed, annotation.completed_by, milliseconds)


@dataclass(frozen=True)
class TaskChange:
    task_id: int
    revision: str | None  # None: the task was deleted
    updates: dict[str, AnnotationUpdate] = field(default_factory=dict)  # by annotation id
    deleted_ids: Sequence[str] = ()


@dataclass
class Puller:
    home: Home
    project: Project
    link: LabelStudioLink
    remote_users: Sequence[RemoteUser]
    report: SyncReport

    def apply(self, session: Session, change: TaskChange) -> None:
        task = session.get(RemoteTask, (self.link.id, change.task_id))
        if task is None:  # its photo has just been erased
            return
        image = session.get_one(Image, task.image_id)
        annotations = dict(task.annotations)
        dispute_count = self._count_disputes(session, image)
        for key in [*change.deleted_ids, *change.updates]:
            update = change.updates.get(key)
            _, verdict_id = annotations.get(key, (None, None))
            try:
                verdict_id = self._apply_update(session, task, image, verdict_id, update)
            except UserError as error:
                self.report.problems.append(Diagnostic(image.name, f"task {task.task_id}: {error}"))
            annotations[key] = (update and update.fingerprint, verdict_id)
        if self._count_disputes(session, image) > dispute_count:
            self.report.clashes += 1
        task.annotations = {key: value for key, value in annotations.items() if value[0]}
        task.revision = change.revision or ""
        if change.revision is None:
            session.delete(task)

    def _count_disputes(self, session: Session, image: Image) -> int:
        return (
            session.query(Proposal)
            .filter_by(image_id=image.id, state=ProposalState.DISPUTED)
            .count()
        )

    def _apply_update(
        self,
        session: Session,
        task: RemoteTask,
        image: Image,
        old_verdict_id: int | None,
        update: AnnotationUpdate | None,
    ) -> int | None:
        """Undo the old verdict and submit the new one. Return the annotation's verdict id."""
        if update and update.parsed.note:
            self.report.notes.append(
                Diagnostic(image.name, f"task {task.task_id}: {update.parsed.note}")
            )
        if update and update.parsed.problem:
            raise FileFormatError(update.parsed.problem)
        if old_verdict_id:
            verdict = session.get_one(Verdict, old_verdict_id)
            if update and self._is_unchanged(session, verdict, update):
                return old_verdict_id
            undo = build_undo(VerdictSource.LABEL_STUDIO, verdict.user_id, verdict)
            submit_verdict(self.home, session, verdict.proposal, undo, recompute=False)
            reopen = None if self.link.adopted else verdict.proposal
            recompute_image_state(self.home, session, image, reopen)
            self.report.taken_back += 1
        if update is None or update.parsed.decision is None:
            return None
        if task.proposal_id is None:
            task.proposal_id = get_or_create_blank_proposal(
                self.home, session, image, self.project.readers
            ).id
        return self._submit_annotation(session, session.get_one(Proposal, task.proposal_id), update)

    def _is_unchanged(self, session: Session, verdict: Verdict, update: AnnotationUpdate) -> bool:
        """Whether `update` repeats `verdict`, as when a task is saved without an edit."""
        parsed = update.parsed
        sha256 = parsed.mask_sha256 or verdict.proposal.mask.sha256
        submitted = (
            parsed.decision,
            sha256,
            parsed.criterion,
            self._resolve_user(session, update).id,
        )
        return submitted == (
            verdict.decision,
            verdict.mask.sha256,
            verdict.criterion,
            verdict.user_id,
        )

    def _resolve_user(self, session: Session, update: AnnotationUpdate) -> User:
        """Return the local account by e-mail address or full name, so no reader counts twice."""
        remote_user = next(
            (
                remote_user
                for remote_user in self.remote_users
                if remote_user.id == update.remote_user_id
            ),
            None,
        )
        if remote_user is None:
            return get_or_create_user(session, f"{TOOL_NAME} user {update.remote_user_id}")
        name_counts = Counter(
            normalize_name(f"{other.first_name} {other.last_name}") for other in self.remote_users
        )
        name = normalize_name(f"{remote_user.first_name} {remote_user.last_name}")
        user_by_name = find_user(session, name) if name_counts[name] == 1 else None
        return (
            find_user(session, remote_user.email)
            or user_by_name
            or get_or_create_user(session, remote_user.email[:MAX_NAME_LENGTH])
        )

    def _submit_annotation(
        self, session: Session, proposal: Proposal, update: AnnotationUpdate
    ) -> int | None:
        # A refusal does not roll the transaction back, so it must precede every new row.
        check_verdict_allowed(session, proposal, VerdictSource.LABEL_STUDIO)
        parsed = update.parsed
        mask = proposal.mask
        user = self._resolve_user(session, update)
        assert parsed.decision is not None
        is_accepted_unchanged = parsed.decision == Decision.ACCEPT and not parsed.mask_sha256
        if is_accepted_unchanged and _is_own_repair(session, proposal, user):
            return None  # Label Studio offers it to its author too, whose verdict counts already
        if parsed.mask_sha256:
            mask = Mask(
                image_id=proposal.image_id,
                sha256=parsed.mask_sha256,
                class_version=parsed.class_version,
                origin=parsed.origin,
                round_id=proposal.mask.round_id,
                base_id=proposal.mask_id,
                tools=[TOOL_NAME],
            )
            session.add(mask)
            session.flush()
            self.report.corrections += 1
        converter = ClassConverter(self.home, session.get_one(Project, self.project.id))
        if parsed.decision == Decision.ACCEPT and _would_overwrite(
            session, proposal, mask, converter
        ):
            proposal = reopen_label(self.home, session, proposal.image)
        previous_vote = get_latest_votes(
            get_active_verdicts(session, Proposal.id == proposal.id), proposal
        ).get(user.id)
        local_vote = (
            previous_vote
            and previous_vote.source != VerdictSource.LABEL_STUDIO
            and (previous_vote.decision, previous_vote.mask.sha256)
        )
        if local_vote and local_vote != (parsed.decision, mask.sha256):
            # As the same user, this verdict would silently replace their local one.
            user = get_or_create_user(
                session, f"{user.name[: MAX_NAME_LENGTH - 20]} (in {TOOL_NAME})"
            )
        submission = Submission(
            mask_id=mask.id,
            user_id=user.id,
            decision=parsed.decision,
            source=VerdictSource.LABEL_STUDIO,
            milliseconds=update.milliseconds,
            criterion=parsed.criterion,
        )
        verdict = submit_verdict(self.home, session, proposal, submission, is_checked=True)
        self.report.verdicts += 1
        return verdict.id


def _is_own_repair(session: Session, proposal: Proposal, user: User) -> bool:
    parent_verdicts = (
        get_active_verdicts(session, Proposal.id == proposal.parent_id)
        if proposal.parent_id
        else []
    )
    return any(
        verdict.user_id == user.id and verdict.mask.sha256 == proposal.mask.sha256
        for verdict in parent_verdicts
    )


def _would_overwrite(
    session: Session, proposal: Proposal, mask: Mask, converter: ClassConverter
) -> bool:
    """Whether a person's `mask` contradicts a label from something other than this proposal."""
    image = proposal.image
    label = image.label
    if label is None or label.is_unreviewed or converter.is_coarser(mask, label.mask):
        return False
    if converter.get_content_key(label.mask) == converter.get_content_key(mask):
        return False
    if get_verdict_authority(proposal, mask) == Authority.ACCEPTED:
        return False  # the verdict is kept, and a model's mask displaces no label
    if image.split not in ACTIVE_SPLITS and mask.origin not in HUMAN_ORIGINS:
        return False  # it cannot become a label
    if proposal.is_imported_for_review and label.mask_id <= proposal.mask_id:
        return False  # it was queued to replace that label
    if label.verdict_id is None:
        return True
    other = session.get_one(Verdict, label.verdict_id).proposal
    return (other.parent_id or other.id) != (proposal.parent_id or proposal.id)
