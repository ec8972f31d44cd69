"""Damaged stored files are refused by whatever uses them, and repaired by storing them again."""

import errno
import json
import os
import sys

import pytest

from annotator.datasets.importing import import_folder
from annotator.projects.repository import create_project
from annotator.storage import blob_store
from annotator.storage.blob_store import FileFault, StoredFileError
from annotator.storage.file_usage import FileKind
from learner.core.atomic_write import write_atomically
from tests.support import add_photos, get_images, run_command, write_photos

DAMAGES = {
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "missing": lambda path: path.unlink(),
}


@pytest.mark.both_databases
@pytest.mark.parametrize("damage", DAMAGES)
def test_read_names_damaged_photo_and_mask(home, project, damage):
    add_photos(home, project, [0], masks=True)
    image = get_images(home, project)["p0.png"]
    fault = FileFault.MISSING if damage == "missing" else FileFault.DAMAGED
    for sha256, kind in [(image.sha256, FileKind.PHOTO), (image.label.mask.sha256, FileKind.MASK)]:
        DAMAGES[damage](home.files.get_path(sha256))
        with pytest.raises(StoredFileError) as raised:
            home.files.read(sha256)
        error = raised.value
        assert (error.sha256, error.fault, error.kind, error.name) == (
            sha256,
            fault,
            kind,
            "p0.png",
        )


def test_read_omits_name_from_another_project(home, project, input_directory):
    add_photos(home, project, [0])
    add_photos(home, create_project(home, "other"), [0])
    image = get_images(home, project)["p0.png"]
    with home.write() as session:
        session.get_one(type(image), image.id).name = "Ann Ito.png"
    home.files.get_path(image.sha256).unlink()
    with pytest.raises(StoredFileError) as raised:
        home.files.read(image.sha256)
    assert raised.value.name is None and ".png" not in str(raised.value)


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("in_chunks", [False, True])
def test_put_repairs_damaged_copy(home, damage, in_chunks):
    sha256 = home.files.put(b"the original")
    DAMAGES[damage](home.files.get_path(sha256))
    if in_chunks:
        home.files.put_chunks([b"the ", b"original"])
    else:
        home.files.put(b"the original")
    assert home.files.get_path(sha256).read_bytes() == b"the original"


def test_get_verified_path_hashes_once_until_file_changes(home, monkeypatch):
    sha256 = home.files.put(b"a cube")
    hashed_paths = []
    file_digest = blob_store.hash_file
    monkeypatch.setattr(blob_store, "hash_file", lambda p: hashed_paths.append(p) or file_digest(p))
    paths = [home.files.get_verified_path(sha256) for _ in range(3)]
    assert hashed_paths == paths[:1] == [home.files.get_path(sha256)]
    DAMAGES["truncated"](paths[0])
    with pytest.raises(StoredFileError):
        home.files.get_verified_path(sha256)


@pytest.mark.parametrize("is_supported", [True, False])
def test_write_atomically_flushes_drive_cache_on_macos(tmp_path, monkeypatch, is_supported):
    fcntl = pytest.importorskip("fcntl")
    calls = []

    def control_file(_descriptor, command):
        if not is_supported:  # as on an SMB share
            raise OSError(errno.ENOTSUP, "Operation not supported")
        calls.append(command)

    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        patch.setattr(fcntl, "fcntl", control_file)
        patch.setattr(os, "fsync", lambda _: calls.append("fsync"))
        write_atomically(tmp_path / "file", b"content")
    assert calls == 2 * [51 if is_supported else "fsync"]  # the file, then its directory


@pytest.mark.parametrize("options", [[], ["--publish"]])
def test_export_refuses_truncated_photo_until_original_is_imported(
    home, project, input_directory, options
):
    import_folder(home, project, write_photos(input_directory, [0], masks=True))
    DAMAGES["truncated"](home.files.get_path(get_images(home, project)["p0.png"].sha256))
    output_directory = input_directory.parent / "out"
    arguments = ["export", output_directory, *options, "--json", "--home", home.directory]
    assert json.loads(run_command(*arguments, ok=False).stdout)["type"] == "StoredFileError"
    assert not list(output_directory.rglob("*.png"))
    import_folder(home, project, input_directory)
    run_command(*arguments)
    assert len(list(output_directory.glob("deepskin_images/*"))) == 1
