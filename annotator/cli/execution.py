"""Run a command, and turn its failure into a message, JSON and an exit status."""

import json
import sys
import traceback
from collections.abc import Sequence
from contextlib import redirect_stdout
from itertools import takewhile
from pathlib import PurePath
from typing import Any

import typer

from annotator.utils.errors import UserError
from annotator.utils.logging_setup import configure_logging

# Status 1 is for a command that finished and reports refused input or damage.
ERROR_EXIT_STATUS = 2
_JSON_OPTION = "--json"


def execute_command(app: typer.Typer) -> int:
    """Run the command in `sys.argv`, report any failure, and return the exit status."""
    as_json = _JSON_OPTION in takewhile("--".__ne__, sys.argv[1:])
    try:
        configure_logging()
        command = typer.main.get_command(app)
        if as_json and not _declares_json_option(command, sys.argv[1:]):
            arguments = sys.argv[1:]
            arguments.remove(_JSON_OPTION)
            with redirect_stdout(sys.stderr):
                exit_status = _invoke_command(command, arguments)
            print("{}")
            return exit_status
        return _invoke_command(command)
    except SystemExit as system_exit:
        return int(system_exit.code or 0)
    except Exception as error:
        _report_error(error, as_json)
        return ERROR_EXIT_STATUS


def _invoke_command(command: Any, arguments: Sequence[str] | None = None) -> int:
    # Outside standalone mode, Typer raises usage errors and returns the code of `typer.Exit`.
    return command.main(arguments, prog_name="annotator", standalone_mode=False) or 0


def _declares_json_option(command: Any, arguments: Sequence[str]) -> bool:
    """Return whether the subcommand that `arguments` name prints its own JSON result."""
    for argument in arguments:
        command = getattr(command, "commands", {}).get(argument, command)
    return any(_JSON_OPTION in parameter.opts for parameter in command.params)


def _report_error(error: Exception, as_json: bool) -> None:
    message = _format_error(error)
    if message is None:
        traceback.print_exception(error)
        message = "An internal error occurred. Its traceback is on stderr."
    elif not as_json and hasattr(error, "show"):
        error.show()  # a usage error, with the command's synopsis
    else:
        print(f"Error: {message}", file=sys.stderr)
    if as_json:
        document = {"error": message, "type": type(error).__name__, "fields": _get_fields(error)}
        print(json.dumps(document, indent=2, default=str))


def _get_fields(error: Exception) -> dict[str, object]:
    """Return the scalar attributes of a `UserError`, such as `parameter` or `resource`."""
    attributes = vars(error) if isinstance(error, UserError) else {}
    return {
        name: value
        for name, value in attributes.items()
        if name != "message" and isinstance(value, str | int | PurePath | None)
    }


def _format_error(error: Exception) -> str | None:
    """Return the message for the user, or None if `error` is a bug."""
    match error:
        case UserError():
            return str(error)
        case typer.TyperException():
            return error.format_message()
        case typer.Abort():
            return "Aborted."
        case MemoryError():
            return "This machine ran out of memory. Nothing that was saved is changed."
    from sqlalchemy.exc import DBAPIError

    from annotator.storage.database_errors import format_failure

    return format_failure(error) if isinstance(error, DBAPIError | OSError) else None
