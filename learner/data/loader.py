"""The interface of a batch loader, and the targets that every loader uses."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from learner.core.settings import PhotoSettings
from learner.core.types import Example, Photo, Progress
from learner.ops.partial_labels import expand_class_sets
from learner.ops.resize import resize_planes
from learner.ops.soft_labels import compute_soft_label
from learner.runtime.batch import Batch

FOREGROUND_CROP_RATIO = 0.55  # the fraction of crops centred near a labelled class
MAX_IMAGES_IN_MEMORY = 1000  # larger training sets are split into shards
STEPS_PER_PLAN = 256  # the host samples the crops of this many steps, and uploads them together


class BatchLoader(Protocol):
    def get_default_steps(self, label_count: int) -> int: ...

    def iterate_batches(
        self,
        labelled: Sequence[Example],
        unlabelled: Sequence[Photo],
        steps: int,
        seed: int,
        progress: Progress,
    ) -> Iterator[tuple[Batch, Batch | None]]:
        """Yield at least `steps` pairs of a labelled batch and an unlabelled one, or None."""


def split_into_shards(count: int, rng: np.random.Generator) -> list[list[int]]:
    """Shuffle the indices below `count`, and divide them into equal shards that fit in memory."""
    shards = np.array_split(rng.permutation(count), math.ceil(count / MAX_IMAGES_IN_MEMORY))
    return [shard.tolist() for shard in shards]


def sample_pool(unlabelled: Sequence[Photo], rng: np.random.Generator) -> list[Photo]:
    """Return as many of `unlabelled` as fit in memory, at random."""
    return [unlabelled[i] for i in rng.permutation(len(unlabelled))[:MAX_IMAGES_IN_MEMORY]]


def build_target_planes(
    example: Example,
    size: tuple[int, int],
    class_count: int,
    settings: PhotoSettings,
    cache_directory: Path | None,
) -> NDArray[np.uint8]:
    """Return one photo's `Batch.targets` (layers, height, width) at `size`, from 0 to 255."""
    mask, class_sets = example.mask(), example.class_sets
    value_count = len(class_sets) if class_sets else 1 + class_count
    hard = [
        resize_planes(((mask == value) * np.uint8(255))[None], size) for value in range(value_count)
    ]
    planes = [np.concatenate(hard)]
    if settings.soft_labels:
        soft = compute_soft_label(
            example.photo, mask, value_count - 1, settings.superpixels, cache_directory
        )
        planes.append((255 * resize_planes(soft, size)).round().astype(np.uint8))
    if class_sets:
        planes = [expand_class_sets(layers, class_sets, class_count) for layers in planes]
    return np.concatenate(planes)
