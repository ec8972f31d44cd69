"""Shapes that are ignored, cover others, or cannot be read."""

import base64
import json

import numpy as np
import pytest
from PIL import Image

from annotator.datasets.importing import ImportOptions, import_folder
from annotator.datasets.importing.class_map import parse_class_map
from annotator.datasets.importing.diagnostics import DiagnosticCode
from annotator.formats.errors import ShapeFault
from annotator.imaging import image_io
from tests.annotation_files import (
    BOX_CORNERS,
    BOX_MASK,
    create_brush_result,
    create_coco_file,
    create_labelme_file,
)
from tests.diagnostics import get_causes
from tests.support import SHARED_DATA, generate_sample, get_labels, save_image

FAILING_INPUTS = SHARED_DATA.parent / "failing-inputs"
WOUND = {"label": "wound", "shape_type": "rectangle", "points": [[20, 10], [59, 29]]}


@pytest.fixture
def import_file(home, project, input_directory):
    """Import one annotation file for `a.jpg`, and return its label, if any, and the report."""

    def import_file(content, photo_name="a.jpg", **options):
        save_image(input_directory / photo_name, generate_sample(0)[0])
        if isinstance(content, str):
            image = f'<image name="a.jpg" width="128" height="96">{content}</image>'
            (input_directory / "a.xml").write_text(f"<annotations>{image}</annotations>")
        else:
            (input_directory / "a.json").write_text(json.dumps(content))
        report = import_folder(home, project, input_directory, ImportOptions(**options))
        return get_labels(home, project).get(photo_name), report

    return import_file


def create_labelme(*shapes):
    return create_labelme_file([]) | {"shapes": list(shapes)}


def create_skin(points, shape_type="rectangle"):
    return {"label": "skin", "shape_type": shape_type, "points": points}


def create_task(*results):
    return [{"data": {"image": "a.jpg"}, "annotations": [{"result": list(results)}]}]


def create_coco_with_skin(segmentation):
    file = create_coco_file([BOX_CORNERS], segmentation)
    file["categories"].append({"id": 8, "name": "skin"})
    file["annotations"][1]["category_id"] = 8
    return file


def create_box(label, x):
    value = {"x": x, "y": 5, "width": 30, "height": 30, "rectanglelabels": [label]}
    return {"type": "rectanglelabels", "value": value}


CVAT_WOUND = '<box label="wound" xtl="20" ytl="10" xbr="60" ybr="30"/>'


@pytest.mark.parametrize(
    "content",
    [
        create_labelme(WOUND, create_skin([[25, 15], [30, 20]])),
        create_labelme(WOUND, create_skin([[25, 15], [30, 20]], "spline")),
        create_coco_with_skin([[25, 15, 30, 15, 30, 20]]),
        create_coco_with_skin([]),
        create_coco_with_skin({"size": [96, 128], "counts": "0P"}),
        create_task(create_brush_result(BOX_MASK), create_box("skin", 60)),
        create_task(
            create_brush_result(BOX_MASK),
            {"type": "bitmasklabels", "value": {"bitmasklabels": ["skin"]}},
        ),
        CVAT_WOUND + '<mask label="skin" z_order="1"/><polyline label="skin" points="1,1;9,9"/>',
    ],
)
def test_ignored_label_is_left_out(import_file, content):
    mask, report = import_file(content, class_map="skin=ignore")
    assert not report.problems and np.array_equal(mask, BOX_MASK)


def test_ignored_shapes_alone_give_no_label(import_file):
    mask, report = import_file(
        create_labelme(create_skin([[5, 5], [30, 20]])), class_map="skin=ignore"
    )
    assert mask is None and not report.problems


def test_ignored_colour_is_background():
    assert parse_class_map("red=a,blue=ignore", ["a"]) == {
        (0, 0, 0): 0,
        (255, 0, 0): 1,
        (0, 0, 255): 0,
    }


@pytest.mark.parametrize(
    "content",
    [
        create_labelme(WOUND, create_skin([[5, 5], [120, 90]])),
        create_coco_with_skin([]),
        create_coco_with_skin([BOX_CORNERS]),
        CVAT_WOUND + '<box label="skin" z_order="1" xtl="0" ytl="0" xbr="99" ybr="90"/>',
    ],
)
def test_background_shape_never_erases_a_whole_shape(import_file, content):
    mask, report = import_file(content, class_map="skin=background")
    assert not report.problems and np.array_equal(mask, BOX_MASK)


@pytest.mark.parametrize(
    "content",
    [
        create_labelme(WOUND, create_skin([[22, 5], [120, 90]])),
        create_labelme(WOUND, create_skin([[20, 10], [39, 29]]), create_skin([[40, 10], [59, 29]])),
    ],
)
def test_background_shapes_that_erase_most_of_a_shape_are_refused(import_file, content):
    mask, report = import_file(content, class_map="skin=background")
    assert mask is None and len(report.problems) == 1


