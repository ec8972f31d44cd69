"""Run the jobs that need no model in threads of the server's process."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.exc import DBAPIError

from annotator.jobs.queue import delete_expired_jobs, submit_job
from annotator.jobs.records import Job, JobStatus, list_jobs
from annotator.jobs.runner import run_job
from annotator.projects.repository import list_projects
from annotator.storage.database_errors import format_failure
from annotator.storage.home import Home
from annotator.storage.models import Project

MAX_CONCURRENT_JOBS = 2
_SWEEP_INTERVAL_SECONDS = 60

logger = logging.getLogger(__name__)


class JobDispatcher:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._slots = threading.Semaphore(MAX_CONCURRENT_JOBS)
        self._started_ids: set[str] = set()

    def submit(self, project: Project, job: Job) -> Job:
        """Queue `job` and return at once. The model worker takes a job that uses a model."""
        job = submit_job(self._home, project, job)
        self._start(project, job)
        return job

    def _start(self, project: Project, job: Job) -> None:
        if job.spec.needs_worker or job.id in self._started_ids:
            return

        def run() -> None:
            try:
                with self._slots:
                    run_job(self._home, project, job)
            finally:
                self._started_ids.discard(job.id)

        self._started_ids.add(job.id)
        # A daemon, so that the server stops at once. The next one resumes the job.
        threading.Thread(target=run, daemon=True).start()

    def sweep(self) -> None:
        """Resume the jobs of a killed server, and delete expired ones."""
        for project in list_projects(self._home):
            delete_expired_jobs(self._home, project)
            for job in list_jobs(self._home, project):
                if job.status == JobStatus.QUEUED:
                    self._start(project, job)

    @contextmanager
    def sweep_periodically(self) -> Iterator[None]:
        stopped = threading.Event()

        def sweep_until_stopped() -> None:
            while not stopped.wait(_SWEEP_INTERVAL_SECONDS):
                try:
                    self.sweep()
                except (OSError, DBAPIError) as error:
                    logger.warning(format_failure(error))

        self.sweep()
        threading.Thread(target=sweep_until_stopped, daemon=True).start()
        try:
            yield
        finally:
            stopped.set()
