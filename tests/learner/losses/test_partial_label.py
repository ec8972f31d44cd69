import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from learner.core.settings import PhotoSettings
from learner.core.types import Example, Photo
from learner.data.loader import build_target_planes
from learner.losses.cross_entropy import cross_entropy
from learner.ops.partial_labels import get_sampling_planes
from learner.photo.sbcu import ce_dice_loss
from learner.photo.unet import dice_focal_loss
from learner.runtime.batch import Batch
from learner.training.module import supervised_loss

SPLIT = ((0,), (1, 2))  # class 1 was split into classes 1 and 2, of three
MASK = np.uint8([[0, 1]]).repeat(8, 0).repeat(4, 1)


def build_planes(class_sets, soft_labels=False):
    example = Example(Photo(lambda: np.zeros((8, 8, 3), np.uint8), (8, 8)), MASK.copy, class_sets)
    settings = PhotoSettings(soft_labels=soft_labels, superpixels=10)
    return build_target_planes(example, (8, 8), 3, settings, None)


def compute_loss(loss, logits, planes, has_partial_targets=True):
    targets = torch.from_numpy(planes)[None] / 255
    batch = Batch(logits, targets=targets, has_partial_targets=has_partial_targets)
    return supervised_loss(logits, batch, loss, PhotoSettings())


@pytest.fixture
def logits():
    return torch.randn(1, 4, 8, 8, generator=torch.Generator().manual_seed(0)).requires_grad_()


def test_cross_entropy_of_split_label_is_that_of_the_union(logits):
    probabilities = logits.softmax(1)[0]
    expected = -torch.cat([probabilities[0, :, :4], probabilities[1:3, :, 4:].sum(0)]).log().mean()

    torch.testing.assert_close(compute_loss(cross_entropy, logits, build_planes(SPLIT)), expected)


@pytest.mark.parametrize("loss", [ce_dice_loss, dice_focal_loss])
def test_gradient_of_split_label_keeps_the_ratio_of_its_candidates(logits, loss):
    compute_loss(loss, logits, build_planes(SPLIT, soft_labels=True)).backward()

    relative_gradient = (logits.grad / logits.softmax(1))[0, :, :, -1]
    torch.testing.assert_close(relative_gradient[1], relative_gradient[2])
    assert (relative_gradient[1] < 0).all()


def test_complete_label_has_the_same_loss_beside_partial_labels(logits):
    planes = build_planes(None)

    expected = compute_loss(ce_dice_loss, logits, planes, has_partial_targets=False)
    assert compute_loss(ce_dice_loss, logits, planes) == expected


def test_sampling_planes_exclude_uncertain_background():
    planes = get_sampling_planes(build_planes(((0, 3), (1, 2))))

    assert not planes[:3].any()
    assert_array_equal(planes[3], 255 * MASK)
