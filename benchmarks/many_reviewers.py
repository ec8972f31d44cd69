"""Verdict throughput on SQLite and on PostgreSQL, with reviewers who never pause.

    python -m benchmarks.many_reviewers [--verdicts 1000] [--projects 1] [--no-rounds]

Each reviewer makes the review page's requests to a real server. Unless `--no-rounds` is given,
rounds run continuously in the first project.
"""

import argparse
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from sqlalchemy import select

from annotator.projects import accounts
from annotator.projects.maintenance import check_home
from annotator.projects.repository import create_project
from annotator.review.verdicts import set_readers
from annotator.storage.home import Home
from annotator.storage.models import Project, Verdict
from benchmarks.common import print_row
from benchmarks.scaling import TINY_SETTINGS
from tests import postgres
from tests.reviewer import PREFETCH_COUNT, ReviewClient
from tests.support import (
    COMMAND,
    add_photos,
    make_square_masker,
    publish_masks,
    run_server,
    to_cli_options,
)

REVIEWER_COUNT = 50
READERS_PER_PROPOSAL = 9
LABELLED_PHOTO_COUNT = 8


def create_projects(home: Home, project_count: int, verdict_count: int) -> list[Project]:
    """Create projects with enough proposals that no reviewer's queue becomes empty."""
    reader_count = min(READERS_PER_PROPOSAL, REVIEWER_COUNT // project_count)
    lease_count = REVIEWER_COUNT * PREFETCH_COUNT
    photo_count = int(1.2 * (verdict_count + lease_count) / reader_count / project_count)
    projects = [create_project(home, f"wounds {index}") for index in range(project_count)]
    for project in projects:
        add_photos(home, project, range(LABELLED_PHOTO_COUNT), masks=True)
        add_photos(home, project, range(LABELLED_PHOTO_COUNT, LABELLED_PHOTO_COUNT + photo_count))
        set_readers(home, project, reader_count)
        publish_masks(home, project, make_square_masker(20))
    return projects


def sign_in_reviewers(home: Home, projects: Sequence[Project], link: str) -> list[ReviewClient]:
    invitation_url = f"{link.partition('/sign-in')[0]}/invitation"
    clients = []
    for index in range(REVIEWER_COUNT):
        project = projects[index % len(projects)]
        token = accounts.add_user(home, f"reader {index}", [project])
        clients.append(ReviewClient(f"{invitation_url}?token={token}", project.id))
    return clients


def run_rounds(home: Home, project: Project, stop: threading.Event) -> None:
    arguments = ["round", "next", f"--home={home.directory}", f"--project={project.name}"]
    while not stop.is_set():
        subprocess.run(
            [*COMMAND, *arguments, *to_cli_options(TINY_SETTINGS)], check=True, capture_output=True
        )


def submit_verdicts(client: ReviewClient, verdict_count: int) -> list[float]:
    """Return each verdict's latency in seconds. A failed request raises."""
    latencies = []
    for _ in range(verdict_count):
        start_time = time.perf_counter()
        assert client.submit_verdict(), "the queue is empty"
        latencies.append(time.perf_counter() - start_time)
    return latencies


def count_errors(home: Home, clients: Sequence[ReviewClient]) -> int:
    """Count lost and duplicated verdicts, proposals with excess readers, and integrity errors."""
    with home.read() as session:
        rows = session.execute(select(Verdict.key, Verdict.user_id, Verdict.proposal_id)).all()
    confirmed_keys = {key for client in clients for key in client.confirmed_keys}
    lost_count = len(confirmed_keys - {row.key for row in rows})
    duplicate_count = len(rows) - len({(row.user_id, row.proposal_id) for row in rows})
    verdict_counts = Counter(row.proposal_id for row in rows)
    excess_count = sum(count > READERS_PER_PROPOSAL for count in verdict_counts.values())
    return lost_count + duplicate_count + excess_count + len(check_home(home).damage)


def measure_throughput(home: Home, arguments: argparse.Namespace) -> None:
    projects = create_projects(home, arguments.projects, arguments.verdicts)
    stop = threading.Event()
    if not arguments.rounds:
        stop.set()
    with run_server("serve", "--port=0", "--home", home.directory) as link:
        clients = sign_in_reviewers(home, projects, link)
        with ThreadPoolExecutor(REVIEWER_COUNT + 1) as pool:
            rounds = pool.submit(run_rounds, home, projects[0], stop)
            start_time = time.perf_counter()
            futures = [
                pool.submit(submit_verdicts, client, arguments.verdicts // REVIEWER_COUNT)
                for client in clients
            ]
            try:
                latencies = [latency for future in futures for latency in future.result()]
            finally:
                stop.set()
            seconds = time.perf_counter() - start_time
            rounds.result()
    print_row(
        [
            home.engine.dialect.name,
            f"{len(latencies) / seconds:.0f}",
            *(f"{value:.2f} s" for value in np.percentile(latencies, [50, 95, 100])),
            str(count_errors(home, clients)),
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--verdicts", type=int, default=1000, help="in all, for each database")
    parser.add_argument("--projects", type=int, default=1)
    parser.add_argument("--rounds", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()
    print_row(["database", "verdicts per second", "median latency", "p95", "maximum", "errors"])
    with tempfile.TemporaryDirectory() as directory, postgres.run_server() as server:
        for name, url in [("sqlite", None), ("postgres", server.create_database())]:
            measure_throughput(Home.create(Path(directory, name, "home"), database=url), arguments)


if __name__ == "__main__":
    main()
