"""The papers' equations, against values computed with scalar arithmetic."""

from math import exp, log, sqrt

import pytest
import torch
from pytest import approx
from torch.nn import functional

from learner.core.registry import PHOTO_LEARNERS
from learner.losses.consistency import (
    compute_ramp_up,
    compute_uncertainties,
    consistency_loss,
    sharpen_probabilities,
)
from learner.losses.contrastive import contrastive_loss
from learner.losses.cross_entropy import cross_entropy
from learner.losses.dice import dice_loss
from learner.losses.focal import focal_loss
from learner.networks.attention_unet import AttentionGate
from learner.networks.encoders import CachedFeatureEncoder
from learner.networks.sbcu.edge_decoder import EdgeEnhancement, compute_edge_strength
from learner.networks.sbcu.network import SbcuNet
from learner.networks.sbcu.projection import ProjectionHead
from learner.photo.mean_teacher import MeanTeacher
from learner.photo.sbcu import Sbcu, ce_dice_loss, sample_disagreements
from learner.runtime.batch import Batch
from learner.training.module import supervised_loss


def build_row_map(*foreground):
    """Return two-class probabilities of shape (1, 2, 1, width)."""
    return torch.tensor([[1 - p for p in foreground], foreground]).view(1, 2, 1, -1).float()


def compute_kl_divergence(p, q):
    return p * log(p / q) + (1 - p) * log((1 - p) / (1 - q))


LOGITS = build_row_map(0.8, 0.4).log()
TARGET = build_row_map(1, 0)
EXPECTED_CROSS_ENTROPY = -(log(0.8) + log(0.6)) / 2
EXPECTED_DICE_LOSS = 1 - (2 * 0.8 + 1) / (1.2 + 1 + 1)


def test_supervised_losses_match_equations():
    assert cross_entropy(LOGITS, TARGET).item() == approx(EXPECTED_CROSS_ENTROPY)
    assert dice_loss(LOGITS.exp(), TARGET).item() == approx(EXPECTED_DICE_LOSS)
    assert ce_dice_loss(LOGITS, TARGET).item() == approx(
        0.6 * EXPECTED_CROSS_ENTROPY + 0.4 * EXPECTED_DICE_LOSS
    )
    focal = -0.25 * (0.2**2 * log(0.8) + 0.4**2 * log(0.6)) / 2
    assert focal_loss(LOGITS, TARGET).item() == approx(focal, rel=1e-5)


def test_supervised_loss_weights_hard_and_soft_terms():
    batch = Batch(torch.zeros(1), targets=torch.cat([TARGET, build_row_map(0.75, 0)], 1))
    loss = supervised_loss(
        LOGITS,
        batch,
        cross_entropy,
        PHOTO_LEARNERS.build_settings("unetpp", {"alpha": 2, "beta": 0.25}),
    )
    assert loss.item() == approx(
        2 * EXPECTED_CROSS_ENTROPY + 0.25 * (compute_kl_divergence(0.75, 0.8) - log(0.6)) / 2
    )


def test_sharpen_probabilities_matches_equation():
    assert sharpen_probabilities(build_row_map(0.6).log(), 0.1)[0, 1].item() == approx(
        0.6**10 / (0.6**10 + 0.4**10)
    )
    three_class_result = sharpen_probabilities(torch.tensor([[0.5, 0.3, 0.2]]).log(), 0.5)
    assert three_class_result[0].tolist() == approx([25 / 38, 9 / 38, 4 / 38])


def test_consistency_loss_matches_equations():
    decoders = [(0.9, 0.2), (0.6, 0.3), (0.3, 0.1)]
    averages = (0.6, 0.2)
    log_probabilities = [build_row_map(*decoder).log() for decoder in decoders]
    weighted, unweighted = [], []
    for index, (decoder, actual) in enumerate(
        zip(decoders, compute_uncertainties(log_probabilities), strict=True)
    ):
        uncertainty = [compute_kl_divergence(decoder[i], averages[i]) for i in (0, 1)]
        assert actual.flatten().tolist() == approx(uncertainty, abs=1e-6)
        others = decoders[:index] + decoders[index + 1 :]
        errors = [
            sum(
                (decoder[i] - other[i] ** 2 / (other[i] ** 2 + (1 - other[i]) ** 2)) ** 2
                for other in others
            )
            for i in (0, 1)
        ]
        weights = [exp(-u) for u in uncertainty]
        corrected = (weights[0] * errors[0] + weights[1] * errors[1]) / sum(weights)
        weighted.append(0.5 * corrected + 0.5 * sum(uncertainty) / 2)
        unweighted.append(sum(errors) / 2)
    assert consistency_loss(log_probabilities, 0.5, weighted=True).item() == approx(
        sum(weighted) / 3, rel=1e-5
    )
    assert consistency_loss(log_probabilities, 0.5, weighted=False).item() == approx(
        sum(unweighted) / 3, rel=1e-5
    )


def test_compute_ramp_up_matches_equation():
    assert [compute_ramp_up(t) for t in (0, 0.2, 1)] == approx([0.006738, 0.040762, 1], abs=1e-6)


def test_contrastive_loss_matches_equations():
    anchors = torch.tensor([[2.0, 0], [0, 3], [1, 2]])
    positives = torch.tensor([[1.0, 1], [0, 5], [4, 1]])
    is_valid = torch.tensor([True, True, False])
    diagonal_cosine = 1 / sqrt(2)
    first = -log(exp(diagonal_cosine / 0.1) / (exp(diagonal_cosine / 0.1) + exp(0)))
    second = -log(exp(1 / 0.1) / (exp(1 / 0.1) + exp(diagonal_cosine / 0.1)))
    assert contrastive_loss(anchors, positives, is_valid, 0.1).item() == approx(
        (first + second) / 2, rel=1e-4
    )
    assert contrastive_loss(anchors, positives, is_valid & False, 0.1).item() == 0


