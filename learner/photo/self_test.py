"""Run kernels and a short training on a device, and compare them with the CPU in float32."""

import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from learner.core.errors import UserError
from learner.core.settings import DEFAULT_VIT, QuickSettings
from learner.core.types import Pixels, Progress, SelfTestResult, ignore_progress
from learner.networks.encoders import PIXELS_PER_PATCH, CachedFeatureEncoder
from learner.networks.frozen_vit import PATCH_SIZE, FrozenVit
from learner.networks.int8_vit import supports_int8
from learner.ops.resize import resize
from learner.photo.quick import Quick
from learner.runtime.batch import Batch
from learner.runtime.device import CPU, Device
from learner.training.loop import train_module

TRAINING_STEPS = 24
_KERNEL_TOLERANCE = 0.03  # several times the rounding error of bfloat16
_MODEL_TOLERANCE = 0.2  # int8, and the steps of a training, accumulate more

# From a device, and whether it gives the reference, to a function that computes on it.
type _Check = Callable[[Device, bool], Callable[[], Tensor]]


def _create_inputs(device: Device, *shapes: tuple[int, ...]) -> list[Tensor]:
    rng = np.random.default_rng(0)
    return [device.upload(rng.standard_normal(shape, np.float32)) for shape in shapes]


def _define_kernel_check(kernel: Callable[..., Tensor], *shapes: tuple[int, ...]) -> _Check:
    def prepare(device: Device, _is_reference: bool) -> Callable[[], Tensor]:
        inputs = [tensor.requires_grad_() for tensor in _create_inputs(device, *shapes)]

        def run_both_passes() -> Tensor:
            with device.autocast():
                outputs = kernel(*inputs)
            return torch.autograd.grad(outputs.float().square().sum() / 1000, inputs)[0]

        return run_both_passes

    return prepare


def _prepare_encoder(photo: Pixels, device: Device, is_reference: bool) -> Callable[[], Tensor]:
    encoder = FrozenVit(DEFAULT_VIT, device, int8=supports_int8(device) and not is_reference)
    return partial(encoder, resize(photo, (16 * PATCH_SIZE, 12 * PATCH_SIZE))[None])


def _prepare_training(device: Device, _is_reference: bool) -> Callable[[], Tensor]:
    features, pixels = _create_inputs(device, (4, 32, 4, 4), (4, 3, 32, 32))
    foreground = functional.interpolate(features[:, :1], scale_factor=PIXELS_PER_PATCH) > 0
    batch = Batch(pixels, features, torch.cat([~foreground, foreground], 1).float())

    def train_decoder() -> Tensor:
        settings = QuickSettings.model_validate({})
        torch.manual_seed(0)
        module = Quick(CachedFeatureEncoder(features.shape[1], dropout=0), 1, settings)
        module.to(device.torch_device).to(memory_format=torch.channels_last)
        batches = repeat((batch, None))
        return torch.tensor(
            train_module(module, batches, TRAINING_STEPS, settings, device, ignore_progress)
        )

    return train_decoder


def _time_second_call(function: Callable[[], Tensor]) -> tuple[Tensor, float]:
    """Return the result and the milliseconds. The first call loads the kernels."""
    function().cpu()
    start_time = time.perf_counter()
    result = function().float().cpu()
    return result, 1000 * (time.perf_counter() - start_time)


def _run_check(name: str, prepare: _Check, tolerance: float, device: Device) -> SelfTestResult:
    expected, cpu_milliseconds = _time_second_call(prepare(CPU, True))
    try:
        actual, milliseconds = _time_second_call(prepare(device, False))
    except (RuntimeError, UserError) as error:
        return SelfTestResult(name, str(error).strip().partition("\n")[0], cpu_milliseconds)
    deviation = ((actual - expected).norm() / expected.norm()).item()
    if not math.isfinite(deviation):
        return SelfTestResult(name, "its result is not finite", cpu_milliseconds, milliseconds)
    failure = None
    if deviation > tolerance:
        failure = f"its relative error is {deviation:.2g}, and the tolerance is {tolerance}"
    return SelfTestResult(name, failure, cpu_milliseconds, milliseconds, deviation)


def run_self_test(
    device: Device, photo: Pixels | None, progress: Progress = ignore_progress
) -> Iterator[SelfTestResult]:
    """Yield the result of each check. With a `photo`, the pretrained encoder is checked too."""
    kernel_checks = {
        "matrix product": _define_kernel_check(torch.matmul, (1024, 384), (384, 1536)),
        "convolution": _define_kernel_check(functional.conv2d, (8, 32, 48, 48), (32, 32, 3, 3)),
        "attention": _define_kernel_check(
            functional.scaled_dot_product_attention, *[(2, 6, 256, 64)] * 3
        ),
    }
    checks = [(name, check, _KERNEL_TOLERANCE) for name, check in kernel_checks.items()]
    if photo is not None:
        checks.append(("encoder", partial(_prepare_encoder, photo), _MODEL_TOLERANCE))
    checks.append((f"{TRAINING_STEPS} training steps", _prepare_training, _MODEL_TOLERANCE))
    for done, check in enumerate(checks, 1):
        yield _run_check(*check, device)
        progress("Testing the device", done, len(checks))
