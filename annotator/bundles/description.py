"""What a bundle says of its model's data and scores: only counts and aggregates."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from sqlalchemy import exists, select

from annotator.analysis.report.subgroups import ImageResults, compute_subgroups
from annotator.projects.class_mapping import get_class_mapping
from annotator.projects.patient_metadata import normalize_patient_id
from annotator.projects.repository import list_images
from annotator.projects.splits import TRAINING_ROLES, assign_group_ids
from annotator.rounds.bundle_manifest import FORMAT_VERSION, SubgroupScores, TrainingCounts
from annotator.rounds.records import Scored, get_training_calibrations, show_round
from annotator.spectral.report_context import estimate_fold_accuracies
from annotator.storage.home import Home
from annotator.storage.models import (
    Image,
    InheritedHash,
    Mask,
    Project,
    Round,
    RoundImage,
    RoundRole,
)
from annotator.utils.errors import InvalidValueError
from learner.metrics.segmentation import score_counts

SIZE_COLUMN = "labelled area"
# The largest fraction of the photo in each subgroup.
_SIZE_BINS = {0.0: "none", 0.01: "up to 1%", 0.1: "over 1%, up to 10%", np.inf: "over 10%"}


def describe_round(
    home: Home, project: Project, round_: Round, columns: Sequence[str]
) -> dict[str, object]:
    """Return the fields of the `BundleManifest` of `round_`, except its hashes."""
    summary = show_round(home, project, round_.require_number())
    with home.read() as session:
        stored_project = session.get_one(Project, project.id)
        images = {image.id: image for image in list_images(session, project)}
        usages = session.execute(
            select(RoundImage.image_id, RoundImage.role, RoundImage.counts, Mask.origin)
            .outerjoin(Mask, Mask.id == RoundImage.mask_id)
            .where(RoundImage.round_id == round_.id)
        ).all()
        is_warm_start = session.scalar(select(exists().where(InheritedHash.round_id == round_.id)))
        calibrations = get_training_calibrations(session, round_)
    patients = [images[row.image_id].patient for row in usages if row.role in TRAINING_ROLES]
    test_counts = {r.image_id: r.counts for r in usages if r.role == RoundRole.TEST and r.counts}
    if columns and not test_counts:
        raise InvalidValueError("by", f"Round {summary.number} has no test scores to split.")
    classes = get_class_mapping(stored_project, round_.class_version).source_classes
    new_names = dict(zip(summary.classes, classes, strict=True))

    def describe_scores(scores: Scored | None) -> Scored | None:
        if scores is None:
            return None
        names = [new_names.get(name, name) for name in summary.get_class_names(scores)]
        return scores.model_copy(update={"masks_digest": None, "class_names": names})

    leaks = {"validation": summary.validation_leak, "test": summary.test_leak}
    return {
        "format_version": FORMAT_VERSION,
        "kind": project.kind,
        "classes": classes,
        "unseen_classes": [new_names[name] for name in summary.unseen_classes],
        "learner": summary.learner,
        # The number of a start round would mean another round in another project.
        "settings": {n: value for n, value in summary.settings.items() if n != "start_round"},
        "seed": summary.seed,
        "versions": summary.versions,
        "data": TrainingCounts(
            labels=summary.labels,
            unlabelled=sum(row.role == RoundRole.UNLABELLED for row in usages),
            patients=_count_patients(patients),
            origins=Counter(row.origin for row in usages if row.role == RoundRole.TRAIN),
            is_warm_start=bool(is_warm_start),
        ),
        "validation": describe_scores(summary.validation),
        "test": describe_scores(summary.test),
        "leaks": [name for name, has_leaked in leaks.items() if has_leaked],
        "folds": summary.folds,
        "fold_accuracies": estimate_fold_accuracies(home, project, round_, [*images.values()])
        if summary.folds
        else [],
        "subgroups": list(_score_subgroups(images, test_counts, columns)),
        "bands": stored_project.bands,
        "calibrations": calibrations,
    }


def _count_patients(patients: Sequence[str | None]) -> int | None:
    known = [normalize_patient_id(patient) for patient in patients if patient]
    return len(set(known)) if len(known) == len(patients) else None


def _score_subgroups(
    images: Mapping[int, Image], test_counts: dict[int, list[list[int]]], columns: Sequence[str]
) -> Iterator[SubgroupScores]:
    group_ids = assign_group_ids(list(images.values()))
    test_images = [images[image_id] for image_id in test_counts]
    ids_by_limit = defaultdict(list)
    for image in test_images:
        # Each class's true positives and false negatives.
        fraction = np.array(test_counts[image.id])[:, ::2].sum() / (image.width * image.height)
        ids_by_limit[next(limit for limit in _SIZE_BINS if fraction <= limit)].append(image.id)
    for limit, image_ids in sorted(ids_by_limit.items()):
        counts = np.array([test_counts[image_id] for image_id in image_ids])
        scores = score_counts(counts, [group_ids[image_id] for image_id in image_ids])
        yield SubgroupScores(column=SIZE_COLUMN, value=_SIZE_BINS[limit], scores=scores)
    results = ImageResults(group_ids, test_counts, is_first_accepted={})
    for column in columns:
        table = compute_subgroups(test_images, column, results, show_rare_values=False)
        for subgroup in table.subgroups:
            assert subgroup.test_scores
            yield SubgroupScores(
                column=table.column, value=subgroup.value, scores=subgroup.test_scores
            )
