"""API routes for the review page's editing tools."""

from flask import request
from flask.typing import ResponseReturnValue
from pydantic import BaseModel

from annotator.imaging.masks import trace_outlines
from annotator.review.editing import service
from annotator.review.editing.drafts import DraftStep, save_draft
from annotator.review.editing.evidence import prefetch_embedding
from annotator.review.editing.operations import GestureRequest, Guidance
from annotator.review.editing.tools import list_alternative_masks
from annotator.review.editing.uncertainty import find_uncertain_pixels
from annotator.review.queue import find_proposal
from annotator.review.verdicts import RowId
from annotator.web.access import Role, require_role
from annotator.web.context import (
    ID_CONVERTER,
    create_project_blueprint,
    get_app_state,
    get_current_user,
    get_home,
    get_project,
)
from annotator.web.serializers import serialize_region

blueprint = create_project_blueprint("mask_editing", __name__)


class ProposalRequest(BaseModel):
    proposal: RowId


class DraftRequest(ProposalRequest):
    mask: str
    guidance: Guidance | None = None


@blueprint.post("/api/repairs")
@require_role(Role.MEMBER)
def apply_gesture() -> ResponseReturnValue:
    body = GestureRequest.model_validate_json(request.data)
    sha256, mask, guidance = service.apply_gesture(
        get_app_state().sam_client, get_project(), body, get_current_user().id
    )
    return {"mask": sha256, "outlines": trace_outlines(mask), "guidance": guidance.to_json()}


@blueprint.post("/api/repairs/draft")
@require_role(Role.MEMBER)
def rewind_draft() -> ResponseReturnValue:
    """Make `mask` the latest step of the draft, after an undo."""
    body = DraftRequest.model_validate_json(request.data)
    home, project = get_home(), get_project()
    with home.write(project) as session:
        save_draft(
            session,
            find_proposal(session, project, body.proposal),
            get_current_user().id,
            DraftStep(body.mask, body.guidance.to_json() if body.guidance else None),
        )
    return {}


@blueprint.post("/api/repairs/prepare")
@require_role(Role.MEMBER)
def prepare_proposal() -> ResponseReturnValue:
    """Prepare the promptable model for this proposal, and return its alternative masks."""
    home, project = get_home(), get_project()
    with home.read() as session:
        proposal = find_proposal(
            session, project, ProposalRequest.model_validate_json(request.data).proposal
        )
    prefetch_embedding(get_app_state().sam_client, project, proposal, on_screen=True)
    return [trace_outlines(mask) for mask in list_alternative_masks(home, project, proposal)]


@blueprint.get(f"/api/proposals/<{ID_CONVERTER}:proposal_id>/uncertainty")
@require_role(Role.MEMBER)
def get_uncertain_region(proposal_id: int) -> ResponseReturnValue:
    home, project = get_home(), get_project()
    with home.read() as session:
        proposal = find_proposal(session, project, proposal_id)
    return serialize_region(find_uncertain_pixels(home, project, proposal))
