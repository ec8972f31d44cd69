"""Export a cube's labelled spectra, each with its piece's protocol, as NPZ and CSV."""

import io
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from annotator.formats.tabular import write_table
from annotator.review.region_composition import get_burn_classes, list_layers, load_region_pixels
from annotator.spectral.cube import get_bands, open_cube
from annotator.spectral.protocol.locations import get_piece_boxes
from annotator.spectral.protocol.records import (
    FIELD_TITLES,
    PieceRecord,
    get_piece_record,
    list_pieces,
)
from annotator.storage.home import Home
from annotator.storage.models import HUMAN_ORIGINS, Image, Piece, Project
from learner.core.types import ClassMap
from learner.ops.mask_editing import Box, box_to_slices

_PROTOCOL_FIELDS = [
    name for name in FIELD_TITLES if name not in ("cube", "x", "y", "width", "height")
]
_BURN_FIELDS = ("temperature_c", "duration_s", "force_n", "depth_um")
_NUMERIC_FIELDS = (*_BURN_FIELDS, "bath_c")
_MAX_ROWS_PER_FILE = 50_000  # bounds memory, and lets a spreadsheet open each file


@dataclass(frozen=True)
class _LabelledPixels:
    """Each array has the shape (pixel_count,)."""

    rows: np.ndarray
    columns: np.ndarray
    class_ids: np.ndarray
    is_human_made: np.ndarray
    record_indices: np.ndarray  # into `records`
    records: Sequence[PieceRecord]

    def select(self, indices: np.ndarray | slice) -> _LabelledPixels:
        return _LabelledPixels(
            self.rows[indices],
            self.columns[indices],
            self.class_ids[indices],
            self.is_human_made[indices],
            self.record_indices[indices],
            self.records,
        )


def _build_shared_record(records: Sequence[PieceRecord]) -> PieceRecord:
    """Return the record for pixels outside every piece: the animal and sample that all share."""
    shared_values: dict[str, Any] = {}
    for key_length, name in enumerate(["animal", "sample"], 1):
        if len({record.key[:key_length] for record in records}) == 1:
            shared_values[name] = getattr(records[0], name)
    return PieceRecord.model_construct(**shared_values)


def _rasterize_pieces(
    label: ClassMap,
    pieces: Sequence[Piece],
    boxes: Mapping[Piece, Box],
    listed_pieces: Sequence[Piece],
) -> np.ndarray:
    """Return each pixel's 1-based index in `pieces`, or 0, shape (height, width).

    `listed_pieces` are those whose record names the cube, with or without a box.
    """
    piece_map = np.zeros(label.shape, np.uint16)
    class_counts = Counter(piece.class_id for piece in pieces)
    for piece in listed_pieces:
        if piece not in boxes and piece.class_id and class_counts[piece.class_id] == 1:
            piece_map[label == piece.class_id] = pieces.index(piece) + 1  # the only such burn
    for piece, box in boxes.items():
        piece_map[box_to_slices(box, label.shape)] = pieces.index(piece) + 1
    for piece, box in boxes.items():  # where boxes overlap, a burn is in the piece of its class
        window = box_to_slices(box, label.shape)
        piece_map[window][label[window] == piece.class_id] = pieces.index(piece) + 1
    return piece_map


def _build_burn_lookup(project: Project, pieces: Sequence[Piece]) -> np.ndarray:
    """Return whether a class is a piece's burn, indexed by [1-based piece index, class id]."""
    is_burn = np.zeros((len(pieces) + 1, 256), bool)
    for index, piece in enumerate(pieces, 1):
        if not get_piece_record(piece).has_temperature:
            is_burn[index, list(get_burn_classes(project).values())] = True
        elif piece.class_id:
            is_burn[index, piece.class_id] = True
    return is_burn


