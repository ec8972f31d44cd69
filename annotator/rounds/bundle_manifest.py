"""`model.json`, which describes a model bundle and lists its other files."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, JsonValue, field_validator, model_validator

from annotator.projects.repository import MAX_CLASSES, MAX_NAME_LENGTH
from annotator.rounds.records import RoundRecord, Scored
from annotator.storage.models import Origin
from learner.metrics.results import ClassDice, DiceScores, Proportion
from learner.spectral.scores import FoldScores

FORMAT_VERSION = 1
MANIFEST_FILENAME = "model.json"
GRAPH_FILENAME = "model.onnx"
WEIGHTS_FILENAME = "weights.safetensors"
CARD_FILENAME = "MODEL_CARD.md"

_FILENAMES_BY_KIND = {"photo": {GRAPH_FILENAME, WEIGHTS_FILENAME}, "spectral": {WEIGHTS_FILENAME}}

_Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
_Count = Annotated[int, Field(ge=0, lt=2**31)]
_Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH)]


class TrainingCounts(BaseModel):
    labels: _Count
    unlabelled: _Count
    patients: _Count | None  # None if some image has no patient
    origins: dict[Origin, _Count]  # of the labels
    is_warm_start: bool  # its initial weights had learned from further images


class SubgroupScores(BaseModel):
    column: str
    value: str
    scores: DiceScores[ClassDice]


class BundleManifest(BaseModel):
    """It names no photo, patient, reader or project."""

    format_version: Literal[1]
    kind: Literal["photo", "spectral"]
    classes: list[_Name] = Field(min_length=1, max_length=MAX_CLASSES)  # of the ids 1, 2, …
    unseen_classes: list[_Name] = []  # which no label showed
    learner: _Name
    settings: dict[str, JsonValue]
    seed: int = Field(ge=0, lt=2**32)
    versions: dict[_Name, _Name]
    data: TrainingCounts
    validation: Scored | None = None
    test: Scored | None = None
    leaks: list[Literal["validation", "test"]] = []  # sets related to the training images
    folds: FoldScores | None = None
    fold_accuracies: list[Proportion] = []  # overall, and then of each class
    subgroups: list[SubgroupScores] = []  # of the test set
    bands: dict[str, JsonValue] | None = None  # of cubes: a spectral.bands.Bands
    calibrations: list[_Name] = []  # of the training cubes: values of `CubeInfo.calibration`
    files: dict[str, _Sha256]
    training_hashes: list[_Sha256]  # of the files that it learned from, as imported and exported

    @field_validator("classes")
    @classmethod
    def _check_classes(cls, names: list[str]) -> list[str]:
        if len({name.casefold() for name in names}) < len(names):
            raise ValueError("expected different names")
        if not all(name.isprintable() for name in names):
            raise ValueError("expected printable names")
        return names

    @model_validator(mode="after")
    def _check_files(self) -> Self:
        if self.files.keys() != (expected_names := _FILENAMES_BY_KIND[self.kind]):
            raise ValueError(f"expected files to list {' and '.join(sorted(expected_names))}")
        return self


def get_imported_manifest(record: RoundRecord) -> BundleManifest:
    """Return the manifest of an imported round's bundle, with empty `training_hashes`."""
    assert record.imported
    return BundleManifest.model_validate(record.imported.manifest | {"training_hashes": []})
