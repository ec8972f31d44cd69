"""Label Studio's tasks, as its JSON export and its API give them, and its labelling config."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import parse_qs, quote, unquote, urlsplit
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, PositiveInt, TypeAdapter, field_validator
from pydantic_core import to_json

from annotator.formats import label_studio_rle
from annotator.formats.annotation import (
    ImageAnnotation,
    OmittedShape,
    Region,
    Shape,
    Size,
    check_pixel_coordinates,
    rasterize_polygon,
)
from annotator.formats.conventions import FileConventions
from annotator.formats.errors import InvalidShapeError, ShapeFault, UnsupportedFeatureError
from annotator.formats.json_file import validate_json
from annotator.formats.provenance import PROVENANCE_KEY, Provenance, ReviewStatus
from annotator.formats.writer import (
    IMAGE_DIRECTORY,
    DatasetInfo,
    DatasetWriter,
    ExportItem,
    Files,
    ItemPaths,
)
from annotator.imaging.image_io import IMAGE_SUFFIXES
from annotator.imaging.masks import format_hex_colour, get_class_colour
from annotator.storage.models import Origin
from learner.core.types import ClassMap

TASKS_FILENAME = "tasks.json"
PROPOSAL_KEY = "annotator_proposal"  # marks the data of a task that the sync created
VERDICT_CONTROL, FAILED_CRITERIA_CONTROL = "verdict", "failed"  # names of Choices tags
ACCEPT_CHOICE, REJECT_CHOICE, EMPTY_CHOICE = "accept", "reject", "nothing here"

_CONFIG_FILENAME = "config.xml"
_MASK_EXPORT_FILENAME = re.compile(r"task-\d+-annotation-\d+-by-.*\.(png|npy)")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_MASK_TYPES = ("brushlabels", "polygonlabels", "brush", "polygon")
_NON_REGION_TYPES = (
    "choices",
    "labels",
    "textarea",
    "rating",
    "number",
    "taxonomy",
    "datetime",
    "relation",
)
_OMITTED_TYPES = (
    "rectanglelabels",
    "ellipselabels",
    "keypointlabels",
    "rectangle",
    "ellipse",
    "keypoint",
)


class ResultValue(BaseModel, coerce_numbers_to_str=True):
    rle: Any = None
    points: Any = None  # in percent of the width and the height
    brushlabels: list[str] = []
    polygonlabels: list[str] = []
    labels: list[str] = []  # for the region with the same id, from a separate Labels tag
    choices: list[str] = []
    # For shapes without a mask, in percent. Not dumped: the sync stores a hash of the dump.
    rectanglelabels: list[str] = Field(default=[], exclude=True)
    ellipselabels: list[str] = Field(default=[], exclude=True)
    keypointlabels: list[str] = Field(default=[], exclude=True)
    bitmasklabels: list[str] = Field(default=[], exclude=True)
    vectorlabels: list[str] = Field(default=[], exclude=True)
    x: FiniteFloat | None = Field(default=None, exclude=True)
    y: FiniteFloat | None = Field(default=None, exclude=True)
    width: FiniteFloat | None = Field(default=None, exclude=True)
    height: FiniteFloat | None = Field(default=None, exclude=True)
    radiusX: FiniteFloat | None = Field(default=None, exclude=True)
    radiusY: FiniteFloat | None = Field(default=None, exclude=True)
    rotation: FiniteFloat | None = Field(default=None, exclude=True)

    def get_labels(self) -> list[str]:
        """Return the labels of a region, under whichever key its type has them."""
        return [
            *self.brushlabels,
            *self.polygonlabels,
            *self.rectanglelabels,
            *self.ellipselabels,
            *self.keypointlabels,
            *self.bitmasklabels,
            *self.vectorlabels,
        ]


class Result(BaseModel, coerce_numbers_to_str=True):
    id: str | None = None
    type: str
    from_name: str = ""
    to_name: str = ""
    origin: str | None = None
    original_width: PositiveInt | None = None
    original_height: PositiveInt | None = None
    value: ResultValue = ResultValue()


class Annotation(BaseModel):
    id: int = 0
    result: list[Result] | None = []
    was_cancelled: bool | None = False  # a skip, which still holds the predicted mask
    completed_by: int | None = None
    parent_prediction: int | None = None
    lead_time: FiniteFloat | None = None  # seconds

    @field_validator("completed_by", mode="before")
    @classmethod
    def _extract_user_id(cls, user: object) -> object:
        return user.get("id") if isinstance(user, dict) else user

    def get_choices(self, control_name: str | None = None) -> list[str]:
        results = [
            result for result in self.result or [] if control_name in (None, result.from_name)
        ]
        return [choice for result in results for choice in result.value.choices]

    @property
    def is_rejection(self) -> bool:
        return any(
            choice.casefold() in (REJECT_CHOICE, "rejected") for choice in self.get_choices()
        )


class Task(BaseModel):
    id: int = 0
    data: dict[str, Any]
    annotations: list[Annotation] = []

    @property
    def image_url(self) -> str:
        """The URL of the task's photo, under whichever key the project's config uses."""
        texts = {key: value for key, value in self.data.items() if isinstance(value, str)}
        image_urls = [
            text
            for text in texts.values()
            if PurePosixPath(get_image_name(text)).suffix.lower() in IMAGE_SUFFIXES
        ]
        return image_urls[0] if len(image_urls) == 1 else texts.get("image", "")


class _Prediction(BaseModel):
    result: list[Result] | None = []


_TASKS_ADAPTER = TypeAdapter(list[Task])
_PREDICTION_ADAPTER = TypeAdapter(_Prediction)
_PROVENANCE_ADAPTER: TypeAdapter[Provenance | None] = TypeAdapter(Provenance | None)


def get_image_name(image_url: str) -> str:
    """Return the photo's relative path, without the prefix that an upload adds."""
    try:
        parts = urlsplit(image_url)
    except ValueError:
        return image_url
    if "/data/upload/" in parts.path or parts.path.startswith("upload/"):
        return _UPLOAD_PREFIX.sub("", unquote(parts.path).rpartition("/")[2])
    name = parse_qs(parts.query).get("d", [unquote(parts.path)])[0]
    return name.replace("\\", "/").lstrip("/")


