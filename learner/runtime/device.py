"""Select the device and the dtype for training and inference."""

import ctypes
import logging
import os
import platform
import subprocess
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import torch

from learner.core.errors import UserError
from learner.core.parallel import map_on_pool
from learner.runtime.threads import start_single_threaded_workers, throttle_openmp_spinning

# Without --force-reinstall, pip takes the CPU build of the same version to be up to date.
_INSTALL_COMMAND = (
    "pip install --force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/"
)
INSTALL_CUDA_COMMAND = f"{_INSTALL_COMMAND}cu132"
INSTALL_LEGACY_CUDA_COMMAND = f"{_INSTALL_COMMAND}cu126"
# The lowest compute capability of each build, from `torch.cuda.PYTORCH_RELEASES_CODE_CC`.
_MIN_CAPABILITY, _MIN_LEGACY_CAPABILITY = (7, 5), (5, 0)
_CLOSE_PROGRAMS_ADVICE = "Close the other programs that `nvidia-smi` lists on it."


class DeviceError(UserError):
    """A device that was asked for cannot run a kernel."""

    def __init__(self, device_name: str, reason: str) -> None:
        super().__init__(f"{reason} Set ANNOTATOR_DEVICE=cpu to use the CPU.")
        self.device_name = device_name


class GpuMemoryError(UserError):
    def __init__(self) -> None:
        super().__init__(
            "The GPU ran out of memory. Close other programs that use it, lower the batch "
            "(--set batch=4) or a U-Net's image size (--set size=192), or set ANNOTATOR_DEVICE=cpu."
        )


@dataclass(frozen=True)
class Device:
    torch_device: torch.device
    dtype: torch.dtype
    warning: str | None = field(default=None, compare=False)  # why a GPU is not used

    def __str__(self) -> str:
        return f"{self.torch_device.type}, {str(self.dtype).removeprefix('torch.')}"

    @property
    def is_cpu(self) -> bool:
        return self.torch_device.type == "cpu"

    def upload(self, array: np.ndarray) -> torch.Tensor:
        """Copy `array` to the device without waiting for its kernels. A CPU shares the memory."""
        is_cuda = self.torch_device.type == "cuda"  # it stages pageable memory before it returns
        return torch.from_numpy(array).to(self.torch_device, non_blocking=is_cuda)

    def get_random_state(self) -> torch.Tensor:
        """Return the state of the generator from which the device's kernels draw."""
        if self.is_cpu:
            return torch.get_rng_state()
        return torch.get_device_module(self.torch_device).get_rng_state(self.torch_device)

    def set_random_state(self, state: torch.Tensor) -> None:
        if self.is_cpu:
            torch.set_rng_state(state)
        else:
            torch.get_device_module(self.torch_device).set_rng_state(state, self.torch_device)

    def autocast(self) -> torch.autocast:
        is_mixed_precision = self.dtype != torch.float32
        return torch.autocast(
            self.torch_device.type if is_mixed_precision else "cpu",
            self.dtype,
            enabled=is_mixed_precision,
        )

    def map[Item, Result](
        self,
        function: Callable[[Item], Result],
        items: Iterable[Item],
        max_workers: int | None = None,
    ) -> Generator[Result]:
        """Yield `function(item)` for each of `items`, in order, without gradients.

        Each item gets one thread, which is faster than parallelising each small operation. The
        caller's thread count and grad mode are unchanged, even while the iterator is suspended.
        """
        supports_threads = self.torch_device.type in ("cpu", "cuda")  # MPS does not
        worker_count = min(torch.get_num_threads(), max_workers or 16) if supports_threads else 1
        with translate_oom_error(), start_single_threaded_workers(worker_count) as pool:
            yield from map_on_pool(pool, torch.no_grad()(function), items, 2 * worker_count)


CPU = Device(torch.device("cpu"), torch.float32)


