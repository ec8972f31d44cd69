"""Measure the used range of each sheet in a zipped spreadsheet, without loading its cells."""

import re
import zipfile
from collections.abc import Iterator
from functools import reduce
from typing import IO

from defusedxml.ElementTree import iterparse

Extent = tuple[int, int]  # (rows, columns) from A1 to the furthest value

_XLSX_CELL = re.compile(rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Z]{1,7})(\d{1,10})["'][^<>]*(?<!/)>""")
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ODS_CELLS = (f"{_ODS_TABLE}table-cell", f"{_ODS_TABLE}covered-table-cell")
# MS-XLSB 2.3.2: BrtRowHdr, and BrtCellRk to BrtFmlaError. Each starts with its 4-byte index.
_XLSB_ROW = 0
_XLSB_VALUES = range(2, 12)


def read_extents(archive: zipfile.ZipFile) -> Iterator[Extent]:
    """Yield the extent of each sheet of an XLSX, XLSB or ODS file."""
    for name in archive.namelist():
        if name == "content.xml":
            with archive.open(name) as file:
                yield from _read_ods_extents(file)
        elif "worksheets/" in name and not name.rpartition("/")[2].startswith("binaryIndex"):
            read_extent = _read_xlsb_extent if name.endswith(".bin") else _read_xlsx_extent
            yield read_extent(archive.read(name))


def _read_xlsx_extent(content: bytes) -> Extent:
    row_count = column_count = 0
    for cell in _XLSX_CELL.finditer(content):
        column = reduce(lambda number, letter: 26 * number + letter - 64, cell[1], 0)
        row_count, column_count = max(row_count, int(cell[2])), max(column_count, column)
    return row_count, column_count


def _read_ods_extents(file: IO[bytes]) -> Iterator[Extent]:
    """Yield the extent of each sheet in an ODS file's `content.xml`.

    Empty rows and cells repeat out to the sheet's limits; they count only before a value.
    """
    row_count = column_count = row = column = 0
    row_has_value = False
    for _, element in iterparse(file):
        if element.tag in _ODS_CELLS:
            column += int(element.get(f"{_ODS_TABLE}number-columns-repeated", 1))
            if any(name.endswith(("value", "value-type", "formula")) for name in element.attrib):
                column_count = max(column_count, column)
                row_has_value = True
        elif element.tag == f"{_ODS_TABLE}table-row":
            row += int(element.get(f"{_ODS_TABLE}number-rows-repeated", 1))
            row_count = row if row_has_value else row_count
            column = 0
            row_has_value = False
        elif element.tag == f"{_ODS_TABLE}table":
            yield row_count, column_count
            row_count = column_count = row = 0
        element.clear()


def _read_xlsb_extent(content: bytes) -> Extent:
    row_count = column_count = row = offset = 0
    while offset < len(content):
        record_type, offset = _read_varint(content, offset)
        size, offset = _read_varint(content, offset)
        index = int.from_bytes(content[offset : offset + 4], "little")
        if record_type == _XLSB_ROW:
            row = index + 1
        elif record_type in _XLSB_VALUES:
            row_count, column_count = max(row_count, row), max(column_count, index + 1)
        offset += size
    return row_count, column_count


def _read_varint(content: bytes, offset: int) -> tuple[int, int]:
    """Return the integer at `offset`, of up to four 7-bit bytes, and the next offset."""
    value = 0
    for index, byte in enumerate(content[offset : offset + 4]):
        value |= (byte & 0x7F) << 7 * index
        offset += 1
        if byte < 0x80:
            break
    return value, offset
