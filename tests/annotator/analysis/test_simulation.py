import csv
import json
import time

import cv2
import numpy as np
import pytest

from annotator.analysis.simulation.config import SimulationConfig
from annotator.analysis.simulation.reviewer import SimulatedReviewer
from annotator.analysis.simulation.runner import simulate
from annotator.datasets.importing import ImportOptions
from annotator.formats.provenance import ReviewStatus, read_from_png
from annotator.projects.output_directory import OutputConflictError
from annotator.storage.models import Origin
from annotator.utils.errors import InvalidValueError
from learner.metrics.segmentation import compute_mask_dice
from tests.fake_learner import FakeLearner, register_fake_learner
from tests.support import SMALL_SETTINGS, generate_sample, run_command, save_image, to_cli_options


@pytest.fixture
def dataset_directory(input_directory):
    for seed in range(26):
        save_image(input_directory / f"images/p{seed}.png", generate_sample(seed)[0])
        save_image(input_directory / f"masks/p{seed}.png", generate_sample(seed)[1] * 255)
    save_image(input_directory / "images/=copy.png", generate_sample(4)[0])
    save_image(input_directory / "masks/=copy.png", generate_sample(4)[1] * 255)
    return input_directory


def test_simulation_without_seed_masks_matches_its_output_files(dataset_directory, tmp_path):
    output_directory = tmp_path / "out"
    arguments = [
        "simulate",
        dataset_directory / "images",
        "--masks",
        dataset_directory / "masks",
        "--until",
        "90%",
    ]
    result = json.loads(
        run_command(
            *arguments, *to_cli_options(SMALL_SETTINGS), "--out", output_directory, "--json"
        ).stdout
    )
    actions = list(csv.DictReader((output_directory / "actions.csv").read_text().splitlines()))
    dice = [
        compute_mask_dice(
            cv2.imread(path, 0) // 255,
            cv2.imread(dataset_directory / "masks" / path.name, 0) // 255,
        )
        for path in (output_directory / "labels").iterdir()
    ]
    assert result["labelled_share"] == len(dice) / 27 >= 0.9
    assert result["actions_per_label"] == len(actions) / len(dice)
    assert result["label_dice"] == pytest.approx(np.mean(dice))
    assert min(dice) >= 0.8
    statuses = {
        read_from_png(path.read_bytes()).status for path in (output_directory / "labels").iterdir()
    }
    assert statuses == {ReviewStatus.UNREVIEWED}
    assert result["rounds"][0]["labels"] <= 16 <= result["actions_by_kind"]["guide"]
    assert not any(action["photo"].startswith("=") for action in actions)
    assert "Photos labelled" in (output_directory / "labels-and-actions.svg").read_text()


def test_papers_loop_shows_every_photo_each_round_and_repairs_none(dataset_directory):
    import_options = ImportOptions(
        masks=dataset_directory / "masks", origin=Origin.MODEL
    )  # seeds are labels anyway
    config = SimulationConfig(
        6,
        policy="deepskin",
        accept_at=0.85,
        rounds=2,
        settings=SMALL_SETTINGS,
        import_options=import_options,
    )
    result = simulate(dataset_directory / "images", config)
    first, second = result.rounds
    assert (first.labels, first.proposed, second.proposed) == (6, 20, 20 - first.good)
    good = first.good + second.good
    assert result.actions_by_kind == {"accept": good, "reject": 20 + second.proposed - good}


def test_reviewer_respects_error_rate_and_box_jitter():
    reviewer = SimulatedReviewer(0.8, 0.2, np.random.default_rng(0), tool="box")
    true_mask = np.zeros((200, 200), np.uint8)
    true_mask[50:150, 80:130] = 1
    assert np.mean(
        [reviewer.accepts_mask(true_mask, true_mask) for _ in range(500)]
    ) == pytest.approx(0.8, abs=0.05)
    boxes = [
        next(reviewer.generate_repairs(lambda: 0 * true_mask, true_mask)).corners
        for _ in range(100)
    ]
    max_offsets = np.abs(np.subtract(boxes, [(80, 50), (130, 150)])).max(0)
    assert max_offsets == pytest.approx(np.array([(5, 10)] * 2), rel=0.06)


def test_invalid_simulation_is_refused_before_first_round(dataset_directory):
    import_options = ImportOptions(masks=dataset_directory / "masks")
    with pytest.raises(OutputConflictError):
        simulate(
            dataset_directory / "images",
            SimulationConfig(import_options=import_options),
            output_directory=dataset_directory,
        )
    with pytest.raises(InvalidValueError) as raised:
        simulate(dataset_directory / "images", SimulationConfig(26, import_options=import_options))
    assert raised.value.parameter == "seed_masks"
    (dataset_directory / "masks/p7.png").unlink()
    with pytest.raises(InvalidValueError, match=r"p7\.png"):
        simulate(dataset_directory / "images", SimulationConfig(import_options=import_options))


@pytest.mark.parametrize("concurrent", [True, False])
def test_reviewer_waits_for_training_but_not_for_concurrent_proposing(
    dataset_directory, monkeypatch, concurrent
):
    predict = FakeLearner.predict

    def predict_slowly(learner, photos):
        for prediction in predict(learner, photos):
            time.sleep(0.3)
            yield prediction

    monkeypatch.setattr(FakeLearner, "fit", lambda *_arguments: time.sleep(1))
    monkeypatch.setattr(FakeLearner, "predict", predict_slowly)
    with register_fake_learner() as learner:
        config = SimulationConfig(
            seed_masks=6,
            until=1,
            accept_at=0,
            learner=learner,
            import_options=ImportOptions(masks=dataset_directory / "masks"),
            verdict_seconds=1000,
            concurrent=concurrent,
        )
        result = simulate(dataset_directory / "images", config)
    assert (result.actions_by_kind, result.labelled_share) == ({"accept": 20}, 1)
    assert result.reviewer_seconds == pytest.approx(20_000 + result.waiting_seconds, abs=0.2)
    if concurrent:  # 6 s of proposing overlap with the first verdict
        assert 1 <= result.waiting_seconds < result.seconds - 5
    else:
        assert result.waiting_seconds >= 7
