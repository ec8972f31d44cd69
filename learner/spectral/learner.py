"""The base class of the learners for cubes. In their masks, 0 is unlabelled or unclassified."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from learner.core.errors import InsufficientLabelsError
from learner.core.types import (
    DEFAULT_CONTEXT,
    Example,
    Photo,
    Prediction,
    Progress,
    TrainingContext,
    ignore_progress,
)
from learner.ops.mask_editing import Window
from learner.runtime.device import CPU, keep_freed_memory
from learner.spectral.bilateral_filter import GuideProjection, apply_bilateral_filter
from learner.spectral.preprocessing import SpectralPreprocessor
from learner.spectral.settings import SpectralSettings

_TILE = 128
_SPECTRA_TOLERANCE, _CLASS_TOLERANCE = 10.0, 10.0  # squared guide distances
_PROBABILITIES_SIDE = 640
_MAX_GPU_TILES = 4  # in progress at once; the scan of each takes about 0.4 GB


class SpectralLearner(ABC):
    """Samples, smooths and whitens spectra for a subclass's per-pixel classifier."""

    device, learns_from_unlabelled = CPU, False

    def __init__(
        self, settings: SpectralSettings, class_count: int, cache_directory: Path | None = None
    ) -> None:
        keep_freed_memory()
        self.settings = settings
        self.class_count = class_count
        self.losses = list[float]()
        self.spectra_radius = min(
            settings.context, 1
        )  # the rest of the context smooths the classes
        self.preprocessor: SpectralPreprocessor

    def _read_spectra(self, photo: Photo, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return spectra (pixels, bands), smoothed as in `_predict_tile`; NaN where unusable."""
        assert photo.spectra
        if not self.spectra_radius:
            return photo.spectra(rows, columns)
        guide = GuideProjection(photo.spectra, photo.size)
        chunks = []
        offsets = np.arange(-1, 2)
        for chunk_indices in np.array_split(np.arange(len(rows)), len(rows) // 2000 + 1):
            ys = rows[chunk_indices, None, None] + offsets[:, None]
            xs = columns[chunk_indices, None, None] + offsets
            inside = (ys >= 0) & (ys < photo.size[1]) & (xs >= 0) & (xs < photo.size[0])
            windows = photo.spectra(ys.clip(0, photo.size[1] - 1), xs.clip(0, photo.size[0] - 1))
            windows[~inside] = np.nan
            stacked = windows.reshape(-1, 3, windows.shape[-1])
            centres = np.tile(np.outer(offsets == 0, offsets == 0), (len(chunk_indices), 1))
            smoothed = apply_bilateral_filter(
                stacked, guide(stacked), 1, _SPECTRA_TOLERANCE, centres
            )
            chunks.append(smoothed[1::3, 1] + 0 * windows[:, 1, 1])  # which keeps NaN
        return np.concatenate(chunks)

    def _sample_training_pixels(
        self, labelled: Sequence[Example], seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return spectra and class indices: up to about `settings.pixels` of each class."""
        rng = np.random.default_rng(seed)
        size = 1 + self.class_count
        totals = sum(np.bincount(item.mask().ravel(), minlength=size) for item in labelled)
        sample_fractions = np.minimum(self.settings.pixels / np.maximum(totals, 1), 1)
        spectra, targets = [], []
        for example in labelled:
            mask = example.mask()
            indices = []
            for class_id in range(1, size):
                class_pixels = np.flatnonzero(mask == class_id)
                indices.append(
                    rng.choice(
                        class_pixels,
                        math.ceil(len(class_pixels) * sample_fractions[class_id]),
                        replace=False,
                    )
                )
            rows, columns = np.unravel_index(np.sort(np.concatenate(indices)), mask.shape)
            if len(rows):
                sampled = self._read_spectra(example.photo, rows, columns)
                usable = np.isfinite(sampled[:, 0])
                spectra.append(sampled[usable])
                targets.append(mask[rows, columns][usable].astype(np.int64) - 1)
        if len({int(item) for part in targets for item in np.unique(part)}) < 2:
            raise InsufficientLabelsError(
                "classes",
                2,
                "Mark regions of at least two classes, on pixels that are not saturated.",
            )
        return np.concatenate(spectra), np.concatenate(targets)

    def fit(
        self,
        labelled: Sequence[Example],
        unlabelled: Sequence[Photo] = (),
        seed: int = 0,
        progress: Progress = ignore_progress,
        context: TrainingContext = DEFAULT_CONTEXT,
    ) -> None:
        spectra, targets = self._sample_training_pixels(labelled, seed)
        self.preprocessor = SpectralPreprocessor.fit(spectra, targets, self.settings, seed)
        self.fit_classifier(self.preprocessor.whiten(spectra), targets, seed, progress)

    @abstractmethod
    def fit_classifier(
        self, spectra: np.ndarray, targets: np.ndarray, seed: int, progress: Progress
    ) -> None:
        """Train on whitened `spectra` (pixels, bands) and 0-based class indices (pixels,)."""

    @abstractmethod
    def classify_spectra(self, spectra: np.ndarray) -> np.ndarray:
        """Return probabilities (pixels, classes) for whitened `spectra` (pixels, bands)."""

    def _predict_tile(
        self, photo: Photo, guide: GuideProjection, query_mask: np.ndarray, window: Window
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return probabilities and outlier flags for the pixels of `query_mask` in `window`."""
        assert photo.spectra
        context_radius = self.settings.context
        class_radius = self.settings.context - self.spectra_radius
        padded_window = tuple(
            slice(max(s.start - context_radius, 0), s.stop + context_radius) for s in window
        )
        inner = tuple(
            slice(s.start - a.start, s.stop - a.start)
            for s, a in zip(window, padded_window, strict=True)
        )
        spectra = photo.spectra(*padded_window)
        usable = np.isfinite(spectra[..., 0])
        padded_query = np.zeros(spectra.shape[:2], bool)
        padded_query[inner] = query_mask[window]
        kernel = np.ones((2 * class_radius + 1,) * 2, np.uint8)
        context_mask = cv2.dilate(padded_query.view(np.uint8), kernel).view(bool) & usable
        guide_values = guide(spectra)
        if self.spectra_radius:
            spectra = apply_bilateral_filter(
                spectra, guide_values, 1, _SPECTRA_TOLERANCE, context_mask
            )
        probabilities = np.zeros((*usable.shape, self.class_count), np.float32)
        is_outlier = ~usable
        if context_mask.any():
            context_spectra = spectra[context_mask]
            probabilities[context_mask] = self.classify_spectra(
                self.preprocessor.whiten(context_spectra)
            )
            is_outlier[context_mask] = self.preprocessor.is_outlier(context_spectra)
        if class_radius:
            probabilities = apply_bilateral_filter(
                probabilities, guide_values, class_radius, _CLASS_TOLERANCE, padded_query
            )
        return probabilities[padded_query], is_outlier[padded_query]

    def predict_tiles(
        self, photo: Photo, query_mask: np.ndarray
    ) -> Iterator[tuple[Window, np.ndarray, np.ndarray]]:
        """Predict the pixels where `query_mask` (height, width) is true.

        Yields:
            Each tile's window, its queried pixels' probabilities (pixels, classes), and whether
                each is unclassified (pixels,).
        """
        assert photo.spectra
        spans = [
            [slice(window, window + _TILE) for window in range(0, side, _TILE)]
            for side in query_mask.shape
        ]
        tiles = [
            (rows, columns) for rows, columns in product(*spans) if query_mask[rows, columns].any()
        ]
        predict_tile = partial(
            self._predict_tile, photo, GuideProjection(photo.spectra, photo.size), query_mask
        )
        with threadpool_limits(1, "blas"):  # each tile has a core to itself
            max_workers = None if self.device.is_cpu else _MAX_GPU_TILES
            results = self.device.map(predict_tile, tiles, max_workers)
            for window, result in zip(tiles, results, strict=True):
                yield window, *result

    def predict(self, photos: Iterable[Photo]) -> Iterator[Prediction]:
        for photo in photos:
            mask = np.zeros(photo.size[::-1], np.uint8)
            step = 2 ** max(min(math.ceil(math.log2(max(photo.size) / _PROBABILITIES_SIDE)), 7), 0)
            downsampled = np.zeros((*mask[::step, ::step].shape, 1 + self.class_count), np.float32)
            for window, probabilities, is_outlier in self.predict_tiles(
                photo, np.ones(mask.shape, bool)
            ):
                tile = np.c_[is_outlier, probabilities * ~is_outlier[:, None]].reshape(
                    *mask[window].shape, -1
                )
                mask[window] = tile.argmax(2)
                downsampled[tuple(slice(s.start // step, s.stop // step) for s in window)] = tile[
                    ::step, ::step
                ]
            yield Prediction(mask, np.ascontiguousarray(downsampled.transpose(2, 0, 1)))

    def precompute(self, photos: Iterable[Photo]) -> Iterator[None]:
        return (None for _ in photos)

    def is_precomputed(self, photo: Photo) -> bool:
        return True

    @abstractmethod
    def save(self) -> bytes: ...

    @abstractmethod
    def load(self, weights: bytes) -> None: ...
