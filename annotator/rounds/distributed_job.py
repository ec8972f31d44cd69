"""What torchrun starts, once for each rank, to run a queued round: HOME PROJECT JOB_ID."""

import sys

from annotator.jobs.records import JobStatus, find_job
from annotator.jobs.runner import run_job
from annotator.projects.repository import find_project
from annotator.rounds.distributed import distributed_context
from annotator.rounds.jobs import current_process_group
from annotator.storage.home import Home


def main(home_directory: str, project_name: str, job_id: str) -> None:
    home = Home(home_directory)
    project = find_project(home, project_name)
    with distributed_context(home, project) as process_group:
        if process_group is None:
            return
        current_process_group.set(process_group)
        job = run_job(home, project, find_job(home, project, job_id))
        if job and job.status != JobStatus.SUCCEEDED:
            sys.exit(1)  # the other ranks may be inside a collective, so torchrun must end them


if __name__ == "__main__":
    main(*sys.argv[1:])
