"""Time `pages` at 100,000 photos and `commands` at 10,000, each against 1,000 photos."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import mean, median

import cv2
import psutil

from annotator.imaging.synthetic import generate_photo
from annotator.projects.repository import create_project
from annotator.storage.home import Home
from benchmarks.large_project import create_large_project
from tests.reviewer import ReviewClient
from tests.support import COMMAND, run_command, run_server, to_cli_options

TINY_SETTINGS = {"patches": 16, "close_up": 4, "close_ups": 0, "crop": 4, "steps": 100}


def print_ratio(title: str, small: float, large: float, unit: str) -> None:
    print(f"{title}: {small:.1f} and {large:.1f} {unit}, {large / small:.2f}×", flush=True)


def measure_pages(work_directory: Path) -> None:
    with ExitStack() as stack:
        targets = []
        for photo_count in (1000, 100_000):
            create_large_project(
                home := Home.create(work_directory / str(photo_count)),
                photo_count,
                photo_count // 5,
            )
            sign_in_url = stack.enter_context(
                run_server("serve", "--port=0", "--home", home.directory)
            )
            targets.append((ReviewClient(sign_in_url), home))

        def make_page_request(path: str) -> Callable[[ReviewClient, Home], object]:
            return lambda reviewer, _: reviewer.send_request("GET", f"/projects/1/{path}")

        for title, repeat_count, action in [
            ("A verdict and the next", 400, lambda reviewer, _: reviewer.submit_verdict()),
            ("Opening the queue", 50, lambda reviewer, _: reviewer.call_api("queue", {"count": 6})),
            ("Gallery", 50, make_page_request("gallery")),
            ("Gallery, to review", 50, make_page_request("gallery?show=to+review")),
            ("Gallery, a filter that few pass", 50, make_page_request("gallery?show=rejected")),
            (
                "Gallery, a search that finds nothing",
                50,
                make_page_request("gallery?search=nobody"),
            ),
            ("Project page", 20, make_page_request("")),
            ("status", 7, lambda _, home: run_command("status", "--home", home.directory)),
        ]:
            durations: list[list[float]] = [[], []]
            for _ in range(repeat_count):  # interleaved, so that both run under the same load
                for target_durations, target in zip(durations, targets, strict=True):
                    start_time = time.perf_counter()
                    action(*target)
                    target_durations.append(1000 * (time.perf_counter() - start_time))
            small_ms, large_ms = durations
            print_ratio(f"{title}, median", median(small_ms), median(large_ms), "ms")
            if repeat_count > 100:
                print_ratio(f"{title}, mean", mean(small_ms), mean(large_ms), "ms")


def profile_command(*arguments: object) -> tuple[float, float]:
    """Return the command's seconds and its peak resident memory in MB."""
    start_time = time.perf_counter()
    peak_bytes = 0
    discarded_output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = psutil.Popen([*COMMAND, *map(str, arguments)], **discarded_output)
    while process.poll() is None:
        peak_bytes = max(peak_bytes, process.memory_info().rss)
        time.sleep(0.01)
    assert process.returncode == 0, arguments
    return time.perf_counter() - start_time, peak_bytes / 1e6


def measure_commands(work_directory: Path) -> None:
    """Run the commands on generated photos of 128×96 pixels, half of them with masks."""
    profiles = []
    for photo_count in (1000, 10_000):
        (directory := work_directory / f"photos-{photo_count}").mkdir()
        for seed in range(photo_count):
            pixels, mask = generate_photo(seed, (128, 96), 1)
            cv2.imwrite(directory / f"{seed}.jpg", pixels[..., ::-1])
            if seed % 2:
                cv2.imwrite(directory / f"{seed}_mask.png", 255 * mask)
        create_project(home := Home.create(work_directory / str(photo_count)), "wounds")
        commands: list[list[object]] = [
            ["import", directory],
            ["round", "next", *to_cli_options(TINY_SETTINGS)],
            ["export", f"{directory}-out"],
        ]
        profiles.append(
            {
                str(arguments[0]): profile_command(*arguments, "--home", home.directory)
                for arguments in commands
            }
        )
    small_profiles, large_profiles = profiles
    for name, (small_seconds, small_mb) in small_profiles.items():
        large_seconds, large_mb = large_profiles[name]
        print_ratio(name, small_seconds, large_seconds, "s")
        print_ratio(name, small_mb, large_mb, "MB")


if __name__ == "__main__":
    for section in sys.argv[1:] or ["pages", "commands"]:
        with tempfile.TemporaryDirectory() as directory:
            {"pages": measure_pages, "commands": measure_commands}[section](Path(directory))
