"""Add a person's mark to a cube's label."""

from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from annotator.imaging.masks import store_mask
from annotator.projects.proposal_states import create_blank_proposal
from annotator.review.editing import operations
from annotator.review.region_composition import (
    get_burn_classes,
)
from annotator.review.submission import Submission, submit_verdict
from annotator.review.verdicts import RowId
from annotator.spectral.protocol.constraints import (
    check_mark_against_protocol,
)
from annotator.spectral.protocol.locations import list_placements, load_piece_states
from annotator.spectral.protocol.records import list_image_pieces
from annotator.storage.garbage_collection import protect_from_gc
from annotator.storage.home import Home
from annotator.storage.models import (
    Decision,
    Image,
    Mask,
    Origin,
    Project,
    Split,
    VerdictSource,
)
from annotator.utils.errors import InvalidValueError, VerdictRefusedError
from learner.ops import mask_editing


class NewMark(BaseModel):
    """A region to mark. If `piece` is set, its class replaces the gesture's."""

    gesture: Annotated[
        operations.Box | operations.Stroke | operations.Polygon, Field(discriminator="tool")
    ]
    piece: RowId | None = None


def get_editable_image(session: Session, image_id: int) -> Image:
    """Return the cube's row, or raise `VerdictRefusedError` if it is set aside."""
    image = session.get_one(Image, image_id)
    if image.split == Split.SET_ASIDE:
        raise VerdictRefusedError(
            image.name, "This cube is set aside. An owner must bring it back first."
        )
    return image


def _rasterize_mark(image: Image, mark: NewMark, class_id: int) -> np.ndarray:
    mask = np.zeros((image.height, image.width), np.uint8)
    gesture = mark.gesture
    if isinstance(gesture, operations.Box):
        box = tuple(np.sort(gesture.corners, 0).round().ravel())
        mask[mask_editing.box_to_slices(box, mask.shape)] = class_id
    elif isinstance(gesture, operations.Stroke):
        mask_editing.draw_stroke(mask, gesture.points, gesture.radius, class_id)
    else:
        mask_editing.draw_polygon(mask, gesture.points, class_id)
    if not mask.any():
        raise InvalidValueError("gesture", "Draw the region on the cube.")
    return mask


def add_mark(home: Home, project: Project, image: Image, user_id: int, mark: NewMark) -> int:
    """Add a mark to the label at once, however many readers the project has. Return its id."""
    class_id = mark.gesture.class_id
    with home.read() as session:
        get_editable_image(session, image.id)
        placements = list_placements(home, session, image, load_piece_states(session, project.id))
        if mark.piece:
            piece = next((p for p in list_image_pieces(session, image) if p.id == mark.piece), None)
            if piece is None or piece.class_id is None:
                raise InvalidValueError(
                    "piece", "That piece is not on this cube, or its temperature is no class."
                )
            class_id = piece.class_id
    if class_id > len(project.classes):
        raise InvalidValueError(
            "class_id", f"class_id must be at most {len(project.classes)}, got {class_id}."
        )
    mark_mask = _rasterize_mark(image, mark, class_id)
    if class_id in get_burn_classes(project).values():
        check_mark_against_protocol(mark_mask, class_id, mark.piece, placements)
    with protect_from_gc(home):
        sha256 = store_mask(home, mark_mask)
        with home.write(project) as session:
            image = get_editable_image(session, image.id)
            proposal = create_blank_proposal(
                home,
                session,
                image,
                reader_count=1,
                piece_id=mark.piece,
                note=project.classes[class_id - 1],
            )
            session.flush()
            mask = Mask(
                image_id=image.id,
                sha256=sha256,
                origin=Origin.DRAWN,
                base_id=proposal.mask_id,
                tools=[mark.gesture.tool],
            )
            session.add(mask)
            session.flush()
            acceptance = Submission(VerdictSource.MARK, user_id, Decision.ACCEPT, mask.id)
            submit_verdict(home, session, proposal, acceptance)
    return proposal.id
