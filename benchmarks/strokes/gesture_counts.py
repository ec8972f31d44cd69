"""Gestures that repair a held-out photo's mask, by stroke style and by what the tool knows."""

import numpy as np

from annotator.analysis.simulation.reviewer import MAX_GUIDED_GESTURES
from benchmarks.common import print_row
from benchmarks.strokes.samples import load_samples
from benchmarks.strokes.sessions import Conditions, count_gestures, generate_dice_scores

TARGETS = {"dfutissue": 0.8, "fuseg": 0.9, "ph2": 0.95}
ROWS = {
    "strokes": Conditions(),
    "loose strokes": Conditions(("loose",)),
    "taps": Conditions(("tap",)),
    "strokes, by colour alone": Conditions(has_embedding=False),
    "strokes on a blank photo": Conditions(has_model=False, is_blank=True),
}


def measure_cell(dataset: str, conditions: Conditions) -> str:
    counts = [
        count_gestures(
            generate_dice_scores(sample, conditions, np.random.default_rng(seed)),
            TARGETS[dataset],
            MAX_GUIDED_GESTURES,
        )
        for seed, sample in enumerate(load_samples(dataset)[1])
    ]
    mean_count = np.mean([MAX_GUIDED_GESTURES if count is None else count for count in counts])
    return f"{mean_count:.1f}, {np.mean([count is not None for count in counts]):.0%}"


def main() -> None:
    print_row(["", *(f"{dataset}, to {dice}" for dataset, dice in TARGETS.items())])
    for name, conditions in ROWS.items():
        print_row([name, *(measure_cell(dataset, conditions) for dataset in TARGETS)])


if __name__ == "__main__":
    main()
