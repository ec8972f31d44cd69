"""The adjudication page: one dispute at a time, with its candidate masks side by side."""

from flask import redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from pydantic import BaseModel, Field

from annotator.review import adjudication
from annotator.review.editing.drafts import DraftStep, get_draft
from annotator.review.queue_statistics import count_disputes
from annotator.web.access import Role, require_role
from annotator.web.context import (
    ID_CONVERTER,
    create_project_blueprint,
    get_current_user,
    get_home,
    get_project,
)
from annotator.web.serializers import serialize_region, serialize_review_item

blueprint = create_project_blueprint("adjudication", __name__)

DISPUTE_URL = f"/adjudication/<{ID_CONVERTER}:proposal_id>"


class PageQuery(BaseModel):
    after: int = Field(0, ge=0, lt=2**63)
    can_undo: bool = False  # the proposal `after` has just been adjudicated


class AdjudicationForm(BaseModel):
    mask: str  # the chosen mask's SHA-256, or empty to reject all
    criteria_version: int | None = Field(None, ge=1)


class RepairForm(AdjudicationForm):
    nothing_here: bool = False


def _serialize_differences(dispute: adjudication.Dispute) -> dict[str, object] | None:
    differences = adjudication.find_differences(get_home(), get_project(), dispute)
    return None if differences is None else serialize_region(differences)


def _get_own_draft(dispute: adjudication.Dispute) -> list[DraftStep]:
    with get_home().read() as session:
        return get_draft(session, dispute.proposal.id, get_current_user().id)


def _has_changed_draft(dispute: adjudication.Dispute) -> bool:
    draft = _get_own_draft(dispute)
    return bool(draft) and dispute.get_candidate_mask(draft[-1].sha256) is None


@blueprint.get("/adjudication")
@require_role(Role.OWNER)
def show_page() -> str:
    query = PageQuery.model_validate(request.args.to_dict())
    dispute = adjudication.get_next_dispute(get_home(), get_project(), query.after)
    items = []
    if dispute:
        image = dispute.proposal.image
        items = [
            serialize_review_item(image, candidate.mask, None) for candidate in dispute.candidates
        ]
    return render_template(
        "adjudication.html",
        query=query,
        dispute=dispute,
        items=items,
        differences=dispute and _serialize_differences(dispute),
        has_draft=dispute and _has_changed_draft(dispute),
        dispute_count=count_disputes(get_home(), get_project()),
    )


@blueprint.post(DISPUTE_URL)
@require_role(Role.OWNER)
def adjudicate_proposal(proposal_id: int) -> ResponseReturnValue:
    form = AdjudicationForm.model_validate(request.form.to_dict())
    user_id = get_current_user().id
    if form.mask:
        adjudication.accept_candidate(
            get_home(), get_project(), user_id, proposal_id, form.mask, form.criteria_version
        )
    else:
        adjudication.reject_candidates(
            get_home(), get_project(), user_id, proposal_id, form.criteria_version
        )
    return redirect(url_for(".show_page", after=proposal_id, can_undo=1))


@blueprint.post(f"{DISPUTE_URL}/repair")
@require_role(Role.OWNER)
def start_repair(proposal_id: int) -> ResponseReturnValue:
    form = AdjudicationForm.model_validate(request.form.to_dict())
    user_id = get_current_user().id
    adjudication.start_repair(get_home(), get_project(), user_id, proposal_id, form.mask)
    return redirect(url_for(".show_repair_page", proposal_id=proposal_id))


@blueprint.get(f"{DISPUTE_URL}/repair")
@require_role(Role.OWNER)
def show_repair_page(proposal_id: int) -> str:
    dispute = adjudication.get_dispute(get_home(), get_project(), proposal_id)
    proposal, draft = dispute.proposal, _get_own_draft(dispute)
    # An undo stops at the candidate that the repair started from.
    start_mask = dispute.get_candidate_mask(draft[0].sha256) if draft else None
    return render_template(
        "adjudication_repair.html",
        item=serialize_review_item(proposal.image, start_mask or proposal.mask, proposal, draft),
        differences=_serialize_differences(dispute),
    )


@blueprint.post(f"{DISPUTE_URL}/repair/accept")
@require_role(Role.OWNER)
def accept_repair(proposal_id: int) -> ResponseReturnValue:
    form = RepairForm.model_validate(request.form.to_dict())
    adjudication.accept_repair(
        get_home(),
        get_project(),
        get_current_user().id,
        proposal_id,
        form.mask,
        nothing_here=form.nothing_here,
        criteria_version=form.criteria_version,
    )
    return redirect(url_for(".show_page", after=proposal_id, can_undo=1))


@blueprint.post(f"{DISPUTE_URL}/undo")
@require_role(Role.OWNER)
def undo_adjudication(proposal_id: int) -> ResponseReturnValue:
    adjudication.undo_adjudication(get_home(), get_project(), get_current_user().id, proposal_id)
    return redirect(url_for(".show_page", after=proposal_id - 1))
