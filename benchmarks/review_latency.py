"""Latency from a key press to the next photo's paint, with 12-megapixel photos in Chromium."""

import tempfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from annotator.datasets.importing import import_folder
from annotator.projects.repository import create_project
from annotator.storage.home import Home
from benchmarks.browser import BackgroundLoad, open_page, record_review_latencies
from benchmarks.large_photos import generate_large_mask, write_large_photos
from tests.support import publish_masks

PROPOSAL_COUNT = 61
KEY_INTERVAL_MS = 700  # a very fast reviewer


def measure_latencies(directory: Path, load: BackgroundLoad = nullcontext) -> list[float]:
    """Return milliseconds."""
    write_large_photos(directory / "photos", PROPOSAL_COUNT + 1, mask_count=1)
    home = Home.create(directory / "home")
    project = create_project(home, "large")
    import_folder(home, project, directory / "photos")
    publish_masks(home, project, lambda image: generate_large_mask(int(image.stem)))

    with open_page(home.directory) as page, load(home):
        page.wait_for_selector("#review[data-seen]")
        record_review_latencies(page, "keydown")
        for _ in range(PROPOSAL_COUNT - 1):
            page.wait_for_timeout(KEY_INTERVAL_MS)
            page.keyboard.press("a")
        page.wait_for_timeout(KEY_INTERVAL_MS)
        return page.evaluate("latencies")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        latencies = measure_latencies(Path(temporary_directory))
    median, p95, maximum = np.percentile(latencies, [50, 95, 100])
    print(
        f"{len(latencies)} presses: median {median:.0f} ms, p95 {p95:.0f} ms, max {maximum:.0f} ms"
    )
