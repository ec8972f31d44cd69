"""Accuracy against training time: the default learner, an smp U-Net and nnU-Net.

Name scenarios or trainers to run only those: `python -m benchmarks.training_curves ph2 smp_unet`.
"""

import json
import os
import shutil
import site
import subprocess
import sys
import venv
from collections.abc import Mapping, Sequence
from pathlib import Path

from annotator.datasets.exporting import ExportOptions, export_folder
from annotator.datasets.importing.mask_decoding import read_mask
from annotator.imaging import image_io
from annotator.projects.presets import load_preset
from benchmarks.common import DATA_DIRECTORY, WORK_DIRECTORY, load_or_measure, print_row
from benchmarks.trainers.context import DATASET_NAME
from benchmarks.trials import PRESETS, create_home, list_test_photos, score_masks
from learner.core.registry import PHOTO_LEARNERS
from learner.core.settings import QuickSettings, get_default_steps

TIME_LIMIT = 20 * 60  # CPU seconds
BUDGET_FRACTIONS = (0.125, 0.25, 0.5)
SCENARIOS = {"fuseg-73": ("fuseg", 73), "fuseg-all": ("fuseg", None), "ph2": ("ph2", None)}
BASELINE_PACKAGES = {"smp_unet": "segmentation-models-pytorch", "nnunet": "nnunetv2"}
UNET_SETTINGS = {
    "fuseg": {"encoder": "resnet18.a1_in1k", "scale": 0.5, "crop": 128, "learning_rate": 1e-3},
    "ph2": {"encoder": "resnet18.a1_in1k", "scale": 0.33, "crop": 160, "learning_rate": 1e-3},
}

# Every trainer has one thread, and retains freed memory as annotator does.
_ENVIRONMENT = dict.fromkeys(["OMP_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"], "1")
_ENVIRONMENT |= dict.fromkeys(["MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"], str(2**31 - 1))

Settings = Mapping[str, object]
CurvePoint = dict[str, float]


def _prepare_interpreter(trainer: str) -> str:
    """Return the trainer's Python. A baseline has its own environment, which shares our torch."""
    if trainer not in BASELINE_PACKAGES:
        return sys.executable
    directory = WORK_DIRECTORY / "baselines" / trainer
    python = str(directory / ("Scripts" if os.name == "nt" else "bin") / "python")
    if not (directory / "ready").exists():
        venv.create(directory, with_pip=True, clear=True)
        (next(directory.rglob("site-packages")) / "annotator-environment.pth").write_text(
            site.getsitepackages()[-1]
        )
        subprocess.check_call(
            [python, "-m", "pip", "install", "-q", "--no-compile", BASELINE_PACKAGES[trainer]]
        )
        subprocess.check_call([python, "-m", "compileall", "-q", directory])
        (directory / "ready").touch()
    return python


def write_trainer_inputs(directory: Path, dataset: str, label_count: int | None) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    home, project = create_home(directory, dataset, label_count, seed=0)
    export_directory = directory / "raw" / DATASET_NAME
    export_folder(home, project, export_directory, options=ExportOptions(format="nnunet"))
    (directory / "test").mkdir()
    for photo_path in list_test_photos(dataset):
        pixels, _ = image_io.decode_image(photo_path.read_bytes())
        (directory / "test" / f"{photo_path.stem}.png").write_bytes(
            image_io.encode_image(pixels, "PNG")
        )


def measure_curve(scenario: str, trainer: str, settings: Settings) -> list[CurvePoint]:
    """Return the CPU seconds and Dice at each point where the trainer saved predictions."""
    dataset, label_count = SCENARIOS[scenario]
    name = "-".join(
        ["curve", scenario, trainer, *(f"{key}={value}" for key, value in settings.items())]
    )

    def measure() -> dict:
        directory = WORK_DIRECTORY / "homes" / name
        write_trainer_inputs(directory, dataset, label_count)
        command = [
            _prepare_interpreter(trainer),
            "-m",
            f"benchmarks.trainers.{trainer}",
            str(directory),
            str(TIME_LIMIT),
        ]
        subprocess.check_call(
            [*command, json.dumps(settings)], env=os.environ | _ENVIRONMENT, stdout=sys.stderr
        )
        points = []
        for prediction_directory in (directory / "predictions").iterdir():
            files = (
                prediction_directory / f"{photo_path.stem}.png"
                for photo_path in list_test_photos(dataset)
            )
            scores = score_masks((read_mask(file.read_bytes(), 1) for file in files), dataset, 1)
            points.append(
                {
                    "seconds": float(prediction_directory.name),
                    "dice": scores.dice,
                    "mean": scores.mean_dice,
                }
            )
        shutil.rmtree(directory)
        return {"points": sorted(points, key=lambda point: point["seconds"])}

    return load_or_measure(name, measure)["points"]


def _scale_settings(dataset: str, label_count: int | None, fraction: float) -> Settings:
    """Return the default learner's settings, scaled to `fraction` of its compute budget."""
    defaults = PHOTO_LEARNERS.build_settings(
        "quick", load_preset(PRESETS[dataset]).settings.get("quick")
    )
    assert isinstance(defaults, QuickSettings)
    label_count = label_count or len(list((DATA_DIRECTORY / dataset / "pool" / "masks").iterdir()))
    return {
        "steps": round(fraction * get_default_steps(label_count)),
        "close_ups": round(fraction ** (2 / 3) * defaults.close_ups),
        "patches": round(fraction ** (1 / 3) * defaults.patches),
        "labels": round(fraction * 1600),  # at most
    }


def _print_point(scenario: str, trainer: str, point: CurvePoint, note: str = "") -> None:
    cells = [f"{point['seconds']:.0f}", f"{point['dice']:.3f}", f"{point['mean']:.3f}", note]
    print_row([scenario, trainer, *cells])


def compare_trainers(scenario: str, trainers: Sequence[str]) -> None:
    dataset, label_count = SCENARIOS[scenario]
    best_points = {}
    for baseline in (baseline for baseline in BASELINE_PACKAGES if baseline in trainers):
        points = measure_curve(
            scenario, baseline, UNET_SETTINGS[dataset] if baseline == "smp_unet" else {}
        )
        best_points[baseline] = max(points, key=lambda point: point["dice"])
        for point in points:
            _print_point(scenario, baseline, point)
    # The default learner's schedule depends on its step count, so each point is a separate run.
    for fraction in [*BUDGET_FRACTIONS, 1] if "quick" in trainers else []:
        if best_points or fraction == 1:
            [point] = measure_curve(
                scenario,
                "quick",
                _scale_settings(dataset, label_count, fraction) if fraction < 1 else {},
            )
            surpassed = [
                baseline for baseline, best in best_points.items() if point["dice"] >= best["dice"]
            ]
            speedups = (
                f"{best_points.pop(name)['seconds'] / point['seconds']:.1f}× {name}"
                for name in surpassed
            )
            _print_point(
                scenario, f"quick, {fraction:g} of the default", point, ", ".join(speedups)
            )


if __name__ == "__main__":
    print(
        "| scenario | trainer | seconds | pooled Dice | mean Dice | speedup to a baseline's best |"
    )
    all_trainers = [*BASELINE_PACKAGES, "quick"]
    for scenario_name in [name for name in SCENARIOS if name in sys.argv] or SCENARIOS:
        compare_trainers(
            scenario_name, [name for name in all_trainers if name in sys.argv] or all_trainers
        )
