"""Request rate limits, per account and per anonymous address."""

import threading
import time

from flask import Flask, abort, request
from flask_login import current_user
from limits import parse
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter

from annotator.web.context import get_current_user

SIGNED_IN_LIMIT = parse("20000 per minute")
ANONYMOUS_LIMIT = parse("600 per minute")


def init_app(app: Flask) -> None:
    limiter = FixedWindowRateLimiter(MemoryStorage())
    lock = threading.Lock()  # MemoryStorage starts its expiry timer without one

    @app.before_request
    def check_rate_limit() -> None:
        if current_user.is_authenticated:
            limit, client_key = SIGNED_IN_LIMIT, f"user:{get_current_user().id}"
        else:
            limit, client_key = ANONYMOUS_LIMIT, f"address:{request.remote_addr}"
        with lock:
            if limiter.hit(limit, client_key):
                return
            reset_time = limiter.get_window_stats(limit, client_key).reset_time
            if reset_time > time.time() + limit.get_expiry():  # the system clock has stepped back
                limiter.clear(limit, client_key)
                return
        abort(429, "Too many requests. Wait a minute.")
