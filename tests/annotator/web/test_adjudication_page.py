"""Repairing a mask in adjudication."""

from playwright.sync_api import expect

from annotator.review.verdicts import set_readers
from tests.reviewing import drag_mouse, expect_repair, view_and_press, wait_for_photo
from tests.support import (
    add_photos,
    get_labels,
    judge_proposal,
    list_queue,
    make_square_masker,
    publish_masks,
    submit_repair,
)


def test_repair_of_readers_mask_survives_return_and_becomes_label(home, project, sign_in_url, page):
    set_readers(home, project, 2)
    add_photos(home, project, [0], masks=True)
    add_photos(home, project, [1])
    publish_masks(home, project, make_square_masker(10))
    [proposal] = list_queue(home, project)
    submit_repair(home, project, proposal, make_square_masker(60)(proposal.image), by="ann")
    judge_proposal(home, project, proposal, "accept", by="ben")
    page.goto(sign_in_url)
    page.get_by_role("link", name="Adjudicate", exact=True).click()
    expect(page.get_by_role("button", name="Differences", pressed=True)).to_be_visible()
    expect(page.get_by_role("button", name="Reject all")).to_be_enabled()
    page.keyboard.type("e2")
    wait_for_photo(page, "p1.png")
    page.keyboard.type("ub")  # the undo must not go back to the proposed mask
    with expect_repair(page):
        drag_mouse(page, (90, 20), (110, 20))
    page.keyboard.press("s")
    page.get_by_role("link", name="Continue your repair").click()
    wait_for_photo(page, "p1.png")

    view_and_press(page, "a")

    expect(page.get_by_text("No readers disagree")).to_be_visible()
    label = get_labels(home, project)["p1.png"]
    assert (label[60, 60], label[20, 100], label[60, 100]) == (1, 1, 0)
