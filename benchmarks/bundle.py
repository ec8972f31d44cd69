"""`model.onnx` in a clean environment: its Dice against `predict`, and its start-up time.

ONNX_PYTHON is the interpreter of an environment that has only onnxruntime and NumPy.
ANNOTATOR_RELEASE is the path of the release's `annotator` command.
"""

import os
import random
import shutil
import sqlite3
import statistics
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from annotator.bundles.exporter import export_model
from annotator.datasets.importing import import_folder
from annotator.datasets.importing.mask_decoding import read_mask
from annotator.imaging.image_io import decode_image
from annotator.projects.repository import create_project
from annotator.rounds.inference import predict_folder
from annotator.rounds.pipeline import run_round
from annotator.storage.blob_store import FileStore
from annotator.storage.home import Home
from benchmarks.common import DATA_DIRECTORY, WORK_DIRECTORY, load_or_measure, print_row, time_call
from benchmarks.predict import run_command
from benchmarks.trials import PRESETS, find_mask_path
from learner.metrics.segmentation import compute_mean_dice, count_pixels

PHOTO_COUNT, REPEAT_COUNT = 30, 3
# The number of labels, and the settings.
TRAINING = {"fuseg": (73, {"close_ups": 440, "steps": 900}), "dfutissue": (20, {})}

CLEAN_SCRIPT = """
import os, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = os.process_cpu_count()
session = onnxruntime.InferenceSession(sys.argv[1], options)
for path in sys.argv[2:]:
    [mask] = session.run(["mask"], {"image": numpy.load(path)})
    numpy.save(path.replace(".image.", ".mask."), mask)
"""


def split_pool(dataset: str) -> tuple[list[Path], list[Path]]:
    """Return the photos to train on, and other photos of the pool to predict."""
    paths = sorted((DATA_DIRECTORY / dataset / "pool/images").iterdir())
    random.Random(99).shuffle(paths)
    label_count = TRAINING[dataset][0]
    return paths[:label_count], paths[label_count : label_count + PHOTO_COUNT]


def copy_labelled(paths: list[Path], directory: Path) -> Path:
    for name in ("images", "masks"):
        (directory / name).mkdir(parents=True)
    for path in paths:
        shutil.copy(path, directory / "images")
        shutil.copy(find_mask_path(path), directory / "masks")
    return directory


def run_clean(directory: Path, photo_paths: list[Path]) -> None:
    arrays = [directory / f"arrays/{path.stem}.image.npy" for path in photo_paths]
    command = [os.environ["ONNX_PYTHON"], "-I", "-c", CLEAN_SCRIPT]
    subprocess.run([*command, directory / "bundle/model.onnx", *arrays], check=True)


def measure_dice(dataset: str, directory: Path) -> dict[str, float]:
    shutil.rmtree(directory, ignore_errors=True)
    training_paths, photo_paths = split_pool(dataset)
    home = Home.create(directory / "home")
    project = create_project(home, dataset, PRESETS[dataset])
    import_folder(home, project, copy_labelled(training_paths, directory / "labelled"))
    run_round(home, project, settings=TRAINING[dataset][1])
    export_model(home, project, directory / "bundle")
    photos = copy_labelled(photo_paths, directory / "photos") / "images"
    predict_folder(home, project, photos, directory / "predicted")
    (directory / "arrays").mkdir()
    for path in photo_paths:
        np.save(directory / f"arrays/{path.stem}.image.npy", decode_image(path.read_bytes())[0])
    run_clean(directory, photo_paths)
    rows = []
    for path in photo_paths:
        label, predicted = (
            read_mask(mask_path.read_bytes(), len(project.classes))
            for mask_path in (find_mask_path(path), directory / f"predicted/{path.stem}.png")
        )
        graph = np.load(directory / f"arrays/{path.stem}.mask.npy")
        pairs = [(predicted, label), (graph, label), (graph, predicted)]
        rows.append([compute_mean_dice(count_pixels(*pair)) for pair in pairs])
    return dict(zip(["predict", "model.onnx", "between"], np.mean(rows, 0).tolist(), strict=True))


def create_release_home(directory: Path, command: list[str]) -> Path:
    """Return a home of the release, whose model has the weights of the bundle."""
    home, labelled = directory / "release", directory / "release-labelled"
    for path in (home, labelled):
        shutil.rmtree(path, ignore_errors=True)
    run_command(command, home, "init", "fuseg")
    run_command(command, home, "import", copy_labelled(split_pool("fuseg")[0][:2], labelled))
    run_command(command, home, "round", "next", "--set=steps=2", "--set=close_ups=2")
    sha256 = FileStore(home / "files").put((directory / "bundle/weights.safetensors").read_bytes())
    with closing(sqlite3.connect(home / "annotator.sqlite3", autocommit=True)) as connection:
        connection.execute("UPDATE rounds SET model_sha256 = ?", [sha256])
    return home


def get_child_cpu_seconds() -> float:
    times = psutil.Process().cpu_times()
    return times.children_user + times.children_system


def measure_start_up(directory: Path) -> dict[str, list[float]]:
    """Return the median CPU and wall-clock seconds of each way to one FUSeg photo's mask."""
    release, current = [os.environ["ANNOTATOR_RELEASE"]], [sys.executable, "-m", "annotator"]
    photo, output_directory = split_pool("fuseg")[1][0], directory / "one"
    arguments = ["predict", photo, "--out", output_directory]
    run_current = partial(run_command, current, directory / "home", *arguments)
    runners = {
        "the release's predict": partial(
            run_command, release, create_release_home(directory, release), *arguments
        ),
        "predict": run_current,
        "predict --model": partial(run_current, "--model", directory / "bundle"),
        "onnxruntime alone": partial(run_clean, directory, [photo]),
    }
    samples: dict[str, list[tuple[float, float]]] = {name: [] for name in runners}
    for _ in range(REPEAT_COUNT):
        for name, run in runners.items():
            shutil.rmtree(output_directory, ignore_errors=True)
            start_seconds, wall_seconds = get_child_cpu_seconds(), time_call(run)
            samples[name].append((get_child_cpu_seconds() - start_seconds, wall_seconds))
    return {
        name: [statistics.median(column) for column in zip(*rows, strict=True)]
        for name, rows in samples.items()
    }


def main() -> None:
    directory = WORK_DIRECTORY / "bundle"
    for dataset in TRAINING:
        dice = load_or_measure(
            f"bundle-{dataset}", partial(measure_dice, dataset, directory / dataset)
        )
        print_row([dataset, *(f"{name} {value:.4f}" for name, value in dice.items())])
    seconds = load_or_measure("bundle-start-up", partial(measure_start_up, directory / "fuseg"))
    for name, (cpu_seconds, wall_seconds) in seconds.items():
        speedup = seconds["the release's predict"][0] / cpu_seconds
        print_row([name, f"CPU {cpu_seconds:.2f} s", f"{speedup:.1f}×", f"{wall_seconds:.2f} s"])


if __name__ == "__main__":
    main()
