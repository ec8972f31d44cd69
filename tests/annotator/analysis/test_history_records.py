"""The records of labels, proposals and verdicts, and the arrays that their ids lead to."""

import numpy as np
import pytest

import annotator
from annotator.datasets.removal.regions import add_redaction
from annotator.review.manual_annotation import enqueue_test_images
from annotator.utils.errors import ConflictError, InvalidValueError, NotFoundError
from tests.fake_learner import register_fake_learner
from tests.support import (
    add_photos,
    generate_sample,
    judge_proposal,
    list_queue,
    make_square_masker,
    publish_masks,
)


@pytest.mark.both_databases
def test_records_follow_verdicts_and_omit_test_photos_by_default(home, project):
    add_photos(home, project, [0], masks=True, patient="P0")
    add_photos(home, project, [1], masks=True, test=True)
    add_photos(home, project, [2, 3])
    publish_masks(home, project, make_square_masker(20))
    first, second = list_queue(home, project)
    judge_proposal(home, project, first, "accept", by="ann")
    judge_proposal(home, project, second, "undo", judge_proposal(home, project, second, "reject"))

    labels = annotator.list_labels(home, project)
    assert [(label.photo, label.status, label.readers, label.round) for label in labels] == [
        ("p0.png", "person", ["owner"], None),
        ("p2.png", "accepted", ["ann"], 1),
    ]
    assert [label.photo for label in annotator.list_labels(home, project, ["test"])] == ["p1.png"]
    verdicts = annotator.list_verdicts(home, project)
    assert [(v.photo, v.reader, v.decision, v.is_active) for v in verdicts] == [
        ("p2.png", "ann", "accept", True),
        ("p3.png", "owner", "reject", False),
        ("p3.png", "owner", "undo", False),
    ]
    proposals = annotator.list_proposals(home, project)
    assert [(p.state, p.round, p.has_probabilities) for p in proposals] == [
        ("accepted", 1, True),
        ("open", 1, True),
    ]
    assert np.array_equal(
        annotator.read_mask(home, project, labels[0].mask_id), generate_sample(0)[1]
    )
    probabilities = annotator.read_probabilities(home, project, proposals[0].id)
    mask = annotator.read_mask(home, project, verdicts[0].mask_id)
    assert mask.sum() == 400 and np.array_equal(probabilities.argmax(0), mask)
    for splits in ("test", ["training"]):
        with pytest.raises(InvalidValueError):
            annotator.list_labels(home, project, splits)


def test_arrays_of_other_project_are_not_found(home, project, burn_project):
    add_photos(home, project, [0], masks=True)
    add_photos(home, project, [1])
    publish_masks(home, project, make_square_masker(20))
    for read_array in (annotator.read_photo, annotator.read_mask, annotator.read_probabilities):
        assert read_array(home, project, 1).size
        with pytest.raises(NotFoundError):
            read_array(home, burn_project, 1)


def test_model_output_is_hidden_once_its_photo_joins_test_set(home, project):
    add_photos(home, project, [0], masks=True)
    add_photos(home, project, [1])
    publish_masks(home, project, make_square_masker(20))
    [proposal] = annotator.list_proposals(home, project)
    enqueue_test_images(home, project, 1)
    assert [p.origin for p in annotator.list_proposals(home, project, ["test"])] == ["blank"]
    with pytest.raises(ConflictError):
        annotator.read_mask(home, project, proposal.mask_id)
    with pytest.raises(ConflictError):
        annotator.read_probabilities(home, project, proposal.id)


def test_read_photo_blacks_out_redaction_that_outlives_its_project(home, project, burn_project):
    for each_project in (project, burn_project):
        add_photos(home, each_project, [0])
    add_redaction(home, burn_project, "p0.png", (0, 0, 20, 10), "face")
    annotator.delete_project(home, burn_project, confirm=True)
    expected = generate_sample(0)[0].copy()
    expected[:10, :20] = 0
    assert np.array_equal(annotator.read_photo(home, project, 1), expected)


def test_model_predicts_probabilities_at_photo_size(home, project):
    add_photos(home, project, [0], masks=True)
    with register_fake_learner():
        annotator.run_round(home, project, "fake")
        model = annotator.load_model(home, project)
    pixels = generate_sample(1)[0]
    assert np.array_equal(model.predict_probabilities(pixels).argmax(0), model.predict(pixels))


def test_arrays_follow_merged_classes_and_are_refused_after_split(home):
    project = annotator.create_project(home, "tissues", classes=["a", "b"])
    add_photos(home, project, [0], masks=True)
    add_photos(home, project, [1])
    publish_masks(home, project, lambda image: 2 * make_square_masker(20)(image))
    [proposal] = annotator.list_proposals(home, project)

    annotator.merge_classes(home, project, ["a", "b"], "wound")
    project = annotator.find_project(home)
    mask = annotator.read_mask(home, project, proposal.mask_id)
    converted = annotator.list_proposals(home, project)[-1]
    probabilities = annotator.read_probabilities(home, project, converted.id)
    assert (mask.max(), len(probabilities)) == (1, 2)
    assert np.array_equal(probabilities.argmax(0), mask)

    annotator.split_class(home, project, "wound", ["c", "d"])
    project = annotator.find_project(home)
    assert annotator.list_labels(home, project) == []
    with pytest.raises(ConflictError):
        annotator.read_mask(home, project, proposal.mask_id)
    with pytest.raises(NotFoundError):
        annotator.read_probabilities(home, project, converted.id)
    annotator.delete_project(home, project, confirm=True)
    assert annotator.check_home(home).leftovers == 0
