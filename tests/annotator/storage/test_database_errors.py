"""A read-only home, and other failures that are classified by their codes."""

import errno
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager

import pytest
from sqlalchemy import event, text
from sqlalchemy.exc import DBAPIError

from annotator.storage.database import get_write_engine, open_sqlite
from annotator.storage.database_errors import Failure, classify_failure, format_failure
from annotator.storage.home import DATABASE_FILENAME
from annotator.web import create_app
from tests.annotator.web.clients import create_anonymous_client
from tests.support import COMMAND, add_photos, write_photos

IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0


def get_read_only_message(home):
    return format_failure(OSError(errno.EROFS, "", str(home.files.root)))


@contextmanager
def remove_write_permission(directory):
    """Yield a command prefix that makes root obey permissions too."""
    if os.name != "posix" or (IS_ROOT and not shutil.which("setpriv")):
        pytest.skip("this account ignores the permissions of directories")
    subprocess.run(["chmod", "-R", "a-w", directory], check=True)
    try:
        yield ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] if IS_ROOT else []
    finally:
        subprocess.run(["chmod", "-R", "u+w", directory], check=True)


@contextmanager
def mount_read_only(directory):
    arguments = ["mount", "--bind", "-o", "ro", directory, directory]
    if not shutil.which("mount") or subprocess.run(arguments, capture_output=True).returncode:
        pytest.skip("this account may not mount")
    try:
        yield []
    finally:
        subprocess.run(["umount", "-l", directory], check=True)


@pytest.mark.parametrize(
    ("make_read_only", "subdirectory", "commands"),
    [
        (remove_write_permission, "", ["status", "clean", "init other", "serve --port 0"]),
        (mount_read_only, "", ["check", "user add Ann", "backup out"]),
        (remove_write_permission, "files", ["import in"]),
        (mount_read_only, "scratch", ["round next"]),
    ],
)
def test_commands_report_read_only_home(
    home, project, input_directory, make_read_only, subdirectory, commands
):
    add_photos(home, project, [0], masks=True)
    write_photos(input_directory, [1])
    home.engine.dispose()
    with make_read_only(home.directory / subdirectory) as prefix:
        for arguments in commands:
            result = subprocess.run(
                [*prefix, *COMMAND, *arguments.split(), "--home", home.directory],
                capture_output=True,
                text=True,
                cwd=input_directory.parent,
                timeout=120,
            )
            assert result.returncode == 2
            assert result.stderr == f"Error: {get_read_only_message(home)}\n"


def test_pages_report_read_only_database(home, project):
    client = create_anonymous_client(create_app(home, "the-token"))
    client.get("/sign-in?token=the-token")
    home.engine.dispose()
    event.listen(home.engine, "connect", lambda driver, _: driver.execute("PRAGMA query_only=ON"))
    response = client.post("/projects/1/api/queue", json={"count": 1})
    assert (response.status_code, response.json) == (503, {"error": get_read_only_message(home)})
    response = client.post(
        "/projects/1/criteria", data={"criteria": "New"}, headers={"Accept": "text/html,*/*;q=0.8"}
    )
    assert (response.status_code, response.mimetype) == (503, "text/html")
    assert get_read_only_message(home) in response.text


def test_pages_report_corrupt_database(home, project):
    client = create_anonymous_client(create_app(home, "the-token"))
    client.get("/sign-in?token=the-token")
    home.engine.dispose()
    (home.directory / DATABASE_FILENAME).write_bytes(b"\xff" * 8192)
    response = client.get("/projects/1/", headers={"Accept": "text/html"})
    assert response.status_code == 503 and Failure.CORRUPT.value in response.json["error"]


def test_classify_failure_ignores_words_of_message(home):
    with pytest.raises(DBAPIError) as raised, home.read() as session:
        session.execute(text("SELECT locked_disk_password FROM users"))
    assert classify_failure(raised.value) == Failure.OTHER


def test_classify_failure_of_locked_database(home):
    engine = open_sqlite(home.directory / DATABASE_FILENAME, timeout=0)
    with closing(sqlite3.connect(home.directory / DATABASE_FILENAME)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        with pytest.raises(DBAPIError) as raised, get_write_engine(engine).begin():
            pass
    engine.dispose()
    assert classify_failure(raised.value) == Failure.LOCKED


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_classify_failure_by_sqlstate(home):
    with pytest.raises(DBAPIError) as raised, home.read() as session:
        session.execute(text("DELETE FROM users"))
    assert classify_failure(raised.value) == Failure.PRIVILEGE


def test_classify_failure_of_denied_path_outside_home(home, tmp_path):
    error = OSError(errno.EACCES, "Permission denied", str(tmp_path / "export"))
    assert classify_failure(error) == Failure.OTHER
