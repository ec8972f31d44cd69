import shutil
import subprocess

import cv2
import numpy as np
import pytest
from PIL import Image

from annotator.datasets.importing import ImportOptions, import_folder
from annotator.datasets.importing.class_map import match_labels
from annotator.datasets.importing.diagnostics import DiagnosticCode
from annotator.datasets.importing.mask_validation import MaskOrientationError
from annotator.datasets.importing.options import MaskOrientation
from annotator.review.project_status import project_status
from annotator.storage.models import Origin, Split
from annotator.utils.errors import FileFormatError, InvalidValueError
from tests.diagnostics import get_causes
from tests.support import (
    add_photos,
    generate_sample,
    get_images,
    get_labels,
    make_square_masker,
    publish_masks,
    save_image,
    write_photos,
)

PHOTO, MASK = generate_sample(1)


@pytest.mark.parametrize(
    ("photo", "mask", "mask_directory"),
    [
        ("x.jpg", "x.png", None),
        ("x.png", "x_mask.png", None),
        ("x.JPG", "X_Segmentation.PNG", None),
        ("x.bmp", "x_GT.jpg", None),
        ("x.tif", "x_lesion.bmp", None),
        ("x.webp", "mask_x.png", None),
        ("x.jpg", "x.jpg.png", None),
        ("x_image.png", "x_mask.png", None),
        ("x.1 (2).jpg", "x.1 (2).png", None),
        ("images/x.png", "Masks/x.png", None),
        ("a/x_Dermoscopic_Image/x.bmp", "a/x_lesion/x_lesion.bmp", None),
        ("deep/er/x.jpg", "../elsewhere/x.png", "../elsewhere"),
        ("x.jpg", "drawn/x_mask.png", "drawn"),
        ("x.jpg", "x_mask.png", "."),
        ("x.jpg", "../x_mask.png", ".."),
    ],
)
def test_import_pairs_masks_by_common_naming_schemes(
    home, project, input_directory, photo, mask, mask_directory
):
    save_image(input_directory / photo, PHOTO)
    save_image(input_directory / mask, MASK * 255)
    save_image(input_directory / "other.jpg", generate_sample(2)[0])
    report = import_folder(
        home,
        project,
        input_directory,
        ImportOptions(masks=mask_directory and input_directory / mask_directory),
    )
    assert (report.photos, report.labels, report.problems) == (2, 1, [])
    assert np.array_equal(get_labels(home, project)[photo], MASK)


@pytest.mark.skipif(not shutil.which("heif-enc"), reason="heif-enc (libheif) makes the test file")
def test_import_pairs_heic_photo_with_mask(home, project, input_directory, tmp_path):
    source = save_image(tmp_path / "x.png", PHOTO)
    subprocess.run(["heif-enc", "-q", "90", "-o", input_directory / "x.HEIC", source], check=True)
    save_image(input_directory / "x.png", MASK)
    assert import_folder(home, project, input_directory).problems == []
    assert np.array_equal(get_labels(home, project)["x.HEIC"], MASK)


def test_import_detects_mask_with_camera_exif(home, project, input_directory):
    exif = Image.Exif()
    exif[0x010F] = "A camera"
    save_image(input_directory / "x.jpg", PHOTO, exif=exif)
    save_image(input_directory / "x_mask.jpg", MASK * 255, exif=exif)
    assert import_folder(home, project, input_directory).photos == 1
    assert np.array_equal(get_labels(home, project)["x.jpg"], MASK)


def test_import_keeps_photo_named_like_mask(home, project, input_directory):
    for seed, name in enumerate(["heel.jpg", "heel_lesion.jpg", "lesions/arm.jpg", "heel.png"]):
        save_image(input_directory / name, generate_sample(seed)[0])
    report = import_folder(home, project, input_directory)
    assert (report.photos, report.labels, report.problems) == (4, 0, [])


def test_import_pairs_duplicate_names_by_directory(home, project, input_directory):
    for seed, patient in enumerate(["anna", "ben", "cleo"]):
        save_image(input_directory / "photos" / patient / "IMG_1.jpg", generate_sample(seed)[0])
        if seed:
            save_image(input_directory / "masks" / patient / "img_1.png", generate_sample(seed)[1])
    assert import_folder(home, project, input_directory).problems == []
    labels = get_labels(home, project)
    assert list(labels) == ["photos/ben/IMG_1.jpg", "photos/cleo/IMG_1.jpg"]
    assert np.array_equal(labels["photos/cleo/IMG_1.jpg"], generate_sample(2)[1])
    assert len({image.stem.lower() for image in get_images(home, project).values()}) == 3


