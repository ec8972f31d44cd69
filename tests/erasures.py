"""Search every byte of a home for what an erasure must remove."""

from pathlib import Path

from sqlalchemy import text

from annotator.storage.database import is_sqlite
from annotator.storage.file_usage import get_referenced_hashes


def list_home_files(home):
    """Return every path in the home and, on PostgreSQL, in its database's directory."""
    directories = [home.directory]
    if not is_sqlite(home.engine):
        with home.read() as session:
            session.execute(text("CHECKPOINT"))
            path_expression = (
                "current_setting('data_directory') || '/base/' || oid FROM pg_database"
            )
            query = text(f"SELECT {path_expression} WHERE datname = current_database()")
            directories.append(Path(session.scalar(query)))
    return [path for directory in directories for path in directory.rglob("*")]


def find_traces(home, needles):
    """Return the unreferenced files, and the paths that contain any of `needles`, ignoring case."""
    needles = [
        (needle.encode() if isinstance(needle, str) else needle).lower() for needle in needles
    ]
    with home.read() as session:
        referenced = get_referenced_hashes(session)
    traces = set()
    for path in list_home_files(home):
        name = str(path).removeprefix(str(home.directory))
        content = name.encode().lower() + (path.read_bytes().lower() if path.is_file() else b"")
        is_stored = path.is_file() and home.files.root in path.parents
        if (is_stored and path.name not in referenced) or any(
            needle in content for needle in needles
        ):
            traces.add(name)
    home.engine.dispose()  # closing its file has dropped SQLite's locks, on POSIX
    return traces
