"""A photo's scale: from two points on a ruler if a user set them, else from the scale card."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel
from sqlalchemy import select

from annotator.analysis.measurement.aruco_marker import find_scale_card
from annotator.analysis.measurement.decimals import parse_decimal
from annotator.imaging.image_io import to_learner_input
from annotator.projects.audit_events import record_event
from annotator.storage.home import Home
from annotator.storage.models import Event, EventType, Image
from annotator.utils.errors import InvalidValueError
from learner.core.disk_cache import Arrays, load_or_compute

_MIN_RULER_PIXELS = 20
# Plausible lengths of a photo's longer side: from a dermatoscope's field to a whole body.
_MIN_FIELD_CM, _MAX_FIELD_CM = 0.5, 300


class RulerError(InvalidValueError):
    """The value of the `Ruler` field named `field` is not accepted."""

    @property
    def field(self) -> str:
        return self.parameter


class Ruler(BaseModel, allow_inf_nan=False):
    """Two points in the photo's pixels, and the distance between them."""

    x1: float
    y1: float
    x2: float
    y2: float
    cm: float

    @property
    def length_pixels(self) -> float:
        return math.hypot(self.x2 - self.x1, self.y2 - self.y1)

    @property
    def cm_per_pixel(self) -> float:
        return self.cm / self.length_pixels


@dataclass(frozen=True)
class Scale:
    source: Literal["ruler", "marker", "none"]
    homography: np.ndarray  # from pixels to cm; the identity if `source` is "none"


def parse_ruler(form: Mapping[str, str]) -> Ruler:
    values = {}
    for field in Ruler.model_fields:
        try:
            values[field] = parse_decimal(form.get(field, ""))
        except InvalidValueError as error:
            raise RulerError(field, str(error)) from error
    return Ruler(**values)


def _validate_ruler(ruler: Ruler, image: Image) -> None:
    for field, limit in zip(("x1", "y1", "x2", "y2"), (*image.size, *image.size), strict=True):
        if not 0 <= getattr(ruler, field) <= limit:
            raise RulerError(field, f"Both points must lie on the photo: {field} is 0 to {limit}.")
    if ruler.length_pixels < _MIN_RULER_PIXELS:
        raise RulerError(
            "x2", f"Click two marks that are at least {_MIN_RULER_PIXELS} pixels apart."
        )
    field_cm = ruler.cm_per_pixel * max(image.size)
    if not _MIN_FIELD_CM <= field_cm <= _MAX_FIELD_CM:
        raise RulerError(
            "cm",
            f"With {ruler.cm:g} cm between the marks, the photo would be {field_cm:.4g} cm long, "
            f"outside {_MIN_FIELD_CM} to {_MAX_FIELD_CM} cm. Check the distance and its unit.",
        )


def set_ruler(home: Home, image: Image, user_id: int, ruler: Ruler) -> None:
    """Record `ruler` as the photo's scale. Raise `RulerError` if it is implausible."""
    _validate_ruler(ruler, image)
    details = ruler.model_dump()
    with home.write(image.project_id) as session:
        record_event(session, image.project_id, user_id, EventType.SCALE_SET, details, image.id)


def remove_ruler(home: Home, image: Image, user_id: int) -> None:
    with home.write(image.project_id) as session:
        record_event(session, image.project_id, user_id, EventType.SCALE_SET, {}, image.id)


def find_ruler(home: Home, image: Image) -> Ruler | None:
    query = select(Event.details).where(
        Event.image_id == image.id, Event.kind == EventType.SCALE_SET
    )
    with home.read() as session:
        details = session.scalar(query.order_by(Event.id.desc()).limit(1))
    return Ruler.model_validate(details) if details and "cm" in details else None


def find_scale(home: Home, image: Image) -> Scale:
    if ruler := find_ruler(home, image):
        return Scale("ruler", np.diag([ruler.cm_per_pixel, ruler.cm_per_pixel, 1]))

    def detect_card() -> Arrays:
        pixels = to_learner_input(home, image).pixels()
        if (homography := find_scale_card(pixels)) is None:
            return {}
        to_preview = np.diag([pixels.shape[1] / image.width, pixels.shape[0] / image.height, 1])
        return {"homography": homography @ to_preview}

    card = load_or_compute(home.cache / "cards", image.sha256, detect_card)
    return Scale("marker", card["homography"]) if card else Scale("none", np.eye(3))
