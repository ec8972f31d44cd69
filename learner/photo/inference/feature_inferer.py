"""Inference on a frozen encoder's features, which are cached for whole photos."""

from collections.abc import Sequence

from learner.core.types import Pixels, Probabilities
from learner.data.feature_extractor import FeatureExtractor
from learner.data.feature_maps import FeatureMap, collate_feature_maps
from learner.networks.encoders import PIXELS_PER_PATCH
from learner.photo.inference.close_up_inferer import CloseUpInferer
from learner.photo.inference.inferer import Network


class FeatureInferer(CloseUpInferer):
    def __init__(self, extractor: FeatureExtractor) -> None:
        super().__init__(extractor.settings, extractor.batcher, PIXELS_PER_PATCH)
        self.extractor = extractor
        if not extractor.settings.close_ups:  # none were trained on
            self.max_close_ups = 0

    def predict_whole_views(
        self, network: Network, images: Sequence[Pixels], keys: Sequence[str | None]
    ) -> list[Probabilities]:
        return self._run_network(network, self.extractor.encode_photos(images, keys))

    def predict_crops(self, network: Network, crops: Sequence[Pixels]) -> list[Probabilities]:
        return self._run_network(network, self.extractor.encode_close_ups(crops))

    def _run_network(
        self, network: Network, feature_maps: Sequence[FeatureMap]
    ) -> list[Probabilities]:
        return self.batcher.map_by_shape(
            lambda bucket: network(collate_feature_maps(bucket, self.batcher.device)),
            feature_maps,
            lambda feature_map: feature_map.codes.shape,
        )
