"""Submit, cancel and discard jobs."""

import time
from collections.abc import Sequence

from annotator.jobs.handler import create_handler
from annotator.jobs.records import (
    Job,
    JobStatus,
    JobTrigger,
    delete_job,
    list_jobs,
    request_cancellation,
    save_job,
)
from annotator.storage.home import Home
from annotator.storage.models import Project
from annotator.utils.errors import BusyError, LimitExceededError

MAX_ACTIVE_JOBS = 20  # in one project
RETENTION_SECONDS = 3600  # of a finished job's result and output
ROUND_BUSY_MESSAGE = "A round of this project is running already. Wait for it to end, or cancel it."


def submit_job(home: Home, project: Project, job: Job) -> Job:
    """Validate and queue `job`. If its id was submitted before, return that job instead."""
    create_handler(job.kind, job.parameters).check(home, project)
    with home.exclusive_lock(f"submit-{project.key}", "The job queue is busy.", timeout=10):
        jobs = list_jobs(home, project)
        if earlier := next((other for other in jobs if other.id == job.id), None):
            return earlier
        active_jobs = [other for other in jobs if other.is_active]
        if job.spec.uses_model:
            _check_model_is_free(job, active_jobs)
            preempt_automatic_jobs(home, project)
        if len(active_jobs) >= MAX_ACTIVE_JOBS:
            raise LimitExceededError(
                "active jobs",
                MAX_ACTIVE_JOBS,
                f"{MAX_ACTIVE_JOBS} jobs are under way. Wait for one to end.",
            )
        delete_superseded_jobs(home, project, job)
        save_job(home, job)
    return job


def _check_model_is_free(job: Job, active_jobs: Sequence[Job]) -> None:
    for other in active_jobs:
        can_preempt = other.trigger == JobTrigger.AUTOMATIC != job.trigger
        if other.spec.uses_model and not can_preempt:
            raise BusyError(other.lock_name, ROUND_BUSY_MESSAGE)


def list_model_jobs(home: Home, project: Project) -> list[Job]:
    return [job for job in list_jobs(home, project) if job.spec.uses_model]


def get_model_job(home: Home, project: Project) -> Job | None:
    """Return the model job that is running, else the latest one."""
    jobs = list_model_jobs(home, project)
    return next(
        (job for job in jobs if job.status == JobStatus.RUNNING), jobs[-1] if jobs else None
    )


def cancel_model_jobs(home: Home, project: Project) -> list[Job]:
    """Request the cancellation of the active rounds and proposal jobs, and return them."""
    jobs = [job for job in list_model_jobs(home, project) if job.is_active]
    for job in jobs:
        request_cancellation(home, job)
    return jobs


def cancel_queued_jobs(home: Home, project: Project, kind: str) -> None:
    for job in list_jobs(home, project):
        if job.kind == kind and job.status == JobStatus.QUEUED:
            request_cancellation(home, job)
            delete_job(home, job)


def preempt_automatic_jobs(home: Home, project: Project) -> bool:
    """Cancel the active automatic jobs, and return whether there were any."""
    jobs = [
        job
        for job in list_jobs(home, project)
        if job.is_active and job.trigger == JobTrigger.AUTOMATIC
    ]
    for job in jobs:
        request_cancellation(home, job, is_preemption=True)
    return bool(jobs)


def delete_superseded_jobs(home: Home, project: Project, new_job: Job) -> None:
    """Delete the finished jobs that `new_job` replaces."""
    for job in list_jobs(home, project):
        if new_job.spec.uses_model:
            is_superseded = job.kind == new_job.kind
        else:
            fields = {"kind", "user_name", "trigger", "parameters"}
            is_superseded = job.model_dump(include=fields) == new_job.model_dump(include=fields)
        if is_superseded and not job.is_active:
            delete_job(home, job)


def delete_expired_jobs(home: Home, project: Project) -> None:
    """Delete old outputs and results, which hold patient data. Model jobs stay."""
    for job in list_jobs(home, project):
        is_old = abs(time.time() - job.updated_at) > RETENTION_SECONDS
        if is_old and not (job.is_active or job.spec.uses_model):
            delete_job(home, job)


def discard_downloads(home: Home, project: Project) -> None:
    """Cancel or delete the pages' jobs whose download may show a newly redacted region."""
    for job in list_jobs(home, project):
        if job.spec.outputs_pixels and job.trigger != JobTrigger.FOREGROUND:
            request_cancellation(home, job)  # an active job deletes its output when it sees this
    for job in list_jobs(home, project):
        if job.spec.outputs_pixels and not job.is_active:
            delete_job(home, job)


def discard_jobs(home: Home, project: Project) -> None:
    """Remove every result, output and error message, any of which may name an erased patient.

    Rounds and commands go on: they obey the erasure themselves, and keep no output here.
    """
    for job in list_jobs(home, project):
        if not job.spec.uses_model and job.trigger != JobTrigger.FOREGROUND:
            request_cancellation(home, job)
    for job in list_jobs(home, project):
        if job.is_active:
            continue  # it deletes its output when it sees the request
        if not job.spec.uses_model:
            delete_job(home, job)
        elif job.status == JobStatus.FAILED:  # the scheduler needs its status
            job.message = "It failed."
            save_job(home, job)
