"""This module is also a fake format: each mask as nested lists, in a `.json` or `.grid` file."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from annotator.datasets.exporting import ExportOptions, export_folder
from annotator.datasets.importing import import_folder
from annotator.formats.annotation import ImageAnnotation, Region, Shape
from annotator.formats.conventions import FileConventions
from annotator.formats.registry import FORMATS, FileReader, Format, JsonReader
from annotator.formats.writer import DatasetWriter, ItemPaths
from annotator.projects.repository import create_project
from tests.support import add_photos, generate_sample, get_labels, save_image


class JsonGridWriter(DatasetWriter):
    suffix = ".json"

    def write_item(self, item):
        photo, label = f"images/{item.name}", f"images/{item.stem}{self.suffix}"
        grid = json.dumps({"photo": item.name, "grid": item.mask.tolist()}).encode()
        return ItemPaths(photo, label), [(photo, item.content), (label, grid)]


class GridFileWriter(JsonGridWriter):
    suffix = ".grid"


def matches_format(value):
    return isinstance(value, dict) and "grid" in value


def read_annotations(value, _path):
    mask = np.array(value["grid"], bool)
    shape = Shape("wound", lambda _size: Region(mask))
    return [ImageAnnotation(value["photo"], mask.shape[::-1], [shape])]


def read_grid_file(path):
    return read_annotations(json.loads(path.read_text()), path)


@pytest.mark.parametrize(
    "entry",
    [
        Format(f"{__name__}:JsonGridWriter", JsonReader("Grid", __name__)),
        Format(
            f"{__name__}:GridFileWriter", FileReader("Grid", ".grid", f"{__name__}:read_grid_file")
        ),
    ],
    ids=["json", "own suffix"],
)
def test_registered_format_round_trips_labels(home, project, tmp_path, monkeypatch, entry):
    monkeypatch.setitem(FORMATS, "grid", entry)
    add_photos(home, project, range(2), masks=True)
    export_folder(home, project, tmp_path / "export", ExportOptions("grid"))
    assert len(list((tmp_path / "export/images").glob(f"*{entry.reader.suffix}"))) == 2

    copy = create_project(home, "copy")
    report = import_folder(home, copy, tmp_path / "export")

    assert not report.problems
    expected = get_labels(home, project)
    assert len(expected) == 2
    np.testing.assert_equal(get_labels(home, copy), expected)


def test_export_command_accepts_registered_format(home, project, tmp_path):
    add_photos(home, project, [0], masks=True)
    script = (
        "from annotator.formats.registry import FORMATS, Format\n"
        f"FORMATS['grid'] = Format('{__name__}:GridFileWriter')\n"
        "from annotator.cli import main\n"
        "main()"
    )
    arguments = ["export", tmp_path / "export", "--format", "grid", "--home", tmp_path / "home"]
    subprocess.run(
        [sys.executable, "-c", script, *arguments], check=True, cwd=Path(__file__).parents[3]
    )
    assert len(list((tmp_path / "export/images").glob("*.grid"))) == 1


class GridConventions(FileConventions):
    mask_suffix_pattern = "grid"

    def get_skip_reason(self, path, is_in_subdirectory):
        return "it is a preview" if path.stem.endswith("_preview") else None


def test_import_follows_registered_conventions(home, project, input_directory, monkeypatch):
    monkeypatch.setitem(FORMATS, "grid", Format(conventions=f"{__name__}:GridConventions"))
    photo, mask = generate_sample(0)
    save_image(input_directory / "a.png", photo)
    save_image(input_directory / "a_grid.png", 255 * mask)
    save_image(input_directory / "a_preview.png", generate_sample(1)[0])

    report = import_folder(home, project, input_directory)

    assert (report.photos, report.problems) == (1, [])
    np.testing.assert_equal(get_labels(home, project), {"a.png": mask})
