"""The `compare` command."""

from pathlib import Path
from typing import Annotated

import typer

from annotator.analysis.comparison import DEFAULT_PHOTO_LEARNERS
from annotator.cli.common import (
    HomeOption,
    JsonOption,
    ProjectOption,
    open_project,
    print_json,
    print_table,
    show_progress,
)


def compare(
    learners: Annotated[
        list[str] | None,
        typer.Option(
            "--learner",
            help="A learner and its changed settings, such as 'sbcu contrastive=false'. "
            f"Repeatable. Default: {'; '.join(DEFAULT_PHOTO_LEARNERS)}. For cubes: all.",
        ),
    ] = None,
    seeds: Annotated[
        int | None,
        typer.Option(min=1, max=100, help="Trials per learner. Default: 3, or 1 for cubes."),
    ] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="NAME=VALUE",
            help="A setting for every learner, such as hold_out=pixel.",
        ),
    ] = None,
    out: Annotated[
        Path, typer.Option(help="The directory for the table, the plot and cached trials.")
    ] = Path("comparison"),
    home: HomeOption = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train learners side by side on the project's labels. Changes nothing; resumes if stopped."""
    from annotator.analysis.comparison.base import get_comparison_class

    opened_home, opened_project = open_project(home, project)
    comparison_class = get_comparison_class(opened_project)
    configured_learners = [
        " ".join([name, *(changes or [])]) for name in learners or comparison_class.default_learners
    ]
    comparison = comparison_class(opened_home, opened_project, configured_learners, out)
    with show_progress() as progress:
        result = comparison.run(seeds or comparison.default_seed_count, progress)
    summary = comparison.summarize(result)
    if as_json:
        return print_json(summary.json_value)
    print_table(summary.header, summary.rows)
    print(*summary.notes, sep="\n")
