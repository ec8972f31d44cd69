"""Read tables from CSV dialects and spreadsheets, and write them as CSV."""

import csv
import io
import json
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

from annotator.formats.errors import MalformedFileError, TextEncodingError
from annotator.formats.sheet_extents import read_extents
from annotator.utils.errors import FileFormatError, LimitExceededError, NotFoundError

MAX_BYTES = 100 << 20
_SPREADSHEET_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
MAX_CELLS = 20_000_000
_SEPARATORS = "\t;,|"
_READ_ERRORS = (
    *(OSError, EOFError, ValueError, SyntaxError),
    *(CalamineError, csv.Error, zipfile.BadZipFile, zlib.error),
)
_MAX_TITLE_ROWS = 50
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


class MissingColumnsError(FileFormatError):
    """No row is a header with `required_columns`. `header` is a row that has some of them."""

    def __init__(
        self,
        path: Path,
        required_columns: Sequence[str],
        header: Sequence[str] = (),
        advice: str = "",
    ) -> None:
        names = " and ".join(map(repr, required_columns))
        reason = f"it needs a header row with the columns {names}."
        if header:
            reason += f" It has: {', '.join(header)}. {advice}"
        super().__init__(reason, path.name)
        self.required_columns, self.header = required_columns, header


class TableRowError(FileFormatError):
    """The rows at `line_numbers` are invalid, or contradict each other."""

    def __init__(self, path: Path, line_numbers: Sequence[int], reason: str) -> None:
        noun = "line" if len(line_numbers) == 1 else "lines"
        super().__init__(reason, f"{path.name}, {noun} {' and '.join(map(str, line_numbers))}")
        self.line_numbers = line_numbers


class TableEncodingError(TextEncodingError):
    """A CSV file in a legacy code page has a non-ASCII id at `line_number`.

    Legacy code pages cannot be told apart, and the wrong one would garble patients' ids.
    """

    def __init__(self, path: Path, line_number: int) -> None:
        super().__init__(
            f"it is not UTF-8 or UTF-16 text, so the id in line {line_number} cannot be "
            'read for certain. Save it as "CSV UTF-8" or as .xlsx.',
            path.name,
        )
        self.line_number = line_number


class TooManyCellsError(LimitExceededError):
    def __init__(self, path: Path, cell_count: int) -> None:
        super().__init__(
            "cells",
            MAX_CELLS,
            f"{path.name} spans {cell_count:,} cells, past the limit of {MAX_CELLS:,} cells. "
            "Delete any stray cells, and the rows and columns that are not needed.",
        )
        self.cell_count = cell_count


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[tuple[int, list[str]]]  # the line's number, and its cells; none is blank
    legacy_path: Path | None = None  # of a CSV that is not Unicode, and is read as Windows-1252

    def check_id(self, line_number: int, text: str) -> None:
        """Raise TableEncodingError if the id `text` depends on the file's code page."""
        if self.legacy_path and not text.isascii():
            raise TableEncodingError(self.legacy_path, line_number)


def read_table(path: Path, is_header: Callable[[list[str]], bool]) -> Table | None:
    return next(read_tables(path, is_header), None)


def read_tables(path: Path, is_header: Callable[[list[str]], bool]) -> Iterator[Table]:
    """Yield the rows below the first row that satisfies `is_header`.

    A spreadsheet gives one table per sheet that has such a row. A CSV file gives at most one, with
    the first separator that produces such a row.
    """
    try:
        if path.stat().st_size > MAX_BYTES:
            raise LimitExceededError(
                "bytes", MAX_BYTES, f"{path.name} is larger than the limit of {MAX_BYTES >> 20} MB."
            )
        for parsed_rows, is_legacy in _iterate_parses(path):
            lines = (
                (line_number, [_format_cell(cell) for cell in row])
                for line_number, row in enumerate(parsed_rows, 1)
            )
            nonempty_lines = (line for line in lines if any(line[1]))
            for _, (_, cells) in zip(range(_MAX_TITLE_ROWS), nonempty_lines, strict=False):
                if is_header(cells):
                    rows = [line for line in nonempty_lines if line[1] != cells]
                    yield Table(cells, rows, path if is_legacy else None)
                    if path.suffix.lower() not in _SPREADSHEET_SUFFIXES:
                        return
                    break
    except FileNotFoundError:
        raise NotFoundError("table", path, f"There is no table {path}.") from None
    except _READ_ERRORS as error:
        raise MalformedFileError("table", f"the table cannot be read ({error})", path) from error


def _check_sheet_size(path: Path) -> None:
    """Limit the cell count: a sheet is loaded as a dense grid, so 5 kB can expand to 500 GB."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > 3 * MAX_BYTES:
            raise LimitExceededError(
                "unpacked bytes",
                3 * MAX_BYTES,
                f"{path.name} unpacks to more than the limit of {3 * MAX_BYTES >> 20} MB.",
            )
        cell_count = sum(rows * columns for rows, columns in read_extents(archive))
    if cell_count > MAX_CELLS:
        raise TooManyCellsError(path, cell_count)


def _read_csv_text(path: Path) -> tuple[str, bool]:
    """Return the text, and whether it is in a legacy code page."""
    content = path.read_bytes()
    encoding = json.detect_encoding(content)  # a UTF, by its byte order mark or its zero bytes
    try:
        text, is_legacy = content.decode(encoding), False
    except UnicodeDecodeError:
        text, is_legacy = content.decode("cp1252", "replace"), True
    cell_count = max(map(text.count, _SEPARATORS)) + max(map(text.count, "\r\n"))
    if cell_count > MAX_CELLS:
        raise TooManyCellsError(path, cell_count)
    return text, is_legacy


def _iterate_parses(path: Path) -> Iterator[tuple[Iterator[list], bool]]:
    if path.suffix.lower() in _SPREADSHEET_SUFFIXES:
        _check_sheet_size(path)
        with CalamineWorkbook.from_path(path) as workbook:
            for name in workbook.sheet_names:
                supports_merges = path.suffix.lower() != ".ods"  # not available for those
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=supports_merges)
                rows = sheet.to_python(skip_empty_area=False)
                # One patient's cell is often merged down the rows of their photos.
                for (top, left), (bottom, _) in sheet.merged_cell_ranges if supports_merges else ():
                    for row in rows[top + 1 : bottom + 1]:
                        row[left : left + 1] = rows[top][left : left + 1]
                yield iter(rows), False
        return
    text, is_legacy = _read_csv_text(path)
    for separator in _SEPARATORS:
        lines = io.StringIO(text, newline="")
        yield csv.reader(lines, delimiter=separator, skipinitialspace=True), is_legacy


def _format_cell(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)  # a spreadsheet holds the id 17 as 17.0
    return " ".join(str(cell).replace("\0", " ").split())  # fixed-width exports pad with NUL


def write_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """Return CSV content. An apostrophe escapes text that a spreadsheet would run as a formula."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [
            f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES) else cell
            for cell in row
        ]
        for row in (header, *rows)
    )
    content = text.getvalue()
    return content.encode("utf-8" if content.isascii() else "utf-8-sig")  # Excel needs the BOM