def test_sample_disagreements_selects_differing_pixels():
    first_logits = build_row_map(0.9, 0.4, 0.6, 0.1)
    second_logits = build_row_map(0.6, 0.7, 0.3, 0.2)
    coordinates, is_valid = sample_disagreements(first_logits, second_logits, 9)
    assert sorted(coordinates[is_valid].tolist()) == [[0, 0, 1], [0, 0, 2]]
    assert sample_disagreements(first_logits, second_logits, 1)[1].tolist() == [True]
    first_logits = torch.zeros(2, 2, 3, 5)
    second_logits = first_logits.clone()
    second_logits[1, 1, 2, 3] = 1
    assert sample_disagreements(first_logits, second_logits, 1)[0].tolist() == [[1, 2, 3]]


def test_edge_strength_is_dilation_minus_erosion():
    assert compute_edge_strength(
        build_row_map(0.1, 0.1, 0.1, 0.8, 0.9).log()
    ).flatten().tolist() == approx([0, 0, 1.4, 1.6, 0.2], abs=1e-6)


def test_edge_enhancement_amplifies_both_maps():
    module = EdgeEnhancement(2, 2, class_count=1)
    with torch.no_grad():
        module.classify.bias.zero_()
        torch.nn.init.dirac_(module.classify.weight)
        torch.nn.init.dirac_(module.narrow.weight)
        decoded = build_row_map(0.1, 0.1, 0.1, 0.8).log()
        skipped = torch.ones(1, 2, 1, 4)
        expected = torch.cat([skipped, decoded], 1) * torch.tensor([1, 1, 2.4, 2.4])
        assert torch.allclose(module(skipped, decoded), expected)


def test_projection_head_matches_dense_projection():
    torch.manual_seed(0)
    head = ProjectionHead(4)
    decoded = torch.randn(2, 4, 6, 7)
    dense_projection = head.layers(functional.pad(decoded, (2, 2, 2, 2)))
    actual = head(decoded, torch.tensor([[1, 5, 6], [0, 2, 3]]))
    assert torch.allclose(
        actual, torch.stack([dense_projection[1, :, 5, 6], dense_projection[0, :, 2, 3]]), atol=1e-6
    )


def test_attention_gate_matches_equation():
    gate = AttentionGate(1, 2)
    for weight in gate.parameters():
        torch.nn.init.constant_(weight, 0.5)
    gated = gate(torch.ones(1, 1, 1, 1), torch.full((1, 2, 2, 2), 2.0))
    assert gated.flatten().tolist() == approx([2 / (1 + exp(-(0.5 * 3 + 0.5)))] * 8)


def create_batch(seed):
    torch.manual_seed(seed)
    wound = (torch.rand(2, 1, 32, 32) > 0.5).float()
    return Batch(
        torch.randn(2, 3, 32, 32), torch.randn(2, 8, 4, 4), torch.cat([1 - wound, wound], 1)
    )


@pytest.mark.parametrize("progress_fraction", [0.2, 1])
def test_sbcu_loss_without_disagreement_matches_equations(progress_fraction):
    training_module = Sbcu(
        CachedFeatureEncoder(8, 0),
        1,
        PHOTO_LEARNERS.build_settings("sbcu", {"unlabelled_weight": 0.1}),
    )
    probabilities = (0.6, 0.7, 0.9)
    with torch.no_grad():
        for head, probability in zip(training_module.network.heads, probabilities, strict=True):
            head.weight.zero_()
            head.bias.copy_(build_row_map(probability).log().flatten().repeat_interleave(4))
    labelled = create_batch(0)
    log_probabilities = [
        build_row_map(probability).log().expand(2, 2, 32, 32) for probability in probabilities
    ]
    supervised = sum(ce_dice_loss(item, labelled.targets) for item in log_probabilities) / 3
    weight = 0.1 * exp(-5 * (1 - progress_fraction) ** 2)
    expected = supervised + weight * consistency_loss(log_probabilities, 0.1, weighted=True)
    loss = training_module.compute_loss(labelled, create_batch(1), progress_fraction)
    assert loss.item() == approx(expected.item(), rel=1e-5)


def test_mean_teacher_weights_are_moving_average():
    training_module = MeanTeacher(
        CachedFeatureEncoder(8, 0),
        1,
        PHOTO_LEARNERS.build_settings("mean-teacher", {"teacher_decay": 0.6}),
    )
    for step, value in enumerate((1, 3, 7), 1):
        torch.nn.init.constant_(training_module.student.heads[0].bias, value)
        training_module.after_step(step)
    assert training_module.teacher.heads[0].bias[0].item() == approx(0.6 * 2 + 0.4 * 7)


def test_sbcu_decoders_read_separate_cached_channels():
    network = SbcuNet(CachedFeatureEncoder(9, 0), 1, concat=True, edge=True).eval()
    features = torch.randn(2, 9, 4, 4, requires_grad=True)
    logits, _ = network(Batch(create_batch(0).pixels, features))
    used_channels = [torch.autograd.grad(item.sum(), features)[0].any((0, 2, 3)) for item in logits]
    assert [item.nonzero().flatten().tolist() for item in used_channels] == [
        [0, 1, 2],
        [3, 4, 5],
        [6, 7, 8],
    ]
