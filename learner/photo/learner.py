"""The base class of the photo learners: a loader, a training module and an inferer."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from learner.core.errors import InsufficientLabelsError, InvalidValueError, UntrainedLearnerError
from learner.core.settings import (
    PhotoSettings,
    PixelSettings,
    SemiSupervisedSettings,
    StoredFeatureSettings,
    VitSettings,
)
from learner.core.types import (
    DEFAULT_CONTEXT,
    Example,
    Photo,
    Prediction,
    ProcessGroup,
    Progress,
    TrainingContext,
    ignore_progress,
)
from learner.data.crop_loader import CropLoader
from learner.data.feature_extractor import FeatureExtractor
from learner.data.feature_loader import CachedFeatureLoader
from learner.data.image_loader import ImageLoader
from learner.data.loader import BatchLoader
from learner.networks.depthwise_conv import speed_up_depthwise
from learner.networks.encoders import CachedFeatureEncoder, MultiScaleEncoder, TrainableEncoder
from learner.networks.trainable_vit import TrainableVit
from learner.photo.inference.feature_inferer import FeatureInferer
from learner.photo.inference.image_inferer import ImageInferer
from learner.photo.inference.inferer import Inferer
from learner.photo.inference.vit_inferer import VitInferer
from learner.runtime.batch import Batch
from learner.runtime.batcher import Batcher
from learner.runtime.device import Device, select_device, translate_oom_error
from learner.training.loop import train_module
from learner.training.module import TrainingModule, add_pause_points


def _load_initial_weights(module: TrainingModule, content: bytes) -> None:
    """A model with another number of classes leaves the output layers as they were initialised."""
    weights, state = safetensors.torch.load(content), module.state_dict()
    if weights.keys() != state.keys():
        raise InvalidValueError("start_round", "The weights of start_round are of another network.")
    module.load_state_dict(state | {n: w for n, w in weights.items() if w.shape == state[n].shape})


class NetworkLearner(ABC):
    """Implements `Learner` for a subclass's `build_module`.

    Args:
        class_count: The number of classes, without the background.
        cache_directory: For each photo's features and superpixels. None disables the cache.
        device: Defaults to `select_device()`.
        batch_size: The photos that `predict` and `precompute` process together. The default
            depends on `device`. On a CPU it does not affect the results.
    """

    def __init__(
        self,
        settings: PhotoSettings,
        class_count: int,
        cache_directory: Path | None = None,
        device: Device | None = None,
        batch_size: int | None = None,
    ) -> None:
        self.class_count, self.device = class_count, device or select_device()
        self.trained_vit: str | None = None  # the name of a DINOv2 encoder that is trained
        if isinstance(settings, VitSettings):
            settings = settings.fill_hardware_defaults(self.device.is_cpu)
            self.trained_vit = settings.get_trained_vit()
        self.settings = settings
        self.module: TrainingModule | None = None
        self.losses: list[float] = []
        self.cache_directory = cache_directory
        if cache_directory:
            cache_directory.mkdir(parents=True, exist_ok=True)
        batcher = Batcher.for_device(self.device, batch_size)
        self.extractor: FeatureExtractor | None = None  # None: the encoder is trained
        self.inferer: Inferer
        trainable = isinstance(settings, SemiSupervisedSettings) and settings.trainable_encoder
        if isinstance(settings, VitSettings) and self.trained_vit:
            self.inferer = VitInferer(settings, batcher)
        elif isinstance(settings, StoredFeatureSettings) and not trainable:
            self.extractor = FeatureExtractor(settings, batcher, cache_directory)
            self.inferer = FeatureInferer(self.extractor)
        else:
            assert isinstance(settings, PixelSettings)
            self.inferer = ImageInferer(settings, batcher)
        self.loader = self._create_loader(settings)

    def _create_loader(self, settings: PhotoSettings) -> BatchLoader:
        if self.extractor:
            assert isinstance(settings, StoredFeatureSettings)
            return CachedFeatureLoader(
                self.class_count, settings, self.extractor, self.cache_directory
            )
        if isinstance(settings, VitSettings) and self.trained_vit:
            return CropLoader(self.class_count, settings, self.device, self.cache_directory)
        assert isinstance(settings, PixelSettings)
        return ImageLoader(self.class_count, settings, self.device, self.cache_directory)

    def _create_shard_loader(self, process_group: ProcessGroup) -> BatchLoader:
        """Divide the batch size and the close-ups by the world size, so that totals are equal."""
        shard_settings = {"batch": max(-(-self.settings.batch // process_group.world_size), 2)}
        if isinstance(self.settings, StoredFeatureSettings):
            shard_settings["close_ups"] = -(-self.settings.close_ups // process_group.world_size)
        return self._create_loader(self.settings.model_copy(update=shard_settings))

    @property
    def learns_from_unlabelled(self) -> bool:
        return isinstance(self.settings, SemiSupervisedSettings) and self.settings.unlabelled

    @abstractmethod
    def build_module(self, pretrained: bool) -> TrainingModule:
        """Return the untrained network with its loss. `pretrained` is False before `load`."""

    def build_encoder(self, pretrained: bool) -> MultiScaleEncoder:
        """Return the encoder that matches the loader: on cached features, or trainable."""
        if self.extractor:
            channel_count = self.extractor.encoder.channels
            return CachedFeatureEncoder(channel_count, self.extractor.settings.dropout)
        settings = self.settings
        if isinstance(settings, VitSettings) and self.trained_vit:
            return TrainableVit(
                self.trained_vit, pretrained, settings.trained_blocks, settings.dropout
            )
        assert isinstance(settings, PixelSettings)
        return TrainableEncoder(settings.encoder, pretrained)

    def _initialise_module(self, pretrained: bool) -> TrainingModule:
        module = self.build_module(pretrained)
        if isinstance(self.settings, VitSettings):
            module.encoder_rate = self.settings.encoder_rate
            module.layer_decay = self.settings.layer_decay
        if self.device.is_cpu and self.device.dtype == torch.bfloat16:
            speed_up_depthwise(module)
        with translate_oom_error():
            module.to(self.device.torch_device).to(memory_format=torch.channels_last)
        add_pause_points(module)
        return module

    def fit(
        self,
        labelled: Sequence[Example],
        unlabelled: Sequence[Photo] = (),
        seed: int = 0,
        progress: Progress = ignore_progress,
        context: TrainingContext = DEFAULT_CONTEXT,
    ) -> None:
        if not labelled:
            raise InsufficientLabelsError("labels", 1, "There are no labels to learn from.")
        if self.settings.start_round and context.initial_weights is None:
            raise InvalidValueError(
                "start_round", f"start_round={self.settings.start_round} applies only to a round."
            )
        torch.manual_seed(seed)
        self.module = self._initialise_module(pretrained=context.initial_weights is None)
        if context.initial_weights is not None:
            _load_initial_weights(self.module, context.initial_weights)
        steps = self.settings.steps or self.loader.get_default_steps(len(labelled))
        pool = unlabelled if self.learns_from_unlabelled else ()
        has_partial_labels = any(example.class_sets for example in labelled)
        loader, process_group = self.loader, context.process_group
        if process_group.world_size > 1:
            loader, seed = (
                self._create_shard_loader(process_group),
                seed * process_group.world_size + process_group.rank,
            )
            labelled, pool = (
                process_group.shard(labelled) or labelled,
                process_group.shard(pool) or pool,
            )
            torch.manual_seed(seed)  # equal initial weights, different augmentations
        batches = loader.iterate_batches(labelled, pool, steps, seed, progress)
        if has_partial_labels:
            batches = (
                (replace(batch, has_partial_targets=True), pool_batch)
                for batch, pool_batch in batches
            )
        self.losses = train_module(
            self.module, batches, steps, self.settings, self.device, progress, context
        )

    def get_trained_module(self) -> TrainingModule:
        if self.module is None:
            raise UntrainedLearnerError
        return self.module

    def _run_network(self, batch: Batch) -> np.ndarray:
        with self.device.autocast():
            return self.get_trained_module()(batch).float().cpu().numpy()

    def predict(self, photos: Iterable[Photo]) -> Iterator[Prediction]:
        return self.inferer.predict(self._run_network, photos)

    def precompute(self, photos: Iterable[Photo]) -> Iterator[None]:
        if self.extractor is None:
            return (None for _ in photos)
        return self.extractor.batcher.stream(self.extractor.precompute, photos)

    def is_precomputed(self, photo: Photo) -> bool:
        return self.extractor is None or self.extractor.is_precomputed(photo)

    def save(self) -> bytes:
        weights = self.get_trained_module().state_dict()
        return safetensors.torch.save({name: w.cpu().contiguous() for name, w in weights.items()})

    def load(self, weights: bytes) -> None:
        with torch.random.fork_rng(devices=[]):  # another learner's `fit` may be running
            self.module = self._initialise_module(pretrained=False).eval()
        self.module.load_state_dict(safetensors.torch.load(weights))
