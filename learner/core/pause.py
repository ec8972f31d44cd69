"""Cooperative pausing, so that a process can yield its cores to more urgent work."""

from collections.abc import Callable

_pause_hook: Callable[[], None] | None = None


def set_pause_hook(hook: Callable[[], None] | None) -> None:
    """Install `hook` for the whole process, or remove the current one with None.

    Every compute thread calls `hook` between layers and between stages, so it must be thread-safe
    and return within microseconds unless it pauses. An exception that it raises propagates from
    the `fit`, `predict` or `precompute` that is running.
    """
    global _pause_hook
    _pause_hook = hook


def call_pause_hook() -> None:
    if hook := _pause_hook:
        hook()
