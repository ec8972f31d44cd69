"""The review page and its API routes."""

from flask import abort, render_template, request
from flask.typing import ResponseReturnValue
from pydantic import BaseModel, Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from annotator.review import queue, verdicts
from annotator.review.editing.drafts import DraftStep, get_draft, get_drafts, update_draft
from annotator.review.editing.evidence import prefetch_embedding
from annotator.review.gallery import find_card
from annotator.review.label_resolution import get_active_verdicts, get_latest_votes
from annotator.review.project_status import is_round_due
from annotator.storage.models import (
    Decision,
    Image,
    Mask,
    Proposal,
    ProposalState,
    Split,
    Verdict,
    VerdictSource,
)
from annotator.utils.errors import VerdictRefusedError
from annotator.web.access import Role, require_role
from annotator.web.context import (
    ID_CONVERTER,
    create_project_blueprint,
    get_app_state,
    get_current_user,
    get_home,
    get_project,
)
from annotator.web.serializers import serialize_exclusion, serialize_review_item

blueprint = create_project_blueprint("review", __name__)

UNDO_HISTORY_SIZE = 8


class QueueRequest(BaseModel):
    count: int = Field(0, ge=0, le=20)  # additional proposals to assign
    holding: list[verdicts.RowId] = Field([], max_length=10_000)  # the page's leases


class VerdictRequest(verdicts.NewVerdict):
    refill: QueueRequest | None = None


@blueprint.get("/review")
@require_role(Role.MEMBER)
def show_page() -> str:
    return render_template("review.html")


def _find_exclusions(proposal_ids: list[int]) -> dict[int, dict[str, str] | None]:
    """Return the reasons for those of `proposal_ids` whose photos are set aside."""
    if not proposal_ids:
        return {}
    home, project = get_home(), get_project()
    query = (
        select(Proposal.id, Image)
        .join(Proposal.image)
        .where(Proposal.id.in_(proposal_ids), Proposal.project_id == project.id)
        .where(Image.split == Split.SET_ASIDE)
    )
    with home.read() as session:
        rows = session.execute(query).all()
    return {proposal_id: serialize_exclusion(image) for proposal_id, image in rows}


def _find_accepted_mask(session: Session, proposal: Proposal, user_id: int) -> Mask | None:
    """Return the mask that the readers agreed on, else the one that `user_id` has accepted."""
    if proposal.agreed_mask_id:
        return session.get_one(Mask, proposal.agreed_mask_id)
    vote = get_latest_votes(get_active_verdicts(session, Proposal.id == proposal.id), proposal).get(
        user_id
    )
    return vote.mask if vote and vote.decision == Decision.ACCEPT else None


def _serialize_accepted_masks(
    session: Session, closed_states: dict[int, str], user_id: int
) -> dict[int, dict[str, object]]:
    """Serialize, by proposal id, the accepted masks that may differ from those on the page."""
    return {
        proposal_id: {"mask": mask.sha256, "no_wound": mask.is_no_wound}
        for proposal_id, state in closed_states.items()
        if state in (ProposalState.CORRECTED, queue.JUDGED)
        and (mask := _find_accepted_mask(session, session.get_one(Proposal, proposal_id), user_id))
    }


def _add_verdict(session: Session, verdict: verdicts.NewVerdict) -> None:
    home, project = get_home(), get_project()
    user_id = get_current_user().id
    verdicts.add_verdict(home, session, project, user_id, verdict)
    update_draft(session, project, user_id, verdict)


def _build_queue_response(
    queue_request: QueueRequest, verdict: verdicts.NewVerdict | None = None
) -> dict[str, object]:
    """Save `verdict` and assign proposals in one transaction, which needs one fsync."""
    home, project = get_home(), get_project()
    user_id = get_current_user().id
    with home.write(project) as session:
        if verdict:
            _add_verdict(session, verdict)
        proposals, closed_states = queue.assign_proposals(
            session, project, user_id, queue_request.count, queue_request.holding
        )
        pending_count = queue.count_open_proposals(session, project, user_id)
        drafts = get_drafts(session, [proposal.id for proposal in proposals], user_id)
        accepted_masks = _serialize_accepted_masks(session, closed_states, user_id)
    for proposal in proposals:
        prefetch_embedding(get_app_state().sam_client, project, proposal)
    return {
        "items": [
            serialize_review_item(
                proposal.image, proposal.mask, proposal, drafts.get(proposal.id, ())
            )
            for proposal in proposals
        ],
        "round_due": not project.automatic_rounds
        and (project.round_due if queue_request.holding else is_round_due(home, project)),
        "closed": closed_states,
        "accepted_masks": accepted_masks,
        "set_aside": _find_exclusions(list(closed_states)),
        "pending": pending_count,
        "criteria": project.criteria,
        "criteria_version": project.criteria_version,
    }


