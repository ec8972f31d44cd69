"""The review page with unreadable files, an unresponsive server and a clock that steps."""

from unittest.mock import Mock

import numpy as np
import pytest
from playwright.sync_api import expect
from werkzeug.exceptions import NotFound

from annotator.datasets.removal import erase_images
from annotator.imaging.masks import store_mask
from annotator.review.verdicts import set_readers
from annotator.utils.errors import BusyError
from annotator.web.views import review as review_view
from tests.reviewing import (
    VIEW_DELAY_MS,
    drag_mouse,
    get_verdicts,
    open_zoomed_out,
    route_loaded_page,
    view_and_press,
    wait_for_photo,
    wait_until_saved,
)
from tests.support import (
    add_photos,
    get_images,
    get_labels,
    judge_proposal,
    list_queue,
    make_square_masker,
    publish_masks,
    submit_repair,
)


def test_unreadable_photo_or_mask_is_reported_and_skipped(home, project, sign_in_url, page):
    add_photos(home, project, [0], masks=True)
    add_photos(home, project, [1, 2, 3, 4])
    publish_masks(home, project, lambda image: make_square_masker(10, 10 * image.id)(image))
    first, second, third, fourth = list_queue(home, project)
    home.files.get_path(first.image.sha256).unlink()
    home.files.get_path(second.image.sha256).write_bytes(b"damaged")
    home.files.get_path(third.mask.sha256).unlink()
    home.files.get_path(fourth.probabilities_sha256).unlink()
    page.goto(sign_in_url)
    wait_for_photo(page, fourth.image.name)
    view_and_press(page, "a")
    expect(page.locator("#empty-queue")).to_be_visible()
    expect(page.locator("#other-readers-message")).to_be_hidden()
    names = ", ".join(proposal.image.name for proposal in (first, second, third))
    expect(page.locator("#unreadable-names")).to_have_text(names)
    assert get_verdicts(home, project) == [(fourth.image.stem, "accept")]


def test_photo_that_never_loads_can_be_skipped(home, project, proposals, sign_in_url, page):
    page.route(f"**/photos/{list_queue(home, project)[0].image_id}/preview", lambda route: None)
    page.goto(sign_in_url)
    expect(page.locator("#name")).to_have_text("p1.png")
    for key in "as":
        page.wait_for_timeout(VIEW_DELAY_MS)
        page.keyboard.press(key)
    wait_until_saved(page)
    assert get_verdicts(home, project) == [("p1", "skip")]


@pytest.mark.parametrize("recovery", ["u", "Escape", "timeout", "s"])
def test_hung_repair_leaves_keys_working(home, project, proposals, sign_in_url, page, recovery):
    page.clock.install()
    open_zoomed_out(page, sign_in_url)
    route_loaded_page(page, "**/api/repairs", lambda route: None)
    with page.expect_request("**/api/repairs"):
        page.keyboard.press("g") if recovery == "timeout" else drag_mouse(page, (5, 5), (40, 40))
    page.clock.fast_forward(16_000 if recovery == "timeout" else 2000)
    if recovery != "timeout":
        page.keyboard.press(recovery)
    view_and_press(page, "a")
    wait_until_saved(page)
    name = "p2.png" if recovery == "s" else "p1.png"
    assert np.count_nonzero(get_labels(home, project)[name]) == 100


def test_undo_while_server_is_unreachable_leaves_keys_working(
    home, project, proposals, sign_in_url, page
):
    page.goto(sign_in_url)
    wait_for_photo(page, "p1.png")
    route_loaded_page(page, "**/api/verdicts", lambda route: route.abort())
    view_and_press(page, "a")
    expect(page.locator("#save-status")).to_have_class("warning")
    for key in "uur":
        view_and_press(page, key)
    page.unroute("**/api/verdicts")
    wait_until_saved(page)
    assert get_verdicts(home, project) == [("p1", "reject")]


def test_idle_page_releases_proposals_after_clock_steps_back(proposals, sign_in_url, page):
    page.clock.install()
    page.goto(sign_in_url)
    wait_for_photo(page, "p1.png")
    page.clock.set_system_time("2001-01-01")
    with page.expect_response("**/api/release") as response:
        page.clock.fast_forward(200_000)
    assert len(response.value.request.post_data_json["holding"]) == 6


def test_dispute_with_damaged_repair_allows_choosing_other_mask(
    home, project, proposals, sign_in_url, page
):
    set_readers(home, project, 2)
    proposal = list_queue(home, project)[0]
    repair = make_square_masker(30)(proposal.image)
    submit_repair(home, project, proposal, repair, by="ann")
    judge_proposal(home, project, proposal, "accept", by="ben")
    home.files.get_path(store_mask(home, repair)).write_bytes(b"damaged")
    page.goto(sign_in_url)
    page.get_by_role("link", name="Adjudicate").click()
    expect(page.locator(".canvas-grid > div", has_text="Made by ann")).to_contain_text("damaged")
    expect(page.get_by_role("button", name="Reject all")).to_be_enabled()
    page.get_by_role("button", name="Make this the label").click()
    expect(page.locator("#adjudication-form")).to_have_count(0)
    assert np.count_nonzero(get_labels(home, project)["p1.png"]) == 100


def test_abandoned_proposal_is_reassigned(home, project, proposals, sign_in_url, page):
    page.clock.install()
    page.goto(sign_in_url)
    wait_for_photo(page, "p1.png")
    # A heartbeat in flight could renew the leases after their release.
    route_loaded_page(page, "**/api/queue", lambda route: route.abort())
    assert list_queue(home, project, "bo")[0].image.name == "p7.png"
    with page.expect_response("**/api/release"):
        page.clock.fast_forward("04:00")
    assert list_queue(home, project, "bo")[0].image.name == "p1.png"


def test_buffered_verdict_on_erased_photo_is_discarded(home, project, proposals, sign_in_url, page):
    page.goto(sign_in_url)
    route_loaded_page(page, "**/api/verdicts", lambda route: route.abort())
    for _ in range(2):
        view_and_press(page, "a")
    erase_images(home, project, image_id=get_images(home, project)["p1.png"].id)
    page.unroute("**/api/verdicts")
    page.wait_for_function("() => localStorage.length === 0")
    assert get_verdicts(home, project) == [("p2", "accept")]


@pytest.mark.parametrize("error", [NotFound(), BusyError("lock", "Busy.")], ids=["404", "409"])
def test_buffered_verdict_is_retried_after_transient_error(
    home, project, proposals, sign_in_url, page, monkeypatch, error
):
    page.goto(sign_in_url)
    with monkeypatch.context() as patch:
        patch.setattr(review_view, "_add_verdict", Mock(side_effect=error))
        view_and_press(page, "a")
        expect(page.locator("#save-status")).to_have_class("warning")
    wait_until_saved(page)
    assert get_verdicts(home, project) == [("p1", "accept")]
