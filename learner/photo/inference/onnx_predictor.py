"""Predict with an exported graph, without torch."""

from collections.abc import Iterable, Iterator

import numpy as np

from learner.core.pause import call_pause_hook
from learner.core.settings import PhotoSettings
from learner.core.types import Photo, Prediction
from learner.ops.postprocessing import to_mask
from learner.runtime.onnx_session import OnnxModelError, OnnxSession


class OnnxPredictor:
    """`content` is a model from `export_onnx`, for `class_count` classes and `settings`."""

    def __init__(self, content: bytes, settings: PhotoSettings, class_count: int) -> None:
        self._session = OnnxSession(content)
        self._settings, self._class_count = settings, class_count

    def predict(self, photos: Iterable[Photo]) -> Iterator[Prediction]:
        for photo in photos:
            call_pause_hook()
            pixels = photo.pixels()
            _, probabilities = self._session.run(pixels)
            shape = (1 + self._class_count, *pixels.shape[:2])
            if not (
                isinstance(probabilities, np.ndarray)
                and (probabilities.shape, probabilities.dtype) == (shape, np.float32)
                and -0.01 < probabilities.min() <= probabilities.max() < 1.01
            ):
                raise OnnxModelError(f"it does not give probabilities of shape {shape}")
            probabilities = probabilities.clip(0, 1)  # averaging by area has rounding errors
            # The graph's own mask has the size of `pixels`, which may be a preview.
            mask = to_mask(probabilities, photo.size, self._settings.threshold, self._settings.peak)
            yield Prediction(mask, probabilities)
