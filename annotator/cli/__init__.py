"""The command line. Commands import their dependencies lazily, to keep start-up fast."""

import atexit
import gc
import io
import os
import sys
from contextlib import suppress
from typing import Annotated

import typer

from annotator.cli.commands import (
    analysis,
    classes,
    compare,
    doctor,
    erase,
    evaluate,
    export,
    import_,
    labels,
    maintenance,
    model,
    predict,
    project_management,
    projects,
    protocol,
    redact,
    review,
    rounds,
    serve,
    simulate,
    sync,
    tokens,
    users,
)
from annotator.cli.escaping import wrap_stream
from annotator.cli.execution import ERROR_EXIT_STATUS, execute_command

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(serve.demo)
app.command("init")(projects.init_project)
app.command("import")(import_.import_images)
app.add_typer(rounds.app, name="round")
app.command()(rounds.propose)
app.command()(serve.serve)
app.command("status")(projects.show_status)
app.command("export")(export.export_dataset)
app.command("predict")(predict.predict_masks)
app.add_typer(model.app, name="model")
app.command()(evaluate.evaluate)
app.add_typer(labels.app, name="labels")
app.command()(simulate.simulate)
app.command()(compare.compare)
app.add_typer(project_management.app, name="project")
app.add_typer(classes.app, name="class")
app.add_typer(users.app, name="user")
app.add_typer(tokens.app, name="token")
app.add_typer(review.app, name="review")
app.add_typer(sync.app, name="sync")
app.add_typer(protocol.app, name="protocol")
app.command("measure")(analysis.measure_labels)
app.command("report")(analysis.export_report)
app.add_typer(redact.app, name="redact")
app.command("erase")(erase.erase_patient)
app.command("doctor")(doctor.run_diagnosis)
app.command("check")(maintenance.check_integrity)
app.command("backup")(maintenance.create_backup)
app.command("restore")(maintenance.restore_backup)
app.command("clean")(maintenance.clean_cache)
app.command()(maintenance.move_database)
app.command()(serve.worker)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"annotator {version('annotator')}")
        raise typer.Exit


@app.callback()
def accept_global_options(
    _version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version and exit."
        ),
    ] = False,
) -> None:
    """Turn clinical photos into a segmentation data set and model, without drawing."""


def main() -> None:
    # The garbage collector would scan the libraries' objects during import and again at exit, a
    # second each time with torch. So collect less often, and exit right after the atexit handlers.
    gc.set_threshold(20_000)
    exit_code = ERROR_EXIT_STATUS

    @atexit.register
    def exit_without_finalization() -> None:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        os._exit(exit_code)

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace", line_buffering=True)
    sys.stdout, sys.stderr = wrap_stream(sys.stdout), wrap_stream(sys.stderr)
    exit_code = execute_command(app)
    sys.exit(exit_code)
