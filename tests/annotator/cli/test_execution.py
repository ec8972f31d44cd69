from importlib.metadata import version

import pytest

from annotator.review import project_status
from tests.annotator.cli.in_process import invoke_command
from tests.support import write_photos


def test_version_option_needs_no_home():
    result = invoke_command("--version")
    assert (result.exit_status, result.stdout) == (0, f"annotator {version('annotator')}\n")


@pytest.mark.parametrize(
    ("arguments", "expected_type"),
    [
        ("status --project other", "NotFoundError"),
        ("user disable nobody", "NotFoundError"),  # it declares no --json
        ("round show four", "BadParameter"),
        ("import", "MissingParameter"),
        ("status --nope", "NoSuchOption"),
        ("nope", "UsageError"),
    ],
)
def test_error_is_json_with_exit_status_2(home, project, arguments, expected_type):
    result = invoke_command(*arguments.split(), "--json", "--home", home.directory)
    assert (result.exit_status, result.json["type"]) == (2, expected_type)
    assert result.stderr == f"Error: {result.json['error']}\n"


def test_json_error_has_fields(home, project):
    result = invoke_command("status", "--json", "--project", "other", "--home", home.directory)
    assert result.json["fields"] == {"resource": "project", "key": "other"}


def test_usage_error_without_json_shows_synopsis():
    result = invoke_command("import")
    assert (result.exit_status, result.stdout) == (2, "")
    assert result.stderr.startswith("Usage: annotator import")


def test_command_without_result_prints_empty_json(home):
    result = invoke_command("init", "ulcers", "--json", "--home", home.directory)
    assert (result.exit_status, result.json) == (0, {})
    assert "ulcers" in result.stderr


def test_internal_error_has_traceback_json_and_exit_status_2(home, project, monkeypatch):
    monkeypatch.setattr(project_status, "project_status", lambda *_: 1 / 0)
    result = invoke_command("status", "--json", "--home", home.directory)
    assert (result.exit_status, result.json["type"]) == (2, "ZeroDivisionError")
    assert "Traceback" in result.stderr


def test_refused_file_gives_exit_status_1(home, project, input_directory):
    write_photos(input_directory, [1])
    (input_directory / "bad.jpg").write_text("no")
    result = invoke_command("import", input_directory, "--json", "--home", home.directory)
    assert (result.exit_status, result.json["photos"], len(result.json["problems"])) == (1, 1, 1)
