"""A trainer's inputs, and a CPU timer that excludes prediction."""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

DATASET_NAME = "Dataset001_Benchmark"


class TrainerContext:
    """Reads `DIRECTORY TIME_LIMIT SETTINGS_JSON` from the command line.

    DIRECTORY has `home/`, its nnU-Net export in `raw/`, and the test photos in `test/`.
    """

    def __init__(self) -> None:
        self.directory = Path(sys.argv[1])
        self.time_limit = float(sys.argv[2])  # CPU seconds
        self.settings = json.loads(sys.argv[3])
        self.dataset_directory = self.directory / "raw" / DATASET_NAME
        self._prediction_seconds = 0.0

    def get_cpu_seconds(self) -> float:
        """Return the CPU time of this process and its finished children, except for prediction."""
        return sum(os.times()[:4]) - self._prediction_seconds

    def save_predictions(self, predict: Callable[[Path], np.ndarray]) -> None:
        """Write the mask of each test photo to `predictions/CPU_SECONDS/`."""
        start_seconds = self.get_cpu_seconds()
        output_directory = self.directory / "predictions" / f"{start_seconds:.1f}"
        output_directory.mkdir(parents=True)
        for path in sorted((self.directory / "test").iterdir()):
            Image.fromarray(predict(path).astype(np.uint8)).save(output_directory / path.name)
        self._prediction_seconds += self.get_cpu_seconds() - start_seconds
