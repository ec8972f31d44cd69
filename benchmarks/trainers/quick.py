"""The default learner, trained as in a round, with an empty cache."""

import math
import random
from dataclasses import replace
from pathlib import Path

import numpy as np

from annotator.imaging import image_io
from annotator.projects.presets import resolve_settings
from annotator.projects.repository import find_project
from annotator.rounds.learner_factory import train_learner
from annotator.rounds.snapshot import take_snapshot
from annotator.storage.home import Home
from benchmarks.trainers.context import TrainerContext
from learner.core.types import Photo


def main(context: TrainerContext) -> None:
    home = Home(context.directory / "home")
    project = find_project(home)
    snapshot = take_snapshot(home, project)
    changes = dict(context.settings)
    if (max_label_count := changes.pop("labels", math.inf)) < len(snapshot.training):
        snapshot = replace(
            snapshot, training=random.Random(0).sample(snapshot.training, max_label_count)
        )
    settings = resolve_settings(project, "quick", changes)
    model = train_learner(home, snapshot, "quick", settings, len(project.classes), seed=0)

    def predict(photo_path: Path) -> np.ndarray:
        pixels, size = image_io.decode_image(photo_path.read_bytes())
        [prediction] = model.predict([Photo(lambda: pixels, size)])
        return prediction.mask

    context.save_predictions(predict)


if __name__ == "__main__":
    main(TrainerContext())
