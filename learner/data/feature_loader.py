"""A loader of training crops from a frozen encoder's features, of whole photos and close-ups."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, repeat
from pathlib import Path

import cv2
import numpy as np

from learner.core.pause import call_pause_hook
from learner.core.settings import StoredFeatureSettings, get_default_steps
from learner.core.types import Example, Photo, Pixels, Progress
from learner.data.feature_bank import FeatureBank, MapLocation
from learner.data.feature_extractor import FeatureExtractor
from learner.data.feature_maps import FeatureMap
from learner.data.loader import build_target_planes, sample_pool, split_into_shards
from learner.networks.encoders import PIXELS_PER_PATCH
from learner.networks.frozen_vit import PATCH_SIZE
from learner.ops.crops import (
    find_component_boxes,
    find_unpadded_window,
    jitter_colour,
    sample_crop_region,
)
from learner.ops.resize import get_size, resize_planes
from learner.runtime.batch import Batch

MAX_CLOSE_UPS_PER_LABEL = 12
_GRID_MARGIN = 1.05  # rounding gives a whole photo slightly more than `settings.patches`


@dataclass(frozen=True)
class _Views:
    """The encoder's inputs for one label."""

    pixels: Pixels  # the whole photo, without its padding
    targets: np.ndarray  # (layers, height, width), at the size of `pixels`
    close_ups: list[Pixels]
    close_up_targets: list[np.ndarray]  # each (height, width, layers)


class CachedFeatureLoader:
    def __init__(
        self,
        class_count: int,
        settings: StoredFeatureSettings,
        extractor: FeatureExtractor,
        cache_directory: Path | None,
    ) -> None:
        self.class_count, self.settings = class_count, settings
        self.extractor, self.cache_directory = extractor, cache_directory
        self.device = extractor.batcher.device

    def get_default_steps(self, label_count: int) -> int:
        return get_default_steps(label_count)

    def _extract_views(self, example: Example, close_up_count: int, seed: Sequence[int]) -> _Views:
        pixels = example.photo.pixels()
        call_pause_hook()
        rows, columns = find_unpadded_window(pixels)
        targets = build_target_planes(
            example, get_size(pixels), self.class_count, self.settings, self.cache_directory
        )
        pixels, targets = pixels[rows, columns], targets[:, rows, columns]
        rng, side = np.random.default_rng(seed), self.settings.close_up
        boxes, close_ups, close_up_targets = find_component_boxes(targets[0] < 128), [], []
        for _ in range(close_up_count):
            call_pause_hook()
            region = sample_crop_region(boxes, get_size(pixels), rng)
            close_ups.append(jitter_colour(region.extract(pixels, side * PATCH_SIZE), rng))
            planes = [
                region.extract(plane, side * PIXELS_PER_PATCH, cv2.INTER_LINEAR)
                for plane in targets
            ]
            close_up_targets.append(np.dstack(planes))
        return _Views(pixels, targets, close_ups, close_up_targets)

    def _encode_views(
        self, all_views: Sequence[_Views], keys: Sequence[str | None]
    ) -> list[list[FeatureMap]]:
        """Return, for each label, the feature map of the whole photo and then of its close-ups."""
        full_maps = self.extractor.encode_photos([views.pixels for views in all_views], keys)
        close_ups = [close_up for views in all_views for close_up in views.close_ups]
        close_up_maps = iter(self.extractor.encode_close_ups(close_ups))
        results = []
        for views, full_map in zip(all_views, full_maps, strict=True):
            targets = np.dstack(list(resize_planes(views.targets, get_size(full_map.pixels))))
            results.append(
                [
                    replace(full_map, targets=targets),
                    *(replace(next(close_up_maps), targets=t) for t in views.close_up_targets),
                ]
            )
        return results

    def _create_bank(self, photo_count: int, close_up_count: int = 0) -> FeatureBank:
        patch_count = round(_GRID_MARGIN * photo_count * self.settings.patches)
        patch_count += close_up_count * self.settings.close_up**2
        return FeatureBank(self.class_count, self.extractor.crop_side, patch_count, self.device)

    def _iterate_pool_batches(
        self, photos: Sequence[Photo], rng: np.random.Generator, progress: Progress
    ) -> Iterator[Batch]:
        bank, maps = self._create_bank(len(photos)), []
        for feature_map in self.extractor.batcher.stream(self.extractor.decode_and_encode, photos):
            maps.append(bank.add(feature_map))
            progress("Encoding the pool", len(maps), len(photos))
        yield from bank.iterate_batches([maps], self.settings.batch, rng)

    def _iterate_shard_batches(
        self,
        labelled: Sequence[Example],
        close_up_counts: dict[int, int],
        seed: int,
        rng: np.random.Generator,
        progress: Progress,
    ) -> Iterator[Batch]:
        """Encode the labels whose indices are the keys of `close_up_counts`, and yield batches."""
        batcher = self.extractor.batcher

        def encode_labels(indices: Sequence[int]) -> list[list[FeatureMap]]:
            all_views = batcher.map_on_threads(
                lambda i: self._extract_views(labelled[i], close_up_counts[i], (seed, i)), indices
            )
            return self._encode_views(all_views, [labelled[i].photo.key for i in indices])

        bank = self._create_bank(len(close_up_counts), sum(close_up_counts.values()))
        full_maps: list[MapLocation] = []
        close_up_maps: list[MapLocation] = []
        for full_map, *close_ups in batcher.stream(encode_labels, close_up_counts):
            full_maps.append(bank.add(full_map))
            close_up_maps += map(bank.add, close_ups)
            progress("Encoding labels", len(full_maps), len(close_up_counts))
        yield from bank.iterate_batches([full_maps, close_up_maps], self.settings.batch, rng)

    def iterate_batches(
        self,
        labelled: Sequence[Example],
        unlabelled: Sequence[Photo],
        steps: int,
        seed: int,
        progress: Progress,
    ) -> Iterator[tuple[Batch, Batch | None]]:
        rng = np.random.default_rng(seed)
        pool = sample_pool(unlabelled, rng)
        pool_batches = self._iterate_pool_batches(pool, rng, progress) if pool else repeat(None)
        shards = split_into_shards(len(labelled), rng)
        base_count, remainder = divmod(
            min(self.settings.close_ups, MAX_CLOSE_UPS_PER_LABEL * len(labelled)), len(labelled)
        )
        close_up_counts = (base_count + (rng.permutation(len(labelled)) < remainder)).tolist()
        for shard in shards:
            batches = self._iterate_shard_batches(
                labelled, {i: close_up_counts[i] for i in shard}, seed, rng, progress
            )
            yield from islice(
                zip(batches, pool_batches, strict=False), math.ceil(steps / len(shards))
            )
