"""The OpenAPI page: Swagger UI, served from the `offapi` package to a signed-in browser."""

from importlib.resources import files

from flask import Blueprint, Response, make_response, render_template, send_file

from annotator.web.access import Role, require_role
from annotator.web.api.specification import specification
from annotator.web.middleware import CONTENT_SECURITY_POLICY

blueprint = Blueprint("api_documentation", __name__)

_ASSETS = {  # the file in `offapi`, and its media type
    "script": ("swagger_bundle.js", "text/javascript"),
    "style": ("swagger_style.css", "text/css"),
}


@blueprint.get("/api-docs")
@require_role(Role.SIGNED_IN)
def show_page() -> Response:
    response = make_response(render_template("api.html", specification=specification.spec))
    # The style sheet embeds its icons.
    response.headers["Content-Security-Policy"] = (
        f"{CONTENT_SECURITY_POLICY}; img-src 'self' data: blob:"
    )
    return response


@blueprint.get("/api-docs/<any(script, style):asset>")
@require_role(Role.SIGNED_IN)
def get_asset(asset: str) -> Response:
    filename, media_type = _ASSETS[asset]
    return send_file(str(files("offapi") / filename), media_type)
