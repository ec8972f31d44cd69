"""The errors that are shown to users. Callers and tests use their fields, never their text."""

from pathlib import PurePath

from learner.core.errors import InvalidValueError, UserError

__all__ = [
    "BusyError",
    "ConflictError",
    "FileFormatError",
    "InvalidValueError",
    "LimitExceededError",
    "NotFoundError",
    "PermissionDeniedError",
    "UserError",
    "VerdictRefusedError",
]


class FileFormatError(UserError):
    """The content of a file cannot be used.

    `reason` is a clause, such as "it is empty". `path` is None where only the caller knows it.
    """

    def __init__(self, reason: str, path: PurePath | str | None = None) -> None:
        super().__init__(reason if path is None else f"{path}: {reason}")
        self.reason, self.path = reason, path


class LimitExceededError(UserError):
    """The input has more of `quantity`, such as "pixels", than `limit`."""

    def __init__(self, quantity: str, limit: int, message: str) -> None:
        super().__init__(message)
        self.quantity, self.limit = quantity, limit


class NotFoundError(UserError):
    """There is no `resource`, such as "project", with the name or number `key`."""

    def __init__(self, resource: str, key: object, message: str) -> None:
        super().__init__(message)
        self.resource, self.key = resource, key


class ConflictError(UserError):
    """The current state of `resource`, such as "project", does not allow the operation."""

    def __init__(self, resource: str, message: str) -> None:
        super().__init__(message)
        self.resource = resource


class BusyError(ConflictError):
    """Another process holds the lock named `resource`. The operation can be retried."""


class PermissionDeniedError(UserError):
    """The user named `actor` may not perform the operation."""

    def __init__(self, actor: str, message: str) -> None:
        super().__init__(message)
        self.actor = actor


class VerdictRefusedError(UserError):
    """The photo `image_name` takes no verdict: it is set aside, or its mask is final."""

    def __init__(self, image_name: str, reason: str) -> None:
        super().__init__(f"{image_name}: {reason}")
        self.image_name, self.reason = image_name, reason
