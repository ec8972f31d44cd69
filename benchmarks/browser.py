"""A Chromium page on a running server, for the benchmarks of page latency."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from annotator.storage.home import Home
from tests.support import run_server

# Keeps work running on a home while a page is timed.
type BackgroundLoad = Callable[[Home], AbstractContextManager]

# Timing stops at the start of the frame after the one in which the review page was drawn.
_REVIEW_LATENCY_SCRIPT = """
(eventType) => {
    window.latencies = [];
    let eventTime = null;
    addEventListener(eventType, (event) => { eventTime = event.timeStamp; }, true);
    new MutationObserver(() => {
        if (eventTime === null || !document.querySelector("#review[data-seen]")) return;
        const startTime = eventTime;
        eventTime = null;
        requestAnimationFrame(() => latencies.push(performance.now() - startTime));
    }).observe(document.getElementById("review"), {attributes: true});
}
"""


@contextmanager
def open_page(home_directory: Path, with_worker: bool = False) -> Iterator[Page]:
    """Serve the home, and yield a 1920 × 1080 page that is signed in as its owner."""
    options = [] if with_worker else ["--worker"]  # without one, nothing runs in the background
    with (
        run_server("serve", "--home", home_directory, "--port", 0, *options) as sign_in_url,
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        context = browser.new_context(viewport={"width": 1920, "height": 1080}, bypass_csp=True)
        page = context.new_page()
        page.goto(sign_in_url)
        yield page


def record_review_latencies(page: Page, event_type: str) -> None:
    """Append to `window.latencies` the milliseconds from each `event_type` to the next paint."""
    page.evaluate(_REVIEW_LATENCY_SCRIPT, event_type)
