"""Engines for SQLite and PostgreSQL. On both, writers are serialized and readers never wait."""

import os
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url, text
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.engine.interfaces import DBAPIConnection, DBAPICursor
from sqlalchemy.exc import ArgumentError, DisconnectionError
from sqlalchemy.pool import ConnectionPoolEntry

from annotator.utils.errors import BusyError, ConflictError, InvalidValueError, UserError

_WRITE_LOCK_KEY = 0x616E6E6F  # an arbitrary advisory lock key
_POOL_SIZE = 20  # above the server's thread count: a connection beyond it is closed after each use
_MAX_IDLE_SECONDS_WITHOUT_PING = 0.5


def open_sqlite(path: Path, journal: str = "WAL", timeout: float = 60) -> Engine:
    engine = create_engine(
        URL.create("sqlite", database=str(path)), connect_args={"timeout": timeout}, max_overflow=-1
    )

    @event.listens_for(engine, "connect")
    def configure_connection(connection: sqlite3.Connection, _record: object) -> None:
        connection.isolation_level = None  # `begin_transaction` sends BEGIN
        # Without fullfsync, a commit on macOS may stay in the drive's cache.
        for pragma in (
            "fullfsync=ON",
            f"journal_mode={journal}",
            "synchronous=FULL",
            "foreign_keys=ON",
        ):
            connection.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "begin")
    def begin_transaction(connection: Connection) -> None:
        # A deferred transaction would fail on upgrading to the write lock, instead of waiting.
        connection.exec_driver_sql(
            "BEGIN IMMEDIATE" if _is_write_transaction(connection) else "BEGIN"
        )

    @event.listens_for(engine, "handle_error")
    def refine_error_code(context: ExceptionContext) -> None:
        # On a read-only file system, SQLite reports only that it cannot open or write its WAL.
        error = context.original_exception
        if (
            isinstance(error, sqlite3.OperationalError)
            and error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_IOERR)
            and path.exists()
            and not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK))
        ):
            error.sqlite_errorcode = sqlite3.SQLITE_READONLY

    return engine


def open_postgres(url: str) -> Engine:
    try:
        parsed_url = make_url(url.strip())
        if parsed_url.get_backend_name() not in ("postgresql", "postgres"):
            raise ArgumentError
        engine = create_engine(
            parsed_url.set(drivername="postgresql+psycopg"),
            connect_args={"connect_timeout": 10, "client_encoding": "utf8"},
            isolation_level="AUTOCOMMIT",  # `begin_transaction` sends BEGIN
            pool_size=_POOL_SIZE,
            max_overflow=-1,
            pool_use_lifo=True,  # reuse the connections whose statements are already prepared
        )
    except ArgumentError, ValueError:
        # The message omits the URL, which may contain a password.
        raise InvalidValueError(
            "database", "The database URL must have the form postgresql://USER@HOST/NAME."
        ) from None
    except ImportError as error:
        raise UserError('PostgreSQL needs an extra: pip install ".[postgres]"') from error

    @event.listens_for(engine, "begin")
    def begin_transaction(connection: Connection) -> None:
        connection.exec_driver_sql(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL synchronous_commit = on; "
            + _build_lock_statement(connection.get_execution_options()["project_id"])
            if _is_write_transaction(connection)
            else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        )

    @event.listens_for(engine, "rollback")
    def commit_read_transaction(connection: Connection) -> None:
        # On a rollback psycopg discards its prepared statements, which are then planned again.
        if not _is_write_transaction(connection) and not connection.invalidated:
            with suppress(engine.dialect.loaded_dbapi.Error):  # the rollback will report it
                connection.connection.commit()

    _ping_idle_connections(engine)
    return engine


def _ping_idle_connections(engine: Engine) -> None:
    """Replace dropped connections as `pool_pre_ping` does, but with no round trip under load."""

    @event.listens_for(engine, "checkin")
    def record_checkin(_connection: DBAPIConnection | None, entry: ConnectionPoolEntry) -> None:
        entry.info["checkin_time"] = time.monotonic()

    @event.listens_for(engine, "checkout")
    def ping_if_idle(connection: DBAPIConnection, entry: ConnectionPoolEntry, _: object) -> None:
        now = time.monotonic()
        if now - entry.info.pop("checkin_time", now) > _MAX_IDLE_SECONDS_WITHOUT_PING:
            try:
                engine.dialect.do_ping(connection)
            except engine.dialect.loaded_dbapi.Error as error:
                raise DisconnectionError from error  # the pool then reconnects


