import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import binary_erosion

from annotator.analysis.comparison.photos import PhotoComparison
from annotator.datasets.importing import ImportOptions, import_folder
from annotator.jobs.queue import get_model_job
from annotator.jobs.records import JobStatus
from annotator.projects.repository import create_project
from annotator.review.project_status import project_status
from annotator.rounds.inference import load_model, predict_folder
from annotator.rounds.pipeline import run_round
from annotator.rounds.records import list_rounds, use_round
from annotator.storage.home import Home
from annotator.utils.errors import BusyError, UserError
from learner.photo.learner import NetworkLearner
from tests.support import (
    COMMAND,
    SMALL_SETTINGS,
    add_photos,
    generate_sample,
    get_images,
    get_labels,
    judge_proposal,
    list_queue,
    save_image,
    to_cli_options,
    write_photos,
)

SHORT_TRAINING = SMALL_SETTINGS | {"steps": 5, "close_ups": 0}


@pytest.fixture(scope="module")
def after_one_round(tmp_path_factory):
    home = Home.create(tmp_path_factory.mktemp("first") / "home")
    project = create_project(home, "wounds")
    add_photos(home, project, range(10), masks=True)
    add_photos(home, project, range(10, 14), masks=True, test=True, patient="T")
    add_photos(home, project, [14], patient="T")
    add_photos(home, project, range(15, 18))
    add_photos(home, project, [18], size=(2000, 1500))
    run_round(home, project, settings=SMALL_SETTINGS)
    home.engine.dispose()
    return home.directory


@pytest.fixture
def home(after_one_round, tmp_path):
    return Home(shutil.copytree(after_one_round, tmp_path / "home"))


def get_proposals_by_stem(home, project):
    queue = list_queue(home, project)
    return {p.image.stem: p for p in queue}


def test_run_round_scores_and_proposes_at_full_size(home, project):
    (first,) = list_rounds(home, project)
    assert (first.labels, first.proposed, first.in_use, first.gate.outcome) == (
        10,
        4,
        True,
        "not gated",
    )
    assert (first.test.photos, first.test.split) == (4, "split by photo")
    assert first.test.dice > 0.7
    judge_proposal(home, project, get_proposals_by_stem(home, project)["p18"], "accept")
    label, true_mask = get_labels(home, project)["p18.png"], generate_sample(18, (2000, 1500))[1]
    assert 2 * (label & true_mask).sum() / (label.sum() + true_mask.sum()) > 0.6


def test_run_round_is_deterministic(home, project):
    before = {stem: p.mask.sha256 for stem, p in get_proposals_by_stem(home, project).items()}
    shutil.rmtree(home.cache)
    (first,) = list_rounds(home, project)
    run_round(home, project, first.learner, first.settings, first.seed)
    after = get_proposals_by_stem(home, project)
    assert {stem: p.mask.sha256 for stem, p in after.items()} == before
    assert {p.round.number for p in after.values()} == {2}


def test_run_round_excludes_test_patients_from_training(home, project, monkeypatch):
    trained_keys, fit = [], NetworkLearner.fit

    def spy(self, labelled, unlabelled, *rest):
        trained_keys.extend(
            [*(e.photo.key for e in labelled), *(photo.key for photo in unlabelled)]
        )
        fit(self, labelled, unlabelled, *rest)

    monkeypatch.setattr(NetworkLearner, "fit", spy)
    run_round(home, project, "sbcu", SHORT_TRAINING | {"trainable_encoder": False})
    assert sorted(trained_keys) == sorted(
        i.sha256 for i in get_images(home, project).values() if not i.patient
    )


