"""What the editing tools know about a proposal's photo: pixels, probabilities and embeddings."""

import logging
from contextlib import suppress
from functools import lru_cache, partial

from annotator.imaging.image_io import StoredImage, to_learner_input
from annotator.imaging.masks import load_probabilities
from annotator.projects.modality import get_modality
from annotator.review.editing.sam_client import SamClient, SamUnavailableError
from annotator.review.editing.uncertainty import has_usable_probabilities
from annotator.storage.blob_store import StoredFileError
from annotator.storage.home import Home
from annotator.storage.models import Image, Origin, Project, Proposal
from learner.core.types import Pixels, Probabilities, Spectra
from learner.ops.crops import CropRegion
from learner.ops.mask_editing import Box
from learner.prompting import geometry
from learner.prompting.stroke_window import Embedding, PhotoEvidence, embed_spectra

logger = logging.getLogger(__name__)

PREFETCH_THRESHOLD = 0.85  # above this acceptance probability, prefetch only on request
_PREFETCHED_STROKE_CROPS = 2


def _get_probabilities_hash(proposal: Proposal) -> str | None:
    is_usable = has_usable_probabilities(proposal, proposal.image)
    return proposal.probabilities_sha256 if is_usable else None


@lru_cache(maxsize=8)
def _load_probabilities(home: Home, sha256: str | None, class_count: int) -> Probabilities | None:
    return load_probabilities(home, sha256, class_count) if sha256 else None


@lru_cache(maxsize=8)
def _load_pixels(home: Home, image: StoredImage) -> Pixels:
    return to_learner_input(home, image).pixels()


@lru_cache(maxsize=256)
def _list_crops(
    home: Home, sha256: str | None, class_count: int, size: tuple[int, int]
) -> list[CropRegion]:
    return geometry.list_likely_crops(_load_probabilities(home, sha256, class_count), size)


def list_likely_crops(home: Home, project: Project, proposal: Proposal) -> list[CropRegion]:
    sha256 = _get_probabilities_hash(proposal)
    return _list_crops(home, sha256, len(project.classes), proposal.image.size)


def prefetch_embedding(
    sam_client: SamClient, project: Project, proposal: Proposal, *, on_screen: bool = False
) -> None:
    """Request the photo's embeddings in the background, if a repair is likely."""
    if not on_screen and (proposal.acceptance_probability or 0) >= PREFETCH_THRESHOLD:
        return
    home, image, is_blank = sam_client.home, proposal.image, proposal.mask.origin == Origin.BLANK
    with suppress(StoredFileError):  # a gesture that needs the file reports it
        crops = list_likely_crops(home, project, proposal)
        if is_blank:
            sam_client.prefetch(image, crops, on_screen)
        if get_modality(project).load_input(home, image).spectra is None:
            sam_client.prefetch(image, crops[:_PREFETCHED_STROKE_CROPS], on_screen, "dinov2")
        if on_screen:
            if not is_blank:
                sam_client.prefetch(image, crops, on_screen)
            _load_pixels(home, StoredImage(image.sha256, image.size))


def _embed_photo(
    sam_client: SamClient, image: Image, likely_crops: list[CropRegion], box: Box
) -> tuple[CropRegion, Embedding] | None:
    crops = [*likely_crops, *sam_client.list_embedded_crops(image)]
    crop = geometry.select_crop(box, crops, image.size)
    try:
        return crop, sam_client.embed(image, crop)
    except SamUnavailableError as error:
        logger.info("A stroke spreads by colour alone: %s", error)
        return None


def _embed_cube(spectra: Spectra, size: tuple[int, int], box: Box) -> tuple[CropRegion, Embedding]:
    crop = geometry.get_crop_around(box, size)
    return crop, embed_spectra(spectra, crop, size)


def load_evidence(sam_client: SamClient, project: Project, proposal: Proposal) -> PhotoEvidence:
    home, image = sam_client.home, proposal.image
    probabilities = _load_probabilities(
        home, _get_probabilities_hash(proposal), len(project.classes)
    )
    if spectra := get_modality(project).load_input(home, image).spectra:
        return PhotoEvidence(None, probabilities, partial(_embed_cube, spectra, image.size))
    embed = partial(_embed_photo, sam_client, image, list_likely_crops(home, project, proposal))
    return PhotoEvidence(
        _load_pixels(home, StoredImage(image.sha256, image.size)), probabilities, embed
    )
