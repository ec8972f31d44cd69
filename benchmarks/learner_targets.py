"""The accuracy and speed targets of the learners, on a CPU or a GPU. It resumes when stopped."""

import argparse
import multiprocessing
import os
import statistics
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

from benchmarks.common import format_mean_std, is_measured, print_row
from benchmarks.draws import Draw, DrawResult, measure_draw
from benchmarks.release_speed import print_release_speed
from learner.core.settings import DEFAULT_VIT

SBCU = f"sbcu trainable_encoder=true encoder={DEFAULT_VIT}"
RELEASE_ROW = "release_speed"
FINAL_ROW = "dfutissue_test"  # runs only if it is named, because a test set is scored once


@dataclass(frozen=True)
class Row:
    dataset: str
    label_count: int | None
    learner_specs: tuple[str, ...]  # the last is compared with the best of the others
    seed_count: int = 3
    scored_on: str = "pool"


ROWS = {
    "cpu": {
        "dfutissue_20": Row("dfutissue", 20, ("quick", "finetune")),
        "fuseg_20": Row("fuseg", 20, ("quick", "finetune")),
        "ph2_20": Row("ph2", 20, ("quick", "finetune")),
        "pool_gain": Row("dfutissue", 9, (f"{SBCU} unlabelled=false", SBCU), seed_count=1),
        FINAL_ROW: Row("dfutissue", None, ("finetune",), scored_on="test"),
    },
    "gpu": {
        "fuseg_73": Row("fuseg", 73, ("finetune",), scored_on="test"),
        "fuseg_all": Row("fuseg", None, ("finetune",), scored_on="test"),
        "dfutissue_20": Row("dfutissue", 20, ("quick", "finetune")),
        "pool_gain": Row(
            "dfutissue", 9, ("quick", "finetune", f"{SBCU} unlabelled=false", SBCU), 5
        ),
        FINAL_ROW: Row("dfutissue", None, ("finetune",), scored_on="test"),
    },
}


def list_draws(row: Row, seed: int, hardware: str) -> list[Draw]:
    return [
        Draw(row.dataset, row.label_count, spec, seed, row.scored_on, hardware)
        for spec in row.learner_specs
    ]


def print_learner(row_name: str, learner_spec: str, results: list[DrawResult]) -> None:
    by_class = zip(*(result.scores.classes for result in results), strict=True)
    intervals = [result.scores.dice_interval for result in results]
    print_row(
        [
            row_name,
            f"{learner_spec} ({results[0].device})",
            str(len(results)),
            format_mean_std([result.scores.dice for result in results]),
            ", ".join(f"{low:.3f}–{high:.3f}" for low, high in filter(None, intervals)),
            format_mean_std([result.scores.mean_dice for result in results]),
            ", ".join(format_mean_std([c.dice or 0 for c in scores]) for scores in by_class),
            f"{max(result.seconds for result in results):.0f}",
            f"{max(result.cpu_seconds for result in results):.0f}",
        ]
    )


def print_results(row_name: str, row: Row, hardware: str) -> None:
    """Print the seeds at which every learner of `row` has been measured."""
    draws_by_seed = [list_draws(row, seed, hardware) for seed in range(row.seed_count)]
    results = [
        [*map(measure_draw, draws)]
        for draws in draws_by_seed
        if all(is_measured(draw.name) for draw in draws)
    ]
    if not results:
        return print_row([row_name, "not measured"])
    dice_by_learner = []
    for spec, learner_results in zip(row.learner_specs, zip(*results, strict=True), strict=True):
        print_learner(row_name, spec, list(learner_results))
        dice_by_learner.append([result.scores.dice for result in learner_results])
    *baselines, candidate = dice_by_learner
    if baselines:
        best = max(baselines, key=statistics.mean)
        gains = [new - old for new, old in zip(candidate, best, strict=True)]
        print_row([row_name, "paired gain", str(len(gains)), format_mean_std(gains)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hardware", choices=ROWS)
    parser.add_argument("rows", nargs="*", help=f"default: all except {FINAL_ROW}")
    parser.add_argument("--seeds", type=int, default=5, help="the most seeds to measure; 0 reports")
    parser.add_argument("--jobs", type=int, default=1, help="processes, which slow one another")
    arguments = parser.parse_args()
    hardware, choices = arguments.hardware, [*ROWS[arguments.hardware], RELEASE_ROW]
    names = arguments.rows or [name for name in choices if name != FINAL_ROW]
    if not set(names) <= set(choices):
        parser.error(f"rows must be among {', '.join(choices)}, got {', '.join(names)}")
    os.environ.setdefault("ANNOTATOR_DEVICE", "cpu" if hardware == "cpu" else "cuda")
    rows = {name: ROWS[hardware][name] for name in names if name != RELEASE_ROW}
    draws = [
        draw
        for seed in range(arguments.seeds)
        for row in rows.values()
        for draw in list_draws(row, seed, hardware)
        if seed < row.seed_count and not is_measured(draw.name)
    ]
    # Spawned, because a forked process cannot use CUDA.
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        for draw, result in zip(draws, pool.map(measure_draw, draws), strict=True):
            print(f"{draw.name}: Dice {result.scores.dice:.3f}, {result.seconds:.0f} s", flush=True)
    header = "row, learner, seeds, pooled Dice, intervals, mean Dice, each class, s, CPU s"
    print_row(header.split(", "))
    for name, row in rows.items():
        print_results(name, row, hardware)
    if RELEASE_ROW in names:
        print_release_speed(hardware, may_measure=arguments.seeds > 0)


if __name__ == "__main__":
    main()
