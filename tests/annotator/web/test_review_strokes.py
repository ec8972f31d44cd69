"""Guided strokes on the review page, by mouse, finger and pen."""

import numpy as np
import pytest
from playwright.sync_api import expect

from annotator.review.editing import sam_client
from annotator.review.editing.sam_client import SamClient
from tests.reviewing import (
    drag_mouse,
    expect_repair,
    open_zoomed_out,
    to_screen_point,
    view_and_press,
    wait_for_photo,
    wait_until_saved,
)
from tests.support import SAMPLE_SIZE, add_photos, get_labels, make_square_masker, publish_masks


@pytest.fixture(autouse=True)
def proposals(home, burn_project, monkeypatch):
    """Class 1 covers x and y from 10 to 70 in p1 and p2. Strokes spread by colour alone."""
    monkeypatch.setattr(sam_client, "find_spec", lambda _: None)
    add_photos(home, burn_project, [0], masks=True)
    add_photos(home, burn_project, [1, 2])
    publish_masks(home, burn_project, make_square_masker(60))


def record_requests(page):
    """Return a list that receives the JSON of each gesture's request."""
    requests = []
    page.on(
        "request",
        lambda request: (
            request.url.endswith("/api/repairs") and requests.append(request.post_data_json)
        ),
    )
    return requests


def get_stroke_classes(request):
    return [stroke["class_id"] for stroke in request["guidance"]["strokes"]]


def test_strokes_add_up_and_survive_undo_skip_and_reload(home, burn_project, sign_in_url, page):
    requests = record_requests(page)
    open_zoomed_out(page, sign_in_url)
    page.keyboard.press("2")
    with expect_repair(page):
        drag_mouse(page, (20, 20), (40, 20))
    with expect_repair(page):
        page.mouse.click(*to_screen_point(page, (60.5, 60.5), SAMPLE_SIZE), button="right")
    page.keyboard.press("3")
    with expect_repair(page):
        page.keyboard.press("Delete")  # the mask has no class 3, so only the guidance changes
    with expect_repair(page):
        drag_mouse(page, (100, 80))
    expect(page.locator("#legend .absent")).to_have_count(0)
    with page.expect_response("**/api/repairs/draft"):
        page.keyboard.press("u")
    view_and_press(page, "s")
    wait_for_photo(page, "p2.png")
    view_and_press(page, "r")
    wait_until_saved(page)
    page.on("dialog", lambda dialog: dialog.accept())
    page.reload()
    wait_for_photo(page, "p1.png")
    expect(page.locator("#legend .absent")).to_contain_text("full thickness")
    page.keyboard.press("u")
    expect(page.locator("#legend .absent")).to_have_count(0)
    page.keyboard.type("---------1")
    with expect_repair(page):
        drag_mouse(page, (110.5, 10.5))
    view_and_press(page, "a")
    wait_until_saved(page)

    assert get_stroke_classes(requests[-1]) == [2, 0]
    label = get_labels(home, burn_project)["p1.png"]
    assert (label[20, 30], label[60, 60], label[10, 110], (label == 3).any()) == (2, 0, 1, False)


def test_finger_and_pen_draw_but_pinch_and_palm_do_not(sign_in_url, page):
    requests = record_requests(page)
    open_zoomed_out(page, sign_in_url)
    session = page.context.new_cdp_session(page)

    def to_position(point):
        return dict(zip("xy", to_screen_point(page, point, SAMPLE_SIZE), strict=True))

    def send_touches(event_type, *points):
        event = {"type": event_type, "touchPoints": [*map(to_position, points)]}
        session.send("Input.dispatchTouchEvent", event)

    def send_pen(event_type, point, button="left"):
        event = {"type": event_type, "button": button, "pointerType": "pen"}
        session.send("Input.dispatchMouseEvent", event | to_position(point))

    page.get_by_role("button", name="Not wound").tap()
    with expect_repair(page):
        send_touches("touchStart", (20, 20))
        send_touches("touchMove", (40, 20))
        send_touches("touchEnd")
    send_touches("touchStart", (50, 50))
    send_touches("touchStart", (50, 50), (70, 50))
    send_touches("touchMove", (50, 50), (90, 50))
    send_touches("touchEnd")
    page.keyboard.press("2")  # a tap so soon after a pinch does not always give a click
    send_touches("touchStart", (100, 80))  # the palm lands before the pen was ever seen
    send_pen("mouseMoved", (60, 40), button="none")
    send_touches("touchEnd")
    with expect_repair(page):
        send_pen("mousePressed", (60, 40))
        send_touches("touchStart", (100, 80))
        send_touches("touchMove", (110, 85))
        send_pen("mouseMoved", (70, 40))
        send_pen("mouseReleased", (70, 40))

    finger_stroke, pen_stroke = (request["gesture"] for request in requests)
    assert (finger_stroke["tool"], finger_stroke["class_id"]) == ("guide", 0)
    assert (pen_stroke["class_id"], len(pen_stroke["points"])) == (2, 2)
    assert pen_stroke["radius"] < 0.7 * finger_stroke["radius"]  # the pinch zoomed in


def test_chosen_box_tool_stays_and_divides_until_turned_off(sign_in_url, page, monkeypatch):
    monkeypatch.setattr(SamClient, "segment", lambda *_: np.ones((64, 64), np.float32))
    requests = record_requests(page)
    review = page.locator("#review")
    open_zoomed_out(page, sign_in_url)
    with expect_repair(page):
        page.keyboard.press("Delete")
    expect(review).to_have_attribute("data-tool", "guide")  # even on an empty mask
    page.keyboard.type("x2")
    with expect_repair(page):
        drag_mouse(page, (5, 5), (75, 75))
    page.keyboard.press("i")
    with expect_repair(page):
        drag_mouse(page, (90, 5), (120, 30))
    view_and_press(page, "a")
    wait_for_photo(page, "p2.png")

    expect(review).to_have_attribute("data-tool", "box")  # the reviewer chose it
    assert [request["gesture"].get("divide") for request in requests] == [None, True, None]
