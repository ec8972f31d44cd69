"""The `check`, `backup`, `restore`, `clean` and `move-database` commands."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from annotator.cli.common import HomeOption, JsonOption, print_json, show_progress
from annotator.utils.formatting import format_count


def _print_result_and_exit(
    report: object, damage: Sequence[str], summary: str, as_json: bool
) -> None:
    for line in damage:
        print(f"Damage: {line}", file=sys.stderr)
    if as_json:
        print_json(report)
    else:
        print(summary)
    raise typer.Exit(1 if damage else 0)


def check_integrity(home_directory: HomeOption = None, as_json: JsonOption = False) -> None:
    """Verify every file and every reference. Exits with 1 if there is damage."""
    from annotator.projects.maintenance import check_home
    from annotator.storage.home import Home

    with show_progress() as progress:
        report = check_home(Home(home_directory), progress)
    summary = f"Checked the database and {format_count(report.files, 'file')}: "
    if report.damage:
        summary += (
            f"{format_count(len(report.damage), 'error')}. Import the original of each photo, "
            "mask or cube again, copy the file from the same path in a backup, or restore one."
        )
    else:
        summary += "no errors."
    if report.leftovers:
        summary += f" `annotator clean` removes {format_count(report.leftovers, 'orphaned file')}."
    _print_result_and_exit(report, report.damage, summary, as_json)


def create_backup(
    out: Annotated[Path, typer.Argument(help="A new directory, or an earlier backup to update.")],
    home_directory: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Back up the home, even while it is in use. The backup holds unencrypted patient data."""
    from annotator.projects.maintenance import back_up
    from annotator.storage.home import Home

    with show_progress() as progress:
        report = back_up(Home(home_directory), out, progress)
    summary = (
        f"{out} holds the database and {format_count(report.files - len(report.damage), 'file')}"
    )
    _print_result_and_exit(
        report, report.damage, f"{summary}, {report.copied} of them new.", as_json
    )


def restore_backup(
    backup: Annotated[Path, typer.Argument(help="The backup's directory.")],
    home_directory: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Restore a backup into a new or empty home directory."""
    from annotator.projects import maintenance

    with show_progress() as progress:
        report = maintenance.restore(backup, home_directory, progress)
    summary = (
        f"The home is in {report.folder}. If patients were erased, or accounts disabled, after "
        "this backup, do that again."
    )
    _print_result_and_exit(report, report.damage, summary, as_json)


def clean_cache(home_directory: HomeOption = None, as_json: JsonOption = False) -> None:
    """Delete cached previews, features and checkpoints, and orphaned files."""
    from annotator.datasets.importing.uploads import discard_abandoned_uploads
    from annotator.datasets.removal.project_deletion import finish_project_deletions
    from annotator.storage.garbage_collection import collect_garbage
    from annotator.storage.home import Home

    home = Home(home_directory)
    finish_project_deletions(home)
    discard_abandoned_uploads(home)
    freed_bytes = collect_garbage(home, clear_cache=True)
    if as_json:
        print_json({"bytes": freed_bytes})
    else:
        print(f"Freed {freed_bytes / 1e6:.1f} MB.")


def move_database(
    url: Annotated[str, typer.Argument(help="An empty database: postgresql://USER@HOST/NAME.")],
    home_directory: HomeOption = None,
) -> None:
    """Move the home's database to PostgreSQL. Its files stay where they are."""
    from annotator.projects.maintenance import move_to_postgres

    move_to_postgres(home_directory, url)
    print("The database is on PostgreSQL. The home's directory may now be shared between machines.")