def test_running_round_allows_review_and_rejects_second_round(home, project):
    open_proposals = get_proposals_by_stem(home, project)

    def during_round(stage, done, total):
        if (stage, done) == ("Training", 2):
            judge_proposal(home, project, open_proposals["p15"], "accept")
            assert get_model_job(home, project).status == JobStatus.RUNNING
            with pytest.raises(BusyError):
                run_round(home, project)

    summary = run_round(home, project, settings=SHORT_TRAINING, progress=during_round)
    assert (summary.labels, summary.proposed) == (10, 3)
    assert get_images(home, project)["p15.png"].label.mask_id == open_proposals["p15"].mask_id
    assert get_model_job(home, project).status == JobStatus.SUCCEEDED


def test_round_killed_in_training_leaves_project_unchanged_and_unlocked(home, project):
    before = project_status(home, project)
    arguments = [
        "round",
        "next",
        f"--home={home.directory}",
        *to_cli_options(SHORT_TRAINING | {"steps": 10**6}),
    ]
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE, text=True) as child:
        warning = next(line for line in child.stderr if line.startswith("Training"))
        child.kill()
    assert "will take about" in warning
    assert project_status(home, project) == before
    assert get_model_job(home, project).status == JobStatus.INTERRUPTED
    assert run_round(home, project, settings=SHORT_TRAINING).number == 2


def test_gate_keeps_old_model_only_if_new_is_worse(home, project):
    add_photos(home, project, range(20, 112), masks=True)
    good = run_round(home, project, settings=SMALL_SETTINGS | {"steps": 150})
    assert (good.gate.outcome, good.validation.photos, good.labels) == ("passed", 10, 92)
    before = {stem: p.mask.sha256 for stem, p in get_proposals_by_stem(home, project).items()}

    bad = run_round(home, project, settings=SHORT_TRAINING | {"steps": 1})
    assert (bad.gate.outcome, bad.in_use, bad.proposed) == ("failed", False, 4)
    assert "round 2's stays in use" in bad.notes[-1]
    assert {
        stem: p.mask.sha256 for stem, p in get_proposals_by_stem(home, project).items()
    } == before
    use_round(home, project, 3)
    assert project_status(home, project).round_in_use == 3


def test_run_round_succeeds_without_unlabelled_photos(home, project):
    for proposal in get_proposals_by_stem(home, project).values():
        judge_proposal(home, project, proposal, "accept")
    summary = run_round(home, project, settings=SHORT_TRAINING)
    assert (summary.labels, summary.proposed) == (14, 0)


def test_predict_folder_writes_masks(home, project, input_directory, tmp_path):
    write_photos(input_directory, [15], masks=True)
    save_image(input_directory / "b/P15.jpg", generate_sample(30, (300, 400))[0])
    (input_directory / "bad.jpg").write_text("no")
    for _ in range(2):
        report = predict_folder(home, project, input_directory, tmp_path / "out")
        assert [problem.file for problem in report.problems] == ["bad.jpg"]
    masks = {
        name: np.asarray(Image.open(tmp_path / "out" / file)) for name, file in report.masks.items()
    }
    assert {name: mask.shape for name, mask in masks.items()} == {
        "b/P15.jpg": (400, 300),
        "p15.png": (96, 128),
    }
    judge_proposal(home, project, get_proposals_by_stem(home, project)["p15"], "accept")
    assert np.array_equal(masks["p15.png"], 255 * get_labels(home, project)["p15.png"])


def test_load_model_matches_predict_folder(home, project, input_directory, tmp_path):
    pixels = generate_sample(30, (300, 400))[0]
    save_image(input_directory / "a.png", pixels)
    predict_folder(home, project, input_directory, tmp_path / "out")
    written = np.asarray(Image.open(tmp_path / "out/a.png"))
    model = load_model(home, project)
    assert written.any()
    for photo in (input_directory / "a.png", str(input_directory / "a.png"), pixels):
        assert np.array_equal(255 * model.predict(photo), written)
    assert model.predict(pixels.repeat(5, 0).repeat(5, 1)[::-1]).shape == (2000, 1500)
    for invalid_input, reason in [
        (pixels / 255, "uint8"),
        (pixels[..., 0], "uint8"),
        ("no.jpg", "no.jpg"),
    ]:
        with pytest.raises(UserError, match=reason):
            model.predict(invalid_input)


