"""Inference with a trained DINOv2, whose network takes pixels at `PATCH_SIZE` a patch."""

from collections.abc import Sequence

from learner.core.settings import VitSettings
from learner.core.types import Pixels, Probabilities
from learner.networks.frozen_vit import PATCH_SIZE
from learner.ops.resize import get_size, resize, scale_to_area
from learner.photo.inference.close_up_inferer import CloseUpInferer
from learner.photo.inference.inferer import Network
from learner.runtime.batcher import Batcher


class VitInferer(CloseUpInferer):
    def __init__(self, settings: VitSettings, batcher: Batcher) -> None:
        super().__init__(settings, batcher, PATCH_SIZE)

    def predict_whole_views(
        self, network: Network, images: Sequence[Pixels], keys: Sequence[str | None]
    ) -> list[Probabilities]:
        return self.predict_images(network, self.batcher.map_on_threads(self._resize, images))

    def predict_crops(self, network: Network, crops: Sequence[Pixels]) -> list[Probabilities]:
        return self.predict_images(network, crops)

    def _resize(self, image: Pixels) -> Pixels:
        columns, rows = scale_to_area(get_size(image), self.patch_count, self.min_grid_side)
        return resize(image, (columns * PATCH_SIZE, rows * PATCH_SIZE))
