"""A format-independent annotation of one photo, and its rasterization to a mask."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray
from pycocotools import mask as coco

from annotator.formats.errors import InvalidShapeError, ShapeFault
from annotator.formats.provenance import Polygon, Provenance
from annotator.projects.users import normalize_name
from annotator.storage.models import Origin
from annotator.utils.errors import LimitExceededError, UserError
from learner.core.types import ClassMap

Size = tuple[int, int]  # width, height
Point = tuple[float, float]

IGNORED_CLASS = -1  # a class number for labels whose shapes are omitted
MAX_SHAPES = 5000
MAX_OUTLINE_LENGTH = 5_000_000  # of one polygon, in pixels


@dataclass(frozen=True)
class Region:
    """A boolean `mask` whose top left corner is at the pixel (`left`, `top`) of a photo."""

    mask: NDArray[np.bool_]
    left: int = 0
    top: int = 0

    def clip_to_image(self, size: Size) -> tuple[tuple[slice, slice], NDArray[np.bool_]]:
        """Return the slices that it covers in an image of `size`, and that part of `mask`."""
        left, top = max(self.left, 0), max(self.top, 0)
        clipped = self.mask[top - self.top :, left - self.left :]
        clipped = clipped[: max(size[1] - top, 0), : max(size[0] - left, 0)]
        return np.s_[top : top + clipped.shape[0], left : left + clipped.shape[1]], clipped


@dataclass(frozen=True)
class Shape:
    label: str
    rasterize: Callable[[Size], Region]  # raises FileFormatError for an invalid shape
    vertices: Sequence[Point] | None = None  # of a LabelMe polygon


@dataclass(frozen=True)
class OmittedShape:
    """A line, a point or a bounding box, which gives no pixels."""

    label: str
    kind: str
    # Left, top, right and bottom, as fractions of the photo. Points count as anywhere in it.
    bounds: tuple[float, float, float, float] = (0, 0, 1, 1)


@dataclass(frozen=True, eq=False)
class ImageAnnotation:
    image_name: str  # its name in the annotation file, with forward slashes
    size: Size | None
    shapes: Sequence[Shape]
    is_layered: bool = False  # a later shape covers an earlier one; else a smaller covers a larger
    other_stems: Sequence[str] = ()  # alternative stems of the photo's file
    read_embedded_image: Callable[[], bytes] | None = None
    origin: Origin = Origin.IMPORTED
    author: str | None = None  # where several people drew on the photo
    location: str = ""  # within the annotation file, for messages
    notes: Sequence[str] = ()  # about shapes that were omitted or interpreted
    omitted_shapes: Sequence[OmittedShape] = ()
    provenance: Provenance | None = None  # if we wrote the file
    is_whole_file: bool = False  # its file has no other photo's, so messages name only the file
    is_complete: bool = False  # it is a mask image, so without shapes it is an empty label
    is_submitted: bool = False  # a person submitted it, which accepts a model's shapes
    # Encodes (image name, mask, classes, polygons) as an export does, to compare with its checksum.
    encode_file: (
        Callable[[str, ClassMap, Sequence[str], Sequence[Polygon] | None], bytes] | None
    ) = None

    @property
    def is_empty(self) -> bool:
        return not (self.shapes or self.notes)


@dataclass(frozen=True)
class DatasetFile:
    """A file that a dataset reader recognizes. One that only names classes has just a `path`."""

    path: Path
    annotation: ImageAnnotation | None = None
    error: UserError | None = None


def normalize_label(label: str) -> str:
    return normalize_name(label.replace("_", " ").replace("-", " "))


def rasterize_shapes(
    annotation: ImageAnnotation, class_ids: Mapping[str, int], size: Size
) -> ClassMap:
    """Return the mask of `rasterize_annotation`, without its notes."""
    return rasterize_annotation(annotation, class_ids, size)[0]


def rasterize_annotation(
    annotation: ImageAnnotation, class_ids: Mapping[str, int], size: Size
) -> tuple[ClassMap, list[str]]:
    """Rasterize the shapes of `annotation`.

    Args:
        class_ids: The class number, or `IGNORED_CLASS`, of each label, by `normalize_label`.
        size: The photo's (width, height) in pixels.

    Returns:
        The mask, shape (height, width), and a note on each shape that was reordered.
    """
    if len(annotation.shapes) > MAX_SHAPES:
        message = f"it has more than {MAX_SHAPES} shapes on one photo"
        raise LimitExceededError("shapes", MAX_SHAPES, message)
    shapes = [
        shape
        for shape in annotation.shapes
        if class_ids[normalize_label(shape.label)] != IGNORED_CLASS
    ]
    shape_classes = [class_ids[normalize_label(shape.label)] for shape in shapes]
    mask = np.zeros(size[::-1], np.uint8)
    stack = None
    if len(set(shape_classes)) > 1:  # the order of shapes matters only between classes
        stack = _ShapeStack(shapes, shape_classes, size, annotation.is_layered)
    for index, (shape, class_id) in enumerate(zip(shapes, shape_classes, strict=True)):
        try:
            window, shape_mask = shape.rasterize(size).clip_to_image(size)
        except InvalidShapeError as error:
            if class_id or error.fault != ShapeFault.BOX_ONLY:
                raise
            continue
        if stack:
            shape_mask = stack.add_shape(index, window, shape_mask)
        mask[window][shape_mask] = class_id
    return mask, stack.notes if stack else []


class _ShapeStack:
    """Tracks the topmost shape at each pixel, to resolve overlaps between classes."""

    def __init__(
        self, shapes: Sequence[Shape], class_ids: Sequence[int], size: Size, is_layered: bool
    ) -> None:
        self._shapes = shapes
        self._is_layered = is_layered
        # In these three arrays, the index `len(shapes)` stands for "no shape".
        self._top_indices = np.full(size[::-1], len(shapes), np.int16)
        self._areas = np.full(len(shapes) + 1, self._top_indices.size + 1)
        self._is_foreground = np.array([*class_ids, 0]) > 0
        self.notes: list[str] = []

    def add_shape(
        self, index: int, window: tuple[slice, slice], shape_mask: NDArray[np.bool_]
    ) -> NDArray[np.bool_]:
        """Return the part of `shape_mask` where the shape `index` is on top."""
        top_indices = self._top_indices[window]
        area = self._areas[index] = np.count_nonzero(shape_mask)
        is_background = not self._is_foreground[index]
        encloses_shape = is_background and self._check_erased_shapes(index, top_indices[shape_mask])
        if encloses_shape or not self._is_layered:
            # Smaller shapes stay on top. Of equal areas the later wins, unless it is background.
            is_coverable = self._areas > area if is_background else self._areas >= area
            shape_mask = shape_mask & is_coverable[top_indices]
        top_indices[shape_mask] = index
        return shape_mask

    def _check_erased_shapes(self, index: int, covered_indices: np.ndarray) -> bool:
        """Return whether the background shape `index` would erase a whole foreground shape."""
        overlaps = np.bincount(covered_indices, minlength=len(self._areas))
        is_candidate = self._is_foreground & (self._areas <= self._areas[index])
        fractions = np.where(is_candidate, overlaps, 0) / self._areas.clip(1)
        background, covered = self._shapes[index], self._shapes[fractions.argmax()]
        if fractions.max() == 1:
            overlap = _describe_overlap(background, covered, "all")
            self.notes.append(f"{overlap}, so it is placed below")
            return True
        if fractions.max() > 0.5 and self._is_layered:
            raise InvalidShapeError(
                ShapeFault.ERASES_SHAPE,
                f"{_describe_overlap(background, covered, 'most')}; leave it out with "
                f"--class-map {normalize_label(background.label) + '=ignore'!r}",
            )
        return False


def _describe_overlap(background: Shape, covered: Shape, extent: str) -> str:
    return f"the background shape {background.label!r} would erase {extent} of {covered.label!r}"


def check_omitted_shapes(
    annotation: ImageAnnotation, class_ids: Mapping[str, int], mask: ClassMap
) -> None:
    """Raise `InvalidShapeError` if a shape without area marks something that `mask` lacks."""
    for shape in annotation.omitted_shapes:
        class_id = class_ids.get(normalize_label(shape.label))
        if class_id is None:  # such as a ruler's line
            is_missing = not mask.any()
        else:
            left, top, right, bottom = (
                np.clip(shape.bounds, 0, 1) * (2 * mask.shape[::-1])
            ).astype(int)
            is_missing = class_id > 0 and class_id not in mask[top : bottom + 1, left : right + 1]
        if is_missing:
            raise InvalidShapeError(
                ShapeFault.NO_AREA,
                f"its {shape.kind} {shape.label!r} is not read as a mask; redraw it as a polygon, "
                f"or leave it out with --class-map {normalize_label(shape.label) + '=ignore'!r}",
            )


def compute_bounds(points: ArrayLike, size: Size) -> tuple[float, float, float, float]:
    """Return the `OmittedShape.bounds` of `points`, which are pixels of a photo of `size`."""
    fractions = np.reshape(points, (-1, 2)) / np.maximum(size, 1.0)
    (left, top), (right, bottom) = fractions.min(0).tolist(), fractions.max(0).tolist()
    return left, top, right, bottom


def check_pixel_coordinates(points: ArrayLike, unit: str = "pixels") -> None:
    """Raise for coordinates between 0 and 1, as YOLO's converters leave them."""
    values = np.asarray(points, np.float64)
    if ((values >= 0) & (values <= 1)).all() and (values % 1).any():
        raise InvalidShapeError(
            ShapeFault.NORMALIZED_COORDINATES,
            "a shape's coordinates are all between 0 and 1, like fractions of the photo's width "
            f"and height; convert them to {unit}",
        )


