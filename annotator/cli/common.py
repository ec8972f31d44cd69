"""Options and output that the commands share."""

import json
import shutil
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from annotator.cli.escaping import escape_line, unwrap_stream, wrap_stream
from annotator.utils.formatting import format_number
from annotator.utils.progress import EtaEstimator, format_duration, format_progress

if TYPE_CHECKING:
    from annotator.datasets.importing import Diagnostic
    from annotator.storage.home import Home
    from annotator.storage.models import Project
    from learner.core.types import Progress
    from learner.spectral.scores import FoldScores

HomeOption = Annotated[
    Path | None,
    typer.Option(
        "--home", help="The home directory. Default: ANNOTATOR_HOME, or ./annotator-home."
    ),
]
ProjectOption = Annotated[
    str | None,
    typer.Option("--project", help="The project's name. Required if the home has several."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
ImagePathArgument = Annotated[
    Path, typer.Argument(help="A photo or cube, or a directory to search recursively.")
]

LONG_RUN_SECONDS = 20 * 60
_MIN_COLUMN_WIDTH = 8


def open_project(home_directory: Path | None, project_name: str | None) -> tuple[Home, Project]:
    from annotator.projects.repository import find_project
    from annotator.storage.home import Home

    home = Home(home_directory)
    return home, find_project(home, project_name)


def print_json(value: object) -> None:
    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(value), indent=2))


def print_diagnostics(kind: str, diagnostics: Iterable[Diagnostic]) -> None:
    for diagnostic in diagnostics:
        print(escape_line(f"{kind}: {diagnostic.file}: {diagnostic.reason}"), file=sys.stderr)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns of plain text. Cells wrap only in a terminal, and are never cut."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    def to_text(cell: object) -> Text:  # Rich would parse a string as markup
        return Text("-" if cell is None else escape_line(str(cell)))

    columns = (Column(to_text(title), overflow="fold") for title in header)
    table = Table(*columns, box=None, padding=(0, 2, 0, 0), pad_edge=False)
    for row in rows:
        table.add_row(*map(to_text, row))
    width = sys.maxsize
    if sys.stdout.isatty():
        width = max(shutil.get_terminal_size().columns, _MIN_COLUMN_WIDTH * len(header))
    console = Console()
    for segments in console.render_lines(table, console.options.update_width(width), pad=False):
        print("".join(segment.text for segment in segments).rstrip())


def print_fold_scores(folds: FoldScores, classes: list[str], show_confusion: bool) -> None:
    for title, scores in [(folds.split.capitalize(), folds), ("Burn classes alone", folds.burns)]:
        if scores:
            print(
                f"{title}: OA {scores.oa:.3f}, AA {scores.aa:.3f}, kappa "
                f"{format_number(scores.kappa)}."
            )
    print(
        f"OA by fold: {', '.join(map(format_number, folds.by_fold))}.",
        *folds.list_limitations(classes),
        sep="\n",
    )
    if show_confusion:
        rows = zip(classes, folds.confusion, strict=True)
        print_table(["true \\ predicted", *classes], ([name, *row] for name, row in rows))


def write_output_file(
    home: Home, project: Project, description: str, out: Path, content: bytes
) -> None:
    """Write a file of patient data, replacing only an unmodified earlier output of its kind."""
    from annotator.projects.output_directory import OutputFile, PatientData

    OutputFile(out, PatientData(home, project, description)).write(content)


@contextmanager
def show_job_progress(home: Home, project: Project, kind: str) -> Iterator[Progress]:
    """`show_progress` for a job of `kind`, which the project page then shows and can cancel."""
    from annotator.jobs.runner import track_job

    with show_progress() as progress, track_job(home, project, kind, progress) as job_progress:
        yield job_progress


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Show progress on stderr: a bar in a terminal, else a line per stage and per 10 s."""
    from rich.console import Console
    from rich.progress import BarColumn, TextColumn
    from rich.progress import Progress as ProgressBar

    console = Console(
        file=unwrap_stream(sys.stderr), emoji=False, markup=False, highlight=False, soft_wrap=True
    )
    progress_bar = ProgressBar(
        BarColumn(24),
        TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    task_id = progress_bar.add_task("Starting", total=None)
    eta_estimator = EtaEstimator()
    timed_stage = ""
    last_print_time = 0.0

    def report_progress(stage: str, done: int, total: int) -> None:
        nonlocal timed_stage, last_print_time
        stage = escape_line(stage)
        seconds_left = eta_estimator.estimate_seconds_left(stage, done, total)
        line = format_progress(stage, done, total, seconds_left)
        progress_bar.update(task_id, description=line, completed=done, total=total)
        if seconds_left is None:
            return
        if stage != timed_stage and seconds_left > LONG_RUN_SECONDS:
            console.print(
                f"{stage} will take about {format_duration(seconds_left)}. Ctrl+C stops it safely."
            )
        if not console.is_terminal and (
            stage != timed_stage or time.monotonic() - last_print_time > 10
        ):
            console.print(line)
            last_print_time = time.monotonic()
        timed_stage = stage

    # While a bar is shown, Rich replaces sys.stderr with a stream that prints above it.
    with progress_bar, redirect_stderr(wrap_stream(sys.stderr)):
        yield report_progress
