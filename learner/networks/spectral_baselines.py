"""Networks from (pixels, bands) to logits.

MBNet's paper uses the plain MLP, the CNN and the Transformer as baselines, without layer sizes.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

_BANDS_PER_TOKEN = 10
_EMBEDDING_SIZE = 32


def build_regularised_mlp(band_count: int, class_count: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(band_count, 256),
        nn.BatchNorm1d(256),
        nn.LeakyReLU(),
        nn.Dropout(0.2),
        nn.Linear(256, 128),
        nn.LeakyReLU(),
        nn.Linear(128, class_count),
    )


def build_mlp(band_count: int, class_count: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(band_count, 256),
        nn.ReLU(),
        nn.Linear(256, 128),
        nn.ReLU(),
        nn.Linear(128, class_count),
    )


def build_cnn(band_count: int, class_count: int) -> nn.Module:
    def build_block(in_channels: int, out_channels: int) -> list[nn.Module]:
        return [
            nn.Conv1d(in_channels, out_channels, 7, stride=2, padding=3),
            nn.BatchNorm1d(out_channels),
            nn.ReLU(),
        ]

    return nn.Sequential(
        nn.Unflatten(1, (1, band_count)),
        *build_block(1, 8),
        *build_block(8, 16),
        nn.Flatten(),
        nn.Linear(16 * math.ceil(band_count / 4), 100),
        nn.ReLU(),
        nn.Linear(100, class_count),
    )


class Transformer(nn.Module):
    def __init__(self, band_count: int, class_count: int) -> None:
        super().__init__()
        token_count = math.ceil(band_count / _BANDS_PER_TOKEN)
        self.embed = nn.Linear(_BANDS_PER_TOKEN, _EMBEDDING_SIZE)
        self.positions = nn.Parameter(0.1 * torch.randn(token_count, _EMBEDDING_SIZE))
        layer = nn.TransformerEncoderLayer(
            _EMBEDDING_SIZE, 2, 2 * _EMBEDDING_SIZE, 0, batch_first=True, norm_first=True
        )
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = nn.Linear(token_count * _EMBEDDING_SIZE, class_count)

    def forward(self, spectra: Tensor) -> Tensor:
        tokens = functional.pad(spectra, (0, -spectra.shape[1] % _BANDS_PER_TOKEN)).unflatten(
            1, (-1, _BANDS_PER_TOKEN)
        )
        return self.head(self.encoder(self.embed(tokens) + self.positions).flatten(1))
