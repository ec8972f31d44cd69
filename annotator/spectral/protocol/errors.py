"""The errors of reading a protocol table."""

from collections.abc import Mapping
from enum import Enum, auto

from annotator.utils.errors import FileFormatError, UserError

_MAX_LISTED_ROWS = 20


class TableFault(Enum):
    NO_HEADER = auto()
    NO_ROWS = auto()
    DUPLICATE_COLUMN = auto()
    DUPLICATE_PIECE = auto()
    EXTRA_CELLS = auto()
    NOT_A_NUMBER = auto()
    MISSING_UNIT = auto()
    AMBIGUOUS_SEPARATOR = auto()


class ProtocolTableError(FileFormatError):
    """A table, a row or a cell is refused because of `fault`."""

    def __init__(self, fault: TableFault, reason: str) -> None:
        super().__init__(reason)
        self.fault = fault


class InvalidRowsError(FileFormatError):
    """Some rows of a table are invalid. `errors` is keyed by line number."""

    def __init__(self, filename: str, errors: Mapping[int, UserError]) -> None:
        lines = [f"Line {number} of {filename}: {error}" for number, error in errors.items()]
        super().__init__("\n".join(lines[:_MAX_LISTED_ROWS]) + " Nothing was imported.")
        self.errors = errors
