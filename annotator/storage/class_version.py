"""Give each new mask and model the version of the classes that its ids refer to."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from annotator.storage.models import Image, Mask, Project, Round
from annotator.utils.errors import ConflictError


class ClassesChangedError(ConflictError):
    """The caller's `Project` predates a change of its classes."""

    def __init__(self) -> None:
        super().__init__(
            "classes", "The project's classes have changed meanwhile. Open it again, and retry."
        )


def check_class_version(session: Session, project_id: int, expected_version: int | None) -> int:
    """Return the stored version. Raise `ClassesChangedError` if another one is expected."""
    version = session.execute(
        select(Project.class_version).where(Project.id == project_id)
    ).scalar_one()
    if expected_version not in (None, version):
        raise ClassesChangedError
    return version


def assign_class_versions(
    session: Session, project_id: int | None, expected_version: int | None
) -> None:
    """Set the current version on the pending masks and rounds that have none.

    Args:
        project_id: The project of every pending row, if that is known.
        expected_version: That of the `Project` from which the caller numbered its masks.
    """
    versions: dict[int, int] = {}
    for row in session.new:
        if isinstance(row, Mask | Round) and row.class_version is None:
            if isinstance(row, Round):
                owner_id = row.project_id
            else:
                owner_id = project_id or session.get_one(Image, row.image_id).project_id
            if owner_id not in versions:
                versions[owner_id] = check_class_version(session, owner_id, expected_version)
            row.class_version = versions[owner_id]
