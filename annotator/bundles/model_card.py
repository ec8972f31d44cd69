"""The model card: a bundle's manifest as a Markdown page."""

from collections.abc import Iterable, Iterator, Sequence

from annotator.formats.data_card import ORIGIN_DESCRIPTIONS, escape_markdown
from annotator.projects.modality import load_modality
from annotator.rounds.bundle_manifest import GRAPH_FILENAME, MANIFEST_FILENAME, BundleManifest
from annotator.rounds.records import Scored
from annotator.spectral.bands import Bands
from annotator.utils.formatting import format_count, format_number
from learner.metrics.results import DiceScores
from learner.spectral.scores import FoldScores

_GRAPH_USAGE = f"""\
`{GRAPH_FILENAME}` needs only ONNX Runtime:

```python
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime sends telemetry by default
import onnxruntime

session = onnxruntime.InferenceSession("{GRAPH_FILENAME}")
mask, probabilities = session.run(["mask", "probabilities"], {{"image": image}})
```

`image` is uint8 (height, width, 3) in RGB order, of any size. `mask` is uint8 (height, width), \
with the class numbers above. `probabilities` is float32 (1 + classes, height, width).

The graph includes resizing, close-ups, flips and thresholds. It leaves out decoding: apply the \
EXIF orientation, convert to sRGB and composite transparency over black first. Its arithmetic \
differs slightly from that of the scores above.
"""
_LIMITS = (
    "It is a research tool, and not a medical device. A person should review each of its masks.",
    "Scores are from the site that trained it. Cameras, lighting and patients differ elsewhere, so "
    "evaluate it on your own data first.",
    f"`{MANIFEST_FILENAME}` has the SHA-256 of each training file, which shows overlap with "
    "identical files. Overlap of patients, or of edited copies, cannot be detected.",
    "The bundle holds no image or name. Weights can still retain traces of their training data.",
)


def _format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = ([escape_markdown(" ".join(str(cell).split())) for cell in row] for row in rows)
    lines = [header, ["---"] * len(header), *cells]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _list_dice_cells(scores: DiceScores) -> list[object]:
    return [
        scores.photos,
        format_number(scores.dice, scores.dice_interval, reason=scores.no_interval),
        format_number(scores.mean_dice, scores.mean_dice_interval, reason=scores.no_interval),
    ]


def _describe_data(manifest: BundleManifest) -> Iterator[str]:
    data, modality = manifest.data, load_modality(manifest.kind)
    sources = [format_count(data.labels, modality.label_noun)]
    if data.unlabelled:
        sources.append(format_count(data.unlabelled, f"unlabelled {modality.item_noun}"))
    patients = format_count(data.patients, "patient") if data.patients else "unknown patients"
    yield f"It learned from {' and '.join(sources)}, of {patients}.\n"
    if data.is_warm_start:
        yield "It started from an earlier model, whose training data these counts leave out.\n"
    rows = ([count, ORIGIN_DESCRIPTIONS.get(o, o.value)] for o, count in data.origins.items())
    yield _format_table(["labels", "made"], rows)
    if manifest.bands:
        names = Bands.model_validate(manifest.bands).names
        yield (
            f"It takes {len(names)} bands, from {names[0]} to {names[-1]}. Cubes with other "
            "wavelengths are resampled. The calibration of its training cubes: "
            f"{escape_markdown(', '.join(manifest.calibrations))}. Raw values and reflectance "
            "are not interchangeable.\n"
        )


def _describe_scored_set(name: str, scores: Scored, manifest: BundleManifest) -> Iterator[str]:
    yield f"### {name.capitalize()} set\n"
    yield f"It is {scores.split}. Its masks: {scores.how_made}.\n"
    if name in manifest.leaks:
        yield "**Leak:** some of its photos are related to training photos, which flatters.\n"
    yield _format_table(["photos", "pooled Dice", "mean Dice"], [_list_dice_cells(scores)])
    rows = (
        [
            class_name,
            c.photos,
            format_number(c.dice, c.dice_interval, reason=c.no_interval),
            *map(format_number, (c.iou, c.precision, c.sensitivity)),
        ]
        for class_name, c in zip(
            scores.class_names or manifest.classes, scores.classes, strict=False
        )
    )
    yield _format_table(["class", "photos", "Dice", "IoU", "precision", "sensitivity"], rows)


def _describe_folds(folds: FoldScores, manifest: BundleManifest) -> Iterator[str]:
    yield f"Cross-validation, with {folds.split}.\n"
    by_fold = ", ".join(map(format_number, folds.by_fold))
    row = [*map(format_number, (folds.oa, folds.aa, folds.kappa)), by_fold]
    yield _format_table(["overall accuracy", "mean over classes", "kappa", "by fold"], [row])
    yield "In brackets: 95% intervals, where there are enough animals or cubes for one.\n"
    rows = (
        [name, format_number(accuracy.value, accuracy.interval)]
        for name, accuracy in zip(
            ["all", *manifest.classes], manifest.fold_accuracies, strict=False
        )
    )
    yield _format_table(["class", "accuracy"], rows)


def _describe_scores(manifest: BundleManifest) -> Iterator[str]:
    if manifest.folds:
        yield from _describe_folds(manifest.folds, manifest)
    elif not manifest.test:
        yield "It has no test score, so its accuracy is unknown.\n"
    if manifest.test or manifest.validation:
        yield "In brackets: 95% intervals, with patients as the unit where they are known.\n"
    for name, scores in [("test", manifest.test), ("validation", manifest.validation)]:
        if scores:
            yield from _describe_scored_set(name, scores, manifest)


def _describe_subgroups(manifest: BundleManifest) -> str:
    if not manifest.subgroups:
        return "None were scored, which needs a test set.\n"
    rows = ([s.column, s.value, *_list_dice_cells(s.scores)] for s in manifest.subgroups)
    return _format_table(["by", "subgroup", "test photos", "pooled Dice", "mean Dice"], rows)


def _list_limits(manifest: BundleManifest) -> Iterator[str]:
    yield from _LIMITS
    if names := manifest.unseen_classes:
        yield f"It cannot predict {escape_markdown(', '.join(names))}, which no label showed."
    if manifest.test and manifest.test.split == "split by photo":
        yield "Patients were not all known, so one may be in both sets, which flatters the scores."
    yield "Accuracy is unknown for any group that the subgroups do not list, such as a skin tone."


def format_model_card(manifest: BundleManifest) -> str:
    settings = ", ".join(f"{name}={value}" for name, value in manifest.settings.items())
    versions = ", ".join(f"{name} {version}" for name, version in manifest.versions.items())
    sections = [
        "# Model card\n",
        f"A segmentation model for {load_modality(manifest.kind).item_noun}s, made by the "
        f"`{manifest.learner}` learner of annotator.\n",
        "## Classes\n",
        _format_table(["number", "class"], enumerate(["background", *manifest.classes])),
        "## Training data\n",
        *_describe_data(manifest),
        "## Scores\n",
        *_describe_scores(manifest),
        "## Subgroups\n",
        _describe_subgroups(manifest),
        "## Limits\n",
        "".join(f"- {limit}\n" for limit in _list_limits(manifest)),
        "## Use\n",
        "    annotator predict INPUT --model BUNDLE --out MASKS\n"
        "    annotator model import BUNDLE\n",
        *([_GRAPH_USAGE] if GRAPH_FILENAME in manifest.files else []),
        "## Settings\n",
        f"{escape_markdown(settings)}; seed {manifest.seed}.\n",
        f"Trained with {escape_markdown(versions)}.\n",
    ]
    return "\n".join(sections)
