"""A round on photos: train, validate, gate, test, record and propose."""

import time
from functools import partial

from annotator.projects.class_mapping import get_model_mapping
from annotator.projects.repository import get_latest_round, get_round_in_use
from annotator.review.ranking import rank_whole_queue
from annotator.rounds.commit import TrainedModel, insert_round
from annotator.rounds.distributed import propose_distributed, train_distributed
from annotator.rounds.evaluation import compare_with_labels, run_gate, score_comparisons
from annotator.rounds.learner_factory import create_learner
from annotator.rounds.publishing import ProposalSource
from annotator.rounds.queue_feeder import QueueFeeder
from annotator.rounds.records import Gate, RoundRecord, has_failed_gate
from annotator.rounds.resume import TrainingAttempt, begin_or_resume, has_current_labels
from annotator.rounds.round_plan import RoundPlan, build_record
from annotator.rounds.scheduler import should_stop_proposing
from annotator.rounds.snapshot import Snapshot, SnapshotOutdatedError, watch_for_withdrawals
from annotator.rounds.streaming import ProposalStream, select_unproposed_ids
from annotator.rounds.warm_start import resolve_start_round
from annotator.storage.home import Home
from annotator.storage.models import Image, Project, Round, Split
from annotator.utils.formatting import format_count
from learner.core.types import SINGLE_PROCESS, Learner, ProcessGroup, Progress


def run_photo_round(
    home: Home, project: Project, snapshot: Snapshot, plan: RoundPlan, progress: Progress
) -> int:
    """Return the round's number. An interrupted round with the same plan is finished instead."""
    plan = resolve_start_round(home, project, snapshot, plan)
    learner = create_learner(home, project, plan.learner, plan.settings)
    round_ = _find_resumable_round(home, project, snapshot, plan, learner)
    is_trained = round_ is None
    if round_ is None:
        round_ = _train_and_record(home, project, snapshot, plan, learner, progress)
    with home.read() as session:
        source = ProposalSource(round_, get_round_in_use(session, project) or round_)
    is_proposer = is_trained and source.model_round.id == round_.id
    stream = ProposalStream(
        home, project, source, learner if is_proposer else None, plan.repeat_rejected
    )
    stream.should_stop = lambda: (
        _has_learned_from_erased(home, round_)
        or (plan.is_automatic and should_stop_proposing(home, project))
    )
    _publish_all(stream, plan.process_group, progress)
    if _has_learned_from_erased(home, round_):
        raise SnapshotOutdatedError
    return round_.require_number()


def _has_learned_from_erased(home: Home, round_: Round) -> bool:
    with home.read() as session:
        return session.get_one(Round, round_.id).learned_from_erased


def propose_for_photos(home: Home, project: Project, model_round: Round, progress: Progress) -> int:
    """Propose for every photo that the model of `model_round` has not proposed for."""
    stream = ProposalStream(home, project, _find_source(home, project, model_round))
    return _publish_all(stream, SINGLE_PROCESS, progress)


def propose_for_new_photos(
    home: Home, project: Project, model_round: Round, progress: Progress
) -> int:
    """Finish an interrupted round. Otherwise, propose only for photos that never had a proposal."""
    source = _find_source(home, project, model_round)
    stream = ProposalStream(home, project, source)
    stream.should_stop = partial(should_stop_proposing, home, project)
    if not source.round.is_complete:
        return _publish_all(stream, SINGLE_PROCESS, progress)
    with home.read() as session:
        image_ids = session.scalars(select_unproposed_ids(project).order_by(Image.sha256)).all()
    published_count = stream.publish(image_ids, progress)
    rank_whole_queue(home, project)
    if stream.read_error:
        raise stream.read_error
    return published_count


def _find_source(home: Home, project: Project, model_round: Round) -> ProposalSource:
    """If an interrupted round failed the gate, the model in use finishes its proposals."""
    get_model_mapping(project, model_round)  # refuses a retired model
    with home.read() as session:
        latest, in_use = get_latest_round(session, project), get_round_in_use(session, project)
    is_in_use = in_use is not None and in_use.id == model_round.id
    if is_in_use and latest and not latest.is_complete and has_failed_gate(latest):
        return ProposalSource(latest, model_round)
    return ProposalSource(model_round, model_round)


def _find_resumable_round(
    home: Home, project: Project, snapshot: Snapshot, plan: RoundPlan, learner: Learner
) -> Round | None:
    with home.read() as session:
        latest = get_latest_round(session, project)
    if latest is None or latest.is_complete or snapshot.held_out:
        return None
    record = RoundRecord(**latest.record)
    has_same_plan = (record.automatic, record.learner, record.seed, record.settings) == (
        plan.is_automatic,
        plan.learner,
        plan.seed,
        learner.settings.model_dump(mode="json"),
    )
    if (record.test.photos if record.test else 0) != len(snapshot.test):
        return None
    is_intact = not home.files.find_fault(latest.model_sha256)
    is_resumable = has_same_plan and is_intact and has_current_labels(home, latest, snapshot)
    return latest if is_resumable else None


