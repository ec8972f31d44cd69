"""The request context: the home, the signed-in user, and the project in the URL."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from flask import Blueprint, Response, abort, current_app, g
from flask_login import current_user

from annotator.jobs.dispatcher import JobDispatcher
from annotator.projects.accounts import can_view_project
from annotator.projects.modality import get_modality
from annotator.review.editing.sam_client import SamClient
from annotator.storage.home import Home
from annotator.storage.models import Project, User
from annotator.web.login_throttle import LoginThrottle

ID_CONVERTER = f"int(max={2**63 - 1})"
PROJECT_URL_PREFIX = f"/projects/<{ID_CONVERTER}:project_id>"
API_PREFIX = "/api/v1"  # of the routes for scripts, at the root or below a project


@dataclass(frozen=True)
class NetworkConfig:
    """The host names and transport by which browsers connect."""

    hosts: Sequence[str] = ("localhost", "127.0.0.1", "[::1]")
    https: bool = False  # the server terminates TLS itself
    proxy: str | None = None  # the HTTPS URL of a reverse proxy


@dataclass(frozen=True)
class AppState:
    home: Home
    token: str
    dispatcher: JobDispatcher
    has_worker: bool  # False: model jobs wait for `annotator worker`
    sam_client: SamClient
    login_throttle: LoginThrottle
    # The latest token for each (inviter's id, invited user's id), which the Team page shows
    # after its redirect. The database keeps only a hash.
    invitation_tokens: dict[tuple[int, int], str] = field(default_factory=dict)


def get_app_state() -> AppState:
    return current_app.extensions["annotator"]


def get_home() -> Home:
    return get_app_state().home


def get_project() -> Project:
    """Return the project in the request's URL."""
    return g.project


def get_current_user() -> User:
    return current_user.user


def create_project_blueprint(name: str, import_name: str) -> Blueprint:
    """Create a blueprint below `/projects/<id>`, for the members of that project."""
    blueprint = Blueprint(name, import_name, url_prefix=PROJECT_URL_PREFIX)

    @blueprint.url_value_preprocessor
    def pop_project_id(_endpoint: str | None, values: dict | None) -> None:
        g.project_id = (values or {}).pop("project_id")

    @blueprint.url_defaults
    def add_project_id(_endpoint: str, values: dict) -> None:
        values.setdefault("project_id", g.get("project_id"))

    @blueprint.before_request
    def load_project() -> None:
        project = next(
            (
                candidate
                for candidate in get_current_user().active_projects
                if candidate.id == g.project_id
            ),
            None,
        )
        if project is None:
            with get_home().read() as session:
                project = session.get(Project, g.project_id)
        if project is None or not can_view_project(get_current_user(), project):
            abort(404, "There is no such project, or you are not an active member of it.")
        g.project = project
        g.modality = get_modality(project)

    @blueprint.after_request
    def add_class_revision(response: Response) -> Response:
        """Let an open page notice that its classes are outdated; see `callApi` in api.js."""
        if "project" in g:
            response.headers["X-Class-Revision"] = str(g.project.class_revision)
        return response

    return blueprint
