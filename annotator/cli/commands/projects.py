"""The `init` and `status` commands."""

from dataclasses import asdict
from typing import Annotated

import typer

from annotator.cli.common import HomeOption, JsonOption, ProjectOption, open_project, print_json
from annotator.cli.escaping import escape_line
from annotator.utils.formatting import format_count


def init_project(
    name: Annotated[str, typer.Argument(help="The project's name.")],
    preset: Annotated[str, typer.Option(help="wound, lesion, burn-depth or pig-skin.")] = "wound",
    classes: Annotated[
        str | None, typer.Option(help="Class names to use instead of the preset's: a,b,c.")
    ] = None,
    database: Annotated[
        str | None,
        typer.Option(help="For a new home: postgresql://USER@HOST/NAME. Default: SQLite."),
    ] = None,
    home_directory: HomeOption = None,
) -> None:
    """Create a project, and its home if that does not exist."""
    from annotator.projects.modality import get_modality
    from annotator.projects.presets import load_preset
    from annotator.projects.repository import create_project
    from annotator.storage.home import Home

    load_preset(preset)  # validate the preset before creating the home
    home = Home.create(home_directory, database=database)
    project = create_project(home, name, preset, None if classes is None else classes.split(","))
    print(f"Project '{project.name}' ({', '.join(project.classes)}) is in {home.directory}.")
    noun = get_modality(project).item_noun
    print(f"Next, add {noun}s, with masks if you have any: `annotator import FOLDER`.")


def show_status(
    home_directory: HomeOption = None,
    project_name: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a project's progress and the next step."""
    from annotator.projects.erasure_notices import describe_notices, list_notices
    from annotator.projects.modality import get_modality
    from annotator.review.project_status import project_status

    home, project = open_project(home_directory, project_name)
    status = project_status(home, project)
    if as_json:
        return print_json(asdict(status) | {"erasure_notices": list_notices(home)})
    print(f"{status.project}: {format_count(status.images, status.noun)}, round {status.round}")
    print(f"  labelled    {status.labelled} ({int(100 * status.labelled_share)}%)")
    if status.unreviewed:
        print(f"  unreviewed  {status.unreviewed} (labels that a model made and nobody has judged)")
    print(f"  unlabelled  {status.unlabelled}")
    if status.partly_labelled:
        print(f"  partial     {status.partly_labelled} (of those; labelled in earlier classes)")
    print(f"  to review   {format_count(status.pending, get_modality(project).pending_noun)}")
    print(f"  test        {status.test}")
    for cohort, photo_count in status.cohorts.items():
        print(f"  cohort      {photo_count} ({cohort}; held for external validation)")
    if status.withheld:
        print(f"  withheld    {status.withheld} (near copies of test photos, or of test patients)")
    if status.set_aside:
        print(f"  set aside   {status.set_aside}")
    print(status.advice, *map(escape_line, describe_notices(home)), sep="\n")
