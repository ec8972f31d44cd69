"""Alternate or overlap rounds and the simulated reviewer's work, on a simulated clock.

The reviewer's actions take their configured time, and model work takes its measured time.
"""

import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator

from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score
from sqlalchemy import exists, select
from sqlalchemy.orm import joinedload

from annotator.analysis.simulation.results import RoundResult
from annotator.analysis.simulation.review_session import ReviewSession
from annotator.imaging.masks import load_mask
from annotator.jobs.queue import cancel_model_jobs
from annotator.jobs.records import Job, JobStatus
from annotator.projects.presets import resolve_settings
from annotator.review.manual_annotation import enqueue_seed_images
from annotator.review.project_status import is_round_due
from annotator.review.queue import get_next_proposals, release_proposals
from annotator.review.queue_statistics import get_latest_proposal_id
from annotator.rounds.pipeline import run_foreground_round
from annotator.rounds.records import list_rounds
from annotator.rounds.round_plan import RoundPlan
from annotator.rounds.scheduler import set_automatic_rounds
from annotator.rounds.worker import ModelWorker
from annotator.storage.models import Project, Proposal, ProposalState, Round
from annotator.utils.errors import UserError
from annotator.utils.formatting import format_count
from learner.core.types import Progress
from learner.metrics.segmentation import compute_mask_dice

_GOAL_REACHED = "the share asked for is labelled"
_NO_PROGRESS = "a whole pass gained no label"


class SimulationLoop(ABC):
    def __init__(self, session: ReviewSession, progress: Progress) -> None:
        self.session = session
        self.progress = progress
        self.working_seconds = 0.0
        self.waiting_seconds = 0.0
        # By round number: each proposal's true Dice, and its estimate when published.
        self._estimates: dict[int, list[tuple[float, float]]] = defaultdict(list)
        self._last_proposal_id = 0

    @abstractmethod
    def run(self) -> str:
        """Review until the simulation ends, and return why it did."""

    def summarize_rounds(self) -> list[RoundResult]:
        results = []
        for summary in list_rounds(self.session.home, self.session.project):
            estimates = self._estimates[summary.number]
            dice_scores = [dice for dice, _ in estimates]
            outcomes = [dice >= self.session.config.accept_at for dice in dice_scores]
            probabilities = [probability for _, probability in estimates]
            auc = roc_auc_score(outcomes, probabilities) if len(set(outcomes)) == 2 else None
            results.append(
                RoundResult(
                    number=summary.number,
                    labels=summary.labels,
                    proposed=len(outcomes),
                    good=sum(outcomes),
                    auc=auc,
                    rank_correlation=spearmanr(dice_scores, probabilities)[0]
                    if min(len(set(dice_scores)), len(set(probabilities))) > 1
                    else None,
                )
            )
        return results

    def _score_new_proposals(self) -> None:
        """Call this before the reviewer acts, as verdicts update the estimates."""
        query = (
            select(Proposal, Round.number)
            .join(Proposal.round)
            .where(Proposal.id > self._last_proposal_id)
            .options(joinedload(Proposal.image), joinedload(Proposal.mask))
            .order_by(Proposal.id)
        )
        with self.session.home.read() as database:
            rows = database.execute(query).all()
        for proposal, round_number in rows:
            self._last_proposal_id = proposal.id
            if round_number and proposal.acceptance_probability is not None:
                mask = load_mask(self.session.home, proposal.mask.sha256)
                dice = compute_mask_dice(mask, self.session.load_true_mask(proposal))
                self._estimates[round_number].append((dice, proposal.acceptance_probability))

    def _enqueue_seed_images(self) -> None:
        session = self.session
        enqueue_seed_images(
            session.home, session.project, session.config.seed, reserve_test_set=False
        )

    def _describe_round_limit(self) -> str:
        return f"it ran its {format_count(self.session.config.rounds, 'round')}"


