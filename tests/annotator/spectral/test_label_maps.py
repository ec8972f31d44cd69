"""Importing label maps. A model's map needs a verdict, and an old export reverts nothing."""

import shutil

import numpy as np
import pytest
import scipy.io
from PIL import Image
from spectral.io import envi as reference_envi

from annotator.datasets.exporting import export_folder
from annotator.formats.provenance import ReviewStatus
from annotator.projects.repository import create_project
from annotator.rounds.inference import predict_folder
from annotator.spectral.cube import open_cube
from annotator.spectral.diagnostics import CubeFault
from annotator.spectral.fold_inputs import build_labelled_cubes
from annotator.spectral.map_files import encode_map_files, read_provenance
from annotator.spectral.mark_removal import list_marks, remove_mark
from annotator.storage.models import Origin
from annotator.utils.errors import InvalidValueError
from tests.cubes import (
    add_cubes,
    generate_raw_counts,
    get_causes,
    get_user,
    mark_box,
    open_released_cubes,
    write_envi,
)
from tests.support import (
    get_images,
    get_labels,
    save_image,
)

CUBE_NAME = "simulated-2/simulated-2.hdr"


@pytest.fixture
def exported_project(tmp_path):
    """The release's home and project, with `cube.npy` and `export/` beside the home."""
    home, project = open_released_cubes(tmp_path)
    np.save(tmp_path / "cube.npy", open_cube(home, get_images(home, project)[CUBE_NAME]).raw)
    export_folder(home, project, tmp_path / "export")
    return home, project


def write_map(project, stem_path, mask, status):
    for suffix, content in encode_map_files(project, mask, status).items():
        stem_path.with_suffix(suffix).write_bytes(content)


def test_every_written_map_states_its_review_status(exported_project, tmp_path):
    predict_folder(*exported_project, tmp_path / "new", tmp_path / "maps")
    expected = {
        "export/labels/simulated-1": ReviewStatus.PERSON,
        "export/labels/simulated-2": ReviewStatus.ACCEPTED,
        "export/marks/simulated-2": ReviewStatus.PERSON,
        "export/model_maps/simulated-2": ReviewStatus.UNREVIEWED,
    }
    for suffix in (".png", ".hdr"):
        assert {
            name: read_provenance(tmp_path / f"{name}{suffix}").status for name in expected
        } == expected
    for name in ("simulated-3.png", "simulated-3_map.hdr"):
        assert read_provenance(tmp_path / "maps" / name).status == ReviewStatus.UNREVIEWED


def test_import_refuses_renamed_or_converted_prediction(exported_project, tmp_path):
    home, project = exported_project
    before = get_labels(home, project)[CUBE_NAME]
    for suffix in (".png", ".hdr", ".img"):
        shutil.copy(tmp_path / f"export/model_maps/simulated-2{suffix}", tmp_path / f"gt{suffix}")
    np.save(tmp_path / "gt.npy", np.asarray(Image.open(tmp_path / "gt.png")))
    for name in ("gt.png", "gt.hdr", "gt.npy"):
        report = add_cubes(home, project, tmp_path / "cube.npy", masks=tmp_path / name)
        assert (report.labels, get_causes(report.problems)) == (0, {name: CubeFault.UNREVIEWED_MAP})
    with pytest.raises(InvalidValueError):
        add_cubes(
            home, project, tmp_path / "cube.npy", masks=tmp_path / "gt.npy", origin=Origin.MODEL
        )
    assert np.array_equal(get_labels(home, project)[CUBE_NAME], before)


def test_import_refuses_prediction_of_first_release(exported_project, tmp_path):
    home, project = exported_project
    for path in (tmp_path / "predictions/5").glob("*.[ph][nd][gr]"):
        assert len(add_cubes(home, project, tmp_path / "new", masks=path).problems) == 1
    assert len(get_images(home, project)) == 3
    assert len(get_labels(home, project)) == 2


@pytest.mark.parametrize("name", ["gt.png", "gt.hdr"])
@pytest.mark.parametrize("status", [ReviewStatus.UNREVIEWED, ReviewStatus.PERSON])
def test_import_remaps_classes_by_name(home, spectral_project, input_directory, name, status):
    reversed_project = create_project(home, "reversed", "pig-skin", spectral_project.classes[::-1])
    write_map(spectral_project, input_directory / "gt", np.ones((6, 8), np.uint8), status)
    add_cubes(
        home,
        reversed_project,
        write_envi(input_directory / "a.hdr", generate_raw_counts()),
        masks=input_directory / name,
    )
    class_ids = [label.max() for label in get_labels(home, reversed_project).values()]
    assert class_ids == ([8] if status == ReviewStatus.PERSON else [])


