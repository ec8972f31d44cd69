import struct
import zipfile

import pytest

from annotator.datasets.importing.patient_table import PatientTable
from annotator.formats.errors import MalformedFileError
from annotator.formats.tabular import TableEncodingError, TooManyCellsError, read_table


def read_rows(path):
    return [cells for _, cells in read_table(path, lambda cells: "file" in cells).rows]


@pytest.mark.parametrize(
    ("encoding", "patient"),
    [
        ("mac_roman", "Zürich-1"),
        ("gbk", "患者1"),
        ("cp1250", "Dvořák"),
        ("shift_jis", "患者1"),
        ("cp1251", "ИБ-001"),
        ("cp1252", "Müller"),
    ],
)
def test_id_in_legacy_code_page_is_refused(tmp_path, encoding, patient):
    path = tmp_path / "table.csv"
    path.write_bytes(f"file,patient\r\na.png,1\r\nb.png,{patient}\r\n".encode(encoding))
    with pytest.raises(TableEncodingError) as error:
        PatientTable(path, ["a.png", "b.png"])
    assert error.value.line_number == 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_unicode_is_read_as_written(tmp_path, encoding):
    (path := tmp_path / "table.csv").write_bytes("file;patient\na.png;Łódź 患者\n".encode(encoding))
    assert read_rows(path) == [["a.png", "Łódź 患者"]]


def test_windows_1252_with_plain_ids_is_read(tmp_path):
    content = "file;patient;Größe\nFüß 1.jpg;17;2 cm²\n".encode("cp1252")
    (path := tmp_path / "table.csv").write_bytes(content)
    [patient] = PatientTable(path, ["Füß 1.jpg"]).get_patients().values()
    assert (patient.name, patient.details) == ("17", {"Größe": "2 cm²"})


@pytest.mark.parametrize("separator", ",\t")
def test_csv_past_the_cell_limit_is_refused(tmp_path, separator):
    (path := tmp_path / "table.csv").write_text(f"file{separator * 4999}\n" * 5000)
    with pytest.raises(TooManyCellsError) as error:
        read_rows(path)
    assert error.value.cell_count == 25_000_000


def write_ods(path, *rows):
    """Each row is (repeat count, cells), and each cell is text or a count of empty cells."""
    body = "".join(
        f'<table:table-row table:number-rows-repeated="{repeat_count}">'
        + "".join(
            f'<table:table-cell office:value-type="string"><text:p>{cell}</text:p>'
            "</table:table-cell>"
            if isinstance(cell, str)
            else f'<table:table-cell table:number-columns-repeated="{cell}"/>'
            for cell in cells
        )
        + "</table:table-row>"
        for repeat_count, cells in rows
    )
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    with zipfile.ZipFile(path, "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr(
            "content.xml",
            f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="S">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return path


ROWS = [(1, ["file", "patient", 16382]), (1, ["a.png", "P1", 16382])]


def test_ods_with_trailing_empty_rows_is_read(tmp_path):
    assert read_rows(write_ods(tmp_path / "t.ods", *ROWS, (1048574, [16384]))) == [["a.png", "P1"]]


@pytest.mark.parametrize(
    "rows",
    [[(999_997, [1]), (1, [20, "x"])], [(999_998, [20, "x"])]],
    ids=["stray cell", "repeated row"],
)
def test_ods_past_the_cell_limit_is_refused(tmp_path, rows):
    with pytest.raises(TooManyCellsError) as error:
        read_rows(write_ods(tmp_path / "t.ods", *ROWS, *rows))
    assert error.value.cell_count == 21_000_000


@pytest.mark.parametrize("rows", [[("many", [1])], [(1, ["<"])]], ids=["count", "XML"])
def test_damaged_ods_is_refused(tmp_path, rows):
    with pytest.raises(MalformedFileError) as error:
        read_rows(write_ods(tmp_path / "t.ods", *rows))
    assert error.value.path == tmp_path / "t.ods"


def test_xlsb_past_the_cell_limit_is_refused(tmp_path):
    begin_sheet = b"\x81\x01\x00"
    row = struct.pack("<BBI13x", 0, 17, 999_999)
    number_cell = struct.pack("<BBI4xd", 5, 16, 99, 1.0)
    with zipfile.ZipFile(path := tmp_path / "t.xlsb", "w") as book:
        book.writestr("xl/worksheets/sheet1.bin", begin_sheet + row + number_cell)
    with pytest.raises(TooManyCellsError) as error:
        read_rows(path)
    assert error.value.cell_count == 100_000_000


def test_nul_padding_is_removed(tmp_path):
    (path := tmp_path / "table.csv").write_bytes(b"file,patient\na.png,P1\0\0\n")
    assert read_rows(path) == [["a.png", "P1"]]
