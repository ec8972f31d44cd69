"""Estimate and format a stage's remaining time, from its rate so far."""

import time


class EtaEstimator:
    def __init__(self) -> None:
        self._stage = ""
        self._start_time = 0.0
        self._start_count = 0

    def estimate_seconds_left(self, stage: str, done: int, total: int) -> float | None:
        """Return None until three items are timed. A stage's first item counts as warm-up."""
        if stage != self._stage or done <= self._start_count:
            self._stage = stage
            self._start_time = time.monotonic()
            self._start_count = done
        if done < self._start_count + 3:
            return None
        return (time.monotonic() - self._start_time) / (done - self._start_count) * (total - done)


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def format_progress(stage: str, done: int, total: int, seconds_left: float | None) -> str:
    eta = f", {format_duration(seconds_left)} left" if seconds_left else ""
    return f"{stage}: {done} of {total}{eta}"
