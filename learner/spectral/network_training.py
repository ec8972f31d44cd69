"""Train a network on whitened spectra."""

import copy
import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from learner.core.types import Progress
from learner.runtime.batch import Batch
from learner.runtime.device import Device
from learner.spectral.settings import SpectralSettings
from learner.training.loop import train_module
from learner.training.module import TrainingModule

_VALIDATION_INTERVAL, _MAX_STALE_VALIDATIONS, _MAX_STEPS = 100, 8, 3000
_INFERENCE_BATCH_SIZE = 2048


@torch.no_grad()
def predict_probabilities(network: nn.Module, spectra: np.ndarray, device: Device) -> np.ndarray:
    chunks = device.upload(spectra).split(_INFERENCE_BATCH_SIZE)
    return torch.cat([network(chunk).softmax(1) for chunk in chunks]).cpu().numpy()


class _ClassifierModule(TrainingModule):
    """With a `validation_batch`, it stops early once the validation loss stops falling."""

    def __init__(
        self, network: nn.Module, smoothing: float, validation_batch: Batch | None
    ) -> None:
        super().__init__()
        self.network, self.smoothing, self.validation_batch = network, smoothing, validation_batch
        self.steps = 0
        self.validation_losses = list[float]()

    def forward(self, batch: Batch) -> Tensor:
        return self.network(batch.pixels).softmax(1)

    def compute_loss(
        self, labelled: Batch, unlabelled: Batch | None, progress_fraction: float
    ) -> Tensor:
        assert labelled.targets is not None
        logits = self.network(labelled.pixels)
        return functional.cross_entropy(logits, labelled.targets, label_smoothing=self.smoothing)

    @torch.no_grad()
    def after_step(self, steps_done: int) -> None:
        self.steps = steps_done
        if self.validation_batch and self.steps % _VALIDATION_INTERVAL == 0:
            self.validation_losses.append(
                round(self.eval().compute_loss(self.validation_batch, None, 0).item(), 2)
            )
            self.train()
            self.should_stop = (
                len(self.validation_losses) - np.argmin(self.validation_losses).item()
                > _MAX_STALE_VALIDATIONS
            )


def sample_batches(
    pixel_count: int, settings: SpectralSettings, device: torch.device
) -> Iterator[Tensor]:
    """Yield each batch's indices: drawn with replacement or, with `epochs`, as shuffled passes."""
    while True:
        if settings.epochs:
            batch_count = math.ceil(pixel_count / settings.batch)
            for indices in torch.randperm(pixel_count, device=device).tensor_split(batch_count):
                yield indices if len(indices) > 1 else indices.repeat(2)  # for batch normalisation
        else:
            yield torch.randint(pixel_count, (settings.batch,), device=device)


def fit_network(
    network: nn.Module,
    training_set: tuple[np.ndarray, np.ndarray],
    settings: SpectralSettings,
    device: Device,
    progress: Progress,
    *,
    label_smoothing: float,
    stops_early: bool,
) -> list[float]:
    """Train `network` on spectra (pixels, bands) and class indices, and return the loss curve.

    With `stops_early` and neither `steps` nor `epochs`, a pilot run finds the number of steps by
    early stopping on a tenth of the pixels. The final run trains on all pixels for that many.
    """
    spectra, targets = training_set
    x, y = device.upload(spectra), device.upload(targets).long()

    def iterate_batches(pool: Tensor) -> Iterator[tuple[Batch, None]]:
        for indices in sample_batches(len(pool), settings, x.device):
            pixel_indices = pool[indices]
            inputs = x[pixel_indices]
            if settings.noise:
                inputs = inputs + settings.noise * torch.randn_like(inputs)
            yield Batch(inputs, targets=y[pixel_indices]), None

    order = torch.randperm(len(x), device=x.device)
    steps = settings.steps or (settings.epochs or 0) * math.ceil(len(x) / settings.batch)
    if not steps and (not stops_early or len(x) < 50):
        steps = min(max(len(x) // 15, 600), 1500)
    if not steps:
        validation_indices, train_indices = order.tensor_split([min(len(x) // 10, 1000)])
        pilot_module = _ClassifierModule(
            copy.deepcopy(network),
            label_smoothing,
            Batch(x[validation_indices], targets=y[validation_indices]),
        )
        pilot_settings = settings.model_copy(
            update={"schedule": "constant", "learning_rate": settings.learning_rate / 2}
        )
        train_module(
            pilot_module,
            iterate_batches(train_indices),
            _MAX_STEPS,
            pilot_settings,
            device,
            progress,
        )
        steps = pilot_module.steps
    final_module = _ClassifierModule(network, label_smoothing, None)
    return train_module(final_module, iterate_batches(order), steps, settings, device, progress)
