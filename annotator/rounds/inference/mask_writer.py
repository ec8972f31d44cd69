"""The output directory of `predict`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from annotator.datasets.importing.diagnostics import Diagnostic
from annotator.datasets.importing.options import ImportOptions
from annotator.formats.prediction_index import (
    PredictionEntry,
    append_prediction_entry,
    read_prediction_index,
)
from annotator.formats.provenance import read_from_png
from annotator.projects.output_directory import OutputDirectory
from annotator.storage.blob_store import hash_bytes
from annotator.storage.home import Home
from annotator.utils.filenames import claim_stem
from learner.core.types import Predictor


@dataclass(frozen=True)
class PredictReport:
    round: int | None  # None: a bundle predicted
    masks: dict[str, str]  # file names, by photo
    problems: list[Diagnostic]
    notes: list[Diagnostic]


class MaskWriter:
    """Names masks so that one only ever replaces an earlier prediction for the same photo."""

    def __init__(self, output_directory: Path) -> None:
        self._output = OutputDirectory(output_directory, None, self._is_earlier_prediction)
        entries = [
            entry
            for entry in read_prediction_index(output_directory)
            if (output_directory / f"{entry.stem}.png").exists()
        ]
        self.output_directory = output_directory
        self.written_hashes = {entry.mask_sha256 for entry in entries}
        self.photo_hash_by_stem = {entry.stem.casefold(): entry.photo_sha256 for entry in entries}
        self.used_stems = set(self.photo_hash_by_stem)

    def _is_earlier_prediction(self, path: Path) -> bool:
        """The first release listed its masks only in the prediction index."""
        return hash_bytes(path.read_bytes()) in self.written_hashes

    def claim(self, name: str, sha256: str) -> str:
        """Reserve and return the mask's file stem, for the photo with this `name` and `sha256`."""
        tried_stems: set[str] = set()
        while (stem := claim_stem(name, sha256, tried_stems)).casefold() in self.used_stems:
            if self.photo_hash_by_stem.get(stem.casefold()) == sha256:
                break
        self.used_stems.add(stem.casefold())
        self._output.check_writable(f"{stem}.png")
        return stem

    def write(self, stem: str, sha256: str, content: bytes) -> str:
        """Write the PNG `content` for the photo with hash `sha256`, and return the file's name."""
        self.output_directory.mkdir(parents=True, exist_ok=True)
        entry = PredictionEntry(
            stem=stem,
            photo_sha256=sha256,
            mask_sha256=hash_bytes(content),
            provenance=read_from_png(content),
        )
        append_prediction_entry(self.output_directory, entry)
        self._output.write(f"{stem}.png", content)
        return f"{stem}.png"


@dataclass(frozen=True)
class ModelSource:
    """The model of a round or of a bundle."""

    round_number: int | None  # None: a bundle's
    sha256: str
    classes: list[str]
    load_predictor: Callable[[], Predictor]
    bands: dict[str, Any] | None  # of cubes
    calibrations: list[str]  # of its training cubes


@dataclass(frozen=True)
class PredictionRequest:
    model: ModelSource
    home: Home | None  # for its redactions and its scratch directory
    input_path: Path
    mask_writer: MaskWriter
    options: ImportOptions  # calibrate cubes
    outline_directory: Path | None
