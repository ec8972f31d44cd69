"""The `class` commands."""

from typing import TYPE_CHECKING, Annotated

import typer

from annotator.cli.common import (
    HomeOption,
    JsonOption,
    ProjectOption,
    open_project,
    print_json,
    print_table,
    show_job_progress,
    show_progress,
)
from annotator.cli.escaping import escape_line

if TYPE_CHECKING:
    from annotator.classes.change import ClassChange
    from annotator.storage.home import Home
    from annotator.storage.models import Project

app = typer.Typer(help="List, add, rename, merge and split classes.", no_args_is_help=True)

NameArgument = Annotated[str, typer.Argument(help="The name of an existing class.")]
DryRunOption = Annotated[
    bool, typer.Option("--dry-run", help="Show what would be touched, and change nothing.")
]


def _run_change(
    home: Home, project: Project, change: ClassChange, dry_run: bool, as_json: bool
) -> None:
    from annotator.classes.operations import change_classes

    with show_job_progress(home, project, "classes") as progress:
        report = change_classes(home, project, change, dry_run, progress)
    if as_json:
        return print_json(report)
    lines = [f"{report.title}.", *(f"  {line}" for line in report.describe_effects())]
    numbered = ", ".join(f"{number} {name}" for number, name in enumerate(report.classes, 1))
    if dry_run:
        lines.append(f"The classes would be: {numbered}. Nothing was changed.")
    else:
        lines.append(f"The classes are now: {numbered}.")
    if report.queued_photos and not dry_run:
        lines.append("Complete a few labels (`annotator serve`), then run `annotator round next`.")
    print(*map(escape_line, lines), sep="\n")


@app.command("list")
def list_classes(
    home_directory: HomeOption = None,
    project_name: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the classes, with how many labels have each, and how many partial labels may."""
    from annotator.classes import listing

    with show_progress() as progress:
        classes = listing.list_classes(*open_project(home_directory, project_name), progress)
    if as_json:
        return print_json(classes)
    print_table(
        ["number", "name", "colour", "labels", "undecided"],
        ([*summary.model_dump().values()] for summary in classes),
    )


@app.command("add")
def add_classes(
    names: Annotated[list[str], typer.Argument(help="The new classes.")],
    dry_run: DryRunOption = False,
    home_directory: HomeOption = None,
    project_name: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add a class. Labelled photos return to the queue, to be checked for it.

    For a class that is part of an existing one, use `class split`.
    """
    from annotator.classes.change import ClassChange, split_class_names

    change = ClassChange(action="add", new_names=split_class_names(names))
    _run_change(*open_project(home_directory, project_name), change, dry_run, as_json)


@app.command("rename")
def rename_class(
    name: NameArgument,
    new_name: Annotated[str, typer.Argument(help="Its new name.")],
    home_directory: HomeOption = None,
    project_name: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rename a class. Its number, the labels and the models are unchanged."""
    from annotator.classes.change import ClassChange

    change = ClassChange(action="rename", names=(name,), new_names=(new_name,))
    _run_change(*open_project(home_directory, project_name), change, False, as_json)


@app.command("merge")
def merge_classes(
    names: Annotated[list[str], typer.Argument(help="Two or more existing classes.")],
    into: Annotated[
        str | None,
        typer.Option(
            help="The merged class: a new name, or an existing class. Default: the first."
        ),
    ] = None,
    dry_run: DryRunOption = False,
    home_directory: HomeOption = None,
    project_name: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Merge classes into one. Labels, open proposals and models are mapped to it."""
    from annotator.classes.change import ClassChange

    home, project = open_project(home_directory, project_name)
    new_name = names[0] if into is None else into
    # `merge a --into b` merges both. With two names, an existing third is likelier a mistake.
    is_existing = new_name.casefold() in map(str.casefold, project.classes)
    merged = [*names, new_name] if is_existing and len(names) == 1 else names
    change = ClassChange(action="merge", names=tuple(merged), new_names=(new_name,))
    _run_change(home, project, change, dry_run, as_json)


@app.command("split")
def split_class(
    name: NameArgument,
    parts: Annotated[
        list[str], typer.Argument(help="Two or more new classes. One may keep the name.")
    ],
    dry_run: DryRunOption = False,
    home_directory: HomeOption = None,
    project_name: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Split a class. Its outlines are kept, and return to the queue to be divided."""
    from annotator.classes.change import ClassChange, split_class_names

    change = ClassChange(action="split", names=(name,), new_names=split_class_names(parts))
    _run_change(*open_project(home_directory, project_name), change, dry_run, as_json)
