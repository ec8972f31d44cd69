"""Describe how each cell of a window relates to a stroke: by position, likeness and prior.

No feature names a class or a colour, so one classifier serves every project.
"""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from learner.prompting.stroke_window import GRID_SIDE, Stroke, StrokeWindow

_SAMPLES_PER_STROKE = 8
_MAX_EARLIER_SAMPLES = 96
_MASK_SAMPLE_STEP = 9  # cells between the samples that represent the current mask
_MIN_PROBABILITY = 0.004  # one step of a stored probability
_CELL_POSITIONS = np.indices((GRID_SIDE, GRID_SIDE), np.float32).reshape(2, -1).T

type Feature = np.ndarray | float  # for each cell, flat, or the same for all


def _sample_cells(window: StrokeWindow, stroke: Stroke, count: int) -> np.ndarray:
    """Return the flat indices of `count` evenly spaced points of `stroke`, if in the window."""
    points = window.to_cells(stroke.points)
    arc_lengths = np.r_[0, np.hypot(*np.diff(points, axis=0).T).cumsum()]
    positions = np.linspace(0, arc_lengths[-1], count)
    columns, rows = (np.interp(positions, arc_lengths, axis).round() for axis in points.T)
    is_inside = (np.minimum(rows, columns) >= 0) & (np.maximum(rows, columns) < GRID_SIDE)
    return (rows * GRID_SIDE + columns)[is_inside].astype(int)


def _compute_log_distance(is_source: np.ndarray) -> np.ndarray:
    is_other = (~is_source).reshape(GRID_SIDE, GRID_SIDE).view(np.uint8)
    distances = cv2.distanceTransform(is_other, cv2.DIST_L2, 5)
    return np.log1p(distances.ravel().clip(max=GRID_SIDE))


def _mark_cells(indices: np.ndarray) -> np.ndarray:
    is_marked = np.zeros(GRID_SIDE**2, bool)
    is_marked[indices] = True
    return is_marked


def _compute_squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    distances = first @ (-2 * second.T)
    distances += np.einsum("ij,ij->i", first, first)[:, None]
    distances += np.einsum("ij,ij->i", second, second)
    return np.maximum(distances, 0, out=distances)


def _regress(
    vectors: np.ndarray, indices: np.ndarray, targets: np.ndarray, noise: np.ndarray | float
) -> np.ndarray:
    """Return the mean of a Gaussian process at all `vectors`, given `targets` at `indices`."""
    kernel = _compute_squared_distances(vectors, vectors[indices])
    np.exp(np.minimum(kernel, 60, out=kernel) * np.float32(-0.5), out=kernel)
    weights = np.linalg.solve(kernel[indices] + noise * np.eye(len(indices)), targets)
    return kernel @ weights.astype(np.float32)


def _blur_cells(values: np.ndarray, sigma: float) -> np.ndarray:
    planes = values.astype(np.float32).reshape(GRID_SIDE, GRID_SIDE, -1)
    return cv2.GaussianBlur(planes, (0, 0), sigma).reshape(values.shape)


