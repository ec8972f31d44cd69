"""Homes of each released format keep their data, and their models predict the same masks."""

import hashlib
import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

import annotator
from annotator.analysis.audit_trail import build_audit_table
from annotator.projects.accounts import check_password
from annotator.storage.home import DATABASE_FILENAME, Home
from tests.released.release import RELEASES, run_released, unpack_home
from tests.support import SMALL_SETTINGS, get_images, get_labels

pytestmark = pytest.mark.parametrize("format_number", RELEASES)

STATUS_COUNTS = ("images", "labelled", "test", "withheld", "set_aside", "disputed", "round")


def open_project(directory):
    home = Home(directory / "home")
    return home, annotator.find_project(home)


def read_rows(directory, columns=None):
    """Return the rows and the column names by table, restricted to `columns` if given."""
    with closing(sqlite3.connect(directory / "home" / DATABASE_FILENAME)) as connection:
        if columns is None:
            tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            columns = {
                table: [row[1] for row in connection.execute(f"PRAGMA table_info({table})")]
                for (table,) in tables.fetchall()
                if table not in ("alembic_version", "sqlite_sequence")
            }
            columns["projects"].remove("pending")  # a count, which the check verifies
        rows = {
            table: set(
                connection.execute(f"SELECT {', '.join(map(json.dumps, names))} FROM {table}")
            )
            for table, names in columns.items()
        }
    return rows, columns


def load_masks(directory):
    """Return all masks in `directory` as one flat array."""
    paths = sorted(directory.glob("*.png"))
    return np.concatenate([np.asarray(Image.open(path)).ravel() for path in paths])


def assert_same_predictions(directory):
    home, project = open_project(directory)
    rounds = annotator.list_rounds(home, project)
    assert len(rounds) == len(list((directory / "predictions").iterdir())) > 1
    for summary in rounds:
        annotator.use_round(home, project, summary.number)
        output_directory = directory / "actual" / str(summary.number)
        annotator.predict_folder(home, project, directory / "new", output_directory)
        actual = load_masks(output_directory)
        expected = load_masks(directory / "predictions" / str(summary.number))
        assert len(np.unique(expected)) > 1, summary.learner
        overlap = np.count_nonzero(actual[actual == expected])
        dice = 2 * overlap / (np.count_nonzero(actual) + np.count_nonzero(expected))
        assert dice >= 0.99, summary.learner


@pytest.mark.parametrize("kind", ["photos", "cubes"])
def test_home_keeps_every_row_and_label(format_number, kind, tmp_path):
    directory = unpack_home(format_number, kind, tmp_path)
    expected = json.loads((directory / "expected.json").read_text())
    rows_before, columns = read_rows(directory)

    home, project = open_project(directory)

    rows_after, _ = read_rows(directory, columns)
    assert [table for table, rows in rows_before.items() if not rows <= rows_after[table]] == []
    assert annotator.check_home(home).damage == []
    status = annotator.project_status(home, project)
    for name in STATUS_COUNTS:
        assert getattr(status, name) == expected["status"][name], name
    labels = get_labels(home, project)
    assert expected["images"] == {
        name: {
            "split": image.split,
            "patient": image.patient,
            "origin": image.label and image.label.mask.origin,
            "label_sha256": image.label and hashlib.sha256(labels[name].tobytes()).hexdigest(),
        }
        for name, image in get_images(home, project).items()
    }


@pytest.mark.parametrize("kind", ["photos", "cubes"])
def test_home_exports_reports_and_runs_next_round(format_number, kind, tmp_path):
    home, project = open_project(unpack_home(format_number, kind, tmp_path))
    status = annotator.project_status(home, project)

    assert annotator.export_folder(home, project, tmp_path / "export").masks >= status.labelled
    annotator.write_report(home, project, tmp_path / "report.html")
    assert project.name in (tmp_path / "report.html").read_text("utf-8")
    settings = {"steps": 5} | ({"folds": 0} if kind == "cubes" else SMALL_SETTINGS)
    assert annotator.run_round(home, project, settings=settings).number == status.round + 1


def test_home_keeps_accounts_history_and_erasure(format_number, tmp_path):
    home, project = open_project(unpack_home(format_number, "photos", tmp_path))

    assert check_password(home, "Reader B", "a generated password").name == "Reader B"
    assert annotator.measure_agreement(home, project).verdicts.items == 3
    audit = build_audit_table(home, project).decode()
    for entry in ("p22.jpg,P011,undo,owner", "p23.jpg,P011,repair", "p29.jpg,P014,reject,Reader B"):
        assert entry in audit
    assert annotator.import_folder(home, project, tmp_path / "erased").photos == 0


@pytest.mark.parametrize("kind", ["photos", "cubes"])
def test_committed_models_predict_same_masks(format_number, kind, tmp_path):
    assert_same_predictions(unpack_home(format_number, kind, tmp_path))


def test_large_models_predict_same_masks(format_number, tmp_path):
    assert_same_predictions(run_released(format_number, "networks", tmp_path))
