import pytest
from sqlalchemy import select

from annotator.datasets.importing import import_folder
from annotator.projects.output_directory import (
    INDEX_FILENAME,
    OutputConflictError,
    OutputDirectory,
    OutputFile,
    PatientData,
)
from annotator.storage.models import Event, EventType
from tests.support import generate_sample, save_image


def list_copies(home):
    with home.read() as session:
        events = session.scalars(select(Event).where(Event.kind == EventType.COPIED))
        return [(event.details["what"], event.details["where"]) for event in events]


def test_write_replaces_unmodified_output(input_directory):
    for content in (b"first", b"second"):
        OutputDirectory(input_directory, None).write("labels/a b.png", content)
    assert (input_directory / "labels/a b.png").read_bytes() == b"second"


@pytest.mark.parametrize("name", ["foreign", "edited"])
def test_write_refuses_foreign_or_edited_file(input_directory, name):
    OutputDirectory(input_directory, None).write("edited", b"output")
    (input_directory / name).write_bytes(b"user's")
    with pytest.raises(OutputConflictError) as raised:
        OutputDirectory(input_directory, None).write(name, b"new")
    assert raised.value.path == input_directory / name
    assert raised.value.path.read_bytes() == b"user's"


def test_write_replaces_recognized_file(input_directory):
    (input_directory / "a").write_bytes(b"old")
    output = OutputDirectory(input_directory, None, lambda path: path.read_bytes() == b"old")
    output.write("a", b"new")
    assert (input_directory / "a").read_bytes() == b"new"


def test_output_directory_refuses_path_of_file(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OutputConflictError):
        OutputDirectory(tmp_path / "file", None)


def test_check_only_outputs_refuses_foreign_file(input_directory):
    output = OutputDirectory(input_directory, None)
    output.write("labels/a.png", b"output")
    (input_directory / ".DS_Store").touch()
    output.check_only_outputs()
    (input_directory / "labels/b.png").touch()
    with pytest.raises(OutputConflictError) as raised:
        output.check_only_outputs()
    assert raised.value.path.name == "b.png"


def test_remove_stale_files_keeps_foreign_and_edited_files(input_directory):
    (input_directory / "foreign").write_bytes(b"1")
    for name in ("current", "Müller", "edited"):
        OutputDirectory(input_directory, None).write(name, b"1")
    (input_directory / "edited").write_bytes(b"2")
    OutputDirectory(input_directory, None).remove_stale_files(["current"])
    contents = {path.name: path.read_bytes() for path in input_directory.iterdir()}
    assert b"ller" not in contents.pop(INDEX_FILENAME)
    assert contents == {"foreign": b"1", "current": b"1", "edited": b"2"}


def test_output_directory_records_one_copy_of_patient_data(home, project, input_directory):
    output = OutputDirectory(input_directory, PatientData(home, project, "plots"))
    assert list_copies(home) == []
    output.write("a", b"1")
    output.write("b", b"2")
    assert list_copies(home) == [("plots", str(input_directory.resolve()))]


def test_output_file_replaces_only_recorded_copy_of_same_kind(home, project, tmp_path):
    path = tmp_path / "table.csv"
    output = OutputFile(path, PatientData(home, project, "audit table"))
    output.write(b"first")
    output.write(b"second")
    with pytest.raises(OutputConflictError):
        OutputFile(path, PatientData(home, project, "protocol table")).write(b"third")
    path.write_bytes(b"edited")
    with pytest.raises(OutputConflictError):
        output.write(b"third")
    assert list_copies(home) == [("audit table", str(path.resolve()))] * 2


def test_import_skips_indexed_outline(home, project, tmp_path, input_directory):
    save_image(input_directory / "a.jpg", generate_sample(0)[0])
    outline = save_image(tmp_path / "outline.jpg", generate_sample(1)[0]).read_bytes()
    OutputDirectory(input_directory, None).write("a_outlined.jpg", outline)
    assert import_folder(home, project, input_directory).photos == 1
