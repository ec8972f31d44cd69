import json
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import text

from annotator.projects.maintenance import check_home
from annotator.storage.home import DATABASE_FILENAME
from tests.support import get_images, run_command


@pytest.mark.both_databases
def test_check_reports_damage_but_not_unreferenced_files(populated_home, project):
    populated_home.files.put(b"of a killed step")
    (populated_home.files.root / ".x.partial").touch()
    report = json.loads(run_command("check", "--json", "--home", populated_home.directory).stdout)
    assert (report["damage"], report["leftovers"]) == ([], 2)
    images = get_images(populated_home, project)
    populated_home.files.get_path(images["p3.png"].sha256).write_bytes(b"corrupt")
    populated_home.files.get_path(images["p0.png"].label.mask.sha256).unlink()
    with populated_home.write() as session:
        session.execute(text("UPDATE images SET label_id = 1 WHERE name = 'p5.png'"))
    stderr = run_command("check", "--home", populated_home.directory, ok=False).stderr
    for expected_text in (
        "photo 'p3.png' is damaged",
        "mask of 'p0.png' is missing",
        "another photo's label",
    ):
        assert expected_text in stderr


def test_check_reports_dangling_reference_and_corrupt_database(populated_home):
    with (
        closing(sqlite3.connect(populated_home.directory / DATABASE_FILENAME)) as connection,
        connection,
    ):
        connection.execute("DELETE FROM users WHERE id = 2")
    assert any("verdicts.user_id" in line for line in check_home(populated_home).damage)
    populated_home.engine.dispose()
    with (populated_home.directory / DATABASE_FILENAME).open("r+b") as file:
        file.seek(20_000)
        file.write(b"\xff" * 60_000)
    assert "database" in run_command("check", "--home", populated_home.directory, ok=False).stderr
