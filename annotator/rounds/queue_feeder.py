"""Keep the review queue from running empty while a round trains."""

import time
from dataclasses import replace

from annotator.projects.presets import resolve_settings
from annotator.projects.repository import get_latest_draft
from annotator.review.queue_statistics import count_unjudged_proposals
from annotator.rounds.commit import TrainedModel, insert_draft
from annotator.rounds.learner_factory import create_learner, to_example
from annotator.rounds.publishing import ProposalSource
from annotator.rounds.records import Gate
from annotator.rounds.resume import load_training_mask_ids
from annotator.rounds.round_plan import RoundPlan, build_record
from annotator.rounds.snapshot import Snapshot
from annotator.rounds.streaming import ProposalStream, select_unproposed_ids
from annotator.storage.blob_store import StoredFileError
from annotator.storage.home import Home
from annotator.storage.models import Image, Project, Round
from learner.core.registry import DEFAULT_LEARNER, MAX_DRAFT_LABELS, get_draft_settings
from learner.core.types import Learner, Progress

TARGET_QUEUE_LENGTH = 24  # over a minute of reviewing, with some choice for the ranking
_REFILL_SIZE = 8
_CHECK_INTERVAL_SECONDS = 1.0


def is_training_long(plan: RoundPlan, label_count: int) -> bool:
    """Return whether the round trains for long enough that earlier proposals are worth making."""
    draft_steps = int(str(get_draft_settings(label_count)["steps"]))
    return plan.settings.steps is None or plan.settings.steps > 2 * draft_steps


class QueueFeeder:
    """Proposes, on demand, for photos that have never had a proposal.

    It uses the model in use or, if there is none, a draft that it trains within seconds.
    """

    def __init__(self, home: Home, project: Project, snapshot: Snapshot, plan: RoundPlan) -> None:
        self._home = home
        self._project = project
        self._snapshot = snapshot
        self._plan = plan
        self._stream: ProposalStream | None = None
        self._skipped_ids = set(snapshot.held_out)
        self._next_check_time = 0.0

    def start(self, progress: Progress) -> None:
        if not (
            self._plan.feeds_queue and is_training_long(self._plan, len(self._snapshot.training))
        ):
            return
        model_round, learner = self._snapshot.in_use or self._find_valid_draft(), None
        if model_round is None:
            if not self._list_unproposed_ids():
                return
            from learner.runtime.pretrained_weights import (
                PretrainedWeightsError,  # loads safetensors
            )

            try:
                model_round, learner = self._train_draft(progress)
            except PretrainedWeightsError:  # the round's own learner may not need these
                return
        source = ProposalSource(model_round, model_round)
        self._stream = ProposalStream(self._home, self._project, source, learner)
        self._refill(lambda _stage, done, total: progress("Proposing early", done, total))

    def wrap_progress(self, progress: Progress) -> Progress:
        """Return a `Progress` that also refills the queue, in up to half of the time."""

        def report_and_refill(stage: str, done: int, total: int) -> None:
            progress(stage, done, total)
            if time.monotonic() >= self._next_check_time:
                self._refill(lambda *_step: progress(stage, done, total))  # checks for cancellation

        return report_and_refill

    def _refill(self, progress: Progress) -> None:
        start_time = time.monotonic()
        if self._stream and self._is_queue_short() and (image_ids := self._list_unproposed_ids()):
            self._skipped_ids.update(image_ids)
            try:
                self._stream.publish(image_ids, progress)
            except StoredFileError:  # the model's own file; the round is about to replace it
                self._stream = None
        duration = time.monotonic() - start_time
        self._next_check_time = time.monotonic() + max(duration, _CHECK_INTERVAL_SECONDS)

    def _is_queue_short(self) -> bool:
        threshold = TARGET_QUEUE_LENGTH - _REFILL_SIZE + 1
        with self._home.read() as session:
            return count_unjudged_proposals(session, self._project, threshold) < threshold

    def _list_unproposed_ids(self) -> list[int]:
        query = select_unproposed_ids(self._project).order_by(Image.sha256)
        with self._home.read() as session:
            image_ids = session.scalars(query.limit(_REFILL_SIZE + len(self._skipped_ids)))
            return [i for i in image_ids if i not in self._skipped_ids][:_REFILL_SIZE]

    def _find_valid_draft(self) -> Round | None:
        """Return the draft of an interrupted first round, unless its labels have changed."""
        with self._home.read() as session:
            draft = get_latest_draft(session, self._project)
        if draft is None or draft.learned_from_erased:
            return None
        trained_ids = load_training_mask_ids(self._home, draft)
        current_ids = self._snapshot.training_mask_ids
        has_enough = 2 * len(trained_ids) > min(len(current_ids), MAX_DRAFT_LABELS)
        return draft if has_enough and trained_ids <= current_ids else None

    def _train_draft(self, progress: Progress) -> tuple[Round, Learner]:
        home, project, start_time = self._home, self._project, time.monotonic()
        images = self._snapshot.training[:MAX_DRAFT_LABELS]  # in hash order, so a random sample
        # The round's own settings, where they apply, let it reuse the draft's cached features.
        is_same_learner = self._plan.learner == DEFAULT_LEARNER
        overrides = self._plan.settings.model_dump() if is_same_learner else {}
        crop = resolve_settings(project, DEFAULT_LEARNER, overrides).model_dump()["crop"]
        overrides |= {"soft_labels": False, "mirrors": 1, "start_round": None}
        overrides |= get_draft_settings(len(images), crop)
        settings = resolve_settings(project, DEFAULT_LEARNER, overrides)
        learner = create_learner(home, project, DEFAULT_LEARNER, settings)
        learner.fit(
            [to_example(home, self._snapshot, image) for image in images],
            unlabelled=[],
            seed=self._plan.seed,
            progress=lambda stage, done, total: progress(f"{stage} (draft)", done, total),
        )
        snapshot = replace(self._snapshot, training=images, validation=[], test=[])
        plan = RoundPlan(DEFAULT_LEARNER, settings, self._plan.seed)
        gate = Gate(outcome="not gated", reason="it is a draft")
        record = build_record(project, snapshot, plan, learner, gate)
        record.seconds = round(time.monotonic() - start_time, 1)
        model = TrainedModel(snapshot, record, home.files.put(learner.save()))
        with home.write(project) as session:
            return insert_draft(session, project, model), learner
