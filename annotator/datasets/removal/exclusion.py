"""Set a photo aside, and restore it."""

from sqlalchemy.orm import Session

from annotator.projects.audit_events import record_event
from annotator.projects.splits import recompute_splits
from annotator.projects.users import get_or_create_user
from annotator.review.label_resolution import get_latest_proposal, recompute_image_state
from annotator.storage.home import Home
from annotator.storage.models import OWNER_NAME, EventType, Image, Project, Split
from annotator.utils.errors import InvalidValueError

MAX_REASON_LENGTH = 200


def exclude_image(
    home: Home, project: Project, image_id: int, reason: str, by: str = OWNER_NAME
) -> None:
    """Set a photo aside, which keeps it out of review, training and export."""
    if not 0 < len(reason.strip()) <= MAX_REASON_LENGTH:
        raise InvalidValueError(
            "reason", f"Give a reason of up to {MAX_REASON_LENGTH} characters, such as 'blurred'."
        )
    with home.write(project) as session:
        image = session.get_one(Image, image_id)
        if image.split == Split.SET_ASIDE:
            return
        image.split, image.former_split = Split.SET_ASIDE, image.split
        user_id = get_or_create_user(session, by).id
        details = {"reason": reason.strip()}
        record_event(session, project.id, user_id, EventType.SET_ASIDE, details, image.id)
        _recompute_state(home, session, project, image)


def restore_image(home: Home, project: Project, image_id: int, by: str = OWNER_NAME) -> None:
    """Return a photo that was set aside to its former split."""
    with home.write(project) as session:
        image = session.get_one(Image, image_id)
        if image.split != Split.SET_ASIDE:
            return
        image.split = image.former_split or Split.POOL
        image.former_split = None
        user_id = get_or_create_user(session, by).id
        record_event(session, project.id, user_id, EventType.RESTORED, {}, image.id)
        _recompute_state(home, session, project, image)


def _recompute_state(home: Home, session: Session, project: Project, image: Image) -> None:
    recompute_splits(session, project)
    recompute_image_state(home, session, image, reopen=get_latest_proposal(session, image.id))
