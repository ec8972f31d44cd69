"""Browser tests that span several pages: adjudication, accessibility and layout."""

import pytest
from playwright.sync_api import expect

from annotator.analysis.report.render import write_report
from annotator.projects.accounts import add_user
from annotator.review.verdicts import set_readers
from tests.annotator.web.accessibility import find_serious_violations
from tests.annotator.web.clients import PASSWORD
from tests.reviewing import (
    expect_repair,
    view_and_press,
    wait_for_photo,
    wait_until_saved,
)
from tests.support import get_labels, judge_proposal, list_queue

READER_NAMES = ["<b>x</b>", "=1+1"]


@pytest.fixture
def page_factory(browser):
    contexts = []

    def create_page(**options):
        contexts.append(browser.new_context(**options))
        return contexts[-1].new_page()

    yield create_page
    for context in contexts:
        context.close()


def test_disagreement_of_invited_readers_is_adjudicated(
    home, project, proposals, sign_in_url, page, page_factory
):
    page.goto(sign_in_url)
    page.get_by_role("link", name="Team").click()
    page.get_by_role("spinbutton").fill("2")
    page.get_by_role("button", name="Save").click()
    readers = []
    for name in READER_NAMES:
        page.get_by_role("textbox", name="Name", exact=True).fill(name)
        page.get_by_role("button", name="Invite").click()
        expect(page.get_by_text(f"Give {name} this link")).to_be_visible()
        readers.append(reader := page_factory())
        reader.goto(page.input_value("#invitation"))
        reader.get_by_label("Password").fill(PASSWORD)
        reader.keyboard.press("Enter")
        wait_for_photo(reader, "p1.png")

    for reader, keys in zip(readers, ["aarg", "arra"], strict=True):
        for key in keys[:3]:
            view_and_press(reader, key)
        wait_for_photo(reader, "p4.png")
        if keys[3] == "g":
            with expect_repair(reader):
                reader.keyboard.press("g")
        view_and_press(reader, "a")
        wait_until_saved(reader)
    assert list(get_labels(home, project)) == ["p0.png", "p1.png"]

    page.get_by_role("link", name="Adjudicate").click()
    expect(page.get_by_text("=1+1 rejected it.")).to_be_visible()
    expect(page.get_by_role("button", name="Reject all")).to_be_enabled()
    page.keyboard.press("r")
    expect(page.locator(".canvas-grid p")).to_contain_text(["accepted by =1+1", "Made by <b>x</b>"])
    expect(page.get_by_role("button", name="Reject all")).to_be_enabled()
    page.keyboard.press("2")
    expect(page.get_by_text("No readers disagree")).to_be_visible()
    assert get_labels(home, project)["p4.png"].sum() == 140
    page.get_by_role("button", name="Undo the last ruling").click()
    expect(page.locator("h1")).to_contain_text("p4.png")
    assert "p4.png" not in get_labels(home, project)

    page.get_by_role("link", name="Team").click()
    expect(page.locator("#kappa")).to_contain_text("0.00")
    page.get_by_role("button", name="Suspend =1+1").click()
    view_and_press(readers[1], "a")
    expect(readers[1].locator("#save-status")).to_contain_text("not saved")


@pytest.mark.parametrize("size", [(1280, 800), (768, 1024)])
def test_pages_have_no_serious_accessibility_violation(
    home, project, burn_project, proposals, sign_in_url, page_factory, size, tmp_path
):
    set_readers(home, project, 2)
    for name, decision in zip(READER_NAMES, ["accept", "reject"], strict=True):
        judge_proposal(home, project, list_queue(home, project, name)[0], decision, by=name)
    write_report(home, project, tmp_path / "report.html")
    origin = sign_in_url.partition("/sign-in")[0]
    token = add_user(home, "ann", [project])
    paths = ["", "review", "gallery", "upload", "team", "adjudication", "photos/1", "photos/999"]
    paths.append("adjudication/1/repair")
    urls = [f"{origin}/sign-in", f"{origin}/invitation?token={token}", sign_in_url]
    urls += [f"{origin}/projects/1/{path}" for path in paths]
    urls += [f"{origin}/projects/{burn_project.id}/review", (tmp_path / "report.html").as_uri()]
    page = page_factory(viewport=dict(zip(["width", "height"], size, strict=True)), bypass_csp=True)
    violations = []
    for url in urls:
        page.goto(url)
        violations += find_serious_violations(page)
        assert page.evaluate("document.documentElement.scrollWidth") <= size[0], url
    assert violations == []


@pytest.mark.parametrize(("path", "name"), [("", "Start round"), ("upload", "Upload")])
def test_button_is_disabled_until_script_loads(proposals, sign_in_url, page, path, name):
    page.route("**/static/*.js*", lambda route: route.abort())
    page.goto(sign_in_url)
    page.goto(page.url.partition("/projects/")[0] + f"/projects/1/{path}")
    button = page.get_by_role("button", name=name)
    expect(button).to_be_disabled()
    page.unroute_all()
    page.reload()
    expect(button).to_be_enabled()


def test_project_page_fits_phone_width(proposals, sign_in_url, page_factory):
    page = page_factory(viewport={"width": 390, "height": 664})
    page.goto(sign_in_url)
    page.goto(sign_in_url.partition("/sign-in")[0] + "/projects/1/")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
