"""The `labels` commands."""

from dataclasses import asdict, dataclass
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
from annotator.cli.option_groups import expand_option_groups
from annotator.utils.formatting import format_count, format_number

app = typer.Typer(help="Find wrong labels.", no_args_is_help=True)

_PRINTED_SUSPECT_COUNT = 20


@dataclass(frozen=True)
class CheckOptions:
    queue: Annotated[
        int, typer.Option(min=0, help="Queue this many of the worst labels for a second look.")
    ] = 0
    out: Annotated[
        Path | None, typer.Option(help="A directory for the whole ranking, and pictures.")
    ] = None
    pictures: Annotated[
        int, typer.Option(min=0, help="With --out: the number of the worst labels to picture.")
    ] = 50
    folds: Annotated[int | None, typer.Option(help="The number of models. Default: 3.")] = None
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="The random seed.")] = 0


@app.command("check")
@expand_option_groups
def check_project_labels(
    *,
    check_options: CheckOptions,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Change a setting, such as steps=1000."),
    ] = None,
    home_directory: HomeOption = None,
    project_name: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rank the labels by how much a model that did not train on them disagrees.

    Test masks and cohorts are never checked. No label changes without a reviewer's verdict.
    """
    from annotator.analysis.evaluation.label_check import LabelCheckOptions, check_labels
    from learner.core.settings import parse_changes

    options = LabelCheckOptions(**asdict(check_options), settings=parse_changes(changes or []))
    home, project = open_project(home_directory, project_name)
    with show_progress() as progress:
        result = check_labels(home, project, options, progress)
    if as_json:
        return print_json(result)
    print(
        f"Checked {format_count(result.labels, 'label')} in {result.folds} folds, {result.split}. "
        "The most suspect:"
    )
    print_table(
        ["photo", "disagreement", "Dice", "label, px", "predicted, px", "second look"],
        (
            [
                *(item.image, format_number(item.disagreement), format_number(item.dice)),
                *(item.label_area, item.predicted_area, item.second_look),
            ]
            for item in result.suspects[: max(_PRINTED_SUSPECT_COUNT, options.queue)]
        ),
    )
    if options.out:
        print(f"The ranking and the pictures are in {options.out}.")
    if options.queue:
        print(f"Queued {format_count(result.queued, 'label')}. Review them: `annotator serve`.")
    else:
        print("A suspect may be right. --queue N sends the worst N to the review page.")
