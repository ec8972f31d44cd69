import numpy as np
import pytest

from annotator.review.editing.uncertainty import find_uncertain_pixels, has_usable_probabilities
from annotator.storage.models import Split
from annotator.utils.errors import NotFoundError
from learner.core.types import Prediction
from tests.support import add_photos, list_queue, publish_masks


@pytest.fixture
def proposal(home, burn_project):
    """The model hesitates between two classes in rows 0 to 9, and is sure of all others."""
    probabilities = np.zeros((4, 96, 128), np.float32)
    probabilities[:, :10] = np.reshape([0, 0.6, 0.4, 0], (4, 1, 1))
    probabilities[:, 10:20] = np.reshape([0.1, 0.1, 0.1, 0.7], (4, 1, 1))
    probabilities[0, 20:] = 1
    prediction = Prediction(probabilities.argmax(0).astype(np.uint8), probabilities)
    add_photos(home, burn_project, [0], masks=True)
    add_photos(home, burn_project, [1])
    publish_masks(home, burn_project, lambda _: prediction)
    return list_queue(home, burn_project)[0]


def test_pixels_with_two_likely_classes_are_uncertain(home, burn_project, proposal):
    is_uncertain = find_uncertain_pixels(home, burn_project, proposal)
    assert is_uncertain[:10].all()
    assert not is_uncertain[10:].any()


def test_test_photo_has_no_uncertainty(home, burn_project, proposal):
    proposal.image.split = Split.TEST
    assert not has_usable_probabilities(proposal, proposal.image)
    with pytest.raises(NotFoundError):
        find_uncertain_pixels(home, burn_project, proposal)
