"""Run a command in this process, through the same error handling as `annotator`."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from unittest.mock import patch

import typer

from annotator.cli import app, execution

# Python caches the options' annotations, whose help must not list a test's fake learner.
typer.main.get_command(app)


@dataclass(frozen=True)
class CommandResult:
    exit_status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


def invoke_command(*arguments):
    with (
        patch.object(sys, "argv", ["annotator", *map(str, arguments)]),
        patch.object(execution, "configure_logging"),  # it would outlive the redirection
        redirect_stdout(io.StringIO()) as stdout,
        redirect_stderr(io.StringIO()) as stderr,
    ):
        exit_status = execution.execute_command(app)
    return CommandResult(exit_status, stdout.getvalue(), stderr.getvalue())
