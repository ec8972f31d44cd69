"""Memory and time with a simulated cube of 4 GB, and the spectrum plot's latency in Chromium."""

import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urljoin

import cv2
import numpy as np
import psutil

from annotator.formats import envi
from annotator.spectral.synthetic import WAVELENGTHS, generate_sparse_marks, simulate_sample
from benchmarks.browser import open_page
from tests.support import run_command

TILE_COLUMNS = 10
TILE_ROWS = 14  # copies of a sample of 288 × 192 pixels

LATENCY_SCRIPT = """
window.latencies = [];
let eventTime = null;
addEventListener("pointermove", (event) => { eventTime = event.timeStamp; }, true);
new MutationObserver(() => {
    const startTime = eventTime;
    requestAnimationFrame(() => latencies.push(performance.now() - startTime));
}).observe(document.getElementById("spectrum-note"), {childList: true});
"""


def write_cube(directory: Path) -> None:
    frames, truth, _ = simulate_sample(0, side=96)
    for kind, values in frames.items():
        header, data = envi.encode_cube(
            np.tile(values, (1, TILE_COLUMNS, 1)), WAVELENGTHS, "Simulated"
        )
        name, repeat_count = ("large", TILE_ROWS) if kind == "cube" else (f"{kind}Reference", 1)
        lines_field = b"lines = %d" % len(values)
        (directory / f"{name}.hdr").write_bytes(
            header.replace(lines_field, b"lines = %d" % (len(values) * repeat_count))
        )
        with (directory / f"{name}.raw").open("wb") as file:
            file.writelines([data] * repeat_count)
    marks = np.zeros((len(truth) * TILE_ROWS, truth.shape[1] * TILE_COLUMNS), np.uint8)
    marks[: 2 * len(truth)] = np.tile(generate_sparse_marks(truth), (2, TILE_COLUMNS))
    cv2.imwrite(directory / "large_labels.png", marks)


@contextmanager
def report_time_and_memory(title: str) -> Iterator[None]:
    """Print the block's duration, and the command's peak resident memory without mapped files."""
    peak_bytes = 0
    start_time = time.perf_counter()
    stop_event = threading.Event()

    def poll_memory() -> None:
        nonlocal peak_bytes
        while not stop_event.wait(0.03):
            for child in psutil.Process().children():
                with suppress(psutil.Error):
                    if "annotator" in child.cmdline():
                        memory = child.memory_info()
                        peak_bytes = max(peak_bytes, memory.rss - memory.shared)

    threading.Thread(target=poll_memory).start()
    try:
        yield
    finally:
        stop_event.set()
    print(
        f"{title}: {time.perf_counter() - start_time:.0f} s, {peak_bytes / 1e9:.2f} GB", flush=True
    )


def measure_cube_page(home_directory: Path) -> None:
    with open_page(home_directory) as page:
        page.goto(urljoin(page.url, "/projects/1/cubes/1"))
        page.wait_for_selector("#review[data-seen]")
        start_time = time.perf_counter()
        page.locator("#band").fill("100")
        page.wait_for_function("document.getElementById('band-name').value.includes('nm')")
        print(f"one band: {time.perf_counter() - start_time:.2f} s")
        page.evaluate(LATENCY_SCRIPT)
        box = page.locator("#view").bounding_box()
        assert box
        for x_offset, y_offset in np.random.default_rng(0).uniform(-280, 280, (150, 2)):
            page.mouse.move(
                box["x"] + box["width"] / 2 + x_offset, box["y"] + box["height"] / 2 + y_offset
            )
            page.wait_for_timeout(100)
        median, p95 = np.percentile(page.evaluate("latencies"), [50, 95])
        print(f"the spectrum under the pointer: median {median:.0f} ms, p95 {p95:.0f} ms")


def main(directory: Path) -> None:
    (directory / "in").mkdir()
    write_cube(directory / "in")
    print(f"{(directory / 'in/large.raw').stat().st_size / 1e9:.2f} GB")
    home_option = ("--home", directory / "home")
    run_command("init", "large", "--preset", "pig-skin", *home_option)
    with report_time_and_memory("import"):
        run_command("import", directory / "in", *home_option)
    with report_time_and_memory("a round, with its folds and the map"):
        run_command("round", "next", *home_option)
    with report_time_and_memory("viewing"):
        measure_cube_page(directory / "home")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
