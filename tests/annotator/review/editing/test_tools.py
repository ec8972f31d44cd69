"""Guided strokes, the absent key and the dividing box, through the service."""

import cv2
import numpy as np
import pytest

from annotator import add_redaction, split_class
from annotator.projects.splits import has_human_label
from annotator.review.editing import operations
from annotator.review.editing.evidence import load_evidence, prefetch_embedding
from annotator.review.editing.sam_client import SamClient
from annotator.review.editing.tools import list_alternative_masks
from annotator.review.manual_annotation import enqueue_seed_images
from annotator.storage.models import Split
from annotator.utils.errors import InvalidValueError
from learner.metrics.segmentation import compute_mask_dice
from tests.annotator.review.helpers import edit_mask
from tests.support import (
    add_photos,
    generate_sample,
    get_images,
    judge_proposal,
    list_queue,
    make_square_masker,
    publish_masks,
)


class BoxFillingClient(SamClient):
    """Without models: it segments a box as its rectangle, and strokes spread by colour alone."""

    def __init__(self, home):
        super().__init__(home)
        self.is_installed = False

    def segment(self, image, crop, prompt):
        return np.ones((8, 8), np.float32)


@pytest.fixture
def proposal(home, burn_project):
    """A square of class 1 at 10 to 30, and one of class 2 at 30 to 50."""
    add_photos(home, burn_project, [3])
    add_photos(home, burn_project, [0], masks=True)
    first, second = make_square_masker(20), make_square_masker(20, 30)
    publish_masks(home, burn_project, lambda image: first(image) + 2 * second(image))
    return list_queue(home, burn_project)[0]


@pytest.mark.prefetches
def test_stroke_with_pretrained_features_labels_blank_photo(home, project):
    size = (1800, 1350)
    add_photos(home, project, [3], size=size)
    enqueue_seed_images(home, project)
    [proposal] = list_queue(home, project)
    expected = cv2.connectedComponents(generate_sample(3, size)[1])[1] == 1
    _, radius, _, (x, y) = cv2.minMaxLoc(cv2.distanceTransform(expected.view("u1"), cv2.DIST_L2, 3))
    stroke = operations.Guide(points=[(x - 0.6 * radius, y), (x + 0.6 * radius, y)])
    with SamClient(home) as client:
        prefetch_embedding(client, project, proposal, on_screen=True)
        sha256, mask, guidance = edit_mask(client, project, proposal, stroke)
        assert client.list_embedded_crops(proposal.image)
    assert compute_mask_dice(mask, expected.view("u1")) > 0.8
    assert guidance.strokes == [stroke]
    judge_proposal(home, project, proposal, "accept", mask=sha256)
    assert has_human_label(get_images(home, project)["p3.png"])


def test_later_stroke_spares_earlier_one(home, burn_project, proposal):
    client = BoxFillingClient(home)
    first = operations.Guide(points=[(14, 18), (26, 18)], class_id=1)
    second = operations.Guide(points=[(12, 21), (28, 21)], class_id=3)
    sha256, _, guidance = edit_mask(client, burn_project, proposal, first)
    unguided = edit_mask(client, burn_project, proposal, second, sha256).mask
    guided = edit_mask(client, burn_project, proposal, second, sha256, guidance=guidance).mask
    assert (unguided[17:19, 15:25] == 3).all(0).any()
    assert (guided[17:19, 15:25] == 1).any(0).all()


def test_absent_class_is_removed_until_it_is_stroked(home, burn_project, proposal):
    client = BoxFillingClient(home)
    sha256, mask, guidance = edit_mask(
        client, burn_project, proposal, operations.Absent(class_id=2)
    )
    assert (mask.max(), guidance.absent_classes) == (1, [2])
    stroke = operations.Guide(points=[(40, 20)], class_id=2)
    _, mask, guidance = edit_mask(client, burn_project, proposal, stroke, sha256, guidance=guidance)
    assert (mask[20, 40], guidance.absent_classes) == (2, [])


def test_brush_overrules_absent_class_but_eraser_does_not():
    guidance = operations.Guidance(absent_classes=[1])
    brush, eraser = (
        operations.Stroke(tool=tool, points=[(9, 9)], radius=2) for tool in ("brush", "eraser")
    )
    assert guidance.add_gesture(brush).absent_classes == []
    assert guidance.add_gesture(eraser).absent_classes == [1]


def test_dividing_box_moves_outer_edge_and_keeps_inside(home, burn_project, proposal):
    box = operations.Box(corners=((10, 10), (50, 45)), divide=True)
    guidance = operations.Guidance(
        strokes=[operations.Guide(points=[(20, 40)], radius=1, class_id=0)], absent_classes=[3]
    )
    mask = edit_mask(BoxFillingClient(home), burn_project, proposal, box, guidance=guidance).mask
    assert (mask[20, 20], mask[20, 40], mask[40, 20]) == (1, 2, 0)
    assert set(mask[32:36, 12:48].ravel()) <= {1, 2}


def test_stroke_does_not_spread_into_redaction(home, burn_project, proposal):
    client, stroke = (
        BoxFillingClient(home),
        operations.Guide(points=[(12, 18), (26, 18)], class_id=3),
    )
    expected = edit_mask(client, burn_project, proposal, stroke).mask
    assert (expected[20:30, 10:30] == 3).any()
    expected[20:30, 10:30] = 1
    add_redaction(home, burn_project, "p3.png", (10, 20, 30, 30))
    assert np.array_equal(edit_mask(client, burn_project, proposal, stroke).mask, expected)


def test_stroke_outside_photo_is_refused(home, burn_project, proposal):
    stroke = operations.Guide(points=[(-50, 5), (-5, 5)])
    with pytest.raises(InvalidValueError) as error:
        edit_mask(BoxFillingClient(home), burn_project, proposal, stroke)
    assert error.value.parameter == "points"


def test_tools_get_no_probabilities_on_test_photo(home, burn_project, proposal):
    client = BoxFillingClient(home)
    assert load_evidence(client, burn_project, proposal).probabilities is not None
    proposal.image.split = Split.TEST
    assert load_evidence(client, burn_project, proposal).probabilities is None


@pytest.mark.parametrize("has_partial_label", [False, True])
def test_tools_get_no_probabilities_for_repair_that_can_score_model(
    home, project, has_partial_label, monkeypatch
):
    """A round that has no unrejected mask queues a blank one, or the photo's partial label."""
    add_photos(home, project, [0], masks=True)
    add_photos(home, project, [3], masks=has_partial_label)
    if has_partial_label:
        split_class(home, project, "wound", ["slough", "eschar"])
        for proposal in list_queue(home, project):
            judge_proposal(home, project, proposal, "reject")
    monkeypatch.setattr("annotator.rounds.publishing._get_unrejected_hash", lambda *_: None)
    publish_masks(home, project, make_square_masker(20))
    proposal = list_queue(home, project)[0]
    assert proposal.probabilities_sha256

    assert load_evidence(BoxFillingClient(home), project, proposal).probabilities is None
    assert not list_alternative_masks(home, project, proposal)
