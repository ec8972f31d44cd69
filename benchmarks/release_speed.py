"""A first `quick` round on FUSeg, and `predict` for its pool, against the release.

ANNOTATOR_RELEASE is the path of the release's `annotator` command.
"""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.common import (
    DATA_DIRECTORY,
    WORK_DIRECTORY,
    is_measured,
    load_or_measure,
    time_call,
)
from benchmarks.predict import run_command
from benchmarks.trials import find_mask_path, list_pool_photos

LABEL_COUNT = 73


def _measure_seconds(directory: Path) -> dict[str, dict[str, float]]:
    commands = {
        "release": [os.environ["ANNOTATOR_RELEASE"]],
        "current": [sys.executable, "-m", "annotator"],
    }
    photos, masks = DATA_DIRECTORY / "fuseg/pool/images", directory / "masks"
    shutil.rmtree(directory, ignore_errors=True)
    masks.mkdir(parents=True)
    for photo_path in list_pool_photos("fuseg")[:LABEL_COUNT]:
        shutil.copy(find_mask_path(photo_path), masks)
    runners = {
        name: partial(run_command, command, directory / name) for name, command in commands.items()
    }

    def import_photos(name: str) -> None:
        runners[name]("init", "fuseg")
        runners[name]("import", photos, "--masks", masks)

    with ThreadPoolExecutor() as pool:
        list(pool.map(import_photos, runners))
    return {
        name: {
            "round": time_call(partial(run, "round", "next")),
            "predict": time_call(
                partial(run, "predict", photos, "--out", directory / f"{name}-out")
            ),
        }
        for name, run in runners.items()
    }


def print_release_speed(hardware: str, may_measure: bool) -> None:
    name = f"release-speed-{hardware}"
    if may_measure or is_measured(name):
        seconds = load_or_measure(name, partial(_measure_seconds, WORK_DIRECTORY / name))
        for command, release_seconds in seconds["release"].items():
            current_seconds = seconds["current"][command]
            print(
                f"{command}: release {release_seconds:.1f} s, now {current_seconds:.1f} s, "
                f"{release_seconds / current_seconds:.2f}×"
            )
