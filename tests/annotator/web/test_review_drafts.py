"""Drafts: repairs that are not yet accepted persist."""

import pytest
from playwright.sync_api import expect

from annotator.review.verdicts import set_readers
from tests.annotator.web.clients import create_anonymous_client, create_member_client
from tests.reviewing import (
    drag_mouse,
    expect_repair,
    open_zoomed_out,
    route_loaded_page,
    view_and_press,
    wait_for_photo,
    wait_until_saved,
)
from tests.support import add_photos, get_labels, list_queue, make_square_masker, publish_masks


@pytest.fixture
def two_proposals(home, project):
    add_photos(home, project, [0], masks=True)
    add_photos(home, project, [1, 2])
    publish_masks(home, project, make_square_masker(10, 60, 40))


def paint_rows(page, *rows):
    page.keyboard.press("b")
    for y in rows:
        with expect_repair(page):
            drag_mouse(page, (10, y), (30, y))


def accept_and_read_column(home, project, page, *rows):
    """Accept p1.png, and return its label at x = 20 in `rows`."""
    wait_for_photo(page, "p1.png")
    view_and_press(page, "a")
    wait_until_saved(page)
    return get_labels(home, project)["p1.png"][list(rows), 20].tolist()


def test_repair_survives_skip(home, project, two_proposals, sign_in_url, page):
    open_zoomed_out(page, sign_in_url)
    paint_rows(page, 10)
    view_and_press(page, "s")
    wait_for_photo(page, "p2.png")
    view_and_press(page, "r")
    assert accept_and_read_column(home, project, page, 10) == [1]


def test_repair_steps_survive_reload_and_round(home, project, two_proposals, sign_in_url, page):
    open_zoomed_out(page, sign_in_url)
    paint_rows(page, 10, 30, 50)
    with page.expect_response("**/api/repairs/draft"):
        page.keyboard.press("u")
    page.goto("about:blank")
    list_queue(home, project)  # releases the page's leases
    publish_masks(home, project, make_square_masker(20, 90, 60))
    page.goto(sign_in_url)
    page.get_by_role("link", name="Gallery").click()
    page.get_by_role("link", name="p1.png").click()
    expect(page.locator("#draft-message")).to_be_visible()
    page.keyboard.press("u")
    assert accept_and_read_column(home, project, page, 10, 30, 50) == [1, 0, 0]


def test_unsent_work_survives_without_beforeunload(home, project, two_proposals, sign_in_url, page):
    page.add_init_script(
        "addEventListener('beforeunload', (event) => event.stopImmediatePropagation(), true)"
    )
    open_zoomed_out(page, sign_in_url)
    route_loaded_page(page, "**/api/repairs", lambda route: None, times=1)
    page.keyboard.press("b")
    drag_mouse(page, (10, 10), (30, 10))
    page.keyboard.press("p")
    for corner in [(5, 60), (40, 60), (20, 90)]:
        drag_mouse(page, corner)
    with expect_repair(page):
        page.reload()
    with expect_repair(page):
        page.keyboard.press("Enter")
    assert accept_and_read_column(home, project, page, 10, 40, 70) == [1, 0, 1]
    assert page.evaluate("localStorage.length") == 0


def test_draft_is_private_and_ends_with_rejection(app, home, project, two_proposals):
    set_readers(home, project, 2)
    client = create_anonymous_client(app)
    other_client = create_member_client(app, home, "ben", project)
    client.get("/sign-in?token=the-token")
    api_url = f"/projects/{project.id}/api"
    [item] = client.post(f"{api_url}/queue", json={"count": 1}).json["items"]
    request = {"proposal": item["proposal"], "mask": item["mask"]}
    mask = client.post(f"{api_url}/repairs", json=request | {"gesture": {"tool": "grow"}}).json
    photo_url = f"{api_url}/photos/{item['photo']}"
    assert (client.get(photo_url).json["draft"], other_client.get(photo_url).json["draft"]) == (
        [mask | {"guidance": None}],
        [],
    )
    client.post(f"{api_url}/verdicts", json=request | {"key": "12345678", "decision": "reject"})
    assert client.get(photo_url).json["draft"] == []
