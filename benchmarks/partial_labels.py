"""What outlines add to a few tissue masks, as after `class split`, on the pool of DFUTissue."""

import argparse
import random
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from annotator.datasets.importing.mask_decoding import read_mask
from annotator.projects.class_mapping import ClassMapping
from annotator.review.partial_labels import PartialLabel
from annotator.storage.blob_store import hash_file
from benchmarks.common import (
    DATA_DIRECTORY,
    WORK_DIRECTORY,
    format_mean_std,
    load_or_measure,
    print_row,
    read_image,
)
from learner.core.registry import PHOTO_LEARNERS
from learner.core.types import ClassMap, Example, Photo, ignore_progress
from learner.metrics.segmentation import compare_masks, compute_pooled_dice

TISSUES = ("fibrin", "granulation", "callus")
SPLIT = ClassMapping(("wound",), TISSUES, ((0,), (1, 2, 3)))
COMPLETE_COUNT, OUTLINE_COUNT = 16, 48  # the rest of the pool is held out
SETTINGS = {"steps": 500, "close_ups": 64}  # equal in both arms


def load_example(path: Path) -> Example:
    pixels = read_image(path, cv2.IMREAD_COLOR_RGB)
    mask_path = next((path.parents[1] / "masks").glob(f"{path.stem}.*"))
    mask = read_mask(mask_path.read_bytes(), len(TISSUES))
    return Example(Photo(lambda: pixels, mask.shape[::-1], hash_file(path)), lambda: mask)


def get_outline(example: Example) -> ClassMap:
    return (example.mask() > 0).astype(np.uint8)


def score_masks(masks: list[ClassMap], true_masks: list[ClassMap], class_count: int) -> float:
    pairs = zip(masks, true_masks, strict=True)
    counts = [compare_masks(mask, true, class_count).counts for mask, true in pairs]
    return float(compute_pooled_dice(np.sum(counts, axis=0)))


def run_trial(outline_count: int, seed: int) -> dict[str, float]:
    paths = sorted((DATA_DIRECTORY / "dfutissue" / "pool" / "images").iterdir())
    random.Random(seed).shuffle(paths)
    examples = [load_example(path) for path in paths]
    outlines = [
        Example(example.photo, partial(get_outline, example), SPLIT.class_sets)
        for example in examples[COMPLETE_COUNT : COMPLETE_COUNT + outline_count]
    ]
    held_out = examples[COMPLETE_COUNT + OUTLINE_COUNT :]
    settings = PHOTO_LEARNERS.build_settings("quick", SETTINGS)
    learner = PHOTO_LEARNERS.create_learner(
        "quick", settings, len(TISSUES), WORK_DIRECTORY / "cache"
    )
    learner.fit(examples[:COMPLETE_COUNT] + outlines, [], seed, ignore_progress)
    predictions = list(learner.predict(example.photo for example in held_out))
    true_masks, true_outlines = [e.mask() for e in held_out], [get_outline(e) for e in held_out]
    confined = [
        PartialLabel(outline, SPLIT).confine(prediction.mask, prediction.probabilities)
        for outline, prediction in zip(true_outlines, predictions, strict=True)
    ]
    return {
        "outline": score_masks([p.mask.clip(max=1) for p in predictions], true_outlines, 1),
        "tissues": score_masks([p.mask for p in predictions], true_masks, len(TISSUES)),
        "confined": score_masks(confined, true_masks, len(TISSUES)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    seeds = range(parser.parse_args().seeds)
    print_row(["outlines", "outline Dice", "tissue Dice", "tissue Dice inside the true outline"])
    for count in (0, OUTLINE_COUNT):
        trials = [
            load_or_measure(f"partial-labels-{count}-{seed}", partial(run_trial, count, seed))
            for seed in seeds
        ]
        print_row([str(count), *(format_mean_std([t[key] for t in trials]) for key in trials[0])])


if __name__ == "__main__":
    main()
