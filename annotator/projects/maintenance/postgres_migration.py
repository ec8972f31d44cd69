"""Move a home's database from SQLite to PostgreSQL."""

from pathlib import Path

from sqlalchemy import Engine, inspect, select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from annotator.storage.database import get_write_engine, open_postgres, open_sqlite
from annotator.storage.database_copy import copy_rows, reflect_tables
from annotator.storage.home import (
    DATABASE_FILENAME,
    DATABASE_URL_FILENAME,
    Home,
    check_database_empty,
    read_database_url,
)
from annotator.storage.models import Image, Project, Verdict
from annotator.utils.errors import BusyError, ConflictError
from learner.core.atomic_write import replace_durably, write_atomically


def move_to_postgres(directory: Path | str | None, url: str) -> None:
    """Copy the home into the empty database at `url`. No other process may have it open."""
    home = Home(directory)
    target = open_postgres(url)
    sqlite_path = home.directory / DATABASE_FILENAME
    if (current_url := read_database_url(home.directory)) is not None:
        if current_url != url:
            raise ConflictError(
                "home", "This home already uses PostgreSQL. To move it, back it up and restore it."
            )
        return sqlite_path.unlink(missing_ok=True)  # a killed move may have left it
    pending_url_path = home.directory / f"{DATABASE_URL_FILENAME}.moving"
    is_resuming = (
        pending_url_path.is_file()
        and pending_url_path.read_text("utf-8") == url
        and _is_interrupted_copy(target, home)
    )
    home.engine.dispose()
    if not is_resuming:
        check_database_empty(target)
    source = open_sqlite(sqlite_path, journal="DELETE", timeout=1)
    try:
        try:  # SQLite leaves WAL mode only if no other connection has the file open
            source.connect().close()
        except OperationalError as error:
            raise BusyError(
                "database", "Stop the server, and whatever else uses this home, first."
            ) from error
        with get_write_engine(source).begin() as source_connection:
            write_atomically(pending_url_path, url.encode(), private=True)
            with get_write_engine(target).begin() as target_connection:
                for name in reflect_tables(target_connection) if is_resuming else ():
                    target_connection.exec_driver_sql(f'DROP TABLE "{name}" CASCADE')
                copy_rows(source_connection, target_connection)
                target_connection.exec_driver_sql("ANALYZE")
            replace_durably(pending_url_path, home.directory / DATABASE_URL_FILENAME)
            # A process that has just opened SQLite must fail, instead of losing a verdict there.
            source_connection.exec_driver_sql("ALTER TABLE users RENAME TO moved")
    finally:
        source.dispose()
        target.dispose()
    sqlite_path.unlink()


def _is_interrupted_copy(target: Engine, home: Home) -> bool:
    """Return whether `target` has only this home's rows, as after a killed move."""
    if not inspect(target).has_table("projects"):
        return False
    with Session(target) as copy, home.read() as original:
        keys = (Project.key, Verdict.key, Image.sha256)
        return all({*copy.scalars(select(key))} <= {*original.scalars(select(key))} for key in keys)
