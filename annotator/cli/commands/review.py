"""The `review` commands."""

from pathlib import Path
from typing import Annotated

import typer

from annotator.cli.common import (
    HomeOption,
    JsonOption,
    ProjectOption,
    open_project,
    print_diagnostics,
    print_json,
    print_table,
    show_job_progress,
    write_output_file,
)
from annotator.utils.formatting import format_count, format_number, format_percent

app = typer.Typer(help="Readers, their agreement, and the audit trail.", no_args_is_help=True)

PhotoArgument = Annotated[str, typer.Argument(help="The photo's file name.")]


@app.command("readers")
def set_reader_count(
    number: Annotated[int, typer.Argument(help="The number of verdicts that a proposal needs.")],
    home_directory: HomeOption = None,
    project_name: ProjectOption = None,
) -> None:
    """Set how many people judge each proposal, blind to each other."""
    from annotator.review.verdicts import set_readers

    set_readers(*open_project(home_directory, project_name), number)
    print(
        f"From now on a mask needs {format_count(number, 'reader')}; the labels so far stay labels."
    )
    print("Invite people with `annotator user add NAME`.")


@app.command("agreement")
def show_agreement(
    home_directory: HomeOption = None,
    project_name: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show inter-rater agreement, with 95% confidence intervals, and per-reader counts."""
    from annotator.review.agreement import measure_agreement

    agreement_report = measure_agreement(*open_project(home_directory, project_name))
    if as_json:
        return print_json(agreement_report)
    if verdicts := agreement_report.verdicts:
        print(
            f"{format_count(verdicts.items, 'proposal')} judged blind: raw agreement "
            f"{format_percent(verdicts.raw)}, kappa ({verdicts.kind}) "
            f"{format_number(verdicts.kappa, verdicts.interval, '.2f', verdicts.no_interval)}."
        )
    else:
        print("No proposal has been judged by two readers, so there is no kappa.")
    for class_agreement in agreement_report.classes:
        if class_agreement.pairs:
            dice = format_number(
                class_agreement.dice, class_agreement.interval, reason=class_agreement.no_interval
            )
            print(
                f"Dice between readers, {class_agreement.name}: {dice}, over "
                f"{format_count(class_agreement.pairs, 'pair')}."
            )
    print_table(
        ["reader", "verdicts", "accepted", "own masks", "no wound", "imported", "median seconds"],
        (
            [
                reader.name,
                reader.verdicts,
                format_percent(reader.acceptance_rate),
                reader.repairs,
                reader.no_wound,
                reader.imported_masks,
                format_number(reader.median_seconds, format_spec=".1f"),
            ]
            for reader in agreement_report.readers
        ),
    )


@app.command("audit")
def export_audit_trail(
    out: Annotated[Path, typer.Argument(help="A CSV file.")],
    home_directory: HomeOption = None,
    project_name: ProjectOption = None,
) -> None:
    """Write every mask, verdict, model and withdrawal in order. It names photos and patients."""
    from annotator.analysis.audit_trail import build_audit_table

    home, project = open_project(home_directory, project_name)
    with show_job_progress(home, project, "audit") as progress:
        content = build_audit_table(home, project, progress)
    write_output_file(home, project, "audit table", out, content)
    print(f"The audit trail is in {out}.")


@app.command("pseudonyms")
def export_pseudonyms(
    out: Annotated[Path, typer.Argument(help="A CSV file.")],
    home_directory: HomeOption = None,
    project_name: ProjectOption = None,
) -> None:
    """Write the mapping from pseudonyms to real names. Never publish it."""
    from annotator.analysis.audit_trail import build_pseudonym_table

    home, project = open_project(home_directory, project_name)
    write_output_file(
        home, project, "table of pseudonyms", out, build_pseudonym_table(home, project)
    )
    print(f"The pseudonyms are in {out}.")


@app.command("import")
def import_verdicts(
    table: Annotated[Path, typer.Argument(help="A table with the columns Filename and response.")],
    reader: Annotated[str, typer.Option(help="The reader who gave the verdicts.")] = "owner",
    masks: Annotated[Path | None, typer.Option(help="The masks that were judged.")] = None,
    round_number: Annotated[
        int | None, typer.Option("--round", help="The round whose proposals were judged.")
    ] = None,
    home_directory: HomeOption = None,
    project_name: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Import the verdicts of Deepskin's validator. Exits with 1 if a row was refused."""
    from annotator.datasets.importing.verdict_table import import_responses

    added_count, report = import_responses(
        *open_project(home_directory, project_name), table, reader, masks, round_number
    )
    print_diagnostics("Problem", report.problems)
    if as_json:
        print_json({"verdicts": added_count, "problems": report.problems})
    else:
        print(f"Added {format_count(added_count, 'verdict')}.")
    raise typer.Exit(1 if report.problems else 0)


@app.command("set-aside")
def exclude_photo(
    photo: PhotoArgument,
    reason: Annotated[str, typer.Option(help="Such as 'blurred' or 'no consent'.")],
    home_directory: HomeOption = None,
    project_name: ProjectOption = None,
) -> None:
    """Keep a photo out of review, training and export."""
    from annotator.datasets import removal

    home, project = open_project(home_directory, project_name)
    removal.exclude_image(home, project, removal.find_photo(home, project, photo).id, reason)
    print(f"{photo} is set aside.")


@app.command("bring-back")
def restore_photo(
    photo: PhotoArgument, home_directory: HomeOption = None, project_name: ProjectOption = None
) -> None:
    """Undo set-aside."""
    from annotator.datasets import removal

    home, project = open_project(home_directory, project_name)
    removal.restore_image(home, project, removal.find_photo(home, project, photo).id)
    print(f"{photo} is no longer set aside.")
