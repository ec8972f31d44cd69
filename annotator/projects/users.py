"""Find and create the users to whom labels and verdicts are attributed."""

import unicodedata

from sqlalchemy import select, union
from sqlalchemy.orm import Session

from annotator.storage.database import lock_shared_table
from annotator.storage.models import OWNER_NAME, Image, Label, Proposal, User, Verdict
from annotator.utils.errors import InvalidValueError

MAX_NAME_LENGTH = 100


def normalize_name(name: str) -> str:
    return unicodedata.normalize("NFKC", " ".join(name.split())).casefold()


def is_home_owner(name: str) -> bool:
    return normalize_name(name) == OWNER_NAME


def find_user(session: Session, name: str) -> User | None:
    return session.scalar(select(User).where(User.name_key == normalize_name(name)))


def get_or_create_user(session: Session, name: str = OWNER_NAME) -> User:
    """Return the user called `name`, adding them if necessary."""
    name = " ".join(name.split())
    if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
        raise InvalidValueError(
            "name", f"A person's name needs 1 to {MAX_NAME_LENGTH} printable characters."
        )
    user = find_user(session, name)
    if user is None:
        lock_shared_table(session.connection(), User.__tablename__)
        user = find_user(session, name)  # another project's transaction may have just added it
    if user is None:
        user = User(name=name, name_key=normalize_name(name), is_owner=is_home_owner(name))
        session.add(user)
        session.flush()
    return user


def get_user_names(session: Session) -> dict[int, str]:
    return {row.id: row.name for row in session.execute(select(User.id, User.name))}


def list_contributions(session: Session) -> set[tuple[int, int]]:
    """Return (project id, user id) for each user who has a verdict or a label in a project."""
    verdicts = select(Proposal.project_id, Verdict.user_id).join(Verdict.proposal)
    labels = select(Image.project_id, Label.user_id).join(Image, Image.id == Label.image_id)
    return {
        (project_id, user_id) for project_id, user_id in session.execute(union(verdicts, labels))
    }
