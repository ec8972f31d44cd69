import pytest
import safetensors.torch
import torch

from annotator.datasets.removal import erase_images, exclude_image
from annotator.projects.presets import resolve_settings
from annotator.projects.splits import get_trained_image_ids
from annotator.rounds.learner_factory import train_learner
from annotator.rounds.pipeline import execute_round, run_round
from annotator.rounds.records import find_round, show_round
from annotator.rounds.round_plan import RoundPlan
from annotator.rounds.snapshot import take_snapshot
from annotator.rounds.warm_start import StartRoundError
from annotator.utils.errors import InvalidValueError, NotFoundError
from learner.core.types import ignore_progress
from tests.support import add_photos, get_images

SETTINGS = {"patches": 16, "close_ups": 0, "batch": 2, "steps": 1}
WARM_SETTINGS = SETTINGS | {"start_round": 1}


@pytest.fixture(autouse=True)
def first_round(home, project):
    add_photos(home, project, [0, 1], masks=True)
    run_round(home, project, "sbcu", SETTINGS | {"edge_decoder": False})


def load_weights(home, project, number):
    with home.read() as session:
        round_ = find_round(session, project, number)
    return safetensors.torch.load(home.files.read(round_.model_sha256))


def test_round_starts_from_weights_and_architecture_of_start_round(home, project):
    summary = run_round(home, project, "sbcu", WARM_SETTINGS | {"learning_rate": 1e-6}, seed=1)
    assert (summary.settings["start_round"], summary.settings["edge_decoder"]) == (1, False)
    first, second = (load_weights(home, project, n)["network.heads.0.weight"] for n in (1, 2))
    assert torch.allclose(first, second, atol=1e-5) and not first.equal(second)


def test_automatic_round_ignores_start_round(home, project):
    plan = RoundPlan("sbcu", resolve_settings(project, "sbcu", WARM_SETTINGS), is_automatic=True)
    number = execute_round(home, project, plan, ignore_progress)
    assert show_round(home, project, number).settings["start_round"] is None


def test_start_round_must_exist_and_match(home, project):
    with pytest.raises(NotFoundError):
        run_round(home, project, "sbcu", SETTINGS | {"start_round": 2})
    with pytest.raises(StartRoundError, match="learner is sbcu"):
        run_round(home, project, "quick", WARM_SETTINGS)
    with pytest.raises(StartRoundError, match="edge_decoder=False"):
        run_round(home, project, "sbcu", WARM_SETTINGS | {"edge_decoder": True})
    settings = resolve_settings(project, "sbcu", WARM_SETTINGS)
    with pytest.raises(InvalidValueError, match="start_round"):  # as in `compare`
        train_learner(home, take_snapshot(home, project), "sbcu", settings, 1, 0)


def test_start_round_that_learned_from_withdrawn_photo_is_refused(home, project):
    image = get_images(home, project)["p0.png"]
    exclude_image(home, project, image.id, "blurred")
    with pytest.raises(StartRoundError, match="1 photo now held out"):
        run_round(home, project, "sbcu", WARM_SETTINGS)
    erase_images(home, project, image_id=image.id)
    with pytest.raises(StartRoundError, match="erased"):
        run_round(home, project, "sbcu", WARM_SETTINGS)


def test_round_inherits_photos_that_start_round_learned_from(home, project):
    add_photos(home, project, [2])
    run_round(home, project, "sbcu", SETTINGS)
    run_round(home, project, "sbcu", SETTINGS | {"start_round": 2, "unlabelled": False})
    with home.read() as session:
        learned_ids = get_trained_image_ids(session, [find_round(session, project, 3).id])
    assert get_images(home, project)["p2.png"].id in learned_ids
