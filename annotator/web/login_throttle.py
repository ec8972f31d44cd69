"""Rate-limit password attempts."""

import threading

from limits import parse
from limits.storage import MemoryStorage
from limits.strategies import MovingWindowRateLimiter

from annotator.projects.users import normalize_name
from annotator.storage.blob_store import hash_bytes

# The limit per name and address is the lowest, so that one client cannot lock an account out.
_LIMIT_PER_NAME_AND_ADDRESS = parse("5 per 15 minutes")
_LIMIT_PER_NAME = parse("20 per 15 minutes")
_LIMIT_PER_ADDRESS = parse("100 per 15 minutes")


def _hash_name(name: str) -> str:
    return hash_bytes(normalize_name(name).encode())


class LoginThrottle:
    def __init__(self) -> None:
        self._limiter = MovingWindowRateLimiter(MemoryStorage())
        self._lock = threading.Lock()

    def record_attempt(self, name: str, address: str) -> bool:
        """Count an attempt before its password is checked. Return False if over a limit."""
        name_hash = _hash_name(name)
        with self._lock:
            return (
                self._limiter.hit(_LIMIT_PER_ADDRESS, address)
                and self._limiter.hit(_LIMIT_PER_NAME_AND_ADDRESS, name_hash, address)
                and self._limiter.hit(_LIMIT_PER_NAME, name_hash)
            )

    def reset_attempts(self, name: str, address: str) -> None:
        name_hash = _hash_name(name)
        self._limiter.clear(_LIMIT_PER_NAME_AND_ADDRESS, name_hash, address)
        self._limiter.clear(_LIMIT_PER_NAME, name_hash)
