"""Keep test and validation photos, their near duplicates and their patients out of training."""

import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import batched, chain, filterfalse
from typing import Any

from sqlalchemy import Row, exists, func, select, true, update
from sqlalchemy.orm import Session

from annotator.projects.patient_metadata import normalize_patient_id
from annotator.projects.proposal_states import (
    TransitionCause,
    supersede_matching_proposals,
)
from annotator.projects.repository import list_images
from annotator.storage.models import (
    ACTIVE_SPLITS,
    HUMAN_ORIGINS,
    MODEL_ORIGINS,
    Image,
    InheritedHash,
    Mask,
    Project,
    Proposal,
    Round,
    RoundImage,
    RoundRole,
    Split,
)

TRAINING_ROLES = (RoundRole.TRAIN, RoundRole.UNLABELLED)
MIN_HUMAN_LABELS_FOR_TEST_SET = 150
MIN_LABELS_FOR_VALIDATION = 100  # below this, every label is needed for training
VALIDATION_SIZES = range(10, 31)
_IDS_PER_QUERY = 10_000  # SQLite binds at most 32,766 parameters


def has_human_label(image: Image) -> bool:
    """Return whether a person made the photo's label, so that a model may be scored on it."""
    return image.label is not None and image.label.mask.origin in HUMAN_ORIGINS


def is_in_test_set(image: Image | Row) -> bool:
    """Return whether the photo is in the project's own test set, which excludes the cohorts."""
    return image.split == Split.TEST and image.cohort is None


def count_cohort_images(session: Session, project: Project) -> dict[str, int]:
    """Return the number of photos in each external validation cohort, by its name."""
    rows = session.execute(
        select(Image.cohort, func.count())
        .where(Image.project_id == project.id, Image.split == Split.TEST)
        .group_by(Image.cohort)
    )
    return dict(sorted((cohort, count) for cohort, count in rows if cohort))


def load_split_rows(session: Session, project: Project, *columns: Any) -> Sequence[Row]:
    """Load each photo's `id`, `split`, `cohort`, grouping columns and `columns`, in id order.

    ORM objects take several times as long to load, which matters under the write lock.
    """
    grouping_columns = Image.duplicate_group, Image.patient, Image.other_patients
    query = select(Image.id, Image.split, Image.cohort, *grouping_columns, *columns)
    return session.execute(query.where(Image.project_id == project.id).order_by(Image.id)).all()


def group_related_images[Item: Image | Row](images: Sequence[Item]) -> list[list[Item]]:
    """Return the connected components of photos that share a patient or a duplicate group."""
    # A disjoint-set forest. SciPy's takes half a second to import, under the write lock.
    parents = list(range(len(images)))

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    get_patient_key = cache(normalize_patient_id)
    first_by_duplicate_group: dict[str, int] = {}
    first_by_patient: dict[str, int] = {}
    for index, image in enumerate(images):
        parents[index] = first_by_duplicate_group.setdefault(image.duplicate_group, index)
        for patient in filter(None, [image.patient, *image.other_patients]):
            first = first_by_patient.setdefault(get_patient_key(patient), index)
            parents[find_root(index)] = find_root(first)
    groups = defaultdict(list)
    for index, image in enumerate(images):
        groups[find_root(index)].append(image)
    return list(groups.values())


def assign_group_ids(images: Sequence[Image | Row]) -> dict[int, int]:
    """Return each photo's group index from `group_related_images`, by image id."""
    return {
        image.id: index
        for index, group in enumerate(group_related_images(images))
        for image in group
    }


def set_splits(session: Session, splits: Mapping[int, Split]) -> None:
    """Store `splits`, by photo id, in one statement. Loaded `Image` objects are updated."""
    if splits:
        rows = [{"id": image_id, "split": split} for image_id, split in splits.items()]
        session.execute(update(Image), rows)


def _derive_group_splits[Item: Image | Row](group: list[Item]) -> Iterator[tuple[Item, Split]]:
    splits = {image.former_split or image.split for image in group}
    if Split.TEST in splits:
        split = Split.WITHHELD
    else:
        split = Split.VALIDATION if Split.VALIDATION in splits else Split.POOL
    for image in group:
        yield image, image.split if image.split in (Split.TEST, Split.SET_ASIDE) else split


