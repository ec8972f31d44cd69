"""Identify the rounds scored on the same photos and masks, and rescore them from stored counts."""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from annotator.projects.splits import assign_group_ids, is_in_test_set, load_split_rows
from annotator.storage.blob_store import hash_bytes
from annotator.storage.models import Mask, Project, RoundImage, RoundRole
from learner.metrics.results import ClassDice, DiceScores
from learner.metrics.segmentation import score_counts

type MaskKey = tuple[int, str]  # a photo's id, and the hash of the mask that scored it
type CountsByMask = dict[MaskKey, list[list[int]] | None]  # see `RoundImage.counts`


def get_mask_key(image_id: int, sha256: str, class_version: int) -> MaskKey:
    """Equal pixels of another class version are another mask."""
    return image_id, f"{sha256} {class_version}" if class_version else sha256


def digest_masks(mask_keys: Iterable[MaskKey]) -> str:
    return hash_bytes(json.dumps(sorted(mask_keys)).encode())


def load_round_masks(
    session: Session, round_ids: Sequence[int], role: RoundRole
) -> defaultdict[int, CountsByMask]:
    """By round id: the masks that had `role`. Those of erased photos are missing."""
    rows = session.execute(
        select(
            RoundImage.round_id,
            RoundImage.image_id,
            Mask.sha256,
            Mask.class_version,
            RoundImage.counts,
        )
        .join(Mask, Mask.id == RoundImage.mask_id)
        .where(RoundImage.round_id.in_(round_ids), RoundImage.role == role)
    )
    masks = defaultdict[int, CountsByMask](dict)
    for round_id, image_id, sha256, class_version, counts in rows:
        masks[round_id][get_mask_key(image_id, sha256, class_version)] = counts
    return masks


def identify_set(masks: CountsByMask, photo_count: int) -> Hashable:
    """Return a key that is equal for equal sets, and unique for a set with erased photos."""
    return digest_masks(masks) if len(masks) == photo_count else object()


def number_sets(keys: Mapping[int, Hashable]) -> dict[int, int]:
    """Number the distinct values of `keys` from 1, in order of first use."""
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys.values()), 1)}
    return {round_id: numbers[key] for round_id, key in keys.items()}


@dataclass(frozen=True)
class StoredCounts:
    """The test photos' pixel counts in each round, with today's patients."""

    by_round: Mapping[int, CountsByMask]
    groups: Mapping[int, int]  # by photo id
    test_ids: set[int]  # of the photos that are in the test set today

    @classmethod
    def load(cls, session: Session, project: Project, round_ids: Sequence[int]) -> StoredCounts:
        images = load_split_rows(session, project) if round_ids else []
        test_ids = {image.id for image in images if is_in_test_set(image)}
        return cls(
            load_round_masks(session, round_ids, RoundRole.TEST), assign_group_ids(images), test_ids
        )

    def find_common_masks(self, round_ids: Sequence[int]) -> list[MaskKey]:
        """The masks that scored every one of these rounds, of photos still in the test set."""
        common = set.intersection(*(set(self.by_round[round_id]) for round_id in round_ids))
        return sorted(key for key in common if key[0] in self.test_ids)

    def score(self, round_id: int, mask_keys: Iterable[MaskKey]) -> DiceScores[ClassDice] | None:
        counts = {key[0]: self.by_round[round_id][key] for key in sorted(mask_keys)}
        if not counts or None in counts.values():
            return None
        return score_counts(np.array([*counts.values()]), [self.groups[i] for i in counts])
