"""The training loop of every network."""

import warnings
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from learner.core.errors import TrainingDivergedError
from learner.core.pause import call_pause_hook
from learner.core.settings import Settings
from learner.core.types import DEFAULT_CONTEXT, Progress, Stage, TrainingContext
from learner.runtime.batch import Batch
from learner.runtime.device import Device, translate_oom_error
from learner.runtime.threads import throttle_openmp_spinning
from learner.training.checkpoints import Checkpoint
from learner.training.module import TrainingModule

MAX_CURVE_POINTS = 50


class _LossModule(nn.Module):
    """Makes the loss the forward pass, which is the call that `DistributedDataParallel` tracks."""

    def __init__(self, module: TrainingModule) -> None:
        super().__init__()
        self.module = module

    def forward(
        self, labelled: Batch, unlabelled: Batch | None, progress_fraction: float
    ) -> Tensor:
        return self.module.compute_loss(labelled, unlabelled, progress_fraction)


def train_module(
    module: TrainingModule,
    batches: Iterator[tuple[Batch, Batch | None]],
    steps: int,
    settings: Settings,
    device: Device,
    progress: Progress,
    context: TrainingContext = DEFAULT_CONTEXT,
) -> list[float]:
    """Train `module` for `steps` steps of AdamW, which is Adam if there is no weight decay.

    A step copies nothing to or from the host, so the host can queue kernels ahead of the device.

    Args:
        batches: Pairs of a labelled batch and an unlabelled one, or None.
        context: The process group and the checkpoint's path.

    Returns:
        The mean loss in each of up to `MAX_CURVE_POINTS` equal intervals.
    """
    throttle_openmp_spinning()
    optimiser = torch.optim.AdamW(
        module.get_parameter_groups(settings.learning_rate),
        weight_decay=settings.weight_decay,
        fused=device.torch_device.type in ("cpu", "cuda"),
    )
    schedule: torch.optim.lr_scheduler.LRScheduler | None = None
    if settings.schedule == "one-cycle" and steps > 20:
        max_rates = [group["lr"] for group in optimiser.param_groups]
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, max_rates, steps, pct_start=0.1)
    elif settings.schedule == "decay":  # MBNet's: by 0.9 every 10 epochs of 1,000
        schedule = torch.optim.lr_scheduler.StepLR(optimiser, max(steps // 100, 1), 0.9)
    scaler = torch.amp.GradScaler(device.torch_device.type, enabled=device.dtype == torch.float16)

    losses = torch.zeros(steps, device=device.torch_device)
    module.train()
    checkpoint = Checkpoint(context.checkpoint, module, optimiser, scaler, losses, device)
    with translate_oom_error():
        module.before_training()
        completed_steps = checkpoint.load()
        compute_loss = context.process_group.distribute(_LossModule(module))
        with warnings.catch_warnings(action="ignore"):  # of a schedule's steps without updates
            for step in range(completed_steps):  # fast-forward the loader and the schedule
                next(batches)
                if schedule:
                    schedule.step()
                progress("Resuming", step + 1, completed_steps)
        if checkpoint.random_state is not None and not context.process_group.rank:
            device.set_random_state(checkpoint.random_state)
        for step in range(completed_steps, steps):
            call_pause_hook()
            labelled, unlabelled = next(batches)
            with device.autocast():
                loss = compute_loss(labelled, unlabelled, (step + 1) / steps)
            losses[step] = loss.detach()
            optimiser.zero_grad()
            call_pause_hook()
            scaler.scale(loss).backward()
            scaler.step(optimiser)
            scaler.update()
            module.after_step(step + 1)
            if schedule:
                schedule.step()
            if not context.process_group.rank:
                checkpoint.save_if_due(step + 1)
            progress(Stage.TRAINING, step + 1, steps)
            if module.should_stop:
                break
    module.after_training()
    module.eval()
    if losses.is_meta:
        return []
    context.process_group.average([losses, *module.buffers()])
    if not losses[step].isfinite():
        raise TrainingDivergedError(settings.learning_rate)
    intervals = (
        losses[: step + 1].cpu().nan_to_num(0, 0, 0).tensor_split(min(MAX_CURVE_POINTS, step + 1))
    )
    return [round(interval.mean().item(), 4) for interval in intervals]
