"""Sign-in, sign-out and invitations: the only pages that anonymous clients can reach."""

import re
import secrets
from contextlib import suppress
from dataclasses import dataclass

from flask import (
    Blueprint,
    Flask,
    Request,
    Response,
    current_app,
    make_response,
    redirect,
    render_template,
    request,
    session,
    url_for,
)
from flask.sessions import SecureCookieSession, SecureCookieSessionInterface
from flask.typing import ResponseReturnValue
from flask_login import LoginManager, UserMixin, current_user, login_user, logout_user
from itsdangerous import BadSignature

from annotator.projects import accounts, api_tokens, sign_ins
from annotator.projects.repository import list_projects
from annotator.projects.users import get_or_create_user
from annotator.review.queue import count_pending
from annotator.storage.models import User
from annotator.utils.errors import UserError
from annotator.web.access import Role, get_required_role, require_role
from annotator.web.context import API_PREFIX, get_app_state, get_current_user, get_home
from annotator.web.middleware import CONTENT_SECURITY_POLICY

blueprint = Blueprint("auth", __name__)

_INVALID_CREDENTIALS_MESSAGE = "That name or password is wrong, or the account is disabled."
_API_PATH_PATTERN = re.compile(rf"(/projects/[^/]+)?{API_PREFIX}/")


@dataclass(eq=False)
class SignedInUser(UserMixin):
    user: User
    token: str  # identifies this browser's `SignIn` row; empty for a script

    def get_id(self) -> str:
        return self.token


class UntimedSessionInterface(SecureCookieSessionInterface):
    """Leaves expiry to the `SignIn` row.

    Flask rejects a cookie that was signed in the future, so a clock that steps back would sign
    people out.
    """

    def open_session(self, app: Flask, request: Request) -> SecureCookieSession:
        serializer = self.get_signing_serializer(app)
        if serializer and (cookie := request.cookies.get(self.get_cookie_name(app))):
            with suppress(BadSignature):
                return self.session_class(serializer.loads(cookie))
        return self.session_class()


def _is_api_request() -> bool:
    return bool(_API_PATH_PATTERN.match(request.path))


def _load_user(token: str) -> SignedInUser | None:
    if _is_api_request():  # it has no CSRF protection, so a cookie must not authenticate it
        return None
    user = sign_ins.find_signed_in_user(get_home(), token)
    return SignedInUser(user, token) if user else None


def _load_api_user(api_request: Request) -> SignedInUser | None:
    authorization = api_request.authorization
    if not (_is_api_request() and authorization and authorization.type == "bearer"):
        return None
    user = api_tokens.find_token_user(get_home(), authorization.token or "")
    return SignedInUser(user, token="") if user else None


def _revoke_current_sign_in() -> None:
    if current_user.is_authenticated:
        sign_ins.revoke_sign_in(get_home(), current_user.token)
        logout_user()


def init_app(app: Flask) -> None:
    app.session_interface = UntimedSessionInterface()
    login_manager = LoginManager(app)
    login_manager.user_loader(_load_user)
    login_manager.request_loader(_load_api_user)
    app.register_blueprint(blueprint)


@blueprint.before_app_request
def require_sign_in() -> ResponseReturnValue | None:
    if request.routing_exception and getattr(request.routing_exception, "code", None) == 400:
        return None  # an untrusted Host header, which is refused next
    view = current_app.view_functions.get(request.endpoint or "")
    if get_required_role(view) is Role.ANONYMOUS or current_user.is_authenticated:
        return None
    if _is_api_request():
        message = "Send a valid token from `annotator token create`: Authorization: Bearer TOKEN."
        return {"error": message, "is_permanent": True}, 401, {"WWW-Authenticate": "Bearer"}
    if "/api/" in request.path:
        return {"error": "You are signed out. Sign in again."}, 401
    return redirect(url_for("auth.show_page"))


def _render_form(
    error_message: str = "", status: int = 200, invited_user: User | None = None
) -> Response:
    nonce = secrets.token_urlsafe()  # for inline styles: static files require a sign-in
    page = render_template(
        "sign_in.html", error_message=error_message, invited_user=invited_user, nonce=nonce
    )
    response = make_response(page, status)
    response.headers["Content-Security-Policy"] = (
        f"{CONTENT_SECURITY_POLICY}; style-src 'nonce-{nonce}'"
    )
    return response


def _sign_in_and_redirect(user: User) -> ResponseReturnValue:
    # Opening the printed link again keeps the sign-in, which other tabs are using.
    if not (current_user.is_authenticated and get_current_user().id == user.id):
        _revoke_current_sign_in()
        token = sign_ins.create_sign_in(get_home(), user)
        if token is None:
            return _render_form(_INVALID_CREDENTIALS_MESSAGE, 403)
        login_user(SignedInUser(user, token))
    session.permanent = True
    return _redirect_to_start_page()


def _redirect_to_start_page() -> ResponseReturnValue:
    """Go to the review page if there is one project and it has proposals, else to the index."""
    home, user = get_home(), get_current_user()
    projects = [
        project for project in list_projects(home) if accounts.can_view_project(user, project)
    ]
    requested_id = request.args.get("project", type=int)
    projects = [project for project in projects if project.id == requested_id] or projects
    if len(projects) == 1 and count_pending(home, projects[0], user.id):
        return redirect(url_for("review.show_page", project_id=projects[0].id))
    return redirect(url_for("index.show_index"))


@blueprint.get("/sign-in")
@require_role(Role.ANONYMOUS)
def show_page() -> ResponseReturnValue:
    token = request.args.get("token")
    if token and secrets.compare_digest(token.encode(), get_app_state().token.encode()):
        with get_home().write() as db_session:
            owner = get_or_create_user(db_session)
        return _sign_in_and_redirect(owner)
    if current_user.is_authenticated:
        return _redirect_to_start_page()
    if token:
        return _render_form("That link is wrong, or from an earlier start of the server.", 403)
    return _render_form()


@blueprint.post("/sign-in")
@require_role(Role.ANONYMOUS)
def sign_in_with_password() -> ResponseReturnValue:
    name = request.form.get("name", "")
    address = request.remote_addr or ""
    if not get_app_state().login_throttle.record_attempt(name, address):
        return _render_form("Too many attempts. Wait 15 minutes, or ask an owner for a reset.", 429)
    user = accounts.check_password(get_home(), name, request.form.get("password", ""))
    if user is None:
        return _render_form(_INVALID_CREDENTIALS_MESSAGE, 403)
    get_app_state().login_throttle.reset_attempts(name, address)
    return _sign_in_and_redirect(user)


@blueprint.route("/invitation", methods=["GET", "POST"])
@require_role(Role.ANONYMOUS)
def accept_invitation() -> ResponseReturnValue:
    """Only a POST consumes the token, because mail scanners prefetch links."""
    token = request.args.get("token", "")
    invited_user = None
    try:
        invited_user = accounts.get_invited_user(get_home(), token)
        if request.method != "POST":
            return _render_form(invited_user=invited_user)
        user = accounts.accept_invitation(get_home(), token, request.form.get("password", ""))
    except UserError as error:
        return _render_form(str(error), 422 if invited_user else 403, invited_user)
    get_app_state().login_throttle.reset_attempts(user.name, request.remote_addr or "")
    return _sign_in_and_redirect(user)


@blueprint.post("/sign-out")
@require_role(Role.SIGNED_IN)
def sign_out() -> ResponseReturnValue:
    _revoke_current_sign_in()
    return redirect(url_for("auth.show_page"))
