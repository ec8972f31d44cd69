"""Add, list and remove redacted regions. `annotator.projects.redaction` applies them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from pydantic import JsonValue
from sqlalchemy import select, true
from sqlalchemy.orm import Session

from annotator.datasets.removal.exclusion import MAX_REASON_LENGTH
from annotator.datasets.removal.residual_copies import describe_copies, is_copy_of_image
from annotator.datasets.removal.selection import find_photo
from annotator.jobs.queue import discard_downloads
from annotator.projects.audit_events import MODEL_BUNDLE, record_event
from annotator.projects.redaction import (
    REDACTION_EVENT_TYPES,
    PixelBox,
    RedactionIndex,
    select_active_redactions,
)
from annotator.projects.users import get_or_create_user, get_user_names
from annotator.storage.home import Home
from annotator.storage.models import OWNER_NAME, Event, EventType, Image, Project
from annotator.utils.errors import InvalidValueError, NotFoundError
from learner.ops.mask_editing import box_to_slices

# The descriptions of recorded copies that contain no pixels.
_COPIES_WITHOUT_PIXELS = frozenset(
    {
        MODEL_BUNDLE,
        "audit table",
        "measurements table",
        "measurements table and plots",
        "plot of depths",
        "plots of area over time",
        "protocol table",
        "table of pseudonyms",
    }
)


@dataclass(frozen=True)
class Redaction:
    id: int
    project: str  # where it was added, and can be removed
    photo: str  # the photo in the listed project
    box: PixelBox
    reason: str
    by: str
    at: datetime  # UTC
    removed_by: str | None
    removed_at: datetime | None
    copies: list[str]  # outputs that still show the region; empty once it is removed


def _clip_box(box: Sequence[float], image: Image) -> PixelBox:
    if len(box) == 4 and all(map(math.isfinite, box)) and box[0] < box[2] and box[1] < box[3]:
        rows, columns = box_to_slices((box[0], box[1], box[2], box[3]), image.size[::-1])
        if rows.start < rows.stop and columns.start < columns.stop:
            return columns.start, rows.start, columns.stop, rows.stop
    raise InvalidValueError(
        "box",
        f"box must be left, top, right and bottom, with left < right and top < bottom, and overlap "
        f"the photo's {image.width}×{image.height} pixels, got {', '.join(map(str, box))}.",
    )


def add_redaction(
    home: Home,
    project: Project,
    photo: str,
    box: Sequence[float],
    reason: str = "",
    by: str = OWNER_NAME,
) -> Redaction:
    """Black out a region of a photo or cube in all later outputs, backups aside.

    `photo` is its name or pseudonym. `box` is (left, top, right, bottom) in pixels of the upright
    photo, and is clipped to it. Adding the same box again changes nothing.
    """
    image = find_photo(home, project, photo)
    pixel_box = _clip_box(box, image)
    if len(reason := reason.strip()) > MAX_REASON_LENGTH:
        raise InvalidValueError(
            "reason", f"reason must have at most {MAX_REASON_LENGTH} characters, got {len(reason)}."
        )
    with home.write(project) as session:
        query = select_active_redactions().where(Event.image_id == image.id)
        if not any(tuple(event.details["box"]) == pixel_box for event in session.scalars(query)):
            user_id = get_or_create_user(session, by).id
            details: dict[str, JsonValue] = {"box": [*pixel_box], "reason": reason}
            record_event(session, project.id, user_id, EventType.REDACTED, details, image.id)
        event = next(e for e in session.scalars(query) if tuple(e.details["box"]) == pixel_box)
    with home.read() as session:
        history = _RedactionHistory(session)
    for project_id in history.find_first_image_ids(event):
        discard_downloads(home, history.projects[project_id])
    return history.describe(event, image.name, pixel_box)


def remove_redaction(home: Home, project: Project, redaction_id: int, by: str = OWNER_NAME) -> None:
    """Show the region again in later outputs. The redaction stays in the history."""
    with home.write(project) as session:
        event = session.get(Event, redaction_id) if 0 < redaction_id < 2**31 else None
        if event is None or (event.project_id, event.kind) != (project.id, EventType.REDACTED):
            raise NotFoundError(
                "redaction",
                redaction_id,
                f"Redaction {redaction_id} was not added in this project. "
                "`annotator redact list` shows each redaction's id and project.",
            )
        if session.scalar(select_active_redactions().where(Event.id == event.id)):
            user_id = get_or_create_user(session, by).id
            kind = EventType.REDACTION_REMOVED
            record_event(
                session, project.id, user_id, kind, {"redaction": event.id}, event.image_id
            )


def list_redactions(
    home: Home, project: Project, photo: str | None = None, include_removed: bool = False
) -> list[Redaction]:
    """Return the redactions that cover the project's photos, or one `photo`, oldest first.

    Those that were added to a copy of a photo, in any project, are included.
    """
    image_id = find_photo(home, project, photo).id if photo else None
    query = select(Image.id, Image.name).where(Image.project_id == project.id)
    with home.read() as session:
        history = _RedactionHistory(session)
        rows = session.execute(query.where(Image.id == image_id) if image_id else query)
        names = {row.id: row.name for row in rows}
    redactions = [
        history.describe(event, names[row.id], box)
        for row, event, box in history.matches
        if row.id in names
    ]
    if include_removed:
        redactions += [
            history.describe(event, names[event.image_id], tuple(event.details["box"]))
            for event in history.list_removed()
            if event.image_id in names
        ]
    return sorted(redactions, key=lambda redaction: redaction.id)


class _RedactionHistory:
    """The home's redactions, the images that they cover and the recorded copies, in `session`."""

    def __init__(self, session: Session) -> None:
        self.matches = list(RedactionIndex(session).match_images(session, true()))
        self.projects = {project.id: project for project in session.scalars(select(Project))}
        self._user_names = get_user_names(session)
        query = select(Event).where(Event.kind.in_([*REDACTION_EVENT_TYPES, EventType.COPIED]))
        self._events = {event.id: event for event in session.scalars(query.order_by(Event.id))}
        self._removals = {
            event.details["redaction"]: event
            for event in self._events.values()
            if event.kind == EventType.REDACTION_REMOVED
        }
        self._copies = [
            event
            for event in self._events.values()
            if event.kind == EventType.COPIED
            and event.details["what"] not in _COPIES_WITHOUT_PIXELS
        ]
        self._rows_by_event_id = defaultdict(list)
        for row, event, _ in self.matches:
            self._rows_by_event_id[event.id].append(row)

    def list_removed(self) -> list[Event]:
        return [self._events[event_id] for event_id in self._removals]

    def find_first_image_ids(self, redaction: Event) -> dict[int, int]:
        """Return the lowest id of the images that `redaction` covers, by project id."""
        return {row.project_id: row.id for row in reversed(self._rows_by_event_id[redaction.id])}

    def _list_copies(self, redaction: Event) -> list[str]:
        """Describe the backups, and the earlier outputs that no later one has overwritten."""
        first_ids = self.find_first_image_ids(redaction)
        times = {}
        later_locations = set()
        for event in self._copies:
            if event.project_id in first_ids and is_copy_of_image(event, first_ids):
                kind, location = event.details["what"], event.details["where"]
                if event.id < redaction.id or kind == "backup":
                    times[kind, location] = event.created_at
                elif "sha256" not in event.details:  # it was started, and may have failed
                    later_locations.add(location)
                elif kind != "export" or location in later_locations:
                    times.pop((kind, location), None)
        return describe_copies(times)

    def describe(self, event: Event, photo_name: str, box: PixelBox) -> Redaction:
        removal = self._removals.get(event.id)
        return Redaction(
            id=event.id,
            project=self.projects[event.project_id].name,
            photo=photo_name,
            box=box,
            reason=event.details["reason"],
            by=self._user_names[event.user_id],
            at=event.created_at,
            removed_by=self._user_names[removal.user_id] if removal else None,
            removed_at=removal.created_at if removal else None,
            copies=self._list_copies(event),
        )
