"""Encode whole photos and close-ups in batches. The features of whole photos are cached on disk."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from torch import Tensor

from learner.core.disk_cache import Arrays, get_entry_path, read_entry, write_entry
from learner.core.settings import StoredFeatureSettings
from learner.core.types import Photo, Pixels
from learner.data.feature_maps import FeatureMap, pack_features
from learner.networks.encoders import PIXELS_PER_PATCH
from learner.networks.frozen_vit import OUTPUT_BLOCKS, PATCH_SIZE, get_frozen_vit
from learner.ops.crops import find_unpadded_window
from learner.ops.resize import get_size, resize, scale_to_area
from learner.runtime.batcher import Batcher

type _PackedFeatures = tuple[Tensor, Tensor]  # the codes and ranges of one image


class FeatureExtractor:
    def __init__(
        self, settings: StoredFeatureSettings, batcher: Batcher, cache_directory: Path | None
    ) -> None:
        self.settings, self.batcher = settings, batcher
        self.encoder = get_frozen_vit(settings.frozen_encoder, batcher.device)
        # Patches along a training crop's side, and so the least along a feature map's.
        self.crop_side = min(settings.crop, settings.close_up, math.isqrt(settings.patches))
        cache_key = [
            settings.frozen_encoder,
            *OUTPUT_BLOCKS,
            settings.patches,
            self.crop_side,
            self.encoder.numeric_format,
        ]
        directory_name = "-".join(map(str, cache_key))
        self.feature_directory = cache_directory and cache_directory / "features" / directory_name

    def _get_cache_path(self, key: str | None) -> Path | None:
        return get_entry_path(self.feature_directory, key)

    def is_precomputed(self, photo: Photo) -> bool:
        path = self._get_cache_path(photo.key)
        return path is None or path.is_file()

    def precompute(self, photos: Sequence[Photo]) -> list[None]:
        """Encode those of `photos` that are not cached, and return None for every photo."""
        self.decode_and_encode([photo for photo in photos if not self.is_precomputed(photo)])
        return [None] * len(photos)

    def decode_and_encode(self, photos: Sequence[Photo]) -> list[FeatureMap]:
        def decode_unpadded(photo: Photo) -> Pixels:
            pixels = photo.pixels()
            return pixels[find_unpadded_window(pixels)]

        images = self.batcher.map_on_threads(decode_unpadded, photos)
        return self.encode_photos(images, [photo.key for photo in photos])

    def encode_photos(
        self, images: Sequence[Pixels], keys: Sequence[str | None]
    ) -> list[FeatureMap]:
        """Return the features of whole photos, from the cache where it has them.

        Args:
            images: Each (height, width, 3), without its padding.
            keys: Each image's `Photo.key`.
        """
        paths = [self._get_cache_path(key) for key in keys]
        entries = self.batcher.map_on_threads(read_entry, paths)
        cached = {index: entry for index, entry in enumerate(entries) if entry is not None}
        missing_indices = [index for index in range(len(images)) if index not in cached]
        encoder_inputs = self.batcher.map_on_threads(
            lambda index: self._resize_to_grid(images[index], PATCH_SIZE), missing_indices
        )
        encoded = self._encode(encoder_inputs, [paths[index] for index in missing_indices])
        uploaded = self.batcher.map_by_shape(
            self._upload_entries, [*cached.values()], lambda entry: entry["codes"].shape
        )
        packed = dict(zip([*missing_indices, *cached], [*encoded, *uploaded], strict=True))
        all_pixels = self.batcher.map_on_threads(
            lambda image: self._resize_to_grid(image, PIXELS_PER_PATCH), images
        )
        return [FeatureMap(*packed[index], pixels) for index, pixels in enumerate(all_pixels)]

    def encode_close_ups(self, close_ups: Sequence[Pixels]) -> list[FeatureMap]:
        """Return the features of `close_ups`, squares of `settings.close_up` patches a side."""
        size = (self.settings.close_up * PIXELS_PER_PATCH,) * 2
        encoded = self._encode(close_ups, [None] * len(close_ups))
        return [
            FeatureMap(*packed, resize(pixels, size))
            for pixels, packed in zip(close_ups, encoded, strict=True)
        ]

    def _resize_to_grid(self, image: Pixels, pixels_per_patch: int) -> Pixels:
        columns, rows = scale_to_area(get_size(image), self.settings.patches, self.crop_side)
        return resize(image, (columns * pixels_per_patch, rows * pixels_per_patch))

    def _upload_entries(self, entries: Sequence[Arrays]) -> Iterable[_PackedFeatures]:
        codes, ranges = (
            self.batcher.device.upload(np.stack([entry[name] for entry in entries]))
            for name in ("codes", "ranges")
        )
        return zip(codes, ranges, strict=True)

    def _encode(
        self, images: Sequence[Pixels], paths: Sequence[Path | None]
    ) -> list[_PackedFeatures]:
        """Encode `images`. Features are copied to the host only for a cache entry in `paths`."""

        def encode_bucket(indices: Sequence[int]) -> Iterable[_PackedFeatures]:
            codes, ranges = pack_features(self.encoder(np.stack([images[i] for i in indices])))
            if any(paths[index] for index in indices):
                entries = zip(indices, codes.cpu().numpy(), ranges.cpu().numpy(), strict=True)
                for index, entry_codes, entry_ranges in entries:
                    write_entry(paths[index], {"codes": entry_codes, "ranges": entry_ranges})
            return zip(codes, ranges, strict=True)

        return self.batcher.map_by_shape(
            encode_bucket, range(len(images)), lambda index: images[index].shape
        )
