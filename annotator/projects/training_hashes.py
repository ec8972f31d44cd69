"""The hashes of the files that a model learned from, here or before its round began."""

from collections.abc import Collection

from sqlalchemy import insert, select
from sqlalchemy.orm import Session

from annotator.projects.splits import TRAINING_ROLES
from annotator.storage.models import Image, InheritedHash, Round, RoundImage


def get_training_hashes(session: Session, round_id: int) -> set[str]:
    """Return the SHA-256 of each photo, or cube's values, that the round's model learned from."""
    trained = (
        select(Image.sha256)
        .join(RoundImage)
        .where(RoundImage.round_id == round_id, RoundImage.role.in_(TRAINING_ROLES))
    )
    queries = (
        trained.where(Image.cube.is_(None)),
        trained.where(Image.cube.is_not(None)).with_only_columns(Image.duplicate_group),
        select(InheritedHash.sha256).where(InheritedHash.round_id == round_id),
    )
    return {sha256 for query in queries for sha256 in session.scalars(query)}


def insert_inherited_hashes(session: Session, round_: Round, hashes: Collection[str]) -> None:
    """Record that the initial weights of `round_` had learned from the files `hashes`."""
    if hashes:
        rows = [{"round_id": round_.id, "sha256": sha256} for sha256 in hashes]
        session.execute(insert(InheritedHash), rows)


def inherit_training_hashes(session: Session, round_: Round, start_round: Round) -> None:
    """Record that the training of `round_` started from the model of `start_round`."""
    insert_inherited_hashes(session, round_, get_training_hashes(session, start_round.id))
    round_.learned_from_erased = session.get_one(Round, start_round.id).learned_from_erased
