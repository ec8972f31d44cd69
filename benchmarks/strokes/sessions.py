"""Repair one mask with simulated strokes, on arrays alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from annotator.analysis.simulation import hand_strokes
from annotator.imaging.masks import get_unique_values
from benchmarks.strokes.samples import Sample
from learner.core.types import ClassMap
from learner.metrics.segmentation import compute_mask_dice
from learner.prompting.guided_strokes import apply_stroke, remove_class
from learner.prompting.stroke_classifier import Classifier, compute_stroke_logits
from learner.prompting.stroke_window import Stroke

# Along the middle of the error; through it and the correct tissue around it; one point.
type Style = Literal["ridge", "loose", "tap"]


@dataclass(frozen=True)
class Conditions:
    styles: tuple[Style, ...] = ("ridge",)  # each stroke draws one
    has_model: bool = True
    has_embedding: bool = True
    is_blank: bool = False


def _draw_stroke(mask: ClassMap, truth: ClassMap, style: Style, rng: np.random.Generator) -> Stroke:
    region, class_id = hand_strokes.find_worst_error(mask, truth)
    wound_width = hand_strokes.measure_wound_width(truth)
    if style == "loose":
        kernel = np.ones((int(0.2 * wound_width) | 1,) * 2, np.uint8)
        widened = cv2.dilate(region.view(np.uint8), kernel) & (truth == class_id)
        components = cv2.connectedComponents(widened)[1]
        region = components == components[region][0]
    points = hand_strokes.draw_hand_stroke(region, wound_width, rng)
    return Stroke([points[len(points) // 2]] if style == "tap" else points, 0, class_id)


def generate_dice_scores(
    sample: Sample,
    conditions: Conditions,
    rng: np.random.Generator,
    classify: Classifier = compute_stroke_logits,
) -> Iterator[float]:
    """Yield the Dice of the first mask, and that after each further gesture."""
    evidence = sample.get_evidence(conditions.has_model, conditions.has_embedding)
    truth, strokes = sample.true_mask, list[Stroke]()
    mask = np.zeros_like(truth) if conditions.is_blank else sample.proposed_mask.copy()
    while True:
        yield compute_mask_dice(mask, truth)
        if absent_classes := get_unique_values(mask) - get_unique_values(truth) - {0}:
            remove_class(mask, min(absent_classes), evidence)
        else:
            style = conditions.styles[rng.integers(len(conditions.styles))]
            stroke = _draw_stroke(mask, truth, style, rng)
            apply_stroke(mask, stroke, strokes, evidence, classify=classify)
            strokes.append(stroke)


def count_gestures(dice_scores: Iterator[float], target_dice: float, max_count: int) -> int | None:
    """Return the gestures that reach `target_dice`, or None if `max_count` do not."""
    attempts = zip(range(max_count + 1), dice_scores, strict=False)
    return next((count for count, dice in attempts if dice >= target_dice), None)
