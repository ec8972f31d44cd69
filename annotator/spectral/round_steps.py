"""What a round does differently for cubes: it scores by folds, and proposes region by region."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sqlalchemy import exists, select
from sqlalchemy.orm import Session, joinedload

from annotator.imaging.masks import compute_stored_dice, load_mask, store_mask
from annotator.projects.modality import get_modality
from annotator.projects.proposal_states import (
    TransitionCause,
    create_proposal,
    supersede_proposal,
)
from annotator.projects.repository import list_images
from annotator.review.queue import is_in_review
from annotator.review.ranking import rank_queue
from annotator.review.region_composition import get_burn_classes
from annotator.review.rejections import get_rejected_masks
from annotator.rounds.commit import TrainedModel, insert_round
from annotator.rounds.learner_factory import load_learner, train_learner
from annotator.rounds.records import Gate, get_training_calibrations
from annotator.rounds.round_plan import RoundPlan, build_record
from annotator.rounds.snapshot import Snapshot, watch_for_withdrawals
from annotator.spectral.bundle import check_calibrations
from annotator.spectral.cube import to_learner_cube
from annotator.spectral.fold_inputs import build_labelled_cubes
from annotator.spectral.protocol.locations import get_piece_boxes
from annotator.spectral.region_notes import build_region_note
from annotator.storage.home import Home
from annotator.storage.models import (
    ACTIVE_SPLITS,
    Attachment,
    Image,
    Mask,
    Origin,
    Project,
    Proposal,
    ProposalState,
    Round,
    Split,
)
from learner.acquisition.candidate_masks import SIMILARITY_DICE_THRESHOLD
from learner.core.types import ClassMap, Predictor, Progress
from learner.spectral.cross_validation import Folds, get_fold_gap, score_folds
from learner.spectral.regions import extract_regions
from learner.spectral.scores import FoldScores
from learner.spectral.settings import SpectralSettings

_NO_FOLDS_NOTE = "There is no score. One needs marks far enough apart to hold some out."


@dataclass(frozen=True)
class ProposedRegion:
    mask_sha256: str
    piece_id: int | None
    note: str | None


@dataclass(frozen=True)
class MappedCube:
    image_id: int
    map_sha256: str
    regions: list[ProposedRegion]


def cross_validate(
    home: Home,
    project: Project,
    images: Sequence[Image],
    settings: SpectralSettings,
    seed: int,
    progress: Progress,
    gap: int | None = None,
) -> FoldScores | None:
    if not (settings.folds and (labelled_cubes := build_labelled_cubes(home, images))):
        return None
    folds = Folds(labelled_cubes, settings, gap or get_fold_gap([settings]), seed)
    return score_folds(
        folds, settings, len(project.classes), [*get_burn_classes(project).values()], progress
    )


def _extract_proposed_regions(
    home: Home, project: Project, image: Image, class_map: ClassMap
) -> list[ProposedRegion]:
    with home.read() as session:
        piece_boxes = get_piece_boxes(home, session, image)
        rejected = get_rejected_masks(session, Proposal.image_id == image.id)[image.id]
    labelled = (
        load_mask(home, image.label.mask.sha256) > 0
        if image.label
        else np.zeros(class_map.shape, bool)
    )
    pieces = list(piece_boxes)
    proposed = []
    for region in extract_regions(
        class_map, labelled, [*get_burn_classes(project).values()], [*piece_boxes.values()]
    ):
        piece = None if region.box is None else pieces[region.box]
        if piece and piece.class_id is None:
            continue  # burnt at a temperature that is no class
        sha256 = store_mask(
            home, region.mask(class_map.shape, (piece and piece.class_id) or region.number)
        )
        if all(
            compute_stored_dice(home, sha256, other) < SIMILARITY_DICE_THRESHOLD
            for other in rejected
        ):
            note = build_region_note(project, region.number, piece).text
            proposed.append(ProposedRegion(sha256, piece.id if piece else None, note))
    return proposed


def map_cubes(
    home: Home, project: Project, learner: Predictor, images: Sequence[Image], progress: Progress
) -> list[MappedCube]:
    mapped: list[MappedCube] = []
    for image, prediction in zip(
        images, learner.predict(to_learner_cube(home, i) for i in images), strict=True
    ):
        class_map = prediction.mask
        mapped.append(
            MappedCube(
                image.id,
                store_mask(home, class_map),
                _extract_proposed_regions(home, project, image, class_map),
            )
        )
        progress("Classifying cubes", len(mapped), len(images))
    return mapped


def insert_region_proposals(
    home: Home, session: Session, round_: Round, mapped: Sequence[MappedCube]
) -> int:
    """Replace the regions of `mapped` that are not in review. Return the number inserted.

    A region that overlaps one in review is left out.
    """
    is_mapped = Proposal.image_id.in_([cube.image_id for cube in mapped])
    retained_hashes = defaultdict(list)
    for previous, is_retained in session.execute(
        select(Proposal, is_in_review()).where(
            is_mapped, Proposal.state.in_([ProposalState.OPEN, ProposalState.DISPUTED])
        )
    ).all():
        if is_retained:
            retained_hashes[previous.image_id].append(previous.mask.sha256)
        else:
            supersede_proposal(previous, TransitionCause.NEWER_ROUND)
    reader_count, rank = session.get_one(Project, round_.project_id).readers, 0
    for cube in mapped:
        image = session.get(Image, cube.image_id)
        if image is None or image.split == Split.SET_ASIDE:
            continue
        session.add(
            Attachment(
                image_id=cube.image_id, kind="map", sha256=cube.map_sha256, round_id=round_.id
            )
        )
        for region in cube.regions:
            if all(
                compute_stored_dice(home, region.mask_sha256, other) < 0.5
                for other in retained_hashes[cube.image_id]
            ):
                mask = Mask(
                    image_id=cube.image_id,
                    sha256=region.mask_sha256,
                    origin=Origin.MODEL,
                    round_id=round_.id,
                )
                create_proposal(
                    session,
                    round_.project_id,
                    mask,
                    reader_count,
                    round_id=round_.id,
                    piece_id=region.piece_id,
                    note=region.note,
                    rank=(rank := rank + 1),
                )
    return rank


def run_cube_round(
    home: Home, project: Project, snapshot: Snapshot, plan: RoundPlan, progress: Progress
) -> int:
    assert isinstance(plan.settings, SpectralSettings)
    start_time = time.monotonic()
    with watch_for_withdrawals(home, project, snapshot, False, progress) as progress:
        model = train_learner(
            home, snapshot, plan.learner, plan.settings, len(project.classes), plan.seed, progress
        )
        folds = cross_validate(home, project, snapshot.training, plan.settings, plan.seed, progress)
        mapped = map_cubes(home, project, model, snapshot.to_propose, progress)
    gate = Gate(outcome="not gated", reason="the model learns from every labelled pixel")
    record = build_record(project, snapshot, plan, model, gate)
    record.seconds = round(time.monotonic() - start_time, 1)
    record.folds = folds
    if plan.settings.folds and not folds:
        record.notes.append(_NO_FOLDS_NOTE)
    counts = folds.counts_by_cube if folds else {}
    trained = TrainedModel(snapshot, record, home.files.put(model.save()), test_counts=counts)
    with home.write(project) as session:
        round_ = insert_round(session, project, trained)
        insert_region_proposals(home, session, round_, mapped)
        round_.is_complete = True
        rank_queue(session, project)
    return round_.require_number()


def propose_for_cubes(home: Home, project: Project, model_round: Round, progress: Progress) -> int:
    """Map the cubes that the model of `model_round` has not mapped, and propose their regions."""
    is_mapped = exists().where(
        Attachment.image_id == Image.id, Attachment.round_id == model_round.id
    )
    with home.read() as session:
        query = select(Image).where(
            Image.project_id == project.id, Image.split.in_(ACTIVE_SPLITS), ~is_mapped
        )
        images = session.scalars(query.options(joinedload(Image.label)).order_by(Image.id)).all()
        get_modality(project).check_training_images(list_images(session, project))
        if model_round.record.get("imported"):
            check_calibrations(images, get_training_calibrations(session, model_round))
    if not images:
        return 0
    mapped = map_cubes(home, project, load_learner(home, project, model_round), images, progress)
    with home.write(project) as session:
        session.get_one(Round, model_round.id).is_complete = True  # an imported one was not
        return insert_region_proposals(home, session, model_round, mapped)
