"""nnU-Net's raw data set of two-dimensional images."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import BaseModel, TypeAdapter

from annotator.formats.annotation import DatasetFile, ImageAnnotation, Region, Shape, Size
from annotator.formats.conventions import FileConventions
from annotator.formats.errors import MalformedFileError, UnsupportedFeatureError
from annotator.formats.json_file import read_json, validate_json
from annotator.formats.provenance import embed_in_png, read_from_png
from annotator.formats.writer import DatasetInfo, DatasetWriter, ExportItem, Files, ItemPaths
from annotator.imaging import image_io
from annotator.storage.models import Split
from annotator.utils.errors import FileFormatError, UserError
from learner.core.parallel import parallel_map

_DIRECTORY_NAME = re.compile(r"(images|labels)(Tr|Ts)")
_DESCRIPTION_FILENAME = "dataset.json"
_IGNORE_LABEL = "ignore"  # nnU-Net does not train on the pixels of a label with this name
_LABEL_SUFFIXES = (".png", ".bmp", ".tif", ".tiff")


class _Description(BaseModel):
    labels: dict[str, int | list[int]]  # a list is a region: a union of values


_DESCRIPTION_ADAPTER = TypeAdapter(_Description)


def _convert_class_name(name: str) -> str:
    return f"{name} (class)" if name == _IGNORE_LABEL else name


def _read_label_names(root: Path) -> Mapping[int, str] | UserError | None:
    """Return the name of each value: that of the smallest region that contains it."""
    if not (path := root / _DESCRIPTION_FILENAME).is_file():
        return None
    try:
        labels = validate_json(_DESCRIPTION_ADAPTER, read_json(path), "nnU-Net v2").labels
    except UserError as error:
        return FileFormatError(f"its class names in {path.name} cannot be read: {error}")
    regions = {name: [value] if isinstance(value, int) else value for name, value in labels.items()}
    names = sorted(regions, key=lambda name: -len(regions[name]))
    return {value: name for name in names for value in regions[name]}


def _is_label_file(path: Path) -> bool:
    match = _DIRECTORY_NAME.fullmatch(path.parent.name)
    if not match or match[1] != "labels" or path.suffix.lower() not in _LABEL_SUFFIXES:
        return False
    root = path.parent.parent
    first_channel = root / f"images{match[2]}" / f"{path.stem}_0000{path.suffix}"
    return first_channel.is_file() or (root / _DESCRIPTION_FILENAME).is_file()


def read_dataset(paths: Sequence[Path]) -> Iterator[DatasetFile]:
    """Yield the label images among `paths`, and the files that name their classes."""
    label_paths = list(filter(_is_label_file, paths))
    names_by_root = {root: _read_label_names(root) for root in {p.parents[1] for p in label_paths}}

    def read_file(path: Path) -> DatasetFile:
        if isinstance(names := names_by_root[path.parents[1]], UserError):
            return DatasetFile(path, error=names)
        try:
            return DatasetFile(path, _read_label_file(path, names))
        except UserError as error:
            return DatasetFile(path, error=error)

    yield from parallel_map(read_file, label_paths)
    yield from (DatasetFile(root / _DESCRIPTION_FILENAME) for root in names_by_root)


def _decode_values(content: bytes) -> np.ndarray:
    """Return a label image's values or palette indices, shape (height, width)."""
    with image_io.open_image(content) as image:
        values = np.asarray(image)
        if values.ndim != 2 or getattr(image, "n_frames", 1) > 1 or (values % 1).any():
            raise UnsupportedFeatureError(
                "channels", "it is not one page and one channel of whole class numbers"
            )
        return values.astype(np.uint8) if values.dtype == bool else values


def _read_label_file(path: Path, names: Mapping[int, str] | None) -> ImageAnnotation:
    content = image_io.read_file(path)
    values = _decode_values(content)
    shapes = []
    for value in map(int, np.unique(values[values != 0])):
        if names is not None and value not in names:
            raise MalformedFileError(
                "nnU-Net", f"it has the value {value}, which {_DESCRIPTION_FILENAME} does not name"
            )
        label = str(value) if names is None else names[value]
        if label == _IGNORE_LABEL:
            raise UnsupportedFeatureError(
                "ignore label", "it has nnU-Net's ignore label, so part of it is not annotated"
            )
        shapes.append(Shape(label, partial(_read_region, path, value)))
    return ImageAnnotation(
        image_name=f"{path.stem}_0000{path.suffix}",
        size=(values.shape[1], values.shape[0]),
        shapes=shapes,
        other_stems=[path.stem],
        provenance=read_from_png(content),
        is_whole_file=True,
        is_complete=True,
    )


def _read_region(path: Path, value: int, _size: Size) -> Region:
    """Read the file again, since a data set's masks may not all fit in memory."""
    return Region(_decode_values(image_io.read_file(path)) == value)


class NnUNetWriter(DatasetWriter):
    directories = ("imagesTr", "labelsTr")

    def __init__(self, dataset: DatasetInfo) -> None:
        super().__init__(dataset)
        self._training_numbers: set[int] = set()

    def accepts_image(self, split: Split, has_label: bool) -> bool:
        return has_label and split != Split.WITHHELD

    def write_item(self, item: ExportItem) -> tuple[ItemPaths, Files]:
        assert item.mask is not None and item.provenance
        split_suffix = "Ts" if item.split == Split.TEST else "Tr"
        if split_suffix == "Tr":
            self._training_numbers.add(item.number)
        photo = f"images{split_suffix}/{item.stem}_0000.png"
        label = f"labels{split_suffix}/{item.stem}.png"
        content = item.content
        if item.suffix.lower() != ".png":  # nnU-Net reads no lossy format
            content = image_io.encode_image(image_io.decode_image(content)[0], "PNG")
        mask = embed_in_png(image_io.encode_image(item.mask, "PNG"), item.provenance)
        return ItemPaths(photo, label), [(photo, content), (label, mask)]

    def finalize(self) -> Iterator[tuple[str, bytes]]:
        description = {
            "name": self.dataset.name,
            "channel_names": {"0": "R", "1": "G", "2": "B"},
            "labels": {
                _convert_class_name(name): class_id
                for class_id, name in enumerate(["background", *self.dataset.classes])
            },
            "numTraining": len(self._training_numbers),
            "file_ending": ".png",
            "overwrite_image_reader_writer": "NaturalImage2DIO",
        }
        yield _DESCRIPTION_FILENAME, json.dumps(description, indent=1).encode()


class NnUNetConventions(FileConventions):
    photo_directory_pattern = "imagesT[rs]"
    label_directory_pattern = "labelsT[rs]"

    def get_unsupported_image_reason(self, path: Path) -> str | None:
        if _DIRECTORY_NAME.fullmatch(path.parent.name) and re.search(r"_000\d$", path.stem):
            second_channel = path.with_stem(f"{path.stem[:-1]}1")
            if second_channel.is_file():
                return "it is one nnU-Net channel of several; only one RGB image per case is read"
        return None

    def convert_class_name(self, name: str) -> str:
        return _convert_class_name(name)
