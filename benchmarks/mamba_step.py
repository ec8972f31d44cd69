"""A training step of one Mamba block on 2,048 spectra of 260 bands, against mambapy's."""

import timeit
from collections.abc import Callable

import torch
from mambapy.mamba import MambaBlock as ReferenceMambaBlock
from mambapy.mamba import MambaConfig

from learner.networks.mamba import MambaBlock
from learner.runtime.device import keep_freed_memory


def time_training_step(
    block: torch.nn.Module, forward: Callable[[], torch.Tensor], repeat_count: int
) -> float:
    optimiser = torch.optim.Adam(block.parameters())

    def run_step() -> None:
        optimiser.zero_grad()
        forward().square().mean().backward()
        optimiser.step()

    return min(timeit.repeat(run_step, number=1, repeat=repeat_count))


if __name__ == "__main__":
    keep_freed_memory()
    spectra = torch.randn(2048, 260)
    block = MambaBlock()
    reference_block = ReferenceMambaBlock(MambaConfig(1, 1))
    seconds = time_training_step(block, lambda: block(spectra.T.contiguous()), 10)
    reference_seconds = time_training_step(
        reference_block, lambda: reference_block(spectra[..., None]), 4
    )
    print(
        f"annotator {seconds:.3f} s, mambapy {reference_seconds:.3f} s: "
        f"{reference_seconds / seconds:.1f}× faster"
    )
