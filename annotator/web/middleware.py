"""Security headers, and the mapping from errors to HTTP responses."""

import logging
from contextlib import suppress
from functools import partial
from http import HTTPStatus

from flask import Flask, Response, abort, render_template, request
from flask.typing import ResponseReturnValue
from flask_login import current_user
from pydantic import ValidationError
from sqlalchemy.exc import DatabaseError, DataError
from werkzeug.exceptions import HTTPException

from annotator.storage.database_errors import format_failure
from annotator.utils.errors import (
    BusyError,
    ConflictError,
    LimitExceededError,
    NotFoundError,
    PermissionDeniedError,
    UserError,
)
from annotator.web.context import NetworkConfig

logger = logging.getLogger(__name__)

CONTENT_SECURITY_POLICY = (
    "default-src 'self'; object-src 'none'; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'"
)
_PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Forwarded-Proto", "X-Real-IP")
# Flask chooses the most specific class.
_STATUS_BY_ERROR = {
    NotFoundError: HTTPStatus.NOT_FOUND,
    ConflictError: HTTPStatus.CONFLICT,
    LimitExceededError: HTTPStatus.CONTENT_TOO_LARGE,
    PermissionDeniedError: HTTPStatus.FORBIDDEN,
    UserError: HTTPStatus.UNPROCESSABLE_CONTENT,
}


def init_app(app: Flask) -> None:
    app.after_request(_add_headers)
    for error_class, status in _STATUS_BY_ERROR.items():
        app.register_error_handler(error_class, partial(_handle_user_error, status))
    app.register_error_handler(ValidationError, _handle_malformed_request)
    app.register_error_handler(DataError, _handle_malformed_request)  # such as NUL on PostgreSQL
    app.register_error_handler(DatabaseError, _handle_storage_error)
    app.register_error_handler(OSError, _handle_storage_error)
    app.register_error_handler(
        HTTPException, lambda error: _render_error(error.description, error.code)
    )


def require_https(network: NetworkConfig) -> None:
    """Reject requests through an unconfigured proxy, or through a proxy without HTTPS."""
    if network.proxy and not request.is_secure:
        abort(403, f"Use {network.proxy}. The proxy must send X-Forwarded-Proto: https.")
    if not network.proxy and any(name in request.headers for name in _PROXY_HEADERS):
        abort(403, "To serve behind a proxy, start with --public-url.")


def _add_headers(response: Response) -> Response:
    # SVG plots, and a browser's built-in image viewer, use inline styles.
    is_image = (response.mimetype or "").startswith("image/")
    policy = CONTENT_SECURITY_POLICY + ("; style-src 'unsafe-inline'" if is_image else "")
    response.headers.setdefault("Content-Security-Policy", policy)
    response.headers["X-Content-Type-Options"] = "nosniff"
    response.headers["Cross-Origin-Resource-Policy"] = "same-origin"  # also excludes other ports
    response.headers["Referrer-Policy"] = "same-origin"
    if request.endpoint != "static":
        response.headers["Cache-Control"] = "no-store"  # patients' photos stay off the disk
    return response


def _handle_user_error(status: HTTPStatus, error: UserError) -> ResponseReturnValue:
    return _render_error(str(error), status, is_permanent=not isinstance(error, BusyError))


def _handle_malformed_request(_error: ValidationError | DataError) -> ResponseReturnValue:
    status = HTTPStatus.UNPROCESSABLE_CONTENT
    return _render_error("The request is malformed.", status, is_permanent=True)


def _handle_storage_error(error: DatabaseError | OSError) -> ResponseReturnValue:
    """Respond with 503 to an error such as a full disk. The review page then retries."""
    message = format_failure(error, include_path=False)
    logger.error(message)
    if request.accept_mimetypes.best == "text/html":
        with suppress(DatabaseError):  # the error page needs the signed-in user's row
            return _render_error(message, HTTPStatus.SERVICE_UNAVAILABLE)
    return {"error": message}, HTTPStatus.SERVICE_UNAVAILABLE


def _render_error(message: str, status: int, is_permanent: bool = False) -> ResponseReturnValue:
    """Return the error page or JSON. `is_permanent` tells a script not to retry the request."""
    if "/api/" in request.path or request.url_rule is None or not current_user.is_authenticated:
        return {"error": message, "is_permanent": is_permanent}, status
    return render_template("error.html", message=message), status
