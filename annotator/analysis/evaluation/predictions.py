"""Predict the masks of a set of photos. A round's predictions in its own project are stored.

The stored ones let the report show cohorts and failures in a process that loads no model.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched

import cv2
import numpy as np
from sqlalchemy import select

from annotator.analysis.evaluation.photo_sets import PhotoSet
from annotator.imaging.image_io import encode_image
from annotator.storage.garbage_collection import protect_from_gc
from annotator.storage.home import Home
from annotator.storage.models import Attachment, Image, Project, Round
from learner.core.types import ClassMap, Photo, Progress

type PredictMasks = Callable[[Iterable[Photo]], Iterator[ClassMap]]

_PREDICTIONS_PER_TRANSACTION = 20


@dataclass(frozen=True)
class CompressedMask:
    """A mask as a PNG, so that thousands fit in memory."""

    content: bytes

    @classmethod
    def encode(cls, mask: ClassMap) -> CompressedMask:
        return cls(encode_image(mask, "PNG"))

    def decode(self) -> ClassMap:
        return np.asarray(cv2.imdecode(np.frombuffer(self.content, np.uint8), cv2.IMREAD_GRAYSCALE))


type MasksByImageId = Mapping[int, CompressedMask]


def iterate_predictions(
    photo_set: PhotoSet, images: Sequence[Image], predict: PredictMasks, progress: Progress
) -> Iterator[tuple[int, CompressedMask]]:
    """Yield the id and the predicted mask of each of `images`."""
    masks = predict(map(photo_set.load_input, images))
    for done, (image, mask) in enumerate(zip(images, masks, strict=True), 1):
        yield image.id, CompressedMask.encode(mask)
        progress("Predicting", done, len(images))


def _get_attachment_kind(project: Project) -> str:
    """A merge of classes renumbers a model's masks, so the kind names their version."""
    return f"prediction {project.class_version}"


def load_stored_predictions(photo_set: PhotoSet, round_: Round) -> dict[int, CompressedMask]:
    """Return the intact masks that `round_` has predicted for `photo_set`, by image id."""
    files, image_ids = photo_set.home.files, {image.id for image in photo_set.images}
    query = select(Attachment.image_id, Attachment.sha256).where(
        Attachment.round_id == round_.id,
        Attachment.kind == _get_attachment_kind(photo_set.project),
    )
    with photo_set.home.read() as session:
        rows = session.execute(query).all()
    return {
        image_id: CompressedMask(files.read(sha256))
        for image_id, sha256 in rows
        if image_id in image_ids and not files.find_fault(sha256)
    }


def _store_predictions(home: Home, project: Project, round_: Round, masks: MasksByImageId) -> None:
    hashes = {image_id: home.files.put(mask.content) for image_id, mask in masks.items()}
    kind = _get_attachment_kind(project)
    query = select(Attachment).where(
        Attachment.round_id == round_.id, Attachment.kind == kind, Attachment.image_id.in_(hashes)
    )
    with home.write(project) as session:
        for damaged in session.scalars(query):
            session.delete(damaged)
        session.add_all(
            Attachment(image_id=image_id, kind=kind, sha256=hashes[image_id], round_id=round_.id)
            for image_id in session.scalars(select(Image.id).where(Image.id.in_(hashes))).all()
        )


def load_or_predict(
    photo_set: PhotoSet, round_: Round, predict: PredictMasks, progress: Progress
) -> MasksByImageId:
    """Return the masks of `round_` for photos of its project, and store those that are new."""
    masks = load_stored_predictions(photo_set, round_)
    if missing_images := [image for image in photo_set.images if image.id not in masks]:
        predictions = iterate_predictions(photo_set, missing_images, predict, progress)
        with protect_from_gc(photo_set.home):
            for batch in batched(predictions, _PREDICTIONS_PER_TRANSACTION, strict=False):
                _store_predictions(photo_set.home, photo_set.project, round_, dict(batch))
                masks.update(batch)
    return masks
