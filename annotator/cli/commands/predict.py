"""The `predict` command."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from annotator.cli.common import (
    HomeOption,
    ImagePathArgument,
    JsonOption,
    ProjectOption,
    open_project,
    print_diagnostics,
    print_json,
    print_table,
    show_progress,
)
from annotator.cli.cube_options import CubeOptions
from annotator.cli.option_groups import expand_option_groups
from annotator.utils.formatting import format_count


@expand_option_groups
def predict_masks(
    path: ImagePathArgument,
    out: Annotated[Path, typer.Option(help="The output directory for the masks.")],
    outlines: Annotated[
        Path | None,
        typer.Option(help="A directory for copies of the photos with their masks' outlines."),
    ] = None,
    model: Annotated[
        Path | None,
        typer.Option(help="Predict with this bundle, which needs no home, not the model in use."),
    ] = None,
    *,
    cube_options: CubeOptions,
    home_directory: HomeOption = None,
    project_name: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Predict masks with the model in use. Exits with 1 if a file was refused."""
    from annotator.datasets.importing import ImportOptions
    from annotator.imaging.masks import format_hex_colour, get_class_colour
    from annotator.rounds.inference import open_bundle, predict_folder, predict_with_bundle
    from annotator.storage.home import Home, is_home, locate_home

    options = ImportOptions(**cube_options.to_import_fields())
    if model:
        bundle = open_bundle(model)
        has_redactions = outlines and (home_directory or is_home(locate_home()))
        redacting_home = Home(home_directory) if has_redactions else None
        classes, predict = bundle.classes, partial(predict_with_bundle, bundle, home=redacting_home)
    else:
        home, project = open_project(home_directory, project_name)
        classes, predict = project.classes, partial(predict_folder, home, project)
    with show_progress() as progress:
        report = predict(path, out, options, progress, outlines)
    print_diagnostics("Note", report.notes)
    print_diagnostics("Problem", report.problems)
    if as_json:
        print_json(report)
    else:
        source = f"the bundle {model}" if model else f"round {report.round}'s model"
        print(f"Wrote {format_count(len(report.masks), 'mask')} to {out}, with {source}.")
        if len(classes) > 1:
            rows = (
                [class_id, format_hex_colour(get_class_colour(class_id)), name]
                for class_id, name in enumerate(classes, 1)
            )
            print_table(["value", "colour", "class"], rows)
    raise typer.Exit(1 if report.problems else 0)
