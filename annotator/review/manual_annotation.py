"""Blank proposals for manual annotation: the first labels of a project, and its test set."""

import random
from collections.abc import Mapping, Sequence
from itertools import batched, chain

from sqlalchemy import Row, Select, exists, func, select
from sqlalchemy.orm import Session

from annotator.imaging.image_io import decode_thumbnail
from annotator.imaging.masks import store_empty_mask
from annotator.projects.modality import Capability, require_capability
from annotator.projects.proposal_states import (
    create_proposal,
)
from annotator.projects.splits import (
    get_trained_image_ids,
    group_related_images,
    is_in_test_set,
    load_split_rows,
    recompute_splits,
    set_splits,
)
from annotator.review.class_conversion import ClassConverter
from annotator.review.queue import is_leased
from annotator.review.ranking import TEST_RANK
from annotator.storage.garbage_collection import protect_from_gc
from annotator.storage.home import Home
from annotator.storage.models import (
    ACTIVE_SPLITS,
    Image,
    Mask,
    Origin,
    Project,
    Proposal,
    ProposalState,
    ReviewAssignment,
    Round,
    Split,
    Verdict,
)
from annotator.utils.errors import ConflictError, InvalidValueError
from annotator.utils.formatting import format_count
from learner.acquisition.diversity_sampling import select_diverse

SEED_IMAGE_COUNT = 16
_MAX_CANDIDATES = 1000
_PROPOSALS_PER_TRANSACTION = 250


def _queue_blank_proposals(
    home: Home, project: Project, ranks: Mapping[int, float], split: Split
) -> None:
    """Queue each photo of `ranks`, by id, that is still in `split`, unlabelled and not queued.

    A photo with a partial label starts from that, and any other from a blank mask.
    """
    converter = ClassConverter(home, project)
    is_queued = exists().where(
        Proposal.image_id == Image.id,
        Proposal.state.in_([ProposalState.OPEN, ProposalState.DISPUTED]),
    )
    with protect_from_gc(home):
        for image_ids in batched(ranks, _PROPOSALS_PER_TRANSACTION, strict=False):
            query = select(Image.id, Image.width, Image.height).where(
                Image.id.in_(image_ids), Image.split == split, Image.label_id.is_(None), ~is_queued
            )
            with home.read() as session:
                sizes = {row.id: (row.width, row.height) for row in session.execute(query)}
            masks = {size: store_empty_mask(home, size) for size in set(sizes.values())}
            with home.write(project) as session:
                rows = session.execute(query.add_columns(Image.partial_label_id).order_by(Image.id))
                for image_id, _, _, partial_label_id in rows.all():
                    if partial_label_id:
                        image = session.get_one(Image, image_id)
                        converter.propose_partial_label(session, image, ranks[image_id])
                    elif image_id in sizes:
                        sha256 = masks[sizes[image_id]]
                        mask = Mask(image_id=image_id, sha256=sha256, origin=Origin.BLANK)
                        create_proposal(
                            session, project.id, mask, project.readers, rank=ranks[image_id]
                        )


def _load_rows(session: Session, project: Project) -> Sequence[Row]:
    label_id = func.coalesce(Image.label_id, Image.partial_label_id).label("label_id")
    return load_split_rows(session, project, Image.sha256, label_id)


def _shuffle_groups(images: Sequence[Row], seed: int) -> list[list[Row]]:
    groups = sorted(
        group_related_images(images), key=lambda group: min(image.sha256 for image in group)
    )
    random.Random(seed).shuffle(groups)
    return groups


def enqueue_seed_images(
    home: Home, project: Project, seed: int = 0, *, reserve_test_set: bool = True
) -> int:
    """Queue a few diverse photos to box, of different patients if there are enough.

    With `reserve_test_set`, the patients of the suggested test set are left out, since a patient
    with a label cannot join it. A repeated call only refills the queue. Returns the number queued.
    """
    require_capability(project, Capability.BOXING)
    with home.read() as session:
        images = _load_rows(session, project)
        pool_ids = {image.id for image in images if image.split == Split.POOL}
        proposed = select(Proposal.image_id).where(Proposal.project_id == project.id)
        proposed_ids = set(session.scalars(proposed))
        open_count = len(
            pool_ids & set(session.scalars(proposed.where(Proposal.state == ProposalState.OPEN)))
        )
        unlabelled = [
            image
            for image in images
            if image.id in pool_ids and not (image.label_id or image.id in proposed_ids)
        ]
        if not unlabelled and not open_count:
            raise ConflictError(
                "pool", "There are no photos to box. Add some: `annotator import FOLDER`."
            )
        if reserve_test_set and not any(map(is_in_test_set, images)):
            sampler = _TestSampler(session, project, images)
            reserved_ids = set(sampler.sample_ids(sampler.suggest_size()))
            if (
                unreserved := [image for image in unlabelled if image.id not in reserved_ids]
            ) or open_count:
                unlabelled = unreserved
        candidate_ids = _list_candidate_ids(unlabelled, seed)
        query = select(Image.id, Image.thumbnail).where(Image.id.in_(candidate_ids))
        thumbnails = {row.id: row.thumbnail for row in session.execute(query)}
    pixels = [decode_thumbnail(thumbnails[image_id]) for image_id in candidate_ids]
    selected_indices = select_diverse(pixels, max(SEED_IMAGE_COUNT - open_count, 0))
    ranks = {candidate_ids[index]: rank for rank, index in enumerate(selected_indices)}
    _queue_blank_proposals(home, project, ranks, Split.POOL)
    return open_count + len(selected_indices)


