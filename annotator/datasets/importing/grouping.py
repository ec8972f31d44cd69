"""Check a grouping of photos into patients before anything is stored."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from annotator.datasets.importing.directory_names import is_role_directory
from annotator.datasets.importing.patient_ids import (
    IdLikelihood,
    find_non_patient_names,
    get_explicit_id,
    get_id_likelihood,
    get_identifying_part,
    has_descriptor_word,
    is_camera_name,
)
from annotator.projects.patient_metadata import normalize_patient_id
from annotator.utils.errors import UserError
from annotator.utils.formatting import format_count, format_list


@dataclass(frozen=True)
class DoubtfulGrouping:
    reason: str  # a sentence that names no option
    image_counts: dict[str, int]  # by patient
    levels: dict[int, list[str]] = field(default_factory=dict)  # directory names, by patient_level
    table_lines: list[int] = field(default_factory=list)


class DoubtfulGroupingError(UserError):
    """The grouping may merge two people or divide one, so nothing was imported."""

    def __init__(self, grouping: DoubtfulGrouping, remedy: str) -> None:
        patients = [
            f"{name!r} ({format_count(image_count, 'file')})"
            for name, image_count in grouping.image_counts.items()
        ]
        super().__init__(
            f"{grouping.reason} The patients would be {format_list(patients)}. "
            f"Nothing was imported. {remedy} If this grouping is right, add --accept-patients."
        )
        self.grouping = grouping


def format_names(names: Sequence[str]) -> str:
    return format_list([repr(name) for name in names])


def get_patient_directories(name: str) -> list[str]:
    """Return the directories of the relative path `name` that may be a patient's, by level."""
    return [part for part in PurePosixPath(name).parent.parts if not is_role_directory(part)]


def describe_id_ambiguity(patient_ids: Sequence[str]) -> str | None:
    """Return why the distinct `patient_ids` may not be one person each, or None."""
    if names := find_non_patient_names(patient_ids):
        return (
            "These names look like dates, visits, body sites or other descriptions, not like "
            f"patients: {format_names(names)}."
        )
    ids_by_identifying_part: dict[str, dict[str, str]] = defaultdict(dict)
    for patient_id in patient_ids:
        if identifying_part := get_identifying_part(patient_id):
            ids_by_identifying_part[normalize_patient_id(identifying_part)][
                normalize_patient_id(patient_id)
            ] = patient_id
    for variants in ids_by_identifying_part.values():
        if len(variants) > 1:
            return f"These names look like one patient: {format_names([*variants.values()])}."
    return None


def _describe_level_ambiguity(paths: set[tuple[str, ...]], root_name: str) -> str | None:
    """Return why another directory level is as likely to hold the patients as the outermost."""
    has_single_parent = _has_single_parent_of_patients(paths)
    for outer_name, *nested_names in sorted(paths):
        if _is_root_more_likely_patient(root_name, outer_name):
            return (
                f"The directory {root_name!r} looks more like a patient than {outer_name!r} in it."
            )
        threshold = _get_competing_id_threshold(outer_name, has_single_parent)
        for depth, nested_name in enumerate(nested_names):
            is_numbered_child = depth == 0 and _is_number_below_word(outer_name, nested_name)
            if is_numbered_child or _is_competing_id(outer_name, nested_name, threshold):
                path = f"{outer_name}/{nested_name}"
                return f"In {path!r}, either directory could be the patient."
    return None


def _is_root_more_likely_patient(root_name: str, outer_name: str) -> bool:
    """Return whether the imported directory looks more like a patient than its child.

    If `P001` is imported, `Kontrolle` in it is a visit.
    """
    root_likelihood = get_id_likelihood(root_name)
    is_root_id = root_likelihood == IdLikelihood.EXPLICIT or (
        root_likelihood == IdLikelihood.CODE and root_name.isdigit()
    )
    return is_root_id and get_id_likelihood(outer_name) < root_likelihood


def _has_single_parent_of_patients(paths: set[tuple[str, ...]]) -> bool:
    """Return whether all `paths` share one outer directory with several named children.

    That directory may be a study with its patients.
    """
    named_children = {
        path[:2] for path in paths if path[1:] and get_id_likelihood(path[1]) >= IdLikelihood.NAME
    }
    return len({path[0] for path in paths}) == 1 and len(named_children) > 1


