"""How long a reviewer waits for a round, on FUSeg, against the release.

ANNOTATOR_RELEASE is the path of the release's `annotator` command. Arguments choose among `PARTS`.
"""

import json
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from annotator.datasets.importing import import_folder
from annotator.jobs.queue import get_model_job
from annotator.projects.repository import create_project, find_project
from annotator.review.manual_annotation import enqueue_seed_images
from annotator.storage.home import Home
from benchmarks import box_latency, gesture_latency, review_latency
from benchmarks.browser import open_page, record_review_latencies
from benchmarks.common import DATA_DIRECTORY, load_or_measure, read_image
from benchmarks.trials import list_test_photos, score_masks
from tests.support import wait_until

POOL_DIRECTORY = DATA_DIRECTORY / "fuseg" / "pool"
LABEL_COUNT = 73
SEED = 0


def run_command(version: str, home: Path, *arguments: object) -> subprocess.Popen:
    is_release = version == "release"
    command = (
        [os.environ["ANNOTATOR_RELEASE"]] if is_release else [sys.executable, "-m", "annotator"]
    )
    return subprocess.Popen(
        [*command, *map(str, arguments), f"--home={home}"], stdout=subprocess.DEVNULL
    )


def write_pool(directory: Path, label_count: int, copy_count: int) -> None:
    """Write the pool without test photos, a sample of its masks, and `copy_count` - 1 copies."""
    test_contents = {
        path.read_bytes() for path in (POOL_DIRECTORY.parent / "test/images").iterdir()
    }
    paths_by_content = {path.read_bytes(): path for path in sorted(POOL_DIRECTORY.glob("images/*"))}
    paths = [path for content, path in paths_by_content.items() if content not in test_contents]
    for path in random.Random(SEED).sample(paths, label_count):
        shutil.copyfile(
            POOL_DIRECTORY / "masks" / f"{path.stem}.png", directory / f"{path.stem}_mask.png"
        )
    for path in paths:
        shutil.copyfile(path, directory / path.name)
        for index in range(1, copy_count):
            pixels = np.rot90(read_image(path), index)[:: -1 if index >= 4 else 1]
            cv2.imwrite(
                directory / f"{path.stem}-{index}.jpg",
                pixels,
                [cv2.IMWRITE_JPEG_QUALITY, 95 - index],
            )


def count_proposals(home: Path) -> int:
    with closing(sqlite3.connect(home / "annotator.sqlite3")) as connection:
        return connection.execute("SELECT count(*) FROM proposals").fetchone()[0]


def measure_round(version: str, label_count: int, copy_count: int, runs_to_end: bool) -> dict:
    """Time `round next` with nothing cached. If it `runs_to_end`, its model is scored too."""
    with tempfile.TemporaryDirectory() as directory:
        photos, home, masks = (Path(directory, name) for name in ("photos", "home", "masks"))
        photos.mkdir()
        write_pool(photos, label_count, copy_count)
        for arguments in (["init", "fuseg"], ["import", photos]):
            assert run_command(version, home, *arguments).wait() == 0
        start_time = time.perf_counter()
        process = run_command(version, home, "round", "next", f"--seed={SEED}")
        while not count_proposals(home):
            assert not process.poll()
            time.sleep(0.1)
        result = {"first_proposal_seconds": time.perf_counter() - start_time}
        if not runs_to_end:
            process.kill()
            process.wait()
            return result
        assert process.wait() == 0
        result["round_seconds"] = time.perf_counter() - start_time
        test_photos = POOL_DIRECTORY.parent / "test/images"
        assert run_command(version, home, "predict", test_photos, "--out", masks).wait() == 0
        predictions = (
            np.asarray(Image.open(masks / f"{path.stem}.png")).clip(max=1)
            for path in list_test_photos("fuseg")
        )
        return result | {"test_dice": score_masks(predictions, "fuseg", 1).dice}


def measure_boxes_to_proposal() -> dict:
    """Box the first photos in Chromium, and time from the last key to a proposal's paint."""
    with tempfile.TemporaryDirectory() as directory:
        (photos := Path(directory, "photos")).mkdir()
        write_pool(photos, 0, 1)
        home = Home.create(Path(directory, "home"))
        project = create_project(home, "fuseg", automatic_rounds=True)
        import_folder(home, project, photos)
        seed_count = enqueue_seed_images(home, project)
        rng = np.random.default_rng(SEED)
        with open_page(home.directory, with_worker=True) as page:
            record_review_latencies(page, "pointerup")
            start_time = time.perf_counter()
            for _ in range(seed_count):
                page.wait_for_selector("#review[data-seen]")
                stem = Path(page.inner_text("#name")).stem
                wound = (
                    read_image(POOL_DIRECTORY / "masks" / f"{stem}.png", cv2.IMREAD_GRAYSCALE) > 0
                )
                if wound.any():
                    box_latency.drag_box(page, wound.view(np.uint8), rng)
                else:
                    page.wait_for_timeout(1000)
                    page.keyboard.press("n")
            end_time = time.perf_counter() - 0.1  # `drag_box` waits after its key press
            page.wait_for_selector(
                "#review[data-seen]:has(#mask-origin:not(:empty))", timeout=600_000
            )
            return {
                "boxing_seconds": end_time - start_time,
                "seconds": time.perf_counter() - end_time,
            }


@contextmanager
def run_background_round(home: Home) -> Iterator[None]:
    """Keep a round training on every core during the block."""
    options = ["--set=steps=1000000", "--set=close_ups=0"]
    process = run_command("current", home.directory, "round", "next", *options)
    try:
        project = find_project(home)
        wait_until(lambda: (job := get_model_job(home, project)) and job.attempt_count)
        time.sleep(10)  # the libraries load
        yield
        assert process.poll() is None
    finally:
        process.kill()
        process.wait()


def measure_page_latency(measure: Callable[..., list[float]]) -> dict:
    """Return latencies in milliseconds, on an idle machine and beside a round."""
    result = {}
    for condition, load in [("idle", nullcontext), ("round", run_background_round)]:
        with tempfile.TemporaryDirectory() as directory:
            latencies = measure(Path(directory), load=load)
        median, p95 = np.percentile(latencies, [50, 95]).round(1).tolist()
        result[condition] = {"median": median, "p95": p95, "all": [*map(round, latencies)]}
    return result


PARTS: dict[str, Callable[[], dict]] = {
    "release": partial(measure_round, "release", LABEL_COUNT, 1, runs_to_end=True),
    "current": partial(measure_round, "current", LABEL_COUNT, 1, runs_to_end=True),
    "ten_times": partial(measure_round, "current", LABEL_COUNT, 10, runs_to_end=False),
    "release_boxes": partial(measure_round, "release", 16, 1, runs_to_end=False),
    "boxes": measure_boxes_to_proposal,
    "key_to_paint": partial(measure_page_latency, review_latency.measure_latencies),
    "box_to_mask": partial(
        measure_page_latency,
        partial(
            gesture_latency.measure_latencies,
            make_gesture=box_latency.drag_box,
            side=512,
            is_prefetched=True,
        ),
    ),
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        print(part, json.dumps(load_or_measure(f"round-latency-{part}", PARTS[part])), flush=True)
