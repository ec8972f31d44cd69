"""Match photos to the rows of a table of patients."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from annotator.datasets.importing.grouping import (
    DoubtfulGrouping,
    DoubtfulGroupingError,
    format_names,
)
from annotator.datasets.importing.patient_ids import find_corrupted_ids, is_camera_name
from annotator.datasets.importing.staged_image import Patient
from annotator.formats.registry import list_conventions
from annotator.formats.tabular import MissingColumnsError, TableRowError, read_table
from annotator.imaging.image_io import IMAGE_SUFFIXES
from annotator.projects.patient_metadata import (
    MISSING_VALUES,
    normalize_column_name,
    normalize_patient_id,
)
from annotator.utils.errors import InvalidValueError
from annotator.utils.formatting import format_list

_ID = r"(id|no|nr|number|code)"
_PHOTO_COLUMNS = [
    re.compile(r"(image|photo|picture|img)?file(name|path)?s?"),
    re.compile(rf"(image|photo|picture|img)s?(name|path|{_ID})?|path"),
]
_PATIENT_COLUMNS = [
    re.compile(rf"(patient|subject|participant|pat){_ID}|mrn|pid"),
    re.compile(r"(hospital|nhs|medicalrecord)(no|nr|number)"),
    re.compile(r"(patient|subject|participant)s?"),
    re.compile(rf"patientname|case{_ID}?"),
]
# An upload, an adoption and an export add this to the second of two equal file names.
_COLLISION_SUFFIX = re.compile(r"-[0-9a-f]{8}$")


@dataclass(frozen=True)
class _PathKey:
    """A path that is normalized for comparison."""

    directories: tuple[str, ...]
    stem: str
    suffix: str


@dataclass(frozen=True)
class TableRow:
    line: int
    path: _PathKey
    patient: Patient


def _parse_path(name: str) -> _PathKey:
    path = PurePosixPath(unicodedata.normalize("NFC", name).casefold().replace("\\", "/"))
    stem, suffix = (path.stem, path.suffix) if path.suffix in IMAGE_SUFFIXES else (path.name, "")
    return _PathKey(path.parent.parts, " ".join(stem.split()), suffix)


def _strip_zeros(stem: str) -> str:
    return stem.lstrip("0") if stem.isdigit() else stem  # spreadsheets drop leading zeros


def _find_column(header: list[str], spellings: list[re.Pattern[str]]) -> int | None:
    keys = [normalize_column_name(cell) for cell in header]
    return next(
        (
            index
            for spelling in spellings
            for index, key in enumerate(keys)
            if spelling.fullmatch(key)
        ),
        None,
    )


def _create_missing_columns_error(path: Path) -> MissingColumnsError:
    """Name the column to rename, if the table has the other one."""
    required_columns = ["file", "patient"]
    for spellings, missing in [(_PHOTO_COLUMNS, "patient"), (_PATIENT_COLUMNS, "file")]:
        if table := read_table(path, lambda row: _find_column(row, spellings) is not None):  # noqa: B023
            header = list(filter(None, table.header))
            return MissingColumnsError(path, required_columns, header, f"Call one '{missing}'.")
    return MissingColumnsError(path, required_columns)


def _read_rows(path: Path) -> list[TableRow]:
    def find_columns(header: list[str]) -> list[int]:
        indices = (
            _find_column(header, spellings) for spellings in (_PHOTO_COLUMNS, _PATIENT_COLUMNS)
        )
        return [index for index in indices if index is not None]

    table = read_table(path, lambda row: len(find_columns(row)) == 2)
    if table is None:
        raise _create_missing_columns_error(path)
    photo_index, patient_index = find_columns(table.header)
    rows = []
    for line, cells in table.rows:
        values = dict(enumerate(cells))
        photo = values.pop(photo_index, "")
        patient_id = values.pop(patient_index, "")
        if any(cells[len(table.header) :]):
            raise TableRowError(
                path,
                [line],
                "it has more cells than the header. "
                "Put quotes round a value that holds the separator.",
            )
        if photo and patient_id.casefold() not in MISSING_VALUES:
            table.check_id(line, patient_id)
            details = {
                table.header[index]: value
                for index, value in values.items()
                if value and table.header[index]
            }
            rows.append(TableRow(line, _parse_path(photo), Patient(patient_id, details)))
    return rows


class _RowIndex:
    """Rows by stem and by trailing directories, so that repeated file names cost no search."""

    def __init__(self, rows: Sequence[TableRow], normalize_stem: Callable[[str], str]) -> None:
        self._by_path = defaultdict(list)
        self._by_path_suffix = defaultdict(list)
        for row in rows:
            stem = normalize_stem(row.path.stem)
            directories = row.path.directories
            self._by_path[stem, directories].append(row)
            for start in range(len(directories) + 1):
                self._by_path_suffix[stem, directories[start:]].append(row)

    def find_rows(self, stem: str, directories: tuple[str, ...]) -> list[list[TableRow]]:
        """Return the rows whose path ends as the photo's does, the longest match first."""
        shorter = (directories[start:] for start in range(1, len(directories) + 1))
        return [
            self._by_path_suffix.get((stem, directories), []),
            *(self._by_path.get((stem, trailing), []) for trailing in shorter),
        ]


