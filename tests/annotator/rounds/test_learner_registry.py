"""A learner that is only registered works in rounds, comparisons and on the project page."""

import subprocess
import sys

import pytest

from annotator.analysis.comparison.photos import PhotoComparison
from annotator.projects.repository import get_round_in_use
from annotator.review.project_status import project_status
from annotator.rounds.learner_factory import load_learner
from annotator.rounds.pipeline import run_round
from annotator.web import create_app
from learner.core.registry import PHOTO_LEARNERS, UnknownLearnerError
from tests.annotator.web.clients import create_member_client
from tests.fake_learner import FakeLearner, register_fake_learner
from tests.support import add_photos


@pytest.fixture
def fake_learners(home, project):
    add_photos(home, project, range(4), masks=True)
    add_photos(home, project, range(4, 7))
    with register_fake_learner("fake"), register_fake_learner("twin"):
        yield ["fake", "twin"]


def test_run_round_trains_stores_and_proposes_with_registered_learner(home, project, fake_learners):
    summary = run_round(home, project, "fake", {"margin": "9"})

    assert (summary.learner, summary.settings["margin"]) == ("fake", 9)
    assert project_status(home, project).pending == 3
    with home.read() as session:
        stored_round = get_round_in_use(session, project)
    learner = load_learner(home, project, stored_round)
    assert (type(learner), learner.label_count, learner.settings.margin) == (FakeLearner, 4, 9)


def test_compare_separates_learners_with_equal_settings(home, project, fake_learners, tmp_path):
    comparison = PhotoComparison(home, project, fake_learners, tmp_path / "comparison").run(
        seed_count=1
    )

    assert [result.name for result in comparison.contenders] == fake_learners
    assert len(list((tmp_path / "comparison" / "trials").iterdir())) == 2


def test_project_page_lists_registered_learners(home, project, fake_learners):
    client = create_member_client(
        create_app(home, "the-token"), home, "Ada", project, is_owner=True
    )

    page = client.get("/", follow_redirects=True).text

    assert '<option value="fake">Fake</option>' in page


def test_run_round_rejects_unregistered_learner(home, project):
    with pytest.raises(UnknownLearnerError) as error:
        run_round(home, project, "fake")
    assert (error.value.learner_name, error.value.choices) == ("fake", list(PHOTO_LEARNERS))


def test_register_rejects_duplicate_name():
    with pytest.raises(ValueError, match="quick"):
        PHOTO_LEARNERS.register(PHOTO_LEARNERS.get_spec("quick"))


def test_build_settings_does_not_import_torch():
    script = (
        "import sys; from learner.core.registry import CUBE_LEARNERS, PHOTO_LEARNERS\n"
        "for registry in (PHOTO_LEARNERS, CUBE_LEARNERS):\n"
        "    for name in registry: registry.build_settings(name)\n"
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