class _FeatureBuilder:
    def __init__(self, window: StrokeWindow, stroke: Stroke, earlier: Sequence[Stroke]) -> None:
        self.window, self.class_id = window, stroke.class_id
        self.classes = window.classes.ravel()
        self.is_target = self.classes == stroke.class_id
        path = _sample_cells(window, stroke, 2 * GRID_SIDE)
        self.path = path[np.sort(np.unique(path, return_index=True)[1])]
        sample_positions = np.linspace(0, len(self.path) - 1, _SAMPLES_PER_STROKE).round()
        self.samples = self.path[np.unique(sample_positions).astype(int)]
        self.earlier = self._sample_earlier_strokes(earlier)
        is_off_path = (~_mark_cells(self.path)).reshape(GRID_SIDE, GRID_SIDE).view(np.uint8)
        distances, labels = cv2.distanceTransformWithLabels(
            is_off_path, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
        )
        self.log_distance = np.log1p(distances.ravel())
        self.nearest = np.sort(self.path)[
            labels.ravel().astype(int) - 1
        ]  # labels are in reading order
        colours = window.colours.reshape(-1, 3) * np.array([0.6, 1, 1], np.float32)
        colours = (colours - colours.mean(0)) / (np.sqrt(colours.var(0).sum()) + 1)
        self.colours, self.smooth_colours = _blur_cells(colours, 0.8), _blur_cells(colours, 2.5)
        self.embedding = np.zeros((GRID_SIDE**2, 1), np.float32)
        if window.embedding is not None:
            self.embedding = window.embedding.reshape(GRID_SIDE**2, -1)
        self.prior = np.zeros(GRID_SIDE**2, np.float32)
        self.margin = self.prior
        if window.probabilities is not None:
            probabilities = window.probabilities.reshape(GRID_SIDE**2, -1).clip(0, 1)
            logarithms = np.log(probabilities + _MIN_PROBABILITY) / 3
            own = logarithms[:, self.class_id]
            self.prior = own - np.log(1 - probabilities[:, self.class_id] + _MIN_PROBABILITY) / 3
            self.margin = own - logarithms[np.arange(GRID_SIDE**2), self.classes]

    def _sample_earlier_strokes(self, strokes: Sequence[Stroke]) -> np.ndarray:
        """Omit the points whose class a later edit has changed."""
        samples = [np.empty(0, int)]
        for stroke in strokes:
            cells = np.unique(_sample_cells(self.window, stroke, _SAMPLES_PER_STROKE))
            samples.append(cells[self.classes[cells] == stroke.class_id])
        return np.concatenate(samples)[-_MAX_EARLIER_SAMPLES:]

    def _relate_to_path(self, values: np.ndarray) -> Iterator[Feature]:
        """Yield `values`, their mean on the stroke, and their value at its nearest point."""
        yield from (values, float(values[self.path].mean()), values[self.nearest])

    def generate_position_features(self) -> Iterator[Feature]:
        yield self.log_distance
        yield np.log(len(self.path))
        yield _mark_cells(self.path[[0, -1]])[self.nearest]
        depth = np.zeros(GRID_SIDE**2, np.float32)
        is_touched = np.zeros(GRID_SIDE**2, bool)
        log_area = np.zeros(GRID_SIDE**2, np.float32)
        for class_id in np.unique(self.classes):
            is_class = self.classes == class_id
            depth += _compute_log_distance(~is_class)
            _, components = cv2.connectedComponents(is_class.reshape(GRID_SIDE, -1).view(np.uint8))
            components = components.ravel()
            is_touched |= is_class & np.isin(components, components[self.path])
            log_area += is_class * np.log(np.bincount(components) + 1)[components] / 3
        yield from self._relate_to_path(depth)
        yield from self._relate_to_path(_compute_log_distance(self.is_target))
        yield from (is_touched, log_area, np.log1p(self.is_target.sum()) / 3)
        yield _blur_cells(self.is_target, 4)
        yield np.bincount(self.classes[self.path], minlength=256)[self.classes] / len(self.path)
        yield self.classes == self.classes[self.nearest]
        yield from (self.classes == 0, float(self.class_id == 0))
        yield float(self.is_target[self.path].mean())
        for is_same_class in (True, False):
            cells = self.earlier[self.is_target[self.earlier] == is_same_class]
            yield _compute_log_distance(_mark_cells(cells))

    def generate_prior_features(self) -> Iterator[Feature]:
        yield float(self.window.probabilities is not None)
        yield self.margin
        yield from self._relate_to_path(self.prior)

    def generate_likeness_features(self) -> Iterator[Feature]:
        yield float(self.window.embedding is not None)
        # Weights of the cells that are near the stroke, and stay or are of its class.
        nearness = np.exp(-((np.expm1(self.log_distance) / 16) ** 2))
        other_weights = nearness * ~self.is_target * (self.log_distance > 2) + 1e-6
        for vectors in (self.colours, self.smooth_colours, self.embedding):
            distances = _compute_squared_distances(vectors, vectors[self.samples])
            yield np.sqrt(distances.min(1))
            yield np.linalg.norm(vectors - vectors[self.nearest], axis=1)
            # The position on the axis from the surroundings (0) to the stroke (1).
            origin = (other_weights @ vectors / other_weights.sum()).astype(np.float32)
            axis = vectors[self.path].mean(0) - origin
            contrast = float(axis @ axis)
            yield ((vectors - origin) @ axis / (contrast + 0.02)).clip(-2, 3)
            yield np.sqrt(contrast)

    def generate_regression_features(self) -> Iterator[Feature]:
        """Spread the strokes, and then also the current mask's classes, through alike cells."""
        appearance = np.c_[self.embedding / 0.7, self.colours / 0.6]
        vectors = np.c_[appearance, _CELL_POSITIONS / (0.22 * GRID_SIDE)]
        indices = np.r_[self.samples, self.earlier]
        signs = np.r_[np.ones(len(self.samples)), 2.0 * self.is_target[self.earlier] - 1]
        residuals = signs * np.maximum(1 - signs * self.prior[indices], 0)
        spread = _regress(vectors, indices, np.c_[residuals, signs, np.ones(len(signs))], 0.15)
        yield from (spread[:, 0] + self.prior, spread[:, 1], spread[:, 2])
        lattice = (
            np.arange(GRID_SIDE**2)
            .reshape(GRID_SIDE, -1)[
                _MASK_SAMPLE_STEP // 2 :: _MASK_SAMPLE_STEP,
                _MASK_SAMPLE_STEP // 2 :: _MASK_SAMPLE_STEP,
            ]
            .ravel()
        )
        lattice = lattice[self.is_target[lattice] | (self.log_distance[lattice] > 2)]
        targets = np.r_[signs, 2.0 * self.is_target[lattice] - 1] + 1
        noise = np.r_[np.full(len(indices), 0.1), np.full(len(lattice), 0.8)]
        yield _regress(vectors, np.r_[indices, lattice], targets, noise) - 1


def compute_stroke_features(
    window: StrokeWindow, stroke: Stroke, earlier_strokes: Sequence[Stroke]
) -> np.ndarray:
    """Return float32 (GRID_SIDE², features). `stroke` must have a point inside `window`."""
    builder = _FeatureBuilder(window, stroke, earlier_strokes)
    features = [
        *builder.generate_position_features(),
        *builder.generate_prior_features(),
        *builder.generate_likeness_features(),
        *builder.generate_regression_features(),
    ]
    matrix = np.empty((len(features), GRID_SIDE**2), np.float32)
    for row, feature in zip(matrix, features, strict=True):
        row[:] = feature
    return matrix.T
