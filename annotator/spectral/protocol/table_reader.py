"""Read a protocol table: one row per piece, with units in the header or in the cells."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from annotator.formats.tabular import Table, read_tables
from annotator.projects.patient_metadata import MISSING_VALUES
from annotator.spectral.protocol.columns import (
    HISTOLOGY_FIELD,
    Column,
    normalize_text,
    parse_column_title,
)
from annotator.spectral.protocol.errors import InvalidRowsError, ProtocolTableError, TableFault
from annotator.spectral.protocol.records import PieceRecord, build_record, get_text_column_title
from annotator.utils.errors import UserError

_SUMMARY_PATTERN = re.compile(
    r"((sub|grand )?total|sum|mean|average|median|sd|std):?", re.IGNORECASE
)
_ID_FIELDS = ("animal", "sample", "piece", "cube")
_INHERITED_FIELDS = ("animal", "sample", "cube")

type _Values = dict[str, float | str]  # by field


@dataclass(frozen=True)
class ProtocolRow:
    record: PieceRecord
    histology_path: str | None  # of the H&E picture, relative to the table


@dataclass(frozen=True)
class _Cell:
    title: str
    column: Column | None  # None in a custom column
    text: str


def _is_header(row: list[str]) -> bool:
    fields = {column.field for column in map(parse_column_title, row) if column}
    return bool({"sample", "piece"} & fields) and len(fields) > 1


def _deduplicate_titles(titles: Sequence[str]) -> Iterator[str]:
    """Number repeated titles, so that every custom column is kept."""
    counts = Counter[str]()
    for title in titles:
        counts[title] += 1
        yield f"{title} ({counts[title]})" if title and counts[title] > 1 else title


def _is_unit_row(cells: Sequence[_Cell]) -> bool:
    return bool(cells) and all(cell.column and cell.column.is_unit(cell.text) for cell in cells)


def _is_summary_row(cells: Sequence[_Cell]) -> bool:
    """Recognize a row such as "Mean". "SD" is also a breed, if its row names a piece."""
    first_text = cells[0].text.casefold() if cells else ""
    names_piece = any(
        cell.column and cell.column.field in ("sample", "piece") for cell in cells[1:]
    )
    return bool(_SUMMARY_PATTERN.fullmatch(first_text)) and not (first_text == "sd" and names_piece)


def _move_to_text_column(cell: _Cell) -> _Cell:
    """Keep a bound, or a word such as "control", as text, because it is not a measurement."""
    if not (cell.column and cell.column.is_non_numeric(cell.text)):
        return cell
    text = f"{cell.text} {cell.column.unit}".strip() if cell.text[-1].isdigit() else cell.text
    return _Cell(get_text_column_title(cell.column.field), None, text)


class _SheetReader:
    """Read one sheet from top to bottom, as a row may inherit ids from the row above."""

    def __init__(self, filename: str, table: Table) -> None:
        self._filename = filename
        self._table = table
        self._titles = list(_deduplicate_titles(table.header))
        self._columns = [parse_column_title(title) for title in table.header]
        self._field_counts = Counter(column.field for column in self._columns if column)
        self._previous_ids: dict[str, str] = {}
        self._line_numbers_by_key: dict[tuple[str, ...], int] = {}

    def read_rows(self) -> list[ProtocolRow]:
        """Return the pieces, or raise one `InvalidRowsError` for all invalid rows."""
        self._check_unique_columns()
        rows: list[ProtocolRow] = []
        errors = {}
        for line_number, raw_texts in self._table.rows:
            texts = [text.removeprefix("'") for text in raw_texts]
            cells = [
                _Cell(title, column, text)
                for title, column, text in zip(self._titles, self._columns, texts, strict=False)
                if text.casefold() not in MISSING_VALUES
            ]
            if not rows and _is_unit_row(cells):
                self._apply_unit_row(cells)
            elif not _is_summary_row(cells):
                try:
                    rows.append(self._parse_row(line_number, texts, cells))
                except UserError as error:
                    errors[line_number] = error
        if errors:
            raise InvalidRowsError(self._filename, errors)
        return rows

    def _check_unique_columns(self) -> None:
        duplicates = [
            title
            for title, column in zip(self._table.header, self._columns, strict=True)
            if column and self._field_counts[column.field] > 1
        ]
        if duplicates:
            raise ProtocolTableError(
                TableFault.DUPLICATE_COLUMN,
                f"In {self._filename}, the columns {' and '.join(duplicates)} name the same "
                "field. Rename one.",
            )

    def _apply_unit_row(self, cells: Sequence[_Cell]) -> None:
        units = {cell.column: normalize_text(cell.text) for cell in cells}
        self._columns = [
            column and replace(column, unit=units.get(column, column.unit))
            for column in self._columns
        ]

    def _parse_row(
        self, line_number: int, texts: Sequence[str], cells: Sequence[_Cell]
    ) -> ProtocolRow:
        """`texts` are all of the row's cells, and `cells` those that have a value."""
        if any(texts[len(self._titles) :]):
            raise ProtocolTableError(
                TableFault.EXTRA_CELLS,
                "It has more cells than the header. Quote a value that contains the separator.",
            )
        cells = [_move_to_text_column(cell) for cell in cells]
        values = {
            cell.column.field: cell.column.parse_cell(cell.text) for cell in cells if cell.column
        }
        for field in values.keys() & _ID_FIELDS:
            self._table.check_id(line_number, str(values[field]))
        values = self._add_default_ids(self._inherit_ids(values, texts))
        histology_path = values.pop(HISTOLOGY_FIELD, None)
        custom_values = {cell.title: cell.text for cell in cells if cell.title and not cell.column}
        record = build_record(values | {"custom_values": custom_values})
        self._check_unique_piece(record, line_number)
        return ProtocolRow(record, None if histology_path is None else str(histology_path))

    def _inherit_ids(self, values: _Values, texts: Sequence[str]) -> _Values:
        """Fill empty ids from the row above: labs write an animal or a sample only once."""
        empty_fields = {
            column.field
            for column, text in zip(self._columns, texts, strict=False)
            if column and not text
        }
        starts_sample = bool({"sample", "animal"} & values.keys())
        inherited_fields = empty_fields.intersection(
            ["animal"] if starts_sample else _INHERITED_FIELDS
        )
        values = {
            field: text for field, text in self._previous_ids.items() if field in inherited_fields
        } | values
        self._previous_ids = {
            field: str(values[field]) for field in _INHERITED_FIELDS if field in values
        }
        return values

    def _add_default_ids(self, values: _Values) -> _Values:
        """Without their columns, a piece is named by its temperature, and the sample is "1"."""
        defaults: _Values = {}
        if "piece" not in self._field_counts and "temperature_c" in values:
            defaults["piece"] = f"{values['temperature_c']:g}"
        if "sample" not in self._field_counts:
            defaults["sample"] = "1"
        return values | defaults

    def _check_unique_piece(self, record: PieceRecord, line_number: int) -> None:
        first_line_number = self._line_numbers_by_key.setdefault(record.key, line_number)
        if first_line_number != line_number:
            advice = (
                "" if "sample" in self._field_counts else " Tell them apart in a column 'sample'."
            )
            raise ProtocolTableError(
                TableFault.DUPLICATE_PIECE,
                f"It repeats the piece of line {first_line_number}.{advice}",
            )


def read_protocol(path: Path) -> list[ProtocolRow]:
    """Read the pieces of every sheet in a CSV or spreadsheet file."""
    if not (tables := list(read_tables(path, _is_header))):
        raise ProtocolTableError(
            TableFault.NO_HEADER,
            f"{path.name} needs a header row with 'sample' or 'piece', and another protocol "
            "column such as 'temperature'.",
        )
    rows = [row for table in tables for row in _SheetReader(path.name, table).read_rows()]
    if not rows:
        raise ProtocolTableError(TableFault.NO_ROWS, f"{path.name} has no rows below its header.")
    if len({row.record.key for row in rows}) < len(rows):
        raise ProtocolTableError(
            TableFault.DUPLICATE_PIECE,
            f"Sheets of {path.name} repeat a piece. Name each row's animal.",
        )
    return rows
