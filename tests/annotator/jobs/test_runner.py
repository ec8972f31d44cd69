"""A kind of job that is only registered runs, reports progress, is cancelled and recovers."""

import os
import signal

import pytest
from pydantic import ValidationError

from annotator.datasets.removal import erase_images
from annotator.jobs import queue, runner
from annotator.jobs.dispatcher import JobDispatcher
from annotator.jobs.handler import JobHandler
from annotator.jobs.queue import delete_expired_jobs, submit_job
from annotator.jobs.records import (
    MAX_ATTEMPTS,
    Job,
    JobStatus,
    find_job,
    get_output_path,
    list_jobs,
    request_cancellation,
)
from annotator.jobs.registry import JOBS, JobSpec
from annotator.jobs.runner import JobCancelledError, run_job, track_job
from annotator.projects.repository import find_project
from annotator.storage.home import Home
from annotator.utils.errors import LimitExceededError, NotFoundError, UserError
from learner.core.types import ignore_progress
from tests.processes import PROCESS_CONTEXT
from tests.support import add_photos, wait_until

ERRORS = {"user": UserError("Fix the input."), "internal": KeyError("patient-17")}


class CountingJob(JobHandler):
    total: int = 3
    error: str | None = None

    def run(self, context):
        with context.open_output(".txt", "text/plain") as file:
            for index in range(1, self.total + 1):
                file.write(b"%d" % index)
                context.progress("Counting", index, self.total)
        if self.error:
            raise ERRORS[self.error]
        return {"total": self.total}


COUNTING_JOB_SPEC = JobSpec("Count", f"{__name__}:CountingJob")


@pytest.fixture(autouse=True)
def register_counting_job(monkeypatch):
    monkeypatch.setitem(JOBS, "count", COUNTING_JOB_SPEC)
    monkeypatch.setattr(runner, "_UPDATE_INTERVAL_SECONDS", 0)


def submit(home, project, **parameters):
    return submit_job(
        home, project, Job(kind="count", project_key=project.key, parameters=parameters)
    )


def run_until_first_progress(home_directory, job):
    JOBS["count"] = COUNTING_JOB_SPEC
    home = Home(home_directory)
    run_job(home, find_project(home), job, lambda *_: os.kill(os.getpid(), signal.SIGKILL))


def run_and_kill(home, job):
    process = PROCESS_CONTEXT.Process(target=run_until_first_progress, args=(home.directory, job))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


@pytest.mark.both_databases
def test_run_job_records_progress_result_and_output(home, project):
    job = submit(home, project)
    records = []
    run_job(home, project, job, lambda *_: records.append(find_job(home, project, job.id)))
    assert {record.status for record in records} == {JobStatus.RUNNING}
    assert [record.fraction for record in records] == [None, 1 / 3, 2 / 3]
    finished = find_job(home, project, job.id)
    assert (finished.status, finished.result) == (JobStatus.SUCCEEDED, {"total": 3})
    assert finished.download.filename == "wounds.txt"
    assert get_output_path(home, job).read_bytes() == b"123"
    assert run_job(home, project, job) is None


def test_submit_job_refuses_invalid_requests(home, project):
    with pytest.raises(ValidationError):
        submit(home, project, total="many")
    with pytest.raises(NotFoundError):
        submit_job(home, project, Job(kind="unknown", project_key=project.key))
    for _ in range(queue.MAX_ACTIVE_JOBS):
        submit(home, project)
    with pytest.raises(LimitExceededError):
        submit(home, project)


def test_cancelled_job_stops_and_keeps_no_output(home, project):
    job = submit(home, project)
    steps = []

    def cancel(_stage, done, _total):
        steps.append(done)
        request_cancellation(home, job)

    assert run_job(home, project, job, cancel).status == JobStatus.CANCELLED
    assert steps == [1] and not get_output_path(home, job).exists()


def test_job_cancelled_in_queue_never_runs(home, project):
    request_cancellation(home, job := submit(home, project))
    assert run_job(home, project, job) is None
    assert find_job(home, project, job.id).status == JobStatus.CANCELLED


@pytest.mark.parametrize("error", ERRORS)
def test_failed_job_shows_only_user_error_text(home, project, error):
    job = run_job(home, project, submit(home, project, error=error))
    assert (job.status, job.download) == (JobStatus.FAILED, None)
    assert (ERRORS[error].args[0] in job.message) == (error == "user")


def test_dispatcher_resumes_killed_job(home, project):
    run_and_kill(home, job := submit(home, project))
    assert find_job(home, project, job.id).status == JobStatus.QUEUED
    JobDispatcher(home).sweep()
    wait_until(lambda: find_job(home, project, job.id).status == JobStatus.SUCCEEDED)
    assert get_output_path(home, job).read_bytes() == b"123"


def test_job_that_is_always_killed_is_not_retried_forever(home, project):
    job = submit(home, project)
    for _ in range(MAX_ATTEMPTS):
        run_and_kill(home, job)
    assert find_job(home, project, job.id).status == JobStatus.INTERRUPTED


def test_foreground_job_can_be_cancelled_and_leaves_no_record(home, project):
    with (
        pytest.raises(JobCancelledError),
        track_job(home, project, "count", ignore_progress) as progress,
    ):
        [job] = list_jobs(home, project)
        request_cancellation(home, job)
        progress("Counting", 1, 2)
    assert list_jobs(home, project) == []


def test_output_is_deleted_after_retention_period(home, project, monkeypatch):
    job = run_job(home, project, submit(home, project))
    delete_expired_jobs(home, project)
    assert get_output_path(home, job).exists()
    monkeypatch.setattr(queue, "RETENTION_SECONDS", 0)
    delete_expired_jobs(home, project)
    assert not get_output_path(home, job).exists()


def test_erasure_removes_output_of_finished_and_running_jobs(home, project):
    add_photos(home, project, [0], patient="P1")
    run_job(home, project, submit(home, project, total=2))
    running = submit(home, project, total=1)
    run_job(home, project, running, lambda *_: erase_images(home, project, "P1"))
    assert [job.status for job in list_jobs(home, project)] == [JobStatus.CANCELLED]
    assert not list(home.scratch.glob("jobs/*/output"))
