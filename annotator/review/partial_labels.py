"""Read masks of earlier class versions, and confine proposals to a photo's partial label."""

from collections.abc import Set
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from annotator.imaging.masks import load_mask, store_mask
from annotator.projects.class_mapping import ClassMapping, get_class_mapping
from annotator.storage.home import Home
from annotator.storage.models import Image, Mask, Project
from learner.core.types import ClassMap, Probabilities
from learner.ops.resize import get_size, resize_planes


@dataclass(frozen=True)
class PartialLabel:
    """A label from before a class was added or split. `values` index `mapping.class_sets`."""

    values: ClassMap
    mapping: ClassMapping

    def get_outline(self) -> NDArray[np.bool_]:
        """Return the pixels that are known not to be background."""
        return self.mapping.convert_mask(self.values) > 0

    def find_candidate_pixels(self, class_id: int) -> NDArray[np.bool_]:
        """Return the pixels that may be of `class_id`."""
        is_candidate = np.zeros(256, np.uint8)
        is_candidate[: len(self.mapping.class_sets)] = [
            class_id in ids for ids in self.mapping.class_sets
        ]
        return np.asarray(cv2.LUT(self.values, is_candidate)).view(bool)

    def exclude_classes(self, class_ids: Set[int]) -> PartialLabel:
        """Return a copy without `class_ids`. A pixel with no other candidate is background."""
        class_sets = tuple(
            tuple(i for i in candidates if i not in class_ids) or (0,)
            for candidates in self.mapping.class_sets
        )
        return replace(self, mapping=replace(self.mapping, class_sets=class_sets))

    def confine(self, mask: ClassMap, probabilities: Probabilities | None = None) -> ClassMap:
        """Return a copy of `mask` in which every pixel has one of its candidate classes.

        A pixel of another class takes its likeliest candidate by `probabilities`
        (1 + classes, height, width; of any size) or, without them, its first.
        """
        confined = mask.copy()
        for value, class_ids in enumerate(self.mapping.class_sets):
            is_candidate = np.isin(np.arange(256), class_ids)
            is_invalid = (self.values == value) & ~is_candidate[mask]
            if probabilities is None or len(class_ids) == 1:
                confined[is_invalid] = class_ids[0]
            elif is_invalid.any():
                likeliest = np.array(class_ids, np.uint8)[probabilities[list(class_ids)].argmax(0)]
                resized = cv2.resize(
                    likeliest, get_size(mask), interpolation=cv2.INTER_NEAREST_EXACT
                )
                confined[is_invalid] = resized[is_invalid]
        return confined

    def confine_probabilities(self, probabilities: Probabilities) -> Probabilities:
        """Condition `probabilities` (1 + classes, height, width) on each pixel's candidates."""
        confined = np.zeros_like(probabilities)
        for value, class_ids in enumerate(self.mapping.class_sets):
            region = ((self.values == value) * np.uint8(255))[None]
            weights = resize_planes(region, get_size(probabilities[0])) / np.float32(255)
            candidates = probabilities[list(class_ids)].clip(min=1e-6)
            confined[list(class_ids)] += weights * candidates / candidates.sum(0)
        return confined


def load_partial_label(home: Home, project: Project, image: Image) -> PartialLabel | None:
    if image.partial_label is None:
        return None
    mask = image.partial_label.mask
    return PartialLabel(
        load_mask(home, mask.sha256), get_class_mapping(project, mask.class_version)
    )


def load_converted_mask(home: Home, project: Project, mask: Mask) -> ClassMap:
    """Return any stored mask in current class ids, to show or edit. It may be partial."""
    return get_class_mapping(project, mask.class_version).convert_mask(load_mask(home, mask.sha256))


def store_repair(home: Home, project: Project, proposed: Mask, mask: ClassMap) -> str:
    """Store `mask`, an edit of `proposed` in current class ids, and return its hash.

    A verdict names its mask by hash, so equal pixels of two class versions must hash differently.
    """
    is_current = proposed.class_version == project.class_version
    return store_mask(home, mask, "" if is_current else f"class version {project.class_version}")


def describe_partial_label(mapping: ClassMapping) -> str:
    """Return a sentence for each question that a label of `mapping` leaves open."""
    background_ids, *foreground_sets = mapping.class_sets
    sentences = [
        f"“{name}” is not yet divided into {mapping.format_class_set(class_ids, ', ')}."
        for name, class_ids in zip(mapping.source_classes, foreground_sets, strict=True)
        if len(class_ids) > 1
    ]
    if added_ids := background_ids[1:]:
        sentences.append(f"Not yet checked for {mapping.format_class_set(added_ids, ', ')}.")
    return " ".join(sentences)