@blueprint.post("/api/queue")
@require_role(Role.MEMBER)
def refill_queue() -> ResponseReturnValue:
    return _build_queue_response(QueueRequest.model_validate_json(request.data))


@blueprint.post("/api/release")
@require_role(Role.MEMBER)
def release_proposals() -> ResponseReturnValue:
    queue.release_proposals(
        get_home(),
        get_project(),
        get_current_user().id,
        QueueRequest.model_validate_json(request.data).holding,
    )
    return {}


@blueprint.post("/api/verdicts")
@require_role(Role.MEMBER)
def save_verdict() -> ResponseReturnValue:
    verdict = VerdictRequest.model_validate_json(request.data)
    if verdict.refill:
        return {"saved": True, "queue": _build_queue_response(verdict.refill, verdict)}
    with get_home().write(get_project()) as session:
        _add_verdict(session, verdict)
    return {"saved": True}


def _serialize_verdict(verdict: Verdict) -> dict[str, object]:
    """Serialize `verdict` with the item that an undo shows, which has its repair as a draft."""
    proposal, mask = verdict.proposal, verdict.mask
    draft = [] if mask.id == proposal.mask_id or mask.is_no_wound else [DraftStep(mask.sha256)]
    return {
        "key": verdict.key,
        "decision": verdict.decision,
        "nothing_here": verdict.decision == Decision.ACCEPT and mask.is_no_wound,
        "item": serialize_review_item(proposal.image, proposal.mask, proposal, draft),
    }


@blueprint.get("/api/verdicts")
@require_role(Role.MEMBER)
def list_recent_verdicts() -> ResponseReturnValue:
    return [
        _serialize_verdict(verdict)
        for verdict in verdicts.list_undoable_verdicts(
            get_home(), get_project(), get_current_user().id, UNDO_HISTORY_SIZE
        )
    ]


@blueprint.get(f"/api/photos/<{ID_CONVERTER}:image_id>/verdict")
@require_role(Role.MEMBER)
def get_latest_verdict(image_id: int) -> ResponseReturnValue:
    """Return the user's latest verdict on this photo that the page can undo, or null."""
    home, project = get_home(), get_project()
    is_on_photo = (Proposal.image_id == image_id) & (Proposal.project_id == project.id)
    is_by_user = (Verdict.user_id == get_current_user().id) & (Verdict.source == VerdictSource.PAGE)
    with home.read() as session:
        user_verdicts = get_active_verdicts(session, is_on_photo & is_by_user)
        return {"verdict": _serialize_verdict(user_verdicts[-1]) if user_verdicts else None}


@blueprint.get(f"/api/photos/<{ID_CONVERTER}:image_id>")
@require_role(Role.MEMBER)
def get_review_item(image_id: int) -> ResponseReturnValue:
    home, project = get_home(), get_project()
    user_id = get_current_user().id
    card = find_card(home, project, image_id) or abort(404, "This project has no such photo.")
    proposal, mask = card.proposal, card.mask
    draft = []
    if card.image.split == Split.SET_ASIDE:
        return serialize_review_item(card.image, card.mask, None)
    if proposal:
        with home.read() as session:
            try:
                verdicts.check_not_final(
                    session, queue.find_proposal(session, project, proposal.id)
                )
            except VerdictRefusedError as error:
                return serialize_review_item(card.image, card.mask, None) | {"final": error.reason}
            draft = get_draft(session, proposal.id, user_id)
            if (
                proposal.state in (ProposalState.OPEN, ProposalState.DISPUTED)
                and mask
                and mask.id == proposal.mask_id
            ):
                mask = _find_accepted_mask(session, proposal, user_id) or mask
        verdicts.mark_viewed(home, proposal, user_id)
    state = proposal.state if proposal else card.state
    return serialize_review_item(card.image, mask, proposal, draft) | {
        "state": None if state == "open" else state
    }
