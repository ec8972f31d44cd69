"""`labels check` with 5% of a pool's labels spoilt: how many rank in the first 10%, and its cost.

    python -m benchmarks.label_check [fuseg] [ph2] [--seeds N ...] [--cache DIR] [--stop-round X]

The check and a default round are timed in CPU seconds, both with cached features. `--stop-round`
stops the round at that multiple of the check's time, which gives a lower bound on its duration.
"""

import argparse
import math
import shutil
import time
from collections import Counter
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np

import annotator
from annotator.imaging.image_io import to_learner_input
from annotator.projects.presets import resolve_settings
from annotator.projects.repository import list_images
from annotator.rounds.learner_factory import create_learner
from annotator.storage.blob_store import hash_file
from benchmarks.common import DATA_DIRECTORY, WORK_DIRECTORY, load_or_measure, print_row, read_image
from benchmarks.trials import PRESETS

SPOILT_FRACTION, INSPECTED_FRACTION = 0.05, 0.1
FAULTS = ("empty", "shifted", "halved", "another photo's")


class RoundStoppedError(Exception):
    """The round has used its CPU time."""


def spoil_mask(
    mask: np.ndarray, fault: str, other_mask: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A shift is by half of the mask's extent, in a random direction."""
    size = mask.shape[::-1]
    if fault == "empty":
        return np.zeros_like(mask)
    if fault == "shifted":
        angle, extent = rng.uniform(0, math.tau), np.array(cv2.boundingRect(mask)[2:])
        offset = (extent / 2 * [math.cos(angle), math.sin(angle)]).round()
        return cv2.warpAffine(mask, np.c_[np.eye(2), offset], size, flags=cv2.INTER_NEAREST)
    if fault == "halved":
        coordinates = np.indices(mask.shape)[rng.integers(2)] * rng.choice([-1, 1])
        return mask * (coordinates < np.median(coordinates[mask > 0]))
    return cv2.resize(other_mask, size, interpolation=cv2.INTER_NEAREST)


def write_spoilt_pool(dataset: str, seed: int, output_directory: Path) -> dict[str, str]:
    """Write each distinct photo of the pool with its mask. Return the faults by photo name."""
    pool = DATA_DIRECTORY / dataset / "pool"
    photos = sorted({hash_file(path): path for path in sorted(pool.glob("images/*"))}.values())
    masks = {
        photo.name: read_image(next(pool.glob(f"masks/{photo.stem}.*")), cv2.IMREAD_GRAYSCALE) > 127
        for photo in photos
    }
    rng = np.random.default_rng(seed)
    spoilt_count = round(SPOILT_FRACTION * len(photos))
    names = rng.permutation([name for name, mask in masks.items() if mask.any()]).tolist()
    faults = {name: FAULTS[index % len(FAULTS)] for index, name in enumerate(names[:spoilt_count])}
    donors = dict(zip(faults, names[spoilt_count:], strict=False))
    for photo in photos:
        mask = masks[photo.name].view(np.uint8)
        if fault := faults.get(photo.name):
            mask = spoil_mask(mask, fault, masks[donors[photo.name]].view(np.uint8), rng)
        shutil.copyfile(photo, output_directory / photo.name)
        cv2.imwrite(output_directory / f"{photo.stem}_mask.png", mask * np.uint8(255))
    return faults


def time_round(home: annotator.Home, project: annotator.Project, limit_seconds: float) -> str:
    start_time = time.process_time()

    def check_time(stage: str, done: int, total: int) -> None:
        if (seconds := time.process_time() - start_time) > limit_seconds:
            raise RoundStoppedError(f"over {seconds:.0f} s (stopped at {stage}, {done} of {total})")

    try:
        annotator.run_round(home, project, progress=check_time)
    except RoundStoppedError as error:
        return str(error)
    return f"{time.process_time() - start_time:.0f} s"


def measure_check(dataset: str, seed: int, options: argparse.Namespace) -> dict[str, Any]:
    with TemporaryDirectory() as directory:
        (photo_directory := Path(directory, "photos")).mkdir()
        faults = write_spoilt_pool(dataset, seed, photo_directory)
        home = annotator.Home.create(Path(directory, "home"))
        project = annotator.create_project(home, dataset, PRESETS[dataset])
        annotator.import_folder(home, project, photo_directory)
        home.cache = options.cache
        learner = create_learner(home, project, "quick", resolve_settings(project, "quick", {}))
        with home.read() as session:
            list(
                learner.precompute(to_learner_input(home, i) for i in list_images(session, project))
            )
        start_time = time.process_time()
        suspects = annotator.check_labels(home, project).suspects
        seconds = time.process_time() - start_time
        is_first_seed = seed == options.seeds[0]
        round_time = (
            time_round(home, project, options.stop_round * seconds) if is_first_seed else ""
        )
        home.engine.dispose()

    def count_found(ranking: list[Any]) -> Counter[str]:
        inspected = ranking[: int(INSPECTED_FRACTION * len(ranking))]
        return Counter(faults[item.image] for item in inspected if item.image in faults)

    return {
        "labels": len(suspects),
        "spoilt": len(faults),
        "found": count_found(suspects).total(),
        "found_by_dice": count_found(sorted(suspects, key=lambda item: item.dice)).total(),
        "missed": dict(Counter(faults.values()) - count_found(suspects)),
        "seconds": round(seconds),
        "round": round_time,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", default=["fuseg", "ph2"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--cache", type=Path, default=WORK_DIRECTORY / "cache")
    parser.add_argument("--stop-round", type=float, default=math.inf)
    options = parser.parse_args()
    for dataset in options.datasets:
        for seed in options.seeds:
            measure = partial(measure_check, dataset, seed, options)
            result = load_or_measure(f"label-check-{dataset}-{seed}", measure)
            print_row([dataset, f"seed {seed}", *(f"{k}: {value}" for k, value in result.items())])


if __name__ == "__main__":
    main()
