"""The review page: keys, touch, the view and saving."""

import io
import mimetypes

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from annotator.datasets.importing import import_folder
from tests.reviewing import (
    VIEW_DELAY_MS,
    get_verdicts,
    view_and_press,
    wait_for_photo,
    wait_until_saved,
    wait_until_viewed,
)
from tests.support import (
    add_photos,
    find_free_port,
    generate_sample,
    get_labels,
    make_square_masker,
    publish_masks,
    run_server,
    save_image,
    wait_until,
)

BLUE, YELLOW = (86, 180, 233), (240, 228, 66)


def capture_canvas(page, canvas="view"):
    page.evaluate(
        "new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)))"
    )
    return np.asarray(
        Image.open(io.BytesIO(page.locator(f"#{canvas}").screenshot())).convert("RGB")
    )


def measure_outline(pixels, colour=BLUE):
    points = np.argwhere((pixels == colour).all(2))
    return np.ptp(points, axis=0) if len(points) else None


def test_undo_covers_verdicts_from_before_reload(home, project, proposals, sign_in_url, page):
    page.goto(sign_in_url)
    expect(page.locator("#info-panel li")).to_have_text(project.criteria)
    for key in "arsaaaaaaa":
        view_and_press(page, key)
    wait_for_photo(page, "p11.png")
    wait_until_saved(page)
    assert get_verdicts(home, project)[:3] == [("p1", "accept"), ("p2", "reject"), ("p3", "skip")]
    page.reload()
    wait_for_photo(page, "p11.png")
    for number in range(10, 0, -1):
        page.keyboard.press("u")
        wait_for_photo(page, f"p{number}.png")
    page.keyboard.press("u")
    expect(page.locator("#notice")).to_have_text("Nothing to undo.")
    assert (get_verdicts(home, project), list(get_labels(home, project))) == ([], ["p0.png"])


def test_held_key_or_a_double_tap_judges_once(home, project, proposals, sign_in_url, page):
    page.goto(sign_in_url)
    wait_for_photo(page, "p1.png")
    for _ in range(4):
        wait_until_viewed(page)
        page.keyboard.down("a")  # from the second time on, a repeat
    page.keyboard.up("a")
    press_reject_at = """(timeStamp) => {
        const event = new KeyboardEvent("keydown", {key: "r"});
        dispatchEvent(Object.defineProperty(event, "timeStamp", {value: timeStamp}));
    }"""
    wait_until_viewed(page)
    page.evaluate(press_reject_at, first_press_time := page.evaluate("performance.now()"))
    wait_for_photo(page, "p3.png")
    page.evaluate(press_reject_at, first_press_time + 150)
    wait_until_saved(page)
    assert get_verdicts(home, project) == [("p1", "accept"), ("p2", "reject")]


def test_mask_that_was_hidden_or_never_loaded_is_not_judged(
    home, project, proposals, sign_in_url, page
):
    page.route("**/photos/*/preview", lambda route: route.abort())
    page.goto(sign_in_url)
    expect(page.locator("#notice")).to_contain_text("cannot be loaded")
    page.wait_for_timeout(VIEW_DELAY_MS)
    page.keyboard.press("a")
    page.unroute("**/photos/*/preview")
    wait_for_photo(page, "p1.png")
    page.keyboard.down("h")
    for _ in range(2):
        page.wait_for_timeout(VIEW_DELAY_MS)
        page.keyboard.press("r")
    wait_until_saved(page)
    assert get_verdicts(home, project) == [("p1", "reject")]


def test_small_wound_opens_zoomed_and_hiding_keeps_the_view(proposals, sign_in_url, page):
    page.goto(sign_in_url)
    wait_for_photo(page, "p1.png")
    assert measure_outline(capture_canvas(page, "overview")).max() < 50
    page.keyboard.press("+")
    page.keyboard.press("ArrowRight")
    before = capture_canvas(page)
    assert measure_outline(before).min() > 90
    page.keyboard.down("h")
    hidden = capture_canvas(page)
    assert measure_outline(hidden) is None
    top, left = np.argwhere((before == BLUE).all(2)).min(0) + 4
    inside = np.s_[top : top + 85, left : left + 85]
    assert np.array_equal(hidden[inside], before[inside])  # the outline covers no tissue
    page.keyboard.up("h")
    page.keyboard.down("f")
    assert (capture_canvas(page)[inside] != before[inside]).any(2).all()
    page.keyboard.up("f")
    assert np.array_equal(capture_canvas(page), before)


def test_zoom_shows_the_full_resolution(home, project, sign_in_url, page, input_directory):
    add_photos(home, project, [0], masks=True)
    stripes = np.full((3000, 4000, 3), (200, 150, 120), np.uint8)
    stripes[:, ::2] = (60, 30, 20)
    import_folder(home, project, save_image(input_directory / "fine.png", stripes))
    publish_masks(home, project, make_square_masker(150, 2000, 1500))
    with page.expect_response("**/full"):
        page.goto(sign_in_url)
    wait_until(lambda: capture_canvas(page)[320, 400:500, 0].std() > 25)


