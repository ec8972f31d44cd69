"""The web application: its factory, and one blueprint per page in `views`."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial
from importlib.resources import files
from mimetypes import MimeTypes
from typing import Any

from flask import Flask, Response
from flask_wtf import CSRFProtect
from werkzeug.middleware.proxy_fix import ProxyFix

from annotator.imaging.masks import format_hex_colour, get_class_colour
from annotator.jobs.dispatcher import JobDispatcher
from annotator.projects.modality import Capability
from annotator.review.editing.sam_client import SamClient
from annotator.storage.blob_store import hash_bytes
from annotator.storage.home import Home
from annotator.utils.formatting import TEMPLATE_FILTERS
from annotator.utils.progress import format_duration
from annotator.web import api, middleware, priority, rate_limits
from annotator.web.access import Role, check_route, require_role
from annotator.web.context import AppState, NetworkConfig
from annotator.web.login_throttle import LoginThrottle
from annotator.web.views import (
    adjudication,
    auth,
    classes,
    cubes,
    gallery,
    image_detail,
    image_files,
    jobs,
    mask_editing,
    project,
    protocol,
    review,
    team,
    upload,
)

_VIEW_MODULES = (
    project,
    review,
    mask_editing,
    gallery,
    image_detail,
    image_files,
    upload,
    team,
    classes,
    adjudication,
    jobs,
    cubes,
    protocol,
)
# Python's built-in table. The `mimetypes` functions also read the system's, such as the Windows
# registry, and a browser rejects a module script or style sheet with a wrong media type.
_MEDIA_TYPES = MimeTypes()


class _App(Flask):
    def add_url_rule(
        self,
        rule: str,
        endpoint: str | None = None,
        view_func: Callable[..., Any] | None = None,
        provide_automatic_options: bool | None = None,
        **options: Any,
    ) -> None:
        if endpoint == "static" and view_func:  # Flask registers this route itself
            view_func = require_role(Role.SIGNED_IN)(view_func)
        check_route(rule, view_func)
        super().add_url_rule(rule, endpoint, view_func, provide_automatic_options, **options)

    def send_static_file(self, filename: str) -> Response:
        response = super().send_static_file(filename)
        response.mimetype = _MEDIA_TYPES.guess_file_type(filename)[0] or "application/octet-stream"
        return response


def create_app(
    home: Home, token: str, network: NetworkConfig | None = None, by_worker: bool = False
) -> Flask:
    """Create the application for `home`. `/sign-in?token=<token>` signs in its owner."""
    network = network or NetworkConfig()
    app = _App(
        __name__,
        static_folder=str(files("annotator.static")),
        static_url_path="/static",
        template_folder=str(files("annotator.templates")),
    )
    app.config.update(
        SECRET_KEY=home.secret_key,
        # A browser sends one host's cookies to all its ports, so each home needs its own name.
        SESSION_COOKIE_NAME=f"annotator-{hash_bytes(home.secret_key)[:8]}",
        SESSION_COOKIE_SECURE=network.https or bool(network.proxy),
        SESSION_COOKIE_SAMESITE="Lax",
        SESSION_REFRESH_EACH_REQUEST=False,
        PERMANENT_SESSION_LIFETIME=timedelta(days=30),
        WTF_CSRF_TIME_LIMIT=None,  # a review page may stay open all day
        TRUSTED_HOSTS=list(network.hosts),
        MAX_CONTENT_LENGTH=1 << 20,  # upload routes set a higher limit
    )
    app.extensions["annotator"] = AppState(
        home, token, JobDispatcher(home), not by_worker, SamClient(home), LoginThrottle()
    )
    if network.proxy:
        app.wsgi_app = ProxyFix(app.wsgi_app)  # type: ignore[method-assign]
    app.before_request(partial(middleware.require_https, network))
    app.jinja_env.filters.update(
        TEMPLATE_FILTERS,
        duration=format_duration,
        format_class_colour=lambda class_id: format_hex_colour(get_class_colour(class_id)),
    )
    app.jinja_env.globals["Capability"] = Capability
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    middleware.init_app(app)
    rate_limits.init_app(app)
    auth.init_app(app)
    api.init_app(app, CSRFProtect(app))
    priority.init_app(app, home)
    app.register_blueprint(project.index_blueprint)
    for view_module in _VIEW_MODULES:
        app.register_blueprint(view_module.blueprint)
    return app
