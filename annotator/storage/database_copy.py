"""Copy a whole database, of any format, between SQLite and PostgreSQL."""

import sqlite3
from contextlib import closing
from pathlib import Path

from sqlalchemy import JSON, Connection, Engine, MetaData, Table, func, select, text

from annotator.storage import migrations
from annotator.storage.database import defer_foreign_keys, get_write_engine, is_sqlite, open_sqlite
from annotator.utils.errors import UserError
from learner.core.atomic_write import sync_file


def write_snapshot(engine: Engine, path: Path) -> None:
    """Write a consistent snapshot of the database to a new SQLite file, blocking no writer."""
    path.touch(mode=0o600, exist_ok=False)
    if is_sqlite(engine):
        try:
            with closing(engine.raw_connection()) as source:
                source.cursor().execute("VACUUM INTO ?", [str(path)])
        except sqlite3.Error as error:
            raise UserError(
                f"The database could not be copied to {path.parent}: {error}."
            ) from error
        sync_file(path)
        return
    target_engine = open_sqlite(path, journal="DELETE")
    try:
        with engine.connect() as source, get_write_engine(target_engine).begin() as target:
            copy_rows(source, target)
    finally:
        target_engine.dispose()


def reflect_tables(connection: Connection) -> dict[str, Table]:
    metadata = MetaData()
    metadata.reflect(connection)
    for table in metadata.tables.values():
        for column in table.columns:
            if isinstance(column.type, JSON):
                column.type.none_as_null = True
    return dict(metadata.tables)


def copy_rows(source: Connection, target: Connection) -> None:
    """Copy every table into the empty database `target`, within its transaction."""
    migrations.migrate(target, migrations.get_format_version(source))
    defer_foreign_keys(target)
    target_tables = reflect_tables(target)
    for name, table in reflect_tables(source).items():
        if name == migrations.VERSION_TABLE:
            continue
        rows = source.execute(select(table).execution_options(yield_per=1000))
        for batch in rows.mappings().partitions():
            target.execute(target_tables[name].insert(), [dict(row) for row in batch])
        if "id" in table.columns and (last_id := _get_last_id(source, table)):
            _set_last_id(target, name, last_id)


def _get_last_id(connection: Connection, table: Table) -> int:
    """Return the highest id ever assigned. An open page may still refer to an erased row."""
    sequence_query = (
        "SELECT seq FROM sqlite_sequence WHERE name = :name"
        if is_sqlite(connection)
        else "SELECT pg_sequence_last_value(pg_get_serial_sequence(:name, 'id'))"
    )
    sequence_value = connection.scalar(text(sequence_query), {"name": table.name})
    return max(sequence_value or 0, connection.scalar(select(func.max(table.c.id))) or 0)


def _set_last_id(connection: Connection, table_name: str, last_id: int) -> None:
    values = {"name": table_name, "last": last_id}
    if is_sqlite(connection):
        connection.execute(text("DELETE FROM sqlite_sequence WHERE name = :name"), values)
        connection.execute(text("INSERT INTO sqlite_sequence VALUES (:name, :last)"), values)
    else:
        connection.execute(
            text("SELECT setval(pg_get_serial_sequence(:name, 'id'), :last)"), values
        )
