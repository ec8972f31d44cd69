"""Compare photo learners on one training, validation and test split."""

import random
import statistics
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

from pydantic import BaseModel

from annotator.analysis.comparison import DEFAULT_PHOTO_LEARNERS
from annotator.analysis.comparison.base import (
    Comparison,
    ComparisonSummary,
    LearnerConfig,
    compute_std,
)
from annotator.analysis.plots import ComparisonPoint
from annotator.rounds.evaluation import compare_with_labels, score_comparisons
from annotator.rounds.learner_factory import train_learner
from annotator.rounds.records import Scored
from annotator.rounds.snapshot import Snapshot, is_scorable, take_snapshot
from annotator.utils.errors import ConflictError
from annotator.utils.formatting import format_count, format_number
from annotator.utils.progress import format_duration
from learner.core.types import Progress, Stage

_VALIDATION_FRACTION = 0.2
_MIN_GROUP_COUNT = 3


class PhotoTrial(BaseModel):
    seed: int
    training_seconds: float  # excludes encoding, which is cached after the first trial
    validation: Scored
    test: Scored | None


class PhotoLearnerResult(BaseModel):
    """One learner's means and standard deviations (`*_spread`) over the seeds."""

    name: str
    trials: list[PhotoTrial]
    validation_dice: float
    validation_spread: float | None
    test_dice: float | None
    test_spread: float | None
    training_seconds: float


class PhotoComparisonResult(BaseModel):
    best: str  # by validation Dice; the test set is never used for selection
    labels: int  # the number of training labels
    contenders: list[PhotoLearnerResult]


class PhotoComparison(Comparison[PhotoTrial, PhotoComparisonResult]):
    default_learners = DEFAULT_PHOTO_LEARNERS
    default_seed_count = 3
    trial_class = PhotoTrial

    @cached_property
    def _snapshot(self) -> Snapshot:
        return _ensure_validation_set(take_snapshot(self.home, self.project))

    def _get_cache_key(self, config: LearnerConfig) -> list[object]:
        snapshot = self._snapshot
        splits = [
            [
                (
                    image.sha256,
                    image.known_label and image.known_label.mask.sha256,
                    snapshot.groups[image.id],
                )
                for image in images
            ]
            for images in (snapshot.training, snapshot.pool, snapshot.validation, snapshot.test)
        ]
        class_sets = [change["class_sets"] for change in self.project.class_history]
        return [splits, config.learner, config.settings.model_dump(), *class_sets]

    def _run_trial(self, config: LearnerConfig, seed: int, progress: Progress) -> PhotoTrial:
        home, snapshot = self.home, self._snapshot
        step_times = []

        def report_progress(stage: str, done: int, total: int) -> None:
            if stage is Stage.TRAINING:
                step_times.append(time.monotonic())
            progress(f"{config.name}, seed {seed}: {stage}", done, total)

        class_count = len(self.project.classes)
        model = train_learner(
            home, snapshot, config.learner, config.settings, class_count, seed, report_progress
        )
        validation, test = (
            score_comparisons(
                compare_with_labels(home, model, images, self.project, "Scoring", report_progress),
                images,
                snapshot,
            )
            for images in (snapshot.validation, snapshot.test)
        )
        assert validation is not None
        seconds = step_times[-1] - step_times[0]
        return PhotoTrial(seed=seed, training_seconds=seconds, validation=validation, test=test)

    def _write_results(
        self, trials_by_name: Mapping[str, list[PhotoTrial]]
    ) -> PhotoComparisonResult:
        results = [_aggregate_trials(name, trials) for name, trials in trials_by_name.items()]
        rows = [
            result.model_dump(exclude={"trials"}) | {"split": result.trials[0].validation.split}
            for result in results
        ]
        points = [
            ComparisonPoint(r.name, r.training_seconds, r.validation_dice, r.validation_spread)
            for r in results
        ]
        self._write_table_and_plot(rows, points, "Validation Dice")
        best = max(results, key=lambda result: result.validation_dice)
        return PhotoComparisonResult(
            best=best.name, labels=len(self._snapshot.training), contenders=results
        )

    def summarize(self, result: PhotoComparisonResult) -> ComparisonSummary:
        trials = result.contenders[0].trials
        validation = trials[0].validation
        return ComparisonSummary(
            json_value=result,
            header=["learner", "validation Dice", "SD", "test Dice", "SD", "training"],
            rows=[_format_row(learner_result) for learner_result in result.contenders],
            notes=[
                f"{result.labels} labels, {validation.photos} validation masks, "
                f"{validation.split}, {format_count(len(trials), 'seed')}.",
                f"Best on validation: {result.best}. "
                f"The table and the plot are in {self.output_path}.",
            ],
        )


def _ensure_validation_set(snapshot: Snapshot) -> Snapshot:
    """If the project has no validation set, hold out a fifth of the human-made labels."""
    if snapshot.validation:
        return snapshot
    group_ids = snapshot.groups
    human_labelled = [image for image in snapshot.training if is_scorable(snapshot.project, image)]
    candidates = sorted({group_ids[image.id] for image in human_labelled})
    if len(candidates) < _MIN_GROUP_COUNT:
        raise ConflictError(
            "labels",
            f"A comparison needs drawn masks of at least {_MIN_GROUP_COUNT} patients or photos, "
            f"got {len(candidates)}.",
        )
    held_out_count = max(round(_VALIDATION_FRACTION * len(candidates)), 1)
    held_out = set(random.Random(0).sample(candidates, held_out_count))
    return replace(
        snapshot,
        training=[image for image in snapshot.training if group_ids[image.id] not in held_out],
        pool=[image for image in snapshot.pool if group_ids[image.id] not in held_out],
        validation=[image for image in human_labelled if group_ids[image.id] in held_out],
    )


def _aggregate_trials(name: str, trials: list[PhotoTrial]) -> PhotoLearnerResult:
    validation_scores = [trial.validation.dice for trial in trials]
    test_scores = [trial.test.dice for trial in trials if trial.test]
    return PhotoLearnerResult(
        name=name,
        trials=trials,
        validation_dice=statistics.mean(validation_scores),
        validation_spread=compute_std(validation_scores),
        test_dice=statistics.mean(test_scores) if test_scores else None,
        test_spread=compute_std(test_scores),
        training_seconds=statistics.mean(trial.training_seconds for trial in trials),
    )


def _format_row(result: PhotoLearnerResult) -> list[str]:
    scores = (
        result.validation_dice,
        result.validation_spread,
        result.test_dice,
        result.test_spread,
    )
    return [result.name, *map(format_number, scores), format_duration(result.training_seconds)]
