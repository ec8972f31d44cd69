"""Time a gesture from its release to the paint of its mask, in Chromium. Needs FUSeg."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path

import cv2
import numpy as np
from playwright.sync_api import Page

from annotator.datasets.importing import import_folder
from annotator.projects.repository import create_project
from annotator.storage.home import Home
from benchmarks.browser import BackgroundLoad, open_page, record_review_latencies
from benchmarks.common import DATA_DIRECTORY, read_image
from tests.reviewing import to_screen_point
from tests.support import publish_masks

PHOTO_COUNT = 40
REACTION_TIME_MS = 1800  # from seeing a wrong mask to starting the gesture
_DRAG_DURATION_MS = 300

# Repairs and accepts the photo on screen, given its wound as a binary mask.
type GestureMaker = Callable[[Page, np.ndarray, np.random.Generator], None]


def _write_photos(directory: Path, side: int, photo_count: int) -> dict[str, np.ndarray]:
    """Write photos resized to `side` pixels. Return the mask of each one's largest wound."""
    wounds: dict[str, np.ndarray] = {}
    for path in sorted((DATA_DIRECTORY / "fuseg/pool/images").iterdir()):
        mask = read_image(
            DATA_DIRECTORY / "fuseg/pool/masks" / f"{path.stem}.png", cv2.IMREAD_GRAYSCALE
        )
        component_count, components, stats, _ = cv2.connectedComponentsWithStats(mask)
        if component_count > 1 and len(wounds) <= photo_count:
            largest = (components == 1 + stats[1:, 4].argmax()).view(np.uint8)
            wounds[path.stem] = cv2.resize(largest, (side, side))
            cv2.imwrite(directory / path.name, cv2.resize(read_image(path), (side, side)))
    first_stem = next(iter(wounds))
    cv2.imwrite(directory / f"{first_stem}_mask.png", 255 * wounds[first_stem])
    return wounds


def select_tool_and_look(page: Page, tool_key: str) -> None:
    """Select a tool, zoom out, and wait for a reviewer's reaction time."""
    page.keyboard.press(tool_key)
    for _ in range(9):
        page.keyboard.press("-")
    page.wait_for_timeout(REACTION_TIME_MS)


def drag_and_wait(page: Page, points: np.ndarray, size: tuple[int, ...]) -> None:
    """Drag through `points` (x, y) of a photo of `size`, and wait until its mask can be judged."""
    first, *other_points = (to_screen_point(page, point, size) for point in points)
    previous_count = page.evaluate("latencies.length")
    page.mouse.move(*first)
    page.mouse.down()
    for point in other_points:
        page.mouse.move(*point, steps=5)
    page.wait_for_timeout(_DRAG_DURATION_MS)
    page.mouse.up()
    page.wait_for_function(f"latencies.length > {previous_count}", timeout=120_000)
    page.wait_for_timeout(400)


def accept_mask(page: Page) -> None:
    page.keyboard.press("a")
    page.wait_for_timeout(100)


def measure_latencies(
    directory: Path,
    make_gesture: GestureMaker,
    side: int,
    is_prefetched: bool,
    load: BackgroundLoad = nullcontext,
    photo_count: int = PHOTO_COUNT,
) -> list[float]:
    """Return milliseconds. Unless `is_prefetched`, the proposal and its crop miss the wound."""
    (directory / "photos").mkdir()
    wounds = _write_photos(directory / "photos", side, photo_count)
    home = Home.create(directory / "home")
    project = create_project(home, "gestures")
    import_folder(home, project, directory / "photos")
    shift = side // 100 if is_prefetched else side // 2
    publish_masks(home, project, lambda image: np.roll(wounds[image.stem], shift, 1))
    rng = np.random.default_rng(0)
    with open_page(home.directory) as page, load(home):
        page.wait_for_timeout(10_000)  # the model loads
        record_review_latencies(page, "pointerup")
        for _ in range(photo_count if is_prefetched else photo_count // 2):
            make_gesture(page, wounds[Path(page.inner_text("#name")).stem], rng)
        return page.evaluate("latencies")


def print_latencies(
    make_gesture: GestureMaker, cases: Sequence[tuple[int, bool]], photo_count: int = PHOTO_COUNT
) -> None:
    """`cases` has the `side` and `is_prefetched` of each measurement."""
    for side, is_prefetched in cases:
        with tempfile.TemporaryDirectory() as directory:
            latencies = measure_latencies(
                Path(directory), make_gesture, side, is_prefetched, photo_count=photo_count
            )
        median, p95 = np.percentile(latencies, [50, 95])
        print(f"{side} px, prefetched {is_prefetched}: median {median:.0f} ms, p95 {p95:.0f} ms")
