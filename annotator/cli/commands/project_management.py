"""The `project` commands."""

import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from annotator.cli.common import (
    HomeOption,
    JsonOption,
    open_project,
    print_json,
    print_table,
    show_progress,
)
from annotator.cli.escaping import escape_line
from annotator.utils.errors import InvalidValueError, NotFoundError

if TYPE_CHECKING:
    from annotator.datasets.removal.project_deletion import ProjectDeletion

app = typer.Typer(help="List, rename and delete projects.", no_args_is_help=True)

NameArgument = Annotated[str, typer.Argument(help="The project's name.")]


@app.command("list")
def show_projects(home_directory: HomeOption = None, as_json: JsonOption = False) -> None:
    """List the home's projects, with their counts."""
    from annotator.projects.repository import list_projects
    from annotator.review.project_summary import summarize_project
    from annotator.storage.home import Home

    home = Home(home_directory)
    summaries = [summarize_project(home, project) for project in list_projects(home)]
    if as_json:
        return print_json(summaries)
    header = ["id", "name", "preset", "images", "labelled", "test", "pending", "round"]
    print_table(header, ([getattr(summary, name) for name in header] for summary in summaries))


@app.command("rename")
def change_project_name(
    name: NameArgument,
    new_name: Annotated[str, typer.Argument(help="Its new name.")],
    home_directory: HomeOption = None,
) -> None:
    """Rename a project. Its URLs, pseudonyms and earlier exports stay valid."""
    from annotator.projects.repository import rename_project

    home, project = open_project(home_directory, name)
    rename_project(home, project, new_name)
    print(f"The project '{name}' is now '{project.name}'.")


@app.command("delete")
def remove_project(
    name: NameArgument,
    yes: Annotated[bool, typer.Option("--yes", help="Confirm the deletion.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what it would touch, and change nothing.")
    ] = False,
    home_directory: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Permanently delete a project, with its photos, labels and models. It needs --yes."""
    from annotator.datasets.removal import project_deletion
    from annotator.projects.repository import find_project
    from annotator.storage.home import Home

    home = Home(home_directory)
    is_confirmed = yes and not dry_run
    try:
        project = find_project(home, name)
    except NotFoundError:
        finished = project_deletion.finish_project_deletions(home) if is_confirmed else {}
        for deletion in finished.values():
            if deletion.project.casefold() == name.casefold():
                return _print_deletion(deletion, True, as_json)
        raise
    if is_confirmed:
        with show_progress() as progress:
            deletion = project_deletion.delete_project(
                home, project, confirm=True, progress=progress
            )
        return _print_deletion(deletion, True, as_json)
    preview = project_deletion.preview_project_deletion(home, project)
    if dry_run:
        return _print_deletion(preview, False, as_json)
    print(_format_deletion(preview, False), file=sys.stderr)
    raise InvalidValueError("yes", "Nothing was deleted. This cannot be undone: add --yes.")


def _format_deletion(deletion: ProjectDeletion, is_deleted: bool) -> str:
    title = f"{'Deleted' if is_deleted else 'Would delete'} the project '{deletion.project}':"
    return "\n  ".join(map(escape_line, [title, *deletion.format_lines()]))


def _print_deletion(deletion: ProjectDeletion, is_deleted: bool, as_json: bool) -> None:
    if as_json:
        print_json(asdict(deletion) | {"deleted": is_deleted})
    else:
        print(_format_deletion(deletion, is_deleted))
