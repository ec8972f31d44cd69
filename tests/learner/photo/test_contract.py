"""What every learner must do."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest
import torch

from learner.core.pause import set_pause_hook
from learner.core.registry import MAX_DRAFT_LABELS, PHOTO_LEARNERS, get_draft_settings
from learner.core.types import Example, Photo, Stage, ignore_progress
from learner.metrics.segmentation import compare_masks, summarise_scores
from learner.networks.frozen_vit import FrozenVit
from learner.photo.quick import QuickLearner
from learner.runtime.device import Device, GpuMemoryError, select_device, translate_oom_error
from tests.support import SAMPLE_SIZE, SMALL_SETTINGS, generate_sample

PIXELS = {"encoder": "resnet18.a1_in1k", "size": 64, "batch": 4, "steps": 60, "learning_rate": 3e-3}
VIT = {"patches": 48, "close_up": 4, "crop": 4, "batch": 4, "steps": 30, "trained_blocks": 1}
CASES = {name: (name, PIXELS if "unet" in name else SMALL_SETTINGS) for name in PHOTO_LEARNERS} | {
    "sbcu, trainable": ("sbcu", PIXELS | {"trainable_encoder": True, "size": 128}),
    "finetune": ("finetune", VIT),
}
CPU = Device(
    torch.device("cpu"), select_device().dtype if select_device().is_cpu else torch.float32
)
DEVICES = [
    "cpu",
    pytest.param("gpu", marks=pytest.mark.skipif(select_device().is_cpu, reason="there is no GPU")),
]


def photo(seed, size=SAMPLE_SIZE):
    return Photo(lambda: generate_sample(seed)[0], size, f"{seed:04}")


def create_examples(seeds, class_count=1):
    return [
        Example(photo(s), lambda s=s: generate_sample(s, SAMPLE_SIZE, class_count)[1])
        for s in seeds
    ]


def create_learner(case, class_count=1, cache=None, device=CPU, **changes):
    name, settings = CASES[case]
    settings = PHOTO_LEARNERS.build_settings(name, settings | changes)
    return PHOTO_LEARNERS.create_learner(name, settings, class_count, cache, device=device)


def score_learner(learner, seeds, class_count=1):
    test_examples = create_examples(seeds, class_count)
    predictions = learner.predict(example.photo for example in test_examples)
    return summarise_scores(
        [
            compare_masks(p.mask, e.mask(), class_count)
            for p, e in zip(predictions, test_examples, strict=True)
        ],
        seeds,
    )


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", CASES)
def test_learner_converges_and_reloads(case, device, cache):
    device = CPU if device == "cpu" else select_device()
    learner = create_learner(case, cache=cache, device=device)
    learner.fit(create_examples(range(16)), [photo(seed) for seed in range(16, 20)])
    assert score_learner(learner, range(20, 28)).dice > 0.55

    loaded = create_learner(case, device=device)
    loaded.load(learner.save())
    large = photo(20, (515, 387))
    (actual,) = learner.predict([large])
    (expected,) = loaded.predict([large])
    assert (actual.mask.shape, actual.mask.dtype) == ((387, 515), np.uint8)
    assert np.array_equal(actual.mask, expected.mask)
    assert np.allclose(actual.probabilities.sum(0), 1, atol=0.02)


@pytest.mark.parametrize("case", CASES)
def test_fit_weights_depend_only_on_seed_and_soft_labels(case, cache):
    def weights(seed, soft_labels=True, cache=cache):
        learner = create_learner(case, 3, cache, steps=2, soft_labels=soft_labels)
        learner.fit(create_examples([1, 2], 3), [photo(16)], seed)
        return learner.save()

    first = weights(0)
    assert first == weights(0, cache=None)
    assert first not in (weights(1), weights(0, soft_labels=False))


@pytest.mark.parametrize("case", CASES)
def test_learner_allocates_every_tensor_on_device(case, monkeypatch):
    """The meta device holds no data but, like a GPU, refuses to mix with CPU tensors."""
    meta = Device(torch.device("meta"), torch.float32)
    monkeypatch.setattr(torch.Tensor, "cpu", lambda self: torch.zeros(self.shape, dtype=self.dtype))
    learner = create_learner(case, 3, device=meta, steps=1, soft_labels=True)
    learner.fit(create_examples([1], 3), [photo(16)])
    assert {weight.device.type for weight in learner.module.parameters()} == {"meta"}
    assert next(learner.predict([photo(2)])).mask.shape == SAMPLE_SIZE[::-1]


def test_predict_is_flip_equivariant_with_four_mirrors(cache):
    learner = create_learner("quick", cache=cache, mirrors=4)
    learner.fit(create_examples(range(8)))
    pixels = generate_sample(20)[0]
    plain, mirrored = learner.predict(
        Photo(lambda p=p: p.copy(), SAMPLE_SIZE) for p in (pixels, pixels[:, ::-1])
    )
    assert compare_masks(plain.mask, generate_sample(20)[1], 1).dice > 0.6
    assert np.array_equal(plain.mask, mirrored.mask[:, ::-1])


def test_fit_learns_rare_class(cache):
    """Only two of sixteen photos show the second class."""

    def example(seed, marked):
        pixels, mask = (part.copy() for part in generate_sample(seed))
        if marked:
            pixels[8:20, 8 + seed : 20 + seed], mask[8:20, 8 + seed : 20 + seed] = (20, 230, 40), 2
        return Example(Photo(lambda: pixels, SAMPLE_SIZE), lambda: mask)

    learner = create_learner("quick", 2, steps=150)
    learner.fit([example(seed, seed < 2) for seed in range(16)])
    unseen = example(30, True)
    counts = compare_masks(next(learner.predict([unseen.photo])).mask, unseen.mask(), 2).counts
    assert counts[1, 0] > counts[1, 1:].sum()


@pytest.mark.parametrize("case", ["sbcu", "mean-teacher"])
def test_unlabelled_photos_change_weights(case, cache):
    def weights(pool, **changes):
        learner = create_learner(case, cache=cache, steps=2, close_ups=0, **changes)
        learner.fit(create_examples([1]), [photo(pool)])
        return learner.save()

    assert weights(16) != weights(17)
    plain = {"contrastive": False} if case == "sbcu" else {}
    assert weights(16, unlabelled_weight=0, **plain) == weights(17, unlabelled_weight=0, **plain)
    assert weights(16, unlabelled=False) == weights(17, unlabelled=False)


def test_each_sbcu_ablation_changes_weights(cache):
    parts = ["concat_decoder", "edge_decoder", "contrastive", "uncertainty", "ramp_up"]
    results = set()
    for changes in [{}, {"sharpening": 1}, *({part: False} for part in parts)]:
        learner = create_learner("sbcu", cache=cache, steps=2, close_ups=0, **changes)
        learner.fit(create_examples([1]), [photo(16)])
        results.add(learner.module.network.heads[0].weight.detach().numpy().tobytes())
    assert len(results) == 7


def test_feature_cache_is_reused_and_under_half_megabyte(tmp_path, monkeypatch):
    settings = PHOTO_LEARNERS.build_settings("quick", {"steps": 1, "close_ups": 0})
    QuickLearner(settings, 1, tmp_path).fit(create_examples([1]))
    (stored,) = tmp_path.rglob("*.npz")
    assert 300_000 < stored.stat().st_size < 500_000
    with monkeypatch.context() as patch:
        patch.setattr(FrozenVit, "__call__", lambda *_: pytest.fail("encoded again"))
        QuickLearner(settings, 1, tmp_path).fit(create_examples([1]))
    whole = stored.stat().st_size
    stored.write_bytes(stored.read_bytes()[:1000])
    QuickLearner(settings, 1, tmp_path).fit(create_examples([1]))
    assert stored.stat().st_size == whole


@pytest.mark.parametrize("shape", [(1, 1), (3, 900), (40, 30)])
def test_learner_handles_degenerate_photos(shape):
    black = np.zeros((*shape, 3), np.uint8)
    example = Example(Photo(lambda: black, shape[::-1]), lambda: np.ones(shape, np.uint8))
    learner = create_learner("quick", steps=2, close_ups=1)
    learner.fit([example])
    assert next(learner.predict([example.photo])).mask.shape == shape


def test_translate_oom_error_raises_gpu_memory_error():
    with pytest.raises(GpuMemoryError), translate_oom_error():
        raise torch.OutOfMemoryError


def test_select_device_uses_float32_without_bfloat16(monkeypatch):
    monkeypatch.setenv("ANNOTATOR_DEVICE", "cpu")
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    assert select_device().dtype == torch.float32


def create_unreadable_photo(seed):
    return Photo(lambda: pytest.fail("decoded"), SAMPLE_SIZE, photo(seed).key)


def test_precompute_fills_cache_that_draft_and_round_share(tmp_path, monkeypatch):
    learner = create_learner("quick", cache=tmp_path, steps=1, close_ups=0)
    assert not learner.is_precomputed(create_unreadable_photo(1))
    assert list(learner.precompute([photo(1), photo(2)])) == [None, None]
    assert list(learner.precompute([create_unreadable_photo(1)])) == [None]
    draft = create_learner("quick", cache=tmp_path, **get_draft_settings(MAX_DRAFT_LABELS))
    assert [draft.is_precomputed(create_unreadable_photo(seed)) for seed in (2, 3)] == [True, False]
    monkeypatch.setattr(FrozenVit, "__call__", lambda *_: pytest.fail("encoded again"))
    learner.fit(create_examples([1]))
    assert len(list(learner.predict([photo(2)]))) == 1


@pytest.mark.parametrize(("case", "has_cache"), [("unetpp", True), ("quick", False)])
def test_precompute_decodes_nothing_without_feature_cache(case, has_cache, tmp_path):
    learner = create_learner(case, cache=tmp_path if has_cache else None)
    assert learner.is_precomputed(create_unreadable_photo(1))
    assert list(learner.precompute(map(create_unreadable_photo, [1, 2]))) == [None, None]


@pytest.fixture
def two_threads():
    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(thread_count)


def test_predict_inside_progress_callback_changes_neither_learner(two_threads):
    draft = create_learner("quick", steps=3, close_ups=2)
    draft.fit(create_examples([1, 2]))
    photos = [photo(3), photo(4)]
    expected = next(draft.predict(photos)).probabilities
    stages = set()
    suspended_iterators = []

    def predict_with_draft(stage, done, total):
        stages.add(stage)
        draft.load(draft.save())
        suspended_iterators.append(draft.predict(photos))
        assert np.array_equal(next(suspended_iterators[-1]).probabilities, expected)
        assert (torch.get_num_threads(), torch.is_grad_enabled()) == (2, True)

    def train_weights(progress):
        learner = create_learner("quick", steps=3, close_ups=2)
        learner.fit(create_examples([5, 6]), progress=progress)
        return learner.save()

    assert train_weights(predict_with_draft) == train_weights(ignore_progress)
    assert stages == {"Encoding labels", Stage.TRAINING}


def test_device_map_limits_only_its_workers_to_one_thread(two_threads):
    thread_counts = CPU.map(lambda _: torch.get_num_threads(), range(8))
    assert next(thread_counts) == 1
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.get_num_threads).result() == torch.get_num_threads() == 2
    assert set(thread_counts) == {1}


@pytest.fixture
def install_pause_hook():
    yield set_pause_hook
    set_pause_hook(None)


@pytest.mark.parametrize("case", ["quick", "unetpp"])
def test_pause_hook_runs_within_both_passes_and_keeps_weights(case, install_pause_hook):
    def train_weights():
        learner = create_learner(case, steps=1)
        learner.fit(create_examples([1]))
        return learner.save()

    expected = train_weights()
    grad_modes = []

    def record_grad_mode():
        if threading.current_thread() is threading.main_thread():
            grad_modes.append(torch.is_grad_enabled())  # False in the backward pass

    install_pause_hook(record_grad_mode)
    assert train_weights() == expected
    assert min(grad_modes.count(True), grad_modes.count(False)) >= 10


def test_pause_hook_error_stops_encoder_between_blocks(install_pause_hook):
    learner = create_learner("quick")
    call_numbers = count()

    def interrupt_encoder():
        if next(call_numbers) == 20:
            raise InterruptedError

    install_pause_hook(interrupt_encoder)
    with pytest.raises(InterruptedError):
        list(learner.predict([photo(1)]))  # which has no weights, so only the encoder can run


def test_quick_predicts_without_importing_slow_libraries():
    code = (
        "import sys, numpy\n"
        "from learner.core.registry import PHOTO_LEARNERS as learners\n"
        "from learner.core.types import Photo\n"
        "model = learners.create_learner('quick', learners.build_settings('quick'), 1)\n"
        "model.module = model.build_module(False)\n"
        "model.load(model.save())\n"
        "list(model.predict([Photo(lambda: numpy.ones((9, 9, 3), 'u1'), (9, 9))]))\n"
        "print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"timm", "torch._dynamo", "transformers", "scipy"}.isdisjoint(modules)