def validate_points(points: ArrayLike, size: Size) -> NDArray[np.float64]:
    """Return `points` with shape (count, 2). They may lie slightly outside the photo."""
    try:
        array = np.asarray(points, np.float64).reshape(-1, 2)
    except (ValueError, TypeError, OverflowError) as error:
        raise InvalidShapeError(
            ShapeFault.INVALID_POINTS, "a shape's points are not pairs of numbers"
        ) from error
    if not (np.abs(array - np.divide(size, 2)) <= 1.5 * max(size)).all():
        raise InvalidShapeError(ShapeFault.OUT_OF_BOUNDS, "a shape lies far outside its photo")
    if np.abs(np.diff(array, axis=0)).sum() > MAX_OUTLINE_LENGTH:
        raise LimitExceededError(
            "outline pixels",
            MAX_OUTLINE_LENGTH,
            f"a shape's outline is longer than {MAX_OUTLINE_LENGTH:,} pixels",
        )
    return array


def rasterize_polygon(points: ArrayLike, size: Size) -> Region:
    """Fill a polygon as pycocotools does: integer coordinates are the corners of pixels."""
    corners = validate_points(points, size)
    if len(corners) < 3:
        return Region(np.zeros((0, 0), bool))
    start = np.floor(corners.min(0)).clip(0).astype(int)
    width, height = np.ceil(corners.max(0) - start).clip(0, size).astype(int) + 1
    [rle] = coco.frPyObjects([(corners - start).ravel().tolist()], height, width)
    region_mask = decode_rle(unpack_counts(rle["counts"].decode()), (height, width)).T
    return Region(region_mask, *start.tolist())