def derive_splits(images: Sequence[Image]) -> list[Split]:
    """Return the split that each of `images`, which may be unsaved, should have."""
    splits = dict(chain.from_iterable(map(_derive_group_splits, group_related_images(images))))
    return [splits[image] for image in images]


def recompute_splits(session: Session, project: Project) -> list[Row]:
    """Move relatives of held-out photos out of training.

    Returns the photos newly withheld, as rows with `id` and `name`.
    """
    groups = group_related_images(load_split_rows(session, project, Image.former_split, Image.name))
    changes = [
        (image, split)
        for group in groups
        for image, split in _derive_group_splits(group)
        if split != image.split
    ]
    set_splits(session, {image.id: split for image, split in changes})
    close_held_out_proposals(session, project)
    _mark_leaks(session, project, groups)
    return [image for image, split in changes if split == Split.WITHHELD]


def close_held_out_proposals(session: Session, project: Project) -> None:
    """Close every open proposal of a withheld photo, and a model's of a test photo."""
    for split, proposal_filter in [
        (Split.WITHHELD, true()),
        (Split.TEST, Proposal.mask.has(Mask.origin.in_(MODEL_ORIGINS))),
    ]:
        held_out_ids = select(Image.id).where(Image.project_id == project.id, Image.split == split)
        condition = Proposal.image_id.in_(held_out_ids) & proposal_filter
        supersede_matching_proposals(session, condition, TransitionCause.HELD_OUT)


def _mark_leaks(session: Session, project: Project, groups: list[list[Row]]) -> None:
    """Flag each round that trained on a relative of a photo that scored it."""
    rounds = session.scalars(select(Round).where(Round.project_id == project.id)).all()
    group_by_image_id = {image.id: index for index, group in enumerate(groups) for image in group}
    usage_query = select(RoundImage.round_id, RoundImage.image_id, RoundImage.role).where(
        RoundImage.round_id.in_([round_.id for round_ in rounds])
    )
    scored = (
        session.connection()
        .execute(usage_query.where(RoundImage.role.not_in(TRAINING_ROLES)))
        .all()
    )
    scored_groups = {group_by_image_id[image_id] for _, image_id, _ in scored}
    relative_ids = [image.id for index in scored_groups for image in groups[index]]
    trained = {
        (round_id, group_by_image_id[image_id])
        for batch in batched(relative_ids, _IDS_PER_QUERY, strict=False)
        for round_id, image_id, _ in session.execute(
            usage_query.where(RoundImage.role.in_(TRAINING_ROLES), RoundImage.image_id.in_(batch))
        )
    }
    trained |= {
        (round_id, group_by_image_id[image_id])
        for round_id, image_id in _load_inherited_images(session, [r.id for r in rounds])
    }
    leaks = {
        (round_id, role)
        for round_id, image_id, role in scored
        if (round_id, group_by_image_id[image_id]) in trained
    }
    for round_ in rounds:
        # An erasure deletes the evidence of a leak, but the model has still learned from it.
        is_sticky = round_.learned_from_erased
        round_.test_leak = (round_.id, RoundRole.TEST) in leaks or (is_sticky and round_.test_leak)
        round_.validation_leak = (round_.id, RoundRole.VALIDATION) in leaks or (
            is_sticky and round_.validation_leak
        )


def _load_inherited_images(session: Session, round_ids: Sequence[int]) -> list[Row]:
    """Return the (round id, image id) of each image that a round's initial weights learned from."""
    is_inherited = exists().where(InheritedHash.round_id == Round.id)
    inheriting = select(Round.id).where(Round.id.in_(round_ids), is_inherited)
    query = (
        select(Round.id, Image.id)
        .join(Image, Image.project_id == Round.project_id)
        .where(Round.id.in_(session.scalars(inheriting).all()))
        .where(is_inherited.where(InheritedHash.sha256.in_([Image.sha256, Image.duplicate_group])))
    )
    return list(session.execute(query))


def get_trained_image_ids(session: Session, round_ids: Sequence[int]) -> set[int]:
    """Return the ids of the photos that the model of any of these rounds has learned from."""
    query = select(RoundImage.image_id).where(
        RoundImage.round_id.in_(round_ids), RoundImage.role.in_(TRAINING_ROLES)
    )
    inherited_ids = (image_id for _, image_id in _load_inherited_images(session, round_ids))
    return {*session.scalars(query), *inherited_ids}


