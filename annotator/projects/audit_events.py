"""Record a project's audit events other than masks and verdicts."""

from collections.abc import Mapping

from pydantic import JsonValue
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from annotator.projects.users import get_or_create_user
from annotator.storage.home import Home
from annotator.storage.models import (
    OWNER_NAME,
    Event,
    EventType,
    Image,
    Label,
    Project,
    Proposal,
    Verdict,
)

# The key in `Event.details` of the highest ids when the event was recorded, by table: of its
# photo's rows or, without a photo, of all photos. Timestamps cannot order these rows and the event
# once the clock has stepped back.
LAST_IDS_KEY = "last_ids"
MODEL_BUNDLE = "model bundle"  # the description of such a copy, whose details have its "round"


def _get_last_ids(session: Session, image_id: int | None) -> dict[str, JsonValue]:
    queries = {Image.__tablename__: select(func.max(Image.id))}
    if image_id:
        image_filter = Proposal.image_id == image_id
        queries = {
            Label.__tablename__: select(func.max(Label.id)).where(Label.image_id == image_id),
            Proposal.__tablename__: select(func.max(Proposal.id)).where(image_filter),
            Verdict.__tablename__: select(func.max(Verdict.id)).join(Proposal).where(image_filter),
        }
    return {table: session.scalar(query) or 0 for table, query in queries.items()}


def record_event(
    session: Session,
    project_id: int,
    user_id: int,
    kind: EventType,
    details: Mapping[str, JsonValue],
    image_id: int | None = None,
) -> None:
    details = {**details, LAST_IDS_KEY: _get_last_ids(session, image_id)}
    session.add(
        Event(project_id=project_id, image_id=image_id, user_id=user_id, kind=kind, details=details)
    )


def get_last_event_id(home: Home, project: Project) -> int:
    query = select(func.max(Event.id)).where(Event.project_id == project.id)
    with home.read() as session:
        return session.scalar(query) or 0


def record_copy(
    home: Home,
    project: Project,
    description: str,
    location: object,
    by: str = OWNER_NAME,
    **extra_details: JsonValue,
) -> None:
    """Record that patient data was copied to `location`, so that an erasure lists the copy."""
    details = {"what": description, "where": str(location), **extra_details}
    with home.write(project) as session:
        record_event(
            session, project.id, get_or_create_user(session, by).id, EventType.COPIED, details
        )


def has_recorded_copy(home: Home, project: Project, description: str, sha256: str) -> bool:
    copies = select(Event.details).where(
        Event.project_id == project.id, Event.kind == EventType.COPIED
    )
    with home.read() as session:
        return any(
            (copy["what"], copy.get("sha256")) == (description, sha256)
            for copy in session.scalars(copies)
        )
