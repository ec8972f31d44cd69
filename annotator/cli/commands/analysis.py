"""The `measure` and `report` commands."""

from collections.abc import Iterable
from pathlib import Path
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
    write_output_file,
)
from annotator.utils.errors import ConflictError
from annotator.utils.formatting import format_count, format_percent

if TYPE_CHECKING:
    from annotator.analysis.measurement.wounds import Measurements
    from annotator.storage.home import Home
    from annotator.storage.models import Project


def measure_labels(
    out: Annotated[
        Path | None, typer.Option(help="A directory for the table and the plots over time.")
    ] = None,
    sheet: Annotated[
        Path | None, typer.Option(help="Write printable scale cards to this PDF, and exit.")
    ] = None,
    home_directory: HomeOption = None,
    project_name: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure each label's area, perimeter, length and width, in cm if its photo has a scale."""
    from annotator.analysis.measurement.aruco_marker import render_marker_sheet
    from annotator.analysis.measurement.wounds import measure_project
    from annotator.projects.output_directory import OutputFile

    if sheet:
        content = render_marker_sheet()
        OutputFile(sheet, None, lambda path: path.read_bytes() == content).write(content)
        return print(f"Print {sheet} at 100%, and check its 10 cm line with a ruler.")
    home, project = open_project(home_directory, project_name)
    with show_job_progress(home, project, "measurements") as progress:
        measurements = measure_project(home, project, progress=progress)
    if not measurements.photos:
        raise ConflictError("labels", "Only labels are measured, and this project has none yet.")
    wound_names = {*measurements.get_area_series(), *measurements.shares_over_time}
    if out:
        table = measurements.encode_table(project.classes)
        description = "measurements table and plots"
        write_output_file(home, project, description, out / "measurements.csv", table)
        _write_plots(home, project, measurements, out)
    if as_json:
        return print_json(measurements)
    _print_measurements(measurements, project.classes)
    if wound_names:
        hint = f"The plots are in {out}." if out else "--out DIRECTORY writes their plots."
        print(f"{format_count(len(wound_names), 'wound')} can be followed over time. {hint}")


def _write_plots(
    home: Home, project: Project, measurements: Measurements, output_directory: Path
) -> None:
    from annotator.analysis.plots import plot_area_series, plot_share_series
    from annotator.projects.output_directory import OutputDirectory, PatientData
    from annotator.storage.blob_store import hash_bytes
    from annotator.utils.filenames import claim_stem

    def write_series(quantity: str, plots_by_wound: Iterable[tuple[str, bytes]]) -> None:
        patient_data = PatientData(home, project, f"plots of {quantity} over time")
        directory = OutputDirectory(output_directory / f"{quantity}-over-time", patient_data)
        used_stems: set[str] = set()
        filenames = []
        for name, content in plots_by_wound:
            digest = hash_bytes(name.encode())
            filenames.append(
                claim_stem(f"{name.replace('/', '_')}.svg", digest, used_stems) + ".svg"
            )
            directory.write(filenames[-1], content)
        directory.remove_stale_files(filenames)

    areas, shares = measurements.get_area_series(), measurements.shares_over_time
    write_series("area", ((name, plot_area_series({name: areas[name]})) for name in areas))
    if len(project.classes) > 1 or project.class_version:
        write_series("shares", ((name, plot_share_series({name: shares[name]})) for name in shares))


def _print_measurements(measurements: Measurements, class_names: list[str]) -> None:
    class_columns = class_names if len(class_names) > 1 else []
    rows = []
    for size in measurements.photos:
        decimals = 2 if size.unit == "cm" else 0
        area = f"{size.area:.{decimals}f} {size.unit}²"
        lengths = [
            f"{length:.{decimals}f} {size.unit}"
            for length in (size.perimeter, size.length, size.width)
        ]
        fractions = [format_percent(size.class_shares[name]) for name in class_columns]
        rows.append([size.photo, size.scale, area, *lengths, *fractions])
    print_table(["photo", "scale", "area", "perimeter", "length", "width", *class_columns], rows)
    for note in measurements.notes:
        print(note)


def export_report(
    out: Annotated[Path, typer.Argument(help="The HTML file.")] = Path("report.html"),
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN", help="Report accuracy by this column of the patients table."
        ),
    ] = None,
    photos: Annotated[
        int, typer.Option(min=0, max=200, help="The number of test photos to show.")
    ] = 0,
    failures: Annotated[
        int,
        typer.Option(
            min=0, max=200, help="The number of worst predictions to show, for each held-out set."
        ),
    ] = 0,
    names: Annotated[
        bool,
        typer.Option("--names", help="Show names of readers and photos, and rare --by values."),
    ] = False,
    home_directory: HomeOption = None,
    project_name: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write an HTML report for a paper's supplement. It is de-identified by default."""
    from annotator.analysis.report.render import ReportOptions, write_report

    home, project = open_project(home_directory, project_name)
    with show_job_progress(home, project, "report") as progress:
        write_report(home, project, out, ReportOptions(by or (), photos, names, failures), progress)
    if as_json:
        print_json({"report": str(out.resolve())})
    else:
        print(f"The report is in {out}.")
