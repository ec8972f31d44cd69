import numpy as np
import pytest
from numpy.testing import assert_array_equal

import annotator
from annotator import add_class, merge_classes, run_round, split_class
from annotator.projects.class_mapping import RetiredModelError
from annotator.review.manual_annotation import enqueue_test_images
from annotator.review.submission import FrozenMaskError
from annotator.rounds.scheduler import choose_automatic_job
from annotator.storage.models import Origin
from learner.core.types import Prediction
from tests.annotator.classes.helpers import (
    add_labelled_photos,
    draw_bands,
    get_open_masks,
    get_open_proposals,
)
from tests.fake_learner import FakeLearner
from tests.support import generate_sample, get_images, judge_proposal, submit_repair


@pytest.fixture
def train(home, project, fake_learner, monkeypatch):
    """Run a round whose model predicts `mask`. `train.examples` is what it was fitted to."""

    def run(mask):
        planes = np.float32([mask == class_id for class_id in range(1 + len(project.classes))])
        prediction = Prediction(mask, planes)
        monkeypatch.setattr(FakeLearner, "predict", lambda _, photos: (prediction for _ in photos))
        return run_round(home, project, fake_learner)

    monkeypatch.setattr(
        FakeLearner, "fit", lambda _, examples, *a: setattr(run, "examples", examples)
    )
    return run


def test_round_after_split_trains_on_union_and_proposes_inside_outline(home, project, train):
    split_class(home, project, "a", ["a1", "a2"])
    assert train(draw_bands()).unseen_classes == ["a1", "a2"]
    submit_repair(home, project, get_open_proposals(home, project)["p1.png"], draw_bands(1, 4))

    summary = train(draw_bands(4, 4, 4, 4))

    assert (summary.labels, summary.unseen_classes) == (3, [])
    class_sets = {example.class_sets for example in train.examples}
    assert class_sets == {None, ((0,), (1, 4), (2,), (3,))}
    masks = get_open_masks(home, project)
    assert_array_equal(masks["p0.png"], draw_bands(4, 2, 3))
    assert_array_equal(masks["p8.png"], draw_bands(4, 4, 4, 4))


def test_round_after_add_proposes_new_class_only_on_background(home, project, train):
    add_class(home, project, "d")
    submit_repair(home, project, get_open_proposals(home, project)["p2.png"], draw_bands(4))

    train(draw_bands(4, 4, 2))

    assert ((0, 4), (1,), (2,), (3,)) in {example.class_sets for example in train.examples}
    assert_array_equal(get_open_masks(home, project)["p1.png"], draw_bands(1, 4))


def test_test_mask_scores_only_classes_that_it_was_drawn_for(home, project, train):
    add_labelled_photos(home, project, {20: draw_bands(1, 1), 21: draw_bands(1, 1)}, test=True)
    train(draw_bands(1, 1))
    split_class(home, project, "a", ["a1", "a2"])
    add_class(home, project, "d")
    assert "p20.png" not in get_open_proposals(home, project)

    scores = train(draw_bands(1, 4, 5)).test
    assert (scores.class_names, scores.dice, scores.partial_masks) == (["b", "c", "a1 + a2"], 1, 2)

    enqueue_test_images(home, project, 2)
    proposal = get_open_proposals(home, project)["p20.png"]
    submit_repair(home, project, proposal, draw_bands(4, 4))
    assert get_images(home, project)["p20.png"].label.mask.origin == Origin.DRAWN
    summary = train(draw_bands(1, 4, 5))
    dice = dict(zip(summary.test.class_names, (c.dice for c in summary.test.classes), strict=True))
    expected = {"a1": 0, "b": None, "c": None, "a2": pytest.approx(2 / 3), "d": 0, "a1 + a2": 1}
    assert dice == expected
    assert [round_.test_set for round_ in annotator.list_rounds(home, project)] == [None, 1, 1, 2]
    with pytest.raises(FrozenMaskError):
        judge_proposal(home, project, proposal, "reject")


def test_stored_model_is_mapped_by_merge_and_retired_by_add(home, project, train):
    number, pixels = train(draw_bands(1, 2, 3)).number, generate_sample(0)[0]

    merge_classes(home, project, ["a", "b"], "ab")
    assert_array_equal(annotator.load_model(home, project).predict(pixels), draw_bands(1, 1, 2))

    add_class(home, project, "d")
    for use_model in (annotator.use_round, annotator.propose_masks):
        with pytest.raises(RetiredModelError):
            use_model(home, project, number)
    with pytest.raises(RetiredModelError):
        annotator.load_model(home, project)
    assert all(round_.retired for round_ in annotator.list_rounds(home, project))


def test_automatic_round_waits_for_labels_of_new_classes(home, project, monkeypatch):
    monkeypatch.setattr("annotator.rounds.scheduler.SEED_IMAGE_COUNT", 1)
    annotator.set_automatic_rounds(home, project, True)
    split_class(home, project, "b", ["b1", "b2"])
    assert choose_automatic_job(home, project, {}) is None

    judge_proposal(home, project, get_open_proposals(home, project)["p0.png"], "accept")

    assert choose_automatic_job(home, project, {}).kind == "round"
