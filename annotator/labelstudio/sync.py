"""The sync: pull, then push. It lists what the server has, so it never sends anything twice."""

from collections.abc import Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from itertools import batched

from sqlalchemy import select

from annotator.datasets.importing import Diagnostic
from annotator.datasets.importing.class_map import match_labels
from annotator.datasets.importing.dry_run import open_disposable_copy
from annotator.labelstudio import links
from annotator.labelstudio.annotation_parser import has_mask
from annotator.labelstudio.change_detection import ChangeDetector
from annotator.labelstudio.client import (
    LabelStudioClient,
    RemoteProject,
    TaskSummary,
    normalize_base_url,
)
from annotator.labelstudio.label_names import LabelIds
from annotator.labelstudio.options import SyncOptions, SyncReport
from annotator.labelstudio.project_import import ProjectImporter
from annotator.labelstudio.pull import Puller, TaskChange
from annotator.labelstudio.push import Pusher, PushPlan, plan_push
from annotator.projects.audit_events import record_copy
from annotator.projects.class_mapping import get_classes_at
from annotator.projects.modality import Capability, require_capability
from annotator.storage.garbage_collection import protect_from_gc
from annotator.storage.home import Home
from annotator.storage.models import LabelStudioLink, Project
from annotator.utils.errors import InvalidValueError, NotFoundError
from annotator.utils.formatting import format_count
from learner.core.types import Progress, ignore_progress


def get_last_url(home: Home, project: Project) -> str | None:
    with home.read() as session:
        urls = select(LabelStudioLink.url).where(LabelStudioLink.project_id == project.id)
        return session.scalar(urls.order_by(LabelStudioLink.id.desc()).limit(1))


def sync_label_studio(
    home: Home,
    project: Project,
    url: str,
    token: str,
    options: SyncOptions | None = None,
    progress: Progress = ignore_progress,
) -> SyncReport:
    """Pull verdicts, then push open proposals. With `options.adopt`, import that project."""
    options = options or SyncOptions()
    require_capability(project, Capability.SYNC)
    report = SyncReport(dry_run=options.dry_run)
    with (
        closing(LabelStudioClient(normalize_base_url(url, options.allow_http), token)) as client,
        home.exclusive_lock(f"sync-{project.key}", "A sync of this project is running already."),
        protect_from_gc(home),
        open_disposable_copy(home) if options.dry_run else nullcontext(home) as target,
    ):
        _Sync(target, project, client, options, report, progress).run()
    report.requests = client.request_count
    return report


@dataclass
class _FetchedProject:
    link: LabelStudioLink
    remote: RemoteProject
    summaries: Sequence[TaskSummary]
    changes: Sequence[TaskChange] = ()


