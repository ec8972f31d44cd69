"""The model worker's automatic jobs."""

import sys
import threading

import numpy as np
import pytest

from annotator.datasets.importing import ImportOptions, import_folder
from annotator.jobs import runner
from annotator.jobs.queue import cancel_model_jobs, get_model_job, preempt_automatic_jobs
from annotator.jobs.records import MAX_ATTEMPTS, JobStatus
from annotator.projects import splits
from annotator.review.manual_annotation import enqueue_seed_images
from annotator.review.project_status import project_status
from annotator.rounds import streaming
from annotator.rounds.pipeline import propose_masks, run_round
from annotator.rounds.records import list_rounds, use_round
from annotator.rounds.scheduler import set_automatic_rounds
from annotator.rounds.worker import ModelWorker
from annotator.storage.models import Split
from annotator.utils.errors import NotFoundError
from learner.core.types import ignore_progress
from tests.fake_learner import register_fake_learner
from tests.support import (
    SMALL_SETTINGS,
    add_photos,
    generate_sample,
    get_images,
    judge_proposal,
    list_queue,
    make_square_masker,
    save_image,
    submit_repair,
    wait_until,
    write_photos,
)


@pytest.fixture(autouse=True)
def fake_learner(monkeypatch):
    monkeypatch.setattr(streaming, "PUBLISH_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(runner, "_UPDATE_INTERVAL_SECONDS", 0)
    with register_fake_learner():
        yield


@pytest.fixture
def after_first_round(home, project):
    add_photos(home, project, range(2), masks=True)
    add_photos(home, project, range(2, 32))
    run_round(home, project, "fake", {"margin": 7}, seed=5)
    set_automatic_rounds(home, project, enabled=True)


def run_until_idle(home, progress=ignore_progress):
    """Return the kind and status of each job that a new worker ran."""
    outcomes = []
    worker = ModelWorker(
        home,
        on_finish=lambda _, job: outcomes.append((job.kind, job.status)),
        first_round={"learner": "fake"},
    )
    while worker.run_next_task(progress):
        assert len(outcomes) < 5
    return outcomes


def accept_proposals(home, project, count):
    for proposal in list_queue(home, project)[:count]:
        judge_proposal(home, project, proposal, "accept")


ONE_ROUND = [("round", JobStatus.SUCCEEDED)]


def test_first_round_starts_after_last_seed_photo_is_boxed(home, project):
    add_photos(home, project, range(24))
    set_automatic_rounds(home, project, enabled=True)
    with pytest.raises(NotFoundError):
        propose_masks(home, project)
    enqueue_seed_images(home, project, reserve_test_set=False)
    for proposal in list_queue(home, project):
        assert run_until_idle(home) == []
        submit_repair(home, project, proposal, make_square_masker(20)(proposal.image))
    assert run_until_idle(home) == ONE_ROUND
    assert project_status(home, project).pending == 8


@pytest.mark.both_databases
def test_due_round_repeats_last_learner_and_settings(home, project, after_first_round):
    accept_proposals(home, project, 19)
    assert run_until_idle(home) == []
    accept_proposals(home, project, 1)
    assert run_until_idle(home) == ONE_ROUND
    second = list_rounds(home, project)[1]
    assert (second.learner, second.settings["margin"], second.seed) == ("fake", 7, 5)


def test_rejected_photos_get_one_more_round_when_queue_is_empty(home, project, after_first_round):
    accept_proposals(home, project, 1)
    for proposal in list_queue(home, project):
        judge_proposal(home, project, proposal, "reject")
    assert run_until_idle(home) == ONE_ROUND
    assert run_until_idle(home) == []


def test_new_photos_get_proposals_without_automatic_rounds(home, project, after_first_round):
    set_automatic_rounds(home, project, enabled=False)
    accept_proposals(home, project, 30)
    add_photos(home, project, [100, 101])
    assert run_until_idle(home) == [("propose", JobStatus.SUCCEEDED)]
    assert {p.image.name for p in list_queue(home, project)} == {"p100.png", "p101.png"}


def test_no_round_starts_while_earlier_model_is_chosen(home, project, after_first_round):
    run_round(home, project, "fake")
    use_round(home, project, 1)
    accept_proposals(home, project, 25)
    assert run_until_idle(home) == []
    use_round(home, project, 2)
    assert run_until_idle(home) == ONE_ROUND


def test_round_use_during_automatic_round_is_kept(home, project, after_first_round):
    run_round(home, project, "fake")
    accept_proposals(home, project, 25)
    run_until_idle(home, lambda stage, *_: stage == "Training" and use_round(home, project, 1))
    assert [summary.in_use for summary in list_rounds(home, project)] == [True, False, False]


def test_automatic_round_leaves_test_set_to_later_round(home, project, monkeypatch):
    monkeypatch.setattr(splits, "MIN_HUMAN_LABELS_FOR_TEST_SET", 20)
    add_photos(home, project, range(20), masks=True)
    add_photos(home, project, [20])
    set_automatic_rounds(home, project, enabled=True)
    assert run_until_idle(home) == ONE_ROUND
    assert project_status(home, project).test == 0
    assert list_rounds(home, project)[0].labels == 18
    assert run_round(home, project, "fake").test.photos == 2


def test_automatic_round_is_scored_only_on_frozen_test_masks(home, project, input_directory):
    add_photos(home, project, range(2), masks=True)
    add_photos(home, project, range(2, 30))
    test_options = ImportOptions(test=True)
    import_folder(home, project, write_photos(input_directory, [50], masks=True), test_options)
    set_automatic_rounds(home, project, enabled=True)
    run_until_idle(home)
    assert list_rounds(home, project)[0].test is None
    save_image(input_directory / "p50_mask.png", np.roll(generate_sample(50)[1], 3))
    assert import_folder(home, project, input_directory, test_options).labels == 1

    run_round(home, project, "fake")
    add_photos(home, project, [51], masks=True, test=True)
    accept_proposals(home, project, 20)
    run_until_idle(home)
    assert [(r.automatic, r.test.photos) for r in list_rounds(home, project)[1:]] == [
        (False, 1),
        (True, 1),
    ]


def test_cancelled_round_does_not_start_again(home, project, after_first_round):
    accept_proposals(home, project, 20)
    outcomes = run_until_idle(home, lambda *_: cancel_model_jobs(home, project))
    assert outcomes == [("round", JobStatus.CANCELLED)]
    add_photos(home, project, [100])
    assert run_until_idle(home) == [("propose", JobStatus.SUCCEEDED)]
    accept_proposals(home, project, 1)
    assert run_until_idle(home) == []


def test_round_stops_proposing_when_next_one_is_due(home, project):
    add_photos(home, project, range(2), masks=True)
    add_photos(home, project, range(2, 42))
    set_automatic_rounds(home, project, enabled=True)
    run_until_idle(
        home, lambda *step: step == ("Proposing", 20, 40) and accept_proposals(home, project, 20)
    )
    rounds = [(r.labels, r.proposed, r.complete) for r in list_rounds(home, project)]
    assert rounds == [(2, 21, False), (22, 20, True)]


def test_automatic_round_gives_way_to_run_round(home, project, after_first_round):
    accept_proposals(home, project, 20)
    summaries = []
    thread = threading.Thread(target=lambda: summaries.append(run_round(home, project, "fake")))

    def start_other_round(*_step):
        thread.start()
        wait_until(lambda: list(home.scratch.glob("jobs/*/preempt")))

    assert run_until_idle(home, start_other_round) == [("round", JobStatus.PREEMPTED)]
    thread.join()
    assert (summaries[0].number, summaries[0].settings["margin"]) == (2, 4)
    assert get_model_job(home, project).status == JobStatus.SUCCEEDED


def test_run_round_does_not_resume_preempted_automatic_round(home, project):
    add_photos(home, project, range(2), masks=True)
    add_photos(home, project, range(2, 12))
    set_automatic_rounds(home, project, enabled=True)
    worker = ModelWorker(home, first_round={"learner": "fake"})
    worker.run_next_task(
        lambda stage, *_: stage == "Proposing" and preempt_automatic_jobs(home, project)
    )
    assert [summary.complete for summary in list_rounds(home, project)] == [False]
    assert run_round(home, project, "fake").number == 2


def test_preempted_round_starts_again(home, project, after_first_round):
    accept_proposals(home, project, 20)
    worker = ModelWorker(home)
    worker.run_next_task(lambda *_: preempt_automatic_jobs(home, project))
    assert propose_masks(home, project).proposed == 0
    worker.run_next_task()
    assert len(list_rounds(home, project)) == 2


def test_accepted_validation_label_does_not_keep_round_due(home, project, after_first_round):
    accepted, *others = list_queue(home, project)
    judge_proposal(home, project, accepted, "accept")
    with home.write() as session:
        splits.set_splits(session, {accepted.image_id: Split.VALIDATION})
    for proposal in others:
        judge_proposal(home, project, proposal, "reject")
    assert run_until_idle(home) == ONE_ROUND
    for proposal in list_queue(home, project):
        judge_proposal(home, project, proposal, "reject")
    assert run_until_idle(home) == []


def test_worker_shutdown_does_not_use_up_attempts(home, project, after_first_round):
    accept_proposals(home, project, 20)
    for _ in range(MAX_ATTEMPTS):
        with pytest.raises(SystemExit):
            run_until_idle(home, lambda *_: sys.exit())
    assert run_until_idle(home) == ONE_ROUND


def test_idle_worker_encodes_photos_for_round(home, project):
    add_photos(home, project, range(5))
    worker = ModelWorker(home, first_round={"settings": SMALL_SETTINGS})
    while worker.run_next_task():
        pass
    cached_hashes = {path.stem for path in home.cache.glob("features/*/*/*")}
    assert cached_hashes == {image.sha256 for image in get_images(home, project).values()}
