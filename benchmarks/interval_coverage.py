"""The coverage and width of each 95% interval, beside the percentile bootstrap of commit 1a8018c.

    python -m benchmarks.interval_coverage [--seed N] [--sizes N ...] [--home HOME ...] [--details]

Samples are drawn from large populations, whose metric is the true value. `--seed` draws the samples
and the random populations. `--home` takes a home's scored test photos as the population.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit
from scipy.stats import norm

from annotator.cli.common import print_table
from annotator.projects.repository import find_project, get_round_in_use
from annotator.rounds.score_sets import StoredCounts
from annotator.storage.home import Home
from learner.metrics.intervals import RESAMPLES, compute_mean_limits
from learner.metrics.kappa import compute_item_terms, compute_kappa, compute_kappa_limits
from learner.metrics.segmentation import compute_dice_limits, compute_pooled_dice
from learner.metrics.significance import SIGNIFICANCE_LEVEL, compute_p_value

SAMPLE_SIZES = (2, 3, 4, 5, 7, 10, 15, 20, 30, 50)
POPULATION_SIZE = 20_000  # in a population
_SAMPLES_PER_BATCH = 100


@dataclass(frozen=True)
class WoundPopulation:
    """A population of patients, and a model's results on them."""

    dice: float = 0.88  # of the median wound that is not missed
    dice_std: float = 0.5  # standard deviation of its logit
    area_std: float = 1.2  # standard deviation of log area: 95% lie within a factor of 110
    uniform_log_area: bool = False  # else normal
    area_effect: float = 0  # on the logit of Dice, for each standard deviation of log area
    failure_rate: float = 0  # of patients whose wound is missed entirely
    failure_area_effect: float = 0  # on its logarithm
    photos_per_patient: float = 1  # the mean of a geometric distribution
    prevalences: tuple[float, ...] = (1,)  # the fraction of patients with each class
    false_positive_rate: float = 0  # of photos without a class, in which the model finds some


@dataclass(frozen=True)
class ReaderPopulation:
    """A population of proposals, and readers who each misjudge some."""

    acceptance_rate: float = 0.7
    error_rates: tuple[float, ...] = (0.05, 0.05)  # of each reader
    hard_rate: float = 0  # of patients on whose proposals every verdict is random
    photos_per_patient: float = 1


NAMED_WOUNDS = {  # the method's constants were chosen on populations like these
    "similar areas": WoundPopulation(area_std=0.5),
    "areas vary 100-fold": WoundPopulation(area_std=1.33, uniform_log_area=True),
    "3% failures": WoundPopulation(0.93, 0.3, failure_rate=0.03),
    "10% failures": WoundPopulation(0.93, 0.3, failure_rate=0.1),
    "5% failures, else near perfect": WoundPopulation(0.98, 0.2, 0.1, failure_rate=0.05),
    "unequal photos": WoundPopulation(failure_rate=0.05, photos_per_patient=4),
    "small wounds fail": WoundPopulation(
        area_std=1.5, area_effect=0.8, failure_rate=0.05, failure_area_effect=-1
    ),
    "large wounds fail": WoundPopulation(
        area_effect=-0.5, failure_rate=0.03, failure_area_effect=0.5
    ),
    "poor model": WoundPopulation(0.4, 1.5, area_effect=0.5, photos_per_patient=3),
    "rare class": WoundPopulation(
        0.7, 1, failure_rate=0.15, prevalences=(0.9, 0.5, 0.15), false_positive_rate=0.2
    ),
}
# No interval of a useful width can allow for giant wounds that the sample lacks.
LARGE_WOUND_FAILURES = WoundPopulation(failure_rate=0.02, failure_area_effect=2)
NAMED_READERS = {
    "high agreement": ReaderPopulation(0.7, (0.02, 0.02)),
    "nearly all accepted": ReaderPopulation(0.93, (0.01, 0.03), photos_per_patient=3),
    "a few hard patients": ReaderPopulation(0.6, (0, 0), hard_rate=0.1, photos_per_patient=5),
    "three readers": ReaderPopulation(0.8, (0.05, 0.1, 0.2), photos_per_patient=2),
}


