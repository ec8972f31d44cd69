"""Change a project's classes, in one transaction."""

from collections.abc import Sequence
from contextlib import nullcontext

from annotator.classes.change import ClassChange, build_changed_project
from annotator.classes.conversion import convert_files, convert_rows
from annotator.classes.preview import ClassChangeReport, preview_change
from annotator.projects.class_mapping import is_model_retired
from annotator.projects.repository import get_round_in_use, record_change
from annotator.review.class_conversion import ClassConverter
from annotator.rounds.pipeline import acquire_round_lock
from annotator.rounds.scheduler import find_default_round
from annotator.storage.class_version import ClassesChangedError
from annotator.storage.garbage_collection import protect_from_gc
from annotator.storage.home import Home
from annotator.storage.models import OWNER_NAME, EventType, Project
from learner.core.types import Progress, ignore_progress


def _copy_classes(source: Project, target: Project) -> None:
    target.classes, target.class_version = source.classes, source.class_version
    target.class_history = source.class_history


def _commit_change(
    converter: ClassConverter, project: Project, report: ClassChangeReport, by: str
) -> None:
    changed = converter.project
    with converter.home.write(project.id) as session:
        stored = session.get_one(Project, project.id)
        if (stored.class_revision, stored.classes) != (project.class_revision, project.classes):
            raise ClassesChangedError
        details = {"change": report.title, "classes": ", ".join(changed.classes)}
        record_change(session, stored, EventType.CLASSES_CHANGED, details, by)
        _copy_classes(changed, stored)
        if changed.class_version == project.class_version:
            return
        changed.readers, stored.round_due = stored.readers, False
        in_use = get_round_in_use(session, stored)
        if in_use is None or is_model_retired(stored, in_use):
            default = find_default_round(session, stored)  # a merge may reverse a split
            stored.model_round_id = default.id if default else None
        convert_rows(session, converter)


def change_classes(
    home: Home,
    project: Project,
    change: ClassChange,
    dry_run: bool = False,
    progress: Progress = ignore_progress,
    by: str = OWNER_NAME,
) -> ClassChangeReport:
    """Apply `change` to the home and to `project`. If it is interrupted, nothing has changed."""
    changed = build_changed_project(project, change)
    if dry_run:
        return preview_change(home, project, changed, change, progress)
    is_renumbered = changed.class_version != project.class_version
    with (
        acquire_round_lock(home, project, preempt=True) if is_renumbered else nullcontext(),
        protect_from_gc(home),
    ):
        report = preview_change(home, project, changed, change, progress)
        converter = ClassConverter(home, changed)
        if is_renumbered:
            convert_files(converter, progress)
        if changed.classes != project.classes:
            _commit_change(converter, project, report, by)
            _copy_classes(changed, project)
    return report.model_copy(update={"dry_run": False})


def add_class(
    home: Home,
    project: Project,
    name: str,
    dry_run: bool = False,
    progress: Progress = ignore_progress,
) -> ClassChangeReport:
    """Add a class. Existing labels become partial: it may be anywhere in their background."""
    change = ClassChange(action="add", new_names=(name,))
    return change_classes(home, project, change, dry_run, progress)


def rename_class(home: Home, project: Project, name: str, new_name: str) -> ClassChangeReport:
    """Rename a class. Its number, the labels, the proposals and the models are unchanged."""
    change = ClassChange(action="rename", names=(name,), new_names=(new_name,))
    return change_classes(home, project, change)


def merge_classes(
    home: Home,
    project: Project,
    names: Sequence[str],
    new_name: str,
    dry_run: bool = False,
    progress: Progress = ignore_progress,
) -> ClassChangeReport:
    """Merge the classes `names` into one. Labels, open proposals and models are mapped."""
    change = ClassChange(action="merge", names=tuple(names), new_names=(new_name,))
    return change_classes(home, project, change, dry_run, progress)


def split_class(
    home: Home,
    project: Project,
    name: str,
    new_names: Sequence[str],
    dry_run: bool = False,
    progress: Progress = ignore_progress,
) -> ClassChangeReport:
    """Split a class. Its labels become partial: each outline is the union of `new_names`."""
    change = ClassChange(action="split", names=(name,), new_names=tuple(new_names))
    return change_classes(home, project, change, dry_run, progress)
