"""Notify the home's owner of copies that an erasure lacked the permission to remove."""

from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import delete, select
from sqlalchemy.orm import Session, aliased

from annotator.storage.home import Home
from annotator.storage.models import ErasureNotice, Image, Project, User


@dataclass(frozen=True)
class Notice:
    image_id: int
    image_stem: str
    project_id: int  # the project that still contains the photo
    project_name: str
    source_project_name: str | None  # the project from which it was erased; None if deleted
    actor: str

    def describe(self) -> str:
        name = self.source_project_name
        source = f"the project {name}" if name else "a project that has since been deleted"
        return (
            f"{self.actor} erased a photo from {source}. It, or "
            f"a near copy, is still in the project {self.project_name}, as {self.image_stem}."
        )


def add_notices(
    session: Session, image_ids: Collection[int], project: Project, user_id: int
) -> None:
    """Record that `user_id` erased copies of `image_ids` from `project`. Skips deleted images."""
    notified_ids = select(ErasureNotice.image_id).where(ErasureNotice.project_id == project.id)
    new_ids = select(Image.id).where(Image.id.in_(image_ids), Image.id.not_in(notified_ids))
    session.add_all(
        ErasureNotice(image_id=image_id, project_id=project.id, user_id=user_id)
        for image_id in session.scalars(new_ids).all()
    )


def list_notices(home: Home) -> list[Notice]:
    """Return all notices. They name every project's photos: show only the home's owner."""
    source = aliased(Project)
    query = (
        select(Image.id, Image.stem, Project.id, Project.name, source.name, User.name)
        .select_from(ErasureNotice)
        .join(Image, Image.id == ErasureNotice.image_id)
        .join(Project, Project.id == Image.project_id)
        .outerjoin(source, source.id == ErasureNotice.project_id)
        .join(User, User.id == ErasureNotice.user_id)
        .order_by(Image.id, source.id)
    )
    with home.read() as session:
        return [Notice(*row) for row in session.execute(query)]


def describe_notices(home: Home) -> list[str]:
    """Return one line for each notice, with the command that completes the erasure."""
    return [
        f"{notice.describe()} To erase it there: "
        f'annotator erase --photo "{notice.image_stem}" --project "{notice.project_name}"'
        for notice in list_notices(home)
    ]


def dismiss_notices(home: Home, image_id: int) -> None:
    """Delete a photo's notices but keep it, as when its project has the patient's consent."""
    with home.write() as session:
        session.execute(delete(ErasureNotice).where(ErasureNotice.image_id == image_id))
