"""Import and export the protocol as a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from annotator.formats.tabular import write_table
from annotator.imaging import image_io
from annotator.spectral.protocol.editing import attach_histology, save_records
from annotator.spectral.protocol.records import FIELD_TITLES, PieceRecord, require_protocol
from annotator.spectral.protocol.table_reader import read_protocol
from annotator.storage.home import Home
from annotator.storage.models import Project
from annotator.utils.errors import UserError


@dataclass(frozen=True)
class ProtocolReport:
    pieces: int  # the number of pieces in the table
    added: int  # how many of them are new
    notes: list[str]


def _list_custom_titles(records: Sequence[PieceRecord]) -> list[str]:
    return list(dict.fromkeys(title for record in records for title in record.custom_values))


def import_protocol(
    home: Home, project: Project, path: Path | str, include_histology: bool = True
) -> ProtocolReport:
    """Add or update the table's pieces.

    With `include_histology`, H&E images are read from their paths, relative to the table.
    """
    require_protocol(project)
    path = Path(path)
    rows = read_protocol(path)
    records = [row.record for row in rows]
    added_count, notes = save_records(home, project, records)
    for row in rows:
        if row.histology_path and not include_histology:
            notes.append(f"{row.record.title}: add its H&E picture {row.histology_path} by hand")
        elif row.histology_path:
            try:
                content = image_io.read_file(path.parent / row.histology_path.replace("\\", "/"))
                attach_histology(home, project, row.record.key, content)
            except UserError as error:
                notes.append(f"{row.record.title}: {row.histology_path}: {error}")
    if custom_titles := _list_custom_titles(records):
        notes.append(
            f"These columns are kept as they are, and not checked: {', '.join(custom_titles)}"
        )
    return ProtocolReport(len(rows), added_count, notes)


def build_protocol_table(records: Sequence[PieceRecord]) -> bytes:
    """Return a CSV file that `import_protocol` reads."""
    custom_titles = _list_custom_titles(records)
    rows = (
        [
            *(getattr(record, name) for name in FIELD_TITLES),
            *map(record.custom_values.get, custom_titles),
        ]
        for record in records
    )
    return write_table([*FIELD_TITLES.values(), *custom_titles], rows)
