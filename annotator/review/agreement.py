"""Agreement between a project's readers, and each reader's statistics."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.orm import Session

from annotator.imaging.masks import compute_stored_counts, load_mask
from annotator.projects.class_mapping import ClassMapping, get_class_mapping
from annotator.projects.repository import list_images
from annotator.projects.splits import assign_group_ids
from annotator.projects.users import get_user_names
from annotator.review.label_resolution import get_active_verdicts, get_latest_votes
from annotator.storage.home import Home
from annotator.storage.models import (
    REVIEW_SOURCES,
    Decision,
    Image,
    Mask,
    Origin,
    Project,
    Proposal,
    Split,
    Verdict,
    VerdictSource,
)
from learner.core.parallel import parallel_map
from learner.metrics.intervals import compute_mean_interval
from learner.metrics.kappa import Kappa, kappa
from learner.metrics.results import Interval, NoInterval
from learner.metrics.segmentation import compute_class_dice, count_pixels

_QUICK_UNDO_WINDOW = timedelta(seconds=5)


class ClassAgreement(BaseModel):
    name: str
    pairs: int  # pairs of masks that two readers made for one photo; either has the class
    dice: float | None
    interval: Interval | None
    no_interval: NoInterval | None  # why `interval` is None although `dice` is not


class ReaderStatistics(BaseModel):
    name: str
    verdicts: int
    repairs: int  # accepted masks that the reader corrected, boxed or drew
    no_wound: int  # photos marked as having no wound, unless the proposed mask was empty
    imported_masks: int
    acceptance_rate: float | None  # the fraction of proposed masks accepted unchanged
    median_seconds: float | None


class Agreement(BaseModel):
    verdicts: Kappa | None
    classes: list[ClassAgreement]
    readers: list[ReaderStatistics]


def _is_accepted_unchanged(verdict: Verdict) -> bool:
    return verdict.decision == Decision.ACCEPT and verdict.mask_id == verdict.proposal.mask_id


def _get_blind_verdicts(proposal: Proposal, verdicts: Sequence[Verdict]) -> dict[int, Verdict]:
    """Return the verdicts active when `proposal` first had enough. Later ones are not blind.

    `verdicts` includes undone ones. A verdict undone within `_QUICK_UNDO_WINDOW` is ignored.
    """
    quickly_undone_ids = {
        undo.undoes_id
        for undo in verdicts
        for undone in verdicts
        if undo.undoes_id == undone.id
        and timedelta(0) <= undo.created_at - undone.created_at < _QUICK_UNDO_WINDOW
    }
    reviews: dict[int, Verdict] = {}
    for verdict in verdicts:
        if verdict.decision == Decision.UNDO:
            reviews = {
                user_id: entry
                for user_id, entry in reviews.items()
                if entry.id != verdict.undoes_id
            }
        elif verdict.decision != Decision.SKIP and verdict.id not in quickly_undone_ids:
            reviews[verdict.user_id] = verdict
        if len(reviews) == proposal.required_verdicts:
            break
    return {
        user_id: verdict for user_id, verdict in reviews.items() if verdict.source in REVIEW_SOURCES
    }


def _is_accepted_repair(verdict: Verdict) -> bool:
    return verdict.decision == Decision.ACCEPT and not _is_accepted_unchanged(verdict)


class _MaskPair(NamedTuple):
    """Two readers' masks for one photo. `group_id` is the bootstrap's cluster: its patient."""

    first: Mask
    second: Mask
    group_id: int


def _load_verdict_histories(session: Session, project: Project) -> dict[int, list[Verdict]]:
    """Return all verdicts by proposal id, oldest first, including undos and undone ones."""
    query = select(Verdict).join(Verdict.proposal).where(Proposal.project_id == project.id)
    histories = defaultdict(list)
    for verdict in session.scalars(query.order_by(Verdict.id)):
        histories[verdict.proposal_id].append(verdict)
    return histories


def _load_reader_verdicts(
    session: Session, project: Project, images: Sequence[Image]
) -> dict[int, list[Verdict]]:
    """Return, by proposal id, the active verdicts that count toward agreement."""
    included_ids = {image.id for image in images if image.split != Split.SET_ASIDE}
    verdicts_by_proposal = defaultdict(list)
    for verdict in get_active_verdicts(session, Proposal.project_id == project.id):
        if (
            verdict.decision != Decision.SKIP
            and verdict.source not in (VerdictSource.MARK, VerdictSource.EXPORT)
            and verdict.proposal.image_id in included_ids
        ):
            verdicts_by_proposal[verdict.proposal_id].append(verdict)
    return verdicts_by_proposal


def measure_agreement(home: Home, project: Project) -> Agreement:
    ratings: list[dict[int, bool]] = []  # per proposal: whether each reader accepted it unchanged
    rating_group_ids = []
    mask_pairs = []
    votes_by_reader = defaultdict(list)
    with home.read() as session:
        images = list_images(session, project)
        group_ids = assign_group_ids(images)
        user_names = get_user_names(session)
        proposals = session.scalars(select(Proposal).where(Proposal.project_id == project.id)).all()
        verdicts_by_proposal = _load_reader_verdicts(session, project, images)
        histories = _load_verdict_histories(session, project)
        for proposal in (p for p in proposals if p.id in verdicts_by_proposal):
            group_id = group_ids[proposal.image_id]
            blind_votes = _get_blind_verdicts(proposal, histories[proposal.id])
            is_rateable = proposal.mask.origin != Origin.BLANK and not proposal.parent_id
            if is_rateable and len(blind_votes) > 1:
                ratings.append(
                    {user_id: _is_accepted_unchanged(vote) for user_id, vote in blind_votes.items()}
                )
                rating_group_ids.append(group_id)
            votes = get_latest_votes(verdicts_by_proposal[proposal.id], proposal)
            repairs = [
                vote.mask for vote in (votes | blind_votes).values() if _is_accepted_repair(vote)
            ]
            mask_pairs += [_MaskPair(*masks, group_id) for masks in combinations(repairs, 2)]
            for vote in votes.values():
                votes_by_reader[user_names[vote.user_id]].append(vote)
        readers = [
            _compute_reader_statistics(name, votes)
            for name, votes in sorted(votes_by_reader.items())
        ]
    return Agreement(
        verdicts=kappa(ratings, rating_group_ids) if ratings else None,
        classes=_compute_class_agreement(home, project, mask_pairs),
        readers=readers,
    )


@lru_cache(maxsize=50_000)
def _count_group_pixels(
    home: Home, coarser: ClassMapping, *masks: tuple[str, ClassMapping]
) -> np.ndarray:
    """Return `count_pixels` of two masks, each a hash and its mapping, by group of `coarser`."""
    first, second = (
        coarser.merge_groups(mapping.convert_mask(load_mask(home, sha256)))
        for sha256, mapping in masks
    )
    return count_pixels(first, second)


def _compute_pair_dice(
    home: Home, project: Project, pair: _MaskPair
) -> dict[tuple[int, ...], float]:
    """Return Dice by current class ids, for the classes or unions that both masks distinguish."""
    masks = sorted([pair.first, pair.second], key=lambda mask: mask.class_version)
    mappings = [get_class_mapping(project, mask.class_version) for mask in masks]
    hashes = [mask.sha256 for mask in masks]
    if mappings[0].is_identity:
        counts = compute_stored_counts(home, *hashes)
    else:
        counts = _count_group_pixels(home, mappings[0], *zip(hashes, mappings, strict=True))
    dice_by_group = zip(mappings[0].groups[1:], compute_class_dice(counts), strict=False)
    return {class_ids: dice for class_ids, dice in dice_by_group if np.isfinite(dice)}


def _compute_class_agreement(
    home: Home, project: Project, pairs: Sequence[_MaskPair]
) -> list[ClassAgreement]:
    pair_dice = list(parallel_map(lambda pair: _compute_pair_dice(home, project, pair), pairs))
    unions = sorted({class_ids for dice in pair_dice for class_ids in dice if len(class_ids) > 1})
    agreements = []
    for class_ids in [*((i,) for i in range(1, len(project.classes) + 1)), *unions]:
        pair_indices = [index for index, dice in enumerate(pair_dice) if class_ids in dice]
        values = [pair_dice[index][class_ids] for index in pair_indices]
        interval = compute_mean_interval(values, [pairs[index].group_id for index in pair_indices])
        agreements.append(
            ClassAgreement(
                name=" + ".join(project.classes[class_id - 1] for class_id in class_ids),
                pairs=len(values),
                dice=statistics.fmean(values) if values else None,
                interval=interval,
                no_interval=NoInterval.ONE_PATIENT if values and not interval else None,
            )
        )
    return agreements


def _compute_reader_statistics(name: str, votes: Sequence[Verdict]) -> ReaderStatistics:
    reviews = [vote for vote in votes if vote.source != VerdictSource.IMPORT]
    acceptances = [
        _is_accepted_unchanged(verdict)
        for verdict in reviews
        if verdict.proposal.mask.origin != Origin.BLANK
    ]
    durations = [vote.milliseconds / 1000 for vote in reviews if vote.milliseconds is not None]
    repaired_masks = [verdict.mask for verdict in reviews if _is_accepted_repair(verdict)]
    no_wound_count = sum(mask.is_no_wound for mask in repaired_masks)
    return ReaderStatistics(
        name=name,
        verdicts=len(reviews),
        repairs=len(repaired_masks) - no_wound_count,
        no_wound=no_wound_count,
        imported_masks=len(votes) - len(reviews),
        acceptance_rate=statistics.fmean(acceptances) if acceptances else None,
        median_seconds=statistics.median(durations) if durations else None,
    )
