"""How the class ids of a stored mask or model relate to the project's current classes."""

from dataclasses import dataclass

import numpy as np

from annotator.storage.class_version import ClassesChangedError
from annotator.storage.models import Project, Round
from annotator.utils.errors import ConflictError
from learner.core.types import ClassMap, ClassSets, Probabilities


class RetiredModelError(ConflictError):
    """The model of `round_number` (None: a draft) predates a class that was added or split."""

    def __init__(self, round_number: int | None) -> None:
        name = f"The model of round {round_number}" if round_number else "The draft model"
        super().__init__(
            "model",
            f"{name} is retired: a class has been added or split since it was trained. "
            "Run a new round.",
        )
        self.round_number = round_number


@dataclass(frozen=True)
class ClassMapping:
    """Maps the ids of `source_classes` to those of `classes`. Id 0 is the background in both.

    Attributes:
        class_sets: For each source id, the ids that its pixels may have now, in ascending order.
            The background has several after a class is added, and a class after it is split.
    """

    source_classes: tuple[str, ...]
    classes: tuple[str, ...]
    class_sets: ClassSets

    @property
    def is_exact(self) -> bool:
        """Whether each source id has one candidate, so that every mask stays complete."""
        return all(len(class_ids) == 1 for class_ids in self.class_sets)

    @property
    def is_identity(self) -> bool:
        return self.class_sets == tuple((value,) for value in range(1 + len(self.classes)))

    @property
    def groups(self) -> ClassSets:
        """The finest partition of the current ids that a source mask distinguishes.

        The group that contains the background is first.
        """
        groups: list[set[int]] = []
        for class_ids in map(set, self.class_sets):
            overlapping = [group for group in groups if group & class_ids]
            groups = [group for group in groups if not group & class_ids]
            groups.append(class_ids.union(*overlapping))
        return tuple(sorted(tuple(sorted(group)) for group in groups))

    def merge_groups(self, mask: ClassMap) -> ClassMap:
        """Replace each current class id in `mask` by the index of its group in `groups`."""
        lookup = np.zeros(1 + len(self.classes), np.uint8)
        for index, class_ids in enumerate(self.groups):
            lookup[list(class_ids)] = index
        return lookup[mask]

    def is_complete(self, mask: ClassMap) -> bool:
        """Return whether `mask` determines the current class of every pixel."""
        ambiguous = (value for value, ids in enumerate(self.class_sets) if len(ids) > 1)
        return not any((mask == value).any() for value in ambiguous)

    def convert_mask(self, mask: ClassMap) -> ClassMap:
        """Return `mask` in current ids. A pixel with several candidates takes the first."""
        if all(class_ids[0] == value for value, class_ids in enumerate(self.class_sets)):
            return mask
        return np.array([class_ids[0] for class_ids in self.class_sets], np.uint8)[mask]

    def convert_probabilities(self, probabilities: Probabilities) -> Probabilities:
        """Convert (1 + source classes, height, width), dividing equally among candidates."""
        if self.is_identity:
            return probabilities
        converted = np.zeros((1 + len(self.classes), *probabilities.shape[1:]), np.float32)
        for plane, class_ids in zip(probabilities, self.class_sets, strict=True):
            converted[list(class_ids)] += plane / len(class_ids)
        return converted

    def format_class_set(self, class_ids: tuple[int, ...], separator: str) -> str:
        names = ["background", *self.classes]
        return separator.join(names[class_id] for class_id in class_ids)


def list_class_names(project: Project, version: int) -> list[list[str]]:
    """Return each list of names that the ids of `version` have had, oldest first."""
    names = [change["classes"] for change in project.class_history if change["version"] == version]
    return [*names, project.classes] if version == project.class_version else names


def get_classes_at(project: Project, revision: int) -> tuple[int, list[str]]:
    """Return the class version and the names that the project had at `class_revision`."""
    if revision < project.class_revision:
        change = project.class_history[revision]
        return change["version"], change["classes"]
    return project.class_version, project.classes


def get_class_mapping(
    project: Project, version: int, target_version: int | None = None
) -> ClassMapping:
    """Return the mapping from the ids of `version` to those of the current or `target_version`."""
    if target_version is None:
        target_version = project.class_version
    if version > project.class_version:
        raise ClassesChangedError
    source_classes = list_class_names(project, version)[-1]
    class_sets = [{value} for value in range(1 + len(source_classes))]
    for change in project.class_history:
        if version <= change["version"] < target_version:
            class_sets = [
                {new_id for old_id in class_ids for new_id in change["class_sets"][old_id]}
                for class_ids in class_sets
            ]
    return ClassMapping(
        tuple(source_classes),
        tuple(list_class_names(project, target_version)[-1]),
        tuple(tuple(sorted(class_ids)) for class_ids in class_sets),
    )


def is_model_retired(project: Project, round_: Round) -> bool:
    return not get_class_mapping(project, round_.class_version).is_exact


def get_model_mapping(project: Project, round_: Round) -> ClassMapping:
    """Return the exact mapping of a model's outputs, or raise `RetiredModelError`."""
    if is_model_retired(project, round_):
        raise RetiredModelError(round_.number)
    return get_class_mapping(project, round_.class_version)
