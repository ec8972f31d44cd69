"""Compare spectral learners on the same cross-validation folds."""

import statistics
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from pydantic import BaseModel

from annotator.analysis.comparison.base import (
    Comparison,
    ComparisonSummary,
    LearnerConfig,
    compute_std,
)
from annotator.analysis.plots import ComparisonPoint
from annotator.formats.tabular import write_table
from annotator.rounds.snapshot import take_snapshot
from annotator.spectral.protocol.records import list_pieces
from annotator.storage.models import Image
from annotator.utils.errors import ConflictError, InvalidValueError
from annotator.utils.formatting import format_count, format_number
from annotator.utils.progress import format_duration
from learner.core.registry import CUBE_LEARNERS
from learner.core.types import Progress
from learner.spectral.scores import FoldScores
from learner.spectral.settings import SpectralSettings

_CONFUSION_FILENAME = "confusion.csv"


class CubeTrial(BaseModel):
    seed: int
    seconds: float  # to train and score every fold
    scores: FoldScores


class CubeLearnerResult(BaseModel):
    name: str
    trials: list[CubeTrial]

    def _compute_mean(self, metric: str) -> float | None:
        values = [getattr(trial.scores, metric) for trial in self.trials]
        return None if None in values else statistics.fmean(values)

    def to_row(self) -> dict[str, Any]:
        """Return the means over the seeds, by column of `comparison.csv`."""
        fold_scores = [trial.scores for trial in self.trials]
        burn_accuracies = [scores.burns.oa for scores in fold_scores if scores.burns]
        return {
            "learner": self.name,
            "oa": self._compute_mean("oa"),
            "oa_spread": compute_std([scores.oa for scores in fold_scores]),
            "aa": self._compute_mean("aa"),
            "kappa": self._compute_mean("kappa"),
            "burns_oa": statistics.fmean(burn_accuracies) if burn_accuracies else None,
            "seconds": round(statistics.fmean(trial.seconds for trial in self.trials), 1),
            "split": fold_scores[0].split,
        }


class CubeComparison(Comparison[CubeTrial, list[CubeLearnerResult]]):
    default_learners = tuple(CUBE_LEARNERS)
    default_seed_count = 1
    extra_filenames = (_CONFUSION_FILENAME,)
    trial_class = CubeTrial

    @cached_property
    def _fold_gap(self) -> int:
        """The distance in pixels between training and test pixels that suits every learner."""
        from learner.spectral.cross_validation import get_fold_gap  # loads torch

        all_settings = [_get_settings(config) for config in self.configs]
        if len({(s.hold_out, s.folds, s.block) for s in all_settings}) > 1:
            raise InvalidValueError(
                "learner",
                "Give every learner the same hold_out, folds and block, so that they share folds.",
            )
        return get_fold_gap(all_settings)

    @cached_property
    def _images(self) -> Sequence[Image]:
        return take_snapshot(self.home, self.project).training

    def _get_cache_key(self, config: LearnerConfig) -> list[object]:
        fold_gap = self._fold_gap
        labels = [(image.sha256, image.label_id, image.patient) for image in self._images]
        with self.home.read() as session:
            records = [piece.record for piece in list_pieces(session, self.project.id)]
        return [[labels, records], config.settings.model_dump(), fold_gap]

    def _run_trial(self, config: LearnerConfig, seed: int, progress: Progress) -> CubeTrial:
        from annotator.spectral.round_steps import cross_validate  # loads torch

        def report_progress(stage: str, done: int, total: int) -> None:
            progress(f"{config.name}: {stage.lower()}", done, total)

        settings = _get_settings(config)
        start_time = time.monotonic()
        scores = cross_validate(
            self.home, self.project, self._images, settings, seed, report_progress, self._fold_gap
        )
        if scores is None:
            raise ConflictError(
                "labels", "Too few regions are marked to hold any out. Mark more, further apart."
            )
        return CubeTrial(seed=seed, seconds=time.monotonic() - start_time, scores=scores)

    def _write_results(
        self, trials_by_name: Mapping[str, list[CubeTrial]]
    ) -> list[CubeLearnerResult]:
        results = [
            CubeLearnerResult(name=name, trials=trials) for name, trials in trials_by_name.items()
        ]
        rows = [result.to_row() for result in results]
        points = [
            ComparisonPoint(row["learner"], row["seconds"], row["oa"], row["oa_spread"])
            for row in rows
        ]
        self._write_table_and_plot(
            rows, points, f"OA, {results[0].trials[0].scores.unit}s held out"
        )
        class_names = self.project.classes
        confusion_rows = (
            [result.name, trial.seed, true_class, *counts]
            for result in results
            for trial in result.trials
            for true_class, counts in zip(class_names, trial.scores.confusion, strict=True)
        )
        header = ["learner", "seed", "true class", *class_names]
        self._write_file(_CONFUSION_FILENAME, write_table(header, confusion_rows))
        return results

    def summarize(self, result: list[CubeLearnerResult]) -> ComparisonSummary:
        trials = result[0].trials
        scores = trials[0].scores
        return ComparisonSummary(
            json_value=[
                learner_result.to_row() | dict(learner_result) for learner_result in result
            ],
            header=["learner", "OA", "SD", "AA", "kappa", "burns' OA", "time"],
            rows=[_format_row(learner_result.to_row()) for learner_result in result],
            notes=[
                f"{scores.split.capitalize()}; {format_count(len(scores.by_fold), 'fold')}, "
                f"{format_count(len(trials), 'seed')}.",
                *scores.list_limitations(self.project.classes),
                f"The table, the plot and the confusion matrices are in {self.output_path}.",
            ],
        )


def _get_settings(config: LearnerConfig) -> SpectralSettings:
    assert isinstance(config.settings, SpectralSettings)
    return config.settings


def _format_row(row: Mapping[str, Any]) -> list[str]:
    scores = (row[column] for column in ("oa", "oa_spread", "aa", "kappa", "burns_oa"))
    return [row["learner"], *map(format_number, scores), format_duration(row["seconds"])]