@dataclass
class _Sync:
    home: Home
    project: Project
    client: LabelStudioClient
    options: SyncOptions
    report: SyncReport
    progress: Progress

    def run(self) -> None:
        is_adopting = self.options.adopt is not None
        remotes = self.client.list_projects()
        linked_projects = links.find_links(self.home, self.project, self.client.url, remotes)
        if is_adopting:
            linked_projects = [self._select_project_to_adopt(remotes, linked_projects)]
        change_tokens = {
            remote.id: self.client.get_change_token(remote.id) for _, remote in linked_projects
        }
        if not is_adopting and self._is_up_to_date(linked_projects, change_tokens):
            return
        fetched_projects = [self._fetch_changes(*pair) for pair in linked_projects]
        self._apply_changes(fetched_projects)
        if not is_adopting:
            self._push_and_save(fetched_projects, change_tokens)

    def _apply_changes(self, fetched_projects: Sequence[_FetchedProject]) -> None:
        has_updates = any(
            change.updates for fetched in fetched_projects for change in fetched.changes
        )
        remote_users = self.client.list_users() if has_updates else []
        for fetched in fetched_projects:
            puller = Puller(self.home, self.project, fetched.link, remote_users, self.report)
            # Short transactions, so that local reviewers never wait long for the write lock.
            for changes in batched(fetched.changes, 50, strict=False):
                with self.home.write(self.project) as session:
                    for change in changes:
                        puller.apply(session, change)

    def _push_and_save(
        self, fetched_projects: list[_FetchedProject], change_tokens: dict[int, str]
    ) -> None:
        """Push to the project that the sync manages, then save each link's sync hash."""
        report = self.report
        managed = next((fetched for fetched in fetched_projects if not fetched.link.adopted), None)
        link = managed.link if managed else None
        summaries = managed.summaries if managed else []
        with self.home.read() as session:
            plan = plan_push(session, self.project, link, summaries)
            local_revision = links.get_local_revision(session, self.project)
        if self.options.dry_run:
            report.pushed = len(plan.proposals)
            report.removed = len(plan.stale_task_ids) + len(plan.withdrawn_task_ids)
            report.redacted = len(plan.outdated_tasks)
            return
        if managed is None and plan.proposals:
            managed = _FetchedProject(*links.create_remote(self.client, self.project), summaries=[])
            fetched_projects.append(managed)
            change_tokens[managed.remote.id] = self.client.get_change_token(managed.remote.id)
        if managed:
            self._push(plan, managed.link, managed.remote)
        for fetched in fetched_projects:
            task_count = len(fetched.summaries)
            if fetched is managed:
                task_count += report.pushed - report.removed
            fetched.link.sync_hash = links.compute_sync_hash(
                local_revision, change_tokens[fetched.remote.id], task_count, self.client.url
            )
            self._save_link(fetched.link)

    def _is_up_to_date(
        self,
        linked_projects: Sequence[tuple[LabelStudioLink, RemoteProject]],
        change_tokens: dict[int, str],
    ) -> bool:
        """Whether both sides are unchanged since the last sync, so no task need be listed."""
        url = self.client.url
        with self.home.read() as session:
            local_revision = links.get_local_revision(session, self.project)
        for link, remote in linked_projects:
            if not link.adopted:
                self.report.address = f"{url}/projects/{remote.id}"
        return bool(linked_projects) and all(
            link.sync_hash
            == links.compute_sync_hash(
                local_revision, change_tokens[remote.id], remote.task_number, url
            )
            for link, remote in linked_projects
        )

    def _select_project_to_adopt(
        self,
        remotes: Sequence[RemoteProject],
        linked_projects: Sequence[tuple[LabelStudioLink, RemoteProject]],
    ) -> tuple[LabelStudioLink, RemoteProject]:
        remote = next((r for r in remotes if r.id == self.options.adopt), None)
        if remote is None:
            titles = ", ".join(f"{r.id} ({r.title!r})" for r in remotes[:30]) or "none"
            raise NotFoundError(
                "Label Studio project",
                self.options.adopt,
                f"Label Studio has no project {self.options.adopt}. It has: {titles}.",
            )
        link = next((link for link, other in linked_projects if other is remote), None)
        link = link or links.create_link(self.project, self.client.url, remote, adopted=True)
        if not link.adopted:
            raise InvalidValueError(
                "adopt", f"The sync created project {remote.id}. Sync without --adopt."
            )
        if class_map := self.options.adopting.class_map:
            link.class_map, link.class_revision = class_map, self.project.class_revision
        return link, remote

    def _save_link(self, link: LabelStudioLink) -> None:
        link.url = self.client.url
        with self.home.write(self.project) as session:
            session.add(link)

    def _fetch_changes(self, link: LabelStudioLink, remote: RemoteProject) -> _FetchedProject:
        labels = remote.labels if link.adopted else []
        class_version, classes = get_classes_at(self.project, link.class_revision)
        label_ids = LabelIds(match_labels(labels, link.class_map, classes), class_version)
        summaries = self.client.list_tasks(remote.id)
        if self.options.adopt:
            self.report.address = f"{self.client.url}/projects/{remote.id}"
        if not self.options.dry_run:
            link.sync_hash = None
            self._save_link(link)
        if link.id:
            with self.home.write(self.project) as session:
                links.reconcile_tasks(session, self.project, link, summaries)
        if link.adopted:
            self._import_tasks(link, remote, summaries)
        with self.home.read() as session:
            stored = links.load_remote_tasks(session, link)
        detector = ChangeDetector(
            self.home, self.project, self.client, link, self.options, label_ids
        )
        return _FetchedProject(
            link, remote, summaries, detector.detect_changes(stored, summaries, self.progress)
        )

    def _import_tasks(
        self, link: LabelStudioLink, remote: RemoteProject, summaries: Sequence[TaskSummary]
    ) -> None:
        """Update the patients of an adopted project's imported tasks, and import its new ones."""
        import_options = self.options.adopting
        importer = ProjectImporter(
            self.home, self.project, self.client, link, import_options, self.report
        )
        with self.home.read() as session:
            stored = links.load_remote_tasks(session, link)
        has_patient_source = import_options.patients or import_options.patient_pattern
        if stored and has_patient_source and not self.options.dry_run:
            importer.update_patients(
                [(task, stored[task.id].image_id) for task in summaries if task.id in stored]
            )
        if not (new_tasks := [task for task in summaries if task.id not in stored]):
            return
        if not self.options.adopt:
            task_count = format_count(len(new_tasks), "task")
            reason = f"{task_count} not imported; sync with --adopt {remote.id}"
            self.report.notes.append(Diagnostic(remote.title or "", reason))
        elif self.options.dry_run:
            self.report.adopted += len(new_tasks)
            mask_count = self._count_masks(remote, new_tasks)
            self.report.verdicts += mask_count
            self.report.corrections += mask_count
        else:
            try:
                importer.import_images(new_tasks, self.progress)
            finally:
                record_copy(self.home, self.project, "Label Studio project", self.report.address)

    def _count_masks(self, remote: RemoteProject, summaries: Sequence[TaskSummary]) -> int:
        annotated_ids = [task.id for task in summaries if task.total_annotations]
        return sum(
            has_mask(annotation, self.options.adopting.keep_empty)
            for task_ids in batched(annotated_ids, 100, strict=False)
            for task in self.client.get_tasks(remote.id, task_ids)
            for annotation in task.annotations
        )

    def _push(self, plan: PushPlan, link: LabelStudioLink, remote: RemoteProject) -> None:
        client = self.client
        report = self.report
        links.update_remote(client, self.project, link, remote, report)
        self._save_link(link)
        report.address = f"{client.url}/projects/{remote.id}"
        if plan.proposals:
            location = f"{report.address} (the next sync withdraws it, and names its file)"
            record_copy(self.home, self.project, "Label Studio project", location)
        has_more_readers = remote.maximum_annotations < self.project.readers
        Pusher(self.home, self.project, client, link, report).push(
            plan, has_more_readers, self.progress
        )
        if (
            remote.model_version != links.MODEL_VERSION
        ):  # the server refuses this until a prediction exists
            client.update_project(remote.id, model_version=links.MODEL_VERSION)
