"""The `model` commands."""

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
    show_progress,
)

app = typer.Typer(help="Move a model between projects, or out of annotator.", no_args_is_help=True)


@app.command("export")
def export_bundle(
    out: Annotated[Path, typer.Argument(help="The output directory for the bundle.")],
    round_number: Annotated[
        int | None, typer.Option("--round", help="Export this round's model, not the one in use.")
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN",
            help="Split the card's test scores by this column of the patients table.",
        ),
    ] = None,
    home_directory: HomeOption = None,
    project_name: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a bundle: model.onnx, the weights, the settings and a model card."""
    from annotator.bundles.exporter import export_model

    home, project = open_project(home_directory, project_name)
    with show_progress() as progress:
        export = export_model(home, project, out, round_number, by or (), progress)
    if as_json:
        return print_json(export)
    print(f"Wrote the model of round {export.round} to {out}: {', '.join(export.files)}.")


@app.command("import")
def import_bundle(
    path: Annotated[Path, typer.Argument(help="A bundle's directory, or a ZIP file of it.")],
    class_map: Annotated[
        str | None,
        typer.Option(
            help="The project's class for each of the model's: 'ulcer=wound,ruler=background'."
        ),
    ] = None,
    home_directory: HomeOption = None,
    project_name: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check a bundle, and make its model the one in use."""
    from annotator.bundles.importer import import_model
    from annotator.projects.modality import Capability, get_modality

    home, project = open_project(home_directory, project_name)
    with show_progress() as progress:
        report = import_model(home, project, path, class_map, progress)
    if as_json:
        return print_json(report)
    state = "now" if report.is_new else "already"
    print(f"The model is {state} round {report.round}, and is in use.")
    if any(name != project_class for name, project_class in report.classes.items()):
        print_table(["model's class", "project's class"], report.classes.items())
    print(*report.notes, "To propose masks with it: `annotator propose`.", sep="\n")
    if get_modality(project).supports(Capability.WARM_START):
        options = f"--learner {report.learner} --set start_round={report.round}"
        print(f"To start training from it: `annotator round next {options}`.")
