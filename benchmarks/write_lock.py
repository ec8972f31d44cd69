"""The longest write transaction of each step, in a SQLite project of generated photos.

    python -m benchmarks.write_lock DIRECTORY [--photos 10000]

Results are kept in DIRECTORY, and a run that was stopped resumes at its unfinished step.
"""

import argparse
import json
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
from sqlalchemy import Connection, Engine, Pool, event, select, update
from sqlalchemy.orm import joinedload

from annotator.datasets.exporting import export_folder
from annotator.datasets.importing import ImportOptions, import_folder
from annotator.datasets.removal import erase_images, exclude_image
from annotator.imaging.synthetic import generate_photo
from annotator.projects.maintenance import back_up, check_home
from annotator.projects.repository import create_project, find_project, list_projects
from annotator.review.manual_annotation import enqueue_test_images
from annotator.review.verdicts import set_readers
from annotator.storage import migrations
from annotator.storage.database import get_write_engine, open_sqlite, vacuum_database
from annotator.storage.garbage_collection import collect_garbage
from annotator.storage.home import DATABASE_FILENAME, Home
from annotator.storage.models import Project, Proposal, ProposalState
from learner.core.atomic_write import write_atomically
from tests.support import SAMPLE_SIZE, judge_proposal, make_square_masker, publish_masks

PHOTOS_PER_PATIENT = 4
LABELLED_PATIENT_INTERVAL = 3


@dataclass
class LockTimes:
    """In seconds. CPU time is that of the process while the lock is held."""

    transaction_count: int = 0
    longest_wall: float = 0
    longest_cpu: float = 0

    def add(self, wall_start: float, cpu_start: float) -> None:
        self.transaction_count += 1
        self.longest_wall = max(self.longest_wall, time.perf_counter() - wall_start)
        self.longest_cpu = max(self.longest_cpu, time.process_time() - cpu_start)


@contextmanager
def time_transactions() -> Iterator[LockTimes]:
    """Time each write transaction of any engine, until its connection returns to the pool."""
    times = LockTimes()

    def start(connection: Connection, _cursor: object, statement: str, *_: object) -> None:
        if statement == "BEGIN IMMEDIATE":
            connection.info["locked_at"] = time.perf_counter(), time.process_time()

    def stop(_connection: object, record: Connection) -> None:
        if locked_at := record.info.pop("locked_at", None):
            times.add(*locked_at)

    listeners: list[tuple[type, str, Callable[..., None]]] = [
        (Engine, "after_cursor_execute", start),
        (Pool, "checkin", stop),
    ]
    for listener in listeners:
        event.listen(*listener)
    try:
        yield times
    finally:
        for listener in listeners:
            event.remove(*listener)


def import_photos(home: Home, directory: Path, seeds: range) -> None:
    directory.mkdir(exist_ok=True)
    for seed in seeds:
        if not (path := directory / f"{seed}.jpg").exists():
            pixels, mask = generate_photo(seed, SAMPLE_SIZE, 1)
            if seed // PHOTOS_PER_PATIENT % LABELLED_PATIENT_INTERVAL == 0:
                cv2.imwrite(directory / f"{seed}_mask.png", 255 * mask)
            path.write_bytes(cv2.imencode(".jpg", pixels[..., ::-1])[1].tobytes())
    rows = (f"{seed}.jpg,P{seed // PHOTOS_PER_PATIENT:05}\n" for seed in seeds)
    (table := directory.with_suffix(".csv")).write_text("photo,patient\n" + "".join(rows))
    report = import_folder(home, find_project(home), directory, ImportOptions(patients=table))
    assert not report.problems, report.problems[:3]


def list_model_proposals(home: Home, limit: int) -> list[Proposal]:
    query = select(Proposal).where(
        Proposal.state == ProposalState.OPEN, Proposal.round_id.is_not(None)
    )
    with home.read() as session:
        return list(session.scalars(query.options(joinedload(Proposal.mask)).limit(limit)))


