"""The `sync label-studio` command."""

import os
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer

from annotator.cli.common import (
    HomeOption,
    JsonOption,
    ProjectOption,
    open_project,
    print_diagnostics,
    print_json,
    show_progress,
)
from annotator.cli.option_groups import expand_option_groups
from annotator.utils.errors import InvalidValueError

TOKEN_VARIABLE = "LABEL_STUDIO_API_KEY"

app = typer.Typer(help="Review in another tool while rounds run here.", no_args_is_help=True)


def _read_token() -> str:
    """Read the API token. An option would expose it in the process list and shell history."""
    if token := os.environ.get(TOKEN_VARIABLE):
        return token
    if not sys.stdin.isatty():
        raise InvalidValueError(
            TOKEN_VARIABLE,
            f"Put your token, from Label Studio's Account & Settings, in {TOKEN_VARIABLE}.",
        )
    return typer.prompt("Your token (Account & Settings)", hide_input=True, err=True)


@dataclass(frozen=True)
class AdoptionOptions:
    """The fields of `ImportOptions` that apply to `--adopt`."""

    class_map: Annotated[
        str | None, typer.Option(help="With --adopt: map labels to classes, as in 'ulcer=wound'.")
    ] = None
    keep_empty: Annotated[
        bool, typer.Option("--keep-empty", help="With --adopt: no shapes means an empty label.")
    ] = False
    patients: Annotated[
        Path | None, typer.Option(help="With --adopt: a table of files and patients.")
    ] = None
    patient_pattern: Annotated[
        str | None, typer.Option(help="With --adopt: the patient ID's position in file names.")
    ] = None
    accept_patients: Annotated[
        bool, typer.Option("--accept-patients", help="With --adopt: accept a doubtful grouping.")
    ] = False


@app.command("label-studio")
@expand_option_groups
def run_label_studio_sync(
    *,
    url: Annotated[
        str | None,
        typer.Option(envvar="LABEL_STUDIO_URL", help="The server. Required for the first sync."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Report the changes without making them.")
    ] = False,
    adopt: Annotated[
        int | None, typer.Option(help="Import the photos and masks of the project with this ID.")
    ] = None,
    adoption_options: AdoptionOptions,
    deleted: Annotated[
        Literal["follow", "keep"] | None,
        typer.Option(help="Whether to undo the verdicts of tasks deleted in Label Studio."),
    ] = None,
    allow_http: Annotated[
        bool, typer.Option("--allow-http", help="Allow unencrypted HTTP to a remote host.")
    ] = False,
    home_directory: HomeOption = None,
    project_name: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Pull verdicts and push proposals. Reads the token from LABEL_STUDIO_API_KEY or a prompt."""
    from annotator.datasets.importing import ImportOptions
    from annotator.labelstudio import SyncOptions, sync_label_studio
    from annotator.labelstudio.sync import get_last_url
    from annotator.review.project_status import project_status

    if adopt is None and adoption_options != AdoptionOptions():
        raise InvalidValueError(
            "adopt", "--class-map, --keep-empty and the patient options require --adopt."
        )
    import_options = ImportOptions(**asdict(adoption_options))
    home, project = open_project(home_directory, project_name)
    if not (url := url or get_last_url(home, project)):
        raise InvalidValueError(
            "url", "Give Label Studio's address, as in --url http://localhost:8080."
        )
    options = SyncOptions(dry_run, adopt, import_options, deleted, allow_http)
    token = _read_token()
    with show_progress() as progress:
        report = sync_label_studio(home, project, url, token, options, progress)
    print_diagnostics("Note", report.notes)
    print_diagnostics("Problem", report.problems)
    if as_json:
        print_json(report)
    else:
        print(report.summary())
        status = project_status(home, project)
        if report.address and status.pending and adopt is None and not dry_run:
            print(f"Review at {report.address} (Label All Tasks), and then sync again.")
        elif not dry_run:
            print(status.advice)
    raise typer.Exit(1 if report.problems else 0)
