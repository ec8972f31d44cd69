"""Inference in batches."""

from dataclasses import replace
from functools import cache
from itertools import count

import numpy as np
import pytest
import torch

from learner.core.errors import InvalidValueError
from learner.core.registry import PHOTO_LEARNERS
from learner.core.types import Example, Photo
from learner.metrics.segmentation import compare_masks, summarise_scores
from learner.networks.frozen_vit import FrozenVit
from learner.ops.resize import get_size
from learner.runtime.batcher import Batcher
from learner.runtime.device import Device, select_device
from tests.support import SMALL_SETTINGS, generate_sample

CPU = Device(torch.device("cpu"), torch.float32)
SETTINGS = {
    "quick": SMALL_SETTINGS | {"steps": 50},
    "unetpp": {"size": 64, "batch": 4, "steps": 30, "learning_rate": 3e-3, "network": "unet"},
}


def to_photo(pixels, key=None):
    return Photo(lambda: pixels, get_size(pixels), key)


def create_photos():
    """Three aspect ratios, interleaved; one photo has padding and one has no wound."""
    images = [generate_sample(20 + n, [(128, 96), (96, 128)][n % 2])[0] for n in range(7)]
    images[2] = np.pad(images[2], [(0, 30), (20, 0), (0, 0)])
    images[3] = np.full((100, 100, 3), (224, 172, 140), np.uint8)
    return [to_photo(pixels, f"{index:04}") for index, pixels in enumerate(images)]


def create_learner(name, cache_directory=None, device=CPU, batch_size=None, **changes):
    settings = PHOTO_LEARNERS.build_settings(name, SETTINGS[name] | changes)
    return PHOTO_LEARNERS.create_learner(
        name, settings, 1, cache_directory, device=device, batch_size=batch_size
    )


@cache
def train_weights(name):
    learner = create_learner(name)
    samples = map(generate_sample, range(8))
    learner.fit([Example(to_photo(pixels), mask.copy) for pixels, mask in samples])
    return learner.save()


def load_learner(name, **options):
    learner = create_learner(name, **options)
    learner.load(train_weights(name))
    return learner


def compute_agreement(predictions, expected_predictions):
    pairs = zip(predictions, expected_predictions, strict=True)
    comparisons = [compare_masks(actual.mask, expected.mask, 1) for actual, expected in pairs]
    return summarise_scores(comparisons, range(len(comparisons))).dice


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("mirrors", [1, 2])
def test_cpu_prediction_is_independent_of_batch(name, mirrors):
    photos = create_photos()
    expected = list(load_learner(name, mirrors=mirrors).predict(photos))
    assert sum(prediction.mask.any() for prediction in expected) >= 5
    learner = load_learner(name, mirrors=mirrors, batch_size=4)
    for step in (1, -1):
        for actual, single in zip(learner.predict(photos[::step]), expected[::step], strict=True):
            assert np.array_equal(actual.probabilities, single.probabilities)
            assert np.array_equal(actual.mask, single.mask)


@pytest.mark.parametrize("name", SETTINGS)
def test_batched_kernels_match_single_photos(name, monkeypatch):
    """The path that a GPU takes."""
    photos = create_photos()
    expected = list(load_learner(name).predict(photos))
    monkeypatch.setattr(Batcher, "for_device", lambda device, _: Batcher(device, 7, 4))
    learner = load_learner(name)
    batch_sizes = []
    learner.module.register_forward_hook(lambda _, __, output: batch_sizes.append(len(output)))
    assert compute_agreement(learner.predict(photos), expected) >= 0.99
    assert max(batch_sizes) == 4


@pytest.mark.skipif(select_device().is_cpu, reason="there is no GPU")
@pytest.mark.parametrize("name", SETTINGS)
def test_gpu_batches_match_cpu(name):
    photos = create_photos() * 5
    predictions = load_learner(name, device=select_device()).predict(photos)
    assert compute_agreement(predictions, load_learner(name).predict(photos)) >= 0.98


def test_partly_cached_batch_encodes_only_missing_photos(tmp_path, monkeypatch):
    photos = create_photos()
    expected = list(load_learner("quick", looks=0).predict(photos))
    learner = load_learner("quick", cache_directory=tmp_path, batch_size=4, looks=0)
    assert len(list(learner.precompute(photos[::2]))) == 4
    encode, encoded_counts = FrozenVit.__call__, []

    def count_images(encoder, pixels, *arguments):
        encoded_counts.append(len(pixels))
        return encode(encoder, pixels, *arguments)

    monkeypatch.setattr(FrozenVit, "__call__", count_images)
    for actual, uncached in zip(learner.predict(photos), expected, strict=True):
        assert np.array_equal(actual.probabilities, uncached.probabilities)
    assert sum(encoded_counts) == 3


@pytest.mark.parametrize("batch_size", [1, 3])
def test_predict_streams_endless_input_in_order(batch_size):
    photo = create_photos()[0]
    widths = count(100)
    learner = load_learner("quick", batch_size=batch_size, looks=0)
    predictions = learner.predict(replace(photo, size=(width, 50)) for width in widths)
    assert [next(predictions).mask.shape[1] for _ in range(4)] == [100, 101, 102, 103]
    predictions.close()
    assert next(widths) <= 104 + (2 * torch.get_num_threads() + 1) * batch_size


def test_learner_refuses_batch_size_below_one():
    with pytest.raises(InvalidValueError) as raised:
        create_learner("quick", batch_size=0)
    assert raised.value.parameter == "batch_size"
