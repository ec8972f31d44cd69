import pytest
import torch
from mambapy.mamba import MambaBlock as Reference
from mambapy.mamba import MambaConfig

from learner.networks.mamba import MambaBlock
from learner.networks.mamba.parallel_scan import parallel_scan
from learner.networks.mamba.scan import selective_scan
from learner.networks.mbnet import MBNet


@pytest.mark.parametrize(("batch", "length", "step"), [(1, 3, -2), (70, 260, -4), (200, 33, 2)])
def test_mamba_block_matches_mambapy(batch, length, step):
    torch.manual_seed(batch)
    our_block = MambaBlock()
    reference_block = Reference(MambaConfig(d_model=1, n_layers=1)).double()
    for weight in our_block.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    our_block.dt_proj.bias.data.fill_(step)
    our_block.D.data *= 0.01  # or the skip connection would hide the scan
    reference_block.load_state_dict(our_block.state_dict())
    spectra, upstream = torch.randn(batch, length, requires_grad=True), torch.randn(batch, length)

    def compute_outputs_and_gradients(block, outputs):
        weights = dict(sorted(block.named_parameters())).values()
        return [outputs, *torch.autograd.grad((outputs * upstream).sum(), [spectra, *weights])]

    actual = compute_outputs_and_gradients(our_block, our_block(spectra.T).T)
    expected = compute_outputs_and_gradients(
        reference_block, reference_block(spectra.double()[..., None])[..., 0]
    )
    for a, b in zip(actual, expected, strict=True):
        assert (a - b).norm() <= 2e-4 * b.norm()


@pytest.mark.parametrize(
    ("scans", "has_influence"),
    [("forward", [False, True]), ("reverse", [True, False]), ("both", [True, True])],
)
def test_mbnet_receptive_field_follows_scan_directions(scans, has_influence):
    torch.manual_seed(0)
    network = MBNet(40, 3, scans).eval()
    spectra = torch.randn(8, 40, requires_grad=True)
    features = sum(branch(spectra) for branch in network.branches)
    gradients = [
        torch.autograd.grad(features[:, far].sum(), spectra, retain_graph=True)[0]
        for far in (5, 35)
    ]
    assert [bool(gradient[:, 20].any()) for gradient in gradients] == has_influence


@pytest.mark.parametrize("length", [1, 8, 37])
def test_parallel_scan_matches_fused_scan(length):
    torch.manual_seed(length)
    x, step, upstream = (
        torch.randn(2, length, 5),
        torch.rand(2, length, 5),
        torch.randn(2, length, 5),
    )
    inputs = [x, step, -torch.rand(2, 16), torch.randn(16, 2), torch.randn(16, 2)]

    def compute_outputs_and_gradients(scan):
        outputs = scan(*(tensor.requires_grad_() for tensor in inputs))
        return [outputs, *torch.autograd.grad((outputs * upstream).sum(), inputs)]

    for actual, expected in zip(
        *map(compute_outputs_and_gradients, [parallel_scan, selective_scan]), strict=True
    ):
        assert (actual - expected).norm() <= 2e-4 * expected.norm()
