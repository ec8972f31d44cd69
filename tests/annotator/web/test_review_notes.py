"""The review page's notes about a proposal's origin."""

import threading

import pytest
from playwright.sync_api import expect
from sqlalchemy import select

from annotator.spectral.region_notes import RegionNote
from annotator.storage.home import Home
from annotator.storage.models import Proposal, ProposalState
from annotator.web import serializers
from annotator.web.server import open_server
from tests.released.release import unpack_home
from tests.reviewing import view_and_press, wait_for_photo, wait_until_saved


@pytest.mark.parametrize(
    "note", [RegionNote("Readers disagree.", False), RegionNote("Another class.", True)]
)
def test_note_style_follows_flag_not_text(proposals, sign_in_url, page, monkeypatch, note):
    monkeypatch.setattr(serializers, "get_region_note", lambda *_: note)
    page.goto(sign_in_url)
    expect(page.locator("#note")).to_have_text(note.text)
    assert page.locator("#note.warning").count() == note.model_disagrees


def test_unreviewed_label_of_released_home_shows_note_and_is_accepted(tmp_path, page):
    home = Home(unpack_home(1, "photos", tmp_path) / "home")
    query = select(Proposal).where(Proposal.state == ProposalState.OPEN, Proposal.note.is_not(None))
    with home.read() as session:
        proposal = session.scalars(query).first()
        name = proposal.image.name
    with open_server(home, "127.0.0.1", 0, by_worker=True) as running_server:
        threading.Thread(target=running_server.server.serve, daemon=True).start()
        page.goto(running_server.sign_in_url)
        origin = running_server.sign_in_url.partition("/sign-in")[0]
        page.goto(f"{origin}/projects/{proposal.project_id}/review?photo={proposal.image_id}")
        wait_for_photo(page, name)
        expect(page.locator("#note")).to_have_text(proposal.note)
        expect(page.locator("#mask-origin")).to_contain_text("imported")
        view_and_press(page, "a")
        wait_until_saved(page)
    with home.read() as session:
        assert (
            session.get_one(Proposal, proposal.id).remaining_verdicts
            == proposal.remaining_verdicts - 1
        )
    home.engine.dispose()
