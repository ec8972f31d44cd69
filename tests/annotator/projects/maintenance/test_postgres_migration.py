import pytest

from annotator.datasets.removal import erase_images
from annotator.projects.maintenance import check_home, move_to_postgres, postgres_migration
from annotator.projects.repository import create_project, find_project
from annotator.storage.home import Home
from annotator.utils.errors import ConflictError
from tests.homes import dump_tables
from tests.support import add_photos, get_images, judge_proposal, list_queue, run_command


@pytest.mark.parametrize("interrupted", [False, True])
def test_move_to_postgres_keeps_rows_and_id_sequence(
    populated_home, project, postgres, monkeypatch, interrupted
):
    last_id = get_images(populated_home, project)["p9.png"].id
    erase_images(populated_home, project, image_id=last_id)
    before = dump_tables(populated_home)
    url = postgres.create_database()
    result = run_command("move-database", url, "--home", populated_home.directory, ok=False)
    assert "Stop the server" in result.stderr
    populated_home.engine.dispose()
    if interrupted:
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(postgres_migration, "replace_durably", lambda *_: 1 / 0)
            move_to_postgres(populated_home.directory, url)
    run_command("move-database", url, "--home", populated_home.directory)
    moved = Home(populated_home.directory)
    assert dump_tables(moved) == before and not list(populated_home.directory.glob("*.sqlite3*"))
    add_photos(moved, project, [20])
    judge_proposal(moved, project, list_queue(moved, project)[0], "reject")
    assert get_images(moved, project)["p20.png"].id > last_id and check_home(moved).damage == []
    with pytest.raises(ConflictError):
        Home.create(populated_home.directory.parent / "second", database=url)


def test_resumed_move_refuses_database_of_other_home(populated_home, postgres, tmp_path):
    url = postgres.create_database()
    (populated_home.directory / "database-url.moving").write_text(url)
    create_project(other := Home.create(tmp_path / "other", database=url), "other")
    populated_home.engine.dispose()
    with pytest.raises(ConflictError):
        move_to_postgres(populated_home.directory, url)
    assert find_project(other).name == "other"