def sample_wound_population(rng: np.random.Generator, class_count: int) -> WoundPopulation:
    return WoundPopulation(
        dice=rng.uniform(0.5, 0.97),
        dice_std=rng.uniform(0.2, 1.2),
        area_std=rng.uniform(0.3, 1.6),
        uniform_log_area=rng.random() < 0.5,
        area_effect=rng.uniform(-0.4, 0.9),
        failure_rate=rng.uniform(0, 0.45) ** 2,
        failure_area_effect=rng.uniform(-1, 0.5),
        photos_per_patient=int(rng.choice([1, 2, 5])),
        prevalences=(rng.uniform(0.8, 1), *rng.uniform(0.05, 0.6, class_count - 1)),
        false_positive_rate=rng.uniform(0, 0.4),
    )


def sample_reader_population(rng: np.random.Generator) -> ReaderPopulation:
    return ReaderPopulation(
        acceptance_rate=rng.uniform(0.3, 0.95),
        error_rates=tuple(rng.uniform(0, 0.45, rng.choice([2, 3])) ** 2),
        hard_rate=rng.uniform(0, 0.15),
        photos_per_patient=int(rng.choice([1, 2, 5])),
    )


def sample_patient_ids(rng: np.random.Generator, photos_per_patient: float) -> np.ndarray:
    return np.repeat(
        np.arange(POPULATION_SIZE), rng.geometric(1 / photos_per_patient, POPULATION_SIZE)
    )


def generate_counts(
    rng: np.random.Generator, wounds: WoundPopulation, patient_ids: np.ndarray
) -> np.ndarray:
    """Return TP, FP and FN pixel counts, shape (photos, classes, 3), for `patient_ids`."""
    shape = (POPULATION_SIZE, len(wounds.prevalences))
    photo_shape = (len(patient_ids), shape[1])
    z = rng.uniform(-(3**0.5), 3**0.5, shape) if wounds.uniform_log_area else rng.normal(size=shape)
    area = 5000 * np.exp(wounds.area_std * z[patient_ids] + 0.3 * rng.normal(size=photo_shape))
    noise = 0.8 * rng.normal(size=shape)[patient_ids] + 0.6 * rng.normal(size=photo_shape)
    dice = expit(logit(wounds.dice) + wounds.dice_std * noise + wounds.area_effect * z[patient_ids])
    risk = np.exp(wounds.failure_area_effect * z)
    dice[(rng.random(shape) < wounds.failure_rate * risk / risk.mean())[patient_ids]] = 0
    missed_fraction = rng.beta(2, 2, photo_shape)  # of the wrong pixels
    # Split 2 * TP + FP + FN by Dice and `missed_fraction`, then scale TP + FN to the area.
    counts = np.stack(
        [dice / 2, (1 - dice) * (1 - missed_fraction), (1 - dice) * missed_fraction], -1
    )
    counts *= (area / np.maximum(counts[..., 0] + counts[..., 2], 0.25))[..., None]
    is_absent = (rng.random(shape) >= wounds.prevalences)[patient_ids]
    is_false_positive = rng.random(photo_shape) < wounds.false_positive_rate
    counts[is_absent] = 0
    counts[..., 1] += np.where(is_absent & is_false_positive, 0.1 * area, 0)
    return counts.round()


def sum_by_patient(values: np.ndarray, patient_ids: np.ndarray) -> np.ndarray:
    totals = np.zeros((patient_ids.max() + 1, *values.shape[1:]))
    np.add.at(totals, patient_ids, values)
    return totals


@dataclass(frozen=True)
class Case:
    """One metric in one population."""

    metric: str
    population: str
    totals: np.ndarray  # (patients, ...)
    statistic: Callable[[np.ndarray], np.ndarray]  # of sums of `totals`
    compute_limits: Callable[[np.ndarray], np.ndarray]


def compute_mean(sums: np.ndarray) -> np.ndarray:
    return sums[..., 0] / sums[..., 1]


def compute_class_dice(sums: np.ndarray) -> np.ndarray:
    return np.where(sums.any((-1, -2)), compute_pooled_dice(sums), np.nan)


