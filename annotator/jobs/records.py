"""Job records: one directory each in the home's scratch directory, readable by any process.

They are files and not rows, so that reporting progress never takes the database's write lock.
The process that runs a job holds its lock, so a running job with a free lock was killed.
"""

import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

from pydantic import BaseModel, Field, JsonValue, ValidationError

from annotator.jobs.registry import JOBS, JobSpec
from annotator.storage.home import Home
from annotator.storage.locks import LockTimeoutError
from annotator.storage.models import OWNER_NAME, Project, generate_key
from annotator.utils.errors import NotFoundError
from learner.core.atomic_write import write_atomically

MAX_ATTEMPTS = 3  # a job that kills its process must not be retried forever
_RECORD_FILENAME = "job.json"
_CANCEL_FILENAME = "cancel"
_PREEMPT_FILENAME = "preempt"
_OUTPUT_FILENAME = "output"
_INTERRUPTED_MESSAGE = "It stopped before it ended. Start it again to finish it."


class JobStatus(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    PREEMPTED = "preempted"  # an automatic job that gave way to another
    INTERRUPTED = "interrupted"  # its process was killed, and nothing will retry it


class JobTrigger(StrEnum):
    FOREGROUND = "foreground"  # a command or a Python call runs it itself
    REQUEST = "request"  # a user queued it
    AUTOMATIC = "automatic"  # the scheduler queued it; it gives way to the others


class Download(BaseModel):
    filename: str
    media_type: str


class Job(BaseModel):
    id: str = Field(default_factory=generate_key)
    kind: str  # a key of `JOBS`
    project_key: str
    parameters: dict[str, JsonValue] = {}
    trigger: JobTrigger = JobTrigger.REQUEST
    user_name: str = OWNER_NAME
    created_at: float = Field(default_factory=time.time)
    updated_at: float = 0
    status: JobStatus = JobStatus.QUEUED
    attempt_count: int = 0
    message: str = ""  # the progress, or the error
    fraction: float | None = None  # of the current stage
    result: JsonValue = None
    download: Download | None = None  # describes the output file

    @property
    def spec(self) -> JobSpec:
        return JOBS[self.kind]

    @property
    def is_active(self) -> bool:
        return self.status in (JobStatus.QUEUED, JobStatus.RUNNING)

    @property
    def lock_name(self) -> str:
        return f"job-{self.id}"


def _get_directory(home: Home, project_key: str, job_id: str) -> Path:
    return home.scratch / "jobs" / f"{project_key}-{job_id}"


def get_output_path(home: Home, job: Job) -> Path:
    return _get_directory(home, job.project_key, job.id) / _OUTPUT_FILENAME


def _retry_if_locked[Result](operation: Callable[[], Result]) -> Result:
    """Windows refuses to replace a file that is being read, and the reverse."""
    for _ in range(20):
        with suppress(PermissionError):
            return operation()
        time.sleep(0.01)
    return operation()


def save_job(home: Home, job: Job) -> None:
    path = _get_directory(home, job.project_key, job.id) / _RECORD_FILENAME
    job.updated_at = time.time()
    _retry_if_locked(lambda: write_atomically(path, job.model_dump_json().encode(), durable=False))


def request_cancellation(home: Home, job: Job, is_preemption: bool = False) -> None:
    filename = _PREEMPT_FILENAME if is_preemption else _CANCEL_FILENAME
    with suppress(FileNotFoundError):
        (_get_directory(home, job.project_key, job.id) / filename).touch()


def get_requested_status(home: Home, job: Job) -> JobStatus | None:
    """Return the status with which `job` was asked to stop, if it was."""
    directory = _get_directory(home, job.project_key, job.id)
    if (directory / _CANCEL_FILENAME).exists():
        return JobStatus.CANCELLED
    return JobStatus.PREEMPTED if (directory / _PREEMPT_FILENAME).exists() else None


def delete_job(home: Home, job: Job) -> None:
    """Delete the record and the output. The job must not be running in another thread."""
    shutil.rmtree(_get_directory(home, job.project_key, job.id), ignore_errors=True)
    home.locks.delete(job.lock_name)


def _read_record(directory: Path) -> Job | None:
    with suppress(OSError, ValidationError):
        job = Job.model_validate_json(_retry_if_locked((directory / _RECORD_FILENAME).read_bytes))
        return job if job.kind in JOBS else None
    return None


def reload_unowned_job(home: Home, job: Job) -> Job | None:
    """Return the current record of `job`, given that no other thread is running it."""
    current = _read_record(_get_directory(home, job.project_key, job.id))
    if current is None or not current.is_active:
        return current
    if requested_status := get_requested_status(home, current):
        current.status, current.message = requested_status, ""
    elif current.trigger == JobTrigger.FOREGROUND or current.attempt_count >= MAX_ATTEMPTS:
        current.status, current.message = JobStatus.INTERRUPTED, _INTERRUPTED_MESSAGE
    else:
        current.status, current.message, current.fraction = JobStatus.QUEUED, "", None
    return current


def _load_job(home: Home, directory: Path) -> Job | None:
    job = _read_record(directory)
    if job is None or not job.is_active:
        return job
    try:
        with home.locks.acquire(job.lock_name):
            return reload_unowned_job(home, job)
    except LockTimeoutError:
        return job


def find_job(home: Home, project: Project, job_id: str) -> Job:
    if job_id.isalnum() and (job := _load_job(home, _get_directory(home, project.key, job_id))):
        return job
    raise NotFoundError("job", job_id, "This job has expired or was discarded. Start it again.")


def is_job_active(home: Home, job_id: str) -> bool:
    directories = (home.scratch / "jobs").glob(f"*-{job_id}")
    return any((job := _load_job(home, directory)) and job.is_active for directory in directories)


def list_jobs(home: Home, project: Project) -> list[Job]:
    """Return the jobs of `project`, oldest first."""
    directories = (home.scratch / "jobs").glob(f"{project.key}-*")
    jobs = [job for directory in directories if (job := _load_job(home, directory))]
    return sorted(jobs, key=lambda job: job.created_at)
