"""The results of `summarise_scores`. Reading them back needs no numerical library."""

from enum import StrEnum
from typing import Self

from pydantic import BaseModel, model_validator

type Interval = tuple[float, float]  # 95%


class NoInterval(StrEnum):
    """Why a figure has no interval."""

    ONE_PATIENT = "one patient"
    FEW_PATIENTS = "fewer than three patients"
    RARE_CLASS = "fewer than two patients have the class"
    NO_COUNTS = "an older score, whose per-photo counts are not all stored"


class Proportion(BaseModel):
    value: float | None  # None for a proportion of nothing
    interval: Interval | None


class ClassDice(BaseModel):
    photos: int  # whose true mask has the class
    dice: float | None  # of all pixels pooled
    dice_interval: Interval | None
    no_interval: NoInterval | None = None


class ClassScores(ClassDice):
    """Of all pixels pooled; the distances are means over the photos."""

    iou: float | None
    precision: float | None
    sensitivity: float | None
    asd: float | None
    hd95: float | None


class DiceScores[PerClass: ClassDice](BaseModel):
    """The scores that follow from each photo's pixel counts."""

    photos: int
    patients: int | None = None  # groups of related photos; None in scores stored by format 1
    dice: float  # pooled for each class, then the mean over classes; background left out
    dice_interval: Interval | None
    mean_dice: float  # the mean over photos
    mean_dice_interval: Interval | None
    no_interval: NoInterval | None = None  # for whichever of the two is None
    classes: list[PerClass]


class Scores(DiceScores[ClassScores]):
    pixel_accuracy: float

    @model_validator(mode="after")
    def _drop_percentile_intervals(self) -> Self:
        """Format 1 stored percentile bootstrap intervals, which are too narrow."""
        if self.patients is None:
            self.dice_interval, self.mean_dice_interval = None, None
            self.no_interval = NoInterval.NO_COUNTS
            for class_scores in self.classes:
                class_scores.dice_interval, class_scores.no_interval = None, NoInterval.NO_COUNTS
        return self

    def replace_dice(self, scores: DiceScores[ClassDice]) -> Self:
        """A copy with the Dice figures and intervals of `scores`, which are of the same photos."""
        classes = [
            old.model_copy(update=dict(new))
            for old, new in zip(self.classes, scores.classes, strict=True)
        ]
        return self.model_copy(update=dict(scores) | {"classes": classes})

    def mean_of(self, metric: str) -> float | None:
        """Return the mean of the field `metric` over the classes for which it is defined."""
        values = [
            value
            for class_scores in self.classes
            if (value := getattr(class_scores, metric)) is not None
        ]
        return sum(values) / len(values) if values else None