def test_import_refuses_mask_with_ambiguous_photo(home, project, input_directory):
    for seed, name in enumerate(["anna/1.jpg", "ben/1.jpg", "anna/2.jpg"]):
        save_image(input_directory / name, generate_sample(seed)[0])
    save_image(input_directory / "masks/1.png", MASK)
    save_image(input_directory / "masks/ben/2.png", MASK)
    report = import_folder(home, project, input_directory)
    assert report.labels == 0
    assert [problem.file for problem in report.problems] == ["masks/1.png", "masks/ben/2.png"]


def test_import_reports_invalid_files_and_imports_the_rest(home, project, input_directory):
    write_photos(input_directory, [1, 2], masks=True)
    save_image(input_directory / "p2_mask.png", MASK[:-2])
    save_image(input_directory / "typo_mask.png", MASK)
    (input_directory / "empty.jpg").touch()
    (input_directory / "text.png").write_text("hello")
    (input_directory / "cut.jpg").write_bytes(
        save_image(input_directory / "cut.jpg", PHOTO).read_bytes()[:1500]
    )
    for name in ("._p1.png", "Thumbs.db", "notes.txt"):
        (input_directory / name).write_text("x")
    report = import_folder(home, project, input_directory)
    causes = {problem.file: problem.cause for problem in report.problems}
    assert list(causes) == ["cut.jpg", "empty.jpg", "p2_mask.png", "text.png", "typo_mask.png"]
    for name, keyword in {"cut.jpg": "damaged", "empty.jpg": "empty", "text.png": "JPEG"}.items():
        assert isinstance(causes[name], FileFormatError) and keyword in causes[name].reason
    size_error = causes["p2_mask.png"]
    assert (size_error.actual_size, size_error.expected_size) == ((128, 94), (128, 96))
    assert causes["typo_mask.png"] is DiagnosticCode.ORPHAN_MASK
    assert (report.photos, report.labels) == (2, 1)


def test_repeated_import_adds_nothing(home, project, input_directory):
    write_photos(input_directory / "a", [1, 2], masks=True)
    write_photos(input_directory, [3])
    shutil.copy(input_directory / "a/p1.png", input_directory / "a/same.png")
    save_image(input_directory / "a/same_mask.png", np.roll(MASK, 2))
    first_report = import_folder(home, project, input_directory)
    assert (first_report.photos, first_report.labels) == (3, 2)
    for path in (input_directory, input_directory / "a", input_directory.parent):
        second_report = import_folder(home, project, path)
        assert (
            second_report.photos,
            second_report.labels,
            second_report.notes,
            second_report.problems,
        ) == (0, 0, [], [])
    assert np.array_equal(get_labels(home, project)["a/p1.png"], MASK)


def test_import_replaces_test_mask_only_before_first_round(home, project, input_directory):
    add_photos(home, project, [2], masks=True)
    write_photos(input_directory, [1])
    for shift in range(3):
        if shift == 2:
            publish_masks(home, project, make_square_masker(5))
        save_image(input_directory / "p1_mask.png", np.roll(MASK, shift))
        report = import_folder(home, project, input_directory, ImportOptions(test=True))
    assert report.notes[0].cause is DiagnosticCode.TEST_SET_FROZEN
    assert np.array_equal(get_labels(home, project)["p1.png"], np.roll(MASK, 1))


def test_import_restores_earlier_mask(home, project, input_directory):
    write_photos(input_directory, [1])
    for mask in (MASK, np.roll(MASK, 3), MASK):
        save_image(input_directory / "p1_mask.png", mask)
        assert import_folder(home, project, input_directory).labels == 1
    assert np.array_equal(get_labels(home, project)["p1.png"], MASK)


NEAR_COPY_TRANSFORMS = {
    "resized": lambda pixels: cv2.resize(pixels, (200, 150), interpolation=cv2.INTER_AREA),
    "enlarged": lambda pixels: cv2.resize(pixels, (1000, 750)),
    "recompressed": lambda pixels: pixels,
    "turned": np.rot90,
    "mirrored": np.fliplr,
}


