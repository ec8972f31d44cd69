"""The stored classifier, on generated wounds of two tissues, by colour alone."""

import cv2
import numpy as np
import pytest

from annotator.spectral.synthetic import simulate_sample
from learner.metrics.segmentation import compute_mask_dice
from learner.ops.crops import CropRegion
from learner.ops.mask_editing import draw_stroke
from learner.prompting.geometry import get_crop_around
from learner.prompting.guided_strokes import apply_stroke, divide_region, remove_class
from learner.prompting.stroke_window import PhotoEvidence, Stroke, embed_spectra

SIZE = (240, 180)
COLOURS = np.array([(225, 180, 150), (190, 50, 60), (225, 205, 110)])  # skin, red, yellow


def generate_truth(scale=1):
    mask = np.zeros((SIZE[1] * scale, SIZE[0] * scale), np.uint8)
    cv2.ellipse(mask, (120 * scale, 90 * scale), (60 * scale, 45 * scale), 0, 0, 360, 1, -1)
    cv2.ellipse(mask, (140 * scale, 90 * scale), (20 * scale, 28 * scale), 0, 0, 360, 2, -1)
    return mask


def build_evidence(truth=None, probabilities=None):
    truth = generate_truth() if truth is None else truth
    noise = np.random.default_rng(0).normal(0, 5, (*truth.shape, 3))
    return PhotoEvidence(
        (COLOURS[truth] + noise).clip(0, 255).astype(np.uint8), probabilities, lambda box: None
    )


def get_stroke_pixels(stroke, shape):
    is_marked = np.zeros(shape, np.uint8)
    draw_stroke(is_marked, stroke.points, stroke.radius, 1)
    return is_marked > 0


@pytest.mark.parametrize("scale", [1, 8])
def test_stroke_spreads_through_its_tissue_only(scale):
    truth = generate_truth(scale)
    mask = np.minimum(truth, 1)
    stroke = Stroke([(140 * scale, 72 * scale), (141 * scale, 108 * scale)], 1, 2)
    apply_stroke(mask, stroke, [], build_evidence())
    assert compute_mask_dice(mask, truth) > 0.92
    assert np.array_equal(mask > 0, truth > 0)


def test_background_stroke_removes_spill():
    truth = generate_truth()
    mask = truth.copy()
    mask[60:120, 30:90] = 1
    apply_stroke(mask, Stroke([(45, 70), (45, 110)], 1, 0), [], build_evidence())
    assert np.count_nonzero(mask != truth) < 0.15 * 60 * 30


def test_part_of_stroke_outside_photo_does_not_spread():
    truth = np.zeros(SIZE[::-1], np.uint8)
    cv2.circle(truth, (0, 120), 30, 1, -1)
    mask, expected = np.zeros_like(truth), np.zeros_like(truth)
    points = [(20, 120), (2, 120), (-15, 120), (-15, 60), (-15, 10)]
    apply_stroke(expected, Stroke(points[:2], 1, 1), [], build_evidence(truth))
    apply_stroke(mask, Stroke(points, 1, 1), [], build_evidence(truth))
    assert compute_mask_dice(mask, expected) > 0.99


def test_strokes_segment_blank_photo():
    truth = np.minimum(generate_truth(), 1)
    mask = np.zeros_like(truth)
    apply_stroke(mask, Stroke([(85, 88), (155, 92)], 1, 1), [], build_evidence(truth))
    assert compute_mask_dice(mask, truth) > 0.9


@pytest.mark.parametrize("seed", range(6))
def test_random_strokes_keep_their_pixels_and_add_only_their_class(seed):
    rng = np.random.default_rng(seed)
    mask, evidence, strokes = generate_truth(), build_evidence(), []
    expected = np.full(mask.shape, -1)
    for _ in range(5):
        points = rng.uniform(0, SIZE) + rng.normal(0, 25, (rng.integers(1, 4), 2)).cumsum(0)
        stroke = Stroke(points.tolist(), rng.uniform(0, 3), int(rng.integers(3)))
        previous = mask.copy()
        apply_stroke(mask, stroke, strokes, evidence)
        strokes.append(stroke)
        expected[get_stroke_pixels(stroke, mask.shape)] = stroke.class_id
        assert (mask[mask != previous] == stroke.class_id).all()
        assert np.array_equal(mask[expected >= 0], expected[expected >= 0])


@pytest.mark.parametrize("shape", [(1, 1), (2, 300), (300, 3)])
def test_stroke_works_on_degenerate_photo(shape):
    mask = np.zeros(shape, np.uint8)
    apply_stroke(mask, Stroke([(0.5, 0.5)], 0, 1), [], build_evidence(mask))
    assert mask[0, 0] == 1


def test_stroke_follows_spectra_that_colour_does_not_show():
    truth = np.zeros(SIZE[::-1], np.uint8)
    truth[30:150, 105:135] = truth[75:105, 60:180] = 1
    rng = np.random.default_rng(0)
    cube = (rng.random((2, 30))[truth] + rng.normal(0, 0.05, (*truth.shape, 30))).astype("f4")
    cube[0, 0] = np.nan
    crop = CropRegion(119.5, 89.5, 240)
    embedding = embed_spectra(lambda rows, columns: cube[rows, columns], crop, SIZE)
    dice_scores = []
    for evidence in (
        build_evidence(0 * truth),
        PhotoEvidence(None, None, lambda box: (crop, embedding)),
    ):
        mask = np.zeros_like(truth)
        apply_stroke(mask, Stroke([(120, 45), (120, 135)], 1, 1), [], evidence)
        dice_scores.append(compute_mask_dice(mask, truth))
    assert dice_scores[1] > max(dice_scores[0] + 0.1, 0.75)


def test_background_stroke_spares_mild_burn_of_simulated_cube():
    frames, classes, _ = simulate_sample(1)
    dark = frames["dark"].mean(0)
    cube = ((frames["cube"] - dark) / (frames["white"].mean(0) - dark)).astype("f4")[..., ::4]
    size, truth = classes.shape[::-1], (classes == 3).view(np.uint8)

    def embed(box):
        crop = get_crop_around(box, size)
        return crop, embed_spectra(lambda rows, columns: cube[rows, columns], crop, size)

    rows, columns = np.nonzero(truth)
    x, y = columns.max() + 4, rows.mean()
    mask = truth | np.roll(truth, 6, 1)
    apply_stroke(mask, Stroke([(x, y - 3), (x, y + 3)], 0, 0), [], PhotoEvidence(None, None, embed))
    assert compute_mask_dice(mask, truth) > 0.8  # 0.39 without whitening


def test_remove_class_gives_pixels_to_their_surroundings():
    mask = generate_truth()
    mask[5:20, 5:20] = 2
    remove_class(mask, 2, build_evidence())
    assert compute_mask_dice(mask, np.minimum(generate_truth(), 1)) > 0.97
    assert not mask[:25, :25].any()
    assert mask.max() == 1


def test_divide_region_follows_probabilities_among_allowed_classes():
    truth = generate_truth()
    evidence = build_evidence(probabilities=np.eye(3, dtype=np.float32)[:, truth])
    mask = np.zeros_like(truth)
    divide_region(mask, truth > 0, {1, 2}, evidence)
    assert compute_mask_dice(mask, truth) > 0.97
    divide_region(mask, truth > 0, {2}, evidence)
    assert np.array_equal(mask, 2 * (truth > 0))
