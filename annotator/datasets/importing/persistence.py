"""Commit an import in short transactions, each of which leaves the project consistent.

The order keeps a killed import safe. Photos that must leave the pool do so first. Then each photo
is committed with its masks, its patient and its final split. Photos return to the pool last.
"""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched
from typing import Any

from sqlalchemy import select, update
from sqlalchemy.orm import Session, joinedload

from annotator.datasets.importing.changes import (
    ChangeSet,
    ImageChange,
    compute_changes,
    get_project_version,
)
from annotator.datasets.importing.diagnostics import DiagnosticCode
from annotator.datasets.importing.mask_recording import MaskRecorder
from annotator.datasets.importing.options import ImportOptions, ImportReport
from annotator.datasets.importing.plan import FileRole, ImportPlan, PlannedFile
from annotator.datasets.importing.staged_image import StagedImage
from annotator.projects.splits import close_held_out_proposals, recompute_splits
from annotator.storage.database import vacuum_database
from annotator.storage.home import Home
from annotator.storage.models import Image, Project, Split
from annotator.utils.errors import UserError
from learner.core.types import Progress, ignore_progress

STAGE = "Saving photos"
TRANSACTION_SECONDS = 0.25  # a transaction starts no further step after this
_UPDATES_PER_STEP = 1000
COST_PER_STEP = 32
_MASK_COMPARISON_COST = 8  # a mask that is compared with others may have to be decoded


def commit_staged_images(
    home: Home,
    project: Project,
    staged_images: Sequence[StagedImage],
    options: ImportOptions,
    report: ImportReport,
    progress: Progress = ignore_progress,
    show_plan: Callable[[ImportPlan], None] = lambda _plan: None,
) -> None:
    """Complete `report.plan` with patients and splits, show it, and commit `staged_images`."""
    writer = _ImportWriter(home, project, options, report, progress, len(staged_images))
    has_test_photos = any(staged_image.is_test for staged_image in staged_images)
    with home.locks.acquire(f"import-{project.key}", math.inf):
        changes = compute_changes(home, project, staged_images, has_test_photos)
        existing_counts = changes.existing_counts
        drops_names = changes.drops_names
        report.plan = _update_plan(report.plan, changes, existing_counts)
        show_plan(report.plan)
        while not writer.commit_changes(changes):
            remaining = [
                staged_image
                for staged_image in staged_images
                if id(staged_image) not in writer.done_ids
            ]
            changes = compute_changes(home, project, remaining, has_test_photos)
            report.plan = _update_plan(report.plan, changes, existing_counts)
    if drops_names and not options.dry_run:
        try:
            vacuum_database(home.engine)  # a former patient id must not stay in free pages
        except UserError as error:
            report.add_note(project.name, f"former names may remain in unused pages: {error}")
    report.patients = len(report.plan.patients)
    report.problems = sorted(set(report.problems))
    report.notes = list(dict.fromkeys(report.notes))


def _update_plan(
    plan: ImportPlan, changes: ChangeSet, existing_counts: Mapping[str, int]
) -> ImportPlan:
    values: dict[str, dict[str, Any]] = {}
    for change in changes.imported:
        for staged_image in change.staged_images:
            is_explicit = staged_image.patient and not staged_image.patient.is_from_export
            patient = (
                staged_image.patient.name
                if staged_image.patient and is_explicit
                else change.image.patient
            )
            values[staged_image.source_name] = {"patient": patient, "split": change.image.split}
    reasons = {staged_image.source_name: reason for staged_image, reason in changes.refused}
    files = []
    for file in plan.files:
        if reason := reasons.get(file.name if file.role == FileRole.PHOTO else file.image or "/"):
            files.append(PlannedFile(file.name, FileRole.SKIPPED, reason))
        elif file.role == FileRole.PHOTO:
            files.append(replace(file, **values.get(file.name, {})))
        else:
            files.append(file)
    return ImportPlan.from_files(files, existing_counts)


