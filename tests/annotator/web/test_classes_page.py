from numpy.testing import assert_array_equal
from playwright.sync_api import expect

from annotator.classes.operations import merge_classes, split_class
from annotator.projects.repository import create_project, find_project
from tests.annotator.classes.helpers import add_labelled_photos, draw_bands
from tests.annotator.web.accessibility import find_serious_violations
from tests.annotator.web.clients import create_member_client
from tests.reviewing import view_and_press, wait_for_photo
from tests.support import (
    add_photos,
    get_images,
    get_labels,
    judge_proposal,
    list_queue,
    publish_masks,
)


def test_split_is_previewed_before_it_is_applied(page, sign_in_url, home, project):
    add_photos(home, project, range(3), masks=True)
    page.goto(sign_in_url)
    page.get_by_role("link", name="Change the classes").click()
    parts = page.locator("#split [name=new_names]")

    parts.fill("<b>slough</b>")
    parts.press("Enter")
    expect(page.locator("#split #class-error")).to_be_visible()
    expect(parts).to_have_value("<b>slough</b>")
    assert not find_serious_violations(page)

    parts.fill("granulation, <b>slough</b>")
    parts.press("Enter")
    expect(page.locator("#preview")).to_contain_text("3 labels", timeout=60_000)
    expect(page.locator("#preview img")).to_have_count(3)
    assert find_project(home).classes == ["wound"]

    page.get_by_role("button", name="Split", exact=True).click()
    expect(page.locator("#result")).to_contain_text("<b>slough</b>", timeout=60_000)
    assert find_project(home).classes == ["granulation", "<b>slough</b>"]


def test_open_review_page_saves_verdict_and_reloads(page, sign_in_url, home, project, proposals):
    page.goto(sign_in_url)
    wait_for_photo(page, "p1.png")
    split_class(home, project, "wound", ["granulation", "slough"])

    view_and_press(page, "a")

    expect(page.locator("body")).to_have_attribute("data-class-revision", "1", timeout=60_000)
    assert get_images(home, project)["p1.png"].partial_label


def test_stale_form_changes_nothing(owner_client, home, project):
    split_class(home, project, "wound", ["wound", "eschar"])
    form = {"action": "split", "names": "wound", "new_names": "a, b", "class_revision": 0}

    response = owner_client.post(f"/projects/{project.id}/classes", data=form | {"is_confirmed": 1})

    assert (response.status_code, find_project(home).class_revision) == (409, 1)


def test_label_from_before_merge_is_shown_and_repaired_in_current_classes(app, home):
    project = create_project(home, "tissues", classes=["a", "b", "c"])
    add_labelled_photos(home, project, {0: draw_bands(1, 2, 3)})
    add_photos(home, project, [1])
    publish_masks(home, project, lambda image: draw_bands(2))
    [proposal] = list_queue(home, project)
    judge_proposal(home, project, proposal, "accept")
    merge_classes(home, project, ["a", "b"], "ab")
    client, api = create_member_client(app, home, "ann", project), f"/projects/{project.id}/api"

    item = client.get(f"{api}/photos/{proposal.image_id}").json
    assert list(item["outlines"]) == ["1"]
    # The result has the pixels of the original proposal, in which 2 was b.
    gesture = {"tool": "click", "class_id": 2, "point": [30, 30], "tolerance": 1}
    body = {"proposal": item["proposal"], "mask": item["mask"], "gesture": gesture}
    repair = client.post(f"{api}/repairs", json=body).json
    judge_proposal(home, project, proposal, "accept", mask=repair["mask"], by="ann")

    assert_array_equal(get_labels(home, project)["p1.png"], draw_bands(2))


def test_pages_say_that_label_is_partial(owner_client, home, project, proposals):
    split_class(home, project, "wound", ["granulation", "slough"])
    image_id = get_images(home, project)["p0.png"].id

    for path, expected_text in [
        ("", "1 partial label"),
        (f"photos/{image_id}", "granulation not known"),
        ("gallery?show=partly+labelled", "p0.png"),
    ]:
        assert expected_text in owner_client.get(f"/projects/{project.id}/{path}").text
