from collections import Counter

import pytest

from annotator.datasets.importing import ImportOptions, import_folder
from annotator.rounds.records import list_rounds
from annotator.rounds.snapshot import take_snapshot
from annotator.storage.models import Origin
from tests.support import (
    add_photos,
    get_images,
    judge_proposal,
    list_queue,
    make_square_masker,
    publish_masks,
    write_photos,
)

SMALL_SIZE = (64, 48)

pytestmark = pytest.mark.both_databases


def count_splits(home, project):
    return Counter(image.split for image in get_images(home, project).values())


def test_small_project_trains_on_every_label(home, project):
    add_photos(home, project, range(73), masks=True, size=SMALL_SIZE)
    assert len(take_snapshot(home, project).training) == 73


def test_test_set_is_created_at_150_human_labels_and_frozen(home, project):
    add_photos(home, project, range(149), masks=True, size=SMALL_SIZE)
    assert take_snapshot(home, project).test == []
    add_photos(home, project, [149], masks=True, size=SMALL_SIZE)
    first = take_snapshot(home, project)
    assert count_splits(home, project) == {"pool": 150}
    publish_masks(home, project, make_square_masker(5), first)
    assert count_splits(home, project) == {"pool": 125, "test": 15, "validation": 10}
    add_photos(home, project, range(150, 170), masks=True, size=SMALL_SIZE)
    later = take_snapshot(home, project)
    assert [image.id for image in later.test + later.validation] == [
        image.id for image in first.test + first.validation
    ]


def test_held_out_splits_do_not_share_patients(home, project, input_directory):
    for patient in range(50):
        write_photos(
            input_directory / f"P{patient}", range(4 * patient, 4 * patient + 3), True, SMALL_SIZE
        )
        write_photos(input_directory / f"P{patient}", [4 * patient + 3], False, SMALL_SIZE)
    import_folder(home, project, input_directory, ImportOptions(patient_folders=True))
    snapshot = take_snapshot(home, project)
    training, validation, test = (
        {image.patient for image in images}
        for images in (snapshot.training + snapshot.pool, snapshot.validation, snapshot.test)
    )
    assert (len(training), len(validation), len(test)) == (41, 4, 5)
    assert len(training | validation | test) == 50
    assert snapshot.patients_known


def test_model_masks_are_never_held_out(home, project):
    add_photos(home, project, range(160), masks=True, size=SMALL_SIZE, origin=Origin.MODEL)
    for proposal in list_queue(home, project):
        judge_proposal(home, project, proposal, "accept")
    add_photos(home, project, [0], size=SMALL_SIZE, test=True)
    snapshot = take_snapshot(home, project)
    assert (snapshot.validation, snapshot.test, len(snapshot.training)) == ([], [], 159)


def test_later_leak_flags_only_affected_round(home, project):
    add_photos(home, project, [0, 1], masks=True)
    add_photos(home, project, [2], masks=True, test=True, patient="A")
    publish_masks(home, project, make_square_masker(5))
    assert not list_rounds(home, project)[0].test_leak
    add_photos(home, project, [1], patient="A")
    publish_masks(home, project, make_square_masker(5))
    assert [r.test_leak for r in list_rounds(home, project)] == [True, False]
