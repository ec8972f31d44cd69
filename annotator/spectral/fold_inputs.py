"""Build the inputs of cross-validation: human-made labels, and each pixel's piece."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from sqlalchemy.orm import Session

from annotator.projects.patient_metadata import normalize_patient_id
from annotator.review.region_composition import compose_layers, list_layers
from annotator.spectral.cube import to_learner_cube
from annotator.spectral.protocol.locations import get_piece_boxes
from annotator.spectral.protocol.records import PieceRecord, get_piece_record, list_pieces
from annotator.storage.home import Home
from annotator.storage.models import Image
from learner.core.types import Example
from learner.ops.mask_editing import Box
from learner.spectral.cross_validation import LabelledCube
from learner.spectral.regions import find_nearest_box
from learner.spectral.settings import Unit


def _get_unit_ids(record: PieceRecord, image: Image) -> dict[Unit, str]:
    """Return the ids by which the piece's animal, sample and piece are held out."""
    animal, sample, piece = record.key
    animal = animal or normalize_patient_id(image.patient or "")
    unit_ids: dict[Unit, str] = {
        "sample": f"{animal}/{sample}",
        "piece": f"{animal}/{sample}/{piece}",
    }
    return unit_ids | {"animal": animal} if animal else unit_ids


def _compute_part_indices(image: Image, boxes: Sequence[Box]) -> np.ndarray:
    return find_nearest_box(boxes, np.s_[0 : image.height, 0 : image.width])


def _get_cube_unit_ids(session: Session, image: Image) -> dict[Unit, str]:
    """Return the ids for a cube without located pieces: those that all its pieces share."""
    unit_ids: dict[Unit, str] = {"sample": image.sha256}
    if image.patient:
        unit_ids["animal"] = normalize_patient_id(image.patient)
    records = map(get_piece_record, list_pieces(session, image.project_id))
    pieces = [_get_unit_ids(record, image) for record in records if record.is_on_cube(image)]
    for unit, unit_id in pieces[0].items() if pieces else ():
        if all(piece.get(unit) == unit_id for piece in pieces):
            unit_ids[unit] = unit_id
    return unit_ids


def build_labelled_cubes(home: Home, images: Sequence[Image]) -> list[LabelledCube]:
    """Assign each pixel to the nearest piece. A cube without pieces is a separate sample.

    Accepted regions are omitted, because the model that proposed them was trained on every fold.
    """
    cubes = []
    with home.read() as session:
        for image in images:
            if not (layers := list_layers(session, image, human_only=True)):
                continue
            boxes = get_piece_boxes(home, session, image)
            parts = [_get_unit_ids(get_piece_record(piece), image) for piece in boxes]
            example = Example(
                to_learner_cube(home, image), partial(compose_layers, home, image, layers)
            )
            load_part_indices = partial(_compute_part_indices, image, list(boxes.values()))
            cubes.append(
                LabelledCube(
                    example,
                    load_part_indices,
                    parts or [_get_cube_unit_ids(session, image)],
                    image.id,
                )
            )
    return cubes
