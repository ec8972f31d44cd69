"""The model worker: a long-lived process that runs model jobs, and encodes photos when idle."""

import logging
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from sqlalchemy import func, select
from sqlalchemy.exc import DBAPIError, NoResultFound

from annotator.jobs.queue import submit_job
from annotator.jobs.records import Job, JobStatus, find_job, list_jobs
from annotator.jobs.runner import run_job
from annotator.projects.repository import get_round_lock_name, list_projects
from annotator.rounds.dependencies import can_predict, can_run_job, has_train_extra
from annotator.rounds.precomputation import Precomputer
from annotator.rounds.prediction_worker import start_prediction_supervisor
from annotator.rounds.scheduler import choose_automatic_job
from annotator.storage.database_errors import format_failure
from annotator.storage.home import Home
from annotator.storage.models import Event, Image, Label, Project, Round, Verdict
from annotator.utils.errors import BusyError, NotFoundError, UserError
from learner.core.types import Progress, ignore_progress

POLL_INTERVAL_SECONDS = 0.25
_RETRY_INTERVAL_SECONDS = 5

logger = logging.getLogger(__name__)


class ModelWorker:
    """Serves every project of `home`. torch is imported with the first task, and stays loaded.

    Without the `train` extra, it only runs imported models, and leaves other jobs queued.

    Args:
        process_count: The number of processes that a round trains in.
        on_finish: Called with each job that has ended.
        first_round: The `RoundJob` parameters of a project's first automatic round.
    """

    def __init__(
        self,
        home: Home,
        process_count: int = 1,
        on_finish: Callable[[Project, Job], None] = lambda _project, _job: None,
        first_round: dict | None = None,
    ) -> None:
        self._home = home
        self._process_count = process_count
        self._on_finish = on_finish
        self._first_round = first_round or {}
        self._precomputer = Precomputer(home, self._first_round)
        self._scheduled_revisions: dict[str, tuple] = {}

    def run_forever(self) -> None:
        start_prediction_supervisor(self._home)
        while True:
            try:
                if not self.run_next_task():
                    time.sleep(POLL_INTERVAL_SECONDS)
            except NoResultFound:  # a project was deleted after it was listed
                time.sleep(POLL_INTERVAL_SECONDS)
            except (OSError, DBAPIError) as error:
                logger.warning(format_failure(error))
                time.sleep(_RETRY_INTERVAL_SECONDS)

    def run_next_task(self, progress: Progress = ignore_progress) -> bool:
        """Run the oldest queued job, or else encode a few photos. Return False if idle."""
        home, projects = self._home, list_projects(self._home)
        free_projects = [p for p in projects if not home.locks.is_held(get_round_lock_name(p))]
        queued = [(job, p) for p in free_projects if (job := self._get_or_schedule_job(p))]
        if queued:
            job, project = min(queued, key=lambda pair: pair[0].created_at)
            if finished_job := self._execute(project, job, progress):
                self._on_finish(project, finished_job)
                if finished_job.status == JobStatus.PREEMPTED:
                    time.sleep(POLL_INTERVAL_SECONDS)  # for the preemptor to take the round lock
            return finished_job is not None
        if len(free_projects) < len(projects):
            return False  # another process is using the cores
        return has_train_extra() and any(map(self._precomputer.run_chunk, projects))

    def _get_or_schedule_job(self, project: Project) -> Job | None:
        if not can_predict(self._home, project):
            return None
        jobs = list_jobs(self._home, project)
        active_jobs = [job for job in jobs if job.is_active]
        if model_jobs := [job for job in active_jobs if job.spec.uses_model]:
            can_run = can_run_job(self._home, project, model_jobs[0].kind)
            return model_jobs[0] if can_run and model_jobs[0].status == JobStatus.QUEUED else None
        if any(job.kind == "import" for job in active_jobs):
            return None  # a round would miss the labels that are still to come
        revision = (self._read_revision(project), *(job.id for job in jobs))
        if self._scheduled_revisions.get(project.key) == revision:
            return None
        job = choose_automatic_job(self._home, project, self._first_round)
        self._scheduled_revisions[project.key] = revision
        try:
            return job and submit_job(self._home, project, job)
        except BusyError:
            return None
        except UserError as error:  # such as a learner that is no longer registered
            logger.warning("An automatic %s job was not started. %s", job and job.kind, error)
            return None

    def _read_revision(self, project: Project) -> tuple:
        """Return a value that changes whenever the scheduler's decision could."""
        last_ids = [
            select(func.max(table.id)).scalar_subquery()
            for table in (Image, Label, Verdict, Round, Event)
        ]
        with self._home.read() as session:
            ids = tuple(session.execute(select(*last_ids)).one())
        return (*ids, project.model_round_id, project.automatic_rounds)

    def _execute(self, project: Project, job: Job, progress: Progress) -> Job | None:
        if self._process_count == 1 or job.kind != "round":
            return run_job(self._home, project, job, progress)
        # -P: a directory named `annotator` in the working directory must not be imported.
        command = [
            *(sys.executable, "-P", "-m", "torch.distributed.run", "--standalone"),
            *("--local-addr=127.0.0.1", f"--nproc-per-node={self._process_count}", "--no-python"),
            *(sys.executable, "-P", "-m", "annotator.rounds.distributed_job"),
            *(str(self._home.directory), project.name, job.id),
        ]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
            try:
                process.wait()
            finally:
                process.terminate()  # if this worker is being stopped
        with suppress(NotFoundError):
            if not (job := find_job(self._home, project, job.id)).is_active:
                return job
        time.sleep(_RETRY_INTERVAL_SECONDS)
        return None
