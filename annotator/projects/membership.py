"""Suspend or remove a user in one project. Their account and other projects are untouched."""

from sqlalchemy.orm import Session

from annotator.projects.accounts import (
    check_form_version,
    get_account,
    list_owned_projects,
    record_account_event,
)
from annotator.projects.users import find_user, get_or_create_user
from annotator.storage.home import Home
from annotator.storage.models import OWNER_NAME, EventType, Member, Project, User
from annotator.utils.errors import NotFoundError, PermissionDeniedError


def _get_managed_user(session: Session, project: Project, name: str, actor: User) -> User:
    if project.id not in [owned.id for owned in list_owned_projects(session, actor.name)]:
        raise PermissionDeniedError(actor.name, "Only an owner of the project can do that.")
    user = get_account(session, name) if actor.is_home_owner else find_user(session, name)
    if user is None:
        raise _create_non_member_error(name)
    if user.is_home_owner or user is actor:
        raise PermissionDeniedError(
            actor.name, "You cannot suspend or remove yourself, or the home's own account."
        )
    return user


def _create_non_member_error(name: str) -> NotFoundError:
    """Return an error that does not reveal whether another project has the name."""
    return NotFoundError("member", name, f"'{name}' is not a member of this project.")


def set_suspended(
    home: Home,
    project: Project,
    name: str,
    suspended: bool,
    actor: str = OWNER_NAME,
    last_event_id: int | None = None,
) -> None:
    """Suspend or reinstate a member's access to `project`. Their verdicts remain."""
    with home.write() as session:
        manager = get_or_create_user(session, actor)
        user = _get_managed_user(session, project, name, manager)
        check_form_version(session, user, [project], last_event_id)
        member = session.get(Member, (user.id, project.id))
        if member is None:
            raise _create_non_member_error(name)
        if member.disabled != suspended:
            member.disabled = suspended
            kind = EventType.DISABLED if suspended else EventType.ENABLED
            record_account_event(session, [project], manager, kind, user, scope="project")


def remove_member(
    home: Home,
    project: Project,
    name: str,
    actor: str = OWNER_NAME,
    last_event_id: int | None = None,
) -> None:
    """Remove a member, keeping their verdicts. With their last project, revoke any invitation."""
    with home.write() as session:
        manager = get_or_create_user(session, actor)
        user = _get_managed_user(session, project, name, manager)
        check_form_version(session, user, [project], last_event_id)
        remaining = [other for other in user.projects if other.id != project.id]
        if len(remaining) == len(user.projects):
            if manager.is_home_owner:
                return  # a command may be run twice
            raise _create_non_member_error(name)
        user.projects = remaining
        if not remaining:
            user.invitation_sha256 = None
        record_account_event(session, [project], manager, EventType.MEMBER_REMOVED, user)
