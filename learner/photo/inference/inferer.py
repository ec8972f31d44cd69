"""The stages that all photo networks share: decode, flip, predict, average and postprocess."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from learner.core.settings import PhotoSettings
from learner.core.types import Photo, Pixels, Prediction, Probabilities
from learner.ops.postprocessing import to_mask
from learner.runtime.batch import Batch, normalise_pixels
from learner.runtime.batcher import Batcher

type Network = Callable[[Batch], NDArray[np.float32]]  # to (batch, 1 + classes, height, width)

_FLIP_AXES = [(0, 1), (1,), (0,)]


class Inferer(ABC):
    def __init__(self, settings: PhotoSettings, batcher: Batcher) -> None:
        self.settings, self.batcher = settings, batcher

    @abstractmethod
    def predict_probabilities(
        self, network: Network, images: Sequence[Pixels], keys: Sequence[str | None]
    ) -> list[Probabilities]:
        """Return (1 + classes, height, width) for each of `images`, at any resolution.

        `keys` has each image's `Photo.key`.
        """

    def predict_images(self, network: Network, images: Sequence[Pixels]) -> list[Probabilities]:
        """Run a `network` that takes only pixels on `images`, which have its input's size."""

        def predict_bucket(bucket: Sequence[Pixels]) -> np.ndarray:
            pixels = self.batcher.device.upload(np.stack(bucket))
            return network(Batch(normalise_pixels(pixels.permute(0, 3, 1, 2))))

        return self.batcher.map_by_shape(predict_bucket, images, np.shape)

    def predict(self, network: Network, photos: Iterable[Photo]) -> Iterator[Prediction]:
        """Yield the predictions for `photos` in order, with a bounded number in memory."""
        return self.batcher.stream(partial(self._predict_batch, network), photos)

    def _predict_batch(self, network: Network, photos: Sequence[Photo]) -> list[Prediction]:
        settings = self.settings
        images = self.batcher.map_on_threads(lambda photo: photo.pixels(), photos)
        totals = self.predict_probabilities(network, images, [photo.key for photo in photos])
        for axes in _FLIP_AXES[: settings.mirrors - 1]:
            flipped_images = [np.flip(image, axes).copy() for image in images]
            flipped = self.predict_probabilities(network, flipped_images, [None] * len(photos))
            for total, probabilities in zip(totals, flipped, strict=True):
                total += np.flip(probabilities, tuple(axis + 1 for axis in axes))

        def postprocess(index: int) -> Prediction:
            probabilities = totals[index]
            if settings.mirrors > 1:
                probabilities /= settings.mirrors
            mask = to_mask(probabilities, photos[index].size, settings.threshold, settings.peak)
            return Prediction(mask, probabilities)

        return self.batcher.map_on_threads(postprocess, range(len(photos)))
