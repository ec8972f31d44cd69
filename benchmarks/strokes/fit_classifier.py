"""Fit the stroke classifier to simulated repairs, and overwrite its stored weights.

Each pass repairs masks with the previous pass's classifier, so that it learns from its own errors.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import cv2
import numpy as np
import safetensors.numpy
import torch
from torch import nn

from benchmarks.strokes.samples import Sample, load_samples
from benchmarks.strokes.sessions import Conditions, Style, count_gestures, generate_dice_scores
from learner.prompting.stroke_classifier import WEIGHTS_PATH, Weights, compute_logits
from learner.prompting.stroke_features import compute_stroke_features
from learner.prompting.stroke_window import GRID_SIDE, Stroke, StrokeWindow

# Data set, the Dice at which a repair ends, and its most gestures.
PASS = [("dfutissue", 0.88, 9), ("dfutissue", 0.88, 9), ("fuseg", 0.93, 3), ("ph2", 0.96, 3)]
STEPS_BY_PASS = (1000, 3000, 6000)
STYLES: tuple[Style, ...] = ("ridge",) * 6 + ("loose", "loose", "tap")
HIDDEN_SIZES = (64, 32)
CELLS_PER_STROKE = 500
BATCH_SIZE = 512
FEATURE_NOISE = 0.15  # standard deviations


@dataclass
class Recorder:
    """Collects the features, target and weight of cells, while it stands in for the classifier."""

    rng: np.random.Generator
    weights: Weights | None = None  # None: the true mask decides
    rows: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = field(default_factory=list)

    def classify(
        self, sample: Sample, window: StrokeWindow, stroke: Stroke, earlier: Sequence[Stroke]
    ) -> np.ndarray:
        features = compute_stroke_features(window, stroke, earlier)
        truth = window.region.sample(sample.true_mask, GRID_SIDE, cv2.INTER_NEAREST).ravel()
        is_positive, distances = truth == stroke.class_id, np.expm1(features[:, 0])
        costs = _compute_costs(window.classes.ravel(), truth, stroke.class_id)
        emphasis = np.exp(-distances / 12) + 0.08 + 0.5 * is_positive  # undone by the weights
        if total := (costs * emphasis).sum():
            cells = self.rng.choice(len(costs), CELLS_PER_STROKE, p=costs * emphasis / total)
            weights = 1 / emphasis[cells]
            self.rows.append((features[cells], is_positive[cells], weights / weights.mean()))
        if self.weights:
            return compute_logits(features, self.weights)
        return np.where(is_positive & (distances < 12), 4, -4).astype(np.float32)


def _compute_costs(current: np.ndarray, truth: np.ndarray, class_id: int) -> np.ndarray:
    """Return what a wrong decision about each cell costs in mean Dice, up to a factor."""
    areas = np.bincount(truth, minlength=256) + np.bincount(current, minlength=256)
    class_weights = np.r_[0, 1 / (areas[1:] + 60)]
    is_wrong_anyway = (truth != class_id) & (truth != current)
    own_weight = class_weights[class_id]
    costs = np.where(is_wrong_anyway, 0.7 * own_weight, own_weight + class_weights[current])
    return costs * (current != class_id)


def record_pass(recorder: Recorder) -> None:
    rng = recorder.rng
    for dataset, target_dice, max_count in PASS:
        for sample in load_samples(dataset)[0]:
            has_model = rng.random() > 0.2
            is_blank = not has_model and rng.random() < 0.5
            conditions = Conditions(STYLES, has_model, rng.random() > 0.08, is_blank)
            classify = partial(recorder.classify, sample)
            scores = generate_dice_scores(sample, conditions, rng, classify)
            count_gestures(scores, target_dice, max_count)


def fit_weights(recorder: Recorder, step_count: int) -> Weights:
    features, targets, weights = (
        torch.from_numpy(np.concatenate(arrays).astype(np.float32))
        for arrays in zip(*recorder.rows, strict=True)
    )
    mean, deviation = features.mean(0), features.std(0) + 1e-3
    features = (features - mean) / deviation
    torch.manual_seed(0)
    layers = [nn.Linear(*sizes) for sizes in pairwise([len(mean), *HIDDEN_SIZES, 1])]
    network = nn.Sequential(*[part for layer in layers for part in (layer, nn.ReLU())][:-1])
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.15, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, step_count)
    for _ in range(step_count):
        batch = torch.randint(len(features), (BATCH_SIZE,))
        logits = network(features[batch] + FEATURE_NOISE * torch.randn(BATCH_SIZE, len(mean)))
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(
            logits[:, 0], targets[batch], weights[batch]
        ).backward()
        optimiser.step()
        schedule.step()
    arrays: dict[str, np.ndarray] = {}
    for index, layer in enumerate(layers):
        matrix, bias = layer.weight.detach().T, layer.bias.detach()
        if not index:  # fold the standardisation into the first layer
            matrix = matrix / deviation[:, None]
            bias = bias - mean @ matrix
        arrays |= {f"{index}.weight": matrix.contiguous().numpy(), f"{index}.bias": bias.numpy()}
    return arrays


def main() -> None:
    recorder = Recorder(np.random.default_rng(0))
    for index, step_count in enumerate(STEPS_BY_PASS):
        record_pass(recorder)
        recorder.weights = fit_weights(recorder, step_count)
        print(f"Pass {index + 1}: {len(recorder.rows)} strokes", flush=True)
        if not index:  # the true mask left errors that no classifier would
            del recorder.rows[::2]
    safetensors.numpy.save_file(dict(recorder.weights or {}), WEIGHTS_PATH)


if __name__ == "__main__":
    main()
