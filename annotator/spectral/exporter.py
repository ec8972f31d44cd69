"""The files that a project of cubes exports: labelled spectra, maps and the protocol."""

from collections.abc import Iterator, Sequence

import numpy as np
from sqlalchemy import select

from annotator.formats.provenance import ReviewStatus
from annotator.imaging import image_io, metadata_removal
from annotator.imaging.masks import load_mask
from annotator.projects.redaction import PixelBox, Redactor, black_out
from annotator.projects.repository import list_images
from annotator.review.region_composition import (
    compose_layers,
    list_layers,
)
from annotator.spectral.map_files import encode_map_files
from annotator.spectral.protocol.locations import (
    list_placements,
    load_piece_states,
)
from annotator.spectral.protocol.records import (
    get_piece_record,
    list_pieces,
)
from annotator.spectral.protocol.table import build_protocol_table
from annotator.spectral.spectra_table import generate_spectra_files
from annotator.storage.home import Home
from annotator.storage.models import Attachment, Image, Piece, Project, Round, Split
from annotator.utils.filenames import claim_stem


def _list_exported_pieces(home: Home, project: Project) -> list[Piece]:
    """Return the protocol's pieces, except those of cubes that are set aside."""
    with home.read() as session:
        states = load_piece_states(session, project.id)
        excluded_ids = {
            placement.piece_id
            for image in list_images(session, project)
            if image.split == Split.SET_ASIDE
            for placement in list_placements(home, session, image, states)
        }
        return [piece for piece in list_pieces(session, project.id) if piece.id not in excluded_ids]


def _prefix_names(stem: str, contents_by_suffix: dict[str, bytes]) -> Iterator[tuple[str, bytes]]:
    return ((stem + suffix, content) for suffix, content in contents_by_suffix.items())


def _generate_label_files(
    home: Home, project: Project, image: Image, boxes: Sequence[PixelBox]
) -> Iterator[tuple[str, bytes]]:
    if image.label is None:
        return
    label = load_mask(home, image.label.mask.sha256)
    with home.read() as session:
        marks = compose_layers(home, image, list_layers(session, image, human_only=True))
    status = ReviewStatus.PERSON if np.array_equal(label, marks) else ReviewStatus.ACCEPTED
    label, marks = black_out(label, boxes), black_out(marks, boxes)
    yield from _prefix_names(f"labels/{image.stem}", encode_map_files(project, label, status))
    if marks.any():
        yield from _prefix_names(
            f"marks/{image.stem}", encode_map_files(project, marks, ReviewStatus.PERSON)
        )
    yield from generate_spectra_files(home, project, image, label)


def _generate_protocol_files(home: Home, pieces: Sequence[Piece]) -> Iterator[tuple[str, bytes]]:
    records = [get_piece_record(piece) for piece in pieces]
    used_stems: set[str] = set()
    for piece, record in zip(pieces, records, strict=True):
        if piece.histology_sha256:
            content, image_format = metadata_removal.remove_metadata(
                home.files.read(piece.histology_sha256)
            )
            suffix = image_io.SUFFIXES_BY_FORMAT[image_format][0]
            filename = "-".join(record.key).replace("/", "_") + suffix
            name = f"histology/{claim_stem(filename, piece.histology_sha256, used_stems)}{suffix}"
            record.custom_values["H&E picture"] = name
            yield name, content
    if records:
        yield "protocol.csv", build_protocol_table(records)


def generate_export_files(
    home: Home, project: Project, images: Sequence[Image]
) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each exported file."""
    pieces = _list_exported_pieces(home, project)
    with home.read() as session:
        map_rows = session.execute(
            select(Attachment.image_id, Attachment.sha256, Round.model_sha256)
            .join(Round, Round.id == Attachment.round_id)
            .where(Attachment.kind == "map", Round.project_id == project.id)
            .order_by(Attachment.id)
        )
        latest_maps = {row.image_id: row for row in map_rows}
    redactor = Redactor(home)
    for image in images:
        boxes = redactor.find_boxes(image)  # a per-pixel map may show a tattoo or writing
        yield from _generate_label_files(home, project, image, boxes)
        if latest_map := latest_maps.get(image.id):
            prediction = black_out(load_mask(home, latest_map.sha256), boxes)
            files = encode_map_files(
                project, prediction, ReviewStatus.UNREVIEWED, latest_map.model_sha256
            )
            yield from _prefix_names(f"model_maps/{image.stem}", files)
    yield from _generate_protocol_files(home, pieces)
