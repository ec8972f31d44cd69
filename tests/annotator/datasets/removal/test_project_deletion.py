import threading
import uuid

import pytest
from sqlalchemy import select

from annotator.bundles.exporter import export_model
from annotator.bundles.importer import import_model
from annotator.datasets.importing.uploads import store_upload_file
from annotator.datasets.removal import erase_images, project_deletion
from annotator.datasets.removal.project_deletion import delete_project
from annotator.jobs.queue import submit_job
from annotator.jobs.records import Job, JobStatus, list_jobs
from annotator.jobs.runner import JobCancelledError, run_job, track_job
from annotator.projects import accounts
from annotator.projects.erasure_notices import describe_notices
from annotator.projects.maintenance import check_home
from annotator.projects.repository import create_project, get_round_lock_name, list_projects
from annotator.storage.garbage_collection import protect_from_gc
from annotator.storage.models import Base, Tombstone
from annotator.storage.project_rows import is_project_table
from annotator.utils.errors import BusyError, InvalidValueError
from learner.core.types import ignore_progress
from tests.annotator.cli.in_process import invoke_command
from tests.bundles import write_bundle
from tests.homes import dump_tables
from tests.support import (
    add_photos,
    get_images,
    judge_proposal,
    list_queue,
    make_square_masker,
    publish_masks,
    wait_until,
)


def populate_project(home, project, seeds):
    add_photos(home, project, seeds[:1], masks=True, patient=f"Patient of {project.name}")
    add_photos(home, project, seeds[1:])
    publish_masks(home, project, make_square_masker(20))
    judge_proposal(home, project, list_queue(home, project)[0], "accept", by="ann")


def list_file_names(directory):
    return {path.name for path in directory.rglob("*") if path.is_file()}


def invoke_deletion(home, *options):
    return invoke_command("project", "delete", "pilot", "--home", home.directory, *options)


@pytest.fixture
def pilot(home):
    return create_project(home, "pilot")


def test_every_table_belongs_to_a_project_or_is_known_to_be_shared():
    shared_names = {
        table.name for table in Base.metadata.sorted_tables if not is_project_table(table)
    }
    assert shared_names == {"users", "sign_ins", "api_tokens", "erased", "deleted_projects"}


@pytest.mark.both_databases
def test_delete_project_leaves_other_project_unchanged(home, project):
    populate_project(home, project, [0, 1, 2])
    accounts.add_user(home, "ann", [project])
    rows_before, files_before = dump_tables(home), list_file_names(home.files.root)
    pilot = create_project(home, "pilot")
    populate_project(home, pilot, [3, 1, 4])
    store_upload_file(home, pilot, uuid.uuid4(), "photos", "upload.png", b"pixels")
    run_job(home, pilot, submit_job(home, pilot, Job(kind="export", project_key=pilot.key)))
    shared_entry, own_entry = (
        home.cache / f"{get_images(home, pilot)[name].sha256}.npz" for name in ("p1.png", "p4.png")
    )
    shared_entry.touch()
    own_entry.touch()

    deletion = delete_project(home, pilot, confirm=True)

    counts = (deletion.images, deletion.labels, deletion.verdicts, deletion.rounds)
    assert (counts, deletion.shared_images, len(deletion.copies)) == ((3, 2, 1, 1), 1, 1)
    assert dump_tables(home) | {"deleted_projects": []} == rows_before
    assert list_file_names(home.files.root) == files_before
    assert (shared_entry.exists(), own_entry.exists()) == (True, False)
    assert not list_file_names(home.scratch) & {"upload.png", "output", "job.json"}
    assert check_home(home).damage == []
    for path in home.directory.glob("*.sqlite3*"):
        assert b"Patient of pilot" not in path.read_bytes()
    assert create_project(home, "pilot").id > pilot.id


@pytest.mark.both_databases
def test_delete_project_keeps_accounts_tombstones_and_erasure_notices(home, project, pilot):
    add_photos(home, project, [0])
    add_photos(home, pilot, [0], patient="P1")
    invitation = accounts.add_user(home, "eve", [pilot], is_owner=True)
    erase_images(home, pilot, "P1", by="eve")
    with home.read() as session:
        tombstones = set(session.scalars(select(Tombstone.tombstone)))

    assert delete_project(home, pilot, confirm=True).members == ["eve"]

    with home.read() as session:
        assert set(session.scalars(select(Tombstone.tombstone))) == tombstones != set()
    assert ["since been deleted" in notice for notice in describe_notices(home)] == [True]
    assert "eve" in [user.name for user in accounts.list_users(home)]
    with pytest.raises(InvalidValueError):
        accounts.get_invited_user(home, invitation)


def test_delete_project_cancels_only_its_own_jobs(home, project, pilot):
    other_job = submit_job(home, project, Job(kind="audit", project_key=project.key))
    cancelled = threading.Event()

    def run_until_cancelled():
        try:
            with track_job(home, pilot, "round", ignore_progress) as progress:
                wait_until(lambda: progress("Training", 0, 1), timeout=10)
        except JobCancelledError:
            cancelled.set()

    threading.Thread(target=run_until_cancelled).start()
    wait_until(lambda: list_jobs(home, pilot))
    with protect_from_gc(home):
        uncommitted_hash = home.files.put(b"another project's import")
        assert delete_project(home, pilot, confirm=True).active_jobs == ["round"]
        assert home.files.get_path(uncommitted_hash).exists()
    assert cancelled.wait(10)
    assert [(job.id, job.status) for job in list_jobs(home, project)] == [
        (other_job.id, JobStatus.QUEUED)
    ]


def test_delete_project_is_refused_while_its_round_lock_is_held(home, pilot, monkeypatch):
    monkeypatch.setattr(project_deletion, "STOP_TIMEOUT_SECONDS", 0)
    with home.locks.acquire(get_round_lock_name(pilot)), pytest.raises(BusyError):
        delete_project(home, pilot, confirm=True)
    assert len(list_projects(home)) == 1


def test_deletion_needs_confirmation(home, pilot):
    add_photos(home, pilot, [0])
    with pytest.raises(InvalidValueError):
        delete_project(home, pilot)
    refusal = invoke_deletion(home)
    assert refusal.exit_status == 2 and "1 image, 0 labels" in refusal.stderr
    preview = invoke_deletion(home, "--dry-run", "--yes", "--json").json
    assert (preview["images"], preview["deleted"], len(list_projects(home))) == (1, False, 1)


@pytest.mark.parametrize("function_name", ["delete_project_rows", "discard_uploads"])
def test_same_command_finishes_interrupted_deletion(home, pilot, monkeypatch, function_name):
    add_photos(home, pilot, [0], masks=True)
    function = getattr(project_deletion, function_name)

    def call_and_interrupt(*arguments, **options):
        function(*arguments, **options)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(project_deletion, function_name, call_and_interrupt)
        assert invoke_deletion(home, "--yes").exit_status == 130
    assert check_home(home).damage == [] and list_file_names(home.files.root)
    result = invoke_deletion(home, "--yes", "--json")
    assert (result.exit_status, result.json["images"], result.json["deleted"]) == (0, 1, True)
    assert not list_file_names(home.files.root)
    assert invoke_deletion(home, "--yes").exit_status == 2


def test_deletion_lists_exported_bundles(home, project, tmp_path):
    import_model(
        home, project, write_bundle(tmp_path / "bundle", classes=["wound", "x"]), "x=wound"
    )
    export_model(home, project, tmp_path / "out")
    [copy] = delete_project(home, project, confirm=True).copies
    assert copy.endswith(str((tmp_path / "out").resolve()))
