"""A loader of newly augmented crops, at both scales of inference, for a trainable DINOv2."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, repeat
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from learner.core.parallel import parallel_map
from learner.core.settings import VitSettings
from learner.core.types import Example, Photo, Progress
from learner.data.loader import (
    FOREGROUND_CROP_RATIO,
    STEPS_PER_PLAN,
    build_target_planes,
    sample_pool,
    split_into_shards,
)
from learner.data.photo_bank import PhotoBank, PhotoLocation
from learner.networks.frozen_vit import PATCH_SIZE
from learner.ops.crops import (
    CropRegion,
    find_component_boxes,
    find_unpadded_window,
    sample_crop_region,
)
from learner.ops.partial_labels import get_sampling_planes
from learner.ops.resize import get_size, resize, resize_planes, scale_to_area
from learner.runtime.batch import Batch, augment_colour, normalise_pixels
from learner.runtime.device import Device

CPU_STEPS = 500
_MAX_RESIDENT_PIXELS = 200_000_000  # beyond this, photos are stored with less detail for close-ups
_MAX_AREA_RATIO = 4  # of a stored photo to its whole view; a larger one would alias when resampled
_POINTS_PER_CLASS = 256


@dataclass(frozen=True)
class _Foreground:
    boxes: np.ndarray  # from `find_component_boxes`
    class_points: list[np.ndarray]  # for each sampling plane, (points, 2) as x and y


def _augment_tone(pixels: Tensor) -> Tensor:
    """Randomise gamma, saturation, contrast, exposure and white balance, for each image."""
    draws = torch.randn(3, len(pixels), 1, 1, 1, device=pixels.device)
    gamma, saturation, contrast = (0.15 * draws).exp()
    pixels = (pixels / 255).clamp_(min=0).pow_(gamma)
    pixels = pixels.mean(1, keepdim=True).lerp(pixels, saturation)
    pixels = pixels.mean((1, 2, 3), keepdim=True).lerp(pixels, contrast)
    return augment_colour(pixels).clamp_(0, 1).mul_(255)


class _RegionSampler:
    """Samples regions of stored photos. Foreground crops are balanced across the classes."""

    def __init__(
        self, photos: Sequence[tuple[PhotoLocation, _Foreground | None]], settings: VitSettings
    ) -> None:
        self.photos, self.settings = photos, settings
        self.candidates_by_class: dict[int, list[tuple[PhotoLocation, _Foreground]]] = {}
        for location, foreground in photos:
            for index, points in enumerate(foreground.class_points if foreground else ()):
                if foreground and len(points):
                    self.candidates_by_class.setdefault(index, []).append((location, foreground))

    def sample_crop(
        self, is_close_up: bool, rng: np.random.Generator
    ) -> tuple[PhotoLocation, CropRegion]:
        settings = self.settings
        location, foreground = self.photos[int(rng.integers(len(self.photos)))]
        size, point = np.array(location.size), None
        if self.candidates_by_class and rng.random() < FOREGROUND_CROP_RATIO:
            class_index = [*self.candidates_by_class][rng.integers(len(self.candidates_by_class))]
            candidates = self.candidates_by_class[class_index]
            location, foreground = candidates[rng.integers(len(candidates))]
            points = foreground.class_points[class_index]
            size, point = np.array(location.size), points[rng.integers(len(points))]
        if is_close_up and foreground:
            region = sample_crop_region(foreground.boxes, location.size, rng)
            return location, replace(region, side=region.side * settings.crop / settings.close_up)
        side = settings.crop * math.sqrt(size.prod() / settings.patches)
        side *= math.exp(rng.uniform(-0.3, 0.3))
        centre = rng.random(2) * size if point is None else point + rng.uniform(-0.4, 0.4, 2) * side
        margin = np.minimum(side, size) / 2
        x, y = centre.clip(margin, size - margin)
        return location, CropRegion(x, y, side, rng.uniform(0, math.tau), rng.random() < 0.5)


@dataclass(frozen=True)
class CropLoader:
    class_count: int
    settings: VitSettings
    device: Device
    cache_directory: Path | None

    def get_default_steps(self, label_count: int) -> int:
        if self.device.is_cpu:
            return CPU_STEPS
        return min(max(round(300 * label_count**0.5), 1000), 3000)

    def iterate_batches(
        self,
        labelled: Sequence[Example],
        unlabelled: Sequence[Photo],
        steps: int,
        seed: int,
        progress: Progress,
    ) -> Iterator[tuple[Batch, Batch | None]]:
        rng = np.random.default_rng(seed)
        pool_batches: Iterator[Batch | None] = repeat(None)
        if pool := sample_pool(unlabelled, rng):
            pool_batches = self._sample_batches(pool, rng, "Reading the pool", progress)
        shards = split_into_shards(len(labelled), rng)
        for shard in shards:
            examples = [labelled[index] for index in shard]
            batches = self._sample_batches(examples, rng, "Reading labels", progress)
            yield from islice(
                zip(batches, pool_batches, strict=False), math.ceil(steps / len(shards))
            )

    def _load_planes(
        self, item: Example | Photo, area_limits: tuple[int, int]
    ) -> tuple[np.ndarray, _Foreground | None]:
        """Return the unpadded pixels and targets as (height, width, layers), and the foreground."""
        pixels = item.pixels() if isinstance(item, Photo) else item.photo.pixels()
        window = find_unpadded_window(pixels)
        width, height = get_size(pixels[window])
        size = scale_to_area((width, height), np.clip(width * height, *area_limits).item(), 2)
        resized = resize(pixels[window], size)
        if isinstance(item, Photo):
            return resized, None
        targets = build_target_planes(
            item, get_size(pixels), self.class_count, self.settings, self.cache_directory
        )
        targets = resize_planes(targets[:, *window], size)
        class_points = []
        for plane in get_sampling_planes(targets[: 1 + self.class_count]):
            points = np.argwhere(plane > 127)[:, ::-1]
            class_points.append(points[:: len(points) // _POINTS_PER_CLASS + 1].copy())
        foreground = _Foreground(find_component_boxes(targets[0] < 128), class_points)
        return np.dstack([resized, *targets]), foreground

    def _sample_batches(
        self,
        items: Sequence[Example | Photo],
        rng: np.random.Generator,
        stage: str,
        progress: Progress,
    ) -> Iterator[Batch]:
        """Yield batches indefinitely. Every second crop of a label is at a close-up's scale."""
        settings, view_area = self.settings, self.settings.patches * PATCH_SIZE**2
        max_area = min(
            max(_MAX_RESIDENT_PIXELS // len(items), view_area), _MAX_AREA_RATIO * view_area
        )
        bank = PhotoBank(
            settings.crop * PATCH_SIZE, round(1.01 * max_area * len(items)), self.device
        )
        load_planes, photos = partial(self._load_planes, area_limits=(view_area, max_area)), []
        for planes, foreground in parallel_map(load_planes, items):
            photos.append((bank.add(planes), foreground))
            progress(stage, len(photos), len(items))
        sampler = _RegionSampler(photos, settings)
        while True:
            crop_indices = range(STEPS_PER_PLAN * settings.batch)
            plan = bank.upload_plan([sampler.sample_crop(i % 2 == 1, rng) for i in crop_indices])
            for crops in zip(*(tensor.split(settings.batch) for tensor in plan), strict=True):
                batch_planes = bank.extract_crops(*crops)
                pixels = normalise_pixels(_augment_tone(batch_planes[:, :3].contiguous()))
                targets = batch_planes[:, 3:].contiguous() / 255 if planes.shape[2] > 3 else None
                yield Batch(pixels.contiguous(memory_format=torch.channels_last), targets=targets)
