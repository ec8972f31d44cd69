"""The published learners on public data. Name sections of `SECTIONS` to run only those."""

import sys
import timeit
from pathlib import Path

import numpy as np
from skimage.segmentation import slic

from annotator.datasets.importing.mask_decoding import read_mask
from annotator.imaging import image_io
from benchmarks.common import DATA_DIRECTORY, SEEDS, format_mean_std, print_row
from benchmarks.trials import measure_accuracy, run_trial
from learner.ops.resize import resize
from learner.ops.soft_labels import compute_superpixels, soften_mask

SUPERVISED_SBCU = "sbcu unlabelled=false"


def print_accuracy(
    dataset: str, label_count: int | None, learner_spec: str, seeds: tuple[int, ...] = SEEDS
) -> None:
    scores = [measure_accuracy(dataset, label_count, learner_spec, seed) for seed in seeds]
    cells = [dataset, str(label_count or "all"), learner_spec]
    cells += [
        format_mean_std([score.dice for score in scores]),
        format_mean_std([score.mean_dice for score in scores]),
    ]
    if len(scores[0].classes) > 1:
        by_class = zip(*(score.classes for score in scores), strict=True)
        cells += [
            format_mean_std([item.dice or 0 for item in class_scores]) for class_scores in by_class
        ]
    print_row(cells)


def measure_few_labels() -> None:
    for learner_spec in ("quick", SUPERVISED_SBCU, "sbcu"):
        print_accuracy("dfutissue", 9, learner_spec)
    for learner_spec in (SUPERVISED_SBCU, "sbcu"):
        print_accuracy("fuseg", 20, learner_spec)


def measure_all_labels() -> None:
    print_accuracy("dfutissue", None, "sbcu")
    print_accuracy("ph2", None, "quick")


def measure_ablation() -> None:
    """Enable SBCU-Net's components one by one, in the paper's order."""
    components = ["edge_decoder", "contrastive", "uncertainty"]
    print_accuracy("dfutissue", 9, "mean-teacher", SEEDS[:1])
    for enabled_count in range(len(components) + 1):
        print_accuracy(
            "dfutissue",
            9,
            " ".join(["sbcu", *(f"{name}=false" for name in components[enabled_count:])]),
            SEEDS[:1],
        )


def measure_soft_labels() -> None:
    print_accuracy("ph2", None, "quick soft_labels=true")
    print_accuracy("dfutissue", 9, "quick soft_labels=true")


def measure_default_rounds() -> None:
    for learner in ("unetpp", "attention-unet", "sbcu"):
        result = run_trial("fuseg", 73, learner)
        print(
            f"{learner} on FUSeg, 73 labels: Dice {result.test.dice:.3f}, mean "
            f"{result.test.mean_dice:.3f}, {result.seconds:.0f} s, {result.peak_gb:.1f} GB"
        )


def _time_soft_label(photo_path: Path) -> tuple[float, float]:
    pixels = resize(image_io.decode_image(photo_path.read_bytes())[0], (500, 375))
    mask = read_mask(
        next((DATA_DIRECTORY / "ph2/pool/masks").glob(f"{photo_path.stem}*")).read_bytes(), 1
    )
    soft_label_seconds = timeit.repeat(
        lambda: soften_mask(mask, compute_superpixels(pixels, 1000), 1), number=1, repeat=3
    )
    slic_seconds = timeit.repeat(lambda: slic(pixels, n_segments=1000), number=1, repeat=3)
    return min(soft_label_seconds), min(slic_seconds)


def measure_soft_label_speed() -> None:
    photo_paths = sorted((DATA_DIRECTORY / "ph2/pool/images").iterdir())[:10]
    soft_label_seconds, slic_seconds = np.mean(
        [_time_soft_label(photo_path) for photo_path in photo_paths], 0
    )
    print(
        f"a soft label {soft_label_seconds:.3f} s, slic alone {slic_seconds:.3f} s: "
        f"{soft_label_seconds / slic_seconds:.2f}×"
    )


SECTIONS = {
    "few_labels": measure_few_labels,
    "all_labels": measure_all_labels,
    "ablation": measure_ablation,
    "soft_labels": measure_soft_labels,
    "default_rounds": measure_default_rounds,
    "soft_label_speed": measure_soft_label_speed,
}

if __name__ == "__main__":
    print("| data | labels | learner | pooled Dice | mean Dice | each class |")
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
