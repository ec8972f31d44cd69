"""A photo's page: its ruler, and the preview of an erasure."""

import pytest
from playwright.sync_api import expect

from annotator.analysis.measurement.scales import find_ruler
from annotator.datasets.removal import erase_images
from annotator.projects import accounts
from annotator.projects.erasure_notices import list_notices
from annotator.projects.repository import create_project
from tests.annotator.web.accessibility import find_serious_violations
from tests.annotator.web.clients import create_anonymous_client, create_member_client
from tests.reviewing import (
    to_screen_point,
)
from tests.support import (
    SAMPLE_SIZE,
    add_photos,
    get_images,
    get_labels,
)

POINTS = {"x1": "14", "y1": "50", "x2": "114", "y2": "50"}
COUNT_WHITE_PIXELS = """() => {
  const canvas = document.getElementById("view");
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return new Uint32Array(data.buffer).filter((pixel) => (pixel & 0xc0c0c0) === 0xc0c0c0).length;
}"""


def open_path(page, sign_in_url, path):
    page.goto(sign_in_url)
    page.goto(sign_in_url.partition("/sign-in")[0] + path)


@pytest.mark.parametrize(
    ("locale", "text", "has_touch"), [("en-US", "2,5", False), ("de-DE", "2.5", True)]
)
def test_ruler_is_saved_and_drawn_in_any_locale(
    home, project, sign_in_url, browser, locale, text, has_touch
):
    add_photos(home, project, [0])
    with browser.new_context(locale=locale, has_touch=has_touch, bypass_csp=True) as context:
        page = context.new_page()
        open_path(page, sign_in_url, "/projects/1/photos/1")
        page.get_by_text("Set the scale from a ruler").click()
        page.locator("#view").scroll_into_view_if_needed()
        page.wait_for_load_state("networkidle")
        count_before = page.evaluate(COUNT_WHITE_PIXELS)
        for point in [(14, 50), (114, 50)]:
            (page.touchscreen.tap if has_touch else page.mouse.click)(
                *to_screen_point(page, point, SAMPLE_SIZE)
            )
        page.keyboard.type(f"{text}\n")
        expect(page.locator("#scale strong")).to_have_text("2.5 cm")
        page.wait_for_function(f"({COUNT_WHITE_PIXELS})() > {count_before + 300}")
    assert find_ruler(home, get_images(home, project)["p0.png"]).cm == 2.5


def test_ruler_taps_clear_distance_without_submitting(app, home, project, sign_in_url, browser):
    add_photos(home, project, [0])
    create_member_client(app, home, "ann", project).post(
        "/projects/1/photos/1/ruler", data=POINTS | {"cm": "10"}
    )
    viewport = {"width": 390, "height": 664}
    with browser.new_context(viewport=viewport, has_touch=True, is_mobile=True) as context:
        page = context.new_page()
        open_path(page, sign_in_url, "/projects/1/photos/1")
        page.get_by_text("Set the scale from a ruler").tap()
        page.wait_for_load_state("networkidle")
        page.evaluate("scrollTo(0, 0)")
        page.evaluate(
            "window.clickedIds = []; addEventListener('click', (e) => clickedIds.push(e.target.id))"
        )
        for point in [(100, 20), (30, 20)]:
            page.wait_for_timeout(400)
            page.touchscreen.tap(*to_screen_point(page, point, SAMPLE_SIZE))
        expect(page.locator("[name=cm]")).to_be_focused()
        assert page.evaluate("window.clickedIds") == ["view", "view"]
        expect(page.locator("[name=cm]")).to_have_value("")
    ruler = find_ruler(home, get_images(home, project)["p0.png"])
    assert (ruler.x1, ruler.cm) == (14, 10)


@pytest.mark.parametrize(
    "fields",
    [*({"cm": text} for text in ["1,250", "250", "0,1", "0", "-2", "25 mm"]), {"y2": "97"}],
)
def test_invalid_ruler_shows_field_error(app, home, project, fields):
    add_photos(home, project, [0])
    form = POINTS | {"cm": "2"} | fields
    response = create_member_client(app, home, "ann", project).post(
        "/projects/1/photos/1/ruler", data=form
    )
    ((name, value),) = fields.items()
    assert response.status_code == 422
    assert f'name="{name}" value="{value}" required aria-invalid' in response.text
    assert find_ruler(home, get_images(home, project)["p0.png"]) is None


