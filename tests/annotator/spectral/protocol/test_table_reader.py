"""Reading protocol tables."""

import openpyxl
import pytest

from annotator.formats.tabular import TableEncodingError
from annotator.spectral.protocol.errors import InvalidRowsError, ProtocolTableError, TableFault
from annotator.spectral.protocol.table_reader import read_protocol
from tests.cubes import PROTOCOL_CSV

IRREGULAR_TABLE = """Burn study 2026;;;;;;;

Pig ID;Sample No.;Piece;Temp [ºC];Contact time;Force;Burn depth in mm;Fixative
P1;S1;1;50 °C;6 s;2,5 N;0,12;formalin
;;2.0;1E+02;6;2,5N;n/a;formalin
;S2;1;300;8 sec;2,5 N;1,25;ethanol
Mean;;;150;6,7;2,5 N;0,69;
"""


def read_records(path):
    return [row.record for row in read_protocol(path)]


def test_read_protocol_accepts_untidy_csv_and_workbook(tmp_path):
    (tmp_path / "clean.csv").write_text(PROTOCOL_CSV, encoding="utf-8")
    (tmp_path / "untidy.csv").write_text(IRREGULAR_TABLE, encoding="cp1252")
    workbook = openpyxl.Workbook()
    workbook.active.append(
        ["Animal", "Sample", "Piece", "Temperature", "Duration", "Force", "Depth", "Fixation"]
    )
    workbook.active.append([None, None, None, "°C", "s", "N", "μm"])
    for line in PROTOCOL_CSV.splitlines()[1:]:
        workbook.active.append(
            [float(cell) if cell[:1].isdigit() else cell for cell in line.split(",")]
        )
    workbook.create_sheet().append(PROTOCOL_CSV.splitlines()[0].split(","))
    workbook.worksheets[1].append([cell.value for cell in workbook.active[5]])
    workbook.active.delete_rows(5)
    workbook.save(tmp_path / "untidy.xlsx")
    clean = read_records(tmp_path / "clean.csv")
    assert [(r.depth_um, r.bath_c) for r in clean] == [(120, None), (None, None), (1250, None)]
    assert read_records(tmp_path / "untidy.csv") == read_records(tmp_path / "untidy.xlsx") == clean


@pytest.mark.parametrize(
    ("before", "after", "line_number", "fault"),
    [
        (" (µm)", "", 2, TableFault.MISSING_UNIT),
        ("1250", '"1,250"', 4, TableFault.AMBIGUOUS_SEPARATOR),
        ("1250", "1.250", 4, TableFault.AMBIGUOUS_SEPARATOR),
        ("120", "100-140", 2, TableFault.NOT_A_NUMBER),
        ("120", "10 140 200 1", 2, TableFault.NOT_A_NUMBER),
        ("120", "10²", 2, TableFault.MISSING_UNIT),
        ("S1,2", "s1,01", 3, TableFault.DUPLICATE_PIECE),
        ("sample", "thing", 4, TableFault.DUPLICATE_PIECE),
        ("ethanol", "ethanol,70%", 4, TableFault.EXTRA_CELLS),
    ],
)
def test_read_protocol_refuses_ambiguous_row(tmp_path, before, after, line_number, fault):
    (tmp_path / "t.csv").write_text(PROTOCOL_CSV.replace(before, after), encoding="utf-8")
    with pytest.raises(InvalidRowsError) as raised:
        read_protocol(tmp_path / "t.csv")
    assert raised.value.errors[line_number].fault == fault


@pytest.mark.parametrize(
    ("before", "after", "fault"),
    [
        ("sample,piece", "thing,bit", TableFault.NO_HEADER),
        ("fixation", "depth", TableFault.DUPLICATE_COLUMN),
    ],
)
def test_read_protocol_refuses_invalid_header(tmp_path, before, after, fault):
    (tmp_path / "t.csv").write_text(PROTOCOL_CSV.replace(before, after), encoding="utf-8")
    with pytest.raises(ProtocolTableError) as raised:
        read_protocol(tmp_path / "t.csv")
    assert raised.value.fault == fault


def test_read_protocol_lists_all_invalid_rows(tmp_path):
    table = tmp_path / "t.csv"
    rows = ["Pig,Piece no.,Temp (°C),Depth (mm),Scan", "1,1,~200,1,a", "1,2,250,1.2-1.4,a"]
    table.write_text("\n".join(rows), encoding="utf-8")
    with pytest.raises(InvalidRowsError, match=r"(?s)2 .*'~200'.*3 .*'1.2-1.4'") as raised:
        read_records(table)
    assert list(raised.value.errors) == [2, 3]
    table.write_text("\n".join([rows[0], "1,1,200,1,a", "2,1,200,1,b"]), encoding="utf-8")
    assert [(r.title, r.cube) for r in read_records(table)] == [
        ("1/1/1 (200 °C)", "a"),
        ("2/1/1 (200 °C)", "b"),
    ]


def test_read_protocol_refuses_non_ascii_id_in_legacy_encoding(tmp_path):
    (table := tmp_path / "t.csv").write_text(PROTOCOL_CSV.replace("P1", "Pä"), encoding="cp1252")
    with pytest.raises(InvalidRowsError) as raised:
        read_records(table)
    assert isinstance(raised.value.errors[2], TableEncodingError)
    table.write_text(PROTOCOL_CSV.replace("P1", "Pä"), encoding="utf-8")
    assert {record.animal for record in read_records(table)} == {"Pä"}


@pytest.mark.parametrize("depth", ["1 250", "1\u202f250.0 µm", "\uff11\uff0e\uff12\uff15 mm"])
def test_read_protocol_accepts_grouped_and_full_width_digits(tmp_path, depth):
    (table := tmp_path / "t.csv").write_text(PROTOCOL_CSV.replace("1250", depth), encoding="utf-8")
    assert read_records(table)[-1].depth_um == 1250


def test_read_protocol_names_missing_id(tmp_path):
    (table := tmp_path / "t.csv").write_text(PROTOCOL_CSV + "end of table", encoding="utf-8")
    with pytest.raises(InvalidRowsError) as raised:
        read_protocol(table)
    assert raised.value.errors[5].parameter == "sample"
