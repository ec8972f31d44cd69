import pytest

from annotator.analysis.audit_trail import build_audit_table
from annotator.datasets.exporting import export_folder
from annotator.projects.repository import find_project
from tests.annotator.cli.in_process import invoke_command
from tests.support import add_photos


def test_project_list_gives_ids_and_counts(home, project, spectral_project):
    add_photos(home, project, [0], masks=True)
    rows = invoke_command("project", "list", "--json", "--home", home.directory).json
    assert [(row["id"], row["name"], row["labelled"]) for row in rows] == [
        (2, "pigs", 0),
        (1, "wounds", 1),
    ]
    assert "pig-skin" in invoke_command("project", "list", "--home", home.directory).stdout


def test_renamed_project_is_audited_and_can_replace_its_export(home, project, tmp_path):
    add_photos(home, project, [0], masks=True)
    export_folder(home, project, tmp_path / "out")
    invoke_command("project", "rename", "WOUNDS", " Füße ", "--home", home.directory)
    renamed = find_project(home, "Füße")
    assert export_folder(home, renamed, tmp_path / "out").masks == 1
    assert "from: wounds; to: Füße".encode() in build_audit_table(home, renamed)


@pytest.mark.parametrize(
    ("name", "expected_type"),
    [("BURNS", "ConflictError"), (" ", "InvalidValueError"), ("a\nb", "InvalidValueError")],
)
def test_rename_refuses_taken_or_invalid_name(home, project, burn_project, name, expected_type):
    result = invoke_command("project", "rename", "wounds", name, "--json", "--home", home.directory)
    assert result.json["type"] == expected_type
    assert find_project(home, "wounds").id == project.id
