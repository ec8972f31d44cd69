"""Write an evaluation's tables, plot and pictures."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from sqlalchemy import select

from annotator.analysis.evaluation.areas import AreaPairs
from annotator.analysis.evaluation.results import ClassRow, Evaluation, PhotoRow
from annotator.formats.tabular import write_table
from annotator.projects.output_directory import OutputDirectory, PatientData, read_output_names
from annotator.storage.home import Home
from annotator.storage.models import Image, Project, Split
from annotator.utils.errors import ConflictError
from learner.core.parallel import parallel_map
from learner.core.types import Progress

FILENAMES = ("evaluation.json", "metrics.csv", "photos.csv", "subgroups.csv", "bland-altman.svg")
CLASS_METRICS = [name for name in ClassRow.model_fields if name != "name"]
_PICTURE_DIRECTORY = "pictures"


def open_output_directory(
    path: Path | str, patient_data: PatientData | None, filenames: Sequence[str]
) -> OutputDirectory:
    """Raise `OutputConflictError` before the work starts if one of `filenames` is the user's."""
    directory = OutputDirectory(Path(path), patient_data)
    for filename in filenames:
        directory.check_writable(filename)
    return directory


def check_not_withdrawn(home: Home, project: Project, images: Sequence[Image]) -> None:
    """Raise `ConflictError` if one of `images` was erased or set aside while the work ran."""
    query = select(Image.id).where(Image.project_id == project.id, Image.split != Split.SET_ASIDE)
    with home.read() as session:
        if {image.id for image in images}.difference(session.scalars(query)):
            raise ConflictError(
                "photos", "A photo was erased or set aside meanwhile. Run the command again."
            )


def name_pictures(images: Sequence[Image]) -> list[str]:
    """Return a path for each of `images` that sorts in their order."""
    digit_count = max(len(str(len(images))), 3)
    return [
        f"{_PICTURE_DIRECTORY}/{rank:0{digit_count}}-{image.stem}.jpg"
        for rank, image in enumerate(images, 1)
    ]


def write_files(
    directory: OutputDirectory,
    files: Mapping[str, bytes],
    pictures: Mapping[str, Callable[[], bytes]],
    progress: Progress,
) -> None:
    """Write `files` and render `pictures`. Remove the pictures of an earlier run."""
    for name, content in files.items():
        directory.write(name, content)
    contents = parallel_map(lambda render: render(), pictures.values())
    for done, (name, content) in enumerate(zip(pictures, contents, strict=True), 1):
        directory.write(name, content)
        progress("Writing pictures", done, len(pictures))
    earlier_names = read_output_names(directory.path)
    directory.remove_stale_files(
        {name for name in earlier_names if not name.startswith(f"{_PICTURE_DIRECTORY}/")}.union(
            pictures
        )
    )


def _encode_metrics(evaluation: Evaluation) -> bytes:
    def build_row(metric: str, scores: object, class_name: str | None = None) -> list[object]:
        interval = getattr(scores, f"{metric}_interval") or (None, None)
        return [metric, class_name, getattr(scores, metric), *interval]

    rows = [build_row(metric, evaluation) for metric in ("dice", "mean_dice", "pixel_accuracy")]
    rows += [
        build_row(metric, scores, scores.name)
        for scores in evaluation.classes
        for metric in CLASS_METRICS
    ]
    return write_table(["metric", "class", "value", "lower", "upper"], rows)


def _encode_photo_rows(evaluation: Evaluation) -> bytes:
    columns = [name for name in PhotoRow.model_fields if name != "classes"]
    class_columns = [
        f"{metric} of {scores.name}" for scores in evaluation.classes for metric in CLASS_METRICS
    ]
    return write_table(
        [*columns, *class_columns],
        (
            [
                *(getattr(row, name) for name in columns),
                *(getattr(scores, metric) for scores in row.classes for metric in CLASS_METRICS),
            ]
            for row in evaluation.rows
        ),
    )


def _encode_subgroups(evaluation: Evaluation) -> bytes:
    header = ["column", "value", "photos", "patients"]
    header += [f"{name}{end}" for name in ("dice", "mean_dice") for end in ("", "_lower", "_upper")]
    return write_table(
        header,
        (
            [
                *(item.column, item.value, item.photos, item.patients),
                *(item.dice, *(item.dice_interval or (None, None))),
                *(item.mean_dice, *(item.mean_dice_interval or (None, None))),
            ]
            for item in evaluation.subgroups
        ),
    )


def encode_files(evaluation: Evaluation, area_pairs: Sequence[AreaPairs]) -> dict[str, bytes]:
    """Return the content of each of `FILENAMES`."""
    from annotator.analysis.evaluation.area_plot import plot_bland_altman  # slow to import

    contents = [
        evaluation.model_dump_json(indent=2).encode(),
        _encode_metrics(evaluation),
        _encode_photo_rows(evaluation),
        _encode_subgroups(evaluation),
        plot_bland_altman(area_pairs),
    ]
    return dict(zip(FILENAMES, contents, strict=True))
