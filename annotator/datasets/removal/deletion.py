"""Delete erased photos' rows, and every row that depends on them."""

from collections.abc import Collection, Mapping, Sequence, Set

from sqlalchemy import Row, delete, select, update
from sqlalchemy.orm import Session

from annotator.projects import tombstones
from annotator.projects.modality import get_modality
from annotator.projects.redaction import transfer_redactions
from annotator.projects.splits import TRAINING_ROLES
from annotator.storage import models
from annotator.storage.models import (
    Event,
    Image,
    InheritedHash,
    Piece,
    Project,
    Proposal,
    Round,
    RoundImage,
)


def find_pieces(
    session: Session,
    projects: Mapping[int, Project],
    photos: Sequence[Row],
    patients: Mapping[int, str | None],
) -> set[int]:
    """Return the ids of the pieces of `photos` and `patients`. Both maps are by project id."""
    piece_ids = set[int]()
    for project_id in {*patients, *(photo.project_id for photo in photos)}:
        project = projects[project_id]
        image_ids = [photo.id for photo in photos if photo.project_id == project_id]
        piece_ids |= get_modality(project).find_piece_ids(
            session, project, image_ids, patients.get(project_id)
        )
    return piece_ids


def delete_pieces(session: Session, piece_ids: Collection[int]) -> None:
    """Delete the pieces, except those that are marked on a remaining cube."""
    if piece_ids:
        used_piece_ids = select(Proposal.piece_id).where(Proposal.piece_id.is_not(None))
        session.execute(
            delete(Piece).where(Piece.id.in_(piece_ids), Piece.id.not_in(used_piece_ids))
        )


def find_trained_rounds(
    session: Session, project_ids: Collection[int], image_ids: Collection[int], hashes: Set[str]
) -> Sequence[Round]:
    """Return the rounds of `project_ids` that learned from `image_ids`, or the files `hashes`."""
    trained = select(RoundImage.round_id).where(
        RoundImage.image_id.in_(image_ids), RoundImage.role.in_(TRAINING_ROLES)
    )
    inherited = select(InheritedHash.round_id).where(InheritedHash.sha256.in_(hashes))
    query = select(Round).where(Round.project_id.in_(project_ids))
    return session.scalars(query.where(Round.id.in_(trained.union(inherited)))).all()


def mark_rounds(session: Session, rounds: Sequence[Round], hashes: Set[str]) -> None:
    """Mark `rounds` as having learned from the erased files `hashes`, and forget those."""
    for round_ in rounds:
        round_.learned_from_erased = True
    session.execute(
        delete(InheritedHash).where(
            InheritedHash.round_id.in_([round_.id for round_ in rounds]),
            InheritedHash.sha256.in_(hashes),
        )
    )


def delete_photos(session: Session, project: Project, photos: Sequence[Row]) -> set[str]:
    """Delete `photos` from `project`, and return the hashes of their masks and probabilities."""
    image_ids = [photo.id for photo in photos]
    transfer_redactions(session, image_ids)
    proposal_ids = select(Proposal.id).where(Proposal.image_id.in_(image_ids))
    file_hashes = {
        *session.scalars(select(models.Mask.sha256).where(models.Mask.image_id.in_(image_ids))),
        *session.scalars(proposal_ids.with_only_columns(Proposal.probabilities_sha256)),
    }
    session.execute(update(Image).where(Image.id.in_(image_ids)).values(label_id=None))
    for table, condition in [
        (models.ErasureNotice, models.ErasureNotice.image_id.in_(image_ids)),
        (models.RemoteTask, models.RemoteTask.image_id.in_(image_ids)),
        (models.Label, models.Label.image_id.in_(image_ids)),
        (models.ReviewAssignment, models.ReviewAssignment.proposal_id.in_(proposal_ids)),
        (models.Verdict, models.Verdict.proposal_id.in_(proposal_ids)),
        (Proposal, Proposal.image_id.in_(image_ids)),
        (RoundImage, RoundImage.image_id.in_(image_ids)),
        (models.Attachment, models.Attachment.image_id.in_(image_ids)),
        (models.Mask, models.Mask.image_id.in_(image_ids)),
        (Event, Event.image_id.in_(image_ids)),
        (Image, Image.id.in_(image_ids)),
    ]:
        session.execute(delete(table).where(condition))
    # A group of near copies is named by one member's hash.
    project_filter = Image.project_id == project.id
    affected_groups = select(Image.duplicate_group).where(
        project_filter, Image.duplicate_group.in_([photo.sha256 for photo in photos])
    )
    for group in session.scalars(affected_groups.distinct()).all():
        members = update(Image).where(project_filter, Image.duplicate_group == group)
        session.execute(
            members.values(duplicate_group=tombstones.hash_project_image(project, group))
        )
    return set(filter(None, file_hashes))
