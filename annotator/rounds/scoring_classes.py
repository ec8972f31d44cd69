"""Score each mask only on the classes that it was drawn for."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from annotator.imaging.masks import load_mask
from annotator.projects.class_mapping import ClassMapping, get_class_mapping
from annotator.storage.home import Home
from annotator.storage.models import Image, Project
from learner.core.types import ClassMap, ClassSets
from learner.metrics.segmentation import MaskComparison, compare_masks


def can_score(project: Project, image: Image) -> bool:
    """Return whether the photo has a label that distinguishes some class from the background."""
    label = image.known_label
    return label is not None and (
        image.label is not None
        or len(get_class_mapping(project, label.mask.class_version).groups) > 1
    )


@dataclass(frozen=True)
class ScoringClasses:
    """The classes that a set of labels can score: current ones, and unions of them.

    A mask from before a split scores the union of the parts. For a mask from before a class was
    added, that class counts as background.
    """

    project: Project
    columns: ClassSets  # the current class ids that each scored class covers
    partial_groups: frozenset[ClassSets]  # `ClassMapping.groups` of the partial labels

    @classmethod
    def from_labels(cls, project: Project, images: Iterable[Image]) -> ScoringClasses:
        images = list(images)
        versions = {i.partial_label.mask.class_version for i in images if i.partial_label}
        partial_groups = frozenset(get_class_mapping(project, v).groups for v in versions)
        scoring = cls(project, (), partial_groups)
        partitions = {scoring._get_mapping(image).groups for image in images if image.known_label}
        partitions = partitions or {get_class_mapping(project, project.class_version).groups}
        columns = {group for groups in partitions for group in groups[1:]}
        return cls(project, tuple(sorted(columns, key=lambda ids: (len(ids), ids))), partial_groups)

    @property
    def names(self) -> list[str]:
        """The name of each class in a `compare` result."""
        return [" + ".join(self.project.classes[i - 1] for i in ids) for ids in self.columns]

    def can_score(self, image: Image) -> bool:
        return can_score(self.project, image)

    def _get_mapping(self, image: Image) -> ClassMapping:
        assert image.known_label is not None
        mapping = get_class_mapping(self.project, image.known_label.mask.class_version)
        # A mask without the split class is complete, but alone it would score only false positives
        # of the parts. So it is scored as the partial masks of its version are.
        if mapping.groups in self.partial_groups:
            return mapping
        return get_class_mapping(self.project, self.project.class_version)

    def compare(self, home: Home, image: Image, predicted: ClassMap) -> MaskComparison:
        """Compare `predicted`, in current class ids, with the complete or partial label."""
        assert image.known_label is not None
        true = load_mask(home, image.known_label.mask.sha256)
        if self.partial_groups:
            mapping = self._get_mapping(image)
            lookup = np.zeros(1 + len(mapping.classes), np.uint8)
            for group in mapping.groups[1:]:
                lookup[list(group)] = 1 + self.columns.index(group)
            predicted, true = lookup[predicted], lookup[mapping.convert_mask(true)]
        return compare_masks(predicted, true, len(self.columns))
