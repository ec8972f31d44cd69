import pytest

from tests.support import run_command


@pytest.mark.parametrize(("level_name", "is_logged"), [("", False), ("info", True)])
def test_log_level_controls_info_records(home, monkeypatch, level_name, is_logged):
    monkeypatch.setenv("ANNOTATOR_LOG_LEVEL", level_name)
    stderr = run_command("clean", "--home", home.directory).stderr
    assert ("INFO annotator.storage.garbage_collection" in stderr) == is_logged


def test_invalid_log_level_is_refused(home, monkeypatch):
    monkeypatch.setenv("ANNOTATOR_LOG_LEVEL", "loud")
    stderr = run_command("clean", "--home", home.directory, ok=False).stderr
    assert "ANNOTATOR_LOG_LEVEL" in stderr and "Traceback" not in stderr
