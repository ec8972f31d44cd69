"""Run a round, or propose with a stored model, under the project's round lock."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from annotator.jobs.priority import PauseGate
from annotator.jobs.queue import ROUND_BUSY_MESSAGE, cancel_queued_jobs, preempt_automatic_jobs
from annotator.jobs.runner import track_job
from annotator.projects.modality import get_modality
from annotator.projects.presets import resolve_settings
from annotator.projects.repository import get_round_lock_name
from annotator.rounds.records import RoundSummary, find_model_round, show_round
from annotator.rounds.round_plan import RoundPlan
from annotator.rounds.snapshot import SnapshotOutdatedError, take_snapshot
from annotator.storage.garbage_collection import protect_from_gc
from annotator.storage.home import Home
from annotator.storage.locks import LockTimeoutError
from annotator.storage.models import Project
from annotator.utils.errors import BusyError
from learner.core.pause import set_pause_hook
from learner.core.registry import DEFAULT_LEARNER
from learner.core.types import Progress, ignore_progress

_PREEMPTION_TIMEOUT_SECONDS = 120
_LOCK_TIMEOUT_SECONDS = 1  # a process that asks whether the lock is held takes it for an instant


@dataclass(frozen=True)
class ProposeReport:
    round: int | None  # whose model proposed; None for a draft
    proposed: int


def run_round(
    home: Home,
    project: Project,
    learner: str = DEFAULT_LEARNER,
    settings: Mapping[str, object] | None = None,
    seed: int = 0,
    progress: Progress = ignore_progress,
) -> RoundSummary:
    """Train on the labels, score and gate the model, and propose for each unlabelled photo.

    Reviewing goes on meanwhile, and proposals join the queue as they are made. If a photo that it
    trains on is erased or set aside, training starts again. After an interruption, the same call
    finishes the round.
    """
    plan = RoundPlan(learner, resolve_settings(project, learner, settings or {}), seed)
    return run_foreground_round(home, project, plan, progress)


def run_foreground_round(
    home: Home, project: Project, plan: RoundPlan, progress: Progress
) -> RoundSummary:
    with (
        acquire_round_lock(home, project, preempt=True),
        track_job(home, project, "round", progress) as job_progress,
    ):
        round_number = execute_round(home, project, plan, job_progress)
        cancel_queued_jobs(home, project, "round")  # this round has served them
    return show_round(home, project, round_number)


def propose_masks(
    home: Home,
    project: Project,
    round_number: int | None = None,
    progress: Progress = ignore_progress,
) -> ProposeReport:
    """Propose for each unlabelled photo that a stored model has not proposed for. Nothing trains.

    The model is that of round `round_number`, or by default the one in use.
    """
    with home.read() as session:
        find_model_round(session, project, round_number)  # before any job is preempted
    with (
        acquire_round_lock(home, project, preempt=True),
        track_job(home, project, "propose", progress) as job_progress,
    ):
        with home.read() as session:
            model_round = find_model_round(session, project, round_number)
        with protect_from_gc(home):
            count = get_modality(project).propose(home, project, model_round, job_progress)
    return ProposeReport(model_round.number, count)


def execute_round(home: Home, project: Project, plan: RoundPlan, progress: Progress) -> int:
    """Run a round and return its number. The caller holds the round lock."""
    modality = get_modality(project)
    modality.check_round(plan.learner)
    while True:
        with suppress(SnapshotOutdatedError), protect_from_gc(home):
            snapshot = take_snapshot(home, project, plan.may_freeze_test_set)
            return modality.run_round(home, project, snapshot, plan, progress)
        progress("Starting again without withdrawn photos", 1, 1)


@contextmanager
def acquire_round_lock(home: Home, project: Project, preempt: bool = False) -> Iterator[None]:
    """Hold the project's round lock, and yield to reviewers meanwhile.

    With `preempt`, an automatic job that holds the lock is cancelled. Else `BusyError` is raised.
    """
    lock_name = get_round_lock_name(project)
    deadline = time.monotonic() + _PREEMPTION_TIMEOUT_SECONDS
    with ExitStack() as stack:
        while True:
            try:
                stack.enter_context(home.locks.acquire(lock_name, _LOCK_TIMEOUT_SECONDS))
                break
            except LockTimeoutError as error:
                is_preempting = preempt and preempt_automatic_jobs(home, project)
                if not is_preempting or time.monotonic() > deadline:
                    raise BusyError(lock_name, ROUND_BUSY_MESSAGE) from error
        if preempt:
            preempt_automatic_jobs(home, project)  # one that is queued
        stack.enter_context(yield_to_reviewers(home))
        yield


@contextmanager
def yield_to_reviewers(home: Home) -> Iterator[None]:
    set_pause_hook(PauseGate(home).wait)
    try:
        yield
    finally:
        set_pause_hook(None)
