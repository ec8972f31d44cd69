"""Checkpoints from which an interrupted training run resumes."""

import time
from collections import defaultdict
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from learner.core.disk_cache import read_with_checksum, write_with_checksum
from learner.runtime.device import Device

SAVE_INTERVAL_SECONDS = 60.0


class Checkpoint:
    """Saves and restores the weights, the optimiser, the loss scaler and the random state."""

    def __init__(
        self,
        path: Path | None,
        module: nn.Module,
        optimiser: torch.optim.Optimizer,
        scaler: torch.amp.GradScaler,
        losses: Tensor,
        device: Device,
    ) -> None:
        self.path, self.module, self.optimiser, self.losses = path, module, optimiser, losses
        self.scaler, self.device = scaler, device
        self.random_state: Tensor | None = None  # the device's, at the step that `load` returned
        self._last_save_time = time.monotonic()

    def is_due(self) -> bool:
        return time.monotonic() - self._last_save_time >= SAVE_INTERVAL_SECONDS

    def save_if_due(self, steps_done: int) -> None:
        if self.path is None or not self.is_due():
            return
        tensors = {f"method/{name}": value for name, value in self.module.state_dict().items()}
        for index, state in self.optimiser.state_dict()["state"].items():
            tensors |= {f"{index}/{name}": value for name, value in state.items()}
        tensors |= {
            f"scaler/{name}": torch.tensor(v) for name, v in self.scaler.state_dict().items()
        }
        tensors["run/losses"] = self.losses[:steps_done]
        tensors["run/random"] = self.device.get_random_state()
        cpu_tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
        write_with_checksum(self.path, safetensors.torch.save(cpu_tensors), durable=True)
        self._last_save_time = time.monotonic()

    def load(self) -> int:
        """Restore the state, and return the completed steps: 0 without an intact checkpoint."""
        if self.path is None or (content := read_with_checksum(self.path)) is None:
            return 0
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in safetensors.torch.load(content).items():
            prefix, _, name = key.partition("/")
            groups[prefix][name] = tensor
        self.module.load_state_dict(groups.pop("method"))
        run_state = groups.pop("run")
        self.scaler.load_state_dict(
            {name: t.item() for name, t in groups.pop("scaler", {}).items()}
        )
        weights = [w for group in self.optimiser.param_groups for w in group["params"]]
        for index, state in groups.items():
            weight = weights[int(index)]
            # The fused optimiser takes each moment to be laid out in memory as its weight is.
            self.optimiser.state[weight] = {
                name: torch.empty_like(weight).copy_(t) if name != "step" else t.to(weight.device)
                for name, t in state.items()
            }
        self.losses[: len(run_state["losses"])] = run_state["losses"]
        self.random_state = run_state["random"]
        return len(run_state["losses"])
