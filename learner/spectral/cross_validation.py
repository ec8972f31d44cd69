"""Cross-validation of a learner for cubes, with test pixels separated from training pixels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from learner.core.errors import InvalidValueError
from learner.core.registry import CUBE_LEARNERS
from learner.core.types import Example, Progress
from learner.spectral.learner import SpectralLearner
from learner.spectral.scores import Accuracy, FoldScores
from learner.spectral.settings import SpectralSettings, Unit

_MAX_SCORED_PIXELS = 20_000  # per fold
_PAPER_FOLD_COUNT = 10
_UNITS_LARGEST_FIRST: tuple[Unit, ...] = ("animal", "sample", "piece")


@dataclass(frozen=True)
class LabelledCube:
    example: Example  # with the labels that people made
    load_part_indices: Callable[[], np.ndarray]  # each pixel's index in `parts`
    parts: Sequence[Mapping[Unit, str]]  # the animal, sample and piece, where they are known
    key: int = 0  # identifies it in `FoldScores.counts_by_cube`


class Folds:
    """Each pixel's fold. The same cubes and seed give the same folds for every learner."""

    def __init__(
        self, cubes: Sequence[LabelledCube], settings: SpectralSettings, gap: int, seed: int
    ) -> None:
        self.cubes, self.settings, self.seed = cubes, settings, seed
        labelled = [
            cube.parts[index]
            for cube in cubes
            for index in np.unique(cube.load_part_indices()[cube.example.mask() > 0]).tolist()
        ]
        names = {
            unit: sorted({part[unit] for part in labelled})
            for unit in _UNITS_LARGEST_FIRST
            if all(unit in part for part in labelled)
        }
        usable_units = [unit for unit in names if len(names[unit]) > 1]
        self.unit: Unit = settings.hold_out or (usable_units[0] if usable_units else "block")
        animals = {part["animal"] for part in labelled if "animal" in part}
        self.some_lack_animals = len(animals) > 1 and "animal" not in names
        self.gap = 0 if self.unit == "pixel" else gap
        self.count = max(settings.folds, 2)
        if self.unit in _UNITS_LARGEST_FIRST:
            if self.unit not in usable_units:
                raise InvalidValueError(
                    "hold_out",
                    f"To hold out {self.unit}s, every label needs one, and there must be two.",
                )
            order = np.random.default_rng(seed).permutation(names[self.unit]).tolist()
            self.count = min(self.count, len(order))
            self.fold_by_name = {name: position % self.count for position, name in enumerate(order)}

    def _get_fold_map(self, index: int) -> np.ndarray:
        cube = self.cubes[index]
        rng = np.random.default_rng([self.seed, index])
        width, height = cube.example.photo.size
        if self.unit == "pixel":  # a tenth is held out each time, as in the paper
            return rng.integers(
                max(_PAPER_FOLD_COUNT, self.count), size=(height, width), dtype=np.uint8
            )
        if self.unit == "block":  # a fifth, since the gaps take as much again
            side = self.settings.block or max(max(width, height) // 10, 15)
            grid = (-(-height // side), -(-width // side))
            blocks = (rng.permutation(grid[0] * grid[1]).reshape(grid) % max(self.count, 5)).astype(
                np.uint8
            )
            return blocks[np.arange(height)[:, None] // side, np.arange(width) // side]
        folds = [self.fold_by_name.get(part.get(self.unit, ""), 255) for part in cube.parts]
        return np.array(folds, np.uint8)[cube.load_part_indices()]

    def get_test_mask(self, index: int, fold: int) -> np.ndarray:
        """Return the labels (height, width) of cube `index` in `fold`, and 0 elsewhere."""
        return self.cubes[index].example.mask() * (self._get_fold_map(index) == fold)

    def get_train_mask(self, index: int, fold: int) -> np.ndarray:
        """Return the labels of cube `index` that are over `gap` pixels from any test pixel."""
        kernel = np.ones((2 * self.gap + 1,) * 2, np.uint8)
        exclusion_zone = cv2.dilate((self.get_test_mask(index, fold) > 0).view(np.uint8), kernel)
        return self.cubes[index].example.mask() * (exclusion_zone == 0)


def get_fold_gap(settings: Sequence[SpectralSettings]) -> int:
    """Return a gap, in pixels, at which training and test receptive fields do not overlap."""
    return max(learner_settings.context for learner_settings in settings) + 2


def compute_accuracy(confusion: np.ndarray) -> Accuracy:
    """Return OA, AA and kappa from `confusion` (true classes, predicted classes)."""
    total, true = confusion.sum(), confusion.sum(1)
    observed, expected = confusion.trace() / total, (true / total) @ (confusion.sum(0) / total)
    return Accuracy(
        oa=observed,
        aa=(confusion.diagonal()[true > 0] / true[true > 0]).mean(),
        kappa=(observed - expected) / (1 - expected) if expected < 1 else None,
    )


def _predict_test_pixels(learner: SpectralLearner, folds: Folds, fold: int) -> list[np.ndarray]:
    """Return the true class indices, probabilities, outlier flags and cube keys of test pixels."""
    cube_indices = range(len(folds.cubes))
    rng = np.random.default_rng(fold)
    sample_fraction = _MAX_SCORED_PIXELS / sum(
        np.count_nonzero(folds.get_test_mask(index, fold)) for index in cube_indices
    )
    tile_results = []
    for index in cube_indices:
        true = folds.get_test_mask(index, fold)
        query_mask = (true > 0) & (rng.random(true.shape, np.float32) < sample_fraction)
        for window, probabilities, is_outlier in learner.predict_tiles(
            folds.cubes[index].example.photo, query_mask
        ):
            usable = probabilities.any(1)
            class_indices = true[window][query_mask[window]] - 1
            keys = np.full(len(usable), folds.cubes[index].key)
            tile_results.append(
                [values[usable] for values in (class_indices, probabilities, is_outlier, keys)]
            )
    return [np.concatenate(values) for values in zip(*tile_results, strict=True)]


def _count_outcomes(true: np.ndarray, probabilities: np.ndarray) -> list[list[int]]:
    """Return the true positives, false positives and false negatives of each class."""
    predicted = probabilities.argmax(1)
    is_correct = predicted == true
    return np.transpose(
        [
            np.bincount(class_indices, minlength=probabilities.shape[1])
            for class_indices in (true[is_correct], predicted[~is_correct], true[~is_correct])
        ]
    ).tolist()


def _report_as_stage(
    progress: Progress, stage: str, _inner_stage: str, done: int, total: int
) -> None:
    progress(stage, done, total)


def score_folds(
    folds: Folds,
    settings: SpectralSettings,
    class_count: int,
    burn_class_ids: Sequence[int],
    progress: Progress,
) -> FoldScores | None:
    """Train and score each fold. Return None if the labels are too few to hold any out.

    `burn_class_ids` are mask values, for the accuracy among the burn classes alone.
    """
    fold_results = []
    missing = []
    indices = range(len(folds.cubes))
    for fold in range(folds.count):
        train_classes, test_classes = (
            {int(n) for index in indices for n in np.unique(get_mask(index, fold))} - {0}
            for get_mask in (folds.get_train_mask, folds.get_test_mask)
        )
        if len(train_classes) < 2 or not test_classes:
            continue
        examples = [
            Example(cube.example.photo, partial(folds.get_train_mask, index, fold))
            for index, cube in enumerate(folds.cubes)
        ]
        learner = CUBE_LEARNERS.create_learner(settings.model, settings, class_count)
        stage = f"Scoring fold {fold + 1} of {folds.count}"
        assert isinstance(learner, SpectralLearner)
        learner.fit(examples, (), folds.seed, partial(_report_as_stage, progress, stage))
        progress(stage, 1, 1)
        if len((fold_result := _predict_test_pixels(learner, folds, fold))[0]):
            fold_results.append(fold_result)
            missing.append(sorted(test_classes - train_classes))
    if not fold_results:
        return None
    true, probabilities, is_outlier, keys = (
        np.concatenate(arrays) for arrays in zip(*fold_results, strict=True)
    )

    def compute_confusion(class_indices: np.ndarray) -> np.ndarray:
        table = np.zeros((class_count, class_count), int)
        rows = np.isin(true, class_indices)
        np.add.at(
            table, (true[rows], class_indices[probabilities[rows][:, class_indices].argmax(1)]), 1
        )
        return table

    full_confusion = compute_confusion(np.arange(class_count))
    burn_indices = np.array(burn_class_ids, int) - 1
    return FoldScores(
        **dict(compute_accuracy(full_confusion)),
        unit=folds.unit,
        gap=folds.gap,
        pixels=len(true),
        by_fold=[
            np.mean(predicted.argmax(1) == expected) for expected, predicted, *_ in fold_results
        ],
        confusion=full_confusion.tolist(),
        missing=missing,
        some_lack_animals=folds.some_lack_animals,
        unclassified=is_outlier.mean(),
        burns=compute_accuracy(compute_confusion(burn_indices))
        if np.isin(true, burn_indices).any()
        else None,
        counts_by_cube={
            key: _count_outcomes(true[keys == key], probabilities[keys == key])
            for key in np.unique(keys).tolist()
        },
    )
