import pytest
from sqlalchemy import select

from annotator.analysis.audit_trail import build_audit_table
from annotator.analysis.report.render import ReportOptions, render_report
from annotator.datasets.exporting import ExportOptions, export_folder
from annotator.datasets.removal import erase_images
from annotator.projects.maintenance import check_home
from annotator.projects.repository import create_project, get_latest_draft, get_round_in_use
from annotator.review.project_status import project_status
from annotator.rounds import queue_feeder
from annotator.rounds.pipeline import propose_masks, run_round
from annotator.rounds.records import list_rounds
from annotator.storage.models import Image, RoundImage, Split
from learner.core.registry import get_draft_settings
from tests.support import SMALL_SETTINGS, add_photos, get_images, judge_proposal, list_queue

SETTINGS = SMALL_SETTINGS | {"steps": 21, "patches": 48}


@pytest.fixture(autouse=True)
def shorten_draft(monkeypatch):
    draft_settings = get_draft_settings(4) | {"steps": 10, "batch": 8, "close_ups": 0}
    monkeypatch.setattr(queue_feeder, "get_draft_settings", lambda *_: draft_settings)
    monkeypatch.setattr(queue_feeder, "_CHECK_INTERVAL_SECONDS", 0)


def add_pool(home, project):
    add_photos(home, project, range(4), masks=True)
    add_photos(home, project, range(4, 40))
    add_photos(home, project, [40, 41], masks=True, test=True)


def test_draft_feeds_queue_and_takes_no_round_number(home, project, tmp_path):
    add_pool(home, project)
    draft_proposals = []

    def review(stage, _done, _total):
        if stage == "Training" and not draft_proposals:
            status = project_status(home, project)
            assert (status.round, status.round_in_use, list_rounds(home, project)) == (0, None, [])
            draft_proposals.extend(list_queue(home, project))
            judge_proposal(home, project, draft_proposals[0], "accept")

    summary = run_round(home, project, settings=SETTINGS, progress=review)
    assert 0 < len(draft_proposals) <= queue_feeder.TARGET_QUEUE_LENGTH
    assert (summary.number, summary.proposed, summary.labels) == (1, 35, 4)
    with home.read() as session:
        draft = get_latest_draft(session, project)
        splits = select(Image.split).join(RoundImage).where(RoundImage.round_id == draft.id)
        assert set(session.scalars(splits)) == {Split.POOL}
    assert {proposal.mask.round_id for proposal in draft_proposals} == {draft.id}
    assert draft.record["test"] is None and check_home(home).damage == []

    assert b"by a draft model" in build_audit_table(home, project)
    assert b"None" not in render_report(home, project, ReportOptions(photos=0)).split(b"<img")[0]
    export_folder(home, project, tmp_path / "out", ExportOptions("deepskin-rounds"))
    assert not list((tmp_path / "out").glob("*None*"))
    assert erase_images(home, project, image_id=get_images(home, project)["p0.png"].id).rounds == [
        1
    ]


def test_draft_does_not_change_round_model(home, project, monkeypatch):
    model_hashes = []
    for current_project in (project, create_project(home, "without draft")):
        add_pool(home, current_project)
        run_round(home, current_project, settings=SETTINGS)
        with home.read() as session:
            model_hashes.append(get_round_in_use(session, current_project).model_sha256)
            assert bool(get_latest_draft(session, current_project)) == (current_project is project)
        monkeypatch.setattr(queue_feeder, "is_training_long", lambda *_: False)
    assert model_hashes[0] == model_hashes[1]


def test_draft_of_interrupted_round_can_propose(home, project):
    def interrupt(stage, _done, _total):
        if stage == "Training":
            raise KeyboardInterrupt

    add_pool(home, project)
    with pytest.raises(KeyboardInterrupt):
        run_round(home, project, settings=SETTINGS, progress=interrupt)
    assert propose_masks(home, project).round is None
    assert project_status(home, project).pending == 36
