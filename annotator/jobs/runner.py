"""Run a job: report its progress, obey cancellation and record its outcome."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from sqlalchemy.exc import DBAPIError

from annotator.jobs.handler import JobContext, create_handler
from annotator.jobs.queue import delete_superseded_jobs
from annotator.jobs.records import (
    Job,
    JobStatus,
    JobTrigger,
    delete_job,
    get_output_path,
    get_requested_status,
    reload_unowned_job,
    save_job,
)
from annotator.storage.database_errors import format_failure
from annotator.storage.home import Home
from annotator.storage.locks import LockTimeoutError
from annotator.storage.models import Project
from annotator.utils.errors import BusyError, UserError
from annotator.utils.progress import EtaEstimator, format_progress
from learner.core.types import Progress, ignore_progress

_UPDATE_INTERVAL_SECONDS = 0.25
_CLAIM_TIMEOUT_SECONDS = 1  # a process that reads the record holds its lock for an instant

logger = logging.getLogger(__name__)


class JobCancelledError(UserError):
    def __init__(self, kind: str) -> None:
        super().__init__(f"The {kind} job was cancelled.")
        self.kind = kind


def run_job(
    home: Home, project: Project, job: Job, progress: Progress = ignore_progress
) -> Job | None:
    """Run the queued `job`, and return its final record. None: it is no longer queued."""
    with ExitStack() as stack:
        try:
            stack.enter_context(home.locks.acquire(job.lock_name, _CLAIM_TIMEOUT_SECONDS))
        except LockTimeoutError:
            return None
        claimed = reload_unowned_job(home, job)
        if claimed is None or claimed.status != JobStatus.QUEUED:
            return None
        try:
            with _supervise(home, claimed, progress) as job_progress:
                handler = create_handler(claimed.kind, claimed.parameters)
                claimed.result = handler.run(JobContext(home, project, claimed, job_progress))
                # An erasure cancels every job, and its output may hold the patient's data.
                if get_requested_status(home, claimed):
                    raise JobCancelledError(claimed.kind)
        except UserError, OSError, DBAPIError:
            pass  # the record has the message
        except Exception:
            logger.exception("The %s job %s failed.", claimed.kind, claimed.id)
        return claimed


@contextmanager
def track_job(home: Home, project: Project, kind: str, progress: Progress) -> Iterator[Progress]:
    """Record the enclosed work as a foreground job, which pages can then show and cancel."""
    job = Job(kind=kind, project_key=project.key, trigger=JobTrigger.FOREGROUND)
    delete_superseded_jobs(home, project, job)
    try:
        with home.locks.acquire(job.lock_name), _supervise(home, job, progress) as job_progress:
            yield job_progress
    finally:
        # The caller reports the outcome. The scheduler needs that of a model job.
        if not job.spec.uses_model:
            delete_job(home, job)


@contextmanager
def _supervise(home: Home, job: Job, progress: Progress) -> Iterator[Progress]:
    """Keep the record of `job` current while the block runs. The caller holds its lock."""
    eta_estimator = EtaEstimator()
    last_update_time = 0.0

    def report_progress(stage: str, done: int, total: int) -> None:
        nonlocal last_update_time
        progress(stage, done, total)
        seconds_left = eta_estimator.estimate_seconds_left(stage, done, total)
        if time.monotonic() - last_update_time < _UPDATE_INTERVAL_SECONDS:
            return
        last_update_time = time.monotonic()
        if get_requested_status(home, job):
            raise JobCancelledError(job.kind)
        job.message = format_progress(stage, done, total, seconds_left)
        job.fraction = done / total if total else None
        with suppress(OSError):  # progress is not worth failing for
            save_job(home, job)

    job.status, job.message = JobStatus.RUNNING, "Starting"
    job.attempt_count += 1
    save_job(home, job)
    try:
        yield report_progress
    except KeyboardInterrupt, SystemExit:
        if job.trigger == JobTrigger.FOREGROUND:
            _finish(home, job, JobStatus.CANCELLED)
        else:  # its worker is shutting down, and the next one resumes it
            job.attempt_count -= 1
            _finish(home, job, JobStatus.QUEUED)
        raise
    except Exception as error:
        if requested_status := get_requested_status(home, job):
            _finish(home, job, requested_status)
        elif isinstance(error, BusyError) and job.trigger == JobTrigger.AUTOMATIC:
            _finish(home, job, JobStatus.PREEMPTED)
        else:
            _finish(home, job, JobStatus.FAILED, _describe_error(error))
        raise
    _finish(home, job, JobStatus.SUCCEEDED)


def _describe_error(error: Exception) -> str:
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError | DBAPIError):
        return format_failure(error, include_path=False)
    return f"An internal error ({type(error).__name__}) occurred. The server's log has the details."


def _finish(home: Home, job: Job, status: JobStatus, message: str = "") -> None:
    job.status, job.message, job.fraction = status, message, None
    if status != JobStatus.SUCCEEDED:
        job.result = job.download = None
        get_output_path(home, job).unlink(missing_ok=True)
    with suppress(OSError):  # on a full disk, the job then counts as killed
        save_job(home, job)