def get_uploaded_name(stem: str) -> str:
    """Return `stem` as Label Studio sanitizes it on upload."""
    return re.sub(r"[^-\w.]", "", stem.strip().replace(" ", "_"))


def matches_format(value: object) -> bool:
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, dict) and (
        {"data", "annotations"} <= first.keys() or {"annotation_id", "annotator"} <= first.keys()
    )


def read_annotations(value: Any, _path: Path) -> list[ImageAnnotation]:
    raw_tasks = value if isinstance(value, list) else [value]
    if "data" not in raw_tasks[0]:
        raise UnsupportedFeatureError(
            "JSON-MIN", "it is Label Studio's JSON-MIN, which hides skips; export JSON instead"
        )
    tasks = validate_json(_TASKS_ADAPTER, raw_tasks, "Label Studio JSON")
    return [
        annotation
        for task, raw_task in zip(tasks, raw_tasks, strict=True)
        for annotation in _read_task(task, raw_task)
    ]


def _read_task(task: Task, raw_task: dict[str, Any]) -> Iterator[ImageAnnotation]:
    """Yield each user's latest annotation, or else the unreviewed mask that we exported."""
    if PROPOSAL_KEY in task.data:
        raise UnsupportedFeatureError(
            "synced tasks", "its tasks hold verdicts; fetch them with `annotator sync label-studio`"
        )
    record = task.data.get(PROVENANCE_KEY)
    provenance = validate_json(_PROVENANCE_ADAPTER, record, f"{PROVENANCE_KEY} data")
    if provenance and provenance.status == ReviewStatus.UNREVIEWED and not task.annotations:
        # Our export has that mask as a prediction. Label Studio's own lists only its id.
        for prediction in _get_predictions(raw_task)[:1]:
            results = validate_json(_PREDICTION_ADAPTER, prediction, "Label Studio JSON").result
            parsed = parse_annotation(Annotation(result=results), task.image_url)
            yield replace(parsed, provenance=provenance, is_submitted=False)
    latest_by_user = {
        annotation.completed_by: annotation
        for annotation in task.annotations
        if not annotation.was_cancelled
    }
    submitted = [
        annotation for annotation in latest_by_user.values() if not annotation.is_rejection
    ]
    location = f"task {task.id}, " if task.id else ""
    for annotation in submitted:
        author = f"Label Studio user {annotation.completed_by}" if len(submitted) > 1 else None
        parsed = parse_annotation(annotation, task.image_url, author)
        yield replace(parsed, location=location, provenance=provenance)


