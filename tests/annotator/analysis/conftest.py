import pytest

from annotator.rounds.pipeline import run_round
from tests.shifting_learner import register_shifting_learner
from tests.support import add_photos


@pytest.fixture
def shifting_learner():
    with register_shifting_learner() as name:
        yield name


@pytest.fixture
def study(home, project, shifting_learner):
    """Round 1 trained on p0 to p2. p4 to p7 are the test set, and p8 to p10 the cohort Leeds."""
    options = {"masks": True, "patient_pattern": "{patient}.png", "accept_patients": True}
    add_photos(home, project, range(3), **options)
    add_photos(home, project, range(4, 8), test=True, **options)
    add_photos(home, project, range(8, 11), cohort="Leeds", **options)
    return run_round(home, project, shifting_learner)
