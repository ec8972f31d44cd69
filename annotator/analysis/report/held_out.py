"""The report's cohorts, agreement on area and failure cases, from stored predictions."""

from collections.abc import Sequence
from dataclasses import dataclass

from annotator.analysis.evaluation.area_plot import plot_bland_altman
from annotator.analysis.evaluation.models import open_round_model
from annotator.analysis.evaluation.overlap import count_overlaps, find_overlaps, load_project_rows
from annotator.analysis.evaluation.photo_sets import PhotoSet, load_held_out_set
from annotator.analysis.evaluation.predictions import load_stored_predictions
from annotator.analysis.evaluation.results import AreaAgreement, Overlap
from annotator.analysis.evaluation.scoring import (
    ScoredPhoto,
    compare_photo_areas,
    render_scored_photo,
    score_photos,
    summarize_photos,
)
from annotator.projects.redaction import Redactor
from annotator.projects.repository import get_round_in_use
from annotator.projects.splits import count_cohort_images
from annotator.rounds.dependencies import can_predict
from annotator.storage.home import Home
from annotator.storage.models import Project
from annotator.utils.errors import InvalidValueError
from learner.core.types import Progress
from learner.metrics.estimates import Estimates


@dataclass(frozen=True)
class HeldOutScores:
    """The model in use on a cohort or the test set."""

    estimates: Estimates
    overlap: dict[Overlap, int]
    areas: list[AreaAgreement]  # of all classes together
    area_plot: bytes  # SVG
    failures: list[tuple[ScoredPhoto, bytes]]  # worst first, each with its JPEG


@dataclass(frozen=True)
class HeldOutSet:
    cohort: str | None  # None: the test set
    scores: HeldOutScores | None  # None until the model in use has predicted all of it


def _load_photo_sets(home: Home, project: Project) -> dict[str | None, PhotoSet]:
    """Return the test set (None) and the cohorts. There are none without a model in use."""
    with home.read() as session:
        if get_round_in_use(session, project) is None:
            return {}
        cohorts = count_cohort_images(session, project)
    return {name: load_held_out_set(home, project, name) for name in (None, *cohorts)}


def predict_held_out_sets(
    home: Home, project: Project, needs_failures: bool, progress: Progress
) -> None:
    """Store the missing predictions for the cohorts and, for failure cases, for the test set."""
    for cohort, photo_set in _load_photo_sets(home, project).items():
        if needs_failures or (cohort and can_predict(home, project)):
            open_round_model(home, project).predict_set(photo_set, progress)


def _score_photo_set(
    photo_set: PhotoSet, failure_count: int, progress: Progress
) -> HeldOutScores | None:
    home, project = photo_set.home, photo_set.project
    if not photo_set.images:
        return None
    model = open_round_model(home, project)
    assert model.round
    masks = load_stored_predictions(photo_set, model.round)
    if len(masks) < len(photo_set.images):
        return None
    photos = score_photos(photo_set, masks, progress)
    area_pairs = [p for p in compare_photo_areas(photo_set, photos) if not p.agreement.class_name]
    overlaps = find_overlaps(photo_set, model.training, load_project_rows(home, project))
    redactor = Redactor(home)
    return HeldOutScores(
        estimates=summarize_photos(photos, photo_set.classes.names),
        overlap=count_overlaps(overlaps),
        areas=[pairs.agreement for pairs in area_pairs],
        area_plot=plot_bland_altman(area_pairs),
        failures=[(p, render_scored_photo(photo_set, redactor, p)) for p in photos[:failure_count]],
    )


def score_held_out_sets(
    home: Home, project: Project, failure_count: int, progress: Progress
) -> Sequence[HeldOutSet]:
    """Score the test set and each cohort, with up to `failure_count` pictures for each."""
    held_out_sets = [
        HeldOutSet(cohort, _score_photo_set(photo_set, failure_count, progress))
        for cohort, photo_set in _load_photo_sets(home, project).items()
    ]
    if failure_count and not any(item.scores for item in held_out_sets):
        raise InvalidValueError(
            "failures",
            f"--failures is {failure_count}, but no model in use has predicted a test set or a "
            "cohort with masks. Omit it.",
        )
    return held_out_sets