def test_erase_page_refuses_selection_changed_since_preview(home, project, sign_in_url, page):
    add_photos(home, project, [0], masks=True, patient="Zebulon")
    add_photos(home, project, [1], patient="Zebulon")
    add_photos(home, project, [2], patient="other")
    open_path(page, sign_in_url, "/projects/1/photos/1")
    page.get_by_role("link", name="Erase the patient Zebulon").click()
    expect(page.locator("#count")).to_contain_text("2 photos and 1 label")
    expect(page.locator(".previews li")).to_contain_text(["p0.png", "p1.png"])
    for thumbnail in page.locator(".previews img").all():
        expect(thumbnail).to_have_js_property("naturalWidth", SAMPLE_SIZE[0])

    add_photos(home, project, [3], patient="Zebulon")
    page.get_by_label("to confirm").fill("erase")
    page.keyboard.press("Enter")
    expect(page.locator("#count")).to_contain_text("3 photos")
    assert len(get_images(home, project)) == 4

    page.get_by_label("to confirm").fill("erase")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Erased 3 photos.")
    assert list(get_images(home, project)) == ["p2.png"]


def test_erase_without_a_preview_is_refused(app, home, project):
    add_photos(home, project, [0])
    client = create_member_client(app, home, "ann", project, is_owner=True)
    response = client.post("/projects/1/photos/1/erase", data={"confirmation": "erase"})
    assert (response.status_code, len(get_images(home, project))) == (409, 1)


def test_photo_page_opens_when_its_files_are_missing(app, home, project):
    add_photos(home, project, [0], masks=True)
    image = get_images(home, project)["p0.png"]
    for sha256 in (image.sha256, image.label.mask.sha256):
        home.files.get_path(sha256).unlink()
    client = create_member_client(app, home, "ann", project, is_owner=True)
    for path in ("/projects/1/photos/1", "/projects/1/photos/1/erase"):
        assert client.get(path).status_code == 200


@pytest.fixture
def other_project(home, project):
    """A project that keeps p0 and p1, which ann has erased from `project`."""
    other_project = create_project(home, "secret-trial")
    add_photos(home, project, [0, 1], patient="Zebulon")
    add_photos(home, other_project, [0, 1])
    accounts.add_user(home, "ann", [project], is_owner=True)
    erase_images(home, project, "Zebulon", by="ann")
    return other_project


def test_erasure_notices_are_shown_only_to_home_owner(app, home, project, other_project):
    home_owner = create_anonymous_client(app)
    home_owner.get("/sign-in?token=the-token")
    assert "erasure-notices" in home_owner.get("/").text
    for name, member_project in [("ann", project), ("bob", other_project)]:
        client = create_member_client(app, home, name, member_project, is_owner=True)
        assert "erasure-notices" not in client.get(f"/projects/{member_project.id}/").text
    assert client.post(f"/projects/{other_project.id}/photos/3/dismiss-notice").status_code == 403


def test_home_owner_finishes_or_dismisses_a_notice(home, other_project, sign_in_url, browser):
    with browser.new_context(viewport={"width": 390, "height": 664}, bypass_csp=True) as context:
        page = context.new_page()
        open_path(page, sign_in_url, "/")
        page.locator("#erasure-notices summary").click()
        page.get_by_role("button", name="Keep it there").first.click()
        expect(page.locator("h1")).to_have_text("p0.png")
        page.locator("#erasure-notices summary").click()
        page.get_by_role("link", name="Erase it there").click()
        page.get_by_label("to confirm").fill("erase")
        page.locator("#erasure-notices summary").click()
        assert find_serious_violations(page) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        page.get_by_role("button", name="Erase for good").click()
        expect(page.locator("h1")).to_have_text("Erased 1 photo.")
    assert (list(get_images(home, other_project)), list_notices(home)) == (["p0.png"], [])


def test_photo_page_measures_excludes_and_erases(home, project, proposals, sign_in_url, page):
    page.goto(sign_in_url)
    page.get_by_role("link", name="Gallery").click()
    page.get_by_role("link", name="history and size").first.click()
    expect(page.locator("#size")).to_contain_text("px²")
    page.wait_for_load_state()  # photo.js handles the clicks below
    page.get_by_text("Set the scale from a ruler").click()
    page.locator("#view").scroll_into_view_if_needed()
    for point in [(14, 50), (114, 50)]:
        page.mouse.click(*to_screen_point(page, point, (128, 96)))
    page.keyboard.type("10\n")
    expect(page.locator("#size")).to_contain_text("cm²")
    area = float(page.inner_text("#size strong").split()[0])
    assert area == pytest.approx(get_labels(home, project)["p0.png"].sum() / 100, rel=0.015)

    page.get_by_label("Why").fill("<b>blurred</b>")
    page.keyboard.press("Enter")
    expect(page.get_by_text("reason: <b>blurred</b>")).to_be_visible()
    page.get_by_role("link", name="Erase this photo").click()
    page.get_by_label("to confirm").fill("erase")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Erased 1 photo.")
    assert "p0.png" not in get_images(home, project)
