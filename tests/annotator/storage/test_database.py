"""Write locks, concurrency and durability, on SQLite and on a real PostgreSQL server."""

import threading
import uuid
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from sqlalchemy import select, text, update

from annotator.projects.maintenance import (
    check_home,
)
from annotator.projects.repository import create_project, find_project
from annotator.projects.users import get_or_create_user
from annotator.review.verdicts import NewVerdict, record_verdict, set_readers
from annotator.storage.database import get_write_engine, open_sqlite, vacuum_database
from annotator.storage.database_errors import Failure
from annotator.storage.home import DATABASE_FILENAME, Home
from annotator.storage.models import Project, Proposal, ProposalState, Tombstone, Verdict
from tests.support import (
    add_photos,
    get_images,
    list_queue,
    make_square_masker,
    publish_masks,
    run_command,
)


def test_write_serves_waiting_home_before_next_batch(home):
    other_home = Home(home.directory)  # shares no mutex with `home`, as in another process

    def write_verdict():
        with other_home.write() as session:
            session.add(Tombstone(tombstone="verdict"))

    waiter = threading.Thread(target=write_verdict)
    with home.write() as session:
        session.add(Tombstone(tombstone="first batch"))
        waiter.start()
        waiter.join(0.5)
    with home.write() as session:
        written = set(session.scalars(select(Tombstone.tombstone)))
    waiter.join()
    assert written == {"first batch", "verdict"}


def test_vacuum_allows_writes_while_waiting_for_reader(home):
    vacuum_thread = threading.Thread(target=vacuum_database, args=[home.engine])
    engine = open_sqlite(home.directory / DATABASE_FILENAME, timeout=5)
    with home.read() as reader:
        reader.scalars(select(Tombstone.tombstone)).all()
        vacuum_thread.start()
        vacuum_thread.join(0.5)
        with get_write_engine(engine).begin() as connection:
            connection.execute(Tombstone.__table__.insert().values(tombstone="verdict"))
        assert vacuum_thread.is_alive()
    vacuum_thread.join()
    assert (home.directory / f"{DATABASE_FILENAME}-wal").stat().st_size == 0
    engine.dispose()


def test_postgres_crash_loses_no_row_and_reveals_no_password(postgres, tmp_path):
    url = postgres.create_database().replace("annotator@", "annotator:hunter2@")
    run_command("init", "wounds", "--database", url, "--home", tmp_path / "home")
    home = Home(tmp_path / "home")
    add_photos(home, project := find_project(home), [0], masks=True)
    postgres.crash()
    try:
        stderr = run_command("status", "--home", home.directory, ok=False).stderr
    finally:
        postgres.start()
    assert Failure.CONNECTION.value in stderr and "hunter2" not in stderr
    assert list(get_images(home, project)) == ["p0.png"]


def test_sqlite_connection_requests_fullfsync(home):
    with home.engine.connect() as connection:
        assert connection.exec_driver_sql("PRAGMA fullfsync").scalar() == 1


on_postgres = pytest.mark.parametrize("database", ["postgres"], indirect=True)


def create_acceptance(proposal):
    return NewVerdict(
        key=uuid.uuid4().hex, proposal=proposal.id, mask=proposal.mask.sha256, decision="accept"
    )


def add_user(home, project, name):
    with home.write(project) as session:
        return get_or_create_user(session, name).id


@on_postgres
def test_project_write_does_not_block_other_project(home, project, burn_project):
    with ThreadPoolExecutor() as pool, home.write(project):
        assert pool.submit(add_user, home, burn_project, "ann").result(timeout=60)


@on_postgres
@pytest.mark.parametrize(
    ("first_scope", "second_scope"),
    [("project", "project"), ("project", "home"), ("home", "project"), ("home", "home")],
)
def test_write_blocks_overlapping_scope(home, project, first_scope, second_scope):
    scopes = {"project": project, "home": None}
    other_home = Home(home.directory)  # shares no mutex with `home`
    with ThreadPoolExecutor() as pool, home.write(scopes[first_scope]):
        future = pool.submit(add_user, other_home, scopes[second_scope], "ann")
        assert not wait([future], timeout=0.5).done
    assert future.result()


@on_postgres
def test_concurrent_projects_create_same_user_once(home, project, burn_project):
    with ThreadPoolExecutor() as pool, home.write(project) as session:
        user_id = get_or_create_user(session, "ann").id
        future = pool.submit(add_user, home, burn_project, "Ann")
        wait([future], timeout=0.5)
    assert future.result() == user_id


@on_postgres
def test_pending_recount_does_not_touch_other_project(home, project, burn_project):
    def recount():
        with home.write(burn_project) as session:
            in_project = Proposal.project_id == burn_project.id
            session.execute(update(Proposal).where(in_project).values(state=ProposalState.OPEN))

    with ThreadPoolExecutor() as pool, home.write(project) as session:
        session.execute(update(Project).where(Project.id == project.id).values(pending=7))
        pool.submit(recount).result(timeout=60)  # would wait for the updated row
    assert find_project(home, project.name).pending == 7


@pytest.mark.both_databases
def test_concurrent_retried_verdicts_are_stored_once(home, project):
    projects = [project, create_project(home, "other")]
    readers = ["ann", "bo", "cy"]
    for current_project in projects:
        add_photos(home, current_project, [0], masks=True)
        add_photos(home, current_project, range(1, 5))
        set_readers(home, current_project, len(readers))
        publish_masks(home, current_project, make_square_masker(20))
    requests = [
        (current_project, add_user(home, None, reader), create_acceptance(proposal))
        for current_project in projects
        for proposal in list_queue(home, current_project)
        for reader in readers
    ]
    homes = [home, Home(home.directory)]  # each receives every request, as after a retry
    with ThreadPoolExecutor(8) as pool:
        futures = [
            pool.submit(record_verdict, target_home, *request)
            for request in requests
            for target_home in homes
        ]
    assert all(future.result() for future in futures)
    with home.read() as session:
        stored_keys = session.scalars(select(Verdict.key)).all()
        assert set(session.scalars(select(Proposal.state))) == {ProposalState.ACCEPTED}
    assert sorted(stored_keys) == sorted(verdict.key for *_, verdict in requests)
    assert len(stored_keys) == 24 and check_home(home).damage == []


@on_postgres
def test_dropped_idle_connection_is_replaced(home, project, monkeypatch):
    monkeypatch.setattr("annotator.storage.database._MAX_IDLE_SECONDS_WITHOUT_PING", 0)
    with Home(home.directory).read() as session:
        terminate_others = text(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = "
            "current_database() AND backend_type = 'client backend' AND pid != pg_backend_pid()"
        )
        assert any(session.scalars(terminate_others).all())
    assert find_project(home).id == project.id
