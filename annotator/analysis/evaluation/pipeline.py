"""`evaluate`: choose the photos and the models, predict, score and write."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from annotator.analysis.evaluation import output
from annotator.analysis.evaluation.areas import AreaPairs
from annotator.analysis.evaluation.cross_validation import cross_validate, plan_cross_validation
from annotator.analysis.evaluation.models import EvaluatedModel, open_bundle_model, open_round_model
from annotator.analysis.evaluation.options import EvaluateOptions
from annotator.analysis.evaluation.overlap import (
    count_overlaps,
    describe_overlaps,
    find_overlaps,
    load_project_rows,
)
from annotator.analysis.evaluation.photo_sets import PhotoSet, load_held_out_set, open_directory_set
from annotator.analysis.evaluation.results import (
    TRAINED_OVERLAPS,
    Evaluation,
    ModelComparison,
    Overlap,
)
from annotator.analysis.evaluation.scoring import (
    ScoredPhoto,
    build_row,
    check_columns,
    compare_photo_areas,
    render_scored_photo,
    score_photos,
    score_subgroups,
    stack_counts,
    summarize_photos,
)
from annotator.jobs.runner import track_job
from annotator.projects.modality import Capability, require_capability
from annotator.projects.output_directory import OutputDirectory, PatientData
from annotator.projects.redaction import Redactor
from annotator.rounds.pipeline import yield_to_reviewers
from annotator.storage.garbage_collection import protect_from_gc
from annotator.storage.home import Home
from annotator.storage.models import Project
from annotator.utils.errors import InvalidValueError, NotFoundError
from annotator.utils.formatting import format_count
from learner.core.types import Progress, ignore_progress
from learner.metrics.estimates import compare_models
from learner.metrics.segmentation import compute_pooled_dice

_FOLD_WARNING = (
    "Each fold's model trained on the other folds' human-made labels only, so a round on all "
    "labels may do better. The intervals leave out the variation between training runs."
)


@dataclass(frozen=True)
class _ModelResults:
    name: str
    photos: Sequence[ScoredPhoto]  # worst first
    overlaps: Mapping[int, Overlap]  # by image id


def evaluate_model(
    home: Home | None,
    project: Project | None,
    options: EvaluateOptions | None = None,
    progress: Progress = ignore_progress,
) -> Evaluation:
    """Score a round or a bundle on the test set, a cohort or a directory, or cross-validate.

    A directory is not imported, and leaves no trace in the home. With a bundle and a directory,
    `home` and `project` may be None. Files that cannot be read are listed in `problems`.
    """
    options = options or EvaluateOptions()
    with _run_as_job(home, project, options, progress) as progress:
        return _Evaluator(home, project, options, progress).run()


@contextmanager
def _run_as_job(
    home: Home | None, project: Project | None, options: EvaluateOptions, progress: Progress
) -> Iterator[Progress]:
    with ExitStack() as stack:
        if home and project:
            require_capability(project, Capability.EVALUATION)
            progress = stack.enter_context(track_job(home, project, "evaluate", progress))
            stack.enter_context(yield_to_reviewers(home))
            if options.path is None:
                stack.enter_context(protect_from_gc(home))
        yield progress


@dataclass(frozen=True)
class _Evaluator:
    home: Home | None
    project: Project | None
    options: EvaluateOptions
    progress: Progress

    def run(self) -> Evaluation:
        options = self.options
        directory = self._open_output_directory()
        if options.folds:
            return self._evaluate_folds(directory)
        if options.model is not None:
            model = open_bundle_model(options.model)
        else:
            model = open_round_model(*self._require_project(), options.round)
        models = [model]
        if isinstance(options.against, int):
            models.append(open_round_model(*self._require_project(), options.against))
        elif options.against is not None:
            models.append(open_bundle_model(options.against))
        if options.path is None:
            photo_set = load_held_out_set(*self._require_project(), options.cohort)
            return self._evaluate_models(photo_set, models, directory)
        secret = self.project.secret if self.project else None
        with open_directory_set(options, model.classes, secret, self.progress) as photo_set:
            return self._evaluate_models(photo_set, models, directory)

    def _require_project(self) -> tuple[Home, Project]:
        if self.home is None or self.project is None:
            raise InvalidValueError(
                "project", "Without a project, only a bundle can be evaluated, on a directory."
            )
        return self.home, self.project

    def _open_output_directory(self) -> OutputDirectory | None:
        if self.options.out is None:
            return None
        patient_data = None
        if self.options.path is None:
            patient_data = PatientData(*self._require_project(), "evaluation")
        return output.open_output_directory(self.options.out, patient_data, output.FILENAMES)

    def _evaluate_models(
        self,
        photo_set: PhotoSet,
        models: Sequence[EvaluatedModel],
        directory: OutputDirectory | None,
    ) -> Evaluation:
        if not photo_set.images:
            raise _build_empty_set_error(photo_set)
        check_columns(photo_set, self.options.by)
        for model in models:
            model.build_class_lookup(photo_set.project.classes)
        rows = load_project_rows(self.home, self.project) if self.home and self.project else []
        results, *other_results = (
            _ModelResults(
                model.name,
                score_photos(photo_set, model.predict_set(photo_set, self.progress), self.progress),
                find_overlaps(photo_set, model.training, rows),
            )
            for model in models
        )
        evaluation, area_pairs = _build_evaluation(photo_set, results, self.options.by)
        evaluation.round = models[0].round.number if models[0].round else None
        for other in other_results:
            _add_comparison(evaluation, results, other, photo_set.classes.names)
        self._finish(evaluation, photo_set, results.photos, area_pairs, directory)
        return evaluation

    def _evaluate_folds(self, directory: OutputDirectory | None) -> Evaluation:
        plan = plan_cross_validation(*self._require_project(), self.options)
        photo_set = plan.photo_set
        check_columns(photo_set, self.options.by)
        photos = score_photos(photo_set, cross_validate(plan, self.progress), self.progress)
        overlap = Overlap.NONE if plan.are_patients_known else Overlap.UNKNOWN
        name = f"{plan.training.learner} in {plan.folds.count} folds"
        results = _ModelResults(name, photos, {photo.image.id: overlap for photo in photos})
        evaluation, area_pairs = _build_evaluation(photo_set, results, self.options.by)
        folds = [plan.folds.fold_by_image_id[photo.image.id] for photo in photos]
        for row, fold in zip(evaluation.rows, folds, strict=True):
            row.fold = fold + 1
        counts = stack_counts(photos)
        evaluation.fold_dice = [
            float(compute_pooled_dice(counts[[fold == index for fold in folds]].sum(0)))
            for index in range(plan.folds.count)
        ]
        evaluation.warnings.append(_FOLD_WARNING)
        self._finish(evaluation, photo_set, photos, area_pairs, directory)
        return evaluation

    def _finish(
        self,
        evaluation: Evaluation,
        photo_set: PhotoSet,
        photos: Sequence[ScoredPhoto],
        area_pairs: Sequence[AreaPairs],
        directory: OutputDirectory | None,
    ) -> None:
        output.check_not_withdrawn(photo_set.home, photo_set.project, photo_set.images)
        if directory is None:
            return
        photos = photos[: self.options.pictures]
        names = output.name_pictures([photo.image for photo in photos])
        for row, name in zip(evaluation.rows, names, strict=False):
            row.picture = name
        redactor = Redactor(self.home or photo_set.home)
        pictures = {
            name: partial(render_scored_photo, photo_set, redactor, photo)
            for name, photo in zip(names, photos, strict=True)
        }
        files = output.encode_files(evaluation, area_pairs)
        output.write_files(directory, files, pictures, self.progress)


def _build_empty_set_error(photo_set: PhotoSet) -> NotFoundError:
    if problems := photo_set.import_report.problems:
        advice = f"Refused: {format_count(len(problems), 'file')}, such as {problems[0].file}: "
        advice += f"{problems[0].reason}."
    elif photo_set.is_temporary:
        advice = "Name the masks' directory or annotation file with --masks."
    else:
        advice = "Import some, or evaluate a directory, or cross-validate with --folds 5."
    message = f"No photo in {photo_set.description} has a mask that a person made. {advice}"
    return NotFoundError("masks", photo_set.description, message)


def _build_evaluation(
    photo_set: PhotoSet, results: _ModelResults, columns: Sequence[str]
) -> tuple[Evaluation, list[AreaPairs]]:
    photos, overlaps, class_names = results.photos, results.overlaps, photo_set.classes.names
    unseen = [photo for photo in photos if overlaps[photo.image.id] not in TRAINED_OVERLAPS]
    overlap_counts = count_overlaps(overlaps)
    area_pairs = compare_photo_areas(photo_set, photos)
    warnings = describe_overlaps(results.name, overlap_counts)
    if photo_set.unscored_count:
        photo_count = format_count(photo_set.unscored_count, "photo")
        warnings.append(f"Left out for lack of a mask that a person made: {photo_count}.")
    are_patients_known = not overlap_counts[Overlap.UNKNOWN] and all(
        image.patient for image in photo_set.images
    )
    evaluation = Evaluation(
        **dict(summarize_photos(photos, class_names)),
        model=results.name,
        round=None,
        data=photo_set.description,
        split="split by patient" if are_patients_known else "split by photo",
        overlap=overlap_counts,
        unseen=summarize_photos(unseen, class_names) if 0 < len(unseen) < len(photos) else None,
        area_agreement=[pairs.agreement for pairs in area_pairs],
        subgroups=list(score_subgroups(photos, photo_set.group_ids, columns)),
        rows=[build_row(photo, class_names, overlaps[photo.image.id]) for photo in photos],
        warnings=warnings,
        problems=photo_set.import_report.problems,
        notes=photo_set.import_report.notes,
    )
    return evaluation, area_pairs


def _add_comparison(
    evaluation: Evaluation, results: _ModelResults, other: _ModelResults, class_names: Sequence[str]
) -> None:
    other_by_id = {photo.image.id: photo for photo in other.photos}
    other_photos = [other_by_id[photo.image.id] for photo in results.photos]
    groups = [photo.group for photo in results.photos]
    overlap_counts = count_overlaps(other.overlaps)
    evaluation.against = ModelComparison(
        model=other.name,
        scores=summarize_photos(other_photos, class_names),
        overlap=overlap_counts,
        difference=compare_models(stack_counts(results.photos), stack_counts(other_photos), groups),
    )
    for row, photo in zip(evaluation.rows, other_photos, strict=True):
        row.against_dice = photo.comparison.dice
    other_warnings = describe_overlaps(other.name, overlap_counts)
    evaluation.warnings += [line for line in other_warnings if line not in evaluation.warnings]
