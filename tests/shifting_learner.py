"""A learner with known errors: it predicts a generated photo's true mask, shifted sideways."""

from contextlib import contextmanager
from functools import cache

import numpy as np

from learner.core.registry import PHOTO_LEARNERS, LearnerSpec
from learner.core.types import Prediction
from tests.fake_learner import FakeLearner, FakeSettings
from tests.support import SAMPLE_SIZE, generate_sample

SEEDS = range(24)  # of the photos that it recognises


class ShiftingSettings(FakeSettings):
    shift: int = 2


@cache
def _stack_photos(class_count):
    return np.int16([generate_sample(seed, SAMPLE_SIZE, class_count)[0] for seed in SEEDS])


def predict_shifted(seed, class_count, shift):
    return np.roll(generate_sample(seed, SAMPLE_SIZE, class_count)[1], shift, 1)


class ShiftingLearner(FakeLearner):
    trainings = []  # noqa: RUF012  (the seeds that each instance trained on, and then predicted)

    def __init__(self, settings, class_count, cache_directory):
        super().__init__(settings, class_count, cache_directory)
        self.class_count, self.predicted_seeds = class_count, []

    def find_seed(self, photo):
        return int(np.abs(_stack_photos(self.class_count) - photo.pixels()).sum((1, 2, 3)).argmin())

    def fit(self, labelled, unlabelled, seed, progress, context=None):
        super().fit(labelled, unlabelled, seed, progress)
        photos = [*(example.photo for example in labelled), *unlabelled]
        self.trainings.append(([*map(self.find_seed, photos)], self.predicted_seeds))

    def predict(self, photos):
        for photo in photos:
            self.predicted_seeds.append(self.find_seed(photo))
            mask = predict_shifted(self.predicted_seeds[-1], self.class_count, self.settings.shift)
            yield Prediction(mask, np.eye(1 + self.class_count, dtype=np.float32)[:, mask])


@contextmanager
def register_shifting_learner():
    paths = [f"{__name__}:ShiftingSettings", f"{__name__}:ShiftingLearner"]
    PHOTO_LEARNERS.register(LearnerSpec("shifting", "Shifting", *paths))
    ShiftingLearner.trainings.clear()
    try:
        yield "shifting"
    finally:
        PHOTO_LEARNERS.unregister("shifting")
