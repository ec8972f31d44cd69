"""The index of the masks that `predict` wrote to a directory."""

from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from annotator.formats.provenance import Provenance

PREDICTION_INDEX_FILENAME = ".annotator-predictions"


class PredictionEntry(BaseModel):
    stem: str
    photo_sha256: str
    mask_sha256: str  # of the file
    provenance: Provenance | None = None  # a copy of the file's record, which editors may drop


def read_prediction_index(directory: Path) -> list[PredictionEntry]:
    entries = []
    with suppress(FileNotFoundError):
        for line in (directory / PREDICTION_INDEX_FILENAME).read_bytes().splitlines():
            with suppress(ValidationError):  # a line that a crash cut short
                entries.append(PredictionEntry.model_validate_json(line))
    return entries


def append_prediction_entry(directory: Path, entry: PredictionEntry) -> None:
    with (directory / PREDICTION_INDEX_FILENAME).open("ab") as file:
        file.write(b"\n" + entry.model_dump_json().encode())
