"""A small perceptron that says whether a cell takes a stroke's class, from `stroke_features`.

`benchmarks/strokes/fit_classifier.py` fits the weights, which are the same for every project.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import safetensors.numpy

from learner.prompting.stroke_features import compute_stroke_features
from learner.prompting.stroke_window import Stroke, StrokeWindow

WEIGHTS_PATH = Path(__file__).with_suffix(".safetensors")

type Weights = Mapping[str, np.ndarray]  # "0.weight" (inputs, outputs), "0.bias", "1.weight", ...
type Classifier = Callable[[StrokeWindow, Stroke, Sequence[Stroke]], np.ndarray]


@cache
def load_weights() -> Weights:
    return safetensors.numpy.load_file(WEIGHTS_PATH)


def compute_logits(features: np.ndarray, weights: Weights) -> np.ndarray:
    """Return logits (cells,) for `features` (cells, features)."""
    activations = features
    for index in range(len(weights) // 2):
        if index:
            np.maximum(activations, 0, out=activations)
        activations = activations @ weights[f"{index}.weight"]
        activations += weights[f"{index}.bias"]
    return activations[:, 0]


def compute_stroke_logits(
    window: StrokeWindow, stroke: Stroke, earlier_strokes: Sequence[Stroke]
) -> np.ndarray:
    """The `Classifier` with the stored weights. It returns a logit for each cell, flat."""
    return compute_logits(compute_stroke_features(window, stroke, earlier_strokes), load_weights())
