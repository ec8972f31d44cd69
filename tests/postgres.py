"""A temporary PostgreSQL server on the loopback interface."""

import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests.support import find_free_port


def find_bin_directory():
    """Return the directory of PostgreSQL's programs, which Debian does not add to PATH."""
    initdb_path = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return initdb_path and Path(initdb_path).resolve().parent


class PostgresServer:
    def __init__(self, directory):
        self.directory = directory
        self.port = find_free_port()
        self.url = f"postgresql://annotator@127.0.0.1:{self.port}"
        self.user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
        if self.user:  # it refuses to run as root
            shutil.chown(directory, self.user)

    def run(self, program, *arguments):
        arguments = [find_bin_directory() / program, "-D", self.directory, *arguments]
        subprocess.run(
            arguments, check=True, user=self.user, cwd=self.directory, stdout=subprocess.DEVNULL
        )

    def start(self):
        settings = f"-h 127.0.0.1 -p {self.port} -c unix_socket_directories="
        self.run("pg_ctl", "start", "-w", "-l", "log", "-o", settings)

    def crash(self):
        self.run("pg_ctl", "stop", "-m", "immediate")

    def create_database(self):
        name = f"home_{uuid.uuid4().hex}"
        with psycopg.connect(f"{self.url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self.url}/{name}"


@contextmanager
def run_server():
    with tempfile.TemporaryDirectory() as directory:
        server = PostgresServer(directory)
        server.run("initdb", "-U", "annotator", "-A", "trust", "-E", "UTF8", "--no-sync")
        server.start()
        try:
            yield server
        finally:
            server.crash()
