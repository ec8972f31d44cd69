"""The `protocol import`, `export` and `show` commands."""

from pathlib import Path
from typing import Annotated

import typer

from annotator.cli.common import (
    HomeOption,
    JsonOption,
    ProjectOption,
    open_project,
    print_json,
    print_table,
    write_output_file,
)
from annotator.utils.errors import InvalidValueError
from annotator.utils.formatting import format_count, format_number

app = typer.Typer(help="The pig-skin protocol of a project of cubes.", no_args_is_help=True)


@app.command("import")
def import_table(
    table: Annotated[Path, typer.Argument(help="CSV or Excel, with a row for each piece.")],
    home_directory: HomeOption = None,
    project_name: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add pieces and update existing ones. An empty cell changes nothing."""
    from annotator.spectral.protocol.table import import_protocol

    report = import_protocol(*open_project(home_directory, project_name), table)
    if as_json:
        return print_json(report)
    print(
        f"Read {format_count(report.pieces, 'piece')}, {report.added} of them new.",
        *report.notes,
        sep="\n",
    )
    print("See what is missing: `annotator protocol show`.")


@app.command("export")
def export_table(
    out: Annotated[Path, typer.Argument(help="A CSV file.")],
    home_directory: HomeOption = None,
    project_name: ProjectOption = None,
) -> None:
    """Write the table that `protocol import` reads; only its header if there are no pieces."""
    from annotator.spectral.protocol.table import build_protocol_table
    from annotator.spectral.protocol.validation import check_protocol

    home, project = open_project(home_directory, project_name)
    pieces, _ = check_protocol(home, project)
    table = build_protocol_table([piece.record for piece in pieces])
    write_output_file(home, project, "protocol table", out, table)
    print(f"The protocol is in {out}.")


@app.command("show")
def show_protocol(
    plot: Annotated[
        Path | None, typer.Option(help="An SVG file for depth against temperature.")
    ] = None,
    home_directory: HomeOption = None,
    project_name: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the pieces, with their missing values and protocol deviations."""
    from annotator.spectral.protocol.validation import check_protocol, collect_depths

    home, project = open_project(home_directory, project_name)
    pieces, warnings = check_protocol(home, project)
    if plot:
        from annotator.analysis.plots import plot_burn_depths

        if plot.suffix.lower() != ".svg" or not collect_depths(pieces):
            raise InvalidValueError(
                "plot", "--plot needs a name ending in .svg, and a piece with a measured depth."
            )
        write_output_file(
            home, project, "plot of depths", plot, plot_burn_depths(collect_depths(pieces))
        )
    if as_json:
        rows = [
            {**piece.record.model_dump(), "missing": piece.missing, "departures": piece.departures}
            for piece in pieces
        ]
        return print_json({"pieces": rows, "remarks": warnings})
    print_table(
        ["piece", "depth (µm)", "departs", "missing"],
        (
            [
                piece.record.title,
                format_number(piece.record.depth_um, format_spec="g"),
                "; ".join(piece.departures) or None,
                ", ".join(piece.missing) or None,
            ]
            for piece in pieces
        ),
    )
    print(*warnings, sep="\n")