def test_touch_zooms_hides_mask_and_submits_verdicts(home, project, proposals, sign_in_url, page):
    page.set_viewport_size({"width": 768, "height": 1024})
    page.goto(sign_in_url)
    wait_for_photo(page, "p1.png")
    session = page.context.new_cdp_session(page)

    def dispatch_touch(event_type, *points):
        points = [{"x": x, "y": y, "id": i} for i, (x, y) in enumerate(points)]
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})

    before = measure_outline(capture_canvas(page))
    dispatch_touch("touchStart", (400, 620), (440, 620))
    dispatch_touch("touchMove", (380, 620), (460, 620))
    dispatch_touch("touchEnd")
    assert measure_outline(capture_canvas(page)).min() > 1.8 * before.max()
    box = page.locator("[data-hold=isMaskHidden]").bounding_box()
    dispatch_touch("touchStart", (box["x"] + 9, box["y"] + 9))
    assert measure_outline(capture_canvas(page)) is None
    dispatch_touch("touchEnd")
    for action, next_name in [("reject", "p2.png"), ("undo", "p1.png"), ("accept", "p2.png")]:
        wait_until_viewed(page)
        page.tap(f"[data-action={action}]")
        wait_for_photo(page, next_name)
    wait_until_saved(page)
    assert get_verdicts(home, project) == [("p1", "accept")]


def test_empty_proposal_and_empty_queue_show_messages(home, project, sign_in_url, page):
    add_photos(home, project, [0], masks=True)
    add_photos(home, project, [1])
    publish_masks(home, project, make_square_masker(0))
    page.goto(sign_in_url)
    expect(page.get_by_text("found no wound")).to_be_visible()
    view_and_press(page, "s")
    view_and_press(page, "a")
    expect(page.get_by_text("Nothing is left to review")).to_be_visible()
    assert not get_labels(home, project)["p1.png"].any()


def test_buffered_verdicts_survive_server_outage_and_reload(home, project, proposals, page):
    port = find_free_port()
    with run_server("serve", "--home", home.directory, "--port", port) as sign_in_url:
        page.goto(sign_in_url)
        view_and_press(page, "a")
        wait_until_saved(page)
    view_and_press(page, "r")
    view_and_press(page, "a")
    expect(page.locator("#save-status")).to_contain_text("2 verdicts not saved yet")
    page_url = page.url
    page.goto("about:blank")
    with run_server("serve", "--home", home.directory, "--port", port):
        page.goto(page_url)
        wait_for_photo(page, "p4.png")
    assert get_verdicts(home, project) == [("p1", "accept"), ("p2", "reject"), ("p3", "accept")]


def test_retry_after_lost_response_adds_no_duplicate(home, project, proposals, sign_in_url, page):
    page.route("**/api/verdicts", lambda route: route.abort())  # the retries
    page.route("**/api/verdicts", lambda route: (route.fetch(), route.abort()), times=1)
    page.goto(sign_in_url)
    view_and_press(page, "a")
    expect(page.locator("#save-status")).to_contain_text("not saved yet")
    page.unroute("**/api/verdicts")
    wait_until_saved(page)
    assert get_verdicts(home, project) == [("p1", "accept")]


def test_verdict_can_be_changed_from_gallery(home, project, proposals, sign_in_url, page):
    page.goto(sign_in_url)
    view_and_press(page, "a")
    wait_until_saved(page)
    page.get_by_role("link", name="Gallery").click()
    page.get_by_role("link", name="Accepted").click()
    page.get_by_role("link", name="p1.png").click()
    expect(page.locator("#review-state")).to_have_text("This mask was accepted.")
    wait_for_photo(page, "p1.png")
    view_and_press(page, "r")
    wait_until_saved(page)
    assert list(get_labels(home, project)) == ["p0.png"]
    page.keyboard.press("u")
    expect(page.locator("#review-state")).to_have_text("This mask was accepted.")


def test_each_class_has_a_legend_and_a_toggle(home, burn_project, sign_in_url, page):
    add_photos(home, burn_project, [0], masks=True)
    add_photos(home, burn_project, [1])
    publish_masks(
        home,
        burn_project,
        lambda image: make_square_masker(20)(image) + 2 * make_square_masker(20, 30)(image),
    )
    page.goto(sign_in_url)
    wait_for_photo(page, "p1.png")
    expect(page.locator("[data-action=selectClass]")).to_contain_text(burn_project.classes)
    assert measure_outline(capture_canvas(page), YELLOW) is not None
    page.keyboard.press("2")
    page.keyboard.press("v")
    assert measure_outline(capture_canvas(page), YELLOW) is None
    assert measure_outline(capture_canvas(page), BLUE) is not None


def test_directory_is_uploaded_with_its_patients(home, project, sign_in_url, page, input_directory):
    for seed, patient in enumerate(["anna", "ben"]):
        save_image(input_directory / patient / "1.jpg", generate_sample(seed)[0])
    save_image(input_directory / "ben/1_mask.png", generate_sample(1)[1])
    (input_directory / "ben/bad.jpg").write_text("no")
    page.goto(sign_in_url)
    page.get_by_role("link", name="Add photos").first.click()
    page.set_input_files("#photo-folder", input_directory)
    page.check("[name=patient_folders]")
    page.get_by_role("button", name="Upload").click()
    expect(page.locator("#upload-message")).to_contain_text("Added 2 photos and 1 label.")
    expect(page.locator("#findings")).to_contain_text("ben/bad.jpg")
    page.get_by_role("link", name="Gallery").click()
    expect(page.locator(".cards small")).to_contain_text(["anna", "ben"])


def test_static_media_types_ignore_system_registry(app, proposals, sign_in_url, page, monkeypatch):
    expected = {"review.js": "text/javascript", "base.css": "text/css", "icon.svg": "image/svg+xml"}
    mimetypes.init()
    for extension in (".js", ".css", ".svg"):
        monkeypatch.setitem(mimetypes.types_map, extension, "text/plain")
    assert mimetypes.guess_type("review.js")[0] == "text/plain"
    client = app.test_client()
    client.get("/sign-in?token=the-token")
    assert {name: client.head(f"/static/{name}").mimetype for name in expected} == expected
    page.goto(sign_in_url)
    wait_for_photo(page, "p1.png")
