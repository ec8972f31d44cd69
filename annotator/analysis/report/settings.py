"""The rounds' settings and versions as readable tables."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from annotator.rounds.records import RoundSummary

_TITLES = {  # of the settings whose names do not explain them
    "steps": "Training steps",
    "batch": "Batch size",
    "schedule": "Learning rate schedule",
    "threshold": "Foreground threshold",
    "peak": "Minimum peak probability of a region",
    "mirrors": "Flips averaged at test time",
    "alpha": "Weight of the hard-label loss",
    "beta": "Weight of the soft-label loss",
    "patches": "Encoder patches per photo",
    "close_up": "Side of a close-up, in patches",
    "close_ups": "Close-ups for training, at most",
    "looks": "Close-ups per prediction, at most",
    "crop": "Side of a training crop, in patches",
    "size": "Input side, in pixels",
    "encoder_rate": "Relative learning rate of the encoder",
    "unlabelled": "Trains on unlabelled photos",
    "model": "Classifier",
    "scans": "Scan directions",
    "context": "Radius of the spatial context, in pixels",
    "whitening": "Regularisation of the whitening",
    "within_classes": "Whitens within classes",
    "noise": "Input noise in training",
    "pixels": "Training pixels per class, at most",
    "folds": "Cross-validation folds",
    "hold_out": "Held-out unit",
    "block": "Side of a held-out block, in pixels",
}
_SOFT_LABEL_SETTINGS = ("superpixels", "alpha", "beta")
_TRAINED_ENCODER_SETTINGS = (
    *("encoder", "size", "epochs", "augmentation"),
    *("encoder_rate", "trained_blocks", "layer_decay"),
)


@dataclass(frozen=True)
class RoundTable:
    """Consecutive rounds with equal values share a column."""

    headings: list[str]
    rows: dict[str, list[str]]  # by name

    @staticmethod
    def get_title(name: str) -> str:
        return _TITLES.get(name, name.replace("_", " ").capitalize())


def _format_value(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:g}" if isinstance(value, float) else str(value)


def _list_effective_settings(round_: RoundSummary) -> dict[str, str]:
    """Omit settings that had no effect, and state the folds as they ran."""
    settings = dict(round_.settings)
    unused_names: list[str] = []
    if not settings.get("soft_labels"):
        unused_names += _SOFT_LABEL_SETTINGS
    if "frozen_encoder" in settings:
        is_trained = settings.get("trainable_encoder")
        unused_names += ("frozen_encoder", "close_ups") if is_trained else _TRAINED_ENCODER_SETTINGS
    if settings.get("model", "mbnet") != "mbnet":
        unused_names.append("scans")
    if "folds" in settings:
        settings["folds"] = len(round_.folds.by_fold) if round_.folds else 0
        settings["hold_out"] = round_.folds.unit if round_.folds else None
    if settings.get("steps") is None and not settings.get("epochs"):
        settings["steps"] = "automatic"
    return {"learner": round_.learner} | {
        name: _format_value(value)
        for name, value in settings.items()
        if value is not None and name not in unused_names
    }


def _build_table(
    rounds: Sequence[RoundSummary], get_values: Callable[[RoundSummary], Mapping[str, str]]
) -> RoundTable:
    headings, columns = [], []
    for values, members in groupby(rounds, get_values):
        first, *rest = (round_.number for round_ in members)
        headings.append(f"Rounds {first}–{rest[-1]}" if rest else f"Round {first}")
        columns.append(values)
    names = dict.fromkeys(name for column in columns for name in column)
    return RoundTable(headings, {name: [c.get(name, "–") for c in columns] for name in names})


def tabulate_settings(rounds: Sequence[RoundSummary]) -> RoundTable:
    return _build_table(rounds, _list_effective_settings)


def tabulate_versions(rounds: Sequence[RoundSummary]) -> RoundTable:
    return _build_table(rounds, lambda round_: round_.versions | {"device": round_.device})
