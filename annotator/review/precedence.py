"""The precedence of masks, for every source: page, import, sync and verdict table."""

from collections.abc import Callable, Iterable
from enum import Enum, auto

from sqlalchemy.orm import Session

from annotator.storage.models import HUMAN_ORIGINS, Label, Mask, Origin, Proposal, Verdict


class Authority(Enum):
    UNREVIEWED = auto()  # a model's mask without a verdict
    ACCEPTED = auto()  # a model's mask that a person accepted unchanged
    CORRECTED = auto()  # a model's mask that a person changed
    DRAWN = auto()  # made by a person here, on a blank proposal
    IMPORTED = auto()  # a person's mask from a file, or the outcome of its review


# The labels that a new mask of each authority displaces. A model's mask displaces none that a
# person gave, and a person's correction displaces an earlier one.
_DISPLACES: dict[Authority, set[Authority]] = {
    Authority.UNREVIEWED: set(),
    Authority.ACCEPTED: {Authority.UNREVIEWED},
    Authority.CORRECTED: {Authority.UNREVIEWED, Authority.ACCEPTED, Authority.CORRECTED},
    Authority.DRAWN: set(Authority) - {Authority.IMPORTED},
    Authority.IMPORTED: set(Authority),
}


def can_displace(new: Authority, current: Authority) -> bool:
    return current in _DISPLACES[new]


def get_file_authority(origin: Origin, has_verdict: bool = False) -> Authority:
    """Return the authority of an imported mask, whose file may carry a verdict."""
    if origin == Origin.MODEL:
        return Authority.ACCEPTED if has_verdict else Authority.UNREVIEWED
    return Authority.IMPORTED if origin in HUMAN_ORIGINS else Authority.CORRECTED


def get_verdict_authority(proposal: Proposal, mask: Mask) -> Authority:
    """Return the authority that `mask` has once it is accepted as the answer to `proposal`."""
    if proposal.is_imported_for_review:
        return Authority.IMPORTED
    if mask.origin in HUMAN_ORIGINS:
        return Authority.DRAWN
    return get_file_authority(mask.origin, has_verdict=True)


def get_label_authority(session: Session, label: Label) -> Authority:
    if label.verdict_id is None:
        return get_file_authority(label.mask.origin)
    return get_verdict_authority(session.get_one(Verdict, label.verdict_id).proposal, label.mask)


def select_label(
    session: Session, candidates: Iterable[Label], is_coarser: Callable[[Mask, Mask], bool]
) -> Label | None:
    """Return the label that remains after applying `candidates` in order, oldest first.

    `is_coarser(a, b)` is whether `a` is partial in the classes of `b`. Then `b` takes precedence.
    """
    current = None
    for label in candidates:
        if current and is_coarser(label.mask, current.mask):
            continue
        if (
            current is None
            or is_coarser(current.mask, label.mask)
            or label.is_baseline
            or can_displace(
                get_label_authority(session, label), get_label_authority(session, current)
            )
        ):
            current = label
    return current
