"""Import planning, repair of stored files, locking and resource use."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from sqlalchemy import event

from annotator.datasets.exporting import export_folder
from annotator.datasets.importing.grouping import DoubtfulGroupingError
from annotator.datasets.importing.plan import FileRole
from annotator.review import region_composition
from annotator.spectral.cube import Cube, StoredArray
from annotator.spectral.rendering import get_spectrum
from annotator.spectral.white_plate import mark_white_plate
from annotator.storage.blob_store import StoredFileError
from tests.cubes import (
    add_cubes,
    generate_raw_counts,
    read_cube_values,
    write_envi,
)
from tests.support import get_images, get_owner_id, save_image


def write_capture(directory, seed=0):
    write_envi(directory / "a.hdr", generate_raw_counts(seed))
    write_envi(directory / "whiteReference.hdr", np.full((4, 8, 21), 3100, np.uint16))
    write_envi(directory / "darkReference.hdr", np.full((4, 8, 21), 100, np.uint16))
    save_image(directory / "a_labels.png", np.uint8(np.arange(48).reshape(6, 8) % 3))
    return directory


def test_dry_run_plans_every_file_without_writing(home, spectral_project, input_directory):
    write_capture(input_directory / "pig1")
    np.save(input_directory / "pig1/copy.npy", generate_raw_counts())
    write_envi(input_directory / "pig2/b.hdr", generate_raw_counts(1), ext=".sc")
    write_envi(input_directory / "pig2/few.hdr", generate_raw_counts(2, (6, 8, 5)), None)
    np.save(input_directory / "pig2/few_gt.npy", np.ones((6, 8), np.uint8))
    (input_directory / "notes.txt").write_text("notes")
    (input_directory / "old.zip").write_bytes(b"PK")
    statements = []
    event.listen(home.engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    planned = add_cubes(home, spectral_project, input_directory, dry_run=True, patient_folders=True)
    assert not [sql for sql in statements if sql.startswith(("INSERT", "UPDATE", "DELETE"))]
    assert ([*home.files.root.rglob("*")], spectral_project.bands) == ([], None)
    assert {file.name: file.role for file in planned.plan.files} == {
        "notes.txt": FileRole.SKIPPED,
        "old.zip": FileRole.SKIPPED,
        "pig1/a.hdr": FileRole.CUBE,
        "pig1/a.img": FileRole.DATA,
        "pig1/a_labels.png": FileRole.MASK,
        "pig1/copy.npy": FileRole.CUBE,
        "pig1/darkReference.hdr": FileRole.REFERENCE,
        "pig1/darkReference.img": FileRole.DATA,
        "pig1/whiteReference.hdr": FileRole.REFERENCE,
        "pig1/whiteReference.img": FileRole.DATA,
        "pig2/b.hdr": FileRole.CUBE,
        "pig2/b.sc": FileRole.DATA,
        "pig2/few.hdr": FileRole.SKIPPED,
        "pig2/few.img": FileRole.SKIPPED,
        "pig2/few_gt.npy": FileRole.SKIPPED,
    }
    reasons = {file.name: file.reason for file in planned.plan.files if file.reason}
    assert len(reasons) == 5
    assert all("few.hdr" in reasons[f"pig2/{name}"] for name in ("few.img", "few_gt.npy"))
    assert [patient.name for patient in planned.plan.patients] == ["pig1", "pig2"]
    imported = add_cubes(home, spectral_project, input_directory, patient_folders=True)
    assert vars(planned) == vars(imported) | {"dry_run": True}


@pytest.mark.parametrize("outer_directories", [("2026-01-10", "2026-01-17"), ("week1", "week2")])
def test_import_stops_on_doubtful_animal_grouping(
    home, spectral_project, input_directory, outer_directories
):
    for seed, directory in enumerate(outer_directories):
        write_capture(input_directory / directory / "pig1", seed)
    with pytest.raises(DoubtfulGroupingError):
        add_cubes(home, spectral_project, input_directory, patient_folders=True)
    assert (get_images(home, spectral_project), [*home.files.root.rglob("*")]) == ({}, [])
    add_cubes(home, spectral_project, input_directory, patient_level=2)
    assert [image.patient for image in get_images(home, spectral_project).values()] == [
        "pig1",
        "pig1",
    ]


@pytest.mark.parametrize("part", ["raw", "white", "dark"])
def test_import_repairs_damaged_stored_array(
    home, spectral_project, input_directory, tmp_path, part
):
    add_cubes(home, spectral_project, write_capture(input_directory))
    image = get_images(home, spectral_project)["a.hdr"]
    expected = read_cube_values(home, spectral_project)
    path = home.files.get_path(image.cube[part]["sha256"])
    (replacement := tmp_path / "zeros").write_bytes(bytes(path.stat().st_size))
    replacement.replace(path)
    with pytest.raises(StoredFileError):
        get_spectrum(home, image, 0, 0)
    with pytest.raises(StoredFileError):
        export_folder(home, spectral_project, tmp_path / "export")
    report = add_cubes(home, spectral_project, input_directory)
    assert (report.repaired, report.photos, report.labels, report.problems) == (1, 0, 0, [])
    assert np.array_equal(read_cube_values(home, spectral_project), expected)


def test_import_repairs_cube_calibrated_with_white_plate(home, spectral_project, input_directory):
    add_cubes(home, spectral_project, write_envi(input_directory / "a.hdr", generate_raw_counts()))
    mark_white_plate(
        home,
        spectral_project,
        get_images(home, spectral_project)["a.hdr"],
        get_owner_id(home),
        (0, 0, 4, 4),
        0.5,
    )
    image = get_images(home, spectral_project)["a.hdr"]
    expected = read_cube_values(home, spectral_project)
    for sha256 in (image.sha256, image.cube["raw"]["sha256"]):
        home.files.get_path(sha256).unlink()
    assert add_cubes(home, spectral_project, input_directory).repaired == 1
    assert home.files.find_fault(image.sha256) is None
    assert np.array_equal(read_cube_values(home, spectral_project), expected)


def test_import_computes_outside_write_lock(home, spectral_project, input_directory, monkeypatch):
    calls = set()

    def record_lock_state(function):
        def call(*arguments):
            with closing(
                sqlite3.connect(home.directory / "annotator.sqlite3", timeout=0)
            ) as connection:
                connection.execute("BEGIN IMMEDIATE")  # raises if the import holds the lock
            calls.add(function.__name__)
            return function(*arguments)

        return call

    for target, name in [
        (Cube, "read"),
        (StoredArray, "from_values"),
        (region_composition, "_compose_from_keys"),
    ]:
        monkeypatch.setattr(target, name, record_lock_state(getattr(target, name)))
    assert add_cubes(home, spectral_project, write_capture(input_directory)).labels == 1
    assert calls == {"read", "from_values", "_compose_from_keys"}


MANY_CUBES_SCRIPT = """
import resource, sys
from pathlib import Path

import annotator
from annotator.analysis.comparison.cubes import CubeComparison
from annotator.datasets.exporting import export_folder
from annotator.projects.repository import find_project
from annotator.analysis.report.render import ReportOptions, render_report

resource.setrlimit(resource.RLIMIT_NOFILE, (64, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
home, inputs, outputs = annotator.Home(Path(sys.argv[1])), Path(sys.argv[2]), Path(sys.argv[3])
project = find_project(home)
assert annotator.import_cubes(home, project, inputs).labels == 90
assert annotator.run_round(home, project, settings={"steps": 5, "folds": 2}).folds
assert CubeComparison(home, project, ["lda"], outputs / "comparison").run(1)
export_folder(home, project, outputs / "export")
assert render_report(home, project, ReportOptions())
assert len(annotator.predict_folder(home, project, inputs, outputs / "maps").masks) == 90
"""


def test_ninety_cubes_need_few_open_files(home, spectral_project, input_directory, tmp_path):
    pytest.importorskip("resource")
    for seed in range(90):
        write_capture(input_directory / f"capture{seed}", seed)
    command = [sys.executable, "-c", MANY_CUBES_SCRIPT, home.directory, input_directory, tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert len([*(tmp_path / "export/spectra").glob("*.csv")]) == 90