def rotate_points(points: ArrayLike, centre: Point, degrees: float) -> NDArray[np.float64]:
    """Rotate `points`, shape (count, 2), around `centre`, clockwise on screen."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return np.subtract(points, centre) @ np.array([[cos, sin], [-sin, cos]]) + centre


def decode_rle(counts: ArrayLike, size: Size) -> NDArray[np.bool_]:
    """Decode alternating background and foreground run lengths into rows of `size[0]` pixels."""
    pixel_count = size[0] * size[1]
    lengths = np.asarray(counts, np.float64)  # which cannot overflow
    if min(size) < 0 or (lengths < 0).any() or lengths.sum() != pixel_count:
        raise InvalidShapeError(
            ShapeFault.RLE_SIZE, f"its run lengths do not add up to {size[0]}×{size[1]} pixels"
        )
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths.astype(int)).reshape(size[::-1])


def unpack_counts(text: str) -> np.ndarray:
    """Decode COCO's compressed run lengths. pycocotools reads out of bounds on damaged ones."""
    codes = np.frombuffer(text.encode("ascii", "replace"), np.uint8).astype(np.int64) - 48
    last_indices = np.flatnonzero(codes & 32 == 0)  # a number takes five bits from each character
    widths = np.diff(last_indices, prepend=-1)
    if not text or (codes >> 6).any() or codes[-1] & 32 or widths.max() > 7:
        raise InvalidShapeError(ShapeFault.CORRUPT_RLE, "its compressed run lengths are damaged")
    first_indices = last_indices - widths + 1
    digit_indices = np.arange(len(codes)) - np.repeat(first_indices, widths)
    counts = np.add.reduceat((codes & 31) << 5 * digit_indices, first_indices)
    counts -= (codes[last_indices] >> 4 & 1) << 5 * widths
    for start in (1, 2):  # from the fourth on, each is relative to the one before last
        counts[start::2] = counts[start::2].cumsum()
    return counts


def list_class_regions(mask: ClassMap, classes: Sequence[str]) -> list[tuple[str, Region]]:
    """Return the name and the cropped region of each class that occurs in `mask`."""
    class_regions = []
    for class_id, name in enumerate(classes, 1):
        region_mask = mask == class_id
        left, top, width, height = cv2.boundingRect(region_mask.view(np.uint8))
        if width:
            class_regions.append(
                (name, Region(region_mask[top : top + height, left : left + width], left, top))
            )
    return class_regions
