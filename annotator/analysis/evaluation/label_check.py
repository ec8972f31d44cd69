"""`labels check`: rank labels by the disagreement of models that did not train on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import ceil
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from annotator.analysis.evaluation import output
from annotator.analysis.evaluation.folds import FoldTraining, assign_folds, predict_out_of_fold
from annotator.analysis.evaluation.options import check_fold_count
from annotator.analysis.evaluation.pictures import render_comparison
from annotator.analysis.evaluation.predictions import CompressedMask
from annotator.formats.tabular import write_table
from annotator.imaging.masks import load_mask
from annotator.jobs.runner import track_job
from annotator.projects.modality import Capability, require_capability
from annotator.projects.output_directory import OutputDirectory, PatientData
from annotator.projects.presets import resolve_settings
from annotator.projects.redaction import Redactor, black_out
from annotator.projects.repository import get_round_in_use, list_images
from annotator.projects.splits import assign_group_ids
from annotator.review.second_look import SecondLook, load_second_looks, queue_second_look
from annotator.rounds.pipeline import yield_to_reviewers
from annotator.storage.garbage_collection import protect_from_gc
from annotator.storage.home import Home
from annotator.storage.models import ACTIVE_SPLITS, Image, Origin, Project, Round
from annotator.utils.errors import InvalidValueError
from learner.core.registry import DEFAULT_LEARNER
from learner.core.settings import Settings, get_default_steps
from learner.core.types import Prediction, Progress, ignore_progress
from learner.metrics.disagreement import compute_disagreement
from learner.metrics.segmentation import compute_mask_dice

DEFAULT_FOLDS = 3
_TABLE_FILENAME = "suspects.csv"
_FEATURE_SETTINGS = ("frozen_encoder", "patches", "crop", "close_up")  # the feature cache's key
# One fold's training, relative to a round's. Three folds cost under half of a round.
_STEP_FRACTION, _BATCH_FRACTION = 1 / 6, 0.6
_MIN_STEPS = 240


@dataclass(frozen=True)
class LabelCheckOptions:
    queue: int = 0  # how many of the worst labels should have a second look
    folds: int | None = None  # None: 3, or 2 for two patients
    settings: Mapping[str, object] = field(default_factory=dict)  # of the `quick` learner
    seed: int = 0
    out: Path | str | None = None  # a directory for the table and the pictures
    pictures: int = 50  # how many of the worst labels to write

    def __post_init__(self) -> None:
        check_fold_count(self.folds)
        for name in ("queue", "pictures"):
            if (count := getattr(self, name)) < 0:
                raise InvalidValueError(name, f"--{name} must be 0 or more, got {count}.")


class Suspect(BaseModel):
    image: str
    patient: str | None
    disagreement: float  # from 0 to 1; see `compute_disagreement`
    dice: float  # between the label and the prediction
    origin: Origin  # of the label
    label_area: int  # foreground pixels
    predicted_area: int
    second_look: SecondLook | None = None
    picture: str | None = None  # its path in the output directory


class LabelCheck(BaseModel):
    labels: int
    folds: int
    split: str  # "split by patient" or "split by photo"
    queued: int  # by this check
    suspects: list[Suspect]  # every checked label, worst first


@dataclass(frozen=True)
class _CheckedLabel:
    image: Image
    predicted: CompressedMask
    suspect: Suspect


def check_labels(
    home: Home,
    project: Project,
    options: LabelCheckOptions | None = None,
    progress: Progress = ignore_progress,
) -> LabelCheck:
    """Rank every label outside the test set and the cohorts, the most suspect first.

    It changes no label. `options.queue` adds the worst to the review queue.
    """
    options = options or LabelCheckOptions()
    require_capability(project, Capability.EVALUATION)
    directory = None
    if options.out is not None:
        patient_data = PatientData(home, project, "label check")
        directory = output.open_output_directory(options.out, patient_data, [_TABLE_FILENAME])
    with home.read() as session:
        all_images = list_images(session, project)
        round_in_use = get_round_in_use(session, project)
    images = [image for image in all_images if image.split in ACTIVE_SPLITS and image.label]
    group_ids = assign_group_ids(all_images)
    group_count = len({group_ids[image.id] for image in images})
    fold_count = options.folds or min(max(group_count, 2), DEFAULT_FOLDS)
    folds = assign_folds([], images, group_ids, fold_count, options.seed)
    settings = _choose_settings(project, round_in_use, len(images), options.settings)
    training = FoldTraining(DEFAULT_LEARNER, settings, options.seed)
    with (
        track_job(home, project, "label-check", progress) as progress,
        yield_to_reviewers(home),
        protect_from_gc(home),
    ):
        checked = [
            _check_label(home, image, prediction)
            for image, prediction in predict_out_of_fold(home, project, folds, training, progress)
        ]
        checked.sort(key=lambda item: (-item.suspect.disagreement, item.image.name))
        output.check_not_withdrawn(home, project, images)
        queued_count = _queue_worst(home, project, checked, options.queue)
        if directory:
            _write_output(home, directory, checked, options.pictures, progress)
    return LabelCheck(
        labels=len(checked),
        folds=fold_count,
        split="split by patient" if all(image.patient for image in images) else "split by photo",
        queued=queued_count,
        suspects=[item.suspect for item in checked],
    )


def _choose_settings(
    project: Project, round_: Round | None, label_count: int, overrides: Mapping[str, object]
) -> Settings:
    """Return a short training without close-ups, on the features that `round_` has stored."""
    round_settings = round_.record["settings"] if round_ else {}
    is_frozen = "frozen_encoder" in round_settings and not round_settings.get("trainable_encoder")
    feature_settings = {name: round_settings[name] for name in _FEATURE_SETTINGS if is_frozen}
    defaults = resolve_settings(project, DEFAULT_LEARNER, feature_settings)
    steps = max(round(_STEP_FRACTION * get_default_steps(label_count)), _MIN_STEPS)
    short_training = {
        "steps": steps,
        "batch": ceil(_BATCH_FRACTION * defaults.batch),
        "learning_rate": 0.01,
        "close_ups": 0,
        "mirrors": 1,
    }
    return resolve_settings(
        project, DEFAULT_LEARNER, {**feature_settings, **short_training, **overrides}
    )


def _check_label(home: Home, image: Image, prediction: Prediction) -> _CheckedLabel:
    assert image.label
    label = load_mask(home, image.label.mask.sha256)
    suspect = Suspect(
        image=image.name,
        patient=image.patient,
        disagreement=compute_disagreement(prediction.probabilities, label),
        dice=compute_mask_dice(prediction.mask, label),
        origin=image.label.mask.origin,
        label_area=int(np.count_nonzero(label)),
        predicted_area=int(np.count_nonzero(prediction.mask)),
    )
    return _CheckedLabel(image, CompressedMask.encode(prediction.mask), suspect)


def _queue_worst(home: Home, project: Project, checked: Sequence[_CheckedLabel], count: int) -> int:
    """Queue the worst `count` labels, not counting those that a second look has confirmed."""
    images = [item.image for item in checked]
    with home.read() as session:
        states = load_second_looks(session, project, images)
    candidates = [image for image in images if states.get(image.id) != SecondLook.CONFIRMED]
    queued_count = 0
    for position, image in enumerate(candidates[:count]):
        if image.id not in states:
            with home.write(project) as session:
                if queue_second_look(home, session, image, position / count):
                    states[image.id] = SecondLook.QUEUED
                    queued_count += 1
    for item in checked:
        item.suspect.second_look = states.get(item.image.id)
    return queued_count


def _render_picture(home: Home, redactor: Redactor, item: _CheckedLabel) -> bytes:
    assert item.image.label
    label = load_mask(home, item.image.label.mask.sha256)
    pixels = redactor.load_pixels(item.image)
    boxes = redactor.find_boxes(item.image)
    label, predicted = (black_out(mask, boxes) for mask in (label, item.predicted.decode()))
    return render_comparison(pixels, label, predicted, item.suspect.dice)


def _write_output(
    home: Home,
    directory: OutputDirectory,
    checked: Sequence[_CheckedLabel],
    picture_count: int,
    progress: Progress,
) -> None:
    redactor, pictures = Redactor(home), {}
    names = output.name_pictures([item.image for item in checked[:picture_count]])
    for name, item in zip(names, checked, strict=False):
        item.suspect.picture = name
        pictures[name] = partial(_render_picture, home, redactor, item)
    table = write_table(
        list(Suspect.model_fields), ([*dict(item.suspect).values()] for item in checked)
    )
    output.write_files(directory, {_TABLE_FILENAME: table}, pictures, progress)
