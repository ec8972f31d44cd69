import os
import stat
import threading

import pytest

from annotator.datasets.removal import erase_images
from annotator.projects.maintenance import back_up, check_home, restore
from annotator.projects.maintenance.backup import BackupConflict, BackupConflictError
from annotator.projects.users import get_or_create_user
from annotator.storage.home import DATABASE_FILENAME, DatabaseMissingError, Home
from annotator.storage.models import SignIn, Verdict
from annotator.utils.errors import ConflictError, FileFormatError
from tests.homes import dump_tables
from tests.support import get_images, judge_proposal, list_queue, run_command


@pytest.mark.both_databases
def test_restore_reproduces_home(populated_home, project, tmp_path):
    run_command("backup", tmp_path / "backup", "--home", populated_home.directory)
    run_command("restore", tmp_path / "backup", "--home", tmp_path / "else" / "where")
    restored_home = Home(tmp_path / "else" / "where")
    assert (
        dump_tables(restored_home) == dump_tables(populated_home)
        and restored_home.secret_key == populated_home.secret_key
    )
    assert check_home(restored_home).damage == []
    with pytest.raises(ConflictError):
        restore(tmp_path / "backup", restored_home.directory)
    if os.name == "posix":
        assert {
            stat.S_IMODE(p.stat().st_mode) for p in (tmp_path / "backup", restored_home.directory)
        } == {0o700}


@pytest.mark.both_databases
def test_backup_is_consistent_during_review(populated_home, project, tmp_path):
    proposals = iter(list_queue(populated_home, project))

    def submit_verdict_concurrently(_stage, done, _total):
        if done < 5:
            reviewer = threading.Thread(
                target=judge_proposal, args=(populated_home, project, next(proposals), "accept")
            )
            reviewer.start()
            reviewer.join()

    back_up(populated_home, tmp_path / "backup", submit_verdict_concurrently)
    restore(tmp_path / "backup", tmp_path / "restored")
    for home, verdict_count in [(Home(tmp_path / "restored"), 1), (populated_home, 5)]:
        with home.read() as session:
            assert session.query(Verdict).count() == verdict_count and not check_home(home).damage
    assert back_up(populated_home, tmp_path / "backup").copied == 0
    with pytest.raises(BackupConflictError) as raised:
        back_up(Home(tmp_path / "restored"), tmp_path / "backup")
    assert raised.value.conflict == BackupConflict.OTHER_HOME_PATH
    (tmp_path / "backup" / "backup-of").unlink()
    with pytest.raises(BackupConflictError) as raised:
        back_up(Home(tmp_path / "restored"), tmp_path / "backup")
    assert raised.value.conflict == BackupConflict.NEWER_HISTORY


@pytest.mark.parametrize("erase_during_backup", [False, True])
def test_backup_drops_erased_patient(populated_home, project, tmp_path, erase_during_backup):
    sha256 = get_images(populated_home, project)["p0.png"].sha256
    back_up(populated_home, backup_directory := tmp_path / "backup")

    def erase_patient(_stage="", done=1, _total=0):
        if done == 1 and populated_home.files.get_path(sha256).exists():
            assert "backup" in erase_images(populated_home, project, "Ann Ito").copies[0]

    if not erase_during_backup:
        erase_patient()
    assert back_up(populated_home, backup_directory, erase_patient).damage == []
    assert (
        not list(backup_directory.rglob(sha256))
        and b"Ann Ito" not in (backup_directory / "backup.sqlite3").read_bytes()
    )


def test_backup_keeps_intact_copy_and_repairs_damaged_one(populated_home, project, tmp_path):
    first, second = (get_images(populated_home, project)[f"p{n}.png"].sha256 for n in (1, 2))
    back_up(populated_home, backup_directory := tmp_path / "backup")
    populated_home.files.get_path(first).write_bytes(b"corrupt")
    next(backup_directory.rglob(second)).write_bytes(b"corrupt")
    assert "p2.png" in restore(backup_directory, tmp_path / "r1").damage[0]
    assert (
        back_up(populated_home, backup_directory).copied == 1
        and restore(backup_directory, tmp_path / "r2").damage == []
    )
    assert "p1.png" in back_up(populated_home, tmp_path / "fresh").damage[0]


def test_backup_refuses_foreign_directory(populated_home, tmp_path):
    (tmp_path / "documents").mkdir()
    (tmp_path / "documents" / "thesis.doc").touch()
    back_up(Home.create(tmp_path / "other"), tmp_path / "other-backup")
    for directory, expected_conflict in [
        (tmp_path / "documents", BackupConflict.NOT_EMPTY),
        (tmp_path / "other-backup", BackupConflict.OTHER_HOME),
        (tmp_path / "other", BackupConflict.INVALID_LOCATION),
        (populated_home.directory / "b", BackupConflict.INVALID_LOCATION),
    ]:
        with pytest.raises(BackupConflictError) as raised:
            back_up(populated_home, directory)
        assert raised.value.conflict == expected_conflict


def test_lost_database_is_refused(populated_home, tmp_path):
    back_up(populated_home, backup_directory := tmp_path / "backup")
    populated_home.engine.dispose()
    for path in (populated_home.directory / DATABASE_FILENAME, backup_directory / "backup.sqlite3"):
        path.write_bytes(b"")
    with pytest.raises(DatabaseMissingError):
        Home(populated_home.directory)
    with pytest.raises(FileFormatError):
        restore(backup_directory, tmp_path / "restored")
    with pytest.raises(ConflictError) as raised:
        Home.create(backup_directory / "files" / "x")
    assert raised.value.resource == "backup"
    (populated_home.directory / DATABASE_FILENAME).unlink()
    with pytest.raises(DatabaseMissingError):
        Home.create(populated_home.directory)


def test_restore_revokes_sign_ins(home, tmp_path):
    with home.write() as session:
        session.add(SignIn(user_id=get_or_create_user(session, "owner").id, token_sha256="a" * 64))
    back_up(home, tmp_path / "backup")
    restore(tmp_path / "backup", tmp_path / "restored")
    assert (
        len(dump_tables(home)["sign_ins"]),
        dump_tables(Home(tmp_path / "restored"))["sign_ins"],
    ) == (1, [])
