"""The team page: members, readers per proposal, and inter-rater agreement."""

from contextlib import suppress

from flask import redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from annotator.projects import accounts, membership
from annotator.projects.audit_events import get_last_event_id
from annotator.projects.users import normalize_name
from annotator.review.agreement import measure_agreement
from annotator.review.verdicts import MAX_READERS, set_readers
from annotator.storage.models import User
from annotator.utils.errors import UserError
from annotator.web.access import Role, require_role
from annotator.web.context import (
    create_project_blueprint,
    get_app_state,
    get_current_user,
    get_home,
    get_project,
)

blueprint = create_project_blueprint("team", __name__)


def _get_invitation_url(user: User) -> str | None:
    """Return the signed-in owner's latest invitation for `user`, if it is still valid."""
    if token := get_app_state().invitation_tokens.get((get_current_user().id, user.id)):
        with suppress(UserError):
            accounts.get_invited_user(get_home(), token)
            return accounts.build_invitation_link(get_home(), token)
    return None


def _get_form_event_id() -> int:
    return request.form.get("last_event_id", 0, type=int)


def _redirect_to_page(token: str | None = None, is_stale: bool = False) -> ResponseReturnValue:
    """Redirect after a POST, so that a reload does not resubmit the form."""
    name_key = normalize_name(request.form["name"])
    user_id = next(
        (
            user.id
            for user in accounts.list_users(get_home(), get_project())
            if user.name_key == name_key
        ),
        None,
    )
    if token and user_id:
        get_app_state().invitation_tokens[get_current_user().id, user_id] = token
    return redirect(url_for(".show_page", user=user_id, stale=is_stale or None), 303)


@blueprint.errorhandler(accounts.StaleFormError)
def ignore_stale_form(_error: accounts.StaleFormError) -> ResponseReturnValue:
    return _redirect_to_page(is_stale=True)


@blueprint.get("/team")
@require_role(Role.OWNER)
def show_page() -> str:
    # Read before the users, so that it is never newer than the list.
    last_event_id = get_last_event_id(get_home(), get_project())
    users = accounts.list_users(get_home(), get_project())
    changed_user = next(
        (user for user in users if user.id == request.args.get("user", type=int)), None
    )
    return render_template(
        "team.html",
        users=users,
        managed_ids={
            user.id for user in users if accounts.can_manage_user(get_current_user(), user)
        },
        suspended_ids={
            user.id for user in users if not accounts.can_view_project(user, get_project())
        },
        changed_user=changed_user,
        invitation_url=changed_user and _get_invitation_url(changed_user),
        is_stale="stale" in request.args,
        last_event_id=last_event_id,
        agreement=measure_agreement(get_home(), get_project()),
        max_readers=MAX_READERS,
    )


@blueprint.post("/team/invite")
@require_role(Role.OWNER)
def invite_user() -> ResponseReturnValue:
    home, project = get_home(), get_project()
    name = request.form["name"]
    is_owner = request.form.get("role") == "owner"
    token = accounts.add_user(
        home, name, [project], is_owner, get_current_user().name, _get_form_event_id()
    )
    return _redirect_to_page(token)


@blueprint.post("/team/reset")
@require_role(Role.OWNER)
def reset_password() -> ResponseReturnValue:
    name = request.form["name"]
    token = accounts.reset_password(get_home(), name, get_current_user().name, _get_form_event_id())
    return _redirect_to_page(token)


@blueprint.post("/team/enable")
@require_role(Role.OWNER)
def enable_user() -> ResponseReturnValue:
    accounts.set_disabled(
        get_home(),
        request.form["name"],
        False,
        get_current_user().name,
        _get_form_event_id(),
    )
    return _redirect_to_page()


@blueprint.post("/team/suspend")
@require_role(Role.OWNER)
def update_suspension() -> ResponseReturnValue:
    name = request.form["name"]
    suspended = request.form.get("suspended") == "true"
    membership.set_suspended(
        get_home(), get_project(), name, suspended, get_current_user().name, _get_form_event_id()
    )
    return _redirect_to_page()


@blueprint.post("/team/remove")
@require_role(Role.OWNER)
def remove_member() -> ResponseReturnValue:
    membership.remove_member(
        get_home(),
        get_project(),
        request.form["name"],
        get_current_user().name,
        _get_form_event_id(),
    )
    return _redirect_to_page()


@blueprint.post("/team/readers")
@require_role(Role.OWNER)
def update_reader_count() -> ResponseReturnValue:
    set_readers(
        get_home(),
        get_project(),
        request.form.get("readers", 0, type=int),
        by=get_current_user().name,
    )
    return redirect(url_for(".show_page"))
