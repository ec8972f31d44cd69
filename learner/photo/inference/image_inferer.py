"""Inference on whole photos at a fixed size, for networks with a trainable encoder."""

from collections.abc import Sequence
from dataclasses import replace

from learner.core.settings import PixelSettings
from learner.core.types import Pixels, Probabilities
from learner.ops.resize import resize
from learner.photo.inference.inferer import Inferer, Network
from learner.runtime.batcher import Batcher


class ImageInferer(Inferer):
    def __init__(self, settings: PixelSettings, batcher: Batcher) -> None:
        # A training batch is known to fit into the device's memory.
        kernel_batch_size = min(batcher.kernel_batch_size, settings.batch)
        super().__init__(settings, replace(batcher, kernel_batch_size=kernel_batch_size))
        self.input_size = (settings.size, settings.size)

    def predict_probabilities(
        self, network: Network, images: Sequence[Pixels], keys: Sequence[str | None]
    ) -> list[Probabilities]:
        inputs = self.batcher.map_on_threads(lambda image: resize(image, self.input_size), images)
        return self.predict_images(network, inputs)
