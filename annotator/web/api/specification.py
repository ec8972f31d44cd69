"""Validate the API's requests, and build its OpenAPI document."""

from importlib.metadata import version
from typing import Any

import flask
from pydantic import ValidationError
from spectree import SpecTree
from spectree.plugins.base import Context
from spectree.plugins.flask_plugin import FlaskPlugin

from annotator.utils.errors import InvalidValueError
from annotator.web.api.schemas import Error

_DESCRIPTION = """\
Create a token with `annotator token create NAME --user USER`, and send it in the header
`Authorization: Bearer TOKEN`. It has that user's rights. A reviewer's token can list projects and
read their status; the other operations need an owner's.
"""


class _Plugin(FlaskPlugin):
    def request_validation(
        self, request: Any, _query: Any, json: Any, form: Any, _headers: Any, _cookies: Any
    ) -> None:
        """Parse JSON whatever its media type. The base class treats a malformed body as `{}`."""
        try:
            body = json and json.model_validate_json(request.get_data() or b"{}")
            fields = form and form.model_validate(self.fill_form(request))
        except ValidationError as error:
            first_error = error.errors()[0]
            parameter = ".".join(map(str, first_error["loc"])) or "body"
            raise InvalidValueError(parameter, f"{parameter}: {first_error['msg']}.") from error
        request.context = Context(None, body, fields, None, None)

    def validate_response(self, resp: Any, *arguments: Any, **options: Any) -> Any:
        """Stream a file, which the base class would read into memory."""
        if isinstance(resp, flask.Response):
            return resp, None
        return super().validate_response(resp, *arguments, **options)


specification = SpecTree(
    backend=_Plugin,
    mode="strict",  # omit the pages' routes
    title="annotator HTTP API",
    version=version("annotator"),
    description=_DESCRIPTION,
    validation_error_model=Error,
    naming_strategy=lambda model: model.__name__,
    nested_naming_strategy=lambda _parent, child: child,
    security_schemes=[{"name": "token", "data": {"type": "http", "scheme": "bearer"}}],
    security={"token": []},
)
