"""The base class of the learners for cubes whose classifier is a neural network."""

from abc import abstractmethod
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
from torch import nn

from learner.core.types import Progress
from learner.runtime.device import Device, select_device
from learner.spectral.learner import SpectralLearner
from learner.spectral.network_training import fit_network, predict_probabilities
from learner.spectral.preprocessing import SpectralPreprocessor
from learner.spectral.settings import SpectralSettings


class SpectralNetworkLearner(SpectralLearner):
    label_smoothing = 0.0
    stops_early = True  # unless the settings give `steps` or `epochs`
    network: nn.Module

    def __init__(
        self,
        settings: SpectralSettings,
        class_count: int,
        cache_directory: Path | None = None,
        device: Device | None = None,
    ) -> None:
        super().__init__(settings, class_count, cache_directory)
        # The networks are too small to gain from a shorter dtype, and the scan needs float32.
        self.device = replace(device or select_device(), dtype=torch.float32)

    @abstractmethod
    def build_network(self, band_count: int) -> nn.Module:
        """Return an untrained network from (pixels, bands) to logits (pixels, classes)."""

    def fit_classifier(
        self, spectra: np.ndarray, targets: np.ndarray, seed: int, progress: Progress
    ) -> None:
        torch.manual_seed(seed)
        self.network = self.build_network(spectra.shape[1]).to(self.device.torch_device)
        self.losses = fit_network(
            self.network,
            (spectra, targets),
            self.settings,
            self.device,
            progress,
            label_smoothing=self.label_smoothing,
            stops_early=self.stops_early,
        )

    def classify_spectra(self, spectra: np.ndarray) -> np.ndarray:
        return predict_probabilities(self.network, spectra, self.device)

    def save(self) -> bytes:
        weights = {name: weight.cpu().numpy() for name, weight in self.network.state_dict().items()}
        arrays = weights | self.preprocessor.to_arrays()
        return safetensors.numpy.save({name: np.array(a, order="C") for name, a in arrays.items()})

    def load(self, weights: bytes) -> None:
        arrays = safetensors.numpy.load(weights)
        self.preprocessor = SpectralPreprocessor.pop_from_arrays(arrays)
        self.network = self.build_network(len(self.preprocessor.mean)).to(self.device.torch_device)
        self.network.eval().load_state_dict({name: torch.tensor(a) for name, a in arrays.items()})
