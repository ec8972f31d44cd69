"""COCO's instance annotations: polygons, and run lengths plain or compressed."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

import cv2
import numpy as np
from pycocotools import mask as coco
from pydantic import BaseModel, Field, PositiveInt, TypeAdapter

from annotator.formats.annotation import (
    ImageAnnotation,
    Region,
    Shape,
    Size,
    check_pixel_coordinates,
    decode_rle,
    rasterize_polygon,
    unpack_counts,
)
from annotator.formats.conventions import FileConventions
from annotator.formats.errors import (
    InvalidShapeError,
    MalformedFileError,
    ShapeFault,
    UnsupportedFeatureError,
)
from annotator.formats.json_file import validate_json
from annotator.formats.label_studio import get_image_name
from annotator.formats.provenance import PROVENANCE_KEY, Provenance
from annotator.formats.writer import (
    IMAGE_DIRECTORY,
    DatasetInfo,
    DatasetWriter,
    ExportItem,
    Files,
    ItemPaths,
)
from annotator.storage.models import Split

_SPLIT_NAMES = {Split.POOL: "train", Split.VALIDATION: "val"}
# Label Studio prefixes an upload with "<8 hex>-" and a download with "<8 hex>__". Dates stay.
_LABEL_STUDIO_PATH = re.compile(
    r"(images|.*upload)/(\d+/)?((?!(19|20)\d{6})[0-9a-f]{8}(-|__)){1,2}(?P<name>[^/]+)"
)


class _Record(BaseModel, coerce_numbers_to_str=True):
    """A record whose ids are read as strings, since some tools mix strings and numbers."""


class _Image(_Record):
    id: str
    file_name: str
    width: PositiveInt | None = None
    height: PositiveInt | None = None
    provenance: Provenance | None = Field(default=None, validation_alias=PROVENANCE_KEY)


class _Category(_Record):
    id: str
    name: str


class _Annotation(_Record):
    image_id: str
    category_id: str
    segmentation: Any = None


class _File(BaseModel):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]


class _Rle(BaseModel):
    size: tuple[int, int]  # height, width
    counts: str | list[Annotated[int, Field(ge=0, lt=2**32)]]


_FILE_ADAPTER, _RLE_ADAPTER = TypeAdapter(_File), TypeAdapter(_Rle)
_POLYGONS_ADAPTER: TypeAdapter[list[list[float]]] = TypeAdapter(list[list[float]])


def matches_format(value: object) -> bool:
    return isinstance(value, dict) and "images" in value and "annotations" in value


def read_annotations(value: Any, _path: Path) -> list[ImageAnnotation]:
    first_annotations = value["annotations"][:1] if isinstance(value["annotations"], list) else []
    if (
        first_annotations
        and isinstance(first_annotations[0], dict)
        and "segments_info" in first_annotations[0]
    ):
        raise UnsupportedFeatureError(
            "panoptic segmentation",
            "it is COCO's panoptic format; export instances (COCO 1.0) instead",
        )
    file = validate_json(_FILE_ADAPTER, value, "COCO")
    category_names = {category.id: category.name for category in file.categories}
    if len({image.id for image in file.images}) < len(file.images):
        raise MalformedFileError("COCO", "two of its images have the same id")
    if len({(category.id, category.name) for category in file.categories}) > len(category_names):
        raise MalformedFileError("COCO", "two of its categories have the same id")
    shapes = defaultdict(list)
    for annotation in file.annotations:
        if annotation.category_id not in category_names:
            raise MalformedFileError(
                "COCO", f"an annotation has the category {annotation.category_id}, which it lacks"
            )
        for part in _split_segmentation(annotation.segmentation):
            shapes[annotation.image_id].append(
                Shape(category_names[annotation.category_id], partial(_rasterize_part, part))
            )
    if unknown_image_ids := shapes.keys() - {image.id for image in file.images}:
        raise MalformedFileError(
            "COCO", f"an annotation is of the image {min(unknown_image_ids)}, which it lacks"
        )
    return [_create_annotation(image, shapes[image.id]) for image in file.images]


def _create_annotation(image: _Image, shapes: list[Shape]) -> ImageAnnotation:
    name = path = image.file_name.replace("\\", "/")
    if match := _LABEL_STUDIO_PATH.fullmatch(path):
        name = match["name"]
    elif path.startswith("/data/local-files/"):
        name = get_image_name(path)
    return ImageAnnotation(
        image_name=name,
        other_stems=[PurePosixPath(path).stem] if match else [],
        size=(image.width, image.height) if image.width and image.height else None,
        shapes=shapes,
        provenance=image.provenance,
    )


def _split_segmentation(segmentation: object) -> list[object]:
    if isinstance(segmentation, list) and segmentation and isinstance(segmentation[0], list):
        return segmentation
    return [segmentation]


def _rasterize_part(part: object, size: Size) -> Region:
    if not part:
        raise InvalidShapeError(
            ShapeFault.BOX_ONLY,
            "an annotation has a box but no segmentation, and a box is no mask; segment it, or "
            "leave its category out with --class-map 'CATEGORY=ignore'",
        )
    if isinstance(part, dict):
        rle = validate_json(_RLE_ADAPTER, part, "COCO RLE")
        if rle.size != size[::-1]:
            raise InvalidShapeError(
                ShapeFault.RLE_SIZE,
                f"a mask in it is {rle.size[1]}×{rle.size[0]}, unlike its image",
            )
        counts = unpack_counts(rle.counts) if isinstance(rle.counts, str) else rle.counts
        return Region(decode_rle(counts, rle.size).T)
    [coordinates] = validate_json(_POLYGONS_ADAPTER, [part], "COCO polygon")
    if sum(coordinates) == size[0] * size[1] and (
        len(coordinates) % 2 or max(coordinates) > max(size)
    ):
        raise InvalidShapeError(
            ShapeFault.RLE_AS_POLYGON,
            "a segmentation holds RLE counts where a polygon belongs; "
            'they must be written {"size": [height, width], "counts": [...]}',
        )
    check_pixel_coordinates(coordinates)
    return rasterize_polygon(coordinates, size)


class CocoWriter(DatasetWriter):
    """One file per split. Unlabelled photos are omitted, as a trainer would read them as empty."""

    def __init__(self, dataset: DatasetInfo) -> None:
        super().__init__(dataset)
        self._entries: dict[str, list[tuple[int, dict, list[dict]]]] = defaultdict(list)

    def write_item(self, item: ExportItem) -> tuple[ItemPaths, Files]:
        photo = f"{item.choose_name(IMAGE_DIRECTORY)}/{item.name}"
        split = item.split
        if item.mask is None or item.provenance is None:
            return ItemPaths(photo, None), [(photo, item.content)]
        label = f"annotations/instances_{_SPLIT_NAMES.get(split, split)}.json"
        width, height = item.size
        image = {"id": item.number, "file_name": item.name, "width": width, "height": height}
        image[PROVENANCE_KEY] = item.provenance.model_dump(mode="json")
        annotations = []
        for class_id in range(1, len(self.dataset.classes) + 1):
            if (class_mask := item.mask == class_id).any():
                rle = coco.encode(cv2.transpose(class_mask.view(np.uint8)).T)
                annotations.append(
                    {
                        "id": (item.number - 1) * len(self.dataset.classes) + class_id,
                        "image_id": item.number,
                        "category_id": class_id,
                        "segmentation": {"size": rle["size"], "counts": rle["counts"].decode()},
                        "area": int(coco.area(rle)),
                        "bbox": coco.toBbox(rle).tolist(),
                        "iscrowd": 0,
                    }
                )
        self._entries[label].append((item.number, image, annotations))
        return ItemPaths(photo, label), [(photo, item.content)]

    def finalize(self) -> Iterator[tuple[str, bytes]]:
        for name, entries in sorted(self._entries.items()):
            entries.sort()
            file = {
                "info": {"description": self.dataset.name},
                "licenses": [],
                "categories": [
                    {"id": class_id, "name": class_name}
                    for class_id, class_name in enumerate(self.dataset.classes, 1)
                ],
                "images": [image for _, image, _ in entries],
                "annotations": [
                    annotation for _, _, annotations in entries for annotation in annotations
                ],
            }
            yield name, json.dumps(file).encode()  # ASCII: pycocotools names no encoding


class CocoConventions(FileConventions):
    label_directory_pattern = "annotations"
