import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image as Picture
from pycocotools import mask as pycoco

from annotator.datasets.importing import import_folder
from annotator.datasets.importing.diagnostics import DiagnosticCode
from annotator.formats.annotation import (
    ImageAnnotation,
    Shape,
    rasterize_polygon,
    rasterize_shapes,
)
from annotator.formats.errors import ShapeFault
from annotator.projects.repository import create_project
from tests.annotation_files import (
    BOX_CORNERS,
    BOX_MASK,
    BOX_RLE_COUNTS,
    create_coco_file,
    import_labels,
    write_json,
)
from tests.diagnostics import get_causes
from tests.support import (
    generate_sample,
    get_labels,
    save_image,
)


@pytest.mark.parametrize(
    "segmentation",
    [
        [BOX_CORNERS],
        BOX_CORNERS,
        {"size": [96, 128], "counts": BOX_RLE_COUNTS},
        {
            "size": [96, 128],
            "counts": pycoco.encode(np.asfortranarray(BOX_MASK))["counts"].decode(),
        },
    ],
)
def test_import_reads_each_segmentation_encoding(
    home, project, input_directory, photo, tmp_path, segmentation
):
    file = write_json(
        tmp_path / "x.json", create_coco_file(segmentation, names=["C:\\data\\a.jpg"])
    )
    assert (import_labels(home, project, input_directory, masks=file)[0]["a.jpg"] == BOX_MASK).all()


@given(
    st.lists(st.integers(-2000, 14000), min_size=6, max_size=16).filter(
        lambda number: len(number) % 2 == 0
    )
)
def test_polygons_are_filled_as_pycocotools_fills_them(steps):
    coordinates = [number / 128 for number in steps]
    annotation = ImageAnnotation(
        "a", None, [Shape("x", lambda size: rasterize_polygon(coordinates, size))]
    )
    expected = pycoco.decode(pycoco.frPyObjects([coordinates], 96, 100))[..., 0]
    assert np.count_nonzero(rasterize_shapes(annotation, {"x": 1}, (100, 96)) != expected) <= 2


@pytest.mark.parametrize(
    ("file", "expected_fields"),
    [
        (create_coco_file(BOX_RLE_COUNTS), {"fault": ShapeFault.RLE_AS_POLYGON}),
        (create_coco_file([BOX_RLE_COUNTS]), {"fault": ShapeFault.RLE_AS_POLYGON}),
        (create_coco_file([]), {"fault": ShapeFault.BOX_ONLY}),
        (
            create_coco_file({"size": [96, 128], "counts": BOX_RLE_COUNTS[:-1]}),
            {"fault": ShapeFault.RLE_SIZE},
        ),
        (create_coco_file({"size": [96, 128], "counts": "0P"}), {"fault": ShapeFault.CORRUPT_RLE}),
        (create_coco_file([[0, 0, 1e12, 0, 5, 5]]), {"fault": ShapeFault.OUT_OF_BOUNDS}),
        (
            create_coco_file([BOX_CORNERS], size=(126, 96)),
            {"actual_size": (126, 96), "expected_size": (128, 96)},
        ),
        (create_coco_file([BOX_CORNERS], size=(10**9, 10**9)), {"actual_size": (10**9, 10**9)}),
    ],
)
def test_unreadable_annotations_are_reported(
    home, project, input_directory, photo, file, expected_fields
):
    write_json(input_directory / "x.json", file)
    labels, [problem] = import_labels(home, project, input_directory)
    assert not labels and problem.file == "x.json (a.jpg)"
    assert {name: getattr(problem.cause, name) for name in expected_fields} == expected_fields


def test_annotation_without_photo_is_a_problem(home, project, input_directory, photo):
    write_json(input_directory / "x.json", create_coco_file([BOX_CORNERS], names=["b.jpg"]))
    labels, problems = import_labels(home, project, input_directory)
    assert not labels and get_causes(problems) == {"x.json (b.jpg)": DiagnosticCode.ORPHAN_MASK}


def test_photo_without_shapes_gets_no_empty_label(home, project, input_directory, photo):
    write_json(input_directory / "x.json", create_coco_file())
    assert (
        import_folder(home, project, input_directory).notes[0].cause
        is DiagnosticCode.EMPTY_ANNOTATION
    )
    assert not get_labels(home, project)
    assert not import_labels(home, project, input_directory, keep_empty=True)[0]["a.jpg"].any()


def test_duplicate_names_match_by_directory_and_small_regions_are_on_top(home, input_directory):
    project = create_project(home, "two", classes=["wound", "slough"])
    save_image(input_directory / "anna/1.jpg", generate_sample(0)[0])
    save_image(input_directory / "ben/1.jpg", generate_sample(1)[0])
    file = create_coco_file(
        [[25, 15, 30, 15, 30, 20, 25, 20]], [BOX_CORNERS], names=["ben/1.jpg", "anna/1.jpg"]
    )
    file["categories"].append({"id": 8, "name": "slough"})
    file["annotations"][0]["category_id"] = 8
    write_json(input_directory / "annotations/all.json", file)
    labels, _ = import_labels(home, project, input_directory)
    assert list(labels) == ["ben/1.jpg"]
    assert np.bincount(labels["ben/1.jpg"].ravel())[1:].tolist() == [775, 25]


def test_import_rotates_annotation_made_before_exif_rotation(home, project, input_directory):
    exif = Picture.Exif()
    exif[0x0112] = 6
    save_image(input_directory / "a.jpg", generate_sample(0)[0], exif=exif)
    write_json(input_directory / "x.json", create_coco_file([BOX_CORNERS]))
    assert np.array_equal(
        import_labels(home, project, input_directory)[0]["a.jpg"], np.rot90(BOX_MASK, -1)
    )


def test_filename_selects_split_directory_of_duplicate_name(home, project, input_directory):
    for seed, split in enumerate(["train2017", "val2017"]):
        save_image(input_directory / split / "a.jpg", generate_sample(seed)[0])
    write_json(
        input_directory / "annotations/instances_val2017.json", create_coco_file([BOX_CORNERS])
    )
    assert list(import_labels(home, project, input_directory)[0]) == ["val2017/a.jpg"]


def test_decomposed_unicode_names_match(home, input_directory):
    project = create_project(home, "two", classes=["úlcera", "piel"])
    save_image(input_directory / "müller.jpg", generate_sample(0)[0])
    file = create_coco_file([BOX_CORNERS], names=["mu\u0308ller.jpg"])
    file["categories"][0]["name"] = "U\u0301lcera"
    write_json(input_directory / "x.json", file)
    assert (import_labels(home, project, input_directory)[0]["müller.jpg"] == BOX_MASK).all()
