"""DINOv2 as an encoder whose last blocks are trained."""

from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor, nn

from learner.networks.encoders import CachedFeatureEncoder, MultiScaleEncoder
from learner.networks.frozen_vit import OUTPUT_BLOCKS
from learner.networks.vit_weights import resample_positions
from learner.runtime.batch import Batch
from learner.runtime.pretrained_weights import get_pretrained_config


class TrainableVit(MultiScaleEncoder):
    """`CachedFeatureEncoder` on features that it computes, from pixels at `PATCH_SIZE` a patch.

    Args:
        trained_block_count: The blocks, from the last down, that are trained. Lower ones need no
            backward pass. It changes neither the forward pass nor the weights' names.
    """

    def __init__(
        self, name: str, pretrained: bool, trained_block_count: int, dropout: float
    ) -> None:
        super().__init__()
        import timm  # two seconds, which the learners on cached features need not wait

        self.vit: Any = timm.create_model(
            name, pretrained, num_classes=0, **(get_pretrained_config(name) if pretrained else {})
        )
        self.vit.requires_grad_(False)
        for block in self.list_pretrained_layers()[:trained_block_count]:
            block.requires_grad_(True)
        feature_count = len(OUTPUT_BLOCKS) * cast("int", self.vit.embed_dim)
        self.fusion = CachedFeatureEncoder(feature_count, dropout)
        self.channels = self.fusion.channels

    def list_pretrained_layers(self) -> list[nn.Module]:
        return list(self.vit.blocks)[::-1]

    def compute_features(self, pixels: Tensor) -> Tensor:
        """Return `FrozenVit`'s features, as (batch, channels, rows, columns)."""
        vit, outputs = self.vit, []
        patches = vit.patch_embed.proj(pixels)
        batch_size, _, rows, columns = patches.shape
        class_tokens = vit.cls_token.expand(batch_size, -1, -1)
        tokens = torch.cat([class_tokens, patches.flatten(2).transpose(1, 2).float()], 1)
        tokens = tokens + resample_positions(vit.pos_embed, rows, columns)
        for index, block in enumerate(vit.blocks):
            tokens = block(tokens)
            if index in OUTPUT_BLOCKS:
                outputs.append(vit.norm(tokens[:, 1:]))
        return torch.cat(outputs, 2).unflatten(1, (rows, columns)).permute(0, 3, 1, 2)

    def forward(self, batch: Batch) -> list[Tensor]:
        return self.fusion(replace(batch, features=self.compute_features(batch.pixels)))