@dataclass
class _ImportWriter:
    home: Home
    project: Project
    options: ImportOptions
    report: ImportReport
    progress: Progress
    image_count: int
    done_ids: set[int] = field(default_factory=set)  # `id` of each committed `StagedImage`
    mask_recorder: MaskRecorder | None = None  # of the open transaction

    def commit_changes(self, changes: ChangeSet) -> bool:
        """Return False, with the earlier transactions kept, if `changes` has become outdated."""
        self.report.problems += changes.diagnostics.problems
        self.report.notes += changes.diagnostics.notes
        steps = deque(self._get_steps(changes))
        version = changes.version
        while True:
            with self.home.write(self.project) as session:
                if get_project_version(session, self.project) != version:
                    return False
                deadline = time.monotonic() + TRANSACTION_SECONDS
                self.mask_recorder = None
                steps.popleft()(session)
                while steps and time.monotonic() < deadline:
                    steps.popleft()(session)
                if not steps:
                    return True
                session.flush()
                version = get_project_version(session, self.project)
            self.progress(STAGE, len(self.done_ids), self.image_count)

    def _get_steps(self, changes: ChangeSet) -> Iterator[Callable[[Session], object]]:
        early_rows, future_test_rows = [], []
        for change in (*changes.remaining, *changes.imported):
            values = change.get_changed_values()
            if values.get("split") == Split.TEST:  # it joins the test set with its mask
                future_test_rows.append({"id": change.image.id, "split": Split.WITHHELD})
            if not _is_removed_from_pool(change):
                values.pop("split", None)
            if change.staged_images:
                values = {
                    name: values[name] for name in values.keys() & {"split", "duplicate_group"}
                }
            if values:
                early_rows.append({"id": change.image.id, **values})
        yield from _get_update_steps(early_rows)
        if early_rows:
            yield partial(close_held_out_proposals, project=self.project)
        yield from _get_update_steps(future_test_rows)
        batch = []
        cost = 0
        for change in changes.imported:
            batch.append(change)
            cost += self._estimate_cost(change)
            if cost >= COST_PER_STEP or change is changes.imported[-1]:
                yield partial(self._record_images, changes=batch)
                batch = []
                cost = 0
        yield partial(recompute_splits, project=self.project)

    def _estimate_cost(self, change: ImageChange) -> int:
        mask_count = sum(len(staged_image.masks) for staged_image in change.staged_images)
        has_history = change.former_values or self.options.reader or self.options.review
        return _MASK_COMPARISON_COST if mask_count > (0 if has_history else 1) else 1

    def _record_images(self, session: Session, changes: Sequence[ImageChange]) -> None:
        changes = [change for change in changes if self._check_files(change)]
        ids = [change.image.id for change in changes if change.former_values]
        query = select(Image).where(Image.id.in_(ids)).options(joinedload(Image.label))
        stored_images = {image.id: image for image in session.scalars(query)}
        images = []
        for change in changes:
            if change.former_values is None:
                session.add(image := change.image)
            else:
                image = stored_images[change.image.id]
                values = change.get_changed_values()
                if values.get("split") == Split.POOL:
                    del values["split"]  # it is released once its relatives are corrected too
                for column, value in values.items():
                    setattr(image, column, value)
            images.append(image)
        session.flush()
        for change, image in zip(changes, images, strict=True):
            is_new = change.former_values is None
            self.report.photos += is_new
            self.report.known += len(change.staged_images) - is_new
            self.report.repaired += any(
                staged_image.is_repaired for staged_image in change.staged_images
            )
            joins_test = image.split == Split.TEST and (
                is_new or "split" in change.get_changed_values()
            )
            for index, staged_image in enumerate(change.staged_images):
                if staged_image.masks or (joins_test and image.label):
                    recorder = self._get_mask_recorder(session)
                    recorder.record_masks(image, staged_image, joins_test and index == 0)
        session.flush()

    def _get_mask_recorder(self, session: Session) -> MaskRecorder:
        self.mask_recorder = self.mask_recorder or MaskRecorder(
            self.home, session, self.project, self.options, self.report
        )
        return self.mask_recorder

    def _check_files(self, change: ImageChange) -> bool:
        """Return whether the files of `change` are still stored, and report it if not.

        An erasure in another project removes its files, even if this import has stored them.
        """
        self.done_ids.update(map(id, change.staged_images))
        hashes = [
            mask.sha256 for staged_image in change.staged_images for mask in staged_image.masks
        ]
        if change.former_values is None:
            hashes.append(change.image.sha256)
        if self.options.dry_run or all(
            self.home.files.get_path(sha256).exists() for sha256 in hashes
        ):
            return True
        reason = "not imported: its file was removed from the home meanwhile; import it again"
        self.report.add_problem(change.staged_images[0].name, reason, DiagnosticCode.FILE_REMOVED)
        return False


def _is_removed_from_pool(change: ImageChange) -> bool:
    former_split = (change.former_values or {}).get("split")
    return change.image.split == Split.WITHHELD or (
        change.image.split == Split.VALIDATION and former_split == Split.POOL
    )


def _get_update_steps(rows: Sequence[dict[str, Any]]) -> Iterator[Callable[[Session], object]]:
    for batch in batched(rows, _UPDATES_PER_STEP, strict=False):
        yield partial(Session.execute, statement=update(Image), params=list(batch))
