"""A project's classes, with the number of labels that have each."""

from collections import Counter
from collections.abc import Sequence

from pydantic import BaseModel

from annotator.imaging.masks import (
    format_hex_colour,
    get_class_colour,
    get_unique_values,
    load_mask,
)
from annotator.projects.class_mapping import get_class_mapping
from annotator.projects.repository import list_images
from annotator.storage.home import Home
from annotator.storage.models import Image, Project, Split
from learner.core.parallel import parallel_map
from learner.core.types import Progress, ignore_progress


class ClassSummary(BaseModel):
    """One class. `labels` have it, and `undecided_labels` are partial ones that may have it."""

    number: int
    name: str
    colour: str
    labels: int
    undecided_labels: int


def load_label_classes(home: Home, images: Sequence[Image], progress: Progress) -> list[set[int]]:
    """Return the values in the mask of each photo's complete or partial label."""
    hashes = [label.mask.sha256 for image in images if (label := image.known_label)]
    values = []
    for mask_values in parallel_map(lambda h: get_unique_values(load_mask(home, h)), hashes):
        values.append(mask_values)
        progress("Reading labels", len(values), len(hashes))
    return values


def list_classes(
    home: Home, project: Project, progress: Progress = ignore_progress
) -> list[ClassSummary]:
    """Return the project's classes, in order of their numbers in masks."""
    with home.read() as session:
        images = list_images(session, project)
    labelled = [image for image in images if image.known_label and image.split != Split.SET_ASIDE]
    label_counts, undecided_counts = Counter[int](), Counter[int]()
    for image, values in zip(labelled, load_label_classes(home, labelled, progress), strict=True):
        if image.partial_label is None:
            label_counts.update(values)
            continue
        mapping = get_class_mapping(project, image.partial_label.mask.class_version)
        class_sets = [mapping.class_sets[value] for value in values]
        certain_ids = {class_ids[0] for class_ids in class_sets if len(class_ids) == 1}
        label_counts.update(certain_ids)
        undecided_counts.update(set().union(*class_sets) - certain_ids)
    return [
        ClassSummary(
            number=class_id,
            name=name,
            colour=format_hex_colour(get_class_colour(class_id)),
            labels=label_counts[class_id],
            undecided_labels=undecided_counts[class_id],
        )
        for class_id, name in enumerate(project.classes, 1)
    ]
