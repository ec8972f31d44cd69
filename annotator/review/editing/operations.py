"""The gestures that edit a mask. Coordinates are (x, y) in pixels of the upright photo."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from annotator.review.verdicts import RowId

MAX_POINTS = 5000
MAX_GUIDES = 100  # that a mask remembers; older ones no longer protect their pixels

Coordinate = Annotated[float, Field(gt=-1e6, lt=1e6)]
Point = tuple[Coordinate, Coordinate]
Length = Annotated[float, Field(ge=0, le=5000)]
ClassId = Annotated[int, Field(ge=1, le=255)]


class _Gesture(BaseModel):
    model_config = ConfigDict(extra="forbid")

    class_id: int = Field(default=1, ge=1)


class Box(_Gesture):
    """Segments a region of `class_id` or, with `divide`, the outer edge of all classes."""

    tool: Literal["box"] = "box"
    corners: tuple[Point, Point]
    divide: bool = False


class Guide(_Gesture):
    """A guided stroke, or a tap: its class spreads through tissue that looks alike."""

    tool: Literal["guide"] = "guide"
    class_id: int = Field(default=1, ge=0)  # 0: not wound
    points: list[Point] = Field(min_length=1, max_length=MAX_POINTS)
    radius: Length = 0


class Absent(_Gesture):
    tool: Literal["absent"] = "absent"


class Click(_Gesture):
    """Removes a region of `class_id`, relabels one of another class, or segments a new one.

    The click hits the nearest region within `tolerance` pixels of `point`.
    """

    tool: Literal["click"] = "click"
    point: Point
    tolerance: Length = 0


class Pick(_Gesture):
    tool: Literal["pick"] = "pick"
    index: int = Field(ge=0)  # into the proposal's alternative masks


class Resize(_Gesture):
    tool: Literal["grow", "shrink"]


class Stroke(_Gesture):
    tool: Literal["brush", "eraser"]
    points: list[Point] = Field(min_length=1, max_length=MAX_POINTS)
    radius: Length


class SnapStroke(_Gesture):
    """Paints whole superpixels, whose size follows `radius`. `class_id` 0 erases them."""

    tool: Literal["snap"] = "snap"
    class_id: int = Field(default=1, ge=0)
    points: list[Point] = Field(min_length=1, max_length=MAX_POINTS)
    radius: Length


class Polygon(_Gesture):
    tool: Literal["polygon"] = "polygon"
    points: list[Point] = Field(min_length=3, max_length=MAX_POINTS)


Gesture = Annotated[
    Box | Guide | Absent | Click | Pick | Resize | Stroke | SnapStroke | Polygon,
    Field(discriminator="tool"),
]


def _draws_class(gesture: Gesture) -> bool:
    """Return whether `gesture` states that its `class_id` is in the photo."""
    if isinstance(gesture, Box):
        return not gesture.divide
    return gesture.tool in ("guide", "click", "brush", "snap", "polygon")


class Guidance(BaseModel):
    """What a reader has stated about a mask so far, which later gestures respect."""

    strokes: list[Guide] = Field(default=[], max_length=MAX_GUIDES)
    absent_classes: list[ClassId] = Field(default=[], max_length=255)

    def to_json(self) -> dict[str, Any] | None:
        """Return None if nothing was stated, so that such a draft equals the proposal."""
        return self.model_dump(mode="json") if self.strokes or self.absent_classes else None

    def add_gesture(self, gesture: Gesture) -> Guidance:
        """Return the guidance after `gesture`, which overrules what it contradicts."""
        if isinstance(gesture, Pick):
            return Guidance()
        strokes, absent_ids = self.strokes, set(self.absent_classes)
        if isinstance(gesture, Absent):
            strokes = [stroke for stroke in strokes if stroke.class_id != gesture.class_id]
            absent_ids.add(gesture.class_id)
        elif isinstance(gesture, Guide):
            strokes = [*strokes, gesture][-MAX_GUIDES:]
        if _draws_class(gesture):
            absent_ids.discard(gesture.class_id)
        return Guidance(strokes=strokes, absent_classes=sorted(absent_ids))


class GestureRequest(BaseModel):
    """A gesture, and the state of the page on which it was made."""

    proposal: RowId
    mask: str  # the hash of the mask to edit: the proposed one, or a repair of it
    gesture: Gesture
    guidance: Guidance | None = None  # that came with `mask`
    # The mask on screen when the gesture was made; earlier gestures may have changed it since.
    seen_mask: str | None = None
    hidden_classes: list[ClassId] = Field(default=[], max_length=255)  # which must not change