def _collect_labelled_pixels(
    home: Home, project: Project, image: Image, label: ClassMap
) -> _LabelledPixels:
    with home.read() as session:
        layers = list_layers(session, image)
        boxes = get_piece_boxes(home, session, image)
        listed_pieces = [
            piece
            for piece in list_pieces(session, project.id)
            if get_piece_record(piece).is_on_cube(image)
        ]
    linked_pieces = [layer.piece for layer in layers if layer.piece]
    pieces = list(dict.fromkeys([*boxes, *listed_pieces, *linked_pieces]))
    piece_map = _rasterize_pieces(label, pieces, boxes, listed_pieces)
    is_human_made = np.zeros(label.shape, bool)
    for layer in layers:
        window, region = load_region_pixels(home, layer.mask)
        is_human_made[window][region > 0] = layer.mask.origin in HUMAN_ORIGINS
        if layer.piece:
            piece_map[window][region > 0] = pieces.index(layer.piece) + 1
    rows, columns = np.nonzero(label)
    class_ids = label[rows, columns]
    piece_indices = piece_map[rows, columns].astype(int)
    # Each piece has two records: one for its burn, and one for the other pixels in its box.
    piece_records = [get_piece_record(piece) for piece in pieces]
    burn_records = [_build_shared_record(piece_records), *piece_records]
    other_records = [
        record.model_copy(update=dict.fromkeys(_BURN_FIELDS)) for record in burn_records
    ]
    is_burn = _build_burn_lookup(project, pieces)[piece_indices, class_ids]
    record_indices = piece_indices + np.where(is_burn, 0, len(burn_records))
    return _LabelledPixels(
        rows,
        columns,
        class_ids,
        is_human_made[rows, columns],
        record_indices,
        [*burn_records, *other_records],
    )


def _get_pixel_columns(pixels: _LabelledPixels) -> dict[str, np.ndarray]:
    return {
        "x": pixels.columns,
        "y": pixels.rows,
        "label": pixels.class_ids,
        "origin": np.where(pixels.is_human_made, "person", "model, accepted"),
    }


def _encode_npz(project: Project, pixels: _LabelledPixels, spectra: np.ndarray) -> bytes:
    protocol_columns = {}
    for name in _PROTOCOL_FIELDS:
        missing_value = np.nan if name in _NUMERIC_FIELDS else ""
        values = (getattr(record, name, None) for record in pixels.records)
        column = np.array([missing_value if value is None else value for value in values])
        protocol_columns[name] = column[pixels.record_indices]
    buffer = io.BytesIO()
    np.savez(
        buffer,
        allow_pickle=False,
        spectra=spectra,
        wavelengths_nm=np.array(get_bands(project).wavelengths or [], float),
        classes=project.classes,
        **_get_pixel_columns(pixels),
        **protocol_columns,
    )
    return buffer.getvalue()


def _encode_csv(
    project: Project, stem: str, pixels: _LabelledPixels, spectra: np.ndarray, is_raw: bool
) -> bytes:
    columns = _get_pixel_columns(pixels)
    protocol_titles = [FIELD_TITLES[name] for name in _PROTOCOL_FIELDS]
    header = ["cube", *columns, "class", *protocol_titles, *get_bands(project).names]
    protocol_cells = [
        [getattr(record, name, None) for name in _PROTOCOL_FIELDS] for record in pixels.records
    ]
    pixel_cells = zip(
        *(column.tolist() for column in columns.values()),
        pixels.record_indices.tolist(),
        strict=True,
    )
    rows = (
        [stem, x, y, class_id, origin, project.classes[class_id - 1], *protocol_cells[record_index]]
        for x, y, class_id, origin, record_index in pixel_cells
    )
    header_line, *lines = write_table(header, rows).splitlines()
    # Raw counts need every digit of a float32. A value that was not measured is an empty cell.
    spectrum_format = (b",%.9g" if is_raw else b",%.6g") * spectra.shape[1]
    spectrum_cells = (
        (spectrum_format % tuple(spectrum.tolist())).replace(b"nan", b"") for spectrum in spectra
    )
    return b"\r\n".join(
        [header_line, *map(bytes.__add__, lines, spectrum_cells, strict=False), b""]
    )


def generate_spectra_files(
    home: Home, project: Project, image: Image, label: ClassMap
) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each file. Flagged pixels are omitted."""
    cube = open_cube(home, image)
    is_raw = cube.info.calibration == "none"
    all_pixels = _collect_labelled_pixels(home, project, image, label)
    for part_number, start in enumerate(range(0, len(all_pixels.rows), _MAX_ROWS_PER_FILE), 1):
        pixels = all_pixels.select(slice(start, start + _MAX_ROWS_PER_FILE))
        spectra, flags = cube.read(pixels.rows, pixels.columns)
        spectra = spectra[flags == 0]
        pixels = pixels.select(flags == 0)
        stem = image.stem if part_number == 1 else f"{image.stem}-part{part_number}"
        yield f"spectra/{stem}.npz", _encode_npz(project, pixels, spectra)
        yield f"spectra/{stem}.csv", _encode_csv(project, image.stem, pixels, spectra, is_raw)
