"""Apply gestures to masks. Each result is stored, but is a label only once it is accepted."""

from typing import NamedTuple

from sqlalchemy.orm import Session

from annotator.projects.modality import get_modality
from annotator.review.editing import operations
from annotator.review.editing.drafts import DraftStep, get_revision, save_draft
from annotator.review.editing.sam_client import SamClient
from annotator.review.editing.tools import MaskEditor, get_clicked_class
from annotator.review.partial_labels import load_converted_mask, store_repair
from annotator.review.queue import find_proposal
from annotator.review.verdicts import add_repair, check_not_final, get_shown_mask
from annotator.storage.garbage_collection import protect_from_gc
from annotator.storage.home import Home
from annotator.storage.models import Mask, Piece, Project, Proposal
from annotator.utils.errors import InvalidValueError, NotFoundError
from learner.core.types import ClassMap


class GestureResult(NamedTuple):
    sha256: str
    mask: ClassMap
    guidance: operations.Guidance


def _check_classes(
    session: Session, project: Project, proposal: Proposal, request: operations.GestureRequest
) -> None:
    class_id = request.gesture.class_id
    if (largest_id := max([class_id, *request.hidden_classes])) > len(project.classes):
        raise NotFoundError("class", largest_id, f"This project has no class {largest_id}.")
    if proposal.piece_id and class_id not in (
        0,
        session.get_one(Piece, proposal.piece_id).class_id,
    ):
        raise InvalidValueError(
            "class_id", "This region takes its piece's class. Only the protocol can change that."
        )


def _is_outdated_click(
    home: Home,
    project: Project,
    request: operations.GestureRequest,
    seen_mask: Mask,
    mask: ClassMap,
) -> bool:
    """A click's effect depends on the class under it, which may have changed since it was seen."""
    click = request.gesture
    if not isinstance(click, operations.Click) or seen_mask.sha256 == request.mask:
        return False
    seen_pixels = load_converted_mask(home, project, seen_mask)
    return get_clicked_class(seen_pixels, click) != get_clicked_class(mask, click)


def apply_gesture(
    sam_client: SamClient,
    project: Project,
    request: operations.GestureRequest,
    user_id: int | None = None,
) -> GestureResult:
    """Edit a mask of a proposal, and store the result as a repair and as the user's draft."""
    home, guidance = sam_client.home, request.guidance or operations.Guidance()
    with home.read() as session:
        proposal = find_proposal(session, project, request.proposal)
        check_not_final(session, proposal)
        _check_classes(session, project, proposal, request)
        base_mask = get_shown_mask(session, proposal, request.mask)
        seen_mask = get_shown_mask(session, proposal, request.seen_mask or request.mask)
        revision = user_id and get_revision(session, proposal.id, user_id)
    mask = load_converted_mask(home, project, base_mask)
    if _is_outdated_click(home, project, request, seen_mask, mask):
        return GestureResult(request.mask, mask, guidance)
    editor = MaskEditor(sam_client, project, proposal, guidance, request.hidden_classes)
    tool = editor.apply_gesture(mask, request.gesture)
    get_modality(project).check_repair(home, project, proposal, request.mask, mask)
    with protect_from_gc(home):
        base_step = DraftStep(request.mask, guidance.to_json())
        guidance = guidance.add_gesture(request.gesture)
        step = DraftStep(store_repair(home, project, proposal.mask, mask), guidance.to_json())
        if step != base_step:
            with home.write(project) as session:
                # Query it again: its photo may have been erased or set aside in the meantime.
                proposal = find_proposal(session, project, request.proposal)
                check_not_final(session, proposal)
                if step.sha256 != request.mask:
                    add_repair(session, proposal, base_mask, step.sha256, tool)
                # A request that timed out on the page must not overwrite a later draft or verdict.
                if user_id and revision == get_revision(session, proposal.id, user_id):
                    save_draft(session, proposal, user_id, base_step)
                    save_draft(session, proposal, user_id, step)
    return GestureResult(step.sha256, mask, guidance)