def _get_predictions(raw_task: dict[str, Any]) -> list[object]:
    predictions = raw_task.get("predictions")
    return (
        [prediction for prediction in predictions if isinstance(prediction, dict)]
        if isinstance(predictions, list)
        else []
    )


def parse_annotation(
    annotation: Annotation, image_url: str = "", author: str | None = None
) -> ImageAnnotation:
    results = annotation.result or []
    regions = [
        result for result in results if result.type not in (*_NON_REGION_TYPES, *_OMITTED_TYPES)
    ]
    labels_by_region_id = {
        result.id: result.value.labels for result in results if result.type == "labels"
    }
    sizes = [(result.original_width, result.original_height) for result in regions]
    origins = {region.origin for region in regions}
    origin = Origin.CORRECTED if origins & {"prediction", "prediction-changed"} else Origin.IMPORTED
    omitted = [
        _describe_omitted(result, labels_by_region_id.get(result.id, []))
        for result in results
        if result.type in _OMITTED_TYPES
    ]
    return ImageAnnotation(
        image_name=get_image_name(image_url),
        other_stems=[
            PurePosixPath(unquote(image_url)).stem
        ],  # as in Label Studio's media directory
        size=next(((width, height) for width, height in sizes if width and height), None),
        shapes=[
            Shape(
                " + ".join(result.value.get_labels() or labels_by_region_id.get(result.id, []))
                or "unnamed",
                partial(_rasterize_result, result, len({region.to_name for region in regions})),
            )
            for result in regions
        ],
        origin=Origin.MODEL if origins == {"prediction"} else origin,
        author=author,
        notes=["its boxes, ellipses and points are no masks, and are left out"] if omitted else [],
        omitted_shapes=omitted,
        is_submitted=True,
    )


def _describe_omitted(result: Result, separate_labels: list[str]) -> OmittedShape:
    box = result.value
    kind = result.type.removesuffix("labels")
    labels = box.get_labels() or separate_labels
    label = " + ".join(labels) or "unnamed"
    x, y = (box.x or 0) / 100, (box.y or 0) / 100
    if kind == "rectangle" and box.width and box.height and not box.rotation:
        return OmittedShape(label, kind, (x, y, x + box.width / 100, y + box.height / 100))
    if kind == "ellipse" and box.radiusX and box.radiusY:  # (x, y) is its centre
        radius_x, radius_y = box.radiusX / 100, box.radiusY / 100
        return OmittedShape(label, kind, (x - radius_x, y - radius_y, x + radius_x, y + radius_y))
    return OmittedShape(label, kind)


def _rasterize_result(result: Result, image_count: int, size: Size) -> Region:
    if image_count > 1:
        raise UnsupportedFeatureError("several images", "its task has regions on several images")
    if result.type not in _MASK_TYPES:
        raise UnsupportedFeatureError(
            result.type, f"its {result.type!r} regions cannot be read; brushes and polygons can"
        )
    if result.type.startswith("brush"):
        if not isinstance(result.value.rle, list):
            raise InvalidShapeError(ShapeFault.CORRUPT_RLE, "a brush region has no RLE")
        return Region(label_studio_rle.decode_mask(result.value.rle, size))
    try:
        points = np.asarray(result.value.points, float).reshape(-1, 2) * size / 100
    except (ValueError, TypeError, OverflowError) as error:
        raise InvalidShapeError(
            ShapeFault.INVALID_POINTS, "a polygon's points are not pairs of numbers"
        ) from error
    check_pixel_coordinates(result.value.points, "percent")
    return rasterize_polygon(points, size)


def escape_config_value(text: str) -> str:
    """Replace `$`, which a config interprets as a reference to the task's data."""
    return text.replace("$", "\N{FULLWIDTH DOLLAR SIGN}")


def build_brush_results(mask: ClassMap, classes: Sequence[str]) -> list[dict[str, object]]:
    return [
        {
            "id": f"class{class_id}",
            "type": "brushlabels",
            "from_name": "brush",
            "to_name": "image",
            "original_width": mask.shape[1],
            "original_height": mask.shape[0],
            "image_rotation": 0,
            "value": {
                "format": "rle",
                "rle": label_studio_rle.encode_mask(class_mask),
                "brushlabels": [escape_config_value(name)],
            },
        }
        for class_id, name in enumerate(classes, 1)
        if (class_mask := mask == class_id).any()
    ]


