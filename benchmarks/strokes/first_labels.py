"""Actions for a project's first labels, on blank photos, with strokes and with boxes."""

from functools import partial

from annotator.analysis.simulation.config import RepairTool, SimulationConfig
from annotator.analysis.simulation.runner import simulate
from annotator.datasets.importing import ImportOptions
from benchmarks.common import DATA_DIRECTORY, load_or_measure, print_row
from benchmarks.trials import PRESETS

TOOLS: tuple[RepairTool, ...] = ("strokes", "box")


def measure_first_labels(dataset: str, tool: RepairTool) -> dict:
    pool_directory = DATA_DIRECTORY / dataset / "pool"
    config = SimulationConfig(
        preset=PRESETS[dataset],
        import_options=ImportOptions(masks=pool_directory / "masks"),
        rounds=0,
        concurrent=False,
        tool=tool,
    )
    return simulate(pool_directory / "images", config).model_dump()


def main() -> None:
    print_row(["", *(f"{tool}: actions, labels" for tool in TOOLS)])
    for dataset in PRESETS:
        results = [
            load_or_measure(
                f"first-labels-{dataset}-{tool}", partial(measure_first_labels, dataset, tool)
            )
            for tool in TOOLS
        ]
        print_row([dataset, *(f"{r['actions']}, {r['labels_gained']}" for r in results)])


if __name__ == "__main__":
    main()
