"""Decide which job a project needs although nobody asked: a round, or proposals for new photos."""

from datetime import UTC, datetime

from sqlalchemy import exists, func, select
from sqlalchemy.orm import Session

from annotator.jobs.records import Job, JobStatus, JobTrigger, list_jobs
from annotator.projects.class_mapping import is_model_retired
from annotator.projects.modality import Capability, get_modality, require_capability
from annotator.projects.repository import (
    get_latest_draft,
    get_latest_round,
    get_round_in_use,
    select_rounds,
)
from annotator.review.manual_annotation import SEED_IMAGE_COUNT
from annotator.review.queue_statistics import count_labels, count_unjudged_proposals
from annotator.rounds.dependencies import has_train_extra
from annotator.rounds.records import RoundRecord, has_failed_gate
from annotator.rounds.streaming import select_unlabelled_ids, select_unproposed_ids
from annotator.storage.home import Home
from annotator.storage.models import Image, Label, Project, Proposal, ProposalState, Round

# A round must start while the queue can still feed a reviewer for as long as training takes.
LOW_QUEUE_LENGTH = 64
MIN_LABEL_GROWTH = 1.1  # since the last round, for a round that only retries rejected photos
LABELS_AFTER_CANCELLATION = 20  # new labels, before a cancelled or failed round is tried again


def set_automatic_rounds(home: Home, project: Project, enabled: bool) -> None:
    """Choose whether a running server starts a round of `project` whenever one is due."""
    if enabled:
        require_capability(project, Capability.AUTOMATIC_JOBS)
    with home.write(project) as session:
        session.get_one(Project, project.id).automatic_rounds = enabled


def is_model_pinned(session: Session, project: Project) -> bool:
    """Return whether `round use` chose another model than the latest that passed the gate."""
    in_use = get_round_in_use(session, project)
    return in_use is not find_default_round(session, project)


def find_default_round(session: Session, project: Project) -> Round | None:
    """Return the latest round that passed the gate, and whose model is not retired."""
    rounds = session.scalars(select_rounds(project).order_by(Round.number.desc()))
    return next(
        (r for r in rounds if not (has_failed_gate(r) or is_model_retired(project, r))), None
    )


def should_stop_proposing(home: Home, project: Project) -> bool:
    """Return whether an automatic job should stop, because a better model can be trained now."""
    with home.read() as session:
        return _may_train(home, session, project) and count_labels(session, project).has_doubled


def choose_automatic_job(home: Home, project: Project, first_round: dict) -> Job | None:
    """Return the job to queue for `project`, if any. The caller checks that none is active.

    `first_round` holds the parameters of a project's first round. Later ones repeat the last.
    """
    if not get_modality(project).supports(Capability.AUTOMATIC_JOBS):
        return None
    stop_time = _get_last_stop_time(home, project, "round", "propose")
    with home.read() as session:
        may_train = _may_train(home, session, project)
        may_propose = stop_time is None or _has_images_since(session, project, stop_time)
        # Proposing comes first unless its model is outdated, because a round feeds the queue too.
        is_model_outdated = may_train and (
            get_latest_round(session, project) is None or count_labels(session, project).has_doubled
        )
        if may_propose and not is_model_outdated and _needs_proposals(session, project):
            return _build_job(project, "propose", {})
        if may_train and _is_round_due(session, project):
            return _build_job(
                project, "round", get_next_round_parameters(session, project, first_round)
            )
    return None


def _build_job(project: Project, kind: str, parameters: dict) -> Job:
    return Job(
        kind=kind, project_key=project.key, parameters=parameters, trigger=JobTrigger.AUTOMATIC
    )


def get_next_round_parameters(session: Session, project: Project, first_round: dict) -> dict:
    if (latest := get_latest_round(session, project)) is None:
        return first_round
    return RoundRecord(**latest.record).model_dump(include={"learner", "settings", "seed"})


def _get_last_stop_time(home: Home, project: Project, *kinds: str) -> datetime | None:
    """Return when the last job of `kinds` was cancelled or failed, as it must not just restart."""
    job = next((job for job in reversed(list_jobs(home, project)) if job.kind in kinds), None)
    if job is None or job.is_active or job.status in (JobStatus.SUCCEEDED, JobStatus.PREEMPTED):
        return None
    if job.status == JobStatus.INTERRUPTED and job.trigger == JobTrigger.FOREGROUND:
        return None
    return datetime.fromtimestamp(job.updated_at, UTC).replace(tzinfo=None)


def _count_labels_since(session: Session, project: Project, time: datetime) -> int:
    query = select(func.count()).select_from(Image).join(Image.label)
    query = query.where(Image.project_id == project.id, Label.created_at > time)
    return session.execute(query).scalar_one()


def _has_images_since(session: Session, project: Project, time: datetime) -> bool:
    is_new = exists().where(Image.project_id == project.id, Image.created_at > time)
    return bool(session.scalar(select(is_new)))


def _may_train(home: Home, session: Session, project: Project) -> bool:
    is_enabled = session.get_one(Project, project.id).automatic_rounds
    if not (is_enabled and has_train_extra()) or is_model_pinned(session, project):
        return False
    stop_time = _get_last_stop_time(home, project, "round")
    return not stop_time or (
        _count_labels_since(session, project, stop_time) >= LABELS_AFTER_CANCELLATION
    )


def _needs_proposals(session: Session, project: Project) -> bool:
    in_use, latest = get_round_in_use(session, project), get_latest_round(session, project)
    if in_use is None and get_latest_draft(session, project) is None:
        return False
    if (
        in_use
        and latest
        and not latest.is_complete
        and (latest is in_use or has_failed_gate(latest))
    ):
        return True
    return bool(session.scalar(select(select_unproposed_ids(project).exists())))


def _is_round_due(session: Session, project: Project) -> bool:
    unlabelled_ids = select_unlabelled_ids(project)
    labels = count_labels(session, project)
    if not labels.current or not session.scalar(select(unlabelled_ids.exists())):
        return False
    queue_length = count_unjudged_proposals(session, project, LOW_QUEUE_LENGTH)
    latest = get_latest_round(session, project)
    if latest is None or is_model_retired(project, latest):
        return labels.current >= SEED_IMAGE_COUNT or queue_length == 0
    if labels.has_doubled:
        return True
    is_queued = exists().where(
        Proposal.image_id == Image.id,
        Proposal.state.in_([ProposalState.OPEN, ProposalState.DISPUTED]),
    )
    if not session.scalar(select(unlabelled_ids.where(~is_queued).exists())):
        return False  # no photo was rejected
    if queue_length == 0:
        return labels.current > labels.at_last_round
    return (
        queue_length < LOW_QUEUE_LENGTH
        and labels.current >= MIN_LABEL_GROWTH * labels.at_last_round
    )
