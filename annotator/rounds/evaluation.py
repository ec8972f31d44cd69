"""Score a model on drawn masks, and gate it against the model in use."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from annotator.imaging.image_io import to_learner_input
from annotator.projects.splits import VALIDATION_SIZES
from annotator.rounds.learner_factory import load_learner
from annotator.rounds.records import Gate, RoundRecord, Scored
from annotator.rounds.score_sets import digest_masks, get_mask_key
from annotator.rounds.scoring_classes import ScoringClasses
from annotator.rounds.snapshot import Snapshot
from annotator.storage.home import Home
from annotator.storage.models import Image, Project
from annotator.utils.formatting import format_p_value
from learner.core.types import Predictor, Progress
from learner.metrics.intervals import sum_by_group
from learner.metrics.segmentation import MaskComparison, summarise_scores
from learner.metrics.significance import SIGNIFICANCE_LEVEL, compute_p_value


def compare_with_labels(
    home: Home,
    learner: Predictor,
    images: Sequence[Image],
    project: Project,
    stage: str,
    progress: Progress,
) -> list[MaskComparison]:
    """Predict each of `images` and compare the mask with its label, in order."""
    scoring = ScoringClasses.from_labels(project, images)
    predictions = learner.predict(to_learner_input(home, image) for image in images)
    comparisons = []
    for image, prediction in zip(images, predictions, strict=True):
        comparisons.append(scoring.compare(home, image, prediction.mask))
        progress(stage, len(comparisons), len(images))
    return comparisons


def score_comparisons(
    comparisons: Sequence[MaskComparison], images: Sequence[Image], snapshot: Snapshot
) -> Scored | None:
    """Aggregate `comparisons`, one for each of `images`. Return None if there are none."""
    if not images:
        return None
    masks = [image.known_label.mask for image in images if image.known_label]
    return Scored(
        **dict(summarise_scores(comparisons, [snapshot.groups[image.id] for image in images])),
        split="split by patient" if snapshot.patients_known else "split by photo",
        made=Counter(mask.origin for mask in masks),
        masks_digest=digest_masks(
            get_mask_key(m.image_id, m.sha256, m.class_version) for m in masks
        ),
        class_names=ScoringClasses.from_labels(snapshot.project, images).names,
        partial_masks=sum(image.label is None for image in images),
    )


def run_gate(
    home: Home,
    snapshot: Snapshot,
    new_comparisons: Sequence[MaskComparison],
    project: Project,
    progress: Progress,
) -> Gate:
    """Compare the new model with the one in use. It fails only if significantly worse.

    `new_comparisons` has the new model's result for each image of `snapshot.validation`.
    """
    if snapshot.in_use is None:
        suffix = " of these classes" if project.class_version else ""
        return Gate(outcome="not gated", reason=f"it is the first model{suffix}")
    unseen_count = len(RoundRecord(**snapshot.in_use.record).unseen_classes)
    if unseen_count > len(snapshot.partial_targets.unseen_classes):
        return Gate(outcome="not gated", reason="the last model had no example of some classes")
    if snapshot.in_use.learned_from_erased:
        return Gate(outcome="not gated", reason="the last model learned from an erased patient")
    unseen_comparisons = {
        image: comparison
        for image, comparison in zip(snapshot.validation, new_comparisons, strict=True)
        if snapshot.groups[image.id] not in snapshot.seen_by_model_in_use
    }
    groups = [snapshot.groups[image.id] for image in unseen_comparisons]
    if len(unseen_comparisons) < VALIDATION_SIZES[0] or len(set(groups)) < 3:
        reason = f"too few drawn masks that neither model trained on ({len(unseen_comparisons)})"
        return Gate(outcome="not gated", reason=reason)

    in_use = load_learner(home, project, snapshot.in_use)
    old_comparisons = compare_with_labels(
        home, in_use, list(unseen_comparisons), project, "Gating", progress
    )
    gains = [
        new.dice - old.dice
        for new, old in zip(unseen_comparisons.values(), old_comparisons, strict=True)
    ]
    return decide_gate(gains, groups, snapshot.in_use.require_number())


def decide_gate(gains: Sequence[float], groups: Sequence[int], round_in_use: int) -> Gate:
    """Test `gains` (each photo's Dice, new minus old), with `groups` as the patients."""
    sums, photo_counts = sum_by_group(np.c_[gains, np.ones(len(gains))], groups).T
    p_value, mean_gain = float(compute_p_value(sums / photo_counts)), np.mean(gains)
    is_worse = mean_gain < 0 and p_value < SIGNIFICANCE_LEVEL
    return Gate(
        outcome="failed" if is_worse else "passed",
        reason=f"mean Dice {mean_gain:+.3f} against round {round_in_use} on {len(gains)} "
        f"validation masks: {'' if is_worse else 'not '}worse beyond noise "
        f"(one-sided paired t-test, {format_p_value(p_value)})",
        p_value=p_value,
    )
