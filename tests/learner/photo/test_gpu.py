"""What only a CUDA GPU can show."""

import numpy as np
import pytest
import torch

from learner.core.registry import CUBE_LEARNERS, PHOTO_LEARNERS
from learner.core.types import Stage, ignore_progress
from learner.networks.frozen_vit import FrozenVit
from learner.runtime.device import CPU, Device, GpuMemoryError, select_device
from tests.learner.photo.test_contract import create_examples, create_learner, photo, score_learner

pytestmark = pytest.mark.skipif(
    select_device().torch_device.type != "cuda", reason="there is no GPU"
)


def test_frozen_vit_on_gpu_matches_cpu_across_threads():
    name = PHOTO_LEARNERS.build_settings("quick").frozen_encoder
    device = select_device()
    images = [
        photo(n).pixels()[None, : 14 * (2 + n % 3), : 14 * (3 + n % 2)].copy() for n in range(48)
    ]
    reference = FrozenVit(name, Device(torch.device("cpu"), torch.float32))
    results = list(device.map(FrozenVit(name, device), images))
    for actual, expected in zip(results, map(reference, images), strict=True):
        assert (actual.cpu() - expected).norm() / expected.norm() < 0.05


@pytest.mark.parametrize("case", ["quick", "unetpp", "sbcu, trainable", "finetune"])
def test_learner_converges_in_float16(case):
    learner = create_learner(
        case, device=Device(select_device().torch_device, torch.float16), steps=150
    )
    learner.fit(create_examples(range(16)), [photo(16)])
    assert score_learner(learner, range(20, 28)).dice > 0.7


def test_gpu_is_usable_after_out_of_memory_error():
    total = torch.cuda.get_device_properties().total_memory
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 5e8) / total)
    try:
        with pytest.raises(GpuMemoryError):
            create_learner("unetpp", device=select_device(), size=512, batch=32).fit(
                create_examples([1])
            )
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    learner = create_learner("unetpp", device=select_device(), steps=2)
    learner.fit(create_examples([1]))
    assert len(learner.losses) == 2


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("case", ["quick", "finetune", "sbcu", "mean-teacher", "unetpp"])
def test_training_step_does_not_synchronise(case, dtype):
    def forbid_synchronisation(stage, done, total):
        torch.cuda.set_sync_debug_mode(
            "error" if stage == Stage.TRAINING and done < total else "default"
        )

    learner = create_learner(case, device=Device(select_device().torch_device, dtype), steps=4)
    try:
        learner.fit(create_examples([1]), [photo(16)], progress=forbid_synchronisation)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("name", ["quick", "mbnet", "transformer"])
def test_spectral_network_learns_on_gpu_and_matches_cpu(name):
    targets = np.arange(400) % 2
    spectra = np.float32(np.random.default_rng(0).normal(targets[:, None], 1, (400, 30)))
    settings = CUBE_LEARNERS.build_settings(name, {"steps": 60})
    on_gpu, on_cpu = (
        CUBE_LEARNERS.create_learner(name, settings, 2, device=device) for device in (None, CPU)
    )
    on_gpu.fit_classifier(spectra, targets, 0, ignore_progress)
    actual = on_gpu.classify_spectra(spectra)
    on_cpu.network = on_gpu.network.cpu()
    assert (actual.argmax(1) == targets).mean() > 0.9
    assert np.allclose(actual, on_cpu.classify_spectra(spectra), atol=1e-3)
