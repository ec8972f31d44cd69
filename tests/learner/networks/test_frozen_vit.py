import cv2
import numpy as np
import pytest
import timm
import torch

from learner.core.registry import PHOTO_LEARNERS
from learner.data.feature_maps import pack_features, unpack_features
from learner.networks import int8_vit
from learner.networks.frozen_vit import OUTPUT_BLOCKS, FrozenVit
from learner.runtime.batch import normalise_pixels
from learner.runtime.device import Device
from learner.runtime.pretrained_weights import get_pretrained_config
from tests.support import generate_sample


@pytest.mark.parametrize(
    ("dtype", "int8", "error"),
    [(torch.float32, False, 1e-4), (torch.bfloat16, False, 0.05), (torch.float32, True, 0.1)],
)
def test_frozen_vit_matches_timm(dtype, int8, error):
    device = Device(torch.device("cpu"), dtype)
    if int8 and not int8_vit.supports_int8(device):
        pytest.skip("eight bits are for x86 processors")
    name = PHOTO_LEARNERS.build_settings("quick").frozen_encoder
    pixels = np.stack([cv2.resize(generate_sample(seed)[0], (112, 84)) for seed in (1, 2, 3)])
    reference = timm.create_model(
        name, pretrained=True, dynamic_img_size=True, **get_pretrained_config(name)
    ).eval()
    with torch.no_grad():
        image = normalise_pixels(torch.from_numpy(pixels).permute(0, 3, 1, 2))
        maps = reference.forward_intermediates(
            image, list(OUTPUT_BLOCKS), norm=True, intermediates_only=True
        )
    expected = torch.cat(maps, 1).permute(0, 2, 3, 1)
    actual = FrozenVit(name, device, int8)(pixels)
    assert (actual - expected).norm() / expected.norm() < error


def test_pack_features_error_is_within_half_step():
    features = torch.randn(2, 5, 7, 12, generator=torch.Generator().manual_seed(0))
    features *= torch.arange(24).view(2, 1, 1, 12)
    codes, ranges = pack_features(features)
    errors = (unpack_features(codes, ranges, torch.float32).permute(0, 2, 3, 1) - features).abs()
    spans = features.amax((1, 2), keepdim=True) - features.amin((1, 2), keepdim=True)
    assert (errors <= spans / 30 + 1e-5).all()
