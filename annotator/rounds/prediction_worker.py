"""The model worker's child process for jobs that a client waits for: HOME PARENT_PROCESS_ID.

A thread would share torch's random state and thread pool with a running round. The process starts
with the first such job, and exits when idle, so a home that has none spends no memory on it.
"""

import logging
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress

from sqlalchemy.exc import DBAPIError

from annotator.jobs.records import Job, JobStatus, list_jobs
from annotator.jobs.runner import run_job
from annotator.projects.repository import list_projects
from annotator.rounds.dependencies import can_predict
from annotator.rounds.worker_process import exit_with_process
from annotator.storage.database_errors import format_failure
from annotator.storage.home import Home
from annotator.storage.models import Project

IDLE_TIMEOUT_SECONDS = 1800
_POLL_INTERVAL_SECONDS = 0.1
_START_POLL_INTERVAL_SECONDS = 1

logger = logging.getLogger(__name__)


def _find_oldest_job(home: Home) -> tuple[Project, Job] | None:
    queued = (
        (project, job)
        for project in list_projects(home)
        for job in list_jobs(home, project)
        if job.spec.is_prediction and job.status == JobStatus.QUEUED and can_predict(home, project)
    )
    return min(queued, key=lambda pair: pair[1].created_at, default=None)


def run_next_prediction(home: Home) -> bool:
    """Run the oldest queued prediction job. Return False if there is none."""
    oldest = _find_oldest_job(home)
    return oldest is not None and run_job(home, *oldest) is not None


def start_prediction_supervisor(home: Home) -> None:
    """Start the thread that runs this module's process whenever a prediction job is queued."""
    # -P: a directory named `annotator` in the working directory must not be imported.
    command = [sys.executable, "-P", "-m", __name__, str(home.directory), str(os.getpid())]

    def supervise_process() -> None:
        while True:
            time.sleep(_START_POLL_INTERVAL_SECONDS)
            with suppress(OSError, DBAPIError):  # the worker's own loop logs these
                if _find_oldest_job(home):
                    subprocess.run(command, stdin=subprocess.DEVNULL)

    threading.Thread(target=supervise_process, daemon=True).start()


def main(home_directory: str, parent_process_id: str) -> None:
    threading.Thread(target=exit_with_process, args=[int(parent_process_id)], daemon=True).start()
    home, last_job_time = Home(home_directory), time.monotonic()
    try:
        while time.monotonic() - last_job_time < IDLE_TIMEOUT_SECONDS:
            if run_next_prediction(home):
                last_job_time = time.monotonic()
            else:
                time.sleep(_POLL_INTERVAL_SECONDS)
    except KeyboardInterrupt:
        pass  # Ctrl+C reaches the worker's children too
    except (OSError, DBAPIError) as error:
        logger.warning(format_failure(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