def _publish_all(stream: ProposalStream, process_group: ProcessGroup, progress: Progress) -> int:
    home, start_time = stream.home, time.monotonic()
    published_count = propose_distributed(stream, process_group, progress)
    rank_whole_queue(home, stream.project)
    with home.write(stream.project) as session:
        round_ = session.get_one(Round, stream.source.round.id)
        if not round_.is_complete:
            seconds = round_.record["seconds"] + time.monotonic() - start_time
            round_.record = round_.record | {"seconds": round(seconds, 1)}
            round_.is_complete = not (stream.has_stopped or stream.read_error)
    if stream.read_error:
        raise stream.read_error
    return published_count


def _train_and_record(
    home: Home,
    project: Project,
    snapshot: Snapshot,
    plan: RoundPlan,
    learner: Learner,
    progress: Progress,
) -> Round:
    start_time = time.monotonic()
    attempt = begin_or_resume(home, project, snapshot, learner, plan.learner, plan.seed)
    if plan.start_round:
        attempt.spec.initial_model_sha256 = plan.start_round.model_sha256
    feeder = QueueFeeder(home, project, snapshot, plan)
    with watch_for_withdrawals(
        home, project, attempt.snapshot, learner.learns_from_unlabelled, progress
    ) as checked_progress:
        feeder.start(checked_progress)
        # A process group cannot abort between collectives, so there only the commit checks.
        is_distributed = plan.process_group.world_size > 1
        feeding_progress = feeder.wrap_progress(progress if is_distributed else checked_progress)
        train_distributed(
            home, plan.process_group, plan.learner, learner, attempt, feeding_progress
        )
        model = _evaluate(home, project, attempt, plan, learner, feeding_progress)
    model.record.seconds = round(time.monotonic() - start_time, 1)
    if new_label_count := len(snapshot.training) - len(attempt.snapshot.training):
        model.record.notes.append(
            f"{format_count(new_label_count, 'label')} given since then will count next round."
        )
    model.record.notes += _build_notes(attempt.snapshot, model.record.gate)
    if warning := getattr(learner.device, "warning", None):  # a page does not show the log
        model.record.notes.append(warning)
    with home.write(project) as session:
        round_ = insert_round(session, project, model)
    attempt.delete_checkpoint()
    return round_


def _evaluate(
    home: Home,
    project: Project,
    attempt: TrainingAttempt,
    plan: RoundPlan,
    learner: Learner,
    progress: Progress,
) -> TrainedModel:
    """Validate, gate, test and store the trained `learner`."""
    snapshot = attempt.snapshot
    validation = compare_with_labels(
        home, learner, snapshot.validation, project, "Validating", progress
    )
    if snapshot.in_use and (fault := home.files.find_fault(snapshot.in_use.model_sha256)):
        reason = f"the model of round {snapshot.in_use.number} {fault} in the store"
        gate = Gate(outcome="not gated", reason=reason)
    else:
        gate = run_gate(home, snapshot, validation, project, progress)
    test = compare_with_labels(home, learner, snapshot.test, project, "Testing", progress)

    record = build_record(project, snapshot, plan, learner, gate)
    if plan.process_group.world_size > 1:
        record.device += f", {plan.process_group.world_size} processes"
    record.validation = score_comparisons(validation, snapshot.validation, snapshot)
    record.test = score_comparisons(test, snapshot.test, snapshot)
    if attempt.resumed:
        record.notes.append("Training resumed from its checkpoint.")
    test_counts = {
        image.id: comparison.counts.tolist()
        for image, comparison in zip(snapshot.test, test, strict=True)
    }
    model_sha256 = home.files.put(learner.save())
    return TrainedModel(
        snapshot,
        record,
        model_sha256,
        learner.learns_from_unlabelled,
        test_counts,
        plan.start_round,
    )


def _build_notes(snapshot: Snapshot, gate: Gate) -> list[str]:
    notes = []
    new_splits = set(snapshot.held_out.values())
    if Split.TEST in new_splits:
        notes.append(f"{len(snapshot.test)} drawn masks were frozen as the test set.")
    if Split.VALIDATION in new_splits:
        notes.append(f"{len(snapshot.validation)} drawn masks are now held back for validation.")
    if partial_count := len(snapshot.partial_targets.class_sets):
        notes.append(f"{partial_count} of the {len(snapshot.training)} labels were partial.")
    if unseen_classes := snapshot.partial_targets.unseen_classes:
        notes.append(
            f"No label has {', '.join(unseen_classes)} yet, so this model cannot find them. "
            "Mark them on a few photos in review, then run another round."
        )
    if partial_count := sum(image.label is None for image in snapshot.test):
        notes.append(
            f"{partial_count} of the {len(snapshot.test)} test masks are partial, and score only "
            "the classes that they were drawn for."
        )
    if snapshot.unscored_test_count:
        masks = format_count(snapshot.unscored_test_count, "test mask")
        notes.append(
            f"This automatic round was not scored on {masks}, because scoring freezes them. "
            "Start a round yourself once they are final."
        )
    elif not snapshot.test:
        notes.append("There is no test score. Make a test set on the project page, or import one.")
    if snapshot.in_use and gate.outcome == "failed":
        notes.append(
            f"The new model is worse, so round {snapshot.in_use.number}'s stays in use and made "
            "these proposals. Look through the latest labels in the gallery for wrong ones, "
            "or try another learner or more steps."
        )
    return notes
