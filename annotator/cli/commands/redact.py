"""The `redact` commands."""

from collections.abc import Iterable
from typing import Annotated

import typer

from annotator.cli.common import (
    HomeOption,
    JsonOption,
    ProjectOption,
    open_project,
    print_json,
    print_table,
)
from annotator.utils.errors import InvalidValueError

app = typer.Typer(help="Black out a face, tattoo or wristband in outputs.", no_args_is_help=True)

_PHOTO_HELP = "The photo's or cube's file name, or its pseudonym."


def _format_box(box: Iterable[int]) -> str:
    return ",".join(map(str, box))


def _print_copies(copies: Iterable[str]) -> None:
    for copy in dict.fromkeys(copies):
        print(f"Still shows the region: {copy}.")


@app.command("add")
def add_region(
    photo: Annotated[str, typer.Argument(help=_PHOTO_HELP)],
    box: Annotated[
        str, typer.Option(help="LEFT,TOP,RIGHT,BOTTOM in pixels, from the top left corner.")
    ],
    reason: Annotated[str, typer.Option(help="Such as 'face' or 'wristband'.")] = "",
    home_directory: HomeOption = None,
    project_name: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Black out a region in all later outputs, backups aside. The original is unchanged."""
    from annotator.datasets.removal.regions import add_redaction

    try:
        coordinates = [float(value) for value in box.replace(",", " ").split()]
    except ValueError as error:
        raise InvalidValueError(
            "box", f"--box must be four numbers, such as 10,20,110,90, got {box!r}."
        ) from error
    home, project = open_project(home_directory, project_name)
    redaction = add_redaction(home, project, photo, coordinates, reason)
    if as_json:
        return print_json(redaction)
    print(f"Redaction {redaction.id} blacks out {_format_box(redaction.box)} in {redaction.photo}.")
    _print_copies(redaction.copies)


@app.command("list")
def list_regions(
    photo: Annotated[str | None, typer.Argument(help=_PHOTO_HELP)] = None,
    include_removed: Annotated[
        bool, typer.Option("--history", help="Include the redactions that were removed.")
    ] = False,
    home_directory: HomeOption = None,
    project_name: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the redacted regions, and the earlier outputs that still show them."""
    from annotator.datasets.removal.regions import list_redactions

    home, project = open_project(home_directory, project_name)
    redactions = list_redactions(home, project, photo, include_removed)
    if as_json:
        return print_json(redactions)
    if not redactions:
        return print("No region is redacted.")
    print_table(
        ["id", "photo", "box", "reason", "added in", "added", "removed"],
        (
            [
                redaction.id,
                redaction.photo,
                _format_box(redaction.box),
                redaction.reason or None,
                redaction.project,
                f"{redaction.at:%Y-%m-%d} by {redaction.by}",
                redaction.removed_at
                and f"{redaction.removed_at:%Y-%m-%d} by {redaction.removed_by}",
            ]
            for redaction in redactions
        ),
    )
    _print_copies(copy for redaction in redactions for copy in redaction.copies)


@app.command("remove")
def remove_region(
    redaction_id: Annotated[
        int, typer.Argument(metavar="ID", help="From `annotator redact list`.")
    ],
    home_directory: HomeOption = None,
    project_name: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a redacted region again in later outputs."""
    from annotator.datasets.removal.regions import remove_redaction

    remove_redaction(*open_project(home_directory, project_name), redaction_id)
    if as_json:
        return print_json({"removed": redaction_id})
    print(f"Redaction {redaction_id} is removed.")
