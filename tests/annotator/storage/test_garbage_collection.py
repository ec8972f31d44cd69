"""What garbage collection removes depends on rows and pins, never on the times of files."""

import os
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest

from annotator.projects.maintenance import (
    check_home,
)
from annotator.storage.garbage_collection import collect_garbage, protect_from_gc
from annotator.storage.home import DATABASE_FILENAME, Home
from annotator.storage.models import Attachment
from learner.core.atomic_write import partial_file
from tests.support import add_photos, get_images, run_command

CENTURY = 100 * 365 * 86_400  # seconds
KILLED_IMPORT = """
import os, sys
from annotator.storage.home import Home
from annotator.storage.garbage_collection import protect_from_gc
from learner.core.atomic_write import partial_file

home = Home(sys.argv[1])
with protect_from_gc(home) as directory:
    (directory / "download.jpg").write_bytes(b"PIXELS")
    (home.cache / f"{home.files.put(b'PIXELS')}.jpg").write_bytes(b"PIXELS")
    with partial_file(home.files.root, [b"PIXELS"]), partial_file(home.cache, [b"PIXELS"]):
        os._exit(0)
"""


def list_files(directory):
    return [path for path in directory.rglob("*") if path.is_file()]


def find_bytes(home, content):
    return [path for path in list_files(home.directory) if content in path.read_bytes()]


@pytest.mark.both_databases
def test_clean_keeps_files_of_live_work_after_clock_steps_back(home):
    stored_earlier = home.files.put(b"left by a killed import, and stored again")
    with protect_from_gc(home), partial_file(home.files.root, [b"being written"]) as partial:
        hashes = [home.files.put(b"new"), home.files.put(home.files.read(stored_earlier))]
        for path in list_files(home.files.root):
            os.utime(path, (1, 1))
        run_command("clean", "--home", home.directory)
        assert [home.files.find_fault(sha256) for sha256 in hashes] == [None, None]
        assert partial.exists()


@pytest.mark.parametrize("mtime", [1, CENTURY])
def test_collect_garbage_removes_every_byte_of_killed_work_during_other_work(home, mtime):
    with protect_from_gc(home):
        subprocess.run([sys.executable, "-c", KILLED_IMPORT, home.directory], check=True)
        orphaned_paths = find_bytes(home, b"PIXELS")
        assert len(orphaned_paths) == 5
        for path in orphaned_paths:
            os.utime(path, (mtime, mtime))
        collect_garbage(home)
        assert find_bytes(home, b"PIXELS") == []


def test_protect_from_gc_removes_only_its_unreferenced_files_when_interrupted(home, project):
    add_photos(home, project, [0])
    referenced_sha256 = get_images(home, project)["p0.png"].sha256
    (checkpoint := home.cache / f"{'c' * 64}.safetensors").touch()
    with pytest.raises(KeyboardInterrupt), protect_from_gc(home):
        home.files.put(home.files.read(referenced_sha256))
        home.pins.add(checkpoint.stem)
        (home.cache / f"{home.files.put(b'PIXELS')}.jpg").write_bytes(b"PIXELS")
        raise KeyboardInterrupt
    assert find_bytes(home, b"PIXELS") == []
    assert home.files.find_fault(referenced_sha256) is None and checkpoint.exists()


def test_collect_garbage_holds_no_write_lock_while_it_lists_and_deletes(home, monkeypatch):
    hashes = {home.files.put(bytes([index])) for index in range(5)}
    checked_names = []

    def require_free_lock(operation):
        def run_checked(path, *args, **kwargs):
            with closing(
                sqlite3.connect(home.directory / DATABASE_FILENAME, timeout=0)
            ) as connection:
                connection.execute("BEGIN IMMEDIATE")
            checked_names.append(path.name)
            return operation(path, *args, **kwargs)

        return run_checked

    with monkeypatch.context() as patch:
        for name in ("rglob", "unlink"):
            patch.setattr(Path, name, require_free_lock(getattr(Path, name)))
        assert collect_garbage(home) == 5
    assert hashes <= set(checked_names)


@pytest.mark.both_databases
def test_put_during_deletion_of_same_file_stores_it_again(home, monkeypatch):
    sha256 = home.files.put(b"raced")
    other_home = Home(home.directory)
    unlink = Path.unlink
    stored = threading.Event()
    writer = threading.Thread(target=lambda: other_home.files.put(b"raced") and stored.set())

    def unlink_after_writer_starts(path, *args, **kwargs):
        if path.name == sha256:
            writer.start()
            stored.wait(0.3)  # a writer that does not wait would find the file and keep it
        unlink(path, *args, **kwargs)

    with protect_from_gc(other_home), monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", unlink_after_writer_starts)
        collect_garbage(home)
        writer.join()
    assert home.files.read(sha256) == b"raced"


def test_collect_garbage_keeps_file_stored_in_open_transaction(home, project):
    add_photos(home, project, [0])
    image_id = get_images(home, project)["p0.png"].id
    collector = threading.Thread(target=collect_garbage, args=[Home(home.directory)])
    with home.write() as session:
        sha256 = home.files.put(b"outside any task")
        collector.start()
        collector.join(0.3)
        session.add(Attachment(image_id=image_id, kind="map", sha256=sha256))
    collector.join()
    assert home.files.find_fault(sha256) is None


def test_put_ignores_marker_of_killed_collection(home):
    (marker := home.scratch / "deleting").touch()
    assert home.files.read(home.files.put(b"content")) == b"content"
    assert not marker.exists()


def test_clean_keeps_referenced_and_pinned_files(populated_home, project):
    sha256 = get_images(populated_home, project)["p0.png"].sha256
    (feature_path := populated_home.cache / f"{sha256}.npz").write_bytes(b"x")
    orphan_path = populated_home.files.get_path(populated_home.files.put(b"left"))
    (killed_task_directory := populated_home.scratch / "work" / ("0" * 32) / "files").mkdir(
        parents=True
    )
    run_command("status", "--home", populated_home.directory)
    with protect_from_gc(populated_home) as live_task_directory:
        pinned_path = populated_home.files.get_path(populated_home.files.put(b"fresh"))
        run_command("clean", "--home", populated_home.directory)
        assert [
            p.exists()
            for p in (
                feature_path,
                orphan_path,
                killed_task_directory,
                live_task_directory,
                pinned_path,
            )
        ] == [0, 0, 0, 1, 1]
    assert check_home(populated_home).damage == []
