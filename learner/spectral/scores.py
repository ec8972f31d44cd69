"""Scores over folds of a cube's pixels. Reading them back needs no numerical library."""

from pydantic import BaseModel, Field

from learner.spectral.settings import Unit

_NO_ANIMAL = (
    "Animals are not held out, which may flatter, as a labelled cube has no animal. "
    "`annotator protocol show` names what is missing."
)


class Accuracy(BaseModel):
    oa: float  # of all pixels
    aa: float  # the mean over the classes present
    kappa: float | None


class FoldScores(Accuracy):
    unit: Unit
    gap: int  # pixels left out of training round each test pixel
    pixels: int
    by_fold: list[float]  # OA
    confusion: list[list[int]]  # rows: true classes; columns: predicted classes
    missing: list[list[int]]  # for each fold, class numbers that it tests and could not learn
    some_lack_animals: bool = False  # and so a smaller unit was held out
    unclassified: float  # the fraction of outliers; the scores force a choice
    burns: Accuracy | None  # on burnt pixels, choosing among the burn classes alone
    # By `LabelledCube.key`, per class: true positives, false positives and false negatives. It is
    # not serialised, so that the caller can store each cube's counts with that cube.
    counts_by_cube: dict[int, list[list[int]]] = Field({}, exclude=True)

    @property
    def split(self) -> str:
        if self.unit == "pixel":
            return "random pixels as in the paper, which flatters: neighbours are on both sides"
        gap = f", with a gap of {self.gap} px" if self.unit == "block" else ""
        return f"{self.unit}s held out{gap}"

    def list_limitations(self, class_names: list[str]) -> list[str]:
        """Return notes on what the folds could not hold out or learn."""
        notes = [_NO_ANIMAL] if self.some_lack_animals else []
        for fold, class_ids in enumerate(self.missing, 1):
            if class_ids:
                names = ", ".join(class_names[class_id - 1] for class_id in class_ids)
                notes.append(f"Missing from fold {fold}'s training: {names}.")
        return notes
