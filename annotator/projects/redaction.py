"""Black out redacted regions. Every photo that leaves the home is read through `Redactor`.

A redaction is a `REDACTED` event of one photo, until a `REDACTION_REMOVED` event names it. It also
covers that photo's copies in every project: identical files and near duplicates. Stored files are
never changed, so training and backups use the originals.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import JsonValue
from sqlalchemy import ColumnElement, Row, Select, select, true
from sqlalchemy.orm import Session

from annotator.imaging import image_io, metadata_removal
from annotator.imaging.near_duplicates import (
    MAX_MEAN_DIFFERENCE,
    find_symmetries,
    transform_unit_box,
)
from annotator.projects.audit_events import record_event
from annotator.storage.home import Home
from annotator.storage.models import Event, EventType, Image
from learner.core.types import Pixels
from learner.ops.mask_editing import box_to_slices
from learner.ops.resize import get_size

type PixelBox = tuple[int, int, int, int]  # left, top, right, bottom; the last two are exclusive

REDACTION_EVENT_TYPES = (EventType.REDACTED, EventType.REDACTION_REMOVED)
_COPY_MARGIN = 0.01  # of each side; a near duplicate may be slightly misaligned
_TRANSFER_REASON = "redacted in a copy that was deleted"  # the original reason may name a patient
_IMAGE_COLUMNS = (
    Image.id,
    Image.project_id,
    Image.sha256,
    Image.width,
    Image.height,
    Image.thumbnail,
    Image.duplicate_group,
    Image.cube.is_not(None).label("is_cube"),
)


def select_active_redactions() -> Select[Event]:
    """Return a query for the `REDACTED` events that no `REDACTION_REMOVED` event names."""
    removed_ids = select(Event.details["redaction"].as_integer()).where(
        Event.kind == EventType.REDACTION_REMOVED
    )
    query = select(Event).where(Event.kind == EventType.REDACTED, Event.id.not_in(removed_ids))
    return query.order_by(Event.id)


@dataclass(frozen=True)
class _RedactedImage:
    row: Row  # of `_IMAGE_COLUMNS`
    events: Sequence[Event]


class RedactionIndex:
    """The active redactions of the whole home, as they are in `session`."""

    def __init__(self, session: Session) -> None:
        events_by_image_id = defaultdict(list)
        for event in session.scalars(select_active_redactions()):
            events_by_image_id[event.image_id].append(event)
        self._sources = []
        if events_by_image_id:
            query = select(*_IMAGE_COLUMNS).where(Image.id.in_(events_by_image_id))
            self._sources = [
                _RedactedImage(row, events_by_image_id[row.id]) for row in session.execute(query)
            ]
        self._photos = [source for source in self._sources if not source.row.is_cube]
        self._mean_levels = np.array(
            [image_io.decode_thumbnail(source.row.thumbnail).mean() for source in self._photos]
        )

    def __bool__(self) -> bool:
        return bool(self._sources)

    def match_images(
        self, session: Session, condition: ColumnElement[bool]
    ) -> Iterator[tuple[Row, Event, PixelBox]]:
        """Yield each image that meets `condition` with each redaction and box that covers it."""
        if not self:
            return
        for row in session.execute(select(*_IMAGE_COLUMNS).where(condition).order_by(Image.id)):
            for source in self._sources:
                if _is_identical(source.row, row):
                    yield from (
                        (row, event, tuple(event.details["box"])) for event in source.events
                    )
            if not row.is_cube:
                matches = self.match_thumbnail(row.thumbnail, (row.width, row.height), row)
                yield from ((row, event, box) for event, box in matches)

    def match_thumbnail(
        self, thumbnail: bytes, size: tuple[int, int], row: Row | None = None
    ) -> Iterator[tuple[Event, PixelBox]]:
        """Yield the redactions of near duplicates, mapped to a photo of `size` (width, height).

        `row` is the photo's, if it is stored. Files that are identical to it are then omitted.
        """
        level_differences = np.abs(self._mean_levels - image_io.decode_thumbnail(thumbnail).mean())
        for source, level_difference in zip(self._photos, level_differences, strict=True):
            if row and _is_identical(source.row, row):
                continue
            # A group also has the near duplicates of near duplicates.
            is_grouped = bool(row and row.duplicate_group == source.row.duplicate_group)
            if not is_grouped and level_difference > MAX_MEAN_DIFFERENCE:
                continue
            for symmetry in find_symmetries(source.row.thumbnail, thumbnail, is_grouped):
                for event in source.events:
                    yield event, _map_box(event.details["box"], source.row, symmetry, size)


def _is_identical(first: Row, second: Row) -> bool:
    """A cube's `sha256` is that of its colour view, which changes with its calibration."""
    if first.is_cube and second.is_cube:
        return bool(first.duplicate_group == second.duplicate_group)
    return bool(first.sha256 == second.sha256)