class PatientTable:
    def __init__(self, path: Path, names: Sequence[str], root_name: str = "") -> None:
        """Match the table at `path` to the photos `names`, in the directory `root_name`."""
        self._path = path
        self.name = path.name
        rows = _read_rows(path)
        self._corrupted_ids = find_corrupted_ids({row.patient.name for row in rows})
        self._paths = set(map(_parse_path, names))
        exact_index = _RowIndex(rows, str)
        # In order of preference, each with the function that normalises a photo's stem for it.
        self._indices: list[tuple[Callable[[str], str], _RowIndex]] = [
            (str, exact_index),
            (_strip_zeros, _RowIndex(rows, _strip_zeros)),
            *(
                (str, _RowIndex(rows, conventions.convert_stem))
                for conventions in list_conventions()
                if any(conventions.convert_stem(row.path.stem) != row.path.stem for row in rows)
            ),
            (self._strip_collision_suffix, exact_index),
        ]
        # Where rows name the imported directory, rows of its neighbours are not for its photos.
        root = _parse_path(f"{root_name}/x").directories if root_name else ()

        rows_include_root = any(
            exact_index.find_rows(photo.stem, (*root, *photo.directories))[0]
            for photo in self._paths
        )
        self._root = root if rows_include_root else ()
        self._stems = {photo_path.stem for photo_path in self._paths}
        self.rows_by_name: dict[str, list[TableRow]] = {}
        for name in names:
            if matches := self._find_rows(name):
                self._check_rows_agree(name, matches)
                self.rows_by_name[name] = matches
        if names and not self.rows_by_name:
            raise InvalidValueError(
                "patients", f"{self.name} gives none of these photos a patient, such as {names[0]}."
            )

    def _strip_collision_suffix(self, stem: str) -> str:
        original_stem = _COLLISION_SUFFIX.sub("", stem)
        return original_stem if original_stem in self._stems else stem

    def _find_rows(self, name: str) -> list[TableRow]:
        photo = _parse_path(name)
        directories = (*self._root, *photo.directories)
        for normalize_stem, index in self._indices:
            for rows in index.find_rows(normalize_stem(photo.stem), directories):
                exact_rows = [row for row in rows if row.path.suffix in ("", photo.suffix)]
                # Another extension is that of the file before a conversion, unless both are here.
                converted_rows = [
                    row
                    for row in rows
                    if _PathKey(photo.directories, photo.stem, row.path.suffix) not in self._paths
                ]
                if exact_rows or converted_rows:
                    return exact_rows or converted_rows
        return []

    def _check_rows_agree(self, name: str, rows: Sequence[TableRow]) -> None:
        first_key = normalize_patient_id(rows[0].patient.name)
        if conflicting_row := next(
            (row for row in rows if normalize_patient_id(row.patient.name) != first_key), None
        ):
            raise TableRowError(
                self._path,
                [rows[0].line, conflicting_row.line],
                f"they give {name} different "
                "patients. Correct one, or write each photo's directory before its name.",
            )

    def get_patients(self) -> dict[str, Patient]:
        return {name: rows[0].patient for name, rows in self.rows_by_name.items()}

    def check_grouping(self, count_photos: Callable[[Sequence[str], Patient], int]) -> None:
        """Raise DoubtfulGroupingError if a row may merge people.

        `count_photos` gives the number of different photos that files of one name stand for.
        """
        names_by_line = defaultdict(list)
        for name, rows in self.rows_by_name.items():
            names_by_line[rows[0].line].append(name)
        matches = [(self.rows_by_name[names[0]], names) for names in names_by_line.values()]
        if corrupted := [row for rows, _ in matches for row in rows if self._is_corrupted(row)]:
            ids = list(dict.fromkeys(row.patient.name for row in corrupted))
            raise self._create_error(
                corrupted,
                f"a spreadsheet has rounded or converted the ids {format_names(ids)}",
                "Format the column as text, enter the ids again from their source, and save it.",
            )
        shared_rows = [
            (rows[0], names)
            for rows, names in matches
            if not all(_contains_id(name, rows[0].patient.name) for name in names)
            and count_photos(names, rows[0].patient) > len(rows)
        ]
        if shared_rows:
            names = shared_rows[0][1]
            examples = format_names(names) if names[1:] else f"{names[0]!r} and an earlier import's"
            raise self._create_error(
                [row for row, _ in shared_rows],
                f"one row matches different photos with the same name, such as {examples}",
                "Give each photo a row, with its directory before its name.",
            )

    def _is_corrupted(self, row: TableRow) -> bool:
        return row.patient.name in self._corrupted_ids

    def _create_error(
        self, rows: Sequence[TableRow], cause: str, remedy: str
    ) -> DoubtfulGroupingError:
        lines = sorted({row.line for row in rows})
        reason = f"{'Lines' if lines[1:] else 'Line'} {format_list(lines)} of {self.name}: {cause}."
        image_counts = Counter(patient.name for patient in self.get_patients().values())
        grouping = DoubtfulGrouping(f"{reason} {remedy}", dict(image_counts), table_lines=lines)
        return DoubtfulGroupingError(grouping, "Import again with the corrected --patients.")


def _contains_id(name: str, patient_id: str) -> bool:
    """Return whether the path `name` contains `patient_id` as a directory or a token.

    A path that repeats the row's patient confirms it. A camera's counter is no such id.
    """
    path = PurePosixPath(name)
    tokens = (
        [] if is_camera_name(path.stem) or path.stem.isdigit() else re.split(r"[ _.-]", path.stem)
    )
    return normalize_patient_id(patient_id) in map(
        normalize_patient_id, [*path.parent.parts, *tokens]
    )
