"""Send open proposals as tasks, and delete the tasks of closed proposals and excluded images."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import batched

from sqlalchemy import select
from sqlalchemy.orm import Session

from annotator.datasets.importing import Diagnostic
from annotator.formats.label_studio import PROPOSAL_KEY, build_brush_results
from annotator.imaging import image_io
from annotator.imaging.masks import load_mask
from annotator.labelstudio.client import LabelStudioApiError, LabelStudioClient, TaskSummary, Upload
from annotator.labelstudio.links import (
    MODEL_VERSION,
    get_image_pseudonym,
    get_task_marker,
    load_remote_tasks,
    record_task,
)
from annotator.labelstudio.options import SyncReport
from annotator.projects import pseudonyms, tombstones
from annotator.projects.redaction import PixelBox, RedactionIndex, Redactor
from annotator.projects.repository import list_images
from annotator.review.queue import QUEUE_ORDER, select_proposals
from annotator.storage.class_version import check_class_version
from annotator.storage.home import Home
from annotator.storage.models import (
    Image,
    LabelStudioLink,
    Origin,
    Project,
    Proposal,
    ProposalState,
    RemoteTask,
    Split,
)
from learner.core.parallel import parallel_map
from learner.core.types import Progress

_MAX_FILES_PER_REQUEST = 100  # the server's limit
_MAX_BYTES_PER_REQUEST = 50 << 20  # a fifth of the server's limit
_REDACTION_TAG_PATTERN = re.compile(r"-redacted-[0-9a-f]{12}")  # in an upload's file name


@dataclass(frozen=True)
class ExcludedImages:
    """The pseudonyms of photos that were erased or set aside."""

    erased: tombstones.Tombstones
    set_aside: Set[str]

    def __contains__(self, pseudonym: str) -> bool:
        return pseudonym in self.set_aside or self.erased.is_erased(pseudonym=pseudonym)

    def __bool__(self) -> bool:
        return bool(self.set_aside or self.erased.hashes)


@dataclass(frozen=True)
class PushPlan:
    """The changes that a push makes.

    Attributes:
        proposals: To send as new tasks, in queue order.
        stale_task_ids: Unannotated tasks of closed proposals. One with a draft is not deleted.
        withdrawn_task_ids: Tasks of photos that were erased or set aside.
        resolved_tasks: Annotated tasks of closed proposals.
        under_reviewed_tasks: Tasks marked complete, whose proposals need more verdicts.
        redaction_tags: The tag that the upload of each redacted photo must have, by pseudonym.
        outdated_tasks: Tasks whose upload has other redactions than their photo, with that photo.
    """

    excluded: ExcludedImages
    redaction_tags: Mapping[str, str]
    proposals: list[Proposal] = field(default_factory=list)
    stale_task_ids: list[int] = field(default_factory=list)
    withdrawn_task_ids: list[int] = field(default_factory=list)
    resolved_tasks: list[TaskSummary] = field(default_factory=list)
    under_reviewed_tasks: list[TaskSummary] = field(default_factory=list)
    outdated_tasks: list[tuple[TaskSummary, Image]] = field(default_factory=list)

    def is_outdated(self, pseudonym: str, filename: str) -> bool:
        """Whether the upload `filename` has other redactions than the photo `pseudonym`."""
        match = _REDACTION_TAG_PATTERN.search(filename)
        return (match[0] if match else "") != self.redaction_tags.get(pseudonym, "")


def plan_push(
    session: Session,
    project: Project,
    link: LabelStudioLink | None,
    summaries: Sequence[TaskSummary],
) -> PushPlan:
    check_class_version(session, project.id, project.class_version)
    open_query = (
        select_proposals(project).where(Proposal.state == ProposalState.OPEN).order_by(*QUEUE_ORDER)
    )
    unsent = {proposal.id: proposal for proposal in session.scalars(open_query)}
    excluded = _load_excluded_images(session, project)
    stored = load_remote_tasks(session, link) if link else {}
    plan = PushPlan(excluded, _load_redaction_tags(session, project))
    for task in sorted(summaries, key=lambda task: (not task.total_annotations, task.id)):
        row = stored.get(task.id)
        if get_image_pseudonym(task) in excluded:
            plan.withdrawn_task_ids.append(task.id)
        elif row and row.class_revision != project.class_revision and not task.total_annotations:
            plan.stale_task_ids.append(task.id)  # its prediction has the earlier class names
        elif row and not unsent.pop(row.proposal_id or 0, None):
            if task.total_annotations:
                plan.resolved_tasks.append(task)
            else:
                plan.stale_task_ids.append(task.id)
        elif row and task.is_labeled and task.total_annotations < project.readers:
            plan.under_reviewed_tasks.append(task)
    plan.proposals.extend(unsent.values())
    outdated_tasks = [
        task
        for task in summaries
        if plan.is_outdated(get_image_pseudonym(task), str(task.data.get("image")))
        and get_image_pseudonym(task) not in excluded
    ]
    if outdated_tasks:
        images = {
            pseudonyms.hash_image(project, image.sha256): image
            for image in list_images(session, project)
        }
        plan.outdated_tasks.extend(
            (task, image)
            for task in outdated_tasks
            if (image := images.get(get_image_pseudonym(task)))
        )
    return plan


def _compute_redaction_tag(project: Project, boxes: Collection[PixelBox]) -> str:
    if not boxes:
        return ""
    return f"-redacted-{pseudonyms.compute_keyed_hash(project, repr(sorted(set(boxes))), 12)}"


def _load_redaction_tags(session: Session, project: Project) -> dict[str, str]:
    boxes_by_hash = defaultdict(list)
    for row, _, box in RedactionIndex(session).match_images(
        session, Image.project_id == project.id
    ):
        boxes_by_hash[row.sha256].append(box)
    return {
        pseudonyms.hash_image(project, sha256): _compute_redaction_tag(project, boxes)
        for sha256, boxes in boxes_by_hash.items()
    }


def _load_excluded_images(session: Session, project: Project) -> ExcludedImages:
    query = select(Image.sha256).where(
        Image.project_id == project.id, Image.split == Split.SET_ASIDE
    )
    names = {pseudonyms.hash_image(project, sha256) for sha256 in session.scalars(query)}
    return ExcludedImages(tombstones.load_tombstones(session, project), names)


def _get_upload_pseudonym(upload: Upload) -> str:
    match = pseudonyms.PHOTO_PATTERN.search(upload.file)
    return match[0] if match else ""


def _batch_by_size(files: Iterable[tuple[str, bytes]]) -> Iterator[list[tuple[str, bytes]]]:
    batch: list[tuple[str, bytes]] = []
    for file in files:
        if batch and sum(len(content) for _, content in [*batch, file]) > _MAX_BYTES_PER_REQUEST:
            yield batch
            batch = []
        batch.append(file)
    if batch:
        yield batch


@dataclass(frozen=True)
class Pusher:
    home: Home
    project: Project
    client: LabelStudioClient
    link: LabelStudioLink
    report: SyncReport

    def push(self, plan: PushPlan, has_more_readers: bool, progress: Progress) -> None:
        """If `has_more_readers`, raising the overlap has just reopened every completed task."""
        client = self.client
        remote_id = self.link.remote_id
        for task in plan.resolved_tasks:
            if has_more_readers or not task.is_labeled:
                client.set_task_overlap(task, task.total_annotations)
        for task in plan.under_reviewed_tasks:
            client.set_task_overlap(task, self.project.readers)
        self._delete_tasks(plan)
        paths = self._prune_uploads(plan)
        self._replace_outdated_images(plan, paths)
        for planned in batched(plan.proposals, _MAX_FILES_PER_REQUEST, strict=False):
            to_upload = self._filter_open(planned)
            self._upload_images([proposal.image for proposal in to_upload], paths)
            if batch := self._filter_open(to_upload):  # uploading may have taken minutes
                ids = client.add_tasks(
                    remote_id, [*parallel_map(lambda p: self._build_task(p, paths), batch)]
                )
                self._record_tasks(dict(zip(ids, batch, strict=True)))
            self.report.pushed += len(batch)
            progress("Sending tasks", self.report.pushed, len(plan.proposals))

    def _replace_outdated_images(self, plan: PushPlan, paths: dict[str, str]) -> None:
        for batch in batched(plan.outdated_tasks, _MAX_FILES_PER_REQUEST, strict=False):
            self._upload_images([*dict.fromkeys(image for _, image in batch)], paths)
            for task, image in batch:
                try:
                    self.client.set_task_image(task, paths[self._get_pseudonym(image)])
                except LabelStudioApiError as error:
                    if error.status != 404:  # this push may have deleted it as stale
                        raise
                else:
                    self.report.redacted += 1

    def _delete_tasks(self, plan: PushPlan) -> None:
        if plan.withdrawn_task_ids:
            self._unlink_annotations(plan.withdrawn_task_ids)
        for task_ids, unannotated_only in [
            (plan.withdrawn_task_ids, False),
            (plan.stale_task_ids, True),
        ]:
            for batch in batched(task_ids, 500, strict=False):
                self.report.removed += self.client.delete_tasks(
                    self.link.remote_id, batch, unannotated_only
                )

    def _prune_uploads(self, plan: PushPlan) -> dict[str, str]:
        """Delete excluded and outdated uploads. Return the others' paths by pseudonym."""
        client = self.client
        remote_id = self.link.remote_id
        # The server's list includes the uploads of a sync that was killed.
        needs_uploads = (
            plan.proposals or plan.excluded or plan.redaction_tags or plan.outdated_tasks
        )
        uploads = client.list_uploads(remote_id) if needs_uploads else []
        if deleted_ids := [
            upload.id
            for upload in uploads
            if (pseudonym := _get_upload_pseudonym(upload)) in plan.excluded
            or plan.is_outdated(pseudonym, upload.file)
        ]:
            client.delete_uploads(remote_id, deleted_ids)
            reason = "Label Studio no longer serves it, but has it on its disk; delete it there"
            self.report.notes += [
                Diagnostic(f"media/{upload.file}", reason)
                for upload in uploads
                if upload.id in deleted_ids
            ]
        return {
            _get_upload_pseudonym(upload): upload.file
            for upload in uploads
            if upload.id not in deleted_ids
        }

    def _unlink_annotations(self, task_ids: Sequence[int]) -> None:
        """Unlink the tasks' verdicts, so that the sync's own deletion does not undo them."""
        with self.home.write(self.project) as session:
            for task_id in task_ids:
                if row := session.get(RemoteTask, (self.link.id, task_id)):
                    row.annotations = {}

    def _filter_open(self, batch: Sequence[Proposal]) -> list[Proposal]:
        """Return the proposals still open: a photo may be set aside during a long push."""
        query = select(Proposal.id).where(
            Proposal.id.in_([proposal.id for proposal in batch]),
            Proposal.state == ProposalState.OPEN,
        )
        with self.home.read() as session:
            ids = set(session.scalars(query))
        return [proposal for proposal in batch if proposal.id in ids]

    def _get_pseudonym(self, image: Image) -> str:
        return pseudonyms.hash_image(self.project, image.sha256)

    def _upload_images(self, images: Sequence[Image], paths: dict[str, str]) -> None:
        redactor = Redactor(self.home)

        def encode_image(image: Image) -> tuple[str, bytes]:
            content, media_type = redactor.read_for_browser(image)
            tag = _compute_redaction_tag(self.project, redactor.find_boxes(image))
            suffix = image_io.SUFFIXES_BY_FORMAT[media_type.partition("/")[2].upper()][0]
            return self._get_pseudonym(image) + tag + suffix, content

        new_images = [image for image in images if self._get_pseudonym(image) not in paths]
        for files in _batch_by_size(parallel_map(encode_image, new_images)):
            paths |= {
                _get_upload_pseudonym(upload): upload.file
                for upload in self.client.upload_files(self.link.remote_id, files)
            }
            self.report.uploaded += len(files)

    def _build_task(self, proposal: Proposal, paths: dict[str, str]) -> dict[str, object]:
        path = self.client.get_file_url(paths[self._get_pseudonym(proposal.image)])
        task: dict[str, object] = {
            "data": {"image": path, PROPOSAL_KEY: get_task_marker(self.project, proposal)}
        }
        if proposal.mask.origin != Origin.BLANK:
            mask = load_mask(self.home, proposal.mask.sha256)
            result = build_brush_results(mask, self.project.classes)
            task["predictions"] = [{"result": result, "model_version": MODEL_VERSION}]
        return task

    def _record_tasks(self, tasks: dict[int, Proposal]) -> None:
        with self.home.write(self.project) as session:
            ids = [proposal.id for proposal in tasks.values()]
            existing_ids = set(session.scalars(select(Proposal.id).where(Proposal.id.in_(ids))))
            for task_id, proposal in tasks.items():
                if proposal.id in existing_ids:
                    record_task(session, self.project, self.link, task_id, proposal)