@pytest.mark.parametrize(
    "content",
    [
        create_labelme(WOUND, WOUND | {"shape_type": "linestrip", "points": [[70, 50], [90, 70]]}),
        create_labelme(WOUND | {"label": "ulcer", "shape_type": "linestrip"}),
        create_labelme(WOUND, WOUND | {"shape_type": "polygon", "points": [[70, 50], [90, 70]]}),
        create_task(create_brush_result(BOX_MASK), create_box("wound", 60)),
        CVAT_WOUND + '<polyline label="wound" points="70,50;90,70;70,70"/>',
    ],
)
def test_unread_shape_of_a_class_refuses_its_file(import_file, content):
    mask, report = import_file(content)
    assert mask is None
    assert [problem.cause.fault for problem in report.problems] == [ShapeFault.NO_AREA]


@pytest.mark.parametrize("shape_type", ["polygon", None])
def test_two_point_polygon_touching_its_class_is_omitted_with_note(import_file, shape_type):
    segment = WOUND | {"shape_type": shape_type, "points": [[55, 25], [64, 33]]}
    mask, report = import_file(create_labelme(WOUND, segment))
    assert not report.problems and np.array_equal(mask, BOX_MASK)
    assert get_causes(report.notes) == {"a.json": DiagnosticCode.SHAPES_ADJUSTED}


def test_box_around_a_painted_region_is_left_out(import_file):
    assert np.array_equal(
        import_file(create_task(create_brush_result(BOX_MASK), create_box("wound", 15)))[0],
        BOX_MASK,
    )


FRACTIONS = [[0.25, 0.25], [0.6, 0.25], [0.6, 0.7]]


@pytest.mark.parametrize(
    "content",
    [
        create_coco_file([np.ravel(FRACTIONS).tolist()]),
        create_labelme(WOUND | {"shape_type": "polygon", "points": FRACTIONS}),
        create_task({"type": "polygonlabels", "value": {"points": FRACTIONS}}),
        '<polygon label="wound" points="0.25,0.25;0.6,0.25;0.6,0.7"/>',
    ],
)
def test_normalised_coordinates_are_refused(import_file, content):
    mask, report = import_file(content)
    assert mask is None and report.problems[0].cause.fault is ShapeFault.NORMALIZED_COORDINATES


@pytest.mark.parametrize(
    ("file_name", "photo_name"),
    [
        ("images\\1/1a2b3c4d-a.jpg", "anna/a.jpg"),
        ("images/0f0f0f0f__1a2b3c4d-left_foot.jpg", "left foot.jpg"),
        ("../../media/upload/12/1a2b3c4d-a.jpg", "a.jpg"),
        ("/data/local-files/?d=photos/a%20b.jpg", "a b.jpg"),
        ("images/1a2b3c4d-a.jpg", "images/1a2b3c4d-a.jpg"),
        ("images/20260110-a.jpg", "images/20260110-a.jpg"),
    ],
)
def test_label_studio_coco_names_find_their_photo(import_file, file_name, photo_name):
    assert np.array_equal(
        import_file(create_coco_file([BOX_CORNERS], names=[file_name]), photo_name)[0], BOX_MASK
    )


def test_dragged_labelme_mask_rounds_its_corner(import_file):
    patch = base64.b64encode(image_io.encode_image(np.ones((20, 40), np.uint8), "PNG")).decode()
    shape = WOUND | {"shape_type": "mask", "points": [[19.6, 10.4], [58.6, 29.4]], "mask": patch}
    assert np.array_equal(import_file(create_labelme(shape))[0], BOX_MASK)


def test_unlisted_cvat_colour_names_the_label_map(home, project, input_directory):
    save_image(input_directory / "JPEGImages/a.jpg", generate_sample(0)[0])
    save_image(
        input_directory / "SegmentationClass/a.png", BOX_MASK[..., None] * np.uint8([0, 200, 0])
    )
    (input_directory / "labelmap.txt").write_text("wound:250,50,83::")
    [problem] = import_folder(home, project, input_directory).problems
    assert problem.cause is DiagnosticCode.COLOUR_NOT_IN_LEGEND
    assert "labelmap.txt" in problem.reason and "--class-map" not in problem.reason


@pytest.mark.skipif(not FAILING_INPUTS.is_dir(), reason="the sample inputs are absent")
@pytest.mark.parametrize(
    ("name", "class_map"),
    [
        ("coco-fractions", None),
        ("coco-ruler-box", "ruler=background"),
        ("label-studio-coco-originals", None),
        ("labelme-skin-drawn-last", "skin=background"),
        ("labelme-skin-drawn-last", "skin=ignore"),
    ],
)
def test_sample_input_gives_expected_mask(home, project, name, class_map):
    directory = FAILING_INPUTS / name
    report = import_folder(home, project, directory / "in", ImportOptions(class_map=class_map))
    if name == "coco-fractions":
        assert len(report.problems) == 1 and not get_labels(home, project)
    else:
        expected = np.asarray(Image.open(directory / "expected/a.png")) > 0
        assert not report.problems and np.array_equal(get_labels(home, project)["a.jpg"], expected)
