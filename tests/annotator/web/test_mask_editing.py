"""The review page's editing tools."""

import numpy as np
import pytest
from playwright.sync_api import expect

from annotator.review.verdicts import list_undoable_verdicts
from annotator.rounds.records import list_rounds
from learner.core.types import Prediction
from learner.metrics.segmentation import compute_mask_dice
from learner.ops.mask_editing import get_bounding_box
from tests.reviewing import (
    drag_mouse,
    expect_repair,
    open_zoomed_out,
    to_screen_point,
    view_and_press,
    wait_for_photo,
    wait_until_saved,
    wait_until_viewed,
)
from tests.support import (
    add_photos,
    generate_sample,
    get_labels,
    get_owner_id,
    make_square_masker,
    publish_masks,
    wait_until,
)

LARGE_SIZE = (640, 480)


def accept_and_get_label(home, project, page, name="p1.png"):
    view_and_press(page, "a")
    wait_until_saved(page)
    return get_labels(home, project)[name]


@pytest.mark.prefetches
def test_box_on_blank_proposal_becomes_label(home, project, sign_in_url, page):
    add_photos(home, project, [3], size=LARGE_SIZE)
    page.goto(sign_in_url)
    page.get_by_role("button", name="Box the first photos").click()
    expect(page.get_by_text("Drag a box round each wound")).to_be_visible()
    view_and_press(page, "a")
    expect(page.locator("#notice")).to_contain_text("Nothing is marked")
    true_mask = generate_sample(3, LARGE_SIZE)[1]
    with expect_repair(page):
        drag_mouse(page, *np.reshape(get_bounding_box(true_mask), (2, 2)), size=LARGE_SIZE)
    expect(page.locator("#review")).to_have_attribute("data-tool", "guide")
    assert compute_mask_dice(accept_and_get_label(home, project, page, "p3.png"), true_mask) > 0.9


def test_hint_is_shown_only_for_test_photos(home, project, proposals, sign_in_url, page):
    page.goto(sign_in_url)
    page.get_by_role("link", name="Project", exact=True).click()
    page.get_by_role("spinbutton").fill("2")
    page.get_by_role("button", name="Make a test set").click()
    for _ in range(2):
        expect(page.locator("#test-set-hint")).to_be_visible()
        view_and_press(page, "n")
    expect(page.locator("#test-set-hint")).to_be_hidden()


def test_manual_tools_edit_label_with_undo(home, project, proposals, sign_in_url, page):
    open_zoomed_out(page, sign_in_url)
    page.keyboard.press("b")
    with expect_repair(page):
        drag_mouse(page, (10, 10), (50, 10))
    with expect_repair(page):
        drag_mouse(page, (10, 80), (50, 80))
    page.keyboard.press("Control+z")
    page.keyboard.press("e")
    with expect_repair(page):
        drag_mouse(page, (30, 2), (30, 20))
    page.keyboard.press("p")
    for corner in [(90, 60), (120, 60), (100, 20), "u", (120, 90)]:
        page.keyboard.press("u") if corner == "u" else drag_mouse(page, corner)
    view_and_press(page, "a")
    expect(page.locator("#notice")).to_contain_text("Close the polygon")
    with expect_repair(page):
        page.keyboard.press("Enter")
    mask = accept_and_get_label(home, project, page)
    foreground_points = [(20, 10), (40, 10), (65, 45), (115, 70)]
    background_points = [(30, 10), (30, 80), (100, 40), (95, 85)]
    assert [mask[y, x] for x, y in foreground_points + background_points] == [1] * 4 + [0] * 4

    page.reload()
    wait_for_photo(page, "p2.png")
    page.keyboard.press("u")
    wait_for_photo(page, "p1.png")
    assert np.array_equal(accept_and_get_label(home, project, page), mask)


def test_click_grow_and_alternative_mask_edit_label(home, project, sign_in_url, page):
    def predict_two_blobs(image):
        probabilities = np.float32(
            0.99 * make_square_masker(20)(image) + 0.7 * make_square_masker(20, 80, 50)(image)
        )
        return Prediction(np.uint8(probabilities > 0), np.stack([1 - probabilities, probabilities]))

    add_photos(home, project, [0], masks=True)
    add_photos(home, project, [1, 2])
    publish_masks(home, project, predict_two_blobs)
    open_zoomed_out(page, sign_in_url)
    page.keyboard.press("x")
    with expect_repair(page):
        drag_mouse(page, (20, 20))
    with expect_repair(page):
        page.keyboard.press("g")
    assert get_bounding_box(accept_and_get_label(home, project, page)) == (79, 49, 101, 71)
    with expect_repair(page):
        page.get_by_role("button", name="Other mask 1").click()
    assert get_bounding_box(accept_and_get_label(home, project, page, "p2.png")) == (10, 10, 30, 30)
    assert list_rounds(home, project)[0].corrected == 2


