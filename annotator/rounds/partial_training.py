"""The candidate classes with which a round trains on its partial labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from annotator.imaging.masks import get_unique_values, load_mask
from annotator.projects.class_mapping import get_class_mapping
from annotator.storage.home import Home
from annotator.storage.models import Image, Project
from learner.core.types import ClassSets


@dataclass(frozen=True)
class PartialTargets:
    class_sets: Mapping[int, ClassSets] = field(default_factory=dict)  # by image id
    unseen_classes: Sequence[str] = ()  # candidates that no complete label has yet


def find_partial_targets(home: Home, project: Project, images: Sequence[Image]) -> PartialTargets:
    """Return `Example.class_sets` for each of the training `images` that has a partial label.

    A class without any example is no candidate: nothing would tell the model where it is, so the
    model would predict it at random.
    """
    versions = {i.id: i.partial_label.mask.class_version for i in images if i.partial_label}
    mappings = {version: get_class_mapping(project, version) for version in {*versions.values()}}
    all_sets = [class_ids for mapping in mappings.values() for class_ids in mapping.class_sets]
    unseen_ids = {i for ids in all_sets if len(ids) > 1 for i in ids} - {0}
    labels = [image.label for image in images if image.label]
    for label in sorted(labels, key=lambda label: label.mask.class_version, reverse=True):
        if not unseen_ids:
            break
        unseen_ids -= get_unique_values(load_mask(home, label.mask.sha256))
    class_sets = {
        version: tuple(
            tuple(i for i in ids if i not in unseen_ids) or ids[:1] for ids in mapping.class_sets
        )
        for version, mapping in mappings.items()
    }
    return PartialTargets(
        {image_id: class_sets[version] for image_id, version in versions.items()},
        [project.classes[class_id - 1] for class_id in sorted(unseen_ids)],
    )
