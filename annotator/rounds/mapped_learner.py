"""A stored model whose outputs are converted to the project's current classes."""

from collections.abc import Iterable, Iterator

from annotator.projects.class_mapping import ClassMapping
from learner.core.types import Photo, Prediction, Predictor


class _MappedLearner:
    def __init__(self, learner: Predictor, mapping: ClassMapping) -> None:
        self._learner, self._mapping = learner, mapping

    def predict(self, photos: Iterable[Photo]) -> Iterator[Prediction]:
        for prediction in self._learner.predict(photos):
            yield Prediction(
                self._mapping.convert_mask(prediction.mask),
                self._mapping.convert_probabilities(prediction.probabilities),
            )


def map_predictions(learner: Predictor, mapping: ClassMapping) -> Predictor:
    """Return `learner`, predicting the classes to which the exact `mapping` maps its own."""
    return learner if mapping.is_identity else _MappedLearner(learner, mapping)
