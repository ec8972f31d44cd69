"""Imports that take several transactions, and the growth of their work with size."""

import sys
import threading

import cv2
import numpy as np
import pytest

from annotator.datasets.importing import ImportOptions, ImportReport, import_folder, persistence
from annotator.datasets.importing.patient_sources import find_patients
from annotator.datasets.removal import erase_images
from annotator.imaging.image_io import compute_thumbnail, decode_thumbnail
from annotator.imaging.near_duplicates import find_near_duplicates
from annotator.projects.maintenance import check_home
from annotator.projects.repository import create_project
from annotator.projects.splits import group_related_images
from annotator.storage.models import ACTIVE_SPLITS, Split
from tests.support import add_photos, generate_sample, get_images, save_image, write_photos

BY_DIRECTORY = ImportOptions(patient_folders=True)


@pytest.fixture(autouse=True)
def one_photo_per_transaction(monkeypatch):
    monkeypatch.setattr(persistence, "TRANSACTION_SECONDS", 0)
    monkeypatch.setattr(persistence, "COST_PER_STEP", 1)


@pytest.fixture
def input_directory(input_directory):
    write_photos(input_directory / "A", [1, 2], masks=True)
    write_photos(input_directory / "B", [3, 4], masks=True)
    write_photos(input_directory / "test" / "A", [5, 6], masks=True)
    write_photos(input_directory / "test" / "C", [7, 8], masks=True)
    save_image(input_directory / "D" / "copy.jpg", generate_sample(7)[0])
    return input_directory


def add_earlier_photos(home, project):
    add_photos(home, project, [7, 8, 9], patient="C")
    add_photos(home, project, [10], patient="D")


def get_state(home, project):
    images = get_images(home, project).values()
    return {
        image.sha256: (image.patient, image.split, image.label and image.label.mask.sha256)
        for image in images
    }


def run_after_transaction(number, action):
    """Return a progress callback that runs `action` between two transactions."""
    calls = []

    def report_progress(stage, _done, _total):
        if stage == persistence.STAGE:
            calls.append(stage)
            if len(calls) == number:
                action()

    return report_progress


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("transaction_count", [1, 3, 4, 6, 9, 12])
def test_interrupted_import_is_consistent_and_resumes(
    home, project, input_directory, transaction_count
):
    reference = create_project(home, "reference")
    add_earlier_photos(home, project)
    progress = run_after_transaction(transaction_count, interrupt)
    with pytest.raises(KeyboardInterrupt):
        import_folder(home, project, input_directory, BY_DIRECTORY, progress)

    for group in group_related_images(list(get_images(home, project).values())):
        splits = {image.split for image in group}
        assert Split.TEST not in splits or splits.isdisjoint(ACTIVE_SPLITS)
    check = check_home(home)
    assert (check.damage, check.leftovers) == ([], 0)

    import_folder(home, project, input_directory, BY_DIRECTORY)
    add_earlier_photos(home, reference)
    import_folder(home, reference, input_directory, BY_DIRECTORY)
    assert get_state(home, project) == get_state(home, reference)
    assert [split for _, split, _ in get_state(home, project).values()].count(Split.POOL) == 2


@pytest.mark.both_databases
def test_erasure_during_import_is_obeyed(home, project, input_directory):
    progress = run_after_transaction(1, lambda: erase_images(home, project, "A"))
    report = import_folder(home, project, input_directory, BY_DIRECTORY, progress)
    assert {image.patient for image in get_images(home, project).values()} == {"B", "C", "D"}
    assert [patient.name for patient in report.plan.patients if patient.image_count > 1] == list(
        "BC"
    )
    check = check_home(home)
    assert (check.damage, check.leftovers) == ([], 0)


@pytest.mark.both_databases
def test_concurrent_import_waits_and_sees_relatives(home, project, input_directory):
    other_import = threading.Thread(
        target=lambda: add_photos(home, project, [3, 11], patient="B", test=True)
    )
    progress = run_after_transaction(1, other_import.start)
    import_folder(home, project, input_directory, BY_DIRECTORY, progress)
    other_import.join()
    images = get_images(home, project)
    assert (len(images), images["B/p4.png"].split) == (10, Split.WITHHELD)


def generate_backdrop_thumbnails(count, colour=(170, 40, 40)):
    rng = np.random.default_rng(0)
    thumbnails = []
    for _ in range(count):
        pixels = np.full((128, 128, 3), (60, 120, 160), np.uint8)
        cv2.circle(pixels, rng.integers(40, 88, 2).tolist(), int(rng.integers(8, 12)), colour, -1)
        thumbnails.append(compute_thumbnail(pixels))
    return thumbnails


def is_near_copy(content, other_content):
    """The definition, without any index."""
    pixels, other = (
        decode_thumbnail(thumbnail).astype(float) for thumbnail in (content, other_content)
    )
    for variant in (
        np.rot90(flipped, turns) for flipped in (pixels, pixels[::-1]) for turns in range(4)
    ):
        difference = variant - other
        if np.abs(difference).max() <= 28 and np.abs(difference).mean() <= 3:
            contrast = (variant - variant.mean((0, 1))).std()
            if (difference - difference.mean((0, 1))).std() <= 0.25 * contrast:
                return True
    return False


@pytest.mark.parametrize("colour", [(170, 40, 40), (80, 110, 150)])
def test_near_copies_equals_exhaustive_search(colour):
    thumbnails = generate_backdrop_thumbnails(70, colour)
    expected = {
        (later, earlier)
        for later in range(len(thumbnails))
        for earlier in range(later)
        if is_near_copy(thumbnails[later], thumbnails[earlier])
    }
    assert expected
    assert set(find_near_duplicates(thumbnails)) == expected


def count_calls(function):
    """Count function calls, a measure of work that does not depend on the machine's load."""
    calls = []
    sys.setprofile(lambda *_: calls.append(None))
    try:
        function()
    finally:
        sys.setprofile(None)
    return len(calls)


def test_near_copies_on_one_backdrop_grows_linearly():
    thumbnails = generate_backdrop_thumbnails(800)
    small, large = (
        count_calls(
            lambda size=size: list(find_near_duplicates(thumbnails[:size], groups=range(size)))
        )
        for size in (200, 800)
    )
    assert large < 8 * small


def test_table_with_repeated_names_grows_linearly(tmp_path):
    def count_table_calls(size):
        names = [f"visit{index}/IMG_0001.jpg" for index in range(size)]
        rows = [f"{name},P{index}" for index, name in enumerate(names)]
        (tmp_path / "t.csv").write_text("\n".join(["file,patient", *rows]))
        options = ImportOptions(patients=tmp_path / "t.csv")
        return count_calls(lambda: find_patients(names, options, ImportReport()))

    assert count_table_calls(800) < 5 * count_table_calls(200)
