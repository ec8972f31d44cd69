"""Find each photo's patient: from a table, a directory, a pattern in its name, or one given id."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from annotator.datasets.importing.diagnostics import DiagnosticCode
from annotator.datasets.importing.directory_names import get_named_directory
from annotator.datasets.importing.grouping import (
    check_directory_grouping,
    check_pattern_grouping,
    get_patient_directories,
)
from annotator.datasets.importing.options import ImportOptions, ImportReport
from annotator.datasets.importing.patient_table import PatientTable
from annotator.datasets.importing.staged_image import Patient
from annotator.utils.errors import InvalidValueError

_PATTERN_HELP = r"Mark the patient in the pattern, as in '{patient}_*' or '^(P\d+)'."


def find_patients(
    names: Sequence[str],
    options: ImportOptions,
    report: ImportReport,
    root: Path | None = None,
    count_photos: Callable[[Sequence[str], Patient], int] = lambda names, _patient: len(names),
) -> dict[str, Patient]:
    """Return the patients by photo name. A photo that the source leaves out is a problem.

    Args:
        names: The photos' paths relative to `root`, the imported directory.
        count_photos: Counts the different photos among files that one table row matches.

    Raises:
        DoubtfulGroupingError: The grouping may merge two people or divide one.
    """
    uses_directories = options.patient_folders or options.patient_level is not None
    single_id = (options.patient or "").strip()
    if sum(map(bool, [options.patients, uses_directories, options.patient_pattern, single_id])) > 1:
        raise InvalidValueError(
            "patients",
            "Name one source of patients: a table, directories, a pattern or one patient.",
        )
    if options.patients:
        table = PatientTable(options.patients, names, root.name if root else "")
        if not options.accept_patients:
            table.check_grouping(count_photos)
        patients = table.get_patients()
        reason = f"{table.name} gives it no patient"
    elif uses_directories:
        ids = _read_directory_ids(names, options.patient_level)
        if ids and options.patient_level is None and not options.accept_patients:
            check_directory_grouping(ids, get_named_directory(root.resolve()).name if root else "")
        patients = {name: Patient(patient_id) for name, patient_id in ids.items()}
        reason = "it is in no patient's directory"
    elif options.patient_pattern:
        ids = _read_pattern_ids(names, options.patient_pattern)
        if ids and not options.accept_patients:
            check_pattern_grouping(ids)
        patients = {name: Patient(patient_id) for name, patient_id in ids.items()}
        reason = "its name does not fit the patient pattern"
    else:
        return dict.fromkeys(names, Patient(single_id)) if single_id else {}
    for name in names:
        if name not in patients:
            report.add_problem(
                name, f"imported without a patient: {reason}", DiagnosticCode.NO_PATIENT
            )
    return patients


def _read_directory_ids(names: Sequence[str], level: int | None) -> dict[str, str]:
    if level is not None and level < 1:
        raise InvalidValueError("patient_level", f"--patient-level must be 1 or more, got {level}.")
    index = (level or 1) - 1
    directories = {name: get_patient_directories(name) for name in names}
    return {name: parts[index] for name, parts in directories.items() if index < len(parts)}


def _read_pattern_ids(names: Sequence[str], pattern: str) -> dict[str, str]:
    """Return the id that `pattern` captures from each of `names` that it matches.

    A `{patient}` pattern with slashes is matched against as many trailing directories.
    """
    expression = pattern
    part_count = 1
    if "{patient}" in pattern:
        escaped = re.escape(pattern).replace(r"\{patient\}", "(.+?)", 1).replace(r"\*", ".*?")
        expression = rf"^{escaped}(?:\.\w+)?$"
        part_count = pattern.count("/") + 1
    try:
        compiled = re.compile(expression, re.IGNORECASE)
    except re.error as error:
        raise InvalidValueError(
            "patient_pattern", f"The patient pattern is not valid ({error}). {_PATTERN_HELP}"
        ) from error
    if not compiled.groups:
        raise InvalidValueError("patient_pattern", _PATTERN_HELP)
    group = "patient" if "patient" in compiled.groupindex else 1
    matches = {
        name: compiled.search("/".join(PurePosixPath(name).parts[-part_count:])) for name in names
    }
    return {name: match[group] for name, match in matches.items() if match and match[group]}
