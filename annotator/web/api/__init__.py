"""The HTTP API for scripts. It accepts only tokens, and the pages accept only cookies."""

from flask import Flask
from flask_wtf import CSRFProtect

from annotator.web.api import documentation, photos, projects


def init_app(app: Flask, csrf: CSRFProtect) -> None:
    for blueprint in (projects.index_blueprint, projects.blueprint, photos.blueprint):
        csrf.exempt(blueprint)  # a browser never adds a token to a cross-site request
        app.register_blueprint(blueprint)
    app.register_blueprint(documentation.blueprint)
