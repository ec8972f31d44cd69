import pytest

from annotator.datasets.removal import erase_images
from annotator.jobs import runner
from annotator.jobs.queue import cancel_model_jobs
from annotator.jobs.runner import JobCancelledError
from annotator.review.project_status import project_status
from annotator.rounds import streaming
from annotator.rounds.pipeline import propose_masks, run_round
from annotator.rounds.records import list_rounds
from annotator.storage.blob_store import StoredFileError
from annotator.storage.models import Proposal
from annotator.utils.errors import NotFoundError
from tests.fake_learner import register_fake_learner
from tests.support import add_photos, get_images, judge_proposal, list_queue, run_command

UNLABELLED_COUNT = 40


@pytest.fixture(autouse=True)
def photos(home, project, monkeypatch):
    monkeypatch.setattr(streaming, "PUBLISH_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(runner, "_UPDATE_INTERVAL_SECONDS", 0)
    add_photos(home, project, range(2), masks=True)
    add_photos(home, project, range(2, 2 + UNLABELLED_COUNT))
    with register_fake_learner():
        yield


def call_while_proposing(function, at_count=3):
    return lambda stage, done, _total: (stage, done) == ("Proposing", at_count) and function()


def cancel_round_while_proposing(home, project):
    progress = call_while_proposing(lambda: cancel_model_jobs(home, project))
    with pytest.raises(JobCancelledError):
        run_round(home, project, "fake", progress=progress)


def count_proposals(home):
    with home.read() as session:
        return session.query(Proposal).count()


@pytest.mark.both_databases
def test_ranked_proposals_can_be_judged_while_round_proposes(home, project):
    def review():
        queue = list_queue(home, project)
        assert len(queue) == 3 and all(0 < p.acceptance_probability < 1 for p in queue)
        assert [(r.in_use, r.complete) for r in list_rounds(home, project)] == [(True, False)]
        judge_proposal(home, project, queue[0], "accept")

    summary = run_round(home, project, "fake", progress=call_while_proposing(review))
    assert (summary.proposed, summary.accepted, summary.complete) == (UNLABELLED_COUNT, 1, True)


def test_cancelled_round_keeps_its_proposals_and_resumes(home, project):
    cancel_round_while_proposing(home, project)
    assert project_status(home, project).pending == 3
    stages = set()
    summary = run_round(home, project, "fake", progress=lambda stage, *_: stages.add(stage))
    assert (summary.number, summary.complete, stages) == (1, True, {"Proposing"})
    assert count_proposals(home) == UNLABELLED_COUNT


@pytest.mark.parametrize("change", ["settings", "labels"])
def test_cancelled_round_is_not_resumed_after_change(home, project, change):
    cancel_round_while_proposing(home, project)
    if change == "labels":
        judge_proposal(home, project, list_queue(home, project)[0], "accept")
    settings = {"margin": 9} if change == "settings" else {}
    assert run_round(home, project, "fake", settings).number == 2


def test_photos_imported_while_proposing_get_proposals(home, project):
    progress = call_while_proposing(lambda: add_photos(home, project, [100]))
    assert run_round(home, project, "fake", progress=progress).proposed == UNLABELLED_COUNT + 1


def test_erasure_while_proposing_skips_photos_without_restart(home, project):
    def erase_unproposed():
        proposed_ids = {proposal.image_id for proposal in list_queue(home, project)}
        images = [i for i in get_images(home, project).values() if i.id not in proposed_ids]
        for image in [image for image in images if not image.label][:6]:
            erase_images(home, project, image_id=image.id)

    summary = run_round(home, project, "fake", progress=call_while_proposing(erase_unproposed))
    assert (summary.number, summary.proposed, summary.complete) == (1, UNLABELLED_COUNT - 6, True)


def test_damaged_photo_is_reported_after_others_are_proposed(home, project):
    home.files.get_path(get_images(home, project)["p7.png"].sha256).write_bytes(b"damaged")
    with pytest.raises(StoredFileError) as raised:
        run_round(home, project, "fake")
    assert raised.value.name == "p7.png"
    assert project_status(home, project).pending == UNLABELLED_COUNT - 1


def test_propose_masks_covers_only_photos_that_model_has_not_seen(home, project):
    with pytest.raises(NotFoundError):
        propose_masks(home, project)
    run_round(home, project, "fake")
    judge_proposal(home, project, list_queue(home, project)[0], "reject")
    add_photos(home, project, [100, 101])
    assert [propose_masks(home, project).proposed for _ in range(2)] == [2, 0]
    assert len(list_rounds(home, project)) == 1


def test_propose_masks_with_earlier_round_keeps_model_in_use(home, project):
    run_round(home, project, "fake")
    run_round(home, project, "fake", {"margin": 20})
    report = propose_masks(home, project, round_number=1)
    assert (report.round, report.proposed) == (1, UNLABELLED_COUNT)
    assert {proposal.round.number for proposal in list_queue(home, project)} == {1}
    assert project_status(home, project).round_in_use == 2


def test_propose_masks_completes_cancelled_round(home, project):
    cancel_round_while_proposing(home, project)
    assert propose_masks(home, project).proposed == UNLABELLED_COUNT - 3
    assert list_rounds(home, project)[0].complete


def test_round_cancel_command_stops_round_in_other_process(home, project):
    progress = call_while_proposing(
        lambda: run_command("round", "cancel", "--home", home.directory)
    )
    with pytest.raises(JobCancelledError):
        run_round(home, project, "fake", progress=progress)
