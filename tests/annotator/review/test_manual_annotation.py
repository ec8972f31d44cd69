import json

import pytest

from annotator.review.manual_annotation import (
    SEED_IMAGE_COUNT,
    enqueue_seed_images,
    enqueue_test_images,
)
from annotator.review.project_status import project_status
from annotator.review.submission import FrozenMaskError
from annotator.review.verdicts import EmptyMaskError
from annotator.rounds.pipeline import acquire_round_lock
from annotator.rounds.snapshot import take_snapshot
from annotator.utils.errors import InvalidValueError
from tests.support import (
    add_photos,
    get_images,
    judge_proposal,
    list_queue,
    make_square_masker,
    publish_masks,
    run_command,
)


def test_round_next_without_masks_offers_one_photo_of_each_patient(home, project):
    for patient in range(21):  # five are reserved for a test set
        add_photos(home, project, [2 * patient, 2 * patient + 1], patient=f"n{patient}")
    for _ in range(2):
        result = json.loads(run_command("round", "next", "--home", home.directory, "--json").stdout)
        assert result["to_box"] == project_status(home, project).pending == SEED_IMAGE_COUNT
    assert (
        len({proposal.image.patient for proposal in list_queue(home, project)}) == SEED_IMAGE_COUNT
    )


def test_blank_proposal_requires_explicit_empty_label(home, project):
    add_photos(home, project, [1, 2], patient="one")
    assert enqueue_seed_images(home, project) == 2
    blank_proposal = list_queue(home, project)[0]
    with pytest.raises(EmptyMaskError):
        judge_proposal(home, project, blank_proposal, "accept")
    judge_proposal(home, project, blank_proposal, "accept", nothing_here=True)
    mask = get_images(home, project)[blank_proposal.image.name].label.mask
    assert (mask.origin, mask.tools) == ("drawn", ["nothing here"])


def test_enqueue_test_images_samples_unexposed_patients(home, project):
    add_photos(home, project, [0], masks=True, patient="n0")
    for patient in range(4):
        add_photos(home, project, [10 + patient, 20 + patient], patient=f"n{patient}")
    publish_masks(home, project, make_square_masker(10))
    stale_proposals = {p.image.name: p for p in list_queue(home, project)}
    judge_proposal(home, project, stale_proposals["p11.png"], "skip")
    with pytest.raises(InvalidValueError) as error:
        enqueue_test_images(home, project, 5)  # more than half of the 9 photos
    assert error.value.parameter == "test_size"
    assert enqueue_test_images(home, project, 4) == enqueue_test_images(home, project, 2) == 4

    judge_proposal(
        home, project, stale_proposals["p12.png"], "accept"
    )  # from a page that was offline
    publish_masks(home, project, make_square_masker(20))
    test_proposals = [p for p in list_queue(home, project) if p.image.split == "test"]
    assert {(p.image.patient, p.mask.origin) for p in test_proposals} == {
        ("n2", "blank"),
        ("n3", "blank"),
    }
    assert [p.id for p in test_proposals] == [p.id for p in list_queue(home, project)[:4]]

    key = judge_proposal(home, project, test_proposals[0], "accept", nothing_here=True)
    assert [image.id for image in take_snapshot(home, project).test] == [test_proposals[0].image_id]
    publish_masks(home, project, make_square_masker(20))
    with pytest.raises(FrozenMaskError):
        judge_proposal(home, project, test_proposals[0], "undo", key)


def test_seed_images_are_not_latest_visits(home, project):
    for patient in range(SEED_IMAGE_COUNT):
        add_photos(home, project, range(3 * patient, 3 * patient + 3), patient=f"n{patient}")
    enqueue_seed_images(home, project)
    assert len({proposal.image.id % 3 for proposal in list_queue(home, project)}) == 3


def test_status_reports_test_set_advice_and_running_round(home, project):
    add_photos(home, project, range(50))
    assert "make a test set" in project_status(home, project).advice
    enqueue_test_images(home, project, 10)
    assert "make a test set" not in project_status(home, project).advice
    with acquire_round_lock(home, project):
        assert "A round is running" in run_command("status", "--home", home.directory).stdout
