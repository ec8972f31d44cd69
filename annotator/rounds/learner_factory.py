"""Create, train and load learners from a home's images, masks and stored weights."""

from dataclasses import replace
from functools import partial

from pydantic import BaseModel

from annotator.imaging.image_io import StoredImage, to_learner_input
from annotator.imaging.masks import load_mask
from annotator.projects.class_mapping import ClassMapping, get_model_mapping
from annotator.projects.modality import Modality, get_modality
from annotator.projects.presets import resolve_settings
from annotator.rounds.bundle_manifest import get_imported_manifest
from annotator.rounds.dependencies import require_train_extra
from annotator.rounds.mapped_learner import map_predictions
from annotator.rounds.records import RoundRecord
from annotator.rounds.snapshot import Snapshot
from annotator.storage.home import Home
from annotator.storage.models import Image, Project, Round
from learner.core.settings import Settings
from learner.core.types import (
    ClassSets,
    Example,
    Learner,
    Predictor,
    Progress,
    TrainingContext,
    ignore_progress,
)


def create_learner(home: Home, project: Project, learner_name: str, settings: Settings) -> Learner:
    """Return the untrained learner `learner_name`, for the project's modality and classes."""
    return _instantiate_learner(
        home, get_modality(project), learner_name, settings, len(project.classes)
    )


def _instantiate_learner(
    home: Home, modality: Modality, learner_name: str, settings: Settings, class_count: int
) -> Learner:
    require_train_extra()
    return modality.get_learners().create_learner(learner_name, settings, class_count, home.cache)


def load_learner(home: Home, project: Project, round_: Round) -> Predictor:
    """Return the model of `round_`, predicting the current classes. It must not be retired."""
    mapping = get_model_mapping(project, round_)
    return map_predictions(load_unmapped_learner(home, project, round_), mapping)


def load_unmapped_learner(home: Home, project: Project, round_: Round) -> Predictor:
    """Return the model of `round_`, predicting the classes of `round_.class_version`."""
    record = RoundRecord(**round_.record)
    if record.imported:
        manifest = get_imported_manifest(record)
        predictor = get_modality(project).load_bundled_model(
            manifest, lambda name: home.files.read(manifest.files[name])
        )
        class_sets = tuple((class_id,) for class_id in [0, *record.imported.class_ids])
        mapping = ClassMapping(tuple(manifest.classes), tuple(record.classes), class_sets)
        return map_predictions(predictor, mapping)
    settings = resolve_settings(project, record.learner, record.settings)
    modality, class_count = get_modality(project), len(record.classes)
    learner = _instantiate_learner(home, modality, record.learner, settings, class_count)
    learner.load(home.files.read(round_.model_sha256))
    return learner


def to_example(home: Home, snapshot: Snapshot, image: Image) -> Example:
    """Return one of `snapshot.training`, with its complete or partial label."""
    assert image.known_label is not None
    return Example(
        snapshot.modality.load_input(home, image),
        partial(load_mask, home, image.known_label.mask.sha256),
        snapshot.partial_targets.class_sets[image.id] if image.partial_label else None,
    )


class TrainingSpec(BaseModel):
    """The training data and seed, serialisable for other processes and for resuming."""

    # A photo, its mask's hash, and `Example.class_sets`.
    labels: list[tuple[StoredImage, str, ClassSets | None]]
    pool: list[StoredImage]
    seed: int
    initial_model_sha256: str | None = None


def build_training_spec(snapshot: Snapshot, seed: int, with_pool: bool) -> TrainingSpec:
    class_sets = snapshot.partial_targets.class_sets
    return TrainingSpec(
        labels=[
            (StoredImage(i.sha256, i.size), i.known_label.mask.sha256, class_sets.get(i.id))
            for i in snapshot.training
            if i.known_label
        ],
        pool=[StoredImage(image.sha256, image.size) for image in snapshot.pool]
        if with_pool
        else [],
        seed=seed,
    )


def fit_from_spec(
    home: Home, learner: Learner, spec: TrainingSpec, progress: Progress, context: TrainingContext
) -> None:
    labelled = [
        Example(to_learner_input(home, photo), partial(load_mask, home, mask_sha256), class_sets)
        for photo, mask_sha256, class_sets in spec.labels
    ]
    if spec.initial_model_sha256:
        context = replace(context, initial_weights=home.files.read(spec.initial_model_sha256))
    learner.fit(
        labelled,
        [to_learner_input(home, photo) for photo in spec.pool],
        spec.seed,
        progress,
        context,
    )


def train_learner(
    home: Home,
    snapshot: Snapshot,
    learner_name: str,
    settings: Settings,
    class_count: int,
    seed: int,
    progress: Progress = ignore_progress,
) -> Learner:
    """Train a new learner on `snapshot` in this process, without checkpoints."""
    learner = _instantiate_learner(home, snapshot.modality, learner_name, settings, class_count)
    labelled = [to_example(home, snapshot, image) for image in snapshot.training]
    learner.fit(
        labelled, [to_learner_input(home, image) for image in snapshot.pool], seed, progress
    )
    return learner
