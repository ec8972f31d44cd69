"""Classify failures of the database and the file system by their codes, and advise on each."""

import errno
import os
import sqlite3
from enum import Enum
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from annotator.storage.home import is_home

_DATA_UNCHANGED_NOTE = "Nothing that was saved has changed."


class Failure(Enum):
    """Each value is the advice."""

    READ_ONLY = "Give this account write access to it, or copy it to a writable disk."
    DISK_FULL = "Free some disk space (`annotator clean` may), and run this again."
    DISK_ERROR = "Check that its disk works and has free space, and run this again."
    CORRUPT = "It is damaged: `annotator restore` a backup."
    LOCKED = "Another process has locked it. Run this again."
    PASSWORD = "Check the names of the account and the database, and the password in ~/.pgpass."
    PRIVILEGE = "The account must own the database, and the server must accept writes."
    CONNECTION = "Check its address, and that its server runs."
    OTHER = ""


_BY_SQLITE_CODE = {
    sqlite3.SQLITE_READONLY: Failure.READ_ONLY,
    sqlite3.SQLITE_PERM: Failure.READ_ONLY,
    sqlite3.SQLITE_FULL: Failure.DISK_FULL,
    sqlite3.SQLITE_IOERR: Failure.DISK_ERROR,
    sqlite3.SQLITE_CANTOPEN: Failure.DISK_ERROR,
    sqlite3.SQLITE_CORRUPT: Failure.CORRUPT,
    sqlite3.SQLITE_NOTADB: Failure.CORRUPT,
    sqlite3.SQLITE_BUSY: Failure.LOCKED,
    sqlite3.SQLITE_LOCKED: Failure.LOCKED,
}
# A whole SQLSTATE, or its class: https://www.postgresql.org/docs/current/errcodes-appendix.html
_BY_SQLSTATE = {
    "53100": Failure.DISK_FULL,
    "58030": Failure.DISK_ERROR,
    "XX001": Failure.CORRUPT,
    "XX002": Failure.CORRUPT,
    "55P03": Failure.LOCKED,
    "40": Failure.LOCKED,
    "28": Failure.PASSWORD,
    "42501": Failure.PRIVILEGE,
    "25006": Failure.PRIVILEGE,
    "08": Failure.CONNECTION,
    "57": Failure.CONNECTION,
}
_WINDOWS_SHARING_VIOLATION = 32  # reported as EACCES


def classify_failure(error: DBAPIError | OSError) -> Failure:
    if isinstance(error, OSError):
        return _classify_os_error(error)
    cause = error.orig
    if isinstance(cause, sqlite3.Error):
        primary_code = getattr(cause, "sqlite_errorcode", 0) & 0xFF
        return _BY_SQLITE_CODE.get(primary_code, Failure.OTHER)
    if sqlstate := getattr(cause, "sqlstate", None):
        return _BY_SQLSTATE.get(sqlstate) or _BY_SQLSTATE.get(sqlstate[:2], Failure.OTHER)
    # libpq gives no SQLSTATE for a connection that failed.
    connection = getattr(cause, "pgconn", None)
    if connection and (connection.needs_password or connection.used_password):
        return Failure.PASSWORD
    return Failure.CONNECTION


def _classify_os_error(error: OSError) -> Failure:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Failure.DISK_FULL
    is_denied = (
        error.errno in (errno.EROFS, errno.EACCES, errno.EPERM)
        and getattr(error, "winerror", None) != _WINDOWS_SHARING_VIOLATION
    )
    if is_denied and isinstance(error.filename, str | Path):
        path = Path(os.path.abspath(error.filename))  # noqa: PTH100 (files/ may be a symlink)
        if any(is_home(parent) for parent in path.parents):
            return Failure.READ_ONLY
    return Failure.OTHER


def format_failure(error: DBAPIError | OSError, include_path: bool = True) -> str:
    """Return a message for the user. It omits the SQL statement, whose values may name patients."""
    failure = classify_failure(error)
    if failure == Failure.READ_ONLY:
        return f"The home is read-only. {_DATA_UNCHANGED_NOTE} {failure.value}"
    if isinstance(error, OSError):
        summary = f"{error}." if include_path else f"A file operation failed: {error.strerror}."
    else:
        cause = str(error.orig).partition("\n")[0].rstrip(".")
        summary = f"The database failed: {cause}. {_DATA_UNCHANGED_NOTE}"
    return f"{summary} {failure.value}".rstrip()