def test_edited_prediction_has_lowest_precedence(home, spectral_project, input_directory, tmp_path):
    write_envi(input_directory / "a.hdr", generate_raw_counts())
    np.save(input_directory / "a_gt.npy", np.eye(6, 8, dtype=np.uint8))
    add_cubes(home, spectral_project, input_directory)
    predicted = np.full((6, 8), 2, np.uint8)
    write_map(spectral_project, tmp_path / "map", predicted, ReviewStatus.UNREVIEWED)
    predicted[5, 0] = 3
    predicted.tofile(tmp_path / "map.img")
    reports = [
        add_cubes(home, spectral_project, input_directory / "a.hdr", masks=tmp_path / "map.hdr")
        for _ in range(2)
    ]
    assert [report.labels for report in reports] == [1, 0]
    assert np.array_equal(
        get_labels(home, spectral_project)["a.hdr"], np.where(np.eye(6, 8), 1, predicted)
    )
    [labelled_cube] = build_labelled_cubes(home, list(get_images(home, spectral_project).values()))
    assert np.array_equal(labelled_cube.example.mask(), np.eye(6, 8))


@pytest.mark.parametrize("directory", ["labels", "marks"])
def test_reimported_export_keeps_later_changes(exported_project, tmp_path, directory):
    home, project = exported_project
    image = get_images(home, project)[CUBE_NAME]
    for mark in list_marks(home, image, with_accepted_regions=True):
        remove_mark(home, image, get_user(home), mark.id)
    mark_box(home, project, (0, 0, 1, 1), "unburnt skin", CUBE_NAME)
    expected = get_labels(home, project)[CUBE_NAME]
    masks = tmp_path / "export" / directory / "simulated-2.png"
    report = add_cubes(home, project, tmp_path / "cube.npy", masks=masks)
    assert (report.labels, report.problems) == (0, [])
    assert np.array_equal(get_labels(home, project)[CUBE_NAME], expected)


def test_edits_to_an_exported_label_replace_regions_but_not_marks(exported_project, tmp_path):
    home, project = exported_project
    before = get_labels(home, project)[CUBE_NAME]
    np.full(before.shape, 2, np.uint8).tofile(tmp_path / "export/labels/simulated-2.img")
    add_cubes(
        home, project, tmp_path / "cube.npy", masks=tmp_path / "export/labels/simulated-2.hdr"
    )
    marks = np.asarray(Image.open(tmp_path / "export/marks/simulated-2.png"))
    assert np.array_equal(get_labels(home, project)[CUBE_NAME], np.where(marks, marks, 2))


def test_import_refuses_prediction_saved_without_provenance(exported_project, tmp_path):
    predict_folder(*exported_project, tmp_path / "new", tmp_path / "maps")
    path = tmp_path / "maps/simulated-3.png"
    Image.fromarray(np.asarray(Image.open(path))).save(path)
    report = add_cubes(*exported_project, tmp_path / "new", masks=path)
    assert (report.photos, report.labels, len(report.problems)) == (1, 0, 1)


def test_import_pairs_label_maps_by_name(home, spectral_project, input_directory):
    labels = np.uint8(np.arange(48).reshape(6, 8) % 9)
    for seed, name in enumerate("abcd"):
        write_envi(input_directory / f"cubes/{name}.hdr", generate_raw_counts(seed))
    save_image(input_directory / "maps/a.png", labels)
    scipy.io.savemat(input_directory / "maps/b_gt.mat", {"gt": labels.astype(float)})
    names = ["none", *reversed(spectral_project.classes)]
    reference_envi.save_classification(
        str(input_directory / "maps/c.hdr"), (9 - labels) % 9, class_names=names
    )
    np.save(input_directory / "maps/d.npy", labels + 1)
    report = add_cubes(
        home, spectral_project, input_directory / "cubes", masks=input_directory / "maps"
    )
    assert [
        np.array_equal(mask, labels) for mask in get_labels(home, spectral_project).values()
    ] == [True, True, True]
    assert get_causes(report.problems) == {"d.npy": CubeFault.UNKNOWN_CLASS}


def test_import_refuses_differing_copies_of_map(home, spectral_project, input_directory):
    labels = np.uint8(np.arange(48).reshape(6, 8) % 9)
    for seed, name in enumerate("ab"):
        write_envi(input_directory / f"{name}.hdr", generate_raw_counts(seed))
        save_image(input_directory / f"{name}_labels.png", labels)
        np.save(input_directory / f"{name}_labels.npy", np.roll(labels, seed))
    report = add_cubes(home, spectral_project, input_directory)
    assert get_causes(report.problems) == {"b.hdr": CubeFault.CONFLICTING_MAPS}
    assert list(get_labels(home, spectral_project)) == ["a.hdr"]