def judge_with_ranking(home: Home) -> None:
    project = find_project(home)
    for index, proposal in enumerate(list_model_proposals(home, 6)):
        with home.write() as session:
            session.execute(update(Project).values(verdicts_until_ranking=0))
        judge_proposal(home, project, proposal, "accept" if index % 2 else "reject")


def accept_as_first_reader(home: Home, proposal_count: int) -> None:
    project = find_project(home)
    for proposal in list_model_proposals(home, proposal_count):
        judge_proposal(home, project, proposal, "accept")


def write_format_1_home(home: Home, directory: Path) -> None:
    """Copy the columns that format 1 has."""
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    engine = open_sqlite(directory / DATABASE_FILENAME)
    with get_write_engine(engine).begin() as connection:
        migrations.migrate(connection, 1)
    engine.dispose()
    with closing(sqlite3.connect(directory / DATABASE_FILENAME)) as database, database:
        database.execute("ATTACH ? AS current", [str(home.directory / DATABASE_FILENAME)])
        tables = database.execute("SELECT name FROM main.sqlite_master WHERE type = 'table'")
        for table in {name for (name,) in tables} - {migrations.VERSION_TABLE, "sqlite_sequence"}:
            info = database.execute(f"PRAGMA main.table_info({table})")
            columns = ", ".join(f'"{row[1]}"' for row in info)
            database.execute(f"REPLACE INTO main.{table} SELECT {columns} FROM current.{table}")


def list_steps(home: Home, directory: Path, photo_count: int) -> dict[str, Callable[[], object]]:
    project = find_project(home)
    further_seeds = range(photo_count, photo_count + 20)
    return {
        "import of all": lambda: import_photos(home, directory / "photos", range(photo_count)),
        "import of all again": lambda: import_photos(
            home, directory / "photos", range(photo_count)
        ),
        "import of 20 more": lambda: import_photos(home, directory / "more", further_seeds),
        "test set": lambda: enqueue_test_images(home, project, photo_count // 10),
        "publishing a round": lambda: publish_masks(home, project, make_square_masker(20)),
        "publishing a second round": lambda: publish_masks(home, project, make_square_masker(30)),
        "verdict with ranking": lambda: judge_with_ranking(home),
        "readers from 1 to 2": lambda: set_readers(home, project, 2),
        "first of two verdicts": lambda: accept_as_first_reader(home, photo_count // 20),
        "readers from 2 to 1": lambda: set_readers(home, project, 1),
        "setting aside": lambda: exclude_image(home, project, 5, "no consent"),
        "erasure": lambda: erase_images(home, project, "P00010"),
        "erasure's VACUUM": lambda: vacuum_database(home.engine),
        "clean": lambda: collect_garbage(home, clear_cache=True),
        "backup": lambda: back_up(home, directory / "backup"),
        "check": lambda: check_home(home),
        "export": lambda: export_folder(home, project, directory / "export"),
        "migration from format 1": lambda: Home(directory / "format-1"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--photos", type=int, default=10_000)
    arguments = parser.parse_args()
    directory = arguments.directory / str(arguments.photos)
    home = Home.create(directory / "home")
    results_path = directory / "results.json"
    if not list_projects(home):
        create_project(home, "wounds")
    results = json.loads(results_path.read_text()) if results_path.exists() else {}
    print(f"{'step':28}transactions  longest, wall  longest, CPU")
    for name, run_step in list_steps(home, directory, arguments.photos).items():
        if name not in results:
            if name == "migration from format 1":
                write_format_1_home(home, directory / "format-1")
            with time_transactions() as times:
                started = time.perf_counter(), time.process_time()
                run_step()
                if name == "erasure's VACUUM":  # it holds the lock without a transaction
                    times.add(*started)
            results[name] = vars(times)
            write_atomically(results_path, json.dumps(results, indent=2).encode())
        count, wall, cpu = results[name].values()
        print(f"{name:28}{count:12}{wall:13.3f} s{cpu:12.3f} s", flush=True)


if __name__ == "__main__":
    main()
