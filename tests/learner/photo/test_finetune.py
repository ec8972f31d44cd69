import pytest
import safetensors.torch
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from learner.core.registry import PHOTO_LEARNERS
from learner.core.settings import DEFAULT_VIT
from learner.networks.frozen_vit import FrozenVit
from learner.runtime.batch import normalise_pixels
from learner.runtime.device import CPU
from learner.runtime.pretrained_weights import get_weights_file
from tests.learner.photo.test_contract import VIT, create_examples, create_learner, photo
from tests.learner.transfer_counter import META


@pytest.fixture(scope="module")
def training():
    """Return a learner after two steps, the optimiser's rates, and one weight after each step."""
    learner, rates, history = create_learner("finetune", trained_blocks=2, steps=2), set(), []

    def record_step(optimiser, *_):
        rates.update(group["lr"] for group in optimiser.param_groups)
        history.append(learner.module.decoder.guess.bias.detach().clone())

    with register_optimizer_step_post_hook(record_step):
        learner.fit(create_examples([1]))
    return learner, rates, history


def test_fit_trains_only_last_blocks_at_decaying_rates(training):
    learner, rates, _ = training
    pretrained = safetensors.torch.load_file(get_weights_file(DEFAULT_VIT))
    weights = learner.module.pyramid.vit.state_dict()
    changed = {name for name, weight in weights.items() if not weight.equal(pretrained[name])}
    assert {tuple(name.split(".")[:2]) for name in changed} == {("blocks", "10"), ("blocks", "11")}
    assert sorted(rates) == pytest.approx([0.85e-4, 1e-4, 5e-3])


def test_fit_stores_average_of_weights(training):
    learner, _, (first, second) = training
    stored = safetensors.torch.load(learner.save())["decoder.guess.bias"]
    assert not torch.allclose(stored, second, atol=2e-4)
    assert torch.allclose(stored, second.lerp(first, 3 / 12), atol=3e-4)


def test_trainable_vit_starts_with_frozen_encoders_features(training):
    pixels = photo(1).pixels()[None, :42, :56].copy()
    images = normalise_pixels(torch.from_numpy(pixels).permute(0, 3, 1, 2))
    actual = training[0].module.pyramid.compute_features(images).permute(0, 2, 3, 1)
    expected = FrozenVit(DEFAULT_VIT, CPU)(pixels)
    untrained_channels = slice(2 * 384)  # of blocks 5 and 8
    assert torch.allclose(
        actual[..., untrained_channels], expected[..., untrained_channels], atol=1e-3
    )


def test_hardware_fills_only_unset_settings():
    settings = PHOTO_LEARNERS.build_settings("finetune", {"batch": 3})
    on_cpu, on_gpu = (
        PHOTO_LEARNERS.create_learner("finetune", settings, 1, device=device).settings
        for device in (CPU, META)
    )
    assert on_cpu.trained_blocks < on_gpu.trained_blocks == 12
    assert on_cpu.batch == on_gpu.batch == 3


@pytest.mark.parametrize("name", ["sbcu", "mean-teacher"])
def test_semi_supervised_default_is_cached_features_on_gpu(name):
    learner = PHOTO_LEARNERS.create_learner(
        name, PHOTO_LEARNERS.build_settings(name), 1, device=META
    )
    assert learner.extractor is not None
    assert learner.settings == PHOTO_LEARNERS.build_settings(name)


def test_sbcu_trains_vit_on_unlabelled_photos():
    def train_last_block(pool_seed):
        changes = VIT | {"trainable_encoder": True, "encoder": DEFAULT_VIT, "steps": 1}
        learner = create_learner("sbcu", **changes)
        learner.fit(create_examples([1]), [photo(pool_seed)])
        assert next(learner.predict([photo(2)])).mask.shape == photo(2).size[::-1]
        return learner.module.network.pyramids[0].vit.blocks[-1].mlp.fc2.weight

    assert not train_last_block(16).equal(train_last_block(17))
