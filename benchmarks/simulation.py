"""A simulated reviewer's actions per label, and the accuracy of a model trained on its labels."""

import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from annotator.analysis.simulation.config import SimulationConfig
from annotator.analysis.simulation.results import Simulation
from annotator.analysis.simulation.runner import simulate
from annotator.datasets.importing import ImportOptions
from benchmarks.common import (
    DATA_DIRECTORY,
    SEEDS,
    WORK_DIRECTORY,
    format_mean_std,
    load_or_measure,
)
from benchmarks.trials import measure_accuracy

_alternating = partial(SimulationConfig, concurrent=False)
_tissues = partial(_alternating, preset="burn-depth")
SCENARIOS = {
    "tissues": ("dfutissue", _tissues(20), SEEDS),
    "tissues from none": ("dfutissue", _tissues(0), SEEDS[:1]),
    "fuseg": ("fuseg", _alternating(73, until=0.99), SEEDS[:1]),
    "strict": ("fuseg", _alternating(73, accept_at=0.9), SEEDS[:1]),
    "deepskin": ("fuseg", _alternating(73, policy="deepskin", rounds=4), SEEDS[:1]),
    "concurrent": ("fuseg", SimulationConfig(0, tool="box"), SEEDS[:1]),
}


def run_scenario(name: str, seed: int) -> Simulation:
    dataset, config, _ = SCENARIOS[name]
    pool_directory = DATA_DIRECTORY / dataset / "pool"
    output_directory = WORK_DIRECTORY / "simulations" / f"{name}-{seed}"
    config = replace(
        config, seed=seed, import_options=ImportOptions(masks=pool_directory / "masks")
    )

    def measure() -> dict:
        return simulate(
            pool_directory / "images",
            config,
            output_directory,
            # Encoding is part of the wait.
            cache_directory=None if config.concurrent else WORK_DIRECTORY / "cache",
        ).model_dump()

    return Simulation(**load_or_measure(f"simulation-{name}-{seed}", measure))


def measure_final_dice(name: str, seed: int) -> tuple[float, float]:
    """Return the test Dice from training on the simulation's labels, and on all ground truth."""
    output_directory = WORK_DIRECTORY / "simulations" / f"{name}-{seed}"
    masks = output_directory.with_name(f"{output_directory.name}-masks")
    shutil.copytree(output_directory / "labels", masks, dirs_exist_ok=True)
    for stem in run_scenario(name, seed).seed_stems:
        shutil.copyfile(DATA_DIRECTORY / "fuseg/pool/masks" / f"{stem}.png", masks / f"{stem}.png")
    simulated_dice = measure_accuracy("fuseg", masks, "quick", seed).dice
    return simulated_dice, measure_accuracy("fuseg", None, "quick", seed).dice


def print_metric(name: str, values: Sequence[float]) -> None:
    print(f"  {name:28} {format_mean_std(values) if values else 'never'}", flush=True)


def print_results(results: Sequence[Simulation]) -> None:
    print_metric("fraction labelled", [result.labelled_share for result in results])
    print_metric("actions per label", [result.actions_per_label or 0 for result in results])
    print_metric(
        "actions per distinct label",
        [result.actions / result.distinct_labels_gained for result in results],
    )
    milestones = [milestone for result in results for milestone in result.milestones]
    print_metric(
        "actions per label, to 80%",
        [milestone.actions_per_label for milestone in milestones if milestone.share == 0.8],
    )
    print_metric("fraction of time waiting", [result.waiting_share for result in results])
    print_metric("Dice of the labels", [result.label_dice or 0 for result in results])
    for result in results:
        print(f"  {result.actions_by_kind}")
        for summary in result.rounds:
            print(f"    {summary}", flush=True)


def main(names: list[str]) -> None:
    for name in names:
        _, _, seeds = SCENARIOS[name]
        results = [run_scenario(name, seed) for seed in seeds]
        print(f"{name}: {results[0].ended}")
        print_results(results)
        if name == "fuseg":
            simulated_dice, ground_truth_dice = zip(
                *(measure_final_dice(name, seed) for seed in seeds), strict=True
            )
            print_metric("test Dice", simulated_dice)
            print_metric("test Dice from ground truth", ground_truth_dice)


if __name__ == "__main__":
    main(sys.argv[1:] or list(SCENARIOS))
