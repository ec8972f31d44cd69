"""True and predicted areas, and their Bland–Altman agreement."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from annotator.analysis.evaluation.results import AreaAgreement, AreaUnit
from annotator.analysis.measurement.geometry import measure_mask
from annotator.analysis.measurement.scales import Scale
from learner.core.types import ClassMap
from learner.metrics.bland_altman import compute_bland_altman


@dataclass(frozen=True)
class PhotoAreas:
    """Each array is (2, 1 + classes): predicted and true areas, of all classes and then of each."""

    pixels: np.ndarray
    square_cm: np.ndarray | None  # None without a scale
    has_class_areas: bool  # False for a partial label


@dataclass(frozen=True)
class AreaPairs:
    """The points of one Bland–Altman plot."""

    predicted: np.ndarray
    true: np.ndarray
    agreement: AreaAgreement


def measure_areas(
    masks: tuple[ClassMap, ClassMap], class_count: int, scale: Scale, is_complete: bool
) -> PhotoAreas:
    """Measure `masks`: the predicted one and the true one."""
    counts = np.array(
        [
            cv2.calcHist([mask], [0], None, [class_count], [1, class_count + 1]).ravel()
            for mask in masks
        ],
        float,
    )
    square_cm = None
    if scale.source != "none":
        sizes = [measure_mask(mask, class_count, scale.homography) for mask in masks]
        square_cm = np.array([size.area * np.r_[1, size.class_fractions] for size in sizes])
    return PhotoAreas(np.c_[counts.sum(1), counts], square_cm, is_complete)


def _select_areas(photo: PhotoAreas, unit: AreaUnit, column: int) -> np.ndarray | None:
    """Return (predicted, true), or None where the photo does not count.

    A class that neither mask has would add a perfect agreement that measures nothing.
    """
    areas = photo.pixels if unit != "cm²" else photo.square_cm
    if areas is None or not areas[:, column].any() or (column and not photo.has_class_areas):
        return None
    return areas[:, column]


def compare_areas(
    photos: Sequence[PhotoAreas], groups: Sequence[int], class_names: Sequence[str]
) -> Iterator[AreaPairs]:
    """Yield the agreement in each unit, for all classes together and, if several, for each."""
    units: list[AreaUnit] = ["cm²", "px", "%"]
    if all(photo.square_cm is not None for photo in photos):
        units.remove("px")
    for column, class_name in enumerate([None, *(class_names if len(class_names) > 1 else ())]):
        for unit in units:
            selected = [
                (areas, group)
                for photo, group in zip(photos, groups, strict=True)
                if (areas := _select_areas(photo, unit, column)) is not None
            ]
            if not selected:
                continue
            predicted, true = np.array([areas for areas, _ in selected]).T
            statistics = compute_bland_altman(
                predicted, true, [group for _, group in selected], relative=unit == "%"
            )
            agreement = AreaAgreement(**dict(statistics), class_name=class_name, unit=unit)
            yield AreaPairs(predicted, true, agreement)
