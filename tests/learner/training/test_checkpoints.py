import pytest
import torch
from torch import nn

from learner.core.settings import Settings
from learner.core.types import Stage, TrainingContext
from learner.runtime.batch import Batch
from learner.runtime.device import Device, select_device
from learner.training import checkpoints
from learner.training.loop import train_module
from learner.training.module import TrainingModule


class OverflowingRegression(TrainingModule):
    """Its float16 gradients overflow until the loss scaler has backed off several times."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Dropout(), nn.Linear(8, 1))

    def forward(self, batch):
        return self.layers(batch.pixels)

    def compute_loss(self, labelled, unlabelled, progress_fraction):
        return (self(labelled).float() - 3).square().mean()


@pytest.mark.parametrize(
    "torch_device", sorted({torch.device("cpu"), select_device().torch_device}, key=str), ids=str
)
def test_resumed_float16_training_matches_uninterrupted(torch_device, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "SAVE_INTERVAL_SECONDS", 0)
    device, settings = Device(torch_device, torch.float16), Settings(schedule="constant")

    def train_weights(checkpoint, last_step=None):
        def interrupt(stage, done, _total):
            if (stage, done) == (Stage.TRAINING, last_step):
                raise KeyboardInterrupt

        torch.manual_seed(0)
        module = OverflowingRegression().to(torch_device)
        batches = iter([(Batch(torch.ones(4, 8, device=torch_device)), None)] * 12)
        context = TrainingContext(checkpoint=checkpoint)
        train_module(module, batches, 12, settings, device, interrupt, context)
        return module.layers[1].weight

    with pytest.raises(KeyboardInterrupt):
        train_weights(tmp_path / "checkpoint", last_step=7)
    assert torch.equal(train_weights(tmp_path / "checkpoint"), train_weights(None))
