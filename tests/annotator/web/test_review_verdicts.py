"""Which photo, and which criteria, a verdict or an undo on the review page applies to."""

import json
import uuid

import pytest
from playwright.sync_api import expect

from annotator.datasets.removal import restore_image
from annotator.datasets.removal.exclusion import exclude_image
from annotator.projects.repository import set_criteria
from annotator.review.verdicts import list_undoable_verdicts, set_readers
from annotator.storage.models import Verdict, VerdictSource
from tests.annotator.web.clients import create_member_client
from tests.reviewing import (
    expect_repair,
    get_verdicts,
    route_loaded_page,
    send_heartbeat,
    view_and_press,
    wait_for_photo,
    wait_until_saved,
    wait_until_viewed,
)
from tests.support import (
    get_images,
    get_labels,
    get_owner_id,
    judge_proposal,
    list_queue,
    make_square_masker,
    submit_repair,
)


def open_from_gallery(page, name):
    page.get_by_role("link", name="Gallery").click()
    page.get_by_role("link", name=name).click()
    wait_for_photo(page, name)


@pytest.mark.parametrize("is_repaired", [False, True])
def test_undo_from_gallery_applies_to_that_photo_only(
    home, project, proposals, sign_in_url, page, is_repaired
):
    page.goto(sign_in_url)
    wait_for_photo(page, "p1.png")
    if is_repaired:
        with expect_repair(page):
            page.keyboard.press("g")
    for _ in range(2):
        view_and_press(page, "a")
    wait_until_saved(page)
    open_from_gallery(page, "p1.png")
    page.reload()
    wait_for_photo(page, "p1.png")
    with page.expect_response("**/api/verdicts"):
        page.keyboard.press("u")
    assert get_verdicts(home, project) == [("p2", "accept")]
    expect(page.locator("#draft-message")).to_be_visible(visible=is_repaired)
    if is_repaired:
        page.keyboard.press("u")
    with page.expect_response("**/api/photos/*/verdict"):
        page.keyboard.press("u")
    expect(page.locator("#notice")).to_contain_text("no verdict on p1.png")
    assert get_verdicts(home, project) == [("p2", "accept")]


def test_set_aside_photo_from_gallery_is_marked_and_locked(
    home, project, proposals, sign_in_url, page
):
    judge_proposal(home, project, list_queue(home, project)[0], "accept")
    exclude_image(home, project, get_images(home, project)["p1.png"].id, "no <b>consent</b>")
    page.goto(sign_in_url)
    open_from_gallery(page, "p1.png")
    expect(page.locator("#lock-message")).to_contain_text("no <b>consent</b>")
    expect(page.locator("[data-action=accept]")).to_be_disabled()
    for key in "rgus":
        view_and_press(page, key)
    wait_for_photo(page, "p2.png")
    assert get_verdicts(home, project) == [("p1", "accept")]


def test_photo_set_aside_on_screen_is_locked_until_restored(
    home, project, proposals, sign_in_url, page
):
    page.goto(sign_in_url)
    wait_for_photo(page, "p1.png")
    image_id = get_images(home, project)["p1.png"].id
    exclude_image(home, project, image_id, "no consent")
    with page.expect_response("**/api/repairs") as response:
        page.keyboard.press("g")
    assert response.value.status == 422
    expect(page.locator("#lock-message")).to_contain_text("no consent")
    view_and_press(page, "a")
    restore_image(home, project, image_id)
    send_heartbeat(page)
    expect(page.locator("#lock-message")).to_be_empty()
    view_and_press(page, "r")
    wait_until_saved(page)
    assert get_verdicts(home, project) == [("p1", "reject")]


def test_buffered_verdict_on_set_aside_photo_is_refused_by_name(
    home, project, proposals, sign_in_url, page
):
    page.goto(sign_in_url)
    route_loaded_page(page, "**/api/verdicts", lambda route: route.abort())
    for _ in range(2):
        view_and_press(page, "a")
    exclude_image(home, project, get_images(home, project)["p1.png"].id, "no consent")
    page.unroute("**/api/verdicts")
    expect(page.locator("#save-status")).to_contain_text("p1.png")
    page.wait_for_function("() => localStorage.length === 0")
    assert get_verdicts(home, project) == [("p2", "accept")]


def test_no_wound_is_its_own_outcome_in_gallery(proposals, sign_in_url, page):
    page.goto(sign_in_url)
    view_and_press(page, "n")
    wait_until_saved(page)
    page.get_by_role("link", name="Gallery").click()
    page.get_by_role("link", name="Repaired").click()
    expect(page.locator(".cards li")).to_have_count(0)
    page.get_by_role("link", name="No wound").click()
    expect(page.locator(".cards small")).to_contain_text("no wound ·")
    page.get_by_role("link", name="p1.png").click()
    expect(page.locator("#review-state")).to_contain_text("no wound")


def test_gallery_shows_own_repair_only_to_its_reader(
    app, home, project, proposals, sign_in_url, page
):
    set_readers(home, project, 2)
    proposal = list_queue(home, project)[0]
    submit_repair(home, project, proposal, make_square_masker(30)(proposal.image))
    page.goto(sign_in_url)
    open_from_gallery(page, "p1.png")
    expect(page.locator("#review-state")).to_contain_text("You have judged this")
    view_and_press(page, "a")
    wait_until_saved(page)
    latest, first = list_undoable_verdicts(home, project, get_owner_id(home), 2)
    assert latest.mask.sha256 == first.mask.sha256
    other_reader = create_member_client(app, home, "ben", project)
    assert other_reader.get(f"/projects/1/api/photos/{proposal.image_id}").json["repair"] is None


