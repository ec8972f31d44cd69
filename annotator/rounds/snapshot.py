"""The project at the start of a round: the images to train on, to score on and to propose for."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from annotator.projects.modality import Capability, Modality, get_modality
from annotator.projects.repository import get_round_in_use, list_images
from annotator.projects.splits import (
    assign_group_ids,
    choose_held_out_splits,
    get_trained_image_ids,
)
from annotator.review.queue_statistics import count_labels
from annotator.rounds.partial_training import PartialTargets, find_partial_targets
from annotator.rounds.scoring_classes import can_score
from annotator.storage.blob_store import StoredFileError
from annotator.storage.home import Home
from annotator.storage.models import (
    ACTIVE_SPLITS,
    HUMAN_ORIGINS,
    Event,
    EventType,
    Image,
    Project,
    Round,
    RoundImage,
    RoundRole,
    Split,
)
from annotator.utils.errors import NotFoundError
from learner.core.types import Progress

_HELD_OUT_SPLITS = (Split.TEST, Split.WITHHELD)


@dataclass(frozen=True)
class Snapshot:
    project: Project
    training: list[Image]  # each has a `known_label`
    partial_targets: PartialTargets
    pool: list[Image]  # unlabelled, and allowed in training
    validation: list[Image]
    test: list[Image]
    untrained_label_count: int  # `LabelCounts.current`, minus the size of `training`
    unscored_test_count: int  # test masks that are left out, so that they stay editable
    to_propose: list[Image]
    held_out: dict[int, Split]  # new splits by image id, applied when the model is recorded
    groups: dict[int, int]  # by photo id: shared by a patient's photos and by near copies
    in_use: Round | None
    seen_by_model_in_use: set[int]  # groups
    patients_known: bool
    modality: Modality
    last_withdrawal_id: int  # the id of the latest event that erased or set aside a photo

    @property
    def training_mask_ids(self) -> set[int]:
        return {label.mask_id for image in self.training if (label := image.known_label)}


def is_scorable(project: Project, image: Image) -> bool:
    """Return whether people made the photo's complete or partial label, and it scores a class."""
    label = image.known_label
    return label is not None and label.mask.origin in HUMAN_ORIGINS and can_score(project, image)


class SnapshotOutdatedError(Exception):
    """A photo in the snapshot has been withdrawn since."""


def _select_withdrawals(project: Project) -> Select:
    kinds = (EventType.ERASED, EventType.SET_ASIDE)
    return select(Event).where(Event.project_id == project.id, Event.kind.in_(kinds))


def check_snapshot(session: Session, project: Project, snapshot: Snapshot, uses_pool: bool) -> None:
    """Raise `SnapshotOutdatedError` if an image that the round uses has been withdrawn.

    `uses_pool` is whether the learner trains on unlabelled images.
    """
    new_withdrawals = session.scalars(
        _select_withdrawals(project).where(Event.id > snapshot.last_withdrawal_id)
    ).all()
    if new_withdrawals:
        used_images = [*snapshot.training, *snapshot.validation, *snapshot.test]
        if uses_pool:
            used_images += snapshot.pool
        if {event.image_id for event in new_withdrawals} & {
            None,
            *(image.id for image in used_images),
        }:
            raise SnapshotOutdatedError


def take_snapshot(home: Home, project: Project, may_freeze_test_set: bool = True) -> Snapshot:
    modality = get_modality(project)
    with home.read() as session:
        # By content, so that the order of importing does not change the model.
        images = sorted(list_images(session, project), key=lambda image: image.sha256)
        held_out = {}
        if modality.supports(Capability.HELD_OUT_SPLITS):
            held_out = choose_held_out_splits(session, project)
        last_withdrawal_id = (
            session.scalar(_select_withdrawals(project).with_only_columns(func.max(Event.id))) or 0
        )
        scored = select(RoundImage.image_id).join(Round).where(Round.project_id == project.id)
        frozen_ids = set(session.scalars(scored.where(RoundImage.role == RoundRole.TEST)))
        in_use = get_round_in_use(session, project)
        active_label_count = count_labels(session, project).current
        trained_image_ids = get_trained_image_ids(session, [in_use.id] if in_use else [])
    groups = assign_group_ids(images)
    reserved_ids: set[int] = set()
    if not may_freeze_test_set:  # untrained on, so that a later round can still freeze them
        reserved_ids = {i for i, split in held_out.items() if split != Split.VALIDATION}
        held_out = {i: split for i, split in held_out.items() if i not in reserved_ids}

    def filter_by_split(*splits: Split) -> list[Image]:
        return [image for image in images if held_out.get(image.id, image.split) in splits]

    trainable = [image for image in filter_by_split(Split.POOL) if image.id not in reserved_ids]
    training = [image for image in trainable if image.known_label]
    active_label_count -= sum(
        bool(image.label) for image in images if held_out.get(image.id) in _HELD_OUT_SPLITS
    )
    if not training:
        raise NotFoundError("label", project.name, modality.no_labels_message)
    modality.check_training_images(images)
    test = [
        image
        for image in filter_by_split(Split.TEST)
        if is_scorable(project, image) and not image.cohort
    ]
    scored_test = [image for image in test if may_freeze_test_set or image.id in frozen_ids]
    return Snapshot(
        project=project,
        training=training,
        partial_targets=find_partial_targets(home, project, training),
        pool=[image for image in trainable if not image.known_label],
        validation=[
            image for image in filter_by_split(Split.VALIDATION) if is_scorable(project, image)
        ],
        test=scored_test,
        untrained_label_count=active_label_count - len(training),
        unscored_test_count=len(test) - len(scored_test),
        to_propose=[
            image for image in filter_by_split(*ACTIVE_SPLITS) if modality.needs_proposals(image)
        ],
        held_out=held_out,
        groups=groups,
        in_use=in_use,
        seen_by_model_in_use={groups[image_id] for image_id in trained_image_ids},
        patients_known=all(image.patient for image in images if image.split != Split.SET_ASIDE),
        modality=modality,
        last_withdrawal_id=last_withdrawal_id,
    )


@contextmanager
def watch_for_withdrawals(
    home: Home, project: Project, snapshot: Snapshot, uses_pool: bool, progress: Progress
) -> Iterator[Progress]:
    """Yield a `Progress` that raises `SnapshotOutdatedError` within 1 s of a withdrawal."""
    last_check_time = time.monotonic()

    def check_withdrawals() -> None:
        with home.read() as session:
            check_snapshot(session, project, snapshot, uses_pool)

    def checked_progress(stage: str, done: int, total: int) -> None:
        nonlocal last_check_time
        progress(stage, done, total)
        if time.monotonic() - last_check_time > 1:
            last_check_time = time.monotonic()
            check_withdrawals()

    try:
        yield checked_progress
    except StoredFileError:  # an erasure may have removed the file
        check_withdrawals()
        raise