def choose_held_out_splits(session: Session, project: Project) -> dict[int, Split]:
    """Return the new splits, by image id, of the photos that the next round should hold out.

    A project without a test set gets one once it has 150 human labels: a tenth of them, from photos
    that no round has trained on. Once there are 100 labels, validation takes a twentieth as many
    human labels, but 10 to 30.
    """
    images = list_images(session, project)
    round_ids = session.scalars(select(Round.id).where(Round.project_id == project.id)).all()
    trained_ids = get_trained_image_ids(session, round_ids)
    groups = _list_candidate_groups(images)
    active_images = [image for image in images if image.split in ACTIVE_SPLITS]
    human_count = _count_human_labels(active_images)

    def is_trained(group: list[Image]) -> bool:
        return any(image.id in trained_ids for image in group)

    splits: dict[int, Split] = {}
    if not any(map(is_in_test_set, images)):
        splits = _choose_test_splits([*filterfalse(is_trained, groups)], human_count)

    label_count = sum(image.label is not None for image in active_images) - len(splits)
    validation_count = _count_human_labels(
        [image for image in images if image.split == Split.VALIDATION]
    )
    min_size, max_size = VALIDATION_SIZES[0], VALIDATION_SIZES[-1]
    if label_count >= MIN_LABELS_FOR_VALIDATION and validation_count < min_size:
        target_size = min(max(label_count // 20, min_size), max_size, human_count // 3)
        candidates = [
            group for group in sorted(groups, key=is_trained) if group[0].id not in splits
        ]
        validation_images = _select_groups(candidates, target_size - validation_count)
        if validation_count + _count_human_labels(validation_images) >= min_size:
            splits |= {image.id: Split.VALIDATION for image in validation_images}
    return splits


def choose_export_validation_ids(images: Sequence[Image]) -> set[int]:
    """Return the ids of pool photos that an export can offer for validation, in whole groups.

    They have about a fifth of the pool's labels, and at most half. There may be none.
    """
    label_count = sum(image.split == Split.POOL and image.label is not None for image in images)
    selected_ids: set[int] = set()
    for group in _list_candidate_groups(images):
        labelled_ids = {image.id for image in group if image.label}
        is_needed = len(selected_ids) < label_count / 5
        if is_needed and len(selected_ids) + len(labelled_ids) <= label_count / 2:
            selected_ids |= labelled_ids
    return selected_ids


def _list_candidate_groups(images: Sequence[Image]) -> list[list[Image]]:
    """Return the pool's groups that have a human label, in a reproducible random order."""
    active_groups = (
        [image for image in group if image.split != Split.SET_ASIDE]
        for group in group_related_images(images)
    )
    groups = [
        group
        for group in active_groups
        if _count_human_labels(group) and group[0].split == Split.POOL
    ]
    groups.sort(key=lambda group: min(image.sha256 for image in group))
    random.Random(0).shuffle(groups)  # independent of the round's seed
    return groups


def _choose_test_splits(groups: Sequence[list[Image]], human_count: int) -> dict[int, Split]:
    if human_count < MIN_HUMAN_LABELS_FOR_TEST_SET:
        return {}
    images = _select_groups(groups, human_count // 10)
    if _count_human_labels(images) < human_count // 10:
        return {}
    return {image.id: Split.TEST if has_human_label(image) else Split.WITHHELD for image in images}


def _count_human_labels(images: Sequence[Image]) -> int:
    return sum(map(has_human_label, images))


def _select_groups(groups: Sequence[list[Image]], target_count: int) -> list[Image]:
    """Return the images of whole groups with 1 to 1.5 times `target_count` human labels.

    They have at most four times `target_count` labels in all, which may leave the target unmet.
    """
    selected: list[Image] = []
    human_count = label_count = 0
    for group in groups:
        new_human_count = human_count + _count_human_labels(group)
        new_label_count = label_count + sum(image.label is not None for image in group)
        fits = new_human_count <= 1.5 * target_count and new_label_count <= 4 * target_count
        if human_count < target_count and fits:
            selected += group
            human_count, label_count = new_human_count, new_label_count
    return selected
