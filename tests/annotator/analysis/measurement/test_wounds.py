import csv
import json
from datetime import date

import pytest

from annotator.analysis.measurement.scales import Ruler, remove_ruler, set_ruler
from annotator.analysis.measurement.wounds import measure_project
from annotator.datasets.importing import ImportOptions, import_folder
from annotator.projects.output_directory import INDEX_FILENAME
from tests.scenes import generate_tilted_scene
from tests.support import add_photos, get_images, get_labels, get_owner_id, run_command, save_image


def test_measure_project_uses_pixels_until_ruler_is_set(home, project):
    add_photos(home, project, [3], masks=True)
    pixel_count = get_labels(home, project)["p3.png"].sum()
    image = get_images(home, project)["p3.png"]
    output = run_command("measure", "--home", home.directory).stdout
    assert f"{pixel_count} px²" in output
    assert "no scale" in output
    set_ruler(home, image, get_owner_id(home), Ruler(x1=0, y1=0, x2=60, y2=80, cm=5))
    [measurement] = measure_project(home, project).photos
    assert (measurement.scale, measurement.unit, measurement.area) == (
        "ruler",
        "cm",
        pytest.approx(pixel_count / 400, abs=1e-3),
    )
    remove_ruler(home, image, get_owner_id(home))
    assert measure_project(home, project).photos[0].unit == "px"


def test_measure_project_reports_progress_for_each_photo(home, project):
    add_photos(home, project, [1, 2], masks=True)
    steps = []
    measure_project(home, project, lambda _stage, done, total: steps.append((done, total)))
    assert steps == [(0, 2), (1, 2), (2, 2)]


def test_area_series_groups_photos_by_wound(home, project, input_directory, tmp_path):
    areas = []
    for seed in range(3):
        photo, mask, expected = generate_tilted_scene(
            seed, 20, (1800, 1350) if seed else (900, 675)
        )
        save_image(input_directory / f"{seed}.jpg", photo, quality=90)
        save_image(input_directory / f"{seed}_mask.png", mask)
        areas.append(expected["area"])
    table = tmp_path / "patients.csv"
    table.write_text(
        "file;patient;Date of birth;Visit date;Site\n0;=1+1;1950;03/02/2026;heel\n"
        "1;=1+1;1950;24/02/2026;Heel\n2;=1+1;1950;24/02/2026;toe"
    )
    import_folder(home, project, input_directory, ImportOptions(patients=table))
    assert measure_project(home, project).get_area_series() == {
        "=1+1, heel": {
            date(2026, 2, 3): [pytest.approx(areas[0], rel=0.03)],
            date(2026, 2, 24): [pytest.approx(areas[1], rel=0.03)],
        }
    }
    output_directory = tmp_path / "out"
    output = json.loads(
        run_command("measure", "--home", home.directory, "--out", output_directory, "--json").stdout
    )
    rows = list(csv.DictReader((output_directory / "measurements.csv").read_text().splitlines()))
    assert (rows[0]["patient"], output["photos"][0]["patient"]) == ("'=1+1", "=1+1")
    filenames = {path.name for path in (output_directory / "area-over-time").iterdir()}
    assert filenames == {"=1+1, heel.svg", INDEX_FILENAME}


@pytest.mark.parametrize(
    ("columns", "cells", "wound", "day"),
    [
        (
            "Wound location,Wound ID,Date of burn,Photographed",
            "leg,2,2026-01-01,2026-01-09",
            "2",
            9,
        ),
        ("site,location,Date of burn", "Leeds,heel,2026-01-01", "Leeds, heel", None),
    ],
)
def test_measure_project_detects_wound_and_date_columns(
    home, project, tmp_path, columns, cells, wound, day
):
    (table := tmp_path / "t.csv").write_text(f"file,patient,{columns}\np1.png,A,{cells}")
    add_photos(home, project, [1], masks=True, patients=table)
    measurements = measure_project(home, project)
    [photo] = measurements.photos
    assert (photo.wound, photo.date and photo.date.day) == (wound, day)
    assert ("Date of burn" in measurements.notes[0]) == (day is None)