def _build_lock_statement(project_id: int | None) -> str:
    """Lock the home exclusively or, for one project, share that lock and lock the project."""
    if project_id is None:
        return f"SELECT pg_advisory_xact_lock({_WRITE_LOCK_KEY})"
    return (
        f"SELECT pg_advisory_xact_lock_shared({_WRITE_LOCK_KEY}); "
        f"SELECT pg_advisory_xact_lock({_WRITE_LOCK_KEY}, {project_id:d})"
    )


def get_write_engine(engine: Engine, project_id: int | None = None) -> Engine:
    """Return an engine whose transactions take the write lock of the home, or of `project_id`."""
    return engine.execution_options(write=True, project_id=project_id)


def lock_shared_table(connection: Connection, table_name: str) -> None:
    """Serialize, until commit, the transactions of different projects that insert into a table."""
    if not is_sqlite(connection):
        connection.execute(
            text("SELECT pg_advisory_xact_lock(hashtextextended(:name, 0))"),
            {"name": f"table-{table_name}"},
        )


def defer_foreign_keys(connection: Connection) -> None:
    """Check the foreign keys of the current transaction only when it commits."""
    connection.exec_driver_sql(
        "PRAGMA defer_foreign_keys=ON" if is_sqlite(connection) else "SET CONSTRAINTS ALL DEFERRED"
    )


def _is_write_transaction(connection: Connection) -> bool:
    return bool(connection.get_execution_options().get("write"))


def is_sqlite(database: Engine | Connection) -> bool:
    return database.dialect.name == "sqlite"


def vacuum_database(engine: Engine, timeout: float = 60) -> None:
    """Rewrite the database, so that no deleted row remains in free pages or in SQLite's WAL."""
    with closing(engine.raw_connection()) as connection:
        cursor = connection.cursor()
        if not is_sqlite(engine):
            return _vacuum_postgres(cursor)
        connection.detach()  # its settings change, so it must not return to the pool
        try:
            cursor.execute("VACUUM")
            _truncate_wal(cursor, timeout)
        except sqlite3.OperationalError as error:
            raise ConflictError(
                "database", f"VACUUM failed ({error}), so deleted data may remain. Run this again."
            ) from error


def _vacuum_postgres(cursor: DBAPICursor) -> None:
    """Also reset the planner's sampled values, which ANALYZE retains for an emptied table."""
    cursor.execute("VACUUM (FULL, ANALYZE)")
    cursor.execute(
        "SELECT format('ALTER TABLE %s ALTER %I TYPE varchar', c.oid::regclass, attname) "
        "FROM pg_class c JOIN pg_attribute ON attrelid = c.oid "
        "WHERE relnamespace = current_schema()::regnamespace AND relkind = 'r' AND reltuples = 0 "
        "AND atttypid = 'varchar'::regtype AND atttypmod = -1"
    )
    for (statement,) in cursor.fetchall():
        cursor.execute(statement)  # the type stays, and the column's statistics are dropped
    cursor.execute("VACUUM FULL pg_statistic")


def _truncate_wal(cursor: DBAPICursor, timeout: float) -> None:
    """Poll until no reader uses the WAL. SQLite's own wait would hold the write lock meanwhile."""
    cursor.execute("PRAGMA busy_timeout=20")
    deadline = time.monotonic() + timeout
    while True:
        cursor.execute("PRAGMA wal_checkpoint(PASSIVE)")  # copies the pages without that lock
        cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        [(is_busy, *_)] = cursor.fetchall()
        if not is_busy:
            return
        if time.monotonic() > deadline:
            raise BusyError(
                "database",
                "The database is busy, so deleted data may remain in its WAL. Run this again.",
            )
        time.sleep(0.2)
