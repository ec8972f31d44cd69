"""What commands print: no noise, no control characters from users' text, and JSON on request."""

import json
import os
import re
import subprocess
import sys

import pytest

from annotator.cli.common import print_table
from annotator.storage.models import Image
from tests.support import (
    COMMAND,
    SMALL_SETTINGS,
    add_photos,
    generate_sample,
    run_command,
    save_image,
    to_cli_options,
)

ESCAPES = "\x1b]0;title\x07\x1b[2J\x9b31m\r\u202e"
CONTROL_CHARACTER = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")

PROGRESS_SCRIPT = f"""
import sys
from annotator.cli import app, main
from annotator.cli.common import show_progress

@app.command()
def show():
    with show_progress() as progress:
        progress("Reading " + {ESCAPES!r}, 1, 2)
        print("Note " + {ESCAPES!r}, file=sys.stderr)

main()
"""


def run_and_decode(*arguments):
    """Without `text=True`, which would hide a carriage return."""
    environment = os.environ | {"PYTHONUTF8": "1"}
    result = subprocess.run([*COMMAND, *arguments], capture_output=True, env=environment)
    return (result.stdout + result.stderr).decode().replace(os.linesep, "\n")


@pytest.mark.skipif(os.name != "posix", reason="Windows refuses these file names")
def test_commands_escape_control_characters_in_names(home, project, input_directory):
    pixels, mask = generate_sample(0)
    save_image(input_directory / f"a{ESCAPES}.png", pixels)
    save_image(input_directory / f"a{ESCAPES}_mask.png", mask)
    save_image(input_directory / f"copy{ESCAPES}.png", pixels)
    (input_directory / f"bad{ESCAPES}.jpg").write_text("no")
    outputs = [run_and_decode("import", input_directory, "--home", home.directory)]
    with home.write() as session:
        session.get_one(Image, 1).patient = f"P{ESCAPES}"
    outputs += [
        run_and_decode(*arguments, "--home", home.directory)
        for arguments in (["measure"], ["import", f"nowhere{ESCAPES}"], ["status", ESCAPES])
    ]
    for output in outputs:
        assert "]0;title" in output and not CONTROL_CHARACTER.search(output)
    as_json = run_command("measure", "--json", "--home", home.directory).stdout
    assert json.dumps(f"P{ESCAPES}") in json.dumps(json.loads(as_json))


def test_progress_bar_escapes_stage_and_concurrent_output():
    environment = os.environ | {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": "200"}
    arguments = [sys.executable, "-c", PROGRESS_SCRIPT, "show"]
    output = subprocess.run(arguments, capture_output=True, env=environment, check=True).stderr
    assert b"\x1b[?25l" in output  # the bar's own sequence, which hides the cursor
    assert b"Reading \\u001b]0;title" in output and b"Note \\u001b]0;title" in output
    assert b"\x1b]0" not in output and b"\x1b[2J" not in output


def test_print_table_aligns_wide_characters_and_keeps_rows_on_one_line(capsys):
    print_table(["name", "n"], [["足潰瘍", 1], ["a\nb", None]])
    assert capsys.readouterr().out.splitlines() == ["name      n", "足潰瘍    1", "a\\u000ab  -"]


def test_print_table_does_not_interpret_markup_or_emoji_codes(capsys):
    print_table(["[b]name[/b]"], [["[red]x[/red] :smile:"], ["[/] \\[a]"]])
    expected = ["[b]name[/b]", "[red]x[/red] :smile:", "[/] \\[a]"]
    assert capsys.readouterr().out.splitlines() == expected


@pytest.mark.parametrize("term", ["xterm", "dumb"])
def test_print_table_keeps_long_row_on_one_line_when_piped(capsys, monkeypatch, term):
    for name, value in {"COLUMNS": "20", "FORCE_COLOR": "1", "TERM": term}.items():
        monkeypatch.setenv(name, value)
    cell = "long name " * 500 + "end"
    print_table(["name", "n"], [[cell, 1]])
    assert capsys.readouterr().out.splitlines()[1:] == [f"{cell}  1"]


def test_print_table_wraps_without_loss_in_terminal(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    print_table(["name", "n"], [["x" * 100, 1]])
    output = capsys.readouterr().out
    assert output.count("x") == 100
    assert max(map(len, output.splitlines())) <= 40


def test_exit_code_of_report_is_kept_with_json_option(home, project):
    (home.directory / "secret-key").unlink()
    assert json.loads(run_command("check", "--json", "--home", home.directory, ok=False).stdout)[
        "damage"
    ]


def test_round_prints_only_progress_on_stderr(home, project):
    add_photos(home, project, [1], masks=True)
    options = to_cli_options(SMALL_SETTINGS | {"steps": 6, "close_ups": 0})
    environment = os.environ | {"ANNOTATOR_DEVICE": "cpu"}
    result = run_command("round", "next", *options, "--home", home.directory, env=environment)
    assert re.sub(r"[\w ]+: \d+ of \d+.*\n", "", result.stderr) == ""
