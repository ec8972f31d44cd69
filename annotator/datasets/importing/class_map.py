"""Parse `--class-map`, which assigns a class to each colour, grey value or label."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from PIL import ImageColor

from annotator.formats.annotation import IGNORED_CLASS, normalize_label
from annotator.formats.registry import list_conventions
from annotator.imaging.masks import Colour
from annotator.projects.class_mapping import get_classes_at
from annotator.storage.models import Project
from annotator.utils.errors import FileFormatError, InvalidValueError

_ENTRY = re.compile(r"\s*(\(?\d+\s*,\s*\d+\s*,\s*\d+\)?|[^=,;]+?)\s*=\s*([^=,;]+?)\s*(?:[,;]|$)")
_MAX_LENGTH = 2000


class UnknownLabelsError(InvalidValueError):
    """The labels in `label_counts`, each with its number of shapes, match no class."""

    def __init__(self, label_counts: Mapping[str, int], classes: Sequence[str]) -> None:
        labels = ", ".join(f"{label!r} ({count})" for label, count in label_counts.items())
        example = ",".join(f"{label}=CLASS" for label in label_counts)
        super().__init__(
            "class_map",
            f"These labels are no class of this project: {labels}. Give each a class "
            f"({', '.join(classes)}, background or ignore) with --class-map {example!r}.",
        )
        self.label_counts = label_counts


class ClassMismatchError(FileFormatError):
    """Mask files number their classes as `file_classes`, and the project as `project_classes`."""

    def __init__(
        self, file_classes: Sequence[str], project_classes: Sequence[str], path: Path | None = None
    ) -> None:
        super().__init__(
            f"it has the classes {', '.join(file_classes)}, and this project has "
            f"{', '.join(project_classes)}; match its colours to them with --class-map",
            path,
        )
        self.file_classes, self.project_classes = file_classes, project_classes


class PartialMaskError(FileFormatError):
    """The file was written for `file_classes`, before a class was added or split."""

    def __init__(self, file_classes: Sequence[str]) -> None:
        super().__init__(
            f"it was drawn for the earlier classes {', '.join(file_classes)}, so it is partial; "
            "to use it as it is, map its labels with --class-map"
        )
        self.file_classes = file_classes


def find_class_version(project: Project, classes: Sequence[str]) -> int | None:
    """Return the latest class version in which `project` had the names `classes`, if any."""
    keys = [*map(normalize_label, classes)]
    for revision in reversed(range(project.class_revision + 1)):
        version, names = get_classes_at(project, revision)
        if keys == [*map(normalize_label, names)]:
            return version
    return None


def check_file_classes(project: Project, classes: Sequence[str], path: Path | None = None) -> None:
    """Raise `ClassMismatchError` unless a file numbered by `classes` has the project's numbers."""
    is_multiclass = max(len(classes), len(project.classes)) > 1
    if is_multiclass and find_class_version(project, classes) != project.class_version:
        raise ClassMismatchError(classes, project.classes, path)


def _parse_entries(text: str, classes: Sequence[str]) -> Iterator[tuple[str, int]]:
    class_ids = {"ignore": IGNORED_CLASS}
    class_ids |= {
        name.casefold(): class_id for class_id, name in enumerate(["background", *classes])
    }
    class_ids |= {str(class_id): class_id for class_id in range(len(classes) + 1)}
    if len(text) > _MAX_LENGTH or _ENTRY.sub("", text).strip() or not text.strip():
        raise InvalidValueError(
            "class_map", f"Write the class map like '#ff0000={classes[0]},blue=background'."
        )
    for key, name in _ENTRY.findall(text):
        prefix_matches = [
            candidate for candidate in class_ids if candidate.startswith(f"{name.casefold()} ")
        ]
        if name.casefold() not in class_ids and len(prefix_matches) == 1:  # a unique first word
            [name] = prefix_matches
        if name.casefold() not in class_ids:
            class_names = ", ".join(["background", *classes])
            raise InvalidValueError(
                "class_map",
                f"The class map names '{name}'. This project has: {class_names}. "
                "Write 'ignore' to leave a label out.",
            )
        yield key, class_ids[name.casefold()]


def parse_class_map(text: str, classes: Sequence[str]) -> dict[Colour, int]:
    """Return the class number of each colour, from text like `#ff0000=fibrin,128=callus`.

    A plain number is a grey value. Black is background unless the map names it, or another colour
    as background: there black may well be necrosis. An ignored colour is read as background.
    """
    ids_by_colour: dict[Colour, int] = {}
    for value, class_id in _parse_entries(text, classes):
        if ids_by_colour.setdefault(_parse_colour(value), class_id) != class_id:
            raise InvalidValueError("class_map", f"The class map gives {value} two classes.")
    ids_by_colour = ids_by_colour if 0 in ids_by_colour.values() else {(0, 0, 0): 0} | ids_by_colour
    return {colour: max(class_id, 0) for colour, class_id in ids_by_colour.items()}


def match_labels(labels: Iterable[str], text: str | None, classes: Sequence[str]) -> dict[str, int]:
    """Return the class number of each of another tool's `labels`, by `normalize_label`.

    A label maps to the class of the same name, unless the class map `text` assigns another or
    ignores it (`IGNORED_CLASS`). In a project of one class, a sole label maps to that class.
    """
    class_ids = {
        normalize_label(spelling): class_id
        for class_id, name in enumerate(["background", *classes])
        for spelling in (
            name,
            *(conventions.convert_class_name(name) for conventions in list_conventions()),
        )
    }
    class_ids |= {
        normalize_label(key): class_id
        for key, class_id in (_parse_entries(text, classes) if text else ())
    }
    label_counts = Counter(map(normalize_label, labels))
    foreground_labels = [
        label for label in label_counts if class_ids.get(label) not in (0, IGNORED_CLASS)
    ]
    if len(classes) == len(foreground_labels) == 1:
        class_ids[foreground_labels[0]] = 1
    if unknown_labels := [
        label for label, _ in label_counts.most_common() if label not in class_ids
    ]:
        counts = {label: label_counts[label] for label in unknown_labels[:40]}
        raise UnknownLabelsError(counts, classes)
    return class_ids


def _parse_colour(text: str) -> Colour:
    spelling = text
    if text.isdigit():
        spelling = f"rgb({text},{text},{text})"
    elif "," in text:
        spelling = f"rgb({text.strip('()')})"
    try:
        red, green, blue = ImageColor.getrgb(spelling)[:3]
        bytes((red, green, blue))  # refuses values past 255
    except ValueError as error:
        raise InvalidValueError(
            "class_map",
            f"The class map's '{text}' is no colour. Write #rrggbb, a name or a grey value.",
        ) from error
    return red, green, blue
