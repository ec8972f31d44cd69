import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

from annotator.datasets.exporting import ExportOptions, export_folder
from annotator.datasets.importing import ImportOptions, import_folder
from annotator.formats.annotation import rasterize_polygon
from annotator.formats.errors import InvalidShapeError, MalformedFileError
from annotator.formats.polygons import trace_exact_polygons
from annotator.projects.repository import create_project
from annotator.storage.models import Origin, Split
from annotator.utils.errors import FileFormatError
from tests.diagnostics import get_causes
from tests.support import (
    add_photos,
    generate_sample,
    get_images,
    get_labels,
    judge_proposal,
    list_queue,
    make_square_masker,
    publish_masks,
    save_image,
)

SQUARE = "0.25 0.25 0.5 0.25 0.5 0.5 0.25 0.5"  # columns 32 to 64, rows 24 to 48


def write_case(root, template, stem, seed, text):
    save_image(root / template.format("images") / f"{stem}.jpg", generate_sample(seed)[0])
    (directory := root / template.format("labels")).mkdir(parents=True, exist_ok=True)
    (directory / f"{stem}.txt").write_text(text, "utf-8", newline="")


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=14)))
def test_exact_polygons_fill_to_same_mask(mask):
    for expected in (mask, ~mask):
        actual = np.zeros_like(mask)
        for points in trace_exact_polygons(expected):
            window, pixels = rasterize_polygon(points, mask.shape[::-1]).clip_to_image(
                mask.shape[::-1]
            )
            actual[window] |= pixels
        assert np.array_equal(actual, expected)


@pytest.mark.parametrize(
    ("template", "names"), [("{{}}/{}", "\n  0: slough\n  1: no"), ("{}/{{}}", " ['slough', 'no']")]
)
def test_classes_are_matched_by_name_in_both_layouts(home, input_directory, template, names):
    project = create_project(home, "tissue", classes=["no", "slough"])
    (input_directory / "data.yaml").write_text(f"names:{names}")
    write_case(input_directory, template.format("train"), "a.1", 0, f"\ufeff0 {SQUARE}\r\n\r\n")
    write_case(input_directory, template.format("test"), "a.1", 1, f"1\t{SQUARE}")
    write_case(input_directory, template.format("valid"), "clear", 2, "")
    report = import_folder(home, project, input_directory / "data.yaml")
    assert (report.photos, report.problems) == (3, [])
    assert "skipped" not in {file.role for file in report.plan.files}
    images = get_images(home, project)
    labels = {images[name].split: mask for name, mask in get_labels(home, project).items()}
    expected = np.zeros((96, 128), np.uint8)
    expected[24:48, 32:64] = 1
    np.testing.assert_equal(labels, {Split.POOL: 2 * expected, Split.TEST: expected})


def test_bad_label_file_is_refused_and_others_are_read(home, project, input_directory):
    (input_directory / "classes.txt").write_text("wound\n")
    cases = {
        "box": ("0 0.5 0.5 0.2 0.2", InvalidShapeError),
        "confidence": (f"0 {SQUARE} 0.9", InvalidShapeError),
        "pixels": ("0 10 10 50 10 50 50", InvalidShapeError),
        "commas": (f"0 {SQUARE.replace('.', ',')}", MalformedFileError),
        "index": (f"1 {SQUARE}", MalformedFileError),
        "good": (f"0 {SQUARE}", None),
    }
    for seed, (stem, (text, _)) in enumerate(cases.items()):
        write_case(input_directory, "{}", stem, seed, text)
    options = ImportOptions(masks=input_directory / "labels")
    report = import_folder(home, project, input_directory / "images", options)
    assert get_causes(report.problems) == {
        f"{stem}.txt": error for stem, (_, error) in cases.items() if error
    }
    assert list(get_labels(home, project)) == ["good.jpg"]


@pytest.mark.parametrize("text", ["names: [wound", "names: [a]\nkpt_shape: [3, 2]", "[" * 5000])
def test_unreadable_class_names_refuse_labels(home, project, input_directory, text):
    (input_directory / "data.yaml").write_text(text)
    write_case(input_directory, "{}", "a", 0, f"0 {SQUARE}")
    report = import_folder(home, project, input_directory)
    assert get_causes(report.problems) == {"labels/a.txt": FileFormatError} and not report.labels


def test_roboflow_augmentations_are_noted_and_can_be_grouped(home, project, input_directory):
    for seed, stem in enumerate(["heel_jpg.rf.0a1b", "heel_jpg.rf.2c3d", "toe_jpg.rf.4e5f"]):
        write_case(input_directory, "train/{}", stem, seed, f"0 {SQUARE}")
    options = ImportOptions(patient_pattern="{patient}.rf.*", accept_patients=True)
    report = import_folder(home, project, input_directory, options)
    assert (report.labels, report.patients) == (3, 2)
    assert sum("augmented" in note.reason for note in report.notes) == 1


@pytest.mark.parametrize("layout", ["yolo", "yolo-roboflow", "nnunet"])
def test_round_trip_restores_masks_origins_and_splits(home, project, tmp_path, layout):
    add_photos(home, project, [0], masks=True, patient="A")
    add_photos(home, project, [1], masks=True, patient="B", test=True)
    add_photos(home, project, [2, 3], patient="C")
    publish_masks(home, project, make_square_masker(20))
    judge_proposal(home, project, list_queue(home, project)[0], "accept")
    export_folder(home, project, tmp_path / "out", ExportOptions(layout))
    other = create_project(home, "other")

    assert not import_folder(home, other, tmp_path / "out").problems

    def describe_labels(target):
        return {
            image.patient: (image.split, image.label.mask.origin, image.label.mask.sha256)
            for image in get_images(home, target).values()
            if image.label
        }

    assert describe_labels(other) == describe_labels(project) and len(get_images(home, other)) == 3
    assert describe_labels(other)["C"][1] == Origin.MODEL
    report = import_folder(home, project, tmp_path / "out")
    assert (report.photos, report.labels, report.problems) == (0, 0, [])
    if layout != "nnunet":
        config = yaml.safe_load((tmp_path / "out/data.yaml").read_text())
        directories = {key: config[key].removeprefix("../") for key in ("train", "val", "test")}
        counts = {key: len([*tmp_path.glob(f"out/{name}/*")]) for key, name in directories.items()}
        assert counts == {"train": 1, "val": 1, "test": 1} and config["names"] == project.classes


@pytest.mark.parametrize(("patients", "expected_count"), [("A", 0), ("ABCD", 2)])
def test_validation_shares_no_patient_with_training(
    home, project, tmp_path, patients, expected_count
):
    for index, patient in enumerate(patients):
        add_photos(home, project, [2 * index, 2 * index + 1], masks=True, patient=patient)

    report = export_folder(home, project, tmp_path / "out", ExportOptions("yolo"))

    config = yaml.safe_load((tmp_path / "out/data.yaml").read_text())
    images = get_images(home, project)
    training, validation = (
        [images[path.name].patient for path in (tmp_path / "out" / config[key]).iterdir()]
        for key in ("train", "val")
    )
    assert len(validation) == expected_count and len(training + validation) == len(images)
    assert set(training).isdisjoint(validation) and len(report.notes) == 1
