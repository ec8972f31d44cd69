"""Cross-validation by patient: predict each photo with a model that did not train on its group."""

import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from annotator.imaging.image_io import to_learner_input
from annotator.imaging.masks import load_mask
from annotator.rounds.learner_factory import create_learner
from annotator.storage.home import Home
from annotator.storage.models import Image, Project
from annotator.utils.errors import ConflictError
from learner.core.settings import Settings
from learner.core.types import Example, Prediction, Progress


@dataclass(frozen=True)
class FoldTraining:
    learner: str
    settings: Settings
    seed: int


@dataclass(frozen=True)
class Folds:
    labelled: Sequence[Image]
    unlabelled: Sequence[Image]  # for semi-supervised learners
    fold_by_image_id: Mapping[int, int]  # from 0; it lacks photos of groups without a label
    count: int


def assign_folds(
    images: Sequence[Image],
    labelled: Sequence[Image],
    group_ids: Mapping[int, int],
    fold_count: int,
    seed: int,
) -> Folds:
    """Divide the groups of `labelled` into even folds. The rest of `images` is unlabelled."""
    labelled = sorted(labelled, key=lambda image: image.sha256)  # independent of the import order
    members = defaultdict(list)
    for image in labelled:
        members[group_ids[image.id]].append(image)
    if len(members) < fold_count:
        raise ConflictError(
            "labels",
            f"{fold_count} folds need labels of at least {fold_count} patients or unrelated "
            f"photos, got {len(members)}.",
        )
    groups = list(members)
    random.Random(seed).shuffle(groups)
    fold_sizes, fold_by_group = [0] * fold_count, {}
    for group in sorted(groups, key=lambda group: -len(members[group])):
        fold_by_group[group] = fold = fold_sizes.index(min(fold_sizes))
        fold_sizes[fold] += len(members[group])
    labelled_ids = {image.id for image in labelled}
    unlabelled = [image for image in images if image.id not in labelled_ids]
    fold_by_image_id = {
        image.id: fold_by_group[group_ids[image.id]]
        for image in (*labelled, *unlabelled)
        if group_ids[image.id] in fold_by_group
    }
    return Folds(labelled, sorted(unlabelled, key=lambda i: i.sha256), fold_by_image_id, fold_count)


def _to_example(home: Home, image: Image) -> Example:
    assert image.label, "folds take complete labels only"
    return Example(to_learner_input(home, image), partial(load_mask, home, image.label.mask.sha256))


def _report_fold_progress(progress: Progress, prefix: str, stage: str, *counts: int) -> None:
    progress(f"{prefix}: {stage.lower()}", *counts)


def predict_out_of_fold(
    home: Home, project: Project, folds: Folds, training: FoldTraining, progress: Progress
) -> Iterator[tuple[Image, Prediction]]:
    """Train a new model for each fold, and yield its predictions for that fold's labels."""
    fold_of = folds.fold_by_image_id
    for fold in range(folds.count):
        fold_progress = partial(
            _report_fold_progress, progress, f"Fold {fold + 1} of {folds.count}"
        )
        learner = create_learner(home, project, training.learner, training.settings)
        learner.fit(
            [_to_example(home, image) for image in folds.labelled if fold_of[image.id] != fold],
            [to_learner_input(home, i) for i in folds.unlabelled if fold_of.get(i.id) != fold],
            training.seed,
            fold_progress,
        )
        held_out = [image for image in folds.labelled if fold_of[image.id] == fold]
        predictions = learner.predict(to_learner_input(home, image) for image in held_out)
        for done, pair in enumerate(zip(held_out, predictions, strict=True), 1):
            yield pair
            fold_progress("Predicting", done, len(held_out))
