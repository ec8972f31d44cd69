import pytest

from annotator.projects.repository import create_project
from tests.annotator.classes.helpers import add_labelled_photos, draw_bands
from tests.fake_learner import register_fake_learner
from tests.support import add_photos, publish_masks


@pytest.fixture
def fake_learner():
    with register_fake_learner() as name:
        yield name


@pytest.fixture
def project(home):
    """Classes a, b and c. p0 has all three, p1 only a, p2 nothing; p8 and p9 have proposals."""
    project = create_project(home, "tissues", classes=["a", "b", "c"])
    add_labelled_photos(home, project, {0: draw_bands(1, 2, 3), 1: draw_bands(1), 2: draw_bands()})
    add_photos(home, project, [8, 9])
    publish_masks(home, project, lambda image: draw_bands(2, 3))
    return project