def build_dice_cases(name: str, counts: np.ndarray, patient_ids: np.ndarray) -> Iterator[Case]:
    totals = sum_by_patient(counts, patient_ids)
    if counts.shape[1] == 1:
        yield Case("Dice", name, totals, compute_pooled_dice, compute_dice_limits)
    else:
        yield Case("Dice, three classes", name, totals, compute_pooled_dice, compute_dice_limits)
        rarest = totals[:, [np.count_nonzero(totals[..., 0] + totals[..., 2], 0).argmin()]]
        yield Case("Dice of a rare class", name, rarest, compute_class_dice, compute_dice_limits)
    photo_totals = sum_by_patient(
        np.c_[compute_pooled_dice(counts), np.ones(len(patient_ids))], patient_ids
    )
    yield Case("mean Dice", name, photo_totals, compute_mean, compute_mean_limits)


def build_wound_cases(
    rng: np.random.Generator, name: str, wounds: WoundPopulation
) -> Iterator[Case]:
    patient_ids = sample_patient_ids(rng, wounds.photos_per_patient)
    return build_dice_cases(name, generate_counts(rng, wounds, patient_ids), patient_ids)


def build_kappa_case(rng: np.random.Generator, name: str, readers: ReaderPopulation) -> Case:
    patient_ids = sample_patient_ids(rng, readers.photos_per_patient)
    latent = 0.8 * rng.normal(size=POPULATION_SIZE)[patient_ids] + 0.6 * rng.normal(
        size=len(patient_ids)
    )
    is_hard = (rng.random(POPULATION_SIZE) < readers.hard_rate)[patient_ids, None]
    error_rates = np.where(is_hard, 0.5, readers.error_rates)
    is_good = latent < norm.ppf(readers.acceptance_rate)
    verdicts = is_good[:, None] ^ (rng.random(error_rates.shape) < error_rates)
    terms = compute_item_terms([dict(enumerate(row)) for row in verdicts.tolist()])
    return Case(
        "kappa", name, sum_by_patient(terms, patient_ids), compute_kappa, compute_kappa_limits
    )


def build_cases(
    rng: np.random.Generator,
    wounds: Mapping[str, WoundPopulation],
    readers: Mapping[str, ReaderPopulation],
) -> Iterator[Case]:
    for name, population in wounds.items():
        yield from build_wound_cases(rng, name, population)
    for name, item in readers.items():
        yield build_kappa_case(rng, name, item)


def load_home_cases(path: str) -> Iterator[Case]:
    home = Home(path)
    project = find_project(home)
    with home.read() as session:
        round_ = get_round_in_use(session, project)
        if round_ is None:
            raise SystemExit(f"{path} has no round.")
        stored = StoredCounts.load(session, project, [round_.id])
    masks = stored.by_round[round_.id]
    _, patient_ids = np.unique(
        [stored.groups[image_id] for image_id, _ in masks], return_inverse=True
    )
    return build_dice_cases(path, np.array([*masks.values()]), patient_ids)


def compute_percentile_limits(samples: np.ndarray, statistic: Callable) -> np.ndarray:
    """Return the limits by the released method, for `samples` (samples, patients, ...)."""
    sample_count, size = samples.shape[:2]
    weights = np.random.default_rng(0).multinomial(size, np.full(size, 1 / size), RESAMPLES)
    sums = weights.astype(float) @ samples.reshape(sample_count, size, -1)
    values = np.sort(statistic(sums.reshape(sample_count, RESAMPLES, *samples.shape[2:])))
    last = np.maximum(np.isfinite(values).sum(-1) - 1, 0)  # NaN is sorted to the end
    return values[np.arange(sample_count), np.outer([0.025, 0.975], last).round().astype(int)]


@dataclass(frozen=True)
class Coverage:
    """Statistics over the samples for which an interval is defined."""

    sample_count: int
    coverage: float
    width: float


