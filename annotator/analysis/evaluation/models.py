"""A round or a bundle, as a model to evaluate."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from annotator.analysis.evaluation.overlap import TrainingData
from annotator.analysis.evaluation.photo_sets import PhotoSet
from annotator.analysis.evaluation.predictions import (
    MasksByImageId,
    PredictMasks,
    iterate_predictions,
    load_or_predict,
)
from annotator.projects.class_mapping import get_model_mapping
from annotator.projects.training_hashes import get_training_hashes
from annotator.rounds.inference import open_bundle
from annotator.rounds.inference.model import find_round_in_use
from annotator.rounds.learner_factory import load_learner
from annotator.rounds.records import find_round
from annotator.storage.home import Home
from annotator.storage.models import Project, Round
from annotator.utils.errors import ConflictError, InvalidValueError
from learner.core.types import ClassMap, Photo, Progress


@dataclass(frozen=True)
class EvaluatedModel:
    name: str  # such as "round 2"
    classes: Sequence[str]
    training: TrainingData
    predict: PredictMasks  # it loads the weights, which stored predictions make unnecessary
    round: Round | None = None

    def build_class_lookup(self, class_names: Sequence[str]) -> ClassMap:
        """Return the id in `class_names` of each of this model's class ids. Names must match."""
        if len(self.classes) == len(class_names) == 1:
            return np.arange(2, dtype=np.uint8)
        own_keys, keys = ([*map(str.casefold, names)] for names in (self.classes, class_names))
        if sorted(own_keys) != sorted(keys):
            raise ConflictError(
                "classes",
                f"The classes of {self.name} are {', '.join(self.classes)}, but the masks have "
                f"{', '.join(class_names)}. To map them, run `annotator model import BUNDLE "
                "--class-map ...`, and evaluate that round.",
            )
        return np.array([0, *(1 + keys.index(key) for key in own_keys)], np.uint8)

    def predict_set(self, photo_set: PhotoSet, progress: Progress) -> MasksByImageId:
        """Return a mask for each photo, numbered by the classes of `photo_set.project`."""
        if self.round and not photo_set.is_temporary:
            return load_or_predict(photo_set, self.round, self.predict, progress)
        lookup = self.build_class_lookup(photo_set.project.classes)

        def predict_renumbered(photos: Iterable[Photo]) -> Iterator[ClassMap]:
            return (lookup[mask] for mask in self.predict(photos))

        return dict(iterate_predictions(photo_set, photo_set.images, predict_renumbered, progress))


def _predict_with_round(
    home: Home, project: Project, round_: Round, photos: Iterable[Photo]
) -> Iterator[ClassMap]:
    return (prediction.mask for prediction in load_learner(home, project, round_).predict(photos))


def open_round_model(home: Home, project: Project, number: int | None = None) -> EvaluatedModel:
    """Open round `number`, or by default the round in use."""
    with home.read() as session:
        if number is None:
            round_ = find_round_in_use(home, project)
        else:
            round_ = find_round(session, project, number)
        training = TrainingData(
            get_training_hashes(session, round_.id), is_complete=not round_.learned_from_erased
        )
    classes = get_model_mapping(project, round_).classes
    predict = partial(_predict_with_round, home, project, round_)
    return EvaluatedModel(f"round {round_.number}", classes, training, predict, round_)


def open_bundle_model(path: Path | str) -> EvaluatedModel:
    bundle = open_bundle(path)
    if bundle.kind != "photo":
        raise InvalidValueError("model", f"{path} is a model for cubes. `evaluate` takes photos.")

    def predict_masks(photos: Iterable[Photo]) -> Iterator[ClassMap]:
        return (prediction.mask for prediction in bundle.load_predictor().predict(photos))

    name = f"the bundle {Path(path).resolve().name}"
    return EvaluatedModel(name, bundle.classes, TrainingData(bundle.training_hashes), predict_masks)