def test_snap_brush_paints_and_right_button_erases(home, project, proposals, sign_in_url, page):
    open_zoomed_out(page, sign_in_url)
    page.keyboard.press("l")
    with expect_repair(page):
        drag_mouse(page, (10, 10), (50, 10))
    with expect_repair(page):
        page.mouse.click(*to_screen_point(page, (65, 45), (128, 96)), button="right")
    mask = accept_and_get_label(home, project, page)
    assert (mask[10, 10:50].all(), mask[45, 65], mask[40:50, 60:70].any()) == (True, 0, True)


def test_uncertainty_key_toggles_hatching(home, project, sign_in_url, page):
    def predict_unsure_square(image):
        mask = make_square_masker(60)(image)
        return Prediction(mask, np.float32([1 - 0.6 * mask, 0.6 * mask]))

    add_photos(home, project, [0], masks=True)
    add_photos(home, project, [1])
    publish_masks(home, project, predict_unsure_square)
    open_zoomed_out(page, sign_in_url)
    wait_until_viewed(page)
    page.evaluate("window.plainView = view.toDataURL()")
    page.keyboard.press("q")
    wait_until(lambda: page.evaluate("view.toDataURL() !== plainView"))
    page.keyboard.press("q")
    wait_until(lambda: page.evaluate("view.toDataURL() === plainView"))


def test_no_wound_and_a_failed_criterion_take_one_verdict(
    home, project, proposals, sign_in_url, page
):
    page.goto(sign_in_url)
    view_and_press(page, "n")
    view_and_press(page, "c")
    page.keyboard.press("2")
    wait_until_saved(page)
    assert not get_labels(home, project)["p1.png"].any()
    [latest] = list_undoable_verdicts(home, project, get_owner_id(home), 1)
    assert (latest.decision, latest.criterion) == ("reject", project.criteria[1])


@pytest.mark.parametrize("pointer", ["touch", "pen"])
def test_classes_are_painted_and_changed_by_finger_or_pen(
    home, burn_project, sign_in_url, page, pointer
):
    add_photos(home, burn_project, [0], masks=True)
    add_photos(home, burn_project, [1])
    publish_masks(home, burn_project, make_square_masker(20))
    open_zoomed_out(page, sign_in_url)
    session = page.context.new_cdp_session(page)

    def drag_pointer(*points):
        points = [
            dict(zip("xy", to_screen_point(page, point, (128, 96)), strict=True))
            for point in points
        ]
        steps = [(0, points[0]), *((1, point) for point in points[1:]), (2, points[-1])]
        for step, point in steps:
            if pointer == "touch":
                event_type = ("touchStart", "touchMove", "touchEnd")[step]
                event = {"type": event_type, "touchPoints": [point][: 2 - step]}
                session.send("Input.dispatchTouchEvent", event)
            else:
                event_type = ("mousePressed", "mouseMoved", "mouseReleased")[step]
                event = {"type": event_type, "button": "left", "pointerType": "pen", "force": 0.5}
                session.send("Input.dispatchMouseEvent", event | point)

    page.tap("[value=box]")
    page.tap("[data-action=selectClass][value='3']")
    with expect_repair(page):
        drag_pointer((20, 20))
    page.keyboard.press("2")
    page.tap("[value=brush]")
    with expect_repair(page):
        drag_pointer((60, 70), (80, 70), (100, 70))
    mask = accept_and_get_label(home, burn_project, page)
    assert (mask[20, 20], mask[70, 90]) == (3, 2)


def test_leaving_with_draft_asks_for_confirmation(proposals, sign_in_url, page):
    open_zoomed_out(page, sign_in_url)
    with expect_repair(page):
        page.keyboard.press("g")
    expect(page.get_by_text("Accept to keep it")).to_be_visible()
    with page.expect_event("dialog") as dialog:
        page.close(run_before_unload=True)
    assert dialog.value.type == "beforeunload"
    dialog.value.accept()
