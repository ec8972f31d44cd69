"""CVAT's exports, read only: "CVAT for images 1.1" and "Segmentation mask 1.1"."""

import math
import re
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from annotator.formats.annotation import (
    ImageAnnotation,
    OmittedShape,
    Region,
    Shape,
    Size,
    check_pixel_coordinates,
    compute_bounds,
    decode_rle,
    rasterize_polygon,
    rotate_points,
    validate_points,
)
from annotator.formats.conventions import BACKGROUND_LABEL, MaskLegend
from annotator.formats.errors import MalformedFileError, TextEncodingError, UnsupportedFeatureError
from annotator.imaging.image_io import read_file
from annotator.imaging.masks import Colour
from annotator.storage.models import Origin
from annotator.utils.errors import LimitExceededError

_CLASS_MASK_DIRECTORY = "SegmentationClass"
_OBJECT_MASK_DIRECTORY = "SegmentationObject"
MAX_BYTES = 500 << 20
MAX_DEPTH = 32

_AREA_TAGS = ("polygon", "mask", "box", "ellipse")
_LABEL_MAP_LINE = re.compile(r"(.+?):\s*(\d{1,3})\s*,\s*(\d{1,3})\s*,\s*(\d{1,3})\s*(:.*)?")


def _read_label_map(path: Path) -> dict[Colour, str]:
    """Return the label of each colour. Black is background unless the map lists it."""
    try:
        text = read_file(path, 1 << 20).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise TextEncodingError("it is not UTF-8; save it again as UTF-8") from error
    labels: dict[Colour, str] = {}
    for line in map(str.strip, text.splitlines()):
        if not line or line.startswith("#"):
            continue
        if not (match := _LABEL_MAP_LINE.fullmatch(line)):
            raise MalformedFileError(
                "CVAT", f"its line {line[:60]!r} is not like 'wound:250,50,83::'"
            )
        colour = (int(match[2]), int(match[3]), int(match[4]))
        if labels.setdefault(colour, match[1]) != match[1]:
            raise MalformedFileError(
                "CVAT", f"{labels[colour]!r} and {match[1]!r} have the same colour in it"
            )
    return {(0, 0, 0): BACKGROUND_LABEL} | labels


def read_legend(path: Path) -> MaskLegend | None:
    """Describe the class masks beside the label map `path`, or else the object masks."""
    labels = _read_label_map(path)
    if (directory := path.with_name(_CLASS_MASK_DIRECTORY)).is_dir():
        return MaskLegend(directory, labels)
    if not (directory := path.with_name(_OBJECT_MASK_DIRECTORY)).is_dir():
        return None
    if sum(label != BACKGROUND_LABEL for label in labels.values()) != 1:
        raise UnsupportedFeatureError(
            "object masks of several labels",
            f"object masks do not say their class; export {_CLASS_MASK_DIRECTORY} too",
        )
    return MaskLegend(directory, labels, has_instance_colours=True)


def read_xml(path: Path) -> list[ImageAnnotation] | None:
    """Return the annotation of each image, or None if `path` is not CVAT's XML."""
    annotations = []
    depth = 0
    try:
        if path.stat().st_size > MAX_BYTES:
            raise LimitExceededError(
                "bytes", MAX_BYTES, f"it is larger than the limit of {MAX_BYTES >> 20} MB"
            )
        with path.open("rb") as file:
            for event, element in ElementTree.iterparse(file, ("start", "end")):
                if depth == 0 and element.tag != "annotations":
                    return None
                depth += 1 if event == "start" else -1
                if depth > MAX_DEPTH:
                    raise LimitExceededError(
                        "nesting levels",
                        MAX_DEPTH,
                        f"it is nested more than {MAX_DEPTH} levels deep",
                    )
                if element.tag == "track":
                    raise UnsupportedFeatureError(
                        "video", "it is for video; export it as 'CVAT for images 1.1'"
                    )
                if event == "end" and depth == 1 and element.tag == "image":
                    annotations.append(_parse_image(element))
    except DefusedXmlException as error:
        raise UnsupportedFeatureError(
            "XML entities", "it declares entities, which CVAT never does"
        ) from error
    except (ParseError, LookupError, ValueError, OSError) as error:
        raise MalformedFileError("XML", f"it is not valid XML ({error})") from error
    return annotations


def _parse_numbers(element: Element, *names: str, default: str = "") -> list[float]:
    """Parse one number from each of the attributes `names`, or a list from a single one."""
    texts = [element.get(name, default) for name in names]
    try:
        numbers = [
            float(text) for text in (texts if len(names) > 1 else re.split("[,;]", texts[0]))
        ]
    except ValueError:
        numbers = [math.nan]
    if not all(abs(number) < 2**32 for number in numbers):
        raise MalformedFileError("CVAT", f"a <{element.tag}> lacks numbers for {', '.join(names)}")
    return numbers


def _parse_image(image: Element) -> ImageAnnotation:
    shapes = [element for element in image if element.tag in _AREA_TAGS]
    shapes.sort(key=lambda element: _parse_numbers(element, "z_order", default="0"))
    width, height = _parse_numbers(image, "width", "height")
    sources = {element.get("source") for element in shapes}
    tags = {element.tag for element in image}
    origin = Origin.CORRECTED if sources & {"auto", "semi-auto"} else Origin.IMPORTED
    notes = ["its boxes are filled, as in CVAT's own masks"] if "box" in tags else []
    if omitted_tags := tags - {*_AREA_TAGS, "tag"}:
        notes.append(f"left out, for having no area: {', '.join(sorted(omitted_tags))}")
    size = (int(width), int(height))
    return ImageAnnotation(
        image_name=image.get("name", "").replace("\\", "/"),
        size=size,
        shapes=[
            Shape(element.get("label", ""), partial(_rasterize_shape, element))
            for element in shapes
        ],
        is_layered=len({element.get("z_order", "0") for element in shapes}) > 1,
        origin=Origin.MODEL if sources == {"auto"} else origin,
        notes=notes,
        omitted_shapes=[
            _describe_omitted(element, size) for element in image if element.tag in omitted_tags
        ],
    )


def _describe_omitted(shape: Element, size: Size) -> OmittedShape:
    label = shape.get("label", "")
    if shape.tag != "polyline" or len(points := _parse_numbers(shape, "points")) % 2:
        return OmittedShape(label, shape.tag)
    return OmittedShape(label, shape.tag, compute_bounds(points, size))


def _rasterize_shape(shape: Element, size: Size) -> Region:
    if shape.tag == "polygon":
        check_pixel_coordinates(points := _parse_numbers(shape, "points"))
        return rasterize_polygon(points, size)
    if shape.tag == "mask":
        left, top, width, height = map(int, _parse_numbers(shape, "left", "top", "width", "height"))
        validate_points([(left, top), (left + width, top + height)], size)
        return Region(decode_rle(_parse_numbers(shape, "rle"), (width, height)), left, top)
    if shape.tag == "box":
        x0, y0, x1, y1 = _parse_numbers(shape, "xtl", "ytl", "xbr", "ybr")
        x, y = (x0 + x1) / 2, (y0 + y1) / 2
        corners = np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)])
    else:
        x, y, radius_x, radius_y = _parse_numbers(shape, "cx", "cy", "rx", "ry")
        angles = np.linspace(0, 2 * np.pi, 720, endpoint=False)
        corners = np.stack([x + radius_x * np.cos(angles), y + radius_y * np.sin(angles)], 1)
    return rasterize_polygon(
        rotate_points(corners, (x, y), _parse_numbers(shape, "rotation", default="0")[0]), size
    )
