"""Directories, timing and result caching for all benchmarks."""

import json
import os
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from learner.core.atomic_write import write_atomically

DATA_DIRECTORY = Path(
    os.environ.get("ANNOTATOR_DATA", Path(__file__).parents[2] / "shared" / "data")
)
WORK_DIRECTORY = Path(__file__).parent / "work"
SEEDS = (0, 1, 2)


def _get_result_path(name: str) -> Path:
    return WORK_DIRECTORY / "results" / f"{name}.json"


def is_measured(name: str) -> bool:
    return _get_result_path(name).exists()


def load_or_measure(name: str, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Return the result of `measure`, cached as JSON under `name` so that benchmarks resume."""
    path = _get_result_path(name)
    if not path.exists():
        write_atomically(path, json.dumps(measure()).encode())
    return json.loads(path.read_bytes())


def time_call(function: Callable[[], object], repeat_count: int = 1) -> float:
    """Return the median wall-clock seconds of `repeat_count` calls."""
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations)


def read_image(path: Path, flags: int = cv2.IMREAD_COLOR) -> np.ndarray:
    """Like `cv2.imread`, but raise OSError instead of returning None."""
    if (image := cv2.imread(path, flags)) is None:
        raise OSError(f"Cannot read the image {path}.")
    return image


def format_mean_std(values: Sequence[float]) -> str:
    deviation = f" ± {statistics.stdev(values):.3f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.3f}{deviation}"


def print_row(cells: Sequence[str]) -> None:
    """Print one row of a Markdown table."""
    print("|", " | ".join(cells), "|", flush=True)
