"""Encoders that give feature maps at several scales, finest first."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from learner.networks.blocks import build_conv_block
from learner.runtime.batch import Batch
from learner.runtime.pretrained_weights import get_pretrained_config

PIXELS_PER_PATCH = 8  # decoder output pixels along one patch's side


class MultiScaleEncoder(nn.Module):
    channels: list[int]

    def split_for_decoders(self, decoder_count: int) -> list[MultiScaleEncoder]:
        """Return one encoder for each of `decoder_count` decoders, or one shared encoder."""
        return [self]

    def list_pretrained_layers(self) -> list[nn.Module]:
        """Return the layers that train at a reduced rate, from the output down."""
        return []


class CachedFeatureEncoder(MultiScaleEncoder):
    """Combines cached patch features, for semantics, with a small pixel stem, for edges."""

    def __init__(self, feature_count: int, dropout: float, first_channel: int = 0) -> None:
        super().__init__()
        self.channels, self.dropout = [32, 48, 96], dropout
        self.first_channel, self.features = first_channel, feature_count
        fine, coarse, width = self.channels
        self.stem = nn.ModuleList(
            [
                build_conv_block(3, fine, kernel=4, stride=2),
                build_conv_block(fine, coarse, kernel=4, stride=2),
            ]
        )
        self.project = build_conv_block(feature_count, width, kernel=1)
        self.context = build_conv_block(width, width)

    def split_for_decoders(self, decoder_count: int) -> list[MultiScaleEncoder]:
        """Give each decoder its own channels: on shared frozen features their errors correlate."""
        channels_per_decoder = self.features // decoder_count
        return [
            CachedFeatureEncoder(channels_per_decoder, self.dropout, n * channels_per_decoder)
            for n in range(decoder_count)
        ]

    def forward(self, batch: Batch) -> list[Tensor]:
        assert batch.features is not None
        maps = [batch.pixels]
        for block in self.stem:
            maps.append(block(maps[-1]))
        # Channel dropout; nn.Dropout2d does not vectorise with channels last.
        features = batch.features.narrow(1, self.first_channel, self.features).permute(0, 2, 3, 1)
        dropout_mask = functional.dropout(
            torch.ones_like(features[:, :1, :1]), self.dropout, self.training
        )
        patches = self.project((features * dropout_mask).permute(0, 3, 1, 2))
        return [*maps[1:], patches + self.context(patches)]


class TrainableEncoder(MultiScaleEncoder):
    """The last four stages of any multi-scale timm encoder."""

    def __init__(self, name: str, pretrained: bool) -> None:
        super().__init__()
        import timm  # two seconds, which the learners on cached features need not wait

        stages: Any = timm.create_model(
            name,
            pretrained=pretrained,
            features_only=True,
            out_indices=(-4, -3, -2, -1),
            **(get_pretrained_config(name) if pretrained else {}),
        )
        self.stages, self.channels = stages, stages.feature_info.channels()

    def list_pretrained_layers(self) -> list[nn.Module]:
        return [self.stages]

    def forward(self, batch: Batch) -> list[Tensor]:
        return self.stages(batch.pixels)
