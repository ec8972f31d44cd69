"""LabelMe: a JSON file for each photo."""

import base64
import binascii
import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image, ImageDraw
from pydantic import BaseModel, Field, FiniteFloat, PositiveInt, TypeAdapter
from pydantic_core import to_json

from annotator.formats.annotation import (
    ImageAnnotation,
    OmittedShape,
    Region,
    Shape,
    Size,
    check_pixel_coordinates,
    compute_bounds,
    list_class_regions,
    validate_points,
)
from annotator.formats.errors import (
    InvalidShapeError,
    MalformedFileError,
    ShapeFault,
    UnsupportedFeatureError,
)
from annotator.formats.json_file import read_json, validate_json
from annotator.formats.polygons import trace_polygons
from annotator.formats.provenance import (
    PROVENANCE_KEY,
    Polygon,
    Provenance,
    compute_polygon_fingerprint,
)
from annotator.formats.writer import IMAGE_DIRECTORY, DatasetWriter, ExportItem, Files, ItemPaths
from annotator.imaging import image_io
from annotator.utils.formatting import format_count
from learner.core.types import ClassMap

_VERSION = "5.4.0"  # the first with mask shapes
_LINE_AND_POINT_TYPES = ("line", "linestrip", "point", "points")


class _Shape(BaseModel, coerce_numbers_to_str=True):
    label: str
    points: list[tuple[FiniteFloat, FiniteFloat]]
    shape_type: str | None = None  # old files have polygons only
    mask: str | None = None


class _File(BaseModel):
    version: str | None = None
    flags: dict | None = {}
    shapes: list[_Shape]
    imagePath: str
    imageData: str | None = None
    imageHeight: PositiveInt | None = None
    imageWidth: PositiveInt | None = None
    # LabelMe keeps unknown keys when it saves a file.
    provenance: Provenance | None = Field(default=None, validation_alias=PROVENANCE_KEY)


_FILE_ADAPTER = TypeAdapter(_File)


def matches_format(value: object) -> bool:
    return isinstance(value, dict) and "shapes" in value and "imagePath" in value


def read_annotations(value: object, path: Path) -> list[ImageAnnotation]:
    file = validate_json(_FILE_ADAPTER, value, "LabelMe")
    shapes = [shape for shape in file.shapes if not _is_line_or_point(shape)]
    size = (file.imageWidth, file.imageHeight) if file.imageWidth and file.imageHeight else None
    omitted = [_describe_omitted(shape, size) for shape in file.shapes if _is_line_or_point(shape)]
    annotation = ImageAnnotation(
        image_name=PurePosixPath(file.imagePath.replace("\\", "/")).name or f"{path.stem}.jpg",
        other_stems=[path.stem],  # people rename the two together, and `imagePath` stays
        size=size,
        shapes=[
            Shape(
                shape.label,
                partial(_rasterize_shape, shape),
                shape.points if shape.shape_type == "polygon" else None,
            )
            for shape in shapes
        ],
        is_layered=True,
        read_embedded_image=partial(_read_embedded_image, path) if file.imageData else None,
        notes=["its lines and points have no area, and are left out"] if omitted else [],
        omitted_shapes=omitted,
        provenance=file.provenance,
        encode_file=encode_file,
    )
    return [annotation]


def _is_two_point_polygon(shape: _Shape) -> bool:
    """Return whether `shape` is a polygon of two distinct points, and so a line.

    LabelMe opens and saves such a polygon, though its own converter fails on it.
    """
    is_polygon = shape.shape_type in (None, "polygon")
    return is_polygon and len(shape.points) == len(set(shape.points)) == 2


def _is_line_or_point(shape: _Shape) -> bool:
    return shape.shape_type in _LINE_AND_POINT_TYPES or _is_two_point_polygon(shape)


def _describe_omitted(shape: _Shape, size: Size | None) -> OmittedShape:
    kind = "two-point polygon" if _is_two_point_polygon(shape) else str(shape.shape_type)
    is_partial_outline = shape.shape_type == "linestrip" or _is_two_point_polygon(shape)
    if is_partial_outline and shape.points and size:
        return OmittedShape(shape.label, kind, compute_bounds(shape.points, size))
    return OmittedShape(shape.label, kind)


def _decode_base64(text: str | None) -> bytes:
    try:
        return base64.b64decode(text or "")
    except (binascii.Error, ValueError) as error:
        raise MalformedFileError("LabelMe", "an image in it is not base64") from error


def _read_embedded_image(path: Path) -> bytes:
    """Read the photo on demand, since a directory's photos may not all fit in memory."""
    return _decode_base64(validate_json(_FILE_ADAPTER, read_json(path), "LabelMe").imageData)


