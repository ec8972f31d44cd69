"""Compare predicted masks with labels, and aggregate the results."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from annotator.analysis.evaluation.areas import AreaPairs, PhotoAreas, compare_areas, measure_areas
from annotator.analysis.evaluation.photo_sets import PhotoSet
from annotator.analysis.evaluation.pictures import render_comparison
from annotator.analysis.evaluation.predictions import CompressedMask, MasksByImageId
from annotator.analysis.evaluation.results import ClassRow, Overlap, PhotoRow, SubgroupScores
from annotator.analysis.measurement.scales import find_scale
from annotator.analysis.report.subgroups import ImageResults, compute_subgroups
from annotator.imaging.masks import load_mask
from annotator.projects.class_mapping import get_class_mapping
from annotator.projects.redaction import Redactor, black_out
from annotator.storage.models import Image
from learner.core.parallel import parallel_map
from learner.core.types import ClassMap, Progress
from learner.metrics.estimates import Estimates, estimate_scores
from learner.metrics.segmentation import MaskComparison, compute_class_metrics, score_counts
from learner.ops.resize import get_size

_AREA_COLUMN = "true area"
_AREA_BIN_EDGES = (1e-12, 0.01, 0.1)  # fractions of the photo
_AREA_BIN_NAMES = ("empty", "below 1% of the photo", "1% to 10%", "10% or more")


@dataclass(frozen=True)
class ScoredPhoto:
    image: Image
    group: int
    predicted: CompressedMask
    comparison: MaskComparison
    areas: PhotoAreas


def load_true_mask(photo_set: PhotoSet, image: Image, predicted: ClassMap) -> ClassMap:
    """Return the label in the current classes. A partial one follows `predicted` where it can."""
    assert image.known_label
    stored_mask = image.known_label.mask
    mask = load_mask(photo_set.home, stored_mask.sha256)
    if image.label:
        return mask
    mapping = get_class_mapping(photo_set.project, stored_mask.class_version)
    is_candidate = np.zeros((len(mapping.class_sets), 1 + len(mapping.classes)), bool)
    for value, class_ids in enumerate(mapping.class_sets):
        is_candidate[value, list(class_ids)] = True
    return np.where(is_candidate[mask, predicted], predicted, mapping.convert_mask(mask))


def score_photos(
    photo_set: PhotoSet, masks: MasksByImageId, progress: Progress
) -> list[ScoredPhoto]:
    """Return the results of `photo_set.images`, from the worst Dice to the best."""
    home, class_count = photo_set.home, len(photo_set.project.classes)

    def score_photo(image: Image) -> ScoredPhoto:
        predicted = masks[image.id].decode()
        pair = predicted, load_true_mask(photo_set, image, predicted)
        return ScoredPhoto(
            image,
            photo_set.group_ids[image.id],
            masks[image.id],
            photo_set.classes.compare(home, image, predicted),
            measure_areas(pair, class_count, find_scale(home, image), image.label is not None),
        )

    photos = []
    for photo in parallel_map(score_photo, photo_set.images):
        photos.append(photo)
        progress("Scoring", len(photos), len(photo_set.images))
    return sorted(photos, key=_get_rank_key)


def _get_rank_key(photo: ScoredPhoto) -> tuple[float, int, str]:
    """Among photos with equal Dice, such as 0, the larger error is worse."""
    comparison = photo.comparison
    return comparison.dice, comparison.correct - comparison.pixels, photo.image.name


def summarize_photos(photos: Sequence[ScoredPhoto], class_names: Sequence[str]) -> Estimates:
    comparisons, groups = [p.comparison for p in photos], [p.group for p in photos]
    return estimate_scores(comparisons, groups, class_names)


def compare_photo_areas(photo_set: PhotoSet, photos: Sequence[ScoredPhoto]) -> list[AreaPairs]:
    areas, groups = [photo.areas for photo in photos], [photo.group for photo in photos]
    return list(compare_areas(areas, groups, photo_set.project.classes))


def render_scored_photo(photo_set: PhotoSet, redactor: Redactor, photo: ScoredPhoto) -> bytes:
    """Return the JPEG of `render_comparison`. `redactor` is that of the user's home."""
    if photo_set.is_temporary:
        pixels = photo_set.load_input(photo.image).pixels()
        boxes, size = redactor.match_boxes(pixels), get_size(pixels)
        pixels = black_out(pixels, boxes)
    else:
        boxes, size = redactor.find_boxes(photo.image), photo.image.size
        pixels = redactor.load_pixels(photo.image)
    predicted = photo.predicted.decode()
    true = load_true_mask(photo_set, photo.image, predicted)
    # The model saw the redacted regions, so its mask could trace a tattoo.
    true, predicted = (black_out(mask, boxes, size) for mask in (true, predicted))
    return render_comparison(pixels, true, predicted, photo.comparison.dice)


def stack_counts(photos: Sequence[ScoredPhoto]) -> np.ndarray:
    return np.stack([photo.comparison.counts for photo in photos])


def build_row(photo: ScoredPhoto, class_names: Sequence[str], overlap: Overlap) -> PhotoRow:
    metrics = compute_class_metrics(photo.comparison.counts, photo.comparison.distances)
    square_cm = photo.areas.square_cm
    return PhotoRow(
        image=photo.image.name,
        patient=photo.image.patient,
        overlap=overlap,
        dice=photo.comparison.dice,
        true_area=int(photo.areas.pixels[1, 0]),
        predicted_area=int(photo.areas.pixels[0, 0]),
        true_area_cm2=None if square_cm is None else square_cm[1, 0],
        predicted_area_cm2=None if square_cm is None else square_cm[0, 0],
        classes=[
            ClassRow.model_validate({"name": name, **values})
            for name, values in zip(class_names, metrics, strict=True)
        ],
    )


def check_columns(photo_set: PhotoSet, columns: Sequence[str]) -> None:
    """Raise `NotFoundError` for a column that the photos lack, before any model runs."""
    for column in columns:
        compute_subgroups(photo_set.images, column, ImageResults(photo_set.group_ids, {}, {}), True)


def score_subgroups(
    photos: Sequence[ScoredPhoto], group_ids: Mapping[int, int], columns: Sequence[str]
) -> Iterator[SubgroupScores]:
    """Yield the scores for each value of `columns`, and then for each range of true area."""
    counts = {photo.image.id: photo.comparison.counts.tolist() for photo in photos}
    images = sorted((photo.image for photo in photos), key=lambda image: image.id)
    for column in columns:
        table = compute_subgroups(images, column, ImageResults(group_ids, counts, {}), True)
        for subgroup in table.subgroups:
            assert subgroup.test_scores
            yield SubgroupScores(
                **dict(subgroup.test_scores), column=table.column, value=subgroup.value
            )
    photos_by_bin = defaultdict(list)
    for photo in photos:
        fraction = photo.areas.pixels[1, 0] / photo.comparison.pixels
        photos_by_bin[int(np.digitize(fraction, _AREA_BIN_EDGES))].append(photo)
    for index, members in sorted(photos_by_bin.items()):
        scores = score_counts(stack_counts(members), [photo.group for photo in members])
        yield SubgroupScores(**dict(scores), column=_AREA_COLUMN, value=_AREA_BIN_NAMES[index])
