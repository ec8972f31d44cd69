import shutil

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from annotator.datasets.removal import erase_images
from annotator.storage import migrations
from annotator.storage.home import Home
from annotator.storage.models import Base
from tests.homes import dump_tables
from tests.released.release import unpack_home

pytestmark = pytest.mark.both_databases


def test_migrations_match_models(home):
    with home.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


@pytest.mark.parametrize("fails", [False, True])
def test_migration_is_atomic_and_keeps_snapshot(
    populated_home, project, tmp_path, monkeypatch, fails
):
    scripts = shutil.copytree(migrations.SCRIPT_DIRECTORY, tmp_path / "scripts")
    version = migrations.FORMAT_VERSION
    (scripts / "versions" / "next.py").write_text(
        f"from alembic import op\nrevision, down_revision = '{version + 1}', '{version}'\n"
        f"def upgrade():\n    op.execute('CREATE TABLE later (x INTEGER)')\n    assert {not fails}"
    )
    before = dump_tables(populated_home)
    monkeypatch.setattr(migrations, "SCRIPT_DIRECTORY", scripts)
    monkeypatch.setattr(migrations, "FORMAT_VERSION", version + 1)
    if fails:
        with pytest.raises(AssertionError):
            Home(populated_home.directory)
        assert dump_tables(populated_home) == before
        return
    assert dump_tables(Home(populated_home.directory)) == before | {
        "later": [],
        "alembic_version": [f"('{version + 1}',)"],
    }
    [snapshot_path] = populated_home.migration_snapshots.iterdir()
    assert b"Ann Ito" in snapshot_path.read_bytes()
    erase_images(populated_home, project, "Ann Ito")
    assert not snapshot_path.exists()


def test_features_cached_by_format_1_are_discarded(tmp_path):
    directory = unpack_home(1, "photos", tmp_path) / "home"
    photo_path = next(directory.glob("files/*/*"))
    cached_path = directory / "cache/features/recipe" / f"{photo_path.name}.npz"
    cached_path.parent.mkdir(parents=True)
    cached_path.touch()
    Home(directory)
    assert not cached_path.exists()
