"""The result of an evaluation, as `--json` prints it."""

from enum import StrEnum
from typing import Literal

from pydantic import BaseModel

from annotator.datasets.importing.diagnostics import Diagnostic
from learner.metrics.bland_altman import BlandAltman
from learner.metrics.estimates import Difference, Estimates
from learner.metrics.results import ClassDice, DiceScores

type AreaUnit = Literal["cm²", "px", "%"]


class Overlap(StrEnum):
    """How a photo is related to a model's training data."""

    PHOTO = "photo"  # the model trained on it, or on a near duplicate
    PATIENT = "patient"  # the model trained on another photo of its patient
    UNKNOWN = "unknown"  # neither was found, but its patient or a training photo's is not known
    NONE = "none"


TRAINED_OVERLAPS = (Overlap.PHOTO, Overlap.PATIENT)


class ClassRow(BaseModel):
    """A metric is None where it is undefined."""

    name: str
    dice: float | None
    iou: float | None
    precision: float | None
    sensitivity: float | None
    asd: float | None
    hd95: float | None


class PhotoRow(BaseModel):
    image: str
    patient: str | None
    overlap: Overlap
    dice: float  # the mean over the classes in either mask
    against_dice: float | None = None  # under the model that is compared
    fold: int | None = None  # from 1
    true_area: int  # foreground pixels
    predicted_area: int
    true_area_cm2: float | None  # None without a scale
    predicted_area_cm2: float | None
    classes: list[ClassRow]
    picture: str | None = None  # its path in the output directory


class AreaAgreement(BlandAltman):
    class_name: str | None  # None: all classes together
    unit: AreaUnit  # "%" is of the mean of the two areas

    @property
    def format_spec(self) -> str:
        return {"cm²": "+.2f", "px": "+.0f", "%": "+.1f"}[self.unit]


class SubgroupScores(DiceScores[ClassDice]):
    column: str
    value: str


class ModelComparison(BaseModel):
    model: str
    scores: Estimates  # of that model
    overlap: dict[Overlap, int]
    difference: Difference  # the evaluated model's scores minus that model's


class Evaluation(Estimates):
    model: str  # such as "round 2"
    round: int | None  # None for a bundle, or for folds
    data: str  # such as "the test set"
    split: Literal["split by patient", "split by photo"]
    overlap: dict[Overlap, int]  # the number of photos of each kind
    # If the model trained on some photos or patients: the scores without them.
    unseen: Estimates | None
    against: ModelComparison | None = None
    fold_dice: list[float] | None = None
    area_agreement: list[AreaAgreement]
    subgroups: list[SubgroupScores]
    rows: list[PhotoRow]  # worst first
    warnings: list[str]  # limits of these scores
    problems: list[Diagnostic]  # files that were refused
    notes: list[Diagnostic]
