"""A loader of whole photos at a fixed size, for networks with a trainable encoder."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from learner.core.parallel import parallel_map
from learner.core.settings import PixelSettings
from learner.core.types import Example, Photo, Progress
from learner.data.loader import STEPS_PER_PLAN, build_target_planes
from learner.ops.resize import resize
from learner.runtime.batch import Batch, normalise_pixels
from learner.runtime.device import Device

CPU_STEPS = 400  # what two cores finish well within 20 minutes
GPU_STEPS = 6000
MAX_RESIDENT_BYTES = 1 << 30  # a larger set is uploaded in parts, as the batches need them


@dataclass(frozen=True)
class Augmentation:
    """Random flips, and a random affine map within these limits. Borders are reflected."""

    max_degrees: float  # either way
    max_shift: float = 0  # of the side
    max_zoom: float = 1  # above 1, a random crop that is scaled up to the full size

    def apply(self, planes: Tensor) -> Tensor:
        """Augment each of `planes` (batch, channels, height, width), on their device."""
        batch_size = len(planes)
        angle_draw, flip_draw, shift_x, shift_y = torch.rand(4, batch_size, device=planes.device)
        angle, scale = angle_draw * math.radians(2 * self.max_degrees), torch.ones_like(angle_draw)
        if self.max_degrees < 180:  # a full turn includes the vertical flip: a mirrored half turn
            half_turns = torch.rand_like(angle_draw).round()
            angle = angle - math.radians(self.max_degrees) + math.pi * half_turns
        if self.max_zoom > 1:
            scale = self.max_zoom ** -torch.rand_like(angle_draw)
        cos, sin, sign = scale * angle.cos(), scale * angle.sin(), (flip_draw < 0.5) * 2 - 1
        shift_range = 2 * self.max_shift + (1 - scale)  # the side spans 2
        shift_x, shift_y = (2 * shift_range * (draw - 0.5) for draw in (shift_x, shift_y))
        affine = torch.stack([sign * cos, -sin, shift_x, sign * sin, cos, shift_y], 1).view(
            batch_size, 2, 3
        )
        grid = functional.affine_grid(affine, list(planes.shape), align_corners=False)
        return functional.grid_sample(planes, grid, padding_mode="reflection", align_corners=False)


AUGMENTATIONS = {  # by paper; none gives a range for shifts or scaling
    "deepskin": Augmentation(180, max_shift=0.1),
    "sbcu": Augmentation(45, max_zoom=1.25),
    "soft-labels": Augmentation(180),
}


@dataclass(frozen=True)
class ImageLoader:
    class_count: int
    settings: PixelSettings
    device: Device
    cache_directory: Path | None

    def get_default_steps(self, label_count: int) -> int:
        if self.settings.epochs:
            return self.settings.epochs * math.ceil(label_count / self.settings.batch)
        return CPU_STEPS if self.device.is_cpu else GPU_STEPS

    def iterate_batches(
        self,
        labelled: Sequence[Example],
        unlabelled: Sequence[Photo],
        steps: int,
        seed: int,
        progress: Progress,
    ) -> Iterator[tuple[Batch, Batch | None]]:
        rng = np.random.default_rng(seed)
        labelled_batches = self._sample_batches(labelled, rng, "Reading labels", progress)
        unlabelled_batches = (
            self._sample_batches(unlabelled, rng, "Reading the pool", progress)
            if unlabelled
            else None
        )
        while True:
            yield next(labelled_batches), next(unlabelled_batches) if unlabelled_batches else None

    def _load_planes(self, item: Example | Photo) -> np.ndarray:
        size = (self.settings.size,) * 2
        if isinstance(item, Photo):
            return resize(item.pixels(), size).transpose(2, 0, 1)
        targets = build_target_planes(
            item, size, self.class_count, self.settings, self.cache_directory
        )
        return np.concatenate([self._load_planes(item.photo), targets])

    def _sample_batches(
        self,
        items: Sequence[Example | Photo],
        rng: np.random.Generator,
        stage: str,
        progress: Progress,
    ) -> Iterator[Batch]:
        """Yield shuffled batches indefinitely, from a memory-mapped file of resized photos."""
        with tempfile.TemporaryFile(dir=self.cache_directory) as file:
            for done, planes in enumerate(parallel_map(self._load_planes, items), 1):
                file.write(planes.tobytes())
                progress(stage, done, len(items))
            file.flush()
            stack = np.memmap(file, np.uint8, "r+", shape=(len(items), *planes.shape))
            for batch_planes in self._gather_shuffled(stack, rng):
                batch_planes = AUGMENTATIONS[self.settings.augmentation].apply(batch_planes.float())
                pixels = normalise_pixels(batch_planes[:, :3]).contiguous(
                    memory_format=torch.channels_last
                )
                yield Batch(pixels, targets=batch_planes[:, 3:] / 255 if len(planes) > 3 else None)

    def _gather_shuffled(self, stack: np.ndarray, rng: np.random.Generator) -> Iterator[Tensor]:
        """Yield batches of `stack` (photos, planes, size, size) on the device, epoch by epoch."""
        batch_size, is_resident = self.settings.batch, stack.nbytes <= MAX_RESIDENT_BYTES
        step_count = STEPS_PER_PLAN
        if is_resident:
            resident = self.device.upload(stack)
        else:  # two parts exist while the next is uploaded
            part_bytes = MAX_RESIDENT_BYTES // 2
            step_count = min(max(part_bytes // (batch_size * stack[0].nbytes), 1), step_count)
        order: list[int] = []
        while True:
            while len(order) < step_count * batch_size:
                order += rng.permutation(len(stack)).tolist()
            plan = np.reshape(order[: step_count * batch_size], (step_count, batch_size))
            del order[: plan.size]
            if is_resident:
                yield from (resident[indices] for indices in self.device.upload(plan))
            else:
                yield from self.device.upload(stack[plan])
