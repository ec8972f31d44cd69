"""YOLO segmentation: a text file of polygons for each photo, and class names in `data.yaml`."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import ClassVar

import numpy as np
import yaml
from pydantic import BaseModel, TypeAdapter

from annotator.formats.annotation import (
    MAX_SHAPES,
    DatasetFile,
    ImageAnnotation,
    Region,
    Shape,
    Size,
    rasterize_polygon,
)
from annotator.formats.conventions import FileConventions
from annotator.formats.errors import (
    InvalidShapeError,
    MalformedFileError,
    ShapeFault,
    TextEncodingError,
    UnsupportedFeatureError,
)
from annotator.formats.json_file import validate_json
from annotator.formats.polygons import trace_exact_polygons
from annotator.formats.writer import DatasetInfo, DatasetWriter, ExportItem, Files, ItemPaths
from annotator.imaging.image_io import read_file
from annotator.storage.models import Split
from annotator.utils.errors import FileFormatError, LimitExceededError, UserError

CONFIG_FILENAME = "data.yaml"
MAX_CONFIG_BYTES, MAX_LABEL_BYTES = 1 << 20, 20 << 20

_CONFIG_SUFFIXES = (".yaml", ".yml")
_CLASS_LIST_FILENAMES = ("classes.txt", "obj.names")  # Label Studio's and Darknet's
_LABEL_LINE = re.compile(rb"\s*\d+(\.0*)?([ \t]+-?[012](\.\d*)?(e-?\d+)?){4}(\s|$)")
_SPLIT_DIRECTORY = re.compile(r"(images|labels)/(train|val)|(train|valid|test)/(images|labels)")
_ROBOFLOW_STEM = re.compile(r"(.+)\.rf\.[0-9a-zA-Z]+")
_MAX_OVERSHOOT = 0.5  # of the photo's side, by which a vertex may lie outside it
_AUGMENTATION_NOTE = (
    "Roboflow made several augmented copies of one photo; to keep them in one split, import with "
    "--patient-pattern '{patient}.rf.*', or export without augmentation"
)


class _Config(BaseModel):
    names: list[str] | dict[int, str]


_CONFIG_ADAPTER = TypeAdapter(_Config)


@dataclass(frozen=True)
class _ClassNames:
    path: Path
    names: Mapping[int, str]


def _read_text(path: Path, limit: int) -> str:
    try:
        return read_file(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise TextEncodingError("it is not UTF-8; save it again as UTF-8") from error


def _read_class_names(path: Path) -> Mapping[int, str] | None:
    """Return None for a YAML file that does not describe a data set."""
    text = _read_text(path, MAX_CONFIG_BYTES)
    if path.name in _CLASS_LIST_FILENAMES:
        return dict(enumerate(filter(None, map(str.strip, text.splitlines()))))
    try:
        value = yaml.load(text, yaml.BaseLoader)  # builds only strings, so `no` stays a name
    except (yaml.YAMLError, RecursionError) as error:
        cause = getattr(error, "problem", None) or type(error).__name__
        raise MalformedFileError("YAML", f"it is not valid YAML ({cause})") from error
    if not isinstance(value, dict) or "names" not in value:
        return None
    if "kpt_shape" in value:
        raise UnsupportedFeatureError("pose", "it describes keypoints, not segmentation polygons")
    names = validate_json(_CONFIG_ADAPTER, value, "YOLO").names
    return names if isinstance(names, dict) else dict(enumerate(names))


def _find_class_names(directory: Path) -> _ClassNames | UserError | None:
    """Return the class names that are stated in `directory` itself."""
    paths = [directory / CONFIG_FILENAME]
    paths += sorted(
        path for suffix in _CONFIG_SUFFIXES for path in directory.glob(f"[!.]*{suffix}")
    )
    paths += [directory / name for name in _CLASS_LIST_FILENAMES]
    for path in filter(Path.is_file, paths):
        try:
            if names := _read_class_names(path):
                return _ClassNames(path, names)
        except UserError as error:
            return FileFormatError(f"its class names in {path.name} cannot be read: {error}")
    return None


def _read_head(path: Path) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        return file.read(256).removeprefix(b"\xef\xbb\xbf")
    return b""


def read_dataset(paths: Sequence[Path]) -> Iterator[DatasetFile]:
    """Yield the label files among `paths`, and the files that name their classes."""
    find_class_names = cache(_find_class_names)
    paths = [p for p in paths if p.suffix.lower() == ".txt" and p.name not in _CLASS_LIST_FILENAMES]
    augmented_path = _find_augmented_copy(paths)
    config_paths = set()
    for path in paths:
        head = _read_head(path)
        is_in_label_directory = "labels" in (parent.name.lower() for parent in path.parents[:2])
        is_label_line = bool(_LABEL_LINE.match(head))
        if not (is_label_line or is_in_label_directory or not head.strip()):
            continue
        # As in `labels/train/x.txt` and `train/labels/x.txt`.
        classes = next(filter(None, map(find_class_names, path.parents[:3])), None)
        if not (is_label_line or classes or (is_in_label_directory and not head.strip())):
            continue
        if isinstance(classes, UserError):
            if is_label_line or is_in_label_directory:
                yield DatasetFile(path, error=classes)
            continue
        try:
            annotation = _read_label_file(path, classes)
        except UserError as error:
            yield DatasetFile(path, error=error)
            continue
        if path == augmented_path:
            annotation = replace(annotation, notes=[_AUGMENTATION_NOTE])
        yield DatasetFile(path, annotation)
        if classes:
            config_paths.add(classes.path)
    yield from map(DatasetFile, config_paths)


def _find_augmented_copy(paths: Sequence[Path]) -> Path | None:
    sources = {path: match[1] for path in paths if (match := _ROBOFLOW_STEM.fullmatch(path.stem))}
    copy_counts = Counter(sources.values())
    return next((path for path, source in sources.items() if copy_counts[source] > 1), None)


def _read_label_file(path: Path, classes: _ClassNames | None) -> ImageAnnotation:
    shapes = []
    for line_number, line in enumerate(_read_text(path, MAX_LABEL_BYTES).splitlines(), 1):
        if line.strip():
            shapes.append(_parse_line(line, line_number, classes))
        if len(shapes) > MAX_SHAPES:
            message = f"it has more than {MAX_SHAPES} shapes on one photo"
            raise LimitExceededError("shapes", MAX_SHAPES, message)
    return ImageAnnotation(path.name, None, shapes, is_whole_file=True)


def _parse_line(line: str, line_number: int, classes: _ClassNames | None) -> Shape:
    try:
        values = np.array(line.split(), np.float64)
    except ValueError:
        values = np.array([np.nan])
    if not np.isfinite(values).all() or values[0] < 0 or values[0] % 1:
        raise MalformedFileError(
            "YOLO",
            f"its line {line_number} is not a class index followed by coordinates, separated by "
            "spaces and with decimal points",
        )
    class_index = int(values[0])
    if classes and class_index not in classes.names:
        raise MalformedFileError(
            "YOLO",
            f"its line {line_number} has the class index {class_index}, which "
            f"{classes.path.name} does not name",
        )
    label = classes.names[class_index] if classes else str(class_index)
    return Shape(label, partial(_rasterize_line, values[1:], line_number))


def _rasterize_line(coordinates: np.ndarray, line_number: int, size: Size) -> Region:
    if len(coordinates) in (4, 5):  # a prediction appends its confidence
        raise InvalidShapeError(
            ShapeFault.BOX_ONLY,
            f"its line {line_number} is a bounding box, and a box is no mask; export YOLO "
            "segmentation, or leave its class out with --class-map 'CLASS=ignore'",
        )
    if len(coordinates) % 2 or len(coordinates) < 6:
        raise InvalidShapeError(
            ShapeFault.INVALID_POINTS,
            f"its line {line_number} has {len(coordinates)} coordinates, and a polygon needs three "
            "or more pairs; if it is a prediction, save it without its confidence",
        )
    if (np.abs(coordinates - 0.5) > 0.5 + _MAX_OVERSHOOT).any():
        raise InvalidShapeError(
            ShapeFault.OUT_OF_BOUNDS,
            f"its line {line_number} has coordinates that are not fractions of the photo's width "
            "and height",
        )
    return rasterize_polygon(coordinates.reshape(-1, 2) * size, size)


class YoloWriter(DatasetWriter):
    """Ultralytics' layout. Unlabelled photos are omitted, as a trainer would read them as empty."""

    # By split, with `{}` for "images" or "labels". Test photos are outside the top-level `images/`.
    directory_templates: ClassVar[Mapping[Split, str]] = {
        Split.POOL: "{}/train",
        Split.VALIDATION: "{}/val",
        Split.TEST: "test/{}",
    }
    config_path_prefix: ClassVar[str] = ""
    directories = ("images/train", "labels/train", "images/val", "labels/val")
    requires_validation = True

    def __init__(self, dataset: DatasetInfo) -> None:
        super().__init__(dataset)
        self._written_splits: set[Split] = set()

    def accepts_image(self, split: Split, has_label: bool) -> bool:
        return has_label and split in self.directory_templates

    def write_item(self, item: ExportItem) -> tuple[ItemPaths, Files]:
        assert item.mask is not None
        self._written_splits.add(item.split)
        template = self.directory_templates[item.split]
        # Ultralytics ignores files with these suffixes.
        suffix = ".jpg" if item.suffix.lower() in (".jpe", ".jfif") else item.suffix
        photo = f"{template.format('images')}/{item.stem}{suffix}"
        label = f"{template.format('labels')}/{item.stem}.txt"
        lines = (
            f"{class_index} {' '.join(f'{value:.6f}' for value in (points / item.size).flat)}\n"
            for class_index in range(len(self.dataset.classes))
            for points in trace_exact_polygons(item.mask == class_index + 1)
        )
        return ItemPaths(photo, label), [(photo, item.content), (label, "".join(lines).encode())]

    def _get_image_path(self, split: Split) -> str:
        return self.config_path_prefix + self.directory_templates[split].format("images")

    def finalize(self) -> Iterator[tuple[str, bytes]]:
        config: dict[str, object] = {
            "train": self._get_image_path(Split.POOL),
            "val": self._get_image_path(Split.VALIDATION),
        }
        if Split.TEST in self._written_splits:
            config["test"] = self._get_image_path(Split.TEST)
        config |= {"nc": len(self.dataset.classes), "names": list(self.dataset.classes)}
        text = yaml.safe_dump(config, allow_unicode=True, sort_keys=False)
        yield CONFIG_FILENAME, text.encode()


class RoboflowWriter(YoloWriter):
    directory_templates: ClassVar[Mapping[Split, str]] = {
        Split.POOL: "train/{}",
        Split.VALIDATION: "valid/{}",
        Split.TEST: "test/{}",
    }
    config_path_prefix = "../"  # as Roboflow writes it; Ultralytics then also tries without
    directories = ("train/images", "train/labels", "valid/images", "valid/labels")


class YoloConventions(FileConventions):
    def find_export_root(self, path: Path) -> Path | None:
        is_split_directory = _SPLIT_DIRECTORY.fullmatch("/".join(path.parent.parts[-2:]))
        return path.parents[2] if is_split_directory else None

    def is_dataset_description(self, path: Path) -> bool:
        return path.suffix.lower() in _CONFIG_SUFFIXES
