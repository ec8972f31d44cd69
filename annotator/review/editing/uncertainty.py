"""Where the model is unsure of a proposal."""

import numpy as np

from annotator.imaging.masks import load_probabilities
from annotator.storage.home import Home
from annotator.storage.models import MODEL_ORIGINS, Image, Project, Proposal, Split
from annotator.utils.errors import NotFoundError
from learner.core.types import ClassMap

MIN_CONFIDENT_MARGIN = 0.5  # between the two largest probabilities, such as 0.75 and 0.25


def has_usable_probabilities(proposal: Proposal, image: Image) -> bool:
    """Return whether tools may use the model's probabilities.

    They may not on a test photo, nor on a blank or a person's mask: its repair can score a model.
    """
    return (
        proposal.probabilities_sha256 is not None
        and proposal.mask.origin in MODEL_ORIGINS
        and image.split != Split.TEST
    )


def find_uncertain_pixels(home: Home, project: Project, proposal: Proposal) -> ClassMap:
    """Return 1 where the two likeliest classes are close, at the probabilities' resolution."""
    sha256 = proposal.probabilities_sha256
    if sha256 is None or not has_usable_probabilities(proposal, proposal.image):
        raise NotFoundError(
            "probabilities", proposal.id, "The model's uncertainty is not available for this photo."
        )
    *_, second, first = np.sort(load_probabilities(home, sha256, len(project.classes)), axis=0)
    return (first - second < MIN_CONFIDENT_MARGIN).view(np.uint8)
