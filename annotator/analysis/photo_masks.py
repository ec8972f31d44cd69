"""One photo's current mask for a script: its label, or else a model's open proposal."""

import time
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from annotator.datasets.exporting.provenance import ProvenanceIndex
from annotator.formats.provenance import Provenance, embed_in_png
from annotator.imaging.masks import encode_mask_file, load_mask
from annotator.jobs.queue import submit_job
from annotator.jobs.records import Job, JobStatus, delete_job, find_job
from annotator.projects.class_mapping import is_model_retired
from annotator.projects.modality import Capability, require_capability
from annotator.review.verdicts import mark_viewed
from annotator.storage.home import Home
from annotator.storage.models import (
    ACTIVE_SPLITS,
    HUMAN_ORIGINS,
    Image,
    Origin,
    Project,
    Proposal,
    ProposalState,
    Round,
    Split,
    User,
)
from annotator.utils.errors import ConflictError, NotFoundError, UserError
from learner.core.types import ClassMap

_POLL_INTERVAL_SECONDS = 0.05
_REVIEW_REASON = "its mask was rejected, or its review is not finished"


class NoMaskError(ConflictError):
    """The photo `image_id` has no label, and may not get a model's mask now."""

    def __init__(self, image_id: int, reason: str) -> None:
        super().__init__("mask", f"Photo {image_id} has no mask: {reason}.")
        self.image_id = image_id


class PredictionPendingError(UserError):
    """The prediction is queued or running. The same call returns it later."""

    def __init__(self) -> None:
        super().__init__(
            "The mask is not ready: the model is loading, or no worker is running. Retry."
        )


@dataclass(frozen=True)
class PhotoMask:
    image: Image
    pixels: ClassMap
    provenance: Provenance
    round_number: int | None  # whose model proposed it

    def encode_png(self) -> bytes:
        content = encode_mask_file(self.pixels, len(self.provenance.classes))
        return embed_in_png(content, self.provenance)


def _predates_classes(session: Session, project: Project, image: Image, proposal: Proposal) -> bool:
    """Return whether the mask was copied across a split or an addition, so its shares are wrong."""
    if not proposal.is_converted:
        return False
    if proposal.mask.round_id is None:
        return image.partial_label is not None
    return is_model_retired(project, session.get_one(Round, proposal.mask.round_id))


def _find_photo_mask(home: Home, project: Project, image_id: int, user: User) -> PhotoMask | None:
    """Return None if a model may propose a mask, and has not yet."""
    proposal = None
    with home.read() as session:
        image = session.get(Image, image_id)
        if image is None or image.project_id != project.id:
            raise NotFoundError("photo", image_id, f"This project has no photo {image_id}.")
        if image.split == Split.SET_ASIDE:
            raise NoMaskError(image_id, "it is set aside")
        label = image.label
        if image.split not in ACTIVE_SPLITS and not (label and label.mask.origin in HUMAN_ORIGINS):
            raise NoMaskError(
                image_id, "no model may mask a test photo, a near copy or a test patient's photo"
            )
        if label:
            mask = label.mask
        else:
            query = select(Proposal).where(
                Proposal.image_id == image_id, Proposal.state != ProposalState.REPLACED
            )
            proposals = session.scalars(query.options(joinedload(Proposal.mask))).all()
            proposal = next((p for p in proposals if p.state == ProposalState.OPEN), None)
            if proposal is None or proposal.mask.origin != Origin.MODEL:
                if all(p is proposal and p.mask.origin == Origin.BLANK for p in proposals):
                    return None
                raise NoMaskError(image_id, _REVIEW_REASON)
            if _predates_classes(session, project, image, proposal):
                return None
            mask = proposal.mask
        pixels = load_mask(home, mask.sha256)
        index = ProvenanceIndex(session, project, publish=False, image_id=image_id)
        provenance = index.describe_mask(mask, pixels, label)
    if proposal:
        mark_viewed(home, proposal, user.id)
    return PhotoMask(image, pixels, provenance, index.get_round_number(mask))


def _run_prediction(
    home: Home, project: Project, image_id: int, user: User, timeout: float
) -> None:
    deadline = time.monotonic() + timeout
    job = Job(
        id=f"predict{image_id}",  # so that a retry joins the same job
        kind="predict",
        project_key=project.key,
        parameters={"image_id": image_id},
        user_name=user.name,
    )
    job = submit_job(home, project, job)
    with suppress(NotFoundError):  # another request for this photo saw it finish, and deleted it
        while job.is_active:
            if time.monotonic() >= deadline:
                raise PredictionPendingError
            time.sleep(_POLL_INTERVAL_SECONDS)
            job = find_job(home, project, job.id)
        delete_job(home, job)
        if job.status != JobStatus.SUCCEEDED:
            reason = f"its job ended with status '{job.status}'. {job.message}"
            raise NoMaskError(image_id, reason.rstrip(". "))


def get_photo_mask(
    home: Home, project: Project, image_id: int, user: User, timeout: float
) -> PhotoMask:
    """Return the photo's label, or else a model's mask, which also joins the review queue.

    Raises:
        PredictionPendingError: The worker has not proposed within `timeout` seconds.
    """
    require_capability(project, Capability.SINGLE_PREDICTION)
    if photo_mask := _find_photo_mask(home, project, image_id, user):
        return photo_mask
    _run_prediction(home, project, image_id, user, timeout)
    if photo_mask := _find_photo_mask(home, project, image_id, user):
        return photo_mask
    raise NoMaskError(image_id, _REVIEW_REASON)
