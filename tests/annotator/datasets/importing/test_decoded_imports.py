"""What the decoders refuse or note reaches an import's report, on generated and real files."""

import json

import cv2
import numpy as np
import pytest

from annotator.datasets.exporting import export_folder
from annotator.datasets.importing import ImportOptions, import_folder
from annotator.datasets.importing.image_layout import BitDepthError, MultipleFramesError
from annotator.datasets.importing.mask_decoding import read_mask
from annotator.datasets.importing.mask_validation import LabelTooSmallError, check_label_area
from annotator.formats.tabular import TableEncodingError, TooManyCellsError
from annotator.imaging import image_io
from annotator.imaging.masks import load_mask
from annotator.projects.repository import create_project
from annotator.review.queue import select_proposals
from tests.diagnostics import get_causes
from tests.image_files import encode_png, encode_tiff
from tests.support import (
    SHARED_DATA,
    generate_sample,
    get_images,
    get_labels,
    needs_shared,
    save_image,
)

SAMPLES = SHARED_DATA.parent / "failing-inputs"
PHOTO, WOUND = generate_sample(1)


def get_names(diagnostics):
    return sorted(diagnostic.file for diagnostic in diagnostics)


def test_refused_photos_do_not_stop_the_others(home, project, input_directory):
    (input_directory / "pages.tif").write_bytes(
        encode_tiff((PHOTO, {}), (generate_sample(2)[0], {}))
    )
    (input_directory / "twelve.png").write_bytes(encode_png(PHOTO.astype(np.uint16) << 4))
    (input_directory / "sixteen.png").write_bytes(encode_png(PHOTO.astype(np.uint16) << 8))
    report = import_folder(home, project, input_directory)
    assert list(get_images(home, project)) == ["sixteen.png"]
    assert get_causes(report.problems) == {
        "pages.tif": MultipleFramesError,
        "twelve.png": BitDepthError,
    }
    assert "sixteen.png" in get_names(report.notes)


@pytest.mark.parametrize("invert", [None, True])
def test_deepskin_mask_becomes_a_proposal_of_its_wound(home, project, input_directory, invert):
    classes = np.where(WOUND > 0, 2, np.indices(WOUND.shape)[0] > 20)
    save_image(input_directory / "x.png", PHOTO)
    save_image(
        input_directory / "x_deepskin_mask.png",
        np.uint8([(0, 0, 255), (0, 255, 0), (255, 0, 0)])[classes],
    )
    assert not import_folder(home, project, input_directory, ImportOptions(invert=invert)).problems
    assert not get_labels(home, project)
    with home.read() as session:
        [proposal] = session.scalars(select_proposals(project))
        assert np.array_equal(load_mask(home, proposal.mask.sha256), WOUND > 0)


def test_tiny_labels_are_refused_from_files_and_shapes(home, project, input_directory):
    for seed, pixel_count in enumerate([0, 1, 5]):
        save_image(input_directory / f"{pixel_count}.png", generate_sample(seed)[0])
        mask = np.zeros_like(WOUND)
        mask[50, 50 : 50 + pixel_count] = 255
        save_image(input_directory / f"{pixel_count}_mask.png", mask)
    assert get_causes(import_folder(home, project, input_directory).problems) == {
        "1_mask.png": LabelTooSmallError
    }

    save_image(
        (annotation_directory := input_directory.with_name("drawn")) / "a.png",
        generate_sample(4)[0],
    )
    shape = {"label": "wound", "points": [[0.2, 0.2], [0.4, 0.2], [0.4, 0.45]]}
    annotation = {"imagePath": "a.png", "imageWidth": 128, "imageHeight": 96, "shapes": [shape]}
    (annotation_directory / "a.json").write_text(json.dumps(annotation))
    assert len(import_folder(home, project, annotation_directory).problems) == 1
    areas = {name: mask.sum() for name, mask in get_labels(home, project).items()}
    assert areas == {"0.png": 0, "5.png": 5}


@needs_shared
def test_smallest_real_wounds_are_accepted():
    masks = [read_mask(path.read_bytes(), 1) for path in SHARED_DATA.glob("fuseg/*/masks/*")]
    for mask in masks:
        check_label_area(mask)
    assert sorted({np.count_nonzero(mask) for mask in masks})[:2] == [0, 20]


def export_photos(home, project, output_directory):
    export_folder(home, project, output_directory)
    paths = sorted(output_directory.glob("deepskin_images/*"))
    return [image_io.decode_image(path.read_bytes())[0] for path in paths]


@needs_shared
@pytest.mark.parametrize(("name", "tolerance"), [("dicom-colours", 4), ("dicom-lossless-jpeg", 0)])
def test_sample_dicom_exports_expected_pixels(home, project, tmp_path, name, tolerance):
    import_folder(home, project, SAMPLES / name / "in")
    [actual] = export_photos(home, project, tmp_path / "out")
    [expected] = (
        image_io.decode_image(path.read_bytes())[0] for path in SAMPLES.glob(f"{name}/expected/*")
    )
    assert cv2.absdiff(actual, expected).mean() <= tolerance


@needs_shared
def test_sample_transparent_pixels_are_exported_black(home, project, tmp_path):
    directory = SAMPLES / "transparent-pixels/in"
    import_folder(home, project, directory)
    is_transparent = cv2.imread(str(directory / "erased.png"), cv2.IMREAD_UNCHANGED)[..., 3] == 0
    photos = export_photos(home, project, tmp_path / "out")
    assert [photo[is_transparent].max() for photo in photos] == [0, 0]


@needs_shared
@pytest.mark.parametrize(
    ("name", "class_map", "problem_count"),
    [
        ("ilastik-one-based", None, 1),
        ("ilastik-one-based", "1=background,2=1,3=2", 0),
        ("qupath-white-palette", None, 0),
        ("qupath-multichannel-tiff", None, 1),
        ("twelve-bit-photos", None, 2),
    ],
)
def test_sample_is_read_or_refused(home, name, class_map, problem_count):
    project = create_project(home, "p", classes=["superficial", "partial", "full"])
    report = import_folder(home, project, SAMPLES / name / "in", ImportOptions(class_map=class_map))
    labels = list(get_labels(home, project).values())
    assert len(report.problems) == problem_count
    expected = [] if problem_count else [cv2.imread(str(SAMPLES / name / "expected/a.png"), 0)]
    assert np.array_equal(labels, expected)


@needs_shared
@pytest.mark.parametrize(
    ("pattern", "error_class"),
    [("legacy-csv/in/*.csv", TableEncodingError), ("ods-stray-cell/in/*.ods", TooManyCellsError)],
)
def test_sample_tables_are_refused(home, project, pattern, error_class):
    paths = list(SAMPLES.glob(pattern))
    assert paths
    for path in paths:
        with pytest.raises(error_class):
            import_folder(home, project, path.parent / "photos", ImportOptions(patients=path))
    assert not get_images(home, project)