def _rasterize_shape(shape: _Shape, size: Size) -> Region:
    """Fill `shape` as LabelMe does: integers are pixel centres, and the outline is included."""
    points = validate_points(shape.points, size)
    shape_type = shape.shape_type or "polygon"
    if len(points) < 2 or (shape_type == "polygon" and len(points) < 3):
        if shape_type == "polygon" and len(np.unique(points, axis=0)) < 2:  # a stray click
            return Region(np.zeros((0, 0), bool))
        raise InvalidShapeError(
            ShapeFault.INVALID_POINTS,
            f"its {shape_type} {shape.label!r} has only {format_count(len(points), 'point')}; "
            "redraw it",
        )
    if shape_type == "mask":
        with image_io.open_image(_decode_base64(shape.mask)) as patch:
            if patch.width > 2 * size[0] or patch.height > 2 * size[1]:
                raise InvalidShapeError(
                    ShapeFault.OUT_OF_BOUNDS, "a mask in it is larger than its photo"
                )
            patch_mask = np.asarray(patch.convert("L")) > 0
        return Region(patch_mask, *points.min(0).round().astype(int).tolist())
    check_pixel_coordinates(points)
    if shape_type == "circle":
        radius = math.dist(points[0], points[1])
        points = np.array([points[0] - radius, points[0] + radius])
    elif shape_type == "rectangle":
        points = np.array([points.min(0), points.max(0)])
    elif shape_type not in ("polygon", "oriented_rectangle", "rotation"):
        raise UnsupportedFeatureError(
            shape_type, f"it has a shape of the unknown kind {shape_type!r}"
        )
    start = np.floor(points.min(0)).clip(0).astype(int)
    canvas = Image.new("1", tuple((points.max(0) - start).clip(0, size).astype(int) + 2))
    image_draw = ImageDraw.Draw(canvas)
    draw = {"circle": image_draw.ellipse, "rectangle": image_draw.rectangle}.get(
        shape_type, image_draw.polygon
    )
    draw((points - start).ravel().tolist(), fill=1, outline=1)
    return Region(np.asarray(canvas).view(np.uint8) > 0, *start.tolist())


def encode_file(
    image_name: str,
    mask: ClassMap,
    classes: Sequence[str],
    polygons: Sequence[Polygon] | None = None,
    provenance: Provenance | None = None,
) -> bytes:
    """Write `polygons` if given, else one mask shape for each class in `mask`."""
    if polygons is None:
        shapes = [
            _create_mask_shape(name, region) for name, region in list_class_regions(mask, classes)
        ]
    else:
        shapes = [
            _Shape(label=label, points=list(points), shape_type="polygon")
            for label, points in polygons
        ]
    height, width = mask.shape
    file = _File(
        version=_VERSION, shapes=shapes, imagePath=image_name, imageHeight=height, imageWidth=width
    )
    record = {PROVENANCE_KEY: provenance} if provenance else {}
    return to_json(file.model_dump(exclude={"provenance"}) | record, indent=1)


class LabelMeWriter(DatasetWriter):
    """Writes one mask shape per class, which preserves every pixel."""

    writes_polygons = False

    def write_item(self, item: ExportItem) -> tuple[ItemPaths, Files]:
        directory = item.choose_name(IMAGE_DIRECTORY)
        provenance = item.provenance
        photo = f"{directory}/{item.name}"
        label = f"{directory}/{item.stem}.json"
        if item.mask is None or provenance is None:
            return ItemPaths(photo, None), [(photo, item.content)]
        polygons = trace_polygons(item.mask, self.dataset.classes) if self.writes_polygons else None
        if polygons is not None:
            fingerprint = compute_polygon_fingerprint(polygons)
            provenance = provenance.model_copy(update={"fingerprint": fingerprint})
        content = encode_file(item.name, item.mask, self.dataset.classes, polygons, provenance)
        files = [(photo, item.content), (label, content)]
        return ItemPaths(photo, label, provenance.fingerprint), files


class LabelMePolygonWriter(LabelMeWriter):
    """Writes approximate polygons, whose vertices can be edited."""

    writes_polygons = True


def _create_mask_shape(name: str, region: Region) -> _Shape:
    height, width = region.mask.shape
    return _Shape(
        label=name,
        points=[(region.left, region.top), (region.left + width - 1, region.top + height - 1)],
        shape_type="mask",
        mask=base64.b64encode(image_io.encode_image(region.mask.view(np.uint8), "PNG")).decode(),
    )
