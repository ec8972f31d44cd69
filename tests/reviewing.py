"""Playwright helpers for the review page."""

from contextlib import contextmanager

from playwright.sync_api import expect

from annotator.review.verdicts import list_undoable_verdicts
from tests.support import get_owner_id, wait_until

VIEW_DELAY_MS = 400  # above MIN_VIEW_MS in viewer.js
_WAIT_UNTIL_VIEWED = """(delay) => new Promise((resolve) => {
    const review = document.getElementById("review");
    let timer = null;
    const restartTimer = () => {
        clearTimeout(timer);
        if ("seen" in review.dataset) timer = setTimeout(resolve, delay);
    };
    new MutationObserver(restartTimer).observe(review, { attributeFilter: ["data-seen"] });
    restartTimer();
    setTimeout(resolve, 30_000);
}).then(() => "seen" in document.getElementById("review").dataset)"""
_HAS_NO_PENDING_GESTURE = """() => Object.entries(localStorage).every(
    ([key, value]) => !key.startsWith("gestures/") || !JSON.parse(value).requests.length
)"""


def route_loaded_page(page, url, handler, **options):
    """Call `page.route` on a page that has loaded, and wait until the route is in effect.

    `page.route` returns before the renderer switches to the intercepting loader. A request in
    that interval reaches the server, and Playwright emits no event for it.
    """
    page.route(url, handler, **options)
    with page.route("**/route-probe", lambda route: route.fulfill(status=204)):
        wait_until(lambda: page.evaluate("fetch('/route-probe').then((r) => r.status === 204)"))


def wait_for_photo(page, name):
    expect(page.locator("#name")).to_have_text(name)
    page.wait_for_selector("#review[data-seen]")


def wait_until_viewed(page):
    """Wait until one mask has been on screen for `VIEW_DELAY_MS`, so that it can be judged."""
    page.wait_for_selector("#review[data-seen]")
    assert page.evaluate(_WAIT_UNTIL_VIEWED, VIEW_DELAY_MS)


def view_and_press(page, key):
    wait_until_viewed(page)
    page.keyboard.press(key)


def wait_until_saved(page):
    expect(page.locator("#save-status")).to_have_text("All saved")


@contextmanager
def expect_repair(page):
    with page.expect_response("**/api/repairs", timeout=120_000) as response:
        yield
    assert response.value.ok, response.value.text()
    page.wait_for_function(_HAS_NO_PENDING_GESTURE)


def to_screen_point(page, point, size):
    """Map `point` in a photo of `size` to page coordinates, with the view zoomed out."""
    box = page.locator("#view").bounding_box()
    scale = min(box["width"] / size[0], box["height"] / size[1])
    return (
        box["x"] + box["width"] / 2 + float(point[0] - size[0] / 2) * scale,
        box["y"] + box["height"] / 2 + float(point[1] - size[1] / 2) * scale,
    )


def drag_mouse(page, *points, size=(128, 96)):
    first, *other_points = (to_screen_point(page, point, size) for point in points)
    page.mouse.move(*first)
    page.mouse.down()
    for point in other_points:
        page.mouse.move(*point, steps=3)
    page.mouse.up()


def open_zoomed_out(page, sign_in_url, name="p1.png"):
    page.goto(sign_in_url)
    wait_for_photo(page, name)
    for _ in range(9):
        page.keyboard.press("-")


def send_heartbeat(page):
    """Trigger a queue request, as a return from another tab does."""
    with page.expect_response("**/api/queue"):
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def get_verdicts(home, project):
    """Return the stem and decision of the owner's active verdicts, oldest first."""
    verdicts = list_undoable_verdicts(home, project, get_owner_id(home), 100)
    return [(verdict.proposal.image.stem, verdict.decision) for verdict in reversed(verdicts)]
