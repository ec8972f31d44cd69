"""`finetune`: DINOv2 trained together with `quick`'s decoder."""

import torch
from torch import nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from learner.core.settings import FinetuneSettings
from learner.photo.learner import NetworkLearner
from learner.photo.quick import Quick
from learner.training.module import TrainingModule


class Finetune(Quick):
    """Keeps a teacher, the moving average of the trained weights, which becomes the model."""

    settings: FinetuneSettings

    def before_training(self) -> None:
        self._student = [weight for weight in self.parameters() if weight.requires_grad]
        self.teacher = nn.ParameterList(w.detach().clone() for w in self._student)
        self.teacher.requires_grad_(False)

    def after_step(self, steps_done: int) -> None:
        # Averages about the last tenth of the steps, so that a short run forgets its first weights.
        decay = min((1 + steps_done) / (10 + steps_done), self.settings.teacher_decay)
        get_ema_multi_avg_fn(decay)(list(self.teacher), self._student, steps_done)

    @torch.no_grad()
    def after_training(self) -> None:
        for weight, average in zip(self._student, self.teacher, strict=True):
            weight.copy_(average)
        del self.teacher


class FinetuneLearner(NetworkLearner):
    def build_module(self, pretrained: bool) -> TrainingModule:
        return Finetune(self.build_encoder(pretrained), self.class_count, self.settings)
