"""Read a project's photos, masks and probabilities as arrays, by the ids in its records."""

from sqlalchemy.orm import Session

from annotator.imaging.image_io import decode_image
from annotator.imaging.masks import load_mask, load_probabilities
from annotator.projects.class_mapping import get_class_mapping
from annotator.projects.redaction import Redactor, black_out
from annotator.review.queue import find_proposal
from annotator.storage.home import Home
from annotator.storage.models import MODEL_ORIGINS, Image, Mask, Project, Split
from annotator.utils.errors import ConflictError, NotFoundError
from learner.core.types import ClassMap, Pixels, Probabilities
from learner.ops.resize import resize_planes


def _find_image(session: Session, project: Project, image_id: int) -> Image:
    image = session.get(Image, image_id)
    if image is None or image.project_id != project.id:
        raise NotFoundError("photo", image_id, f"This project has no photo {image_id}.")
    return image


def _check_not_test_photo(image: Image) -> None:
    if (image.former_split or image.split) == Split.TEST:
        raise ConflictError(
            "test set", f"{image.name} is a test photo, so a model's output for it is not shown."
        )


def read_photo(home: Home, project: Project, image_id: int) -> Pixels:
    """Return a photo upright and at full size, as uint8 RGB of shape (height, width, 3).

    Redacted regions are black. For a cube, this is its colour rendering.
    """
    with home.read() as session:
        image = _find_image(session, project, image_id)
    pixels, _ = decode_image(home.files.read(image.sha256))
    return black_out(pixels, Redactor(home).find_boxes(image))


def read_mask(home: Home, project: Project, mask_id: int) -> ClassMap:
    """Return the mask of a label, proposal or verdict, as uint8 of shape (height, width).

    0 is the background, and value `i` is `project.classes[i - 1]`.
    """
    with home.read() as session:
        mask = session.get(Mask, mask_id)
        image = session.get(Image, mask.image_id) if mask else None
    if mask is None or image is None or image.project_id != project.id:
        raise NotFoundError("mask", mask_id, f"This project has no mask {mask_id}.")
    if mask.origin in MODEL_ORIGINS:
        _check_not_test_photo(image)
    mapping, values = get_class_mapping(project, mask.class_version), load_mask(home, mask.sha256)
    if not mapping.is_complete(values):
        raise ConflictError(
            "classes", f"The mask {mask_id} predates a class that was added or split since."
        )
    return mapping.convert_mask(values)


def read_probabilities(home: Home, project: Project, proposal_id: int) -> Probabilities:
    """Return a proposal's class probabilities, as float32 of shape (1 + classes, height, width).

    Plane 0 is the background. They are stored in 8 bits, at up to 640 pixels, and are resized to
    the photo. Their argmax may differ from the proposed mask, which is post-processed.
    """
    with home.read() as session:
        proposal = find_proposal(session, project, proposal_id)
        image, class_version = proposal.image, proposal.mask.class_version
    _check_not_test_photo(image)
    if proposal.probabilities_sha256 is None:
        raise NotFoundError(
            "probabilities", proposal_id, f"The proposal {proposal_id} has no stored probabilities."
        )
    class_count = len(get_class_mapping(project, class_version).source_classes)
    planes = load_probabilities(home, proposal.probabilities_sha256, class_count)
    return resize_planes(planes.clip(0, 1), image.size)  # rounding can take plane 0 below zero
