"""Detect changes in Label Studio, without writing to the database."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched

from sqlalchemy import select
from sqlalchemy.orm import joinedload

from annotator.formats.label_studio import Annotation, Task
from annotator.labelstudio.annotation_parser import (
    ParsedVerdict,
    hash_annotation,
    parse_adopted_verdict,
    parse_verdict,
)
from annotator.labelstudio.client import LabelStudioClient, TaskSummary
from annotator.labelstudio.label_names import LabelIds
from annotator.labelstudio.options import SyncOptions
from annotator.labelstudio.pull import AnnotationUpdate, TaskChange
from annotator.storage.home import Home
from annotator.storage.models import Image, LabelStudioLink, Project, Proposal, RemoteTask, Split
from annotator.utils.errors import UserError
from annotator.utils.formatting import format_count
from learner.core.parallel import parallel_map
from learner.core.types import Progress

MAX_UNCONFIRMED_DELETIONS = 10  # verdicts of deleted tasks that are undone without --deleted


class UnconfirmedDeletionError(UserError):
    """Deleted tasks held `verdict_count` verdicts, too many to undo without `deleted`."""

    def __init__(self, verdict_count: int) -> None:
        super().__init__(
            f"Tasks with {format_count(verdict_count, 'verdict')} have been deleted in Label "
            "Studio. Sync with --deleted keep to keep the labels here, or --deleted follow to "
            "undo them."
        )
        self.verdict_count = verdict_count


@dataclass(frozen=True)
class ChangeDetector:
    home: Home
    project: Project
    client: LabelStudioClient
    link: LabelStudioLink
    options: SyncOptions
    label_ids: LabelIds  # only for an adopted project

    def detect_changes(
        self, stored: dict[int, RemoteTask], summaries: Sequence[TaskSummary], progress: Progress
    ) -> list[TaskChange]:
        is_readopted = self.link.adopted and self.options.adopt  # options may have changed
        revisions = {
            task.id: task.revision
            for task in summaries
            if (row := stored.get(task.id))
            and (is_readopted or row.revision != task.revision)
            and (task.total_annotations or row.annotations)
        }
        changes = self._build_deletions(
            [stored[i] for i in stored.keys() - {task.id for task in summaries}]
        )
        done_count = 0
        for task_ids in batched(revisions, 100, strict=False):
            tasks = self.client.get_tasks(self.link.remote_id, task_ids)
            changes += parallel_map(partial(self._build_change, stored, revisions), tasks)
            progress("Reading verdicts", done_count := done_count + len(task_ids), len(revisions))
        return changes

    def _build_deletions(self, tasks: Sequence[RemoteTask]) -> list[TaskChange]:
        with self.home.read() as session:
            # A previous sync deleted the tasks of these images itself.
            excluded_query = select(Image.id).where(Image.split == Split.SET_ASIDE)
            excluded_ids = set(session.scalars(excluded_query)) if tasks else set()
        tasks_to_undo = {task.task_id: task for task in tasks if task.image_id not in excluded_ids}
        verdict_count = sum(
            bool(verdict_id)
            for task in tasks_to_undo.values()
            for _, verdict_id in task.annotations.values()
        )
        if verdict_count > MAX_UNCONFIRMED_DELETIONS and not self.options.deleted:
            raise UnconfirmedDeletionError(verdict_count)
        undoes_verdicts = self.options.deleted != "keep"
        return [
            TaskChange(
                task.task_id,
                None,
                deleted_ids=list(task.annotations)
                if undoes_verdicts and task.task_id in tasks_to_undo
                else (),
            )
            for task in tasks
        ]

    def _build_change(
        self, rows: dict[int, RemoteTask], revisions: dict[int, str], task: Task
    ) -> TaskChange:
        stored = rows[task.id]
        revision = revisions[task.id]
        with self.home.read() as session:
            image = session.get(Image, stored.image_id)
            proposal = stored.proposal_id and session.get(
                Proposal, stored.proposal_id, options=[joinedload(Proposal.mask)]
            )
        if image is None:
            return TaskChange(task.id, revision)

        def parse_annotation(annotation: Annotation) -> ParsedVerdict:
            if proposal and not self.link.adopted:
                return parse_verdict(
                    self.home, self.project, annotation, image, proposal.mask, stored.class_revision
                )
            keep_empty = self.options.adopting.keep_empty
            return parse_adopted_verdict(self.home, annotation, image, self.label_ids, keep_empty)

        updates = {}
        for annotation in sorted(task.annotations, key=lambda annotation: annotation.id):
            key = str(annotation.id)
            fingerprint = hash_annotation(annotation)
            old_fingerprint, verdict_id = stored.annotations.get(key, (None, None))
            if fingerprint != old_fingerprint or (self.options.adopt and not verdict_id):
                updates[key] = AnnotationUpdate.from_annotation(
                    annotation, fingerprint, parse_annotation(annotation)
                )
        deleted_ids = stored.annotations.keys() - {
            str(annotation.id) for annotation in task.annotations
        }
        return TaskChange(task.id, revision, updates, sorted(deleted_ids))
