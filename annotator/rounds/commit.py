"""Record a trained model, as a round or as a draft, in one transaction."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sqlalchemy import insert
from sqlalchemy.orm import Session

from annotator.projects.repository import get_latest_round
from annotator.projects.splits import recompute_splits
from annotator.projects.training_hashes import inherit_training_hashes
from annotator.rounds.records import RoundRecord
from annotator.rounds.snapshot import Snapshot, check_snapshot
from annotator.storage.models import Image, Project, Round, RoundImage, RoundRole, Split


@dataclass(frozen=True)
class TrainedModel:
    snapshot: Snapshot
    record: RoundRecord
    model_sha256: str
    used_pool: bool = False  # it learned from unlabelled images too
    # By test image id, for each class: the true positive, false positive and false negative pixels.
    test_counts: Mapping[int, list[list[int]]] = field(default_factory=dict)
    start_round: Round | None = None  # whose model its training started from


def insert_round(session: Session, project: Project, model: TrainedModel) -> Round:
    """Add the next round, and put its model in use unless it failed the gate.

    An automatic round does not override a `round use` that came while it trained.
    """
    latest = get_latest_round(session, project)
    round_ = _insert_model(session, project, model, latest.require_number() + 1 if latest else 1)
    stored_project = session.get_one(Project, project.id)
    baseline = model.snapshot.in_use
    was_overridden = stored_project.model_round_id != (baseline and baseline.id)
    if model.record.gate.outcome != "failed" and not (model.record.automatic and was_overridden):
        stored_project.model_round_id = round_.id
    return round_


def insert_draft(session: Session, project: Project, model: TrainedModel) -> Round:
    """Add a model that has no round number, and is never put in use."""
    return _insert_model(session, project, model, number=None)


def _insert_model(
    session: Session, project: Project, model: TrainedModel, number: int | None
) -> Round:
    check_snapshot(session, project, model.snapshot, model.used_pool)
    round_ = Round(
        project_id=project.id,
        number=number,
        model_sha256=model.model_sha256,
        record=model.record.model_dump(mode="json"),
    )
    session.add(round_)
    session.flush()
    _insert_round_images(session, round_, model)
    if model.start_round:
        inherit_training_hashes(session, round_, model.start_round)
    for image_id, split in model.snapshot.held_out.items():
        if (image := session.get(Image, image_id)) and image.split == Split.POOL:
            image.split = split
    recompute_splits(session, project)  # photos may have been imported during training
    return round_


def _insert_round_images(session: Session, round_: Round, model: TrainedModel) -> None:
    snapshot = model.snapshot
    images_by_role = {
        RoundRole.TRAIN: snapshot.training,
        RoundRole.UNLABELLED: snapshot.pool if model.used_pool else [],
        RoundRole.VALIDATION: snapshot.validation,
        RoundRole.TEST: snapshot.test,
    }
    session.execute(
        insert(RoundImage),
        [
            {
                "round_id": round_.id,
                "image_id": image.id,
                "mask_id": image.known_label.mask_id
                if image.known_label and role != RoundRole.UNLABELLED
                else None,
                "role": role,
                "counts": model.test_counts.get(image.id),
            }
            for role, images in images_by_role.items()
            for image in images
        ],
    )
