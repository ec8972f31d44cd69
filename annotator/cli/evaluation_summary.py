"""Print an evaluation as text."""

from pathlib import Path

from annotator.analysis.evaluation.results import Evaluation, Overlap
from annotator.cli.common import print_table
from annotator.cli.escaping import escape_line
from annotator.utils.formatting import format_count, format_number, format_p_value, format_percent
from learner.metrics.estimates import Difference
from learner.metrics.results import DiceScores

_WORST_PHOTO_COUNT = 5
_METRICS = {  # by field: the title and the number format
    "dice": ("Dice", ".3f"),
    "iou": ("IoU", ".3f"),
    "precision": ("precision", ".3f"),
    "sensitivity": ("sensitivity", ".3f"),
    "asd": ("ASD, px", ".1f"),
    "hd95": ("HD95, px", ".1f"),
}
_OVERLAP_MARKS = {
    Overlap.PHOTO: "this photo",
    Overlap.PATIENT: "this patient",
    Overlap.UNKNOWN: "unknown",
    Overlap.NONE: "no",
}


def _format_dice(scores: DiceScores | Difference, format_spec: str = ".3f") -> list[str]:
    return [
        format_number(scores.dice, scores.dice_interval, format_spec, scores.no_interval),
        format_number(scores.mean_dice, scores.mean_dice_interval, format_spec, scores.no_interval),
    ]


def _print_headline(evaluation: Evaluation) -> None:
    photos = format_count(evaluation.photos, "photo")
    patients = format_count(evaluation.patients or 0, "patient")
    if all(row.patient for row in evaluation.rows):
        photos += f" of {patients}"
    headline = f"Scored {evaluation.model} on {evaluation.data}: {photos}, {evaluation.split}."
    print(escape_line(headline), "Intervals are 95%.")
    rows = [["all photos" if evaluation.unseen else evaluation.model, *_format_dice(evaluation)]]
    if unseen := evaluation.unseen:
        rows.append([f"the {unseen.photos} not trained on", *_format_dice(unseen)])
    if against := evaluation.against:
        rows.append([against.model, *_format_dice(against.scores)])
        rows.append(["paired difference", *_format_dice(against.difference, "+.3f")])
    print()
    print_table(["", "Dice", "mean Dice"], rows)
    if against and against.difference.p_value is not None:
        p_value = format_p_value(against.difference.p_value)
        print(f"Paired t-test on the patients' mean Dice: {p_value}.")
    if evaluation.fold_dice:
        print(f"Dice by fold: {', '.join(map(format_number, evaluation.fold_dice))}.")
    accuracy = format_number(evaluation.pixel_accuracy, evaluation.pixel_accuracy_interval)
    print(f"Pixel accuracy {accuracy}.\n")


def _print_classes(evaluation: Evaluation) -> None:
    rows = [["photos", *(str(scores.photos) for scores in evaluation.classes)]]
    for field, (title, format_spec) in _METRICS.items():
        cells = (
            format_number(getattr(scores, field), getattr(scores, f"{field}_interval"), format_spec)
            for scores in evaluation.classes
        )
        rows.append([title, *cells])
    print_table(["", *(scores.name for scores in evaluation.classes)], rows)


def _print_areas(evaluation: Evaluation) -> None:
    rows = []
    for item in evaluation.area_agreement:
        format_spec = item.format_spec
        rows.append(
            [
                f"{item.class_name or 'total'}, {item.unit}",
                item.photos,
                format_number(item.bias, item.bias_interval, format_spec),
                item.limits and " to ".join(format(limit, format_spec) for limit in item.limits),
                format_percent(item.within_limits),
            ]
        )
    header = ["area, predicted - true", "photos", "bias", "limits of agreement", "within them"]
    print_table(header, rows)


def print_evaluation(evaluation: Evaluation, output_directory: Path | None) -> None:
    _print_headline(evaluation)
    _print_classes(evaluation)
    print()
    _print_areas(evaluation)
    print()
    print_table(
        ["subgroup", "photos", "Dice", "mean Dice"],
        ([f"{s.column}: {s.value}", s.photos, *_format_dice(s)] for s in evaluation.subgroups),
    )
    print()
    print_table(
        ["worst photos", "Dice", "trained on"],
        (
            [row.image, format_number(row.dice), _OVERLAP_MARKS[row.overlap]]
            for row in evaluation.rows[:_WORST_PHOTO_COUNT]
        ),
    )
    print("", *map(escape_line, evaluation.warnings), sep="\n")
    if output_directory:
        print(f"The tables, the Bland-Altman plot and the pictures are in {output_directory}.")
    else:
        print("--out DIRECTORY writes a row and a picture for each photo, and a Bland-Altman plot.")
