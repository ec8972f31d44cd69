import json
import os
import stat

import pytest
from sqlalchemy import text

from annotator.projects.repository import create_project
from annotator.storage.home import Home
from annotator.storage.models import User
from annotator.utils.errors import (
    NotFoundError,
)
from tests.support import run_command

pytestmark = pytest.mark.both_databases


def test_open_missing_home_creates_nothing(tmp_path):
    with pytest.raises(NotFoundError) as raised:
        Home(tmp_path / "absent")
    assert raised.value.resource == "home"
    assert not (tmp_path / "absent").exists()


def test_open_refuses_newer_format_without_changes(home):
    with home.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '999'"))
    home.engine.dispose()
    before = {path: path.read_bytes() for path in home.directory.rglob("*") if path.is_file()}
    result = run_command("status", "--json", "--home", home.directory, ok=False)
    assert json.loads(result.stdout)["type"] == "NewerFormatError"
    assert {
        path: path.read_bytes() for path in home.directory.rglob("*") if path.is_file()
    } == before


@pytest.mark.skipif(os.name != "posix", reason="Windows has no POSIX modes")
def test_create_in_shared_directory_is_private(tmp_path):
    tmp_path.chmod(0o755)
    home = Home.create(tmp_path)
    create_project(home, "wounds")
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in tmp_path.iterdir()} == {0}


def test_write_rolls_back_on_error(home):
    with pytest.raises(RuntimeError), home.write() as session:
        session.add(User(name="x", name_key="x"))
        session.flush()
        raise RuntimeError
    with home.read() as session:
        assert session.query(User).count() == 0