def _map_box(box: PixelBox, source: Row, symmetry: int, size: tuple[int, int]) -> PixelBox:
    unit_box = np.divide(box, (source.width, source.height) * 2)
    scaled_box = transform_unit_box(unit_box, symmetry) + np.array([-1, -1, 1, 1]) * _COPY_MARGIN
    rows, columns = box_to_slices(tuple(scaled_box * (size * 2)), size[::-1])
    return columns.start, rows.start, columns.stop, rows.stop


def black_out(
    values: np.ndarray, boxes: Collection[PixelBox], size: tuple[int, int] | None = None
) -> np.ndarray:
    """Return a copy of `values`, shape (height, width, ...), with zeros in `boxes`.

    `size` is the (width, height) to which `boxes` refer, if `values` was resized from it.
    """
    if not boxes:
        return values
    scale = np.divide(get_size(values), size or get_size(values))
    margin = 0 if (scale == 1).all() else 1  # resampling blends a pixel into its neighbours
    values = values.copy()
    for box in boxes:
        values[box_to_slices(tuple(np.tile(scale, 2) * box), values.shape, margin)] = 0
    return values


class Redactor:
    """Reads photos with the regions blacked out that were redacted when it was created.

    Create one for each output. It may be used from several threads.
    """

    def __init__(self, home: Home) -> None:
        self._home = home
        with home.read() as session:
            self._index = RedactionIndex(session)

    def find_boxes(self, image: Image | Row) -> list[PixelBox]:
        """Return the boxes to black out in a stored photo or cube."""
        with self._home.read() as session:
            matches = self._index.match_images(session, Image.id == image.id)
            return sorted({box for _, _, box in matches})

    def read_file(self, image: Image | Row) -> tuple[bytes, str]:
        """Return the full-size photo without metadata, and its format."""
        content = self._home.files.read(image.sha256)
        if not (boxes := self.find_boxes(image)):
            return metadata_removal.remove_metadata(content)
        image_format = metadata_removal.get_output_format(content)
        pixels = black_out(image_io.decode_image(content)[0], boxes)
        return image_io.encode_image(pixels, image_format), image_format

    def read_for_browser(self, image: Image, is_preview: bool = False) -> tuple[bytes, str]:
        """Return the photo or its preview without metadata, and a media type that browsers show."""
        if is_preview:
            content = image_io.read_preview_or_original(self._home, image.sha256, image.size)
        else:
            content = self._home.files.read(image.sha256)
        if not (boxes := self.find_boxes(image)):
            return metadata_removal.encode_for_browser(content)
        image_format = "JPEG" if metadata_removal.get_output_format(content) == "JPEG" else "PNG"
        pixels = black_out(image_io.decode_image(content)[0], boxes, image.size)
        return image_io.encode_image(pixels, image_format), f"image/{image_format.lower()}"

    def load_pixels(self, image: Image, max_side: int = image_io.PREVIEW_SIDE) -> Pixels:
        """Return RGB pixels, shape (height, width, 3), no larger than `max_side` or a preview."""
        content = image_io.read_preview_or_original(self._home, image.sha256, image.size)
        pixels, _ = image_io.decode_image(content, max_side)
        return black_out(pixels, self.find_boxes(image), image.size)

    def match_boxes(self, pixels: Pixels) -> list[PixelBox]:
        """Return the boxes to black out in any photo, stored or not, that copies a redacted one.

        `pixels` is the whole photo with nothing drawn on it, shape (height, width, 3).
        """
        if not self._index:
            return []
        matches = self._index.match_thumbnail(image_io.compute_thumbnail(pixels), get_size(pixels))
        return [box for _, box in matches]

    def redact_pixels(self, pixels: Pixels) -> Pixels:
        """Return `pixels` with its `match_boxes` blacked out."""
        return black_out(pixels, self.match_boxes(pixels))


def transfer_redactions(session: Session, image_ids: Iterable[int]) -> None:
    """Before `image_ids` are deleted, give their redactions to the copies that remain.

    `session` is from `home.write()`, as copies may be in any project.
    """
    deleted_ids = set(image_ids)
    if deleted_ids.isdisjoint(e.image_id for e in session.scalars(select_active_redactions())):
        return
    for row, event, box in list(RedactionIndex(session).match_images(session, true())):
        if event.image_id in deleted_ids and row.id not in deleted_ids:
            details: dict[str, JsonValue] = {"box": [*box], "reason": _TRANSFER_REASON}
            record_event(session, row.project_id, event.user_id, event.kind, details, row.id)
