"""`annotator predict` on 12-megapixel photos, against the release, with a model that it trained.

ANNOTATOR_RELEASE is the path of the release's `annotator` command. Arguments: numbers of classes.
"""

import os
import shutil
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common import WORK_DIRECTORY, time_call
from benchmarks.large_photos import generate_large_mask, write_large_photos
from learner.metrics.segmentation import compare_masks, summarise_scores

LABEL_COUNT, PHOTO_COUNT, REPEAT_COUNT = 10, 40, 2
TRAINING_OPTIONS = ["--set=steps=150", "--set=close_ups=60"]  # they do not affect inference


def run_command(command: list[str], home: Path, *arguments: object) -> None:
    subprocess.run(
        [*command, *map(str, arguments), f"--home={home}"], check=True, stdout=subprocess.DEVNULL
    )


def prepare_inputs(directory: Path, release_command: list[str], class_count: int) -> None:
    """Write `photos/`, `one/` with one of them, and a home with a model for each version."""
    shutil.rmtree(directory, ignore_errors=True)
    for name in ("labelled", "one"):
        (directory / name).mkdir(parents=True)
    photos, home = directory / "photos", directory / "release"
    write_large_photos(photos, LABEL_COUNT + PHOTO_COUNT, LABEL_COUNT, class_count=class_count)
    for seed in range(LABEL_COUNT):
        for name in (f"{seed}.jpg", f"{seed}_mask.png"):
            (photos / name).move_into(directory / "labelled")
    (photos / f"{LABEL_COUNT}.jpg").copy_into(directory / "one")
    class_names = ",".join("abc"[:class_count])
    run_command(release_command, home, "init", "predict", "--classes", class_names)
    run_command(release_command, home, "import", directory / "labelled")
    run_command(release_command, home, "round", "next", *TRAINING_OPTIONS)
    shutil.copytree(home, directory / "current")


def read_masks(directory: Path, class_count: int) -> list[np.ndarray]:
    paths = sorted(directory.glob("*.png"), key=lambda path: int(path.stem))
    return [np.asarray(Image.open(path)).clip(max=class_count) for path in paths]


def compute_dice(masks: list[np.ndarray], references: list[np.ndarray], class_count: int) -> float:
    pairs = zip(masks, references, strict=True)
    comparisons = [compare_masks(mask, reference, class_count) for mask, reference in pairs]
    return summarise_scores(comparisons, range(len(masks))).dice


def compare_with_release(class_count: int) -> None:
    commands = {
        "release": [os.environ["ANNOTATOR_RELEASE"]],
        "current": [sys.executable, "-m", "annotator"],
    }
    directory = WORK_DIRECTORY / "predict" / str(class_count)
    if not (directory / "current").exists():
        prepare_inputs(directory, commands["release"], class_count)
    run_command(commands["current"], directory / "current", "status")  # migrates the home
    for input_name, photo_count in [("one", 1), ("photos", PHOTO_COUNT)]:
        seconds: dict[str, list[float]] = {name: [] for name in commands}
        for _ in range(REPEAT_COUNT):
            for name, command in commands.items():
                output_directory = directory / f"{name}-masks"
                shutil.rmtree(output_directory, ignore_errors=True)
                arguments = ["predict", directory / input_name, "--out", output_directory]
                run = partial(run_command, command, directory / name, *arguments)
                seconds[name].append(round(time_call(run), 2))
        speedup = statistics.mean(seconds["release"]) / statistics.mean(seconds["current"])
        print(f"classes={class_count}, photos={photo_count}: {seconds} s, {speedup:.2f}×")
    masks = {name: read_masks(directory / f"{name}-masks", class_count) for name in commands}
    truth = [
        generate_large_mask(LABEL_COUNT + index, class_count=class_count)
        for index in range(PHOTO_COUNT)
    ]
    for name in commands:
        print(f"{name}: Dice {compute_dice(masks[name], truth, class_count):.4f}")
    mutual_dice = compute_dice(masks["release"], masks["current"], class_count)
    print(f"between them: Dice {mutual_dice:.4f}")


if __name__ == "__main__":
    for argument in sys.argv[1:] or ["1", "3"]:
        compare_with_release(int(argument))
