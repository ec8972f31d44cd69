"""Seconds per training step of Deepskin's U-Net, in annotator and in plain smp. Uses any GPU."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from itertools import pairwise

import segmentation_models_pytorch as smp
import torch

from annotator.imaging.synthetic import generate_photo
from learner.core.registry import PHOTO_LEARNERS
from learner.core.settings import PhotoSettings
from learner.core.types import Example, Photo, Stage
from learner.photo.unet import UnetLearner
from learner.runtime.device import select_device

WARM_UP_STEPS = 3
TIMED_STEPS = 10
VARIANTS = {
    "float32": "a plain smp loop",
    "tuned": "the same, channels last and in annotator's precision",
    "annotator": "`--learner unet`, augmentation included",
}


def synchronize_device(device: torch.device) -> None:
    """Wait for the device's queued kernels, which run asynchronously on a GPU."""
    if device.type != "cpu":
        torch.accelerator.synchronize()


def _run_plain_loop(
    record_step: Callable[[], None], device: torch.device, dtype: torch.dtype, is_tuned: bool
) -> None:
    memory_format = torch.channels_last if is_tuned else torch.contiguous_format
    network = smp.Unet("tu-efficientnet_b3", encoder_weights=None).to(
        device, memory_format=memory_format
    )
    optimiser = torch.optim.Adam(network.parameters(), 1e-5)
    dice = smp.losses.DiceLoss("binary")
    focal = smp.losses.FocalLoss("binary", alpha=0.25)
    pixels = torch.randn(8, 3, 256, 256, device=device).contiguous(memory_format=memory_format)
    masks = (torch.rand(8, 1, 256, 256, device=device) > 0.9).float()
    for _ in range(WARM_UP_STEPS + TIMED_STEPS):
        with torch.autocast(device.type, dtype, enabled=is_tuned and dtype != torch.float32):
            logits = network(pixels)
        optimiser.zero_grad()
        (dice(logits.float(), masks) + focal(logits.float(), masks)).backward()
        optimiser.step()
        record_step()


def _time_steps(variant: str, device: torch.device, dtype: torch.dtype) -> float:
    step_end_times = []

    def record_step() -> None:
        synchronize_device(device)
        step_end_times.append(time.perf_counter())

    if variant == "annotator":
        pixels, mask = generate_photo(0, (512, 512))
        settings = PHOTO_LEARNERS.build_settings("unet", {"steps": WARM_UP_STEPS + TIMED_STEPS})
        assert isinstance(settings, PhotoSettings)
        learner = UnetLearner(settings, 1)
        examples = [Example(Photo(lambda: pixels, (512, 512)), lambda: mask)] * 16
        learner.fit(
            examples, progress=lambda stage, *_: record_step() if stage is Stage.TRAINING else None
        )
    else:
        _run_plain_loop(record_step, device, dtype, variant == "tuned")
    return statistics.median(
        later - earlier for earlier, later in pairwise(step_end_times[WARM_UP_STEPS - 1 :])
    )


def measure_step_seconds(variant: str) -> float:
    """Measure in a new process, so that annotator's torch settings do not affect a plain loop."""
    device = select_device()
    arguments = [variant, str(device.torch_device), str(device.dtype).removeprefix("torch.")]
    return float(
        subprocess.check_output([sys.executable, "-m", "benchmarks.unet_step", *arguments])
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        print(_time_steps(sys.argv[1], torch.device(sys.argv[2]), getattr(torch, sys.argv[3])))
    else:
        seconds = {variant: measure_step_seconds(variant) for variant in VARIANTS}
        print(select_device())
        for variant, description in VARIANTS.items():
            speedup = seconds["float32"] / seconds[variant]
            print(f"{seconds[variant]:.3g} s  {speedup:.2f}×  {description}")
