"""What a model gains from the next labels, by how they are chosen. DFUTissue's pool only."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from annotator.imaging.image_io import compute_thumbnail, decode_thumbnail
from benchmarks.common import WORK_DIRECTORY, format_mean_std, load_or_measure, print_row
from benchmarks.strokes.samples import list_pool_photos, load_example
from learner.acquisition import acceptance_model
from learner.acquisition.diversity_sampling import select_diverse
from learner.acquisition.learning_value import estimate_learning_values, list_candidates
from learner.core.registry import PHOTO_LEARNERS
from learner.core.types import Example, Learner, ignore_progress
from learner.metrics.segmentation import compute_mask_dice

CLASS_COUNT = 3
LABEL_COUNT = 12  # at first, and as many are added
SCORED_COUNT = 30
DRAW_COUNT = 6
SETTINGS = {"patches": 256, "close_ups": 0, "steps": 240, "batch": 12, "learning_rate": 0.01}


def train_learner(labels: Sequence[Example], seed: int) -> Learner:
    settings = PHOTO_LEARNERS.build_settings("quick", SETTINGS)
    learner = PHOTO_LEARNERS.create_learner(
        "quick", settings, CLASS_COUNT, WORK_DIRECTORY / "cache"
    )
    learner.fit(labels, [], seed, ignore_progress)
    return learner


def choose_photos(learner: Learner, pool: Sequence[Example]) -> dict[str, list[int]]:
    features = [
        acceptance_model.compute_proposal_features(prediction.probabilities)
        for prediction in learner.predict(example.photo for example in pool)
    ]
    acceptance = acceptance_model.predict_acceptance(acceptance_model.PRIOR, features)
    values = estimate_learning_values([item.class_uncertainty for item in features])
    candidates = list_candidates(values, LABEL_COUNT)
    images = [decode_thumbnail(compute_thumbnail(pool[i].photo.pixels())) for i in candidates]
    selected = select_diverse(images, LABEL_COUNT, values[candidates])
    return {
        "likeliest to be accepted": np.argsort(-acceptance)[:LABEL_COUNT].tolist(),
        "random": list(range(LABEL_COUNT)),
        "learning value": [candidates[index] for index in selected],
    }


def measure_draw(seed: int) -> dict[str, float]:
    examples = [load_example(path, CLASS_COUNT) for path in list_pool_photos("dfutissue", seed)]
    labels, pool = examples[:LABEL_COUNT], examples[LABEL_COUNT:-SCORED_COUNT]
    scored, results = examples[-SCORED_COUNT:], {}
    for name, indices in choose_photos(train_learner(labels, seed), pool).items():
        learner = train_learner([*labels, *(pool[index] for index in indices)], seed)
        pairs = zip(learner.predict(example.photo for example in scored), scored, strict=True)
        results[name] = float(np.mean([compute_mask_dice(p.mask, e.mask()) for p, e in pairs]))
    return results


def main() -> None:
    draws = [
        load_or_measure(f"review-order-{seed}", partial(measure_draw, seed))
        for seed in range(DRAW_COUNT)
    ]
    print_row(["chosen by", "mean Dice", "against random, paired"])
    for name in draws[0]:
        gains = [draw[name] - draw["random"] for draw in draws]
        print_row([name, format_mean_std([draw[name] for draw in draws]), format_mean_std(gains)])


if __name__ == "__main__":
    main()
