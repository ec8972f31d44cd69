import pytest

from annotator.review.verdicts import set_readers
from tests.support import add_photos, list_queue, make_square_masker, publish_masks


@pytest.fixture
def first_proposal(home, project):
    """The first of eight proposals, in a project with two readers."""
    set_readers(home, project, 2)
    add_photos(home, project, [0], masks=True)
    add_photos(home, project, range(1, 9))
    publish_masks(home, project, make_square_masker(10))
    return list_queue(home, project)[0]