def _list_candidate_ids(images: Sequence[Row], seed: int) -> list[int]:
    """Select one photo of each patient, then a second of each, until there are enough."""
    groups = _shuffle_groups(images, seed)
    for group in groups:  # otherwise `pop` would always select the patient's latest visit
        group.sort(key=lambda image: image.sha256)
    image_ids: list[int] = []
    while groups and len(image_ids) < SEED_IMAGE_COUNT:
        image_ids += [group.pop().id for group in groups[:_MAX_CANDIDATES]]
        groups = [group for group in groups if group]
    return image_ids


def _get_exposed_image_ids(session: Session, project: Project) -> set[int]:
    """Return the photos that trained a model, or whose proposal a person may have seen."""
    round_ids = session.scalars(select(Round.id).where(Round.project_id == project.id)).all()
    viewed = select(Proposal.image_id).where(
        Proposal.project_id == project.id,
        exists().where(Verdict.proposal_id == Proposal.id)
        | is_leased()
        | exists().where(
            ReviewAssignment.proposal_id == Proposal.id, ReviewAssignment.is_exclusive
        ),
    )
    return get_trained_image_ids(session, round_ids) | set(session.scalars(viewed))


class _TestSampler:
    """Samples whole patients for a test set, in a random order fixed by the photos' hashes."""

    def __init__(self, session: Session, project: Project, images: Sequence[Row]) -> None:
        exposed_ids = _get_exposed_image_ids(session, project)
        self.photo_count = sum(image.split in ACTIVE_SPLITS for image in images)
        self.max_size = self.photo_count // 2
        self.eligible_groups = [
            image_ids
            for group in _shuffle_groups(images, 0)
            if not any(image.label_id or image.id in exposed_ids for image in group)
            and (image_ids := [image.id for image in group if image.split == Split.POOL])
        ]

    def sample_ids(self, size: int) -> list[int]:
        """Return `size` to 1.5 * `size` photo ids, or none if no set of patients has as many."""
        image_ids: list[int] = []
        # A patient who would fill the test set alone is tried last.
        for group in sorted(self.eligible_groups, key=lambda group: len(group) >= size):
            total = len(image_ids) + len(group)
            if len(image_ids) < size and total <= min(1.5 * size, self.photo_count - 1):
                image_ids += group
        return image_ids if len(image_ids) >= size else []

    def suggest_size(self) -> int:
        """Return a tenth of the photos (10 to 50), or the nearest feasible size, or 0."""
        limit = min(self.max_size, sum(map(len, self.eligible_groups)))
        preferred = min(max(self.photo_count // 10, 10), 50, limit)
        sizes = chain(range(preferred, limit + 1), range(preferred - 1, 0, -1))
        size = next((size for size in sizes if self.sample_ids(size)), 0)
        actual_size = len(self.sample_ids(size))  # whole patients may exceed `size`
        is_exact = actual_size <= limit and len(self.sample_ids(actual_size)) == actual_size
        return actual_size if is_exact else size


def suggest_test_size(home: Home, project: Project) -> int:
    """Return a size that `enqueue_test_images` accepts now, or 0 if no patient is eligible."""
    with home.read() as session:
        return _TestSampler(session, project, _load_rows(session, project)).suggest_size()


def _select_test_ids(project: Project) -> Select:
    return select(Image.id).where(
        Image.project_id == project.id, Image.split == Split.TEST, Image.cohort.is_(None)
    )


def enqueue_test_images(home: Home, project: Project, test_size: int) -> int:
    """Freeze about `test_size` photos of randomly sampled patients, and queue them for boxing.

    Test photos that were imported without a mask are queued instead. Returns the number queued.
    """
    require_capability(project, Capability.BOXING)
    test_ids = _select_test_ids(project)
    with home.write(project) as session:
        if not session.scalar(select(test_ids.exists())):
            sampler = _TestSampler(session, project, _load_rows(session, project))
            set_splits(session, dict.fromkeys(_sample_test_ids(sampler, test_size), Split.TEST))
            recompute_splits(session, project)
        unlabelled_ids = session.scalars(test_ids.where(Image.label_id.is_(None))).all()
    if not unlabelled_ids:
        raise ConflictError("test set", "This project has its test set, which is frozen.")
    _queue_blank_proposals(
        home, project, dict.fromkeys(sorted(unlabelled_ids), TEST_RANK), Split.TEST
    )
    return len(unlabelled_ids)


def _sample_test_ids(sampler: _TestSampler, size: int) -> list[int]:
    if not 1 <= size <= sampler.max_size:
        raise InvalidValueError(
            "test_size",
            f"A test set takes at least one photo and at most half of the "
            f"{format_count(sampler.photo_count, 'photo')}, not {size}.",
        )
    if image_ids := sampler.sample_ids(size):
        return image_ids
    suggested_size = sampler.suggest_size()
    advice = f"Ask for {suggested_size}, or add" if suggested_size else "Add"
    raise InvalidValueError(
        "test_size",
        f"A test set of {format_count(size, 'photo')} cannot be made. It takes whole patients, who "
        f"must have no label and no proposal that was shown. {advice} photos of new patients.",
    )


def count_unlabelled_test_images(home: Home, project: Project) -> int:
    query = _select_test_ids(project).where(Image.label_id.is_(None))
    with home.read() as session:
        return session.execute(query.with_only_columns(func.count())).scalar_one()
