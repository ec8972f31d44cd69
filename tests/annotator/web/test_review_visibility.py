"""A hidden class or mask is neither edited nor accepted."""

import numpy as np
import pytest
from playwright.sync_api import expect

from annotator.review.editing import operations
from annotator.review.editing.sam_client import SamClient
from annotator.review.editing.tools import HiddenClassError
from tests.annotator.review.helpers import edit_mask
from tests.reviewing import (
    drag_mouse,
    expect_repair,
    get_verdicts,
    open_zoomed_out,
    to_screen_point,
    view_and_press,
    wait_until_saved,
)
from tests.support import (
    SAMPLE_SIZE,
    add_photos,
    get_labels,
    list_queue,
    make_square_masker,
    publish_masks,
)


@pytest.fixture
def proposal(home, burn_project):
    """Class 1 covers x = 10 to 30, and class 2 x = 30 to 50; both y = 10 to 30."""
    add_photos(home, burn_project, [0], masks=True)
    add_photos(home, burn_project, [1])
    publish_masks(
        home,
        burn_project,
        lambda image: make_square_masker(20)(image) + 2 * make_square_masker(20, 30)(image),
    )
    return list_queue(home, burn_project)[0]


def count_pixels(mask):
    return np.bincount(mask.ravel(), minlength=3)[1:3].tolist()


def accept_label(home, project, page):
    view_and_press(page, "a")
    wait_until_saved(page)
    return get_labels(home, project)["p1.png"]


def test_double_click_relabels_region_once(home, burn_project, proposal, sign_in_url, page):
    open_zoomed_out(page, sign_in_url)
    page.keyboard.press("x")
    with expect_repair(page):
        page.mouse.dblclick(*to_screen_point(page, (40, 20), SAMPLE_SIZE))
    assert count_pixels(accept_label(home, burn_project, page)) == [800, 0]


def test_click_made_before_previous_result_was_shown_changes_nothing(home, burn_project, proposal):
    sam_client = SamClient(home)
    click = operations.Click(point=(40, 20))
    seen_sha256 = proposal.mask.sha256
    first_sha256, _, _ = edit_mask(sam_client, burn_project, proposal, click, seen_sha256)
    assert (
        edit_mask(sam_client, burn_project, proposal, click, first_sha256, seen_mask=seen_sha256)[0]
        == first_sha256
    )


def test_eraser_spares_hidden_class_and_accept_reveals_it(
    home, burn_project, proposal, sign_in_url, page
):
    open_zoomed_out(page, sign_in_url)
    page.click("[data-action=toggleClass][value='2']")
    page.keyboard.press("e")
    with expect_repair(page):
        drag_mouse(page, (5, 20), (60, 20))
    view_and_press(page, "a")
    expect(page.locator("[data-action=toggleClass][aria-pressed=false]")).to_have_count(0)
    assert get_verdicts(home, burn_project) == []
    erased_class_count, hidden_class_count = count_pixels(accept_label(home, burn_project, page))
    assert (erased_class_count < 400, hidden_class_count) == (True, 400)


class FullCropSamClient(SamClient):
    def segment(self, image, frame, prompt):
        return np.ones((64, 64), np.float32)


@pytest.mark.parametrize(
    "gesture",
    [
        operations.Box(corners=((5, 5), (60, 40))),
        operations.Polygon(points=[(0, 0), (127, 0), (0, 95)]),
        operations.Stroke(tool="brush", points=[(5, 20), (60, 20)], radius=4),
        operations.SnapStroke(points=[(5, 20), (60, 20)], radius=4, class_id=0),
        operations.Resize(tool="grow"),
        operations.Resize(tool="shrink"),
    ],
    ids=lambda gesture: gesture.tool,
)
def test_gesture_leaves_hidden_class_unchanged(home, burn_project, proposal, gesture):
    sam_client = FullCropSamClient(home)
    original_sha256 = proposal.mask.sha256
    sha256, mask, _ = edit_mask(
        sam_client, burn_project, proposal, gesture, original_sha256, hidden_classes=[2]
    )
    assert sha256 != original_sha256
    assert np.array_equal(mask == 2, make_square_masker(20, 30)(proposal.image))


@pytest.mark.parametrize(
    "gesture",
    [
        operations.Click(point=(40, 20)),
        operations.Pick(index=0),
        operations.Polygon(points=[(0, 0), (9, 0), (0, 9)], class_id=2),
    ],
    ids=lambda gesture: gesture.tool,
)
def test_gesture_on_hidden_class_is_refused(home, burn_project, proposal, gesture):
    with pytest.raises(HiddenClassError):
        edit_mask(SamClient(home), burn_project, proposal, gesture, hidden_classes=[2])


def test_hidden_mask_is_neither_edited_nor_accepted(
    home, burn_project, proposal, sign_in_url, page
):
    open_zoomed_out(page, sign_in_url)
    page.keyboard.down("h")
    drag_mouse(page, (20, 20))
    for key in "gan":
        view_and_press(page, key)
    page.keyboard.up("h")
    assert get_verdicts(home, burn_project) == []
    assert count_pixels(accept_label(home, burn_project, page)) == [400, 400]


def test_tap_then_accept_gives_no_empty_label(home, project, proposals, sign_in_url, page):
    open_zoomed_out(page, sign_in_url)
    page.tap("[value=box]")
    with expect_repair(page):
        page.touchscreen.tap(*to_screen_point(page, (65, 45), SAMPLE_SIZE))
    view_and_press(page, "a")
    expect(page.locator("#empty-draft-message")).to_be_visible()
    page.keyboard.press("u")
    assert np.count_nonzero(accept_label(home, project, page)) == 100


def test_phone_shows_photo_with_several_classes(proposal, sign_in_url, page):
    page.set_viewport_size({"width": 390, "height": 664})
    open_zoomed_out(page, sign_in_url)
    view_box = page.locator("#view").bounding_box()
    assert (view_box["width"], view_box["height"] > 340) == (390, True)
    expect(page.locator("[data-action=accept]")).to_be_in_viewport(ratio=1)
