"""Public data sets as their makers saved them."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from annotator.datasets.importing import ImportOptions, import_folder
from annotator.datasets.importing.diagnostics import DiagnosticCode
from annotator.formats import coco, cvat
from annotator.formats.annotation import normalize_label, rasterize_shapes
from annotator.formats.json_file import read_json
from annotator.projects.repository import create_project
from annotator.review.project_status import project_status
from tests.support import SHARED_DATA, get_images, get_labels, needs_shared

pytestmark = needs_shared
UNUSUAL_MASKS = SHARED_DATA / "as_saved/odd_masks"


def test_import_moves_fuseg_duplicates_to_test_set(home, project):
    assert import_folder(home, project, SHARED_DATA / "fuseg/pool").problems == []
    report = import_folder(home, project, SHARED_DATA / "fuseg/test", ImportOptions(test=True))
    moved = [note.file[7:12] for note in report.notes if note.cause is DiagnosticCode.MOVED_TO_TEST]
    assert moved == ["t0096", "t0201", "t0256", "t0284", "t0356", "t0485", "t0545"]
    status = project_status(home, project)
    assert (status.test, status.unlabelled, status.labelled + status.withheld) == (199, 0, 786)


@pytest.mark.parametrize(
    ("path", "photos"),
    [("ph2/pool", 160), ("as_saved/ph2_nested", 2), ("as_saved/odd_masks/medetec", 5)],
)
def test_import_reads_data_set_without_options(home, project, path, photos):
    report = import_folder(home, project, SHARED_DATA / path)
    assert (report.photos, report.labels, report.problems) == (photos, photos, [])
    assert len({image.duplicate_group for image in get_images(home, project).values()}) == photos


@pytest.mark.parametrize(("name", "labels"), [("tobygameac", 5), ("injurydetection", 3)])
def test_import_of_inverted_data_set_requires_option(home, project, name, labels):
    assert import_folder(home, project, UNUSUAL_MASKS / name).labels == 0
    assert (
        import_folder(home, project, UNUSUAL_MASKS / name, ImportOptions(invert=True)).labels
        == labels
    )
    assert all(0 < mask.mean() < 0.5 for mask in get_labels(home, project).values())


def test_import_of_black_class_on_blue_requires_class_map(home):
    project = create_project(
        home, "t", classes=["necrosis", "maceration", "granulation", "slough", "bone"]
    )
    assert import_folder(home, project, UNUSUAL_MASKS / "woundtissue").labels == 0
    colours = "blue=background,black=1,white=2,red=3,yellow=4,255,200,124=5"
    report = import_folder(
        home, project, UNUSUAL_MASKS / "woundtissue", ImportOptions(class_map=colours)
    )
    assert (report.photos, report.labels, report.problems) == (0, 6, [])


def test_dfutissue_colour_masks_equal_class_numbers(home, burn_project):
    options = ImportOptions(class_map="red=1,lime=2,blue=3")
    assert (
        import_folder(home, burn_project, SHARED_DATA / "as_saved/colour_masks", options).labels
        == 4
    )
    for name, mask in get_labels(home, burn_project).items():
        (expected_path,) = SHARED_DATA.glob(f"dfutissue/*/masks/{name[-8:]}")
        assert np.array_equal(mask, Image.open(expected_path))


TOOL_FILES = SHARED_DATA / "as_saved"


@pytest.mark.parametrize(
    ("path", "classes", "labels"),
    [
        ("coco/cvat_seaweed", "furcullaria,zostera", 2),
        ("coco/labelme_export", "bus,car", 1),
        ("cvat/segmentation_mask_1.1", "tool", 1),
        ("cvat/images_1.1_seaweed", "furcullaria", 2),
        ("labelme", "rectangle,circle,polygon,octagon,bus,car,track", 3),
        ("labelstudio", "fascicle", 10),
    ],
)
def test_import_reads_real_annotation_files(home, path, classes, labels):
    project = create_project(home, "x", classes=classes.split(","))
    report = import_folder(home, project, TOOL_FILES / path)
    assert (report.photos, report.labels, report.problems) == (labels, labels, [])
    assert all(0 < mask.astype(bool).mean() < 1 for mask in get_labels(home, project).values())


@pytest.mark.parametrize("name", ["panoptic_coco_detection_format", "datumaro_instances_val"])
def test_real_run_lengths_decode_as_in_pycocotools(name):
    reference = COCO(path := TOOL_FILES / f"coco/{name}.json")
    for image_annotation, key in zip(
        coco.read_annotations(read_json(path), path), reference.imgs, strict=True
    ):
        for shape, annotation in zip(
            image_annotation.shapes, reference.imgToAnns[key], strict=True
        ):
            mask = rasterize_shapes(
                replace(image_annotation, shapes=[shape]),
                {normalize_label(shape.label): 1},
                image_annotation.size,
            )
            assert np.array_equal(mask, reference.annToMask(annotation))


def test_read_xml_decodes_real_cvat_masks():
    image_annotation, *empty_annotations = cvat.read_xml(
        TOOL_FILES / "cvat/images_1.1_cells/annotations.xml"
    )
    assert len(image_annotation.shapes) == 9 and not any(
        other.shapes for other in empty_annotations
    )
    assert all(
        shape.rasterize(image_annotation.size).mask.mean() > 0.3
        for shape in image_annotation.shapes
    )