def build_labelling_config(
    classes: Sequence[str], criteria: Sequence[str] | None = None, hidden_labels: Sequence[str] = ()
) -> str:
    """Return the config's XML. It has controls for a verdict if `criteria` is given.

    `hidden_labels` stay valid for the annotations that use them, and are not offered.
    """
    target = {"toName": "image"}
    view = Element("View", style="display: flex; gap: 1em")
    side_panel = SubElement(view, "View", style="flex: 0 0 17em")
    photo_panel = SubElement(view, "View", style="flex: 1; min-width: 0")
    SubElement(photo_panel, "Image", name="image", value="$image", zoom="true", zoomControl="true")
    if criteria is not None:
        verdict_attributes = {"name": VERDICT_CONTROL, "required": "true", "choice": "single-radio"}
        choices = SubElement(side_panel, "Choices", verdict_attributes | target)
        for choice in (ACCEPT_CHOICE, REJECT_CHOICE, EMPTY_CHOICE):
            SubElement(choices, "Choice", value=choice, hotkey=choice[0])
    for tag, name, title in [
        ("BrushLabels", "brush", "Paint"),
        ("PolygonLabels", "poly", "Outline"),
    ]:
        SubElement(side_panel, "Header", value=title, size="5")
        labels = SubElement(side_panel, tag, {"name": name} | target)
        for class_id, class_name in enumerate(classes, 1):
            colour = format_hex_colour(get_class_colour(class_id))
            SubElement(labels, "Label", value=escape_config_value(class_name), background=colour)
        if hidden_labels:
            hidden_view = SubElement(labels, "View", style="display: none")
            for label in hidden_labels:
                SubElement(hidden_view, "Label", value=label, background="#c8c8c8")
    if criteria is not None:
        heading = "Accept if all of these hold. If you reject it, tick one that fails."
        SubElement(side_panel, "Header", value=heading, size="6")
        failed_criteria = SubElement(
            side_panel, "Choices", {"name": FAILED_CRITERIA_CONTROL} | target
        )
        for criterion in dict.fromkeys(criteria):
            SubElement(failed_criteria, "Choice", value=escape_config_value(criterion))
    indent(view)
    return tostring(view, encoding="unicode")


class LabelStudioWriter(DatasetWriter):
    """Writes tasks that reference their photos as local files, and the matching config."""

    def __init__(self, dataset: DatasetInfo) -> None:
        super().__init__(dataset)
        # By file name, then by number. As text: lists of numbers take ten times the memory.
        self._tasks: dict[str, dict[int, bytes]] = defaultdict(dict, {TASKS_FILENAME: {}})

    def write_item(self, item: ExportItem) -> tuple[ItemPaths, Files]:
        photo = f"{item.choose_name(IMAGE_DIRECTORY)}/{item.name}"
        file_name = item.choose_name(TASKS_FILENAME)
        data = {"image": f"/data/local-files/?d={quote(photo)}", "split": item.split}
        task: dict[str, object] = {"data": data, "annotations": []}
        if item.mask is not None and item.provenance:
            task["data"] = data | {
                PROVENANCE_KEY: item.provenance
            }  # Label Studio exports `data` unchanged
            is_unreviewed = item.provenance.status == ReviewStatus.UNREVIEWED
            results = [{"result": build_brush_results(item.mask, self.dataset.classes)}]
            task["predictions" if is_unreviewed else "annotations"] = results
        self._tasks[file_name][item.number] = to_json(task)
        return ItemPaths(photo, None if item.mask is None else file_name), [(photo, item.content)]

    def finalize(self) -> Iterator[tuple[str, bytes]]:
        for file_name, tasks in sorted(self._tasks.items()):
            yield file_name, b"[%b]" % b",\n".join(task for _, task in sorted(tasks.items()))
        yield _CONFIG_FILENAME, build_labelling_config(self.dataset.classes).encode()


class LabelStudioConventions(FileConventions):
    metadata_filenames = (_CONFIG_FILENAME,)

    def find_export_root(self, label_path: Path) -> Path | None:
        is_tasks_file = label_path.suffix.lower() == ".json" and "tasks" in label_path.stem
        return label_path.parent if is_tasks_file else None

    def get_unsupported_label_reason(self, path: Path) -> str | None:
        if not _MASK_EXPORT_FILENAME.fullmatch(path.name):
            return None
        return (
            "Label Studio's PNG and NumPy exports do not name their photos; export the project "
            "as JSON, and give that file with --masks"
        )

    def convert_stem(self, stem: str) -> str:
        return get_uploaded_name(stem)

    def convert_class_name(self, name: str) -> str:
        return escape_config_value(name)
