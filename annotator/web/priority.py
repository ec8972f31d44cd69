"""Pause model work while a reviewer's request is served."""

from contextlib import ExitStack

from flask import Flask, g, request

from annotator.jobs.priority import PauseRequester
from annotator.storage.home import Home

_INTERACTIVE_BLUEPRINTS = frozenset({"review", "mask_editing"})


def init_app(app: Flask, home: Home) -> None:
    """Call this after authentication is set up, so that only a signed-in user causes a pause."""
    requester = PauseRequester(home)

    @app.before_request
    def begin_pause() -> None:
        if request.blueprint in _INTERACTIVE_BLUEPRINTS:
            g.pause = ExitStack()
            g.pause.enter_context(requester.pause_model_work())

    @app.teardown_request
    def end_pause(_error: BaseException | None) -> None:
        if "pause" in g:
            g.pop("pause").close()
