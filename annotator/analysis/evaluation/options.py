"""The options of an evaluation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from annotator.datasets.importing.options import ImportOptions
from annotator.utils.errors import InvalidValueError

MAX_FOLDS = 100


def check_fold_count(fold_count: int | None) -> None:
    if fold_count is not None and not 2 <= fold_count <= MAX_FOLDS:
        raise InvalidValueError(
            "folds", f"--folds must be between 2 and {MAX_FOLDS}, got {fold_count}."
        )


@dataclass(frozen=True)
class EvaluateOptions:
    # The photos. With none of `path`, `cohort` and `folds`: the test set.
    path: Path | str | None = None  # a directory, which is not imported
    masks: Path | str | None = None  # its masks, if they are not in it
    import_options: ImportOptions | None = None  # how to read its masks and patients
    cohort: str | None = None
    folds: int | None = None  # cross-validate on the labels
    # The model. With neither `round` nor `model`: the one in use.
    round: int | None = None
    model: Path | str | None = None  # a bundle
    against: int | Path | str | None = None  # a round or a bundle to compare it with
    # What `folds` trains. The defaults are the learner and the settings of the round.
    learner: str | None = None
    settings: Mapping[str, object] = field(default_factory=dict)
    seed: int = 0
    by: Sequence[str] = ()  # columns of the patients table to compute subgroups by
    out: Path | str | None = None  # a directory for the tables, the plot and the pictures
    pictures: int | None = None  # how many of the worst photos to write; None: all

    def __post_init__(self) -> None:
        self._check_exclusive("path", "cohort", "folds")
        self._check_exclusive("round", "model")
        self._check_exclusive("folds", "model")
        self._check_exclusive("folds", "against")
        has_reading_options = self.masks or self.import_options not in (None, ImportOptions())
        if has_reading_options and self.path is None:
            raise InvalidValueError(
                "path", "Options for masks and patients describe a directory. Name one as PATH."
            )
        if (self.learner or self.settings) and self.folds is None:
            raise InvalidValueError("folds", "--learner and --set apply to --folds. Add it.")
        check_fold_count(self.folds)
        if self.pictures is not None and (self.pictures < 0 or self.out is None):
            raise InvalidValueError(
                "pictures", f"--pictures needs --out and a count of 0 or more, got {self.pictures}."
            )

    def _check_exclusive(self, *names: str) -> None:
        given = [name for name in names if getattr(self, name) is not None]
        if len(given) > 1:
            raise InvalidValueError(
                given[1], f"{given[0]} and {given[1]} cannot be combined. Omit one of them."
            )
