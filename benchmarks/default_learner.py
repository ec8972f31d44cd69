"""The default learner on FUSeg: accuracy, and a round's time against Deepskin's recipe."""

import math
from collections.abc import Sequence

from benchmarks.common import SEEDS, format_mean_std, load_or_measure
from benchmarks.trials import TrialResult, run_trial
from benchmarks.unet_step import measure_step_seconds

DEEPSKIN_EPOCHS = 150
DEEPSKIN_BATCH_SIZE = 8


def print_summary(
    label_count: int, trials: Sequence[TrialResult], round_seconds: float, step_seconds: float
) -> None:
    """`step_seconds` is the duration of one training step of Deepskin's U-Net."""
    first = trials[0]
    step_count = DEEPSKIN_EPOCHS * math.ceil(label_count / DEEPSKIN_BATCH_SIZE)
    speedup = step_count * step_seconds / round_seconds
    print(f"{label_count} labels ({first.round.labels} trained on), {first.test.photos} tested")
    print(f"  pooled Dice {format_mean_std([trial.test.dice for trial in trials])}")
    print(f"  mean Dice   {format_mean_std([trial.test.mean_dice for trial in trials])}")
    print(f"  {round_seconds:.0f} s, proposing {first.round.proposed}")
    print(f"  {speedup:.1f}× faster than {step_count} plain steps of {step_seconds:.3g} s")
    print(f"  peak memory {max(trial.peak_gb for trial in trials):.2f} GB")


def main() -> None:
    few_label_trials = [run_trial("fuseg", 73, seed=seed, cold_cache=seed == 0) for seed in SEEDS]
    step_timings = load_or_measure(
        "deepskin-step", lambda: {"tuned": measure_step_seconds("tuned")}
    )
    all_label_trials = [run_trial("fuseg", None, seed=seed) for seed in SEEDS]
    step_seconds = step_timings["tuned"]
    print_summary(73, few_label_trials, few_label_trials[0].seconds, step_seconds)
    print_summary(
        810, all_label_trials, max(trial.seconds for trial in all_label_trials), step_seconds
    )


if __name__ == "__main__":
    main()
