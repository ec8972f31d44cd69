"""Transfers and synchronisations of a training step and of an inference batch."""

from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch

from learner.core.registry import CUBE_LEARNERS
from learner.core.types import Stage
from tests.learner.photo.test_contract import create_examples, create_learner, photo
from tests.learner.transfer_counter import META, count_transfers


def count_second_step(train):
    """Return the counts of the second step of `train(progress=...)`. The first loads the data."""
    snapshots = []
    with count_transfers() as counts:
        train(progress=lambda stage, *_: stage == Stage.TRAINING and snapshots.append(+counts))
    assert snapshots[0]["uploads"] > 0
    return snapshots[1] - snapshots[0]


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        (lambda tensor: tensor + torch.ones(2).to("meta"), "uploads"),
        (lambda tensor: tensor + torch.tensor([1, 2], device="meta"), "uploads"),
        (lambda tensor: tensor[torch.tensor([0])], "uploads"),
        (lambda tensor: tensor.sum().item(), "synchronisations"),
        (lambda tensor: bool(tensor.any()), "synchronisations"),
        (lambda tensor: tensor.cpu(), "synchronisations"),
    ],
)
def test_count_transfers_detects_operation(operation, expected):
    with count_transfers() as counts:
        operation(torch.ones(2, device="meta"))
    assert +counts == {expected: 1}


@pytest.mark.parametrize("case", ["quick", "sbcu", "mean-teacher", "sbcu, trainable", "finetune"])
def test_photo_training_step_has_no_transfer(case, monkeypatch):
    # The encoder's threads are outside the counter.
    monkeypatch.setattr(torch.Tensor, "cpu", lambda _: pytest.fail("features left the device"))
    learner = create_learner(case, 3, device=META, steps=2, soft_labels=True)
    assert count_second_step(partial(learner.fit, create_examples([1], 3), [photo(16)])) == {}


@pytest.mark.parametrize(("name", "epochs"), [("quick", None), ("mbnet", 2)])
def test_spectral_training_step_has_no_transfer(name, epochs):
    settings = CUBE_LEARNERS.build_settings(name, {"steps": 2, "epochs": epochs})
    learner = CUBE_LEARNERS.create_learner(name, settings, 2, device=META)
    spectra = np.zeros((9, 4), np.float32)
    assert count_second_step(partial(learner.fit_classifier, spectra, np.arange(9) % 2, 0)) == {}
    with count_transfers() as counts:
        assert learner.classify_spectra(spectra).shape == (9, 2)
    assert +counts == {"uploads": 1, "synchronisations": 1}


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        # The encoder's input and the decoder's, then the probabilities: for photos and close-ups.
        ("quick", Counter(uploads=4, synchronisations=2)),
        ("finetune", Counter(uploads=2, synchronisations=2)),
        ("unetpp", Counter(uploads=1, synchronisations=1)),
    ],
)
def test_inference_transfers_do_not_grow_with_batch(case, expected):
    learner = create_learner(case, device=META)
    learner.module = learner.build_module(pretrained=False).to("meta").eval()

    def count_batch(photo_count):
        with count_transfers() as counts, torch.no_grad():
            learner.inferer._predict_batch(learner._run_network, [photo(1)] * photo_count)
        return +counts

    count_batch(1)  # uploads the constants
    assert count_batch(4) == expected