@pytest.mark.parametrize("reader_count", [1, 2])
def test_banner_says_that_repair_from_other_device_is_not_on_screen(
    home, project, proposals, sign_in_url, page, reader_count
):
    set_readers(home, project, reader_count)
    proposal = list_queue(home, project)[0]
    page.goto(sign_in_url)
    wait_for_photo(page, "p1.png")
    submit_repair(home, project, proposal, make_square_masker(30)(proposal.image))
    send_heartbeat(page)
    expect(page.locator("#review-state")).to_contain_text("has been repaired since")


@pytest.mark.parametrize(("key", "expected"), [("r", "rejected"), ("s", "skipped")])
def test_undo_after_no_wound_names_undone_verdict(proposals, sign_in_url, page, key, expected):
    page.goto(sign_in_url)
    for pressed_key in ("n", key):
        view_and_press(page, pressed_key)
        wait_until_saved(page)
        open_from_gallery(page, "p1.png")
    page.keyboard.press("u")
    expect(page.locator("#notice")).to_contain_text(f"you had {expected} p1.png")
    expect(page.locator("#review-state")).to_contain_text("“no wound” stands")


def test_verdict_records_criteria_version_on_screen(home, project, proposals, sign_in_url, page):
    page.goto(sign_in_url)
    wait_for_photo(page, "p1.png")
    route_loaded_page(page, "**/api/queue", lambda route: route.abort())
    set_criteria(home, project, ["Edges are exact", "No <i>callus</i>"])
    view_and_press(page, "a")
    expect(page.locator("#criteria li")).to_have_text(["Edges are exact", "No <i>callus</i>"])
    expect(page.locator("#new-criteria")).to_be_visible()
    wait_until_viewed(page)
    page.get_by_role("button", name="callus").click()
    wait_until_saved(page)
    verdicts = list_undoable_verdicts(home, project, get_owner_id(home), 2)
    assert [(verdict.criteria_version, verdict.criterion) for verdict in verdicts] == [
        (2, "No <i>callus</i>"),
        (1, None),
    ]


def test_verdict_stored_by_released_page_is_saved(home, project, proposals, sign_in_url, page):
    proposal = list_queue(home, project)[0]
    key = str(uuid.uuid4())
    verdict = {
        "key": key,
        "proposal": proposal.id,
        "mask": proposal.mask.sha256,
        "decision": "accept",
        "milliseconds": 900,
    }
    page.goto(sign_in_url)
    storage_key = f"verdict/{project.key}/{get_owner_id(home)}/000000001/{key}"
    page.evaluate("(entry) => localStorage.setItem(...entry)", [storage_key, json.dumps(verdict)])
    page.reload()
    wait_for_photo(page, "p2.png")
    assert "p1.png" in get_labels(home, project)


def test_shortcut_keys_follow_keyboard_layout(home, project, proposals, sign_in_url, page):
    page.goto(sign_in_url)
    wait_for_photo(page, "p1.png")
    session = page.context.new_cdp_session(page)
    presses = [
        ("ф", "KeyA", "accept"),  # Russian
        ("ρ", "KeyR", "reject"),  # noqa: RUF001 - Greek
        ("ד", "KeyS", "skip"),  # Hebrew
        ("a", "KeyQ", "accept"),  # AZERTY
        ("q", "KeyA", None),
        ("r", "KeyO", "reject"),  # Dvorak
        ("ı", "KeyR", None),  # noqa: RUF001 - Turkish F
        ("'", "KeyN", None),  # BÉPO
    ]
    for key, code, _ in presses:
        wait_until_viewed(page)
        session.send("Input.dispatchKeyEvent", {"type": "keyDown", "key": key, "code": code})
    wait_until_saved(page)
    expected = [decision for _, _, decision in presses if decision]
    assert [decision for _, decision in get_verdicts(home, project)] == expected
    events = [("é", "Digit2"), ("-", "Digit6"), ("لا", "KeyB"), ("ъ", "BracketRight")]
    assert page.evaluate(
        """async (events) => {
            const { getShortcutKey } = await import("/static/keys.js");
            return events.map(([key, code]) => getShortcutKey({ key, code }));
        }""",
        events,
    ) == ["2", "-", "b", "]"]


def test_adjudication_needs_visible_masks_and_records_criteria_on_screen(
    home, project, proposals, sign_in_url, page
):
    set_readers(home, project, 2)
    proposal = list_queue(home, project)[0]
    for reader, decision in [("ann", "accept"), ("ben", "reject")]:
        judge_proposal(home, project, proposal, decision, by=reader)
    page.goto(sign_in_url)
    page.get_by_role("link", name="Adjudicate").click()
    expect(page.get_by_role("button", name="Reject all")).to_be_enabled()
    set_criteria(home, project, ["Edges are exact"])
    page.keyboard.down("h")
    page.keyboard.press("1")
    expect(page.locator("#notice")).not_to_be_empty()
    assert "p1.png" not in get_labels(home, project)
    page.keyboard.up("h")
    page.keyboard.press("1")
    expect(page.locator("#adjudication-form")).to_have_count(0)
    with home.read() as session:
        verdict = session.get_one(Verdict, get_images(home, project)["p1.png"].label.verdict_id)
        assert (verdict.source, verdict.criteria_version) == (VerdictSource.RULING, 1)
