"""Resolve Label Studio's label names, which may be those of earlier classes."""

from collections.abc import Collection
from typing import NamedTuple

from annotator.datasets.importing.class_map import match_labels
from annotator.projects.class_mapping import get_class_mapping, get_classes_at, list_class_names
from annotator.storage.models import Project


class LabelIds(NamedTuple):
    class_ids: dict[str, int]  # by `normalize_label`
    class_version: int  # of those ids


def resolve_label_names(
    project: Project, labels: Collection[str], class_version: int, class_revision: int
) -> LabelIds:
    """Return the ids for an annotation with the normalized `labels`.

    Its task was sent at `class_revision`, with a mask of `class_version`. The annotation is in
    those classes, unless it uses a later one.
    """
    sent_version, sent_names = get_classes_at(project, class_revision)
    name_lists = list_class_names(project, class_version)
    class_ids: dict[str, int] = {}
    for names in [*name_lists, sent_names] if sent_version == class_version else name_lists:
        class_ids |= match_labels((), None, names)
    if class_ids.keys() >= set(labels):
        return LabelIds(class_ids, class_version)
    class_sets = get_class_mapping(project, class_version).class_sets
    merged_ids = {key: class_sets[i][0] for key, i in class_ids.items() if len(class_sets[i]) == 1}
    return LabelIds(merged_ids | match_labels((), None, project.classes), project.class_version)
