"""The note shown with a cube's proposed region, derived from the model's map and the protocol."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from sqlalchemy import select

from annotator.imaging.masks import load_mask
from annotator.review.region_composition import get_burn_classes
from annotator.spectral.protocol.records import get_piece_record
from annotator.storage.home import Home
from annotator.storage.models import Attachment, Piece, Project, Proposal


@dataclass(frozen=True)
class RegionNote:
    text: str | None
    model_disagrees: bool = False  # the predicted class differs from the protocol piece's


def build_region_note(project: Project, predicted_class_id: int, piece: Piece | None) -> RegionNote:
    """Describe a region whose most frequent class in the map is `predicted_class_id`."""
    class_name = project.classes[predicted_class_id - 1]
    if piece is None:
        if predicted_class_id in get_burn_classes(project).values():
            return RegionNote(f"{class_name}, by the model alone: it lies in no protocol piece.")
        return RegionNote(f"{class_name}.")
    title = get_piece_record(piece).title
    if piece.class_id == predicted_class_id:
        return RegionNote(f"Piece {title}. Judge its extent.")
    return RegionNote(
        f"Model and protocol disagree: the model sees {class_name} in piece {title}. "
        "The protocol's class stands; judge the extent.",
        model_disagrees=True,
    )


@lru_cache(maxsize=1024)
def _get_predicted_class_id(home: Home, map_sha256: str, region_sha256: str) -> int:
    predicted = load_mask(home, map_sha256)[load_mask(home, region_sha256) > 0]
    return int(np.bincount(predicted).argmax())


def get_region_note(home: Home, project: Project, proposal: Proposal) -> RegionNote:
    """Return the note for any proposal. For a region in a piece it follows the protocol."""
    if proposal.piece_id is None:
        return RegionNote(proposal.note)
    with home.read() as session:
        original = session.get_one(Proposal, proposal.parent_id or proposal.id)
        piece = session.get_one(Piece, proposal.piece_id)
        region_sha256 = original.mask.sha256
        map_sha256 = session.scalar(
            select(Attachment.sha256).where(
                Attachment.kind == "map",
                Attachment.image_id == original.image_id,
                Attachment.round_id == original.round_id,
            )
        )
    if map_sha256 is None:  # a person's mark
        return RegionNote(proposal.note)
    return build_region_note(
        project, _get_predicted_class_id(home, map_sha256, region_sha256), piece
    )