def test_predict_folder_writes_outlines_outside_mask_directory(
    home, project, input_directory, tmp_path
):
    write_photos(input_directory, [15])
    with pytest.raises(UserError, match="outside --out"):
        predict_folder(
            home, project, input_directory, tmp_path / "out", outlines=tmp_path / "out/seen"
        )
    predict_folder(home, project, input_directory, tmp_path / "out", outlines=tmp_path / "seen")
    mask = np.asarray(Image.open(tmp_path / "out/p15.png")) > 0
    outlined = np.asarray(Image.open(tmp_path / "seen/p15_outlined.jpg"), int)
    changed = np.abs(outlined - generate_sample(15)[0]).max(2) > 40
    edge = mask ^ binary_erosion(mask)
    assert changed[edge].mean() > 0.9 > 0.2 > changed.mean()


def test_predictions_have_unique_names_and_never_become_test_masks(
    home, project, input_directory, tmp_path
):
    output_directory = tmp_path / "out"
    for seed, patient in [(40, "anna"), (41, "bob"), (40, "anna"), (41, "bob")]:
        save_image(input_directory / patient / "1.jpg", generate_sample(seed)[0])
        predict_folder(home, project, input_directory / patient, output_directory)
    assert len(list(output_directory.glob("*.png"))) == 2
    report = import_folder(
        home, project, input_directory / "anna", ImportOptions(masks=output_directory, test=True)
    )
    assert report.labels == 0
    assert "need a person" in report.problems[-1].reason


def test_predict_overwrites_no_photo(home, project, input_directory):
    before = (write_photos(input_directory, [1]) / "p1.png").read_bytes()
    assert len(predict_folder(home, project, input_directory, input_directory).problems) == 1
    assert (input_directory / "p1.png").read_bytes() == before


def test_several_classes_from_import_to_predict(home, burn_project, input_directory, tmp_path):
    add_photos(home, burn_project, range(18, 42), masks=True)
    add_photos(home, burn_project, range(12, 18), masks=True, test=True)
    summary = run_round(
        home, burn_project, settings=SMALL_SETTINGS | {"steps": 150, "soft_labels": True}
    )
    assert min(scores.dice for scores in summary.test.classes) > 0.3
    predict_folder(
        home, burn_project, write_photos(input_directory, range(12, 18)), tmp_path / "out"
    )
    values = np.stack([np.asarray(Image.open(path)) for path in (tmp_path / "out").glob("*.png")])
    assert np.unique(values).tolist() == [0, 1, 2, 3]


def test_compare_selects_by_validation_and_resumes_without_side_effects(home, project, tmp_path):
    before = project_status(home, project)
    started_stages = []
    settings_text = " ".join(f"{name}={value}" for name, value in SMALL_SETTINGS.items())
    learner_specs = [f"quick {settings_text} steps=1", f"quick {settings_text}"]

    def interrupt_third_trial(stage, done, total):
        if stage.endswith("Training") and done == 1:
            started_stages.append(stage)
            if len(started_stages) == 3:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        PhotoComparison(home, project, learner_specs, tmp_path / "out").run(
            2, interrupt_third_trial
        )
    result = PhotoComparison(home, project, learner_specs, tmp_path / "out").run(
        2, interrupt_third_trial
    )
    assert (len(started_stages), result.best, result.labels) == (5, learner_specs[1], 8)
    assert len((tmp_path / "out/comparison.csv").read_text().splitlines()) == 3
    assert b"<svg" in (tmp_path / "out/comparison.svg").read_bytes()
    assert project_status(home, project) == before
    assert {image.split for image in get_images(home, project).values()} == {
        "pool",
        "test",
        "withheld",
    }
