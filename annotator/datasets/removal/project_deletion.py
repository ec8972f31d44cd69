"""Delete a project, which cannot be undone.

One transaction deletes its rows and adds a `DeletedProject`. Its files and the database's free
pages are purged afterwards, and that row's `pending_report` marks a purge that has not finished.
"""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from annotator.datasets.importing.uploads import discard_uploads
from annotator.datasets.removal.erasure import purge_deleted_data
from annotator.datasets.removal.residual_copies import list_bundles, list_copies
from annotator.datasets.removal.selection import list_photo_rows
from annotator.jobs.records import delete_job, list_jobs, request_cancellation
from annotator.projects.redaction import transfer_redactions
from annotator.projects.repository import get_round_lock_name, select_rounds
from annotator.storage.home import Home
from annotator.storage.models import (
    DeletedProject,
    Image,
    Member,
    Project,
    Proposal,
    User,
    Verdict,
)
from annotator.storage.project_rows import delete_project_rows
from annotator.utils.errors import BusyError, InvalidValueError, NotFoundError
from annotator.utils.formatting import format_count
from learner.core.types import Progress, ignore_progress

STOP_TIMEOUT_SECONDS = 60.0  # for the project's jobs to obey their cancellation
_BUSY_MESSAGE = (
    "Nothing was deleted: a round, import, sync or other job of the project has not stopped. "
    "Run this again when it has."
)


@dataclass(frozen=True)
class ProjectDeletion:
    """What deleting a project touches."""

    project: str
    images: int
    labels: int
    verdicts: int
    rounds: int
    shared_images: int  # of `images`, those whose file another project keeps
    members: list[str]  # their accounts remain
    active_jobs: list[str]  # the kinds of the jobs that are cancelled
    copies: list[str]  # exports, backups and other copies outside the home, which remain

    def format_lines(self) -> list[str]:
        counts = [
            format_count(self.images, "image"),
            format_count(self.labels, "label"),
            format_count(self.verdicts, "verdict"),
            format_count(self.rounds, "round"),
        ]
        lines = [f"{', '.join(counts)}, and the audit trail"]
        if self.active_jobs:
            lines.append(f"Active jobs, which are cancelled: {', '.join(self.active_jobs)}")
        if self.shared_images:
            lines.append(f"Retained by other projects: {format_count(self.shared_images, 'image')}")
        if self.members:
            lines.append(f"Members, whose accounts remain: {', '.join(self.members)}")
        return lines + [f"Still holds a copy: {copy}" for copy in self.copies]


def _get_stored_project(session: Session, project: Project) -> Project:
    if (stored := session.scalar(select(Project).where(Project.key == project.key))) is None:
        raise NotFoundError("project", project.name, f"There is no project '{project.name}'.")
    return stored


def _list_members(session: Session, project: Project) -> list[User]:
    query = select(User).join(Member).where(Member.project_id == project.id)
    return list(session.scalars(query.order_by(User.name_key)))


def preview_project_deletion(home: Home, project: Project) -> ProjectDeletion:
    """Return what `delete_project` would touch. Nothing changes."""
    other_hashes = select(Image.sha256).where(Image.project_id != project.id).correlate(None)
    active_jobs = [job.kind for job in list_jobs(home, project) if job.is_active]
    with home.read() as session:
        name = _get_stored_project(session, project).name
        images = list_photo_rows(session, [project.id])
        verdict_count, round_count, shared_count = (
            session.execute(select(func.count()).select_from(query.subquery())).scalar_one()
            for query in (
                select(Verdict.id).join(Verdict.proposal).where(Proposal.project_id == project.id),
                select_rounds(project),
                select(Image.id).where(
                    Image.project_id == project.id, Image.sha256.in_(other_hashes)
                ),
            )
        )
        bundles = list_bundles(session, session.scalars(select_rounds(project)))
        return ProjectDeletion(
            project=name,
            images=len(images),
            labels=sum(image.label_id is not None for image in images),
            verdicts=verdict_count,
            rounds=round_count,
            shared_images=shared_count,
            members=[user.name for user in _list_members(session, project)],
            active_jobs=active_jobs,
            copies=[
                *list_copies(session, images),
                *(f"the model bundle of {bundle}" for bundle in dict.fromkeys(bundles.values())),
            ],
        )


def delete_project(
    home: Home, project: Project, *, confirm: bool = False, progress: Progress = ignore_progress
) -> ProjectDeletion:
    """Permanently delete `project`, and every file that no other project uses.

    `confirm` must be true. The project's jobs are cancelled first. After an interruption, the
    project is either intact or gone, and the same call finishes the deletion.
    """
    if not confirm:
        raise InvalidValueError(
            "confirm", f"Deleting '{project.name}' cannot be undone. Pass confirm=True."
        )
    if finished := finish_project_deletions(home).get(project.key):
        return finished
    deletion = preview_project_deletion(home, project)
    progress("Stopping jobs", 0, 1)
    with _exclude_project_work(home, project):
        progress("Deleting rows", 0, 1)
        with home.write() as session:
            _get_stored_project(session, project)  # a concurrent call may have deleted it
            for user in _list_members(session, project):
                if len(user.projects) == 1:  # as in `remove_member`
                    user.invitation_sha256 = None
            session.add(
                DeletedProject(id=project.id, key=project.key, pending_report=asdict(deletion))
            )
            image_ids = select(Image.id).where(Image.project_id == project.id)
            transfer_redactions(session, session.scalars(image_ids))
            session.flush()
            delete_project_rows(session, project.id)
    progress("Deleting files", 0, 1)
    finish_project_deletions(home)
    return deletion


@contextmanager
def _exclude_project_work(home: Home, project: Project) -> Iterator[None]:
    """Cancel the project's jobs, and hold the locks that new work would need."""
    deadline = time.monotonic() + STOP_TIMEOUT_SECONDS

    def hold_lock(name: str) -> None:
        timeout = max(deadline - time.monotonic(), 0)
        stack.enter_context(home.exclusive_lock(name, _BUSY_MESSAGE, timeout))

    with ExitStack() as stack:
        hold_lock(f"submit-{project.key}")
        while jobs := [job for job in list_jobs(home, project) if job.is_active]:
            for job in jobs:
                request_cancellation(home, job)
            if time.monotonic() > deadline:
                raise BusyError(jobs[0].lock_name, _BUSY_MESSAGE)
            time.sleep(0.1)
        for name in (get_round_lock_name(project), f"sync-{project.key}", f"import-{project.key}"):
            hold_lock(name)
        yield


def finish_project_deletions(home: Home) -> dict[str, ProjectDeletion]:
    """Purge what remains of deleted projects. Return their reports, by project key."""
    with home.read() as session:
        query = select(DeletedProject).where(DeletedProject.pending_report.is_not(None))
        pending = session.scalars(query).all()
    if not pending:
        return {}
    for row in pending:
        project = Project(id=row.id, key=row.key)
        discard_uploads(home, project, frozenset(), other_projects=())
        for job in list_jobs(home, project):
            delete_job(home, job)
    for snapshot in home.migration_snapshots.glob("*"):
        snapshot.unlink()
    purge_deleted_data(home)
    with home.write() as session:
        finished = update(DeletedProject).where(DeletedProject.id.in_([row.id for row in pending]))
        session.execute(finished.values(pending_report=None))
    return {row.key: ProjectDeletion(**row.pending_report) for row in pending if row.pending_report}