def select_device() -> Device:
    """Return a GPU that can run a kernel, else the CPU. `ANNOTATOR_DEVICE` overrides this."""
    throttle_openmp_spinning()
    requested = os.environ.get("ANNOTATOR_DEVICE")
    with warnings.catch_warnings(action="ignore"):  # torch's own, of an old driver or GPU
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        name = requested or str(accelerator or "cpu")
        if name.partition(":")[0] == "cuda" and "LOCAL_RANK" in os.environ:
            name = f"cuda:{os.environ['LOCAL_RANK']}"  # one GPU for each process
        failure = _test_device(name)
    # The processes of a distributed run cannot each choose another kind of device.
    if failure and (requested or int(os.environ.get("WORLD_SIZE", 1)) > 1):
        raise DeviceError(name, failure)
    warning = None
    if failure:
        name, warning = "cpu", f"{failure} The CPU is used instead."
    elif not requested and accelerator is None:
        warning = _explain_unused_gpu()
    if warning:
        _log_warning_once(warning)

    torch_device = torch.device(name)
    if torch_device.type == "cuda":
        # cuDNN builds an attention plan for every new shape, and each aspect ratio has its own.
        torch.backends.cuda.enable_cudnn_sdp(False)
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return Device(torch_device, torch.bfloat16 if has_bfloat16 else torch.float16)
    keep_freed_memory()
    has_bfloat16 = torch_device.type == "cpu" and _cpu_has_bfloat16()
    return Device(torch_device, torch.bfloat16 if has_bfloat16 else torch.float32, warning)


def _test_device(name: str) -> str | None:
    """Return why the device `name` is unusable, or None if it is usable."""
    try:
        _run_kernels(torch.device(name))
    except (RuntimeError, AssertionError, ImportError) as error:
        remedy = ""
        with suppress(RuntimeError, AssertionError, ValueError):  # a ValueError: it is not CUDA
            gpu_name, remedy = torch.cuda.get_device_name(name), _suggest_remedy(name, error)
            name += f" ({gpu_name})"
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        failure = f"The device {name} cannot be used by torch {torch.__version__}: {cause}."
        return f"{failure} {remedy}".strip()
    return None


def _suggest_remedy(name: str, error: Exception) -> str:
    """Return what makes the CUDA device `name` usable, after its kernel raised `error`."""
    if isinstance(error, torch.OutOfMemoryError):
        return _CLOSE_PROGRAMS_ADVICE
    capability = torch.cuda.get_device_capability(name)
    if capability < _MIN_LEGACY_CAPABILITY:
        return "No current build of torch supports it."
    if capability < _MIN_CAPABILITY:
        return f"To use it, run `{INSTALL_LEGACY_CUDA_COMMAND}`."
    return f"{_CLOSE_PROGRAMS_ADVICE} If there is none, run `{INSTALL_CUDA_COMMAND}`."


def describe_hardware(device: Device) -> str:
    """Return the model and memory of a CUDA GPU, or the thread count of the CPU."""
    if device.torch_device.type == "cuda":
        properties = torch.cuda.get_device_properties(device.torch_device)
        return f"{properties.name}, {properties.total_memory / (1 << 30):.0f} GB"
    if device.is_cpu:
        return f"{platform.machine()} CPU, thread count {torch.get_num_threads()}"
    return str(device.torch_device)


def _run_kernels(device: torch.device) -> None:
    """Allocation alone succeeds on a GPU for which torch has no kernels; `item` waits for them."""
    if device.type != "cpu":
        ones = torch.ones(1, 1, 4, 4, device=device)
        torch.nn.functional.conv2d(ones @ ones, ones).sum().item()


def _explain_unused_gpu() -> str | None:
    """Return advice if the driver lists an NVIDIA GPU that torch does not see."""
    if "CUDA_VISIBLE_DEVICES" in os.environ and torch.version.cuda:
        return None  # hidden on purpose
    try:
        listing = subprocess.run(
            ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            timeout=10,
        )
    except OSError, subprocess.SubprocessError:
        return None
    gpu_name = listing.stdout.decode(errors="replace").partition("\n")[0].strip()
    if not gpu_name:
        return None
    if torch.version.cuda:
        return (
            f"The GPU {gpu_name} is not used, because torch cannot initialise it. Install an "
            f"NVIDIA driver that supports CUDA {torch.version.cuda}."
        )
    return (
        f"The GPU {gpu_name} is not used, because torch {torch.__version__} was built without "
        f"CUDA. To use it, run: {INSTALL_CUDA_COMMAND}"
    )


@cache
def _log_warning_once(message: str) -> None:
    logging.getLogger(__name__).warning(message)


def _cpu_has_bfloat16() -> bool:
    # Without the instructions oneDNN emulates bfloat16, more slowly than float32.
    max_isa = os.environ.get("ONEDNN_MAX_CPU_ISA", "DEFAULT").upper()
    allowed = any(name in max_isa for name in ("DEFAULT", "ALL", "BF16", "FP16", "AMX", "AVX10"))
    return (
        allowed and torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
    )


@cache
def keep_freed_memory() -> None:
    """Stop glibc from returning freed tensors' pages, which the next step would fault in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 1 << 30)


@contextmanager
def translate_oom_error() -> Iterator[None]:
    """Convert torch's out-of-memory error into a `GpuMemoryError`."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise GpuMemoryError from error
