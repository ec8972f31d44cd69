"""A project's counts and its recommended next step."""

from dataclasses import dataclass

from sqlalchemy import exists, func, select

from annotator.projects.modality import AdviceContext, get_modality
from annotator.projects.repository import get_round_in_use, get_round_lock_name
from annotator.projects.splits import count_cohort_images
from annotator.review.queue import count_pending
from annotator.review.queue_statistics import (
    count_disputes,
    count_partial_labels,
    count_unreviewed_labels,
    should_start_round,
)
from annotator.storage.home import Home
from annotator.storage.models import ACTIVE_SPLITS, Image, LabelStudioLink, Project, Round, Split
from annotator.utils.formatting import format_count


@dataclass(frozen=True)
class Status:
    project: str
    noun: str  # photo or cube
    images: int  # every photo: labelled + unlabelled + test + cohorts + withheld + set aside
    labelled: int
    unreviewed: int  # of the labelled: a model's masks without a verdict
    unlabelled: int
    partly_labelled: int  # of the unlabelled: a label from before a class was added or split
    test: int
    cohorts: dict[str, int]  # photos held for external validation, by cohort
    withheld: int
    set_aside: int
    disputed: int  # photos that wait for a ruling
    pending: int  # photos with an open proposal
    round: int
    round_in_use: int | None
    round_due: bool  # a round is worth more than reviewing what is pending
    labelled_share: float  # of labelled + unlabelled
    advice: str


def is_round_due(home: Home, project: Project) -> bool:
    with home.read() as session:
        return should_start_round(session, project)


def project_status(home: Home, project: Project, *, on_page: bool = False) -> Status:
    """The project's counts. Its advice names commands unless it is to be shown `on_page`."""
    with home.read() as session:
        counts = session.execute(
            select(Image.split, func.count(), func.count(Image.label_id))
            .where(Image.project_id == project.id)
            .group_by(Image.split)
        ).all()
        latest = session.scalar(
            select(func.max(Round.number)).where(Round.project_id == project.id)
        )
        in_use = get_round_in_use(session, project)
        unreviewed = count_unreviewed_labels(session, project)
        partial_count = count_partial_labels(session, project)
        due = should_start_round(session, project)
        cohorts = count_cohort_images(session, project)
        linked = session.scalar(select(exists().where(LabelStudioLink.project_id == project.id)))
    image_counts = {split: number for split, number, _ in counts}
    pool = sum(image_counts.get(split, 0) for split in ACTIVE_SPLITS)
    labelled = sum(number for split, _, number in counts if split in ACTIVE_SPLITS)
    test_count = image_counts.get(Split.TEST, 0) - sum(cohorts.values())
    pending = count_pending(home, project)
    disputed = count_disputes(home, project)
    modality = get_modality(project)
    advice = modality.advise_next_step(
        AdviceContext(
            pool_count=pool,
            labelled_count=labelled,
            unreviewed_count=unreviewed,
            pending_count=pending,
            test_count=test_count,
            has_model=in_use is not None,
            partial_count=partial_count,
            is_round_due=due,
            on_page=on_page,
        )
    )
    if linked and pending and not on_page:
        advice += (
            " To review in Label Studio, or fetch its verdicts: `annotator sync label-studio`."
        )
    if home.locks.is_held(get_round_lock_name(project), timeout=0.1):
        advice = "A round is running. Its proposals join the queue as they are made."
    if disputed:
        advice = f"Readers disagree on {format_count(disputed, 'mask')}: adjudicate first. {advice}"
    return Status(
        project=project.name,
        noun=modality.item_noun,
        images=sum(image_counts.values()),
        labelled=labelled,
        unreviewed=unreviewed,
        unlabelled=pool - labelled,
        partly_labelled=partial_count,
        test=test_count,
        cohorts=cohorts,
        withheld=image_counts.get(Split.WITHHELD, 0),
        set_aside=image_counts.get(Split.SET_ASIDE, 0),
        disputed=disputed,
        pending=pending,
        round=latest or 0,
        round_in_use=in_use.number if in_use else None,
        round_due=due,
        labelled_share=labelled / pool if pool else 0.0,
        advice=advice,
    )