@pytest.mark.parametrize("test_first", [True, False])
@pytest.mark.parametrize("kind", NEAR_COPY_TRANSFORMS)
def test_import_withholds_near_copy_of_test_photo(home, project, input_directory, kind, test_first):
    original = generate_sample(5, (640, 480))[0]
    save_image(input_directory / "test/t.png", original)
    save_image(
        write_photos(input_directory / "pool", range(6, 12)) / "copy.jpg",
        NEAR_COPY_TRANSFORMS[kind](original),
        quality=40,
    )
    for part in ("test", "pool")[:: 1 if test_first else -1]:
        import_folder(home, project, input_directory / part, ImportOptions(test=part == "test"))
    splits = {name: image.split for name, image in get_images(home, project).items()}
    assert (splits.pop("t.png"), splits.pop("copy.jpg")) == (Split.TEST, Split.WITHHELD)
    assert set(splits.values()) == {Split.POOL}


@pytest.mark.parametrize("test_first", [True, False])
def test_import_of_identical_files_keeps_test_photo_and_mask(
    home, project, input_directory, test_first
):
    for part, mask in (("test", MASK), ("pool", np.roll(MASK, 4))):
        save_image(input_directory / part / f"{part}.png", PHOTO)
        save_image(input_directory / part / f"{part}_mask.png", mask)
    for part in 2 * ("test", "pool")[:: 1 if test_first else -1]:
        import_folder(home, project, input_directory / part, ImportOptions(test=part == "test"))
    assert {name: image.split for name, image in get_images(home, project).items()} == {
        "test.png": Split.TEST
    }
    assert np.array_equal(get_labels(home, project)["test.png"], MASK)


def test_import_refuses_inverted_masks_without_invert_option(home, project, input_directory):
    for seed in range(4):
        save_image(input_directory / f"{seed}.jpg", generate_sample(seed)[0])
        save_image(
            input_directory / f"{seed}_GT.png", 255 - 255 * generate_sample(seed)[1] * (seed > 0)
        )
    report = import_folder(home, project, input_directory)
    assert report.labels == 0
    assert [problem.cause for problem in report.problems] == [DiagnosticCode.INVERTED_MASK] * 4
    assert import_folder(home, project, input_directory, ImportOptions(invert=True)).labels == 4
    assert np.array_equal(get_labels(home, project)["1.jpg"], MASK)


def test_import_of_black_on_blue_mask_requires_class_map(home, project, input_directory):
    save_image(input_directory / "x.jpg", PHOTO)
    save_image(input_directory / "x.png", np.uint8([(0, 0, 255), (0, 0, 0)])[MASK])
    assert import_folder(home, project, input_directory).labels == 0
    import_folder(
        home, project, input_directory, ImportOptions(class_map="blue=background,black=wound")
    )
    assert np.array_equal(get_labels(home, project)["x.jpg"], MASK)


def test_import_accepts_mask_that_fills_the_photo(home, project, input_directory):
    mask = cv2.circle(np.zeros_like(MASK), (64, 48), 74, 1, -1)
    save_image(input_directory / "x.png", PHOTO * mask[..., None])
    save_image(input_directory / "x_lesion.png", mask * 255)
    assert mask.mean() > 0.97
    assert import_folder(home, project, input_directory).labels == 1


