"""Print the plan of an import."""

import sys
from collections import Counter, defaultdict
from collections.abc import Sequence

from annotator.cli.common import print_table
from annotator.cli.escaping import escape_line
from annotator.datasets.importing.plan import FileRole, ImportPlan, PlannedFile
from annotator.utils.formatting import format_count, format_list

_NOUNS = {
    FileRole.ANNOTATION: "annotation file",
    FileRole.DATA: "data file",
    FileRole.SKIPPED: "skipped file",
}


def _format_counts(plan: ImportPlan) -> list[str]:
    role_counts = Counter(file.role for file in plan.files)
    count_phrases = (
        format_count(role_counts[role], _NOUNS.get(role, role))
        for role in FileRole
        if role_counts[role]
    )
    lines = [f"Found {', '.join(count_phrases) or 'no files'}."]
    if plan.splits:
        splits = (f"{split} {image_count}" for split, image_count in plan.splits.items())
        lines.append(f"Splits: {', '.join(splits)}.")
    return lines


def print_short_plan(plan: ImportPlan) -> None:
    """Print counts and the first few names to stderr, beside the progress."""
    lines = _format_counts(plan)
    if plan.patients:
        patients = [f"{patient.name} ({patient.image_count})" for patient in plan.patients]
        lines.append(f"Patients: {format_list(patients)}.")
    names_by_reason = defaultdict(list)
    for file in plan.files:
        if file.role == FileRole.SKIPPED:
            names_by_reason[file.reason].append(file.name)
    lines += [
        f"Skipped: {format_list(names)}: {reason}" for reason, names in names_by_reason.items()
    ]
    print(*map(escape_line, lines), sep="\n", file=sys.stderr)


def print_full_plan(plan: ImportPlan) -> None:
    print_table(["role", "split", "patient", "file"], map(_get_cells, plan.files))
    if plan.patients:
        print()
        print_table(
            ["patient", "images", "in project", "splits"],
            (
                [
                    patient.name,
                    patient.image_count,
                    patient.existing_image_count,
                    ", ".join(patient.splits),
                ]
                for patient in plan.patients
            ),
        )
    print("", *_format_counts(plan), sep="\n")


def _get_cells(file: PlannedFile) -> Sequence[str | None]:
    detail = f": {file.reason}" if file.reason else f", for {file.image}" if file.image else ""
    return [file.role, file.split, file.patient, file.name + detail]
