"""Inference at two scales: the whole photo, then close-ups of its wounds."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from itertools import islice

import numpy as np

from learner.core.settings import CloseUpSettings
from learner.core.types import Pixels, Probabilities
from learner.networks.frozen_vit import PATCH_SIZE
from learner.ops.crops import CropRegion, find_unpadded_window
from learner.ops.mask_editing import Window
from learner.ops.resize import get_size, resize_planes
from learner.photo.inference.close_ups import blend_close_ups, build_blend_weights, plan_close_ups
from learner.photo.inference.inferer import Inferer, Network
from learner.runtime.batcher import Batcher


class CloseUpInferer(Inferer):
    """`output_scale` is the network's output pixels along one patch's side."""

    def __init__(self, settings: CloseUpSettings, batcher: Batcher, output_scale: int) -> None:
        super().__init__(settings, batcher)
        self.patch_count = settings.patches
        self.min_grid_side = min(settings.crop, settings.close_up, math.isqrt(settings.patches))
        self.max_close_ups = settings.looks
        self.close_up_side = settings.close_up * PATCH_SIZE
        self.blend_weights = build_blend_weights(settings.close_up * output_scale)

    @abstractmethod
    def predict_whole_views(
        self, network: Network, images: Sequence[Pixels], keys: Sequence[str | None]
    ) -> list[Probabilities]:
        """Predict each of the unpadded `images` on a grid of about `settings.patches` patches."""

    @abstractmethod
    def predict_crops(self, network: Network, crops: Sequence[Pixels]) -> list[Probabilities]:
        """Predict `crops`, which are squares of `close_up_side` pixels."""

    def predict_probabilities(
        self, network: Network, images: Sequence[Pixels], keys: Sequence[str | None]
    ) -> list[Probabilities]:
        map_on_threads, indices = self.batcher.map_on_threads, range(len(images))
        windows = map_on_threads(find_unpadded_window, images)
        unpadded = [image[window] for image, window in zip(images, windows, strict=True)]
        coarse = self.predict_whole_views(network, unpadded, keys)
        upsampled = map_on_threads(
            lambda index: resize_planes(coarse[index], get_size(unpadded[index])), indices
        )
        plans = map_on_threads(
            lambda planes: plan_close_ups(planes, self.blend_weights, self.max_close_ups), upsampled
        )
        close_ups = self._predict_close_ups(network, unpadded, plans)

        def blend_photo(index: int) -> Probabilities:
            blend_close_ups(upsampled[index], close_ups[index], self.blend_weights)
            return _pad_with_background(upsampled[index], windows[index], images[index].shape[:2])

        return map_on_threads(blend_photo, indices)

    def _predict_close_ups(
        self, network: Network, images: Sequence[Pixels], plans: Sequence[Sequence[CropRegion]]
    ) -> list[list[tuple[CropRegion, Probabilities]]]:
        """Predict the regions of all `images` together, and return them by image."""
        sources = [
            (region, image) for image, plan in zip(images, plans, strict=True) for region in plan
        ]
        crops = self.batcher.map_on_threads(
            lambda source: CropRegion.extract(*source, self.close_up_side), sources
        )
        predictions = iter(self.predict_crops(network, crops))
        return [list(zip(plan, islice(predictions, len(plan)), strict=True)) for plan in plans]


def _pad_with_background(
    probabilities: Probabilities, window: Window, shape: tuple[int, ...]
) -> Probabilities:
    """Return planes of `shape` (height, width) that hold `probabilities` in `window`."""
    if probabilities.shape[1:] == shape:
        return probabilities
    padded = np.zeros((len(probabilities), *shape), np.float32)
    padded[0] = 1
    padded[:, *window] = probabilities
    return padded