def _get_competing_id_threshold(outer_name: str, is_single_parent: bool) -> IdLikelihood:
    """Return the likelihood from which a nested directory competes with `outer_name`."""
    likelihood = get_id_likelihood(outer_name)
    if outer_name.isdigit():
        return max(likelihood, IdLikelihood.CODE)
    if is_single_parent and likelihood == IdLikelihood.CODE:  # it may be a study's code
        return IdLikelihood.NAME
    return max(likelihood, IdLikelihood.NAME)


def _is_number_below_word(outer_name: str, nested_name: str) -> bool:
    """Return whether a small number lies directly below a word, which is ambiguous.

    `Leeds/01` is a clinic's patient, and `anna/01` is a patient's visit.
    """
    has_digit = any(map(str.isdigit, outer_name))
    is_word = not has_digit and get_id_likelihood(outer_name) == IdLikelihood.NAME
    return is_word and bool(re.fullmatch(r"\d\d?", nested_name))


def _is_competing_id(outer_name: str, nested_name: str, threshold: IdLikelihood) -> bool:
    """Return whether `nested_name` adds an id with a likelihood of at least `threshold`.

    `IMD002_Image` in `IMD002` adds no id to its parent's name; `Leeds-001` in `Leeds` does.
    """
    addition = nested_name.casefold()
    if len(outer_name) > 2:
        addition = addition.removeprefix(outer_name.casefold()).strip(" _-")
    likelihood = get_id_likelihood(addition)
    is_description = likelihood == IdLikelihood.NAME and (
        has_descriptor_word(addition) or addition != nested_name.casefold()
    )
    return likelihood >= threshold and not is_description


def check_directory_grouping(patient_by_name: Mapping[str, str], root_name: str) -> None:
    """Raise DoubtfulGroupingError unless the outermost directories are plainly the patients."""
    image_counts = Counter(patient_by_name.values())
    paths = {tuple(get_patient_directories(name)) for name in patient_by_name}
    reason = describe_id_ambiguity(list(image_counts)) or _describe_level_ambiguity(
        paths, root_name
    )
    if reason is None:
        return
    levels = {
        index + 1: sorted({path[index] for path in paths if index < len(path)})
        for index in range(max(map(len, paths)))
    }
    choices = [
        f"--patient-level {level} for {format_names(names[:3])}"
        for level, names in levels.items()
        if level > 1
    ]
    remedy = "; ".join(["Use --patient ID if all are of one patient", *choices])
    raise DoubtfulGroupingError(
        DoubtfulGrouping(reason, dict(image_counts), levels), f"{remedy}; or --patients TABLE."
    )


def _describe_camera_name_ambiguity(patient_by_name: Mapping[str, str]) -> str | None:
    names = [
        name
        for name, patient_id in patient_by_name.items()
        if patient_id in (stem := PurePosixPath(name).stem) and is_camera_name(stem)
    ]
    if not names:
        return None
    return f"A camera named these files, so they hold no id: {format_names(names)}."


def _describe_truncation_ambiguity(patient_by_name: Mapping[str, str]) -> str | None:
    names = [
        name
        for name, patient_id in patient_by_name.items()
        if (explicit_id := get_explicit_id(PurePosixPath(name).stem))
        and explicit_id.startswith(patient_id.casefold())
        and explicit_id != patient_id.casefold()
    ]
    if not names:
        return None
    return f"The pattern takes only the start of the id in {format_names(names)}."


def check_pattern_grouping(patient_by_name: Mapping[str, str]) -> None:
    """Raise DoubtfulGroupingError unless the ids that a pattern captured are clearly patients."""
    image_counts = Counter(patient_by_name.values())
    reason = (
        describe_id_ambiguity(list(image_counts))
        or _describe_camera_name_ambiguity(patient_by_name)
        or _describe_truncation_ambiguity(patient_by_name)
    )
    if reason:
        raise DoubtfulGroupingError(
            DoubtfulGrouping(reason, dict(image_counts)),
            "Correct --patient-pattern, or use --patients TABLE or --patient ID.",
        )