class AlternatingLoop(SimulationLoop):
    """The reviewer starts a round when one is due, and waits for it to end."""

    def run(self) -> str:
        session, round_count = self.session, 0
        while not session.is_finished:
            previous_count = session.labelled_count
            if previous_count and round_count == session.config.rounds:
                return self._describe_round_limit()
            if previous_count:
                round_count += 1
                self._run_round(round_count)
            else:
                self._enqueue_seed_images()
            for proposal in self._generate_proposals(previous_count):
                self.working_seconds += sum(session.review(proposal))
                self.progress("Reviewing", session.labelled_count, session.photo_count)
                if session.is_finished:
                    break
            if session.labelled_count == previous_count:
                return _NO_PROGRESS
        return _GOAL_REACHED

    def _run_round(self, number: int) -> None:
        session, config = self.session, self.session.config
        plan = RoundPlan(
            config.learner,
            resolve_settings(session.project, config.learner, config.settings),
            config.seed,
            may_freeze_test_set=False,
            repeat_rejected=config.policy == "deepskin",
            feeds_queue=False,
        )
        start_time = time.monotonic()
        run_foreground_round(
            session.home,
            session.project,
            plan,
            lambda stage, *steps: self.progress(f"Round {number}: {stage.lower()}", *steps),
        )
        self.waiting_seconds += time.monotonic() - start_time
        self._score_new_proposals()

    def _generate_proposals(self, previous_count: int) -> Iterator[Proposal]:
        session = self.session
        home, project = session.home, session.project
        if session.config.policy == "deepskin":
            proposals, _ = get_next_proposals(home, project, session.user_id, session.photo_count)
            release_proposals(home, project, session.user_id)
            yield from sorted(proposals, key=lambda proposal: proposal.image.name)
            return
        while not (session.labelled_count > previous_count and is_round_due(home, project)):
            if (proposal := session.get_next_proposal()) is None:
                return
            yield proposal


class ConcurrentLoop(SimulationLoop):
    """The server's own worker runs automatic rounds, and the reviewer acts between its steps.

    The real time of the reviewer's gestures counts as the worker's, as they share its cores.
    """

    def __init__(self, session: ReviewSession, progress: Progress) -> None:
        super().__init__(session, progress)
        self._steps = self._generate_steps()
        self._is_waiting = False
        self._last_visible_id = 0  # of the proposals that existed at the reviewer's time
        self._worker_time = 0.0  # on the simulated clock
        self._clock_offset = 0.0  # during a task: the simulated time minus the real time
        self._error: Exception | None = None

    @property
    def _reviewer_time(self) -> float:
        """The simulated time at which the reviewer's current action ends."""
        return self.working_seconds + self.waiting_seconds

    def run(self) -> str:
        session, config = self.session, self.session.config
        set_automatic_rounds(session.home, session.project, enabled=True)
        if not session.labelled_count:
            self._enqueue_seed_images()
        first_round = {
            "learner": config.learner,
            "settings": dict(config.settings),
            "seed": config.seed,
        }
        worker = ModelWorker(session.home, on_finish=self._check_job, first_round=first_round)
        self._reveal_proposals()
        while not session.is_finished:
            self._clock_offset = self._worker_time - time.monotonic()
            was_busy = worker.run_next_task(self._advance_reviewer_during_job)
            if self._error:
                raise self._error
            if was_busy:
                self._advance_reviewer()
            elif self._is_waiting:
                return self._describe_round_limit() if self._is_at_round_limit() else _NO_PROGRESS
            else:
                self._worker_time = self._reviewer_time
                self._reveal_proposals()
                self._take_step()
        return _GOAL_REACHED

    def _generate_steps(self) -> Iterator[float | None]:
        """Yield the duration of each next action, or None while the queue is empty."""
        session = self.session
        while True:
            can_review = not session.is_finished and self._has_visible_proposal()
            if can_review and (proposal := session.get_next_proposal()):
                yield from session.review(proposal)
                self.progress("Reviewing", session.labelled_count, session.photo_count)
            else:
                yield None

    def _has_visible_proposal(self) -> bool:
        is_open = exists().where(
            Proposal.state == ProposalState.OPEN, Proposal.id <= self._last_visible_id
        )
        with self.session.home.read() as database:
            return bool(database.scalar(select(is_open)))

    def _reveal_proposals(self) -> None:
        self._last_visible_id = get_latest_proposal_id(self.session.home) or 0

    def _take_step(self) -> None:
        duration = next(self._steps)
        self._is_waiting = duration is None
        self.working_seconds += duration or 0

    def _advance_reviewer(self) -> None:
        """Let the reviewer act up to the worker's time."""
        self._worker_time = time.monotonic() + self._clock_offset
        self._score_new_proposals()
        while self._reviewer_time <= self._worker_time and not self._is_waiting:
            self._take_step()
        self._reveal_proposals()  # only now, as they may have been published at this very moment
        if self._is_waiting and not self.session.is_finished:
            self.waiting_seconds += self._worker_time - self._reviewer_time
            self._take_step()

    def _advance_reviewer_during_job(self, _stage: str, _done: int, _total: int) -> None:
        if not self._error:
            try:
                self._advance_reviewer()
            except Exception as error:  # the job's runner would take it for the job's own
                self._error = error
        if self._error or self.session.is_finished:
            cancel_model_jobs(self.session.home, self.session.project)

    def _is_at_round_limit(self) -> bool:
        session = self.session
        return len(list_rounds(session.home, session.project)) >= session.config.rounds

    def _check_job(self, project: Project, job: Job) -> None:
        if job.status == JobStatus.FAILED:
            raise UserError(job.message)
        if self._is_at_round_limit():
            set_automatic_rounds(self.session.home, project, enabled=False)