def measure_coverage(
    rng: np.random.Generator, case: Case, size: int, sample_count: int, released: bool = False
) -> Coverage:
    truth = case.statistic(case.totals.sum(0))
    batches = []
    for _ in range(sample_count // _SAMPLES_PER_BATCH):
        samples = case.totals[rng.integers(len(case.totals), size=(_SAMPLES_PER_BATCH, size))]
        batches.append(
            compute_percentile_limits(samples, case.statistic)
            if released
            else case.compute_limits(samples)
        )
    limits = np.concatenate(batches, 1)
    low, high = limits[:, np.isfinite(limits).all(0)]
    if not len(low):
        return Coverage(0, np.nan, np.nan)
    return Coverage(len(low), np.mean((low <= truth) & (truth <= high)), np.mean(high - low))


def measure_gate(
    rng: np.random.Generator,
    wounds: WoundPopulation,
    size: int,
    dice_drop: float,
    sample_count: int,
) -> tuple[float, float]:
    """Return the refusal rates of the gate and the released gate, if Dice falls by `dice_drop`."""
    patient_ids = sample_patient_ids(rng, wounds.photos_per_patient)
    old, new = (compute_pooled_dice(generate_counts(rng, wounds, patient_ids)) for _ in range(2))
    totals = sum_by_patient(
        np.c_[(new - dice_drop).clip(0) - old, np.ones(len(patient_ids))], patient_ids
    )
    samples = totals[rng.integers(POPULATION_SIZE, size=(sample_count, size))]
    is_worse = compute_p_value(compute_mean(samples)) < SIGNIFICANCE_LEVEL
    return (
        np.mean(is_worse & (compute_mean(samples.sum(1)) < 0)),
        np.mean(compute_percentile_limits(samples, compute_mean)[1] < 0),
    )


def print_coverage(title: str, cases: Iterator[Case], options: argparse.Namespace) -> None:
    """Print each metric's lowest coverage over the populations, and its median mean width."""
    rng = np.random.default_rng([options.seed, 1])
    results = defaultdict(list)
    for case in cases:
        name = f"{case.metric}; {case.population}" if options.details else case.metric
        for method, count in [("now", options.samples), ("released", options.samples // 2)]:
            results[name, method].append(
                [
                    measure_coverage(rng, case, size, count, method == "released")
                    for size in options.sizes
                ]
            )
    rows = []
    for (name, method), population_results in sorted(results.items()):
        cells = []
        for size_results in zip(*population_results, strict=True):
            valid_results = [
                item for item in size_results if item.sample_count >= _SAMPLES_PER_BATCH
            ]
            cells.append(
                f"{min(item.coverage for item in valid_results):.0%} "
                f"{np.median([item.width for item in valid_results]):.2f}"
                if valid_results
                else None
            )
        rows.append([name, method, *cells])
    print(f"\n{title}: lowest coverage and median width, by number of patients", flush=True)
    print_table(["metric", "method", *map(str, options.sizes)], rows)


def print_gate(options: argparse.Namespace) -> None:
    rng = np.random.default_rng([options.seed, 2])
    sizes = [size for size in options.sizes if size >= 3]
    wounds = replace(NAMED_WOUNDS["3% failures"], dice=0.88, dice_std=0.5, photos_per_patient=2)
    print("\nThe gate: new models refused, now and (released), by number of patients")
    rows = []
    for dice_drop in (0, 0.05, 0.2, 0.8):
        rates = [measure_gate(rng, wounds, size, dice_drop, options.samples) for size in sizes]
        rows.append([dice_drop, *(f"{now:.1%} ({released:.1%})" for now, released in rates)])
    print_table(["Dice lower by", *map(str, sizes)], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=16)
    parser.add_argument("--sizes", type=int, nargs="+", default=SAMPLE_SIZES)
    parser.add_argument("--samples", type=int, default=1000, help="of each population and size")
    parser.add_argument("--home", nargs="+", default=[])
    parser.add_argument("--details", action="store_true", help="a row for each population")
    options = parser.parse_args()
    if options.home:
        for path in options.home:
            print_coverage(path, load_home_cases(path), options)
        return
    rng = np.random.default_rng(options.seed)
    print_coverage("Named populations", build_cases(rng, NAMED_WOUNDS, NAMED_READERS), options)
    wounds = {f"random {i:02}": sample_wound_population(rng, 1 if i % 4 else 3) for i in range(12)}
    readers = {f"random {i:02}": sample_reader_population(rng) for i in range(6)}
    print_coverage("Random populations", build_cases(rng, wounds, readers), options)
    large_wound_cases = build_wound_cases(rng, "giant failures", LARGE_WOUND_FAILURES)
    print_coverage(
        "A known limit, where the few largest wounds are missed", large_wound_cases, options
    )
    print_gate(options)


if __name__ == "__main__":
    main()