def save_rotated(path, upright, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    save_image(path, np.rot90(upright, {6: 1, 3: 2}[orientation]), exif=exif, quality=95)


@pytest.mark.parametrize(("orientation", "mask_turns"), [(6, 0), (6, 1), (3, 0), (3, 2)])
def test_import_infers_mask_orientation(home, project, input_directory, orientation, mask_turns):
    photo, mask = (np.roll(part, 25, axis=1) for part in (PHOTO, MASK))
    save_rotated(input_directory / "x.jpg", photo, orientation)
    save_image(input_directory / "x.png", np.rot90(mask, mask_turns))
    assert import_folder(home, project, input_directory).problems == []
    assert np.array_equal(get_labels(home, project)["x.jpg"], mask)


def test_import_of_ambiguous_orientation_requires_option(home, project, input_directory):
    save_rotated(
        input_directory / "x.jpg",
        np.random.default_rng(0).integers(90, 160, PHOTO.shape, np.uint8),
        3,
    )
    save_image(input_directory / "x.png", MASK)
    assert get_causes(import_folder(home, project, input_directory).problems) == {
        "x.png": MaskOrientationError
    }
    import_folder(
        home, project, input_directory, ImportOptions(mask_orientation=MaskOrientation.STORED)
    )
    assert np.array_equal(get_labels(home, project)["x.jpg"], np.rot90(MASK, 2))


def test_import_refuses_model_masks_as_test_set(home, project):
    with pytest.raises(InvalidValueError) as error:
        add_photos(home, project, [1], masks=True, test=True, origin=Origin.MODEL)
    assert error.value.parameter == "origin"
    assert project_status(home, project).images == 0


def test_import_finds_no_near_copies_among_noise_images(home, project, input_directory):
    for seed in range(3):
        save_image(
            input_directory / f"{seed}.bmp",
            np.random.default_rng(seed).integers(0, 255, (900, 900, 3), np.uint8),
        )
    assert import_folder(home, project, input_directory).notes == []


@pytest.mark.parametrize("path", ["photos", "photos/anna"])
def test_import_refuses_mask_in_other_patients_directory(home, project, input_directory, path):
    for seed in (1, 2):
        save_image(input_directory / f"photos/anna/{seed}.jpg", generate_sample(seed)[0])
    save_image(input_directory / "masks/anna/2.png", generate_sample(2)[1])
    save_image(input_directory / "masks/bob/1.png", generate_sample(3)[1])
    report = import_folder(
        home, project, input_directory / path, ImportOptions(masks=input_directory / "masks")
    )
    assert (report.labels, [problem.file for problem in report.problems]) == (1, ["bob/1.png"])


def test_import_treats_illustrations_as_photos(home, project, input_directory):
    for seed, name in enumerate(["lesion_0", "lesion_1"], 1):
        save_image(
            input_directory / f"{name}.png",
            np.uint8([(220, 170, 140), (170, 40, 40)])[generate_sample(seed)[1]],
        )
    save_image(input_directory / "lesion_0_mask.png", MASK * 255)
    report = import_folder(home, project, input_directory)
    assert (report.photos, report.labels, report.problems) == (2, 1, [])


def test_repeated_import_marks_label_as_model_output(home, project):
    for origin in (Origin.IMPORTED, Origin.MODEL, Origin.IMPORTED):
        add_photos(home, project, [1], masks=True, origin=origin)
    assert get_images(home, project)["p1.png"].label.mask.origin == Origin.MODEL


def test_import_of_inconsistent_palettes_requires_class_map(home, burn_project, input_directory):
    for seed, colour in [(1, (0, 255, 0)), (2, (255, 0, 0))]:
        mask = Image.fromarray(generate_sample(seed)[1])
        mask.putpalette([0, 0, 0, *colour])
        save_image(write_photos(input_directory, [seed]) / f"p{seed}_mask.png", mask)
    assert len(import_folder(home, burn_project, input_directory).problems) == 2
    import_folder(home, burn_project, input_directory, ImportOptions(class_map="red=1,lime=3"))
    assert [mask.max() for mask in get_labels(home, burn_project).values()] == [3, 1]


def test_import_notes_duplicates_and_videos(home, project, input_directory):
    for name in ("IMG_1.JPG", "IMG_1 (1).JPG"):
        save_image(input_directory / name, generate_sample(1)[0])
    (input_directory / "IMG_2.MOV").write_bytes(b"video")
    report = import_folder(home, project, input_directory)
    assert list(get_images(home, project)) == ["IMG_1.JPG"]
    assert get_causes(report.notes) == {
        "IMG_1 (1).JPG": DiagnosticCode.DUPLICATE,
        "IMG_2.MOV": DiagnosticCode.UNSUPPORTED_FORMAT,
    }


def test_match_labels_accepts_spelling_variants_and_unique_prefix():
    classes = ["superficial partial thickness", "deep partial thickness", "full thickness"]
    class_ids = match_labels(["Full-Thickness", "dpt"], "dpt=deep partial", classes)
    assert (class_ids["full thickness"], class_ids["dpt"]) == (3, 2)
    with pytest.raises(InvalidValueError) as error:
        match_labels(["dpt"], "dpt=deep", ["deep dermal", "deep fat"])
    assert error.value.parameter == "class_map"
