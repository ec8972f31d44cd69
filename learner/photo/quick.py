"""`quick`: a light decoder on cached features."""

from torch import Tensor
from torch.nn import functional

from learner.core.settings import PhotoSettings
from learner.losses.cross_entropy import cross_entropy
from learner.losses.dice import dice_loss
from learner.networks.encoders import MultiScaleEncoder
from learner.networks.light_decoder import LightDecoder
from learner.photo.learner import NetworkLearner
from learner.runtime.batch import Batch
from learner.training.module import TrainingModule, apply_loss, supervised_loss


def _hard_loss(log_probabilities: Tensor, target: Tensor) -> Tensor:
    probabilities = log_probabilities.exp()
    loss = cross_entropy(log_probabilities, target)
    if target.shape[1] == 2:
        return loss + dice_loss(probabilities, target, per_image=True)
    # Per image, the many crops without a rare class would train the model never to predict it.
    return loss + dice_loss(probabilities, target)


class Quick(TrainingModule):
    def __init__(
        self, encoder: MultiScaleEncoder, class_count: int, settings: PhotoSettings
    ) -> None:
        super().__init__()
        self.pyramid, self.settings = encoder, settings
        self.decoder = LightDecoder(encoder.channels, class_count)

    def forward(self, batch: Batch) -> Tensor:
        return self.decoder(self.pyramid(batch))[0].softmax(1)

    def compute_loss(
        self, labelled: Batch, unlabelled: Batch | None, progress_fraction: float
    ) -> Tensor:
        assert labelled.targets is not None
        logits, coarse_logits = self.decoder(self.pyramid(labelled))
        hard_targets = labelled.targets[:, : coarse_logits.shape[1]]
        coarse_targets = functional.avg_pool2d(
            hard_targets, logits.shape[2] // coarse_logits.shape[2]
        )
        auxiliary_loss = apply_loss(
            cross_entropy, coarse_logits.log_softmax(1), coarse_targets, labelled
        )
        return supervised_loss(logits, labelled, _hard_loss, self.settings) + 0.5 * auxiliary_loss


class QuickLearner(NetworkLearner):
    def build_module(self, pretrained: bool) -> TrainingModule:
        return Quick(self.build_encoder(pretrained), self.class_count, self.settings)
