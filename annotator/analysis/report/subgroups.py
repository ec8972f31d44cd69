"""Accuracy for each value of a column of the patients table."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from annotator.projects import patient_metadata
from annotator.storage.models import Image
from annotator.utils.errors import NotFoundError
from learner.metrics.estimates import Proportion, estimate_proportion
from learner.metrics.results import ClassDice, DiceScores
from learner.metrics.segmentation import score_counts

_MIN_PATIENT_COUNT = 3  # a value that fewer patients share could identify them
_RARE_VALUE = f"values of fewer than {_MIN_PATIENT_COUNT} patients"
_MISSING_VALUE = "not recorded"
_MAX_DISTINCT_NUMBERS = 8  # a numeric column with more is binned


@dataclass(frozen=True)
class ImageResults:
    """Per-image results. Each mapping is keyed by image id."""

    group_ids: Mapping[int, int]  # the patient, or the group of near duplicates
    pixel_counts: Mapping[int, list[list[int]]]  # of test images, as `score_counts` takes them
    is_first_accepted: Mapping[int, bool]  # whether the first judged proposal was accepted as is


@dataclass(frozen=True)
class Subgroup:
    value: str
    image_count: int
    test_scores: DiceScores[ClassDice] | None
    accuracy: Proportion | None  # of the labelled pixels, which scores cubes
    judged_count: int  # images with a judged proposal
    acceptance_rate: float | None


@dataclass(frozen=True)
class SubgroupTable:
    column: str
    subgroups: list[Subgroup]


def _bin_into_quartiles(values: Mapping[int, str]) -> Mapping[int, str]:
    """Replace many distinct numbers, such as ages, by four ranges. Return other columns as is."""
    try:
        numbers = {image_id: float(text.replace(",", ".")) for image_id, text in values.items()}
    except ValueError:
        return values
    samples = list(numbers.values())
    if len(set(samples)) <= _MAX_DISTINCT_NUMBERS or not np.isfinite(samples).all():
        return values
    # Rounded, so that no edge reveals one patient's exact value.
    edges = [float(f"{quartile:.2g}") for quartile in np.percentile(samples, [25, 50, 75])]
    bin_names = [
        f"1: below {edges[0]:g}",
        f"2: {edges[0]:g} to below {edges[1]:g}",
        f"3: {edges[1]:g} to below {edges[2]:g}",
        f"4: {edges[2]:g} and above",
    ]
    return {
        image_id: bin_names[int(np.digitize(number, edges))] for image_id, number in numbers.items()
    }


def _group_by_value(
    images: Sequence[Image], column_key: str, group_ids: Mapping[int, int], show_rare_values: bool
) -> dict[str, list[Image]]:
    """Group `images` by their value in a column, ignoring case. Rare and missing values go last."""
    values = _bin_into_quartiles(patient_metadata.get_column_values(images, column_key))
    first_spellings: dict[str, str] = {}
    images_by_value = defaultdict(list)
    for image in images:
        value = values.get(image.id, _MISSING_VALUE)
        images_by_value[first_spellings.setdefault(value.casefold(), value)].append(image)
    merged: dict[str, list[Image]] = defaultdict(list)
    for value, members in sorted(images_by_value.items()):
        patient_count = len({group_ids[image.id] for image in members})
        is_shown = (
            show_rare_values or value == _MISSING_VALUE or patient_count >= _MIN_PATIENT_COUNT
        )
        merged[value if is_shown else _RARE_VALUE] += members
    return dict(sorted(merged.items(), key=lambda item: item[0] in (_RARE_VALUE, _MISSING_VALUE)))


def _score_subgroup(value: str, images: Sequence[Image], results: ImageResults) -> Subgroup:
    test_ids = [image.id for image in images if image.id in results.pixel_counts]
    pixel_counts = np.array([results.pixel_counts[image_id] for image_id in test_ids])
    group_ids = [results.group_ids[image_id] for image_id in test_ids]
    outcomes = [
        results.is_first_accepted[image.id]
        for image in images
        if image.id in results.is_first_accepted
    ]
    return Subgroup(
        value=value,
        image_count=len(images),
        test_scores=score_counts(pixel_counts, group_ids) if test_ids else None,
        accuracy=estimate_proportion(pixel_counts.sum(1)[:, [0, 2]], group_ids)
        if test_ids
        else None,
        judged_count=len(outcomes),
        acceptance_rate=float(np.mean(outcomes)) if outcomes else None,
    )


def compute_subgroups(
    images: Sequence[Image], column: str, results: ImageResults, show_rare_values: bool
) -> SubgroupTable:
    """Score `images` separately for each value of `column` in the patients table."""
    titles_by_key = patient_metadata.list_columns(images)
    column_key = patient_metadata.normalize_column_name(column)
    if column_key not in titles_by_key:
        choices = ", ".join(sorted(titles_by_key.values()))
        advice = f"Choose from: {choices}." if choices else "Import one with --patients."
        raise NotFoundError(
            "column", column, f"The patients table has no column '{column}' to report by. {advice}"
        )
    images_by_value = _group_by_value(images, column_key, results.group_ids, show_rare_values)
    subgroups = [
        _score_subgroup(value, members, results) for value, members in images_by_value.items()
    ]
    return SubgroupTable(titles_by_key[column_key], subgroups)
