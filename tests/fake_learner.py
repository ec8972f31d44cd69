"""A learner that needs no training, for tests of the code around it."""

from contextlib import contextmanager

import numpy as np

from learner.core.registry import PHOTO_LEARNERS, LearnerSpec
from learner.core.settings import Settings
from learner.core.types import Prediction, Stage


class FakeSettings(Settings):
    steps: int = 1  # too few for a draft model
    margin: int = 4


class FakeLearner:
    """Predicts the whole photo but for a margin. Its only weight is the number of labels."""

    device, learns_from_unlabelled, losses = "cpu", False, (1.0, 0.5)

    def __init__(self, settings, class_count, cache_directory):
        self.settings, self.label_count = settings, 0

    def fit(self, labelled, unlabelled, seed, progress, context=None):
        self.label_count, self.losses = len(labelled), list(self.losses)
        progress(Stage.TRAINING, 1, 1)

    def predict(self, photos):
        margin = self.settings.margin
        for photo in photos:
            photo.pixels()
            mask = np.zeros(photo.size[::-1], np.uint8)
            mask[margin:-margin, margin:-margin] = 1
            yield Prediction(mask, np.float32([1 - mask, mask]))

    def is_precomputed(self, photo):
        return True

    def save(self):
        return str(self.label_count).encode()

    def load(self, weights):
        self.label_count = int(weights)


@contextmanager
def register_fake_learner(name="fake"):
    paths = [f"{__name__}:FakeSettings", f"{__name__}:FakeLearner"]
    PHOTO_LEARNERS.register(LearnerSpec(name, name.title(), *paths))
    try:
        yield name
    finally:
        PHOTO_LEARNERS.unregister(name)
