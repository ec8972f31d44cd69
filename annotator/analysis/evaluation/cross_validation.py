"""`evaluate --folds`: the photos, the learner and the predictions of a cross-validation."""

from dataclasses import dataclass

from annotator.analysis.evaluation.folds import (
    Folds,
    FoldTraining,
    assign_folds,
    predict_out_of_fold,
)
from annotator.analysis.evaluation.options import EvaluateOptions
from annotator.analysis.evaluation.photo_sets import PhotoSet
from annotator.analysis.evaluation.predictions import CompressedMask, MasksByImageId
from annotator.projects.presets import resolve_settings
from annotator.projects.repository import get_round_in_use, list_images
from annotator.projects.splits import assign_group_ids, has_human_label
from annotator.rounds.records import RoundRecord, find_round
from annotator.rounds.scoring_classes import ScoringClasses
from annotator.storage.home import Home
from annotator.storage.models import ACTIVE_SPLITS, Project
from annotator.utils.errors import InvalidValueError
from learner.core.registry import DEFAULT_LEARNER
from learner.core.types import Progress

_START_ROUND = "start_round"


@dataclass(frozen=True)
class CrossValidationPlan:
    photo_set: PhotoSet
    folds: Folds
    training: FoldTraining
    are_patients_known: bool


def plan_cross_validation(
    home: Home, project: Project, options: EvaluateOptions
) -> CrossValidationPlan:
    """Use human-made labels only: the model behind an accepted mask trained on every fold."""
    assert options.folds
    with home.read() as session:
        all_images = list_images(session, project)
        if options.round is None:
            round_ = get_round_in_use(session, project)
        else:
            round_ = find_round(session, project, options.round)
    record = RoundRecord(**round_.record) if round_ else None
    learner = (options.learner or (record.learner if record else DEFAULT_LEARNER)).lower()
    round_settings = record.settings if record and record.learner == learner else {}
    if options.settings.get(_START_ROUND):
        raise InvalidValueError(
            _START_ROUND, f"{_START_ROUND} cannot be used with --folds: it trained on every fold."
        )
    overrides = {**round_settings, **options.settings}
    overrides.pop(_START_ROUND, None)
    settings = resolve_settings(project, learner, overrides)

    images = [image for image in all_images if image.split in ACTIVE_SPLITS]
    labelled = [image for image in images if has_human_label(image)]
    group_ids = assign_group_ids(all_images)
    folds = assign_folds(images, labelled, group_ids, options.folds, options.seed)
    classes = ScoringClasses.from_labels(project, labelled)
    return CrossValidationPlan(
        PhotoSet("the human-made labels", home, project, labelled, group_ids, classes),
        folds,
        FoldTraining(learner, settings, options.seed),
        all(image.patient for image in images),
    )


def cross_validate(plan: CrossValidationPlan, progress: Progress) -> MasksByImageId:
    home, project = plan.photo_set.home, plan.photo_set.project
    predictions = predict_out_of_fold(home, project, plan.folds, plan.training, progress)
    return {image.id: CompressedMask.encode(prediction.mask) for image, prediction in predictions}
