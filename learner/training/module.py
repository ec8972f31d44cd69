"""The interface that the training loop trains: a network with its loss."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from learner.core.pause import call_pause_hook
from learner.core.settings import PhotoSettings
from learner.losses.partial_label import merge_candidate_classes
from learner.losses.soft_label import soft_label_loss
from learner.networks.encoders import MultiScaleEncoder
from learner.ops.partial_labels import PARTIAL_SUM_THRESHOLD
from learner.runtime.batch import Batch


class TrainingModule(nn.Module, ABC):
    should_stop = False  # set by a subclass for early stopping
    encoder_rate = 1.0  # the factor on the learning rate of an encoder's last pretrained layer
    layer_decay = 1.0  # a further factor for each layer below it

    @abstractmethod
    def forward(self, batch: Batch) -> Tensor:
        """Probabilities (batch, 1 + classes, height, width)."""

    @abstractmethod
    def compute_loss(
        self, labelled: Batch, unlabelled: Batch | None, progress_fraction: float
    ) -> Tensor:
        """Return the scalar loss. `progress_fraction` rises to 1 at the last step."""

    def after_step(self, steps_done: int) -> None:
        """Called once the optimiser has changed the weights."""

    def before_training(self) -> None:
        """Called once the initial weights are on the device, before a checkpoint is loaded."""

    def after_training(self) -> None:
        """Called after the last step."""

    def get_parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        """Return the optimiser's groups, one for each learning rate."""
        factors = {
            id(weight): self.encoder_rate * self.layer_decay**depth
            for encoder in self.modules()
            if isinstance(encoder, MultiScaleEncoder)
            for depth, layer in enumerate(encoder.list_pretrained_layers())
            for weight in layer.parameters()
        }
        weights_by_factor = defaultdict(list)
        for weight in self.parameters():
            if weight.requires_grad:
                weights_by_factor[factors.get(id(weight), 1.0)].append(weight)
        return [
            {"params": weights, "lr": learning_rate * factor}
            for factor, weights in weights_by_factor.items()
        ]


def add_pause_points(network: nn.Module) -> None:
    """Call the pause hook at each convolution and linear layer, in both passes."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.register_forward_pre_hook(lambda *_: call_pause_hook())
            if layer.weight.requires_grad:
                layer.weight.register_post_accumulate_grad_hook(lambda _: call_pause_hook())


def apply_loss(
    loss: Callable[[Tensor, Tensor], Tensor],
    log_probabilities: Tensor,
    target: Tensor,
    batch: Batch,
) -> Tensor:
    """Return `loss(log_probabilities, target)`, where `target` is derived from `batch.targets`.

    Every supervised loss is applied through this function, which handles partial labels.
    """
    if batch.has_partial_targets:
        is_partial = target.sum(1, keepdim=True) > PARTIAL_SUM_THRESHOLD
        log_probabilities, target = merge_candidate_classes(log_probabilities, target, is_partial)
    return loss(log_probabilities, target)


def supervised_loss(
    logits: Tensor,
    batch: Batch,
    hard_loss: Callable[[Tensor, Tensor], Tensor],
    settings: PhotoSettings,
) -> Tensor:
    """`hard_loss(log probabilities, target)`; with soft labels, α times that plus β·KL."""
    assert batch.targets is not None
    log_probabilities = logits.log_softmax(1)
    hard, *soft = batch.targets.split(logits.shape[1], 1)
    loss = apply_loss(hard_loss, log_probabilities, hard, batch)
    if not soft:
        return loss
    soft_loss = apply_loss(soft_label_loss, log_probabilities, soft[0], batch)
    return settings.alpha * loss + settings.beta * soft_loss
