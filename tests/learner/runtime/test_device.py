"""Choosing a device, on imitations of machines whose GPU torch cannot use."""

import subprocess

import pytest
import torch
from torch.overrides import TorchFunctionMode

from learner.runtime import device
from learner.runtime.device import DeviceError, select_device


class GpuWithoutKernels(TorchFunctionMode):
    """As a card below the build's lowest architecture: it allocates, but launches nothing."""

    def __torch_function__(self, function, _types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if str(kwargs.get("device")).startswith("cuda"):
            if function is not torch.empty:
                raise RuntimeError("CUDA error: no kernel image is available\nCompile with DSA")
            kwargs["device"] = "cpu"
        return function(*args, **kwargs)


@pytest.fixture(autouse=True)
def default_environment(monkeypatch):
    for name in ("ANNOTATOR_DEVICE", "CUDA_VISIBLE_DEVICES", "LOCAL_RANK", "WORLD_SIZE"):
        monkeypatch.delenv(name, raising=False)
    device._log_warning_once.cache_clear()


@pytest.fixture
def old_gpu(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "GeForce GTX 1080")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (6, 1))
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    with GpuWithoutKernels():
        yield


def imitate_driver(monkeypatch, cuda_version, gpu_listing):
    def run_nvidia_smi(arguments, **_):
        if gpu_listing is None:
            raise FileNotFoundError
        return subprocess.CompletedProcess(arguments, 0, gpu_listing)

    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: None)
    monkeypatch.setattr(torch.version, "cuda", cuda_version)
    monkeypatch.setattr(subprocess, "run", run_nvidia_smi)


def test_select_device_falls_back_from_gpu_without_kernels(old_gpu, caplog):
    first, second = select_device(), select_device()
    assert first.is_cpu and second == first
    assert "GeForce GTX 1080" in first.warning
    assert device.INSTALL_LEGACY_CUDA_COMMAND in first.warning
    assert caplog.messages == [first.warning]


@pytest.mark.parametrize(
    ("environment", "device_name"),
    [({"ANNOTATOR_DEVICE": "cuda"}, "cuda"), ({"WORLD_SIZE": "2", "LOCAL_RANK": "1"}, "cuda:1")],
)
def test_select_device_refuses_requested_gpu_without_kernels(
    old_gpu, monkeypatch, environment, device_name
):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(DeviceError) as raised:
        select_device()
    assert raised.value.device_name == device_name


@pytest.mark.parametrize("name", ["gpu", "hpu", "cuda:99"])
def test_select_device_refuses_unknown_device(monkeypatch, name):
    monkeypatch.setenv("ANNOTATOR_DEVICE", name)
    with pytest.raises(DeviceError):
        select_device()


@pytest.mark.parametrize("cuda_version", [None, "13.2"])
def test_select_device_names_gpu_that_torch_does_not_see(monkeypatch, caplog, cuda_version):
    imitate_driver(monkeypatch, cuda_version, b"NVIDIA RTX 4070\r\n")
    chosen = select_device()
    assert chosen.is_cpu and caplog.messages == [chosen.warning]
    assert "NVIDIA RTX 4070" in chosen.warning
    assert (device.INSTALL_CUDA_COMMAND in chosen.warning) == (cuda_version is None)


@pytest.mark.parametrize(("requested", "gpu_listing"), [("", None), ("cpu", b"NVIDIA RTX 4070\n")])
def test_select_device_is_silent_when_cpu_is_intended(monkeypatch, caplog, requested, gpu_listing):
    imitate_driver(monkeypatch, None, gpu_listing)
    monkeypatch.setenv("ANNOTATOR_DEVICE", requested)
    assert select_device().warning is None
    assert caplog.messages == []
