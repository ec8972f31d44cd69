"""A requested change of classes: its validation, and the project that results."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict

from annotator.projects.modality import Capability, get_modality, require_capability
from annotator.projects.repository import MAX_CLASSES, check_name
from annotator.storage.models import ClassChangeRecord, Project
from annotator.utils.errors import InvalidValueError
from annotator.utils.formatting import format_count


class ClassChange(BaseModel):
    """Replace the existing classes `names` by `new_names`. An addition has no `names`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    action: Literal["add", "rename", "merge", "split"]
    names: tuple[str, ...] = ()
    new_names: tuple[str, ...] = ()


_NAME_COUNTS = {  # the allowed lengths of `names` and of `new_names`
    "add": (range(1), range(1, MAX_CLASSES)),
    "rename": (range(1, 2), range(1, 2)),
    "merge": (range(2, MAX_CLASSES + 1), range(1, 2)),
    "split": (range(1, 2), range(2, MAX_CLASSES + 1)),
}


def split_class_names(texts: Sequence[str]) -> tuple[str, ...]:
    """Return the names in `texts`, each of which may list several between commas."""
    return tuple(name.strip() for text in texts for name in text.split(",") if name.strip())


def find_class_ids(project: Project, names: Sequence[str]) -> list[int]:
    """Return the distinct ids of `names`, ignoring case, in ascending order."""
    class_ids = {name.casefold(): class_id for class_id, name in enumerate(project.classes, 1)}
    for name in names:
        if name.strip().casefold() not in class_ids:
            raise InvalidValueError(
                "names", f"There is no class '{name}'. Choose from: {', '.join(project.classes)}."
            )
    return sorted({class_ids[name.strip().casefold()] for name in names})


def _check_count(parameter: str, count: int, allowed: range, action: str) -> None:
    if count not in allowed:
        bound, limit = ("least", allowed[0]) if count < allowed[0] else ("most", allowed[-1])
        names = format_count(limit, "existing name" if parameter == "names" else "new name")
        raise InvalidValueError(parameter, f"To {action}, give at {bound} {names}, not {count}.")


def _check_new_names(new_names: Sequence[str], kept_names: Sequence[str]) -> None:
    used_names = {name.casefold() for name in kept_names}
    for name in new_names:
        check_name("new_names", name)
        if name.casefold() == "background":
            raise InvalidValueError("new_names", "'background' is always class 0. Choose another.")
        if name.casefold() in used_names:
            raise InvalidValueError("new_names", f"Two classes would be called '{name}'.")
        used_names.add(name.casefold())
    if len(used_names) > MAX_CLASSES:
        raise InvalidValueError(
            "new_names", f"A project has at most {MAX_CLASSES} classes, not {len(used_names)}."
        )


def _renumber_classes(
    classes: Sequence[str], class_ids: Sequence[int], new_names: Sequence[str]
) -> tuple[list[str], list[list[int]]]:
    """Return the new names and `ClassChangeRecord.class_sets`.

    The first new name takes the lowest of `class_ids` and the others are appended, so that only a
    merge changes the id of any other class.
    """
    kept_ids = [i for i in range(1 + len(classes)) if i not in class_ids[1:]]
    names = [classes[i - 1] for i in kept_ids[1:]]
    target_id = class_ids[0] if class_ids else 0  # an added class comes out of the background
    appended_names = new_names[1:] if class_ids else new_names
    if class_ids:
        names[target_id - 1] = new_names[0]
    target_set = [target_id, *range(len(kept_ids), len(kept_ids) + len(appended_names))]
    class_sets = [
        target_set if i == target_id or i in class_ids else [kept_ids.index(i)]
        for i in range(1 + len(classes))
    ]
    return [*names, *appended_names], class_sets


def build_changed_project(project: Project, change: ClassChange) -> Project:
    """Return an unsaved `Project` with the classes after `change`, or raise `UserError`."""
    if change.action in ("merge", "split"):
        require_capability(project, Capability.CLASS_MERGING)
    class_ids = find_class_ids(project, change.names)
    new_names = [name.strip() for name in change.new_names]
    allowed_count, allowed_new_count = _NAME_COUNTS[change.action]
    _check_count("names", len(class_ids), allowed_count, change.action)
    _check_count("new_names", len(new_names), allowed_new_count, change.action)
    _check_new_names(
        new_names, [name for i, name in enumerate(project.classes, 1) if i not in class_ids]
    )
    classes, class_sets = _renumber_classes(project.classes, class_ids, new_names)
    modality = get_modality(project)
    modality.check_class_names(project, classes)
    keeps_version = change.action == "rename" or modality.can_change_classes(
        project.classes, classes
    )
    if keeps_version:
        class_sets = [[class_id] for class_id in range(len(class_sets))]
    record = ClassChangeRecord(
        version=project.class_version, classes=project.classes, class_sets=class_sets
    )
    return Project(
        id=project.id,
        readers=project.readers,
        classes=classes,
        class_version=project.class_version + (not keeps_version),
        class_history=[*project.class_history, record],
    )
