"""Accounts: invitations, passwords, and permissions."""

import secrets
from collections.abc import Iterable, Sequence
from datetime import timedelta
from functools import cache

from pydantic import JsonValue
from sqlalchemy import delete, select
from sqlalchemy.orm import Session
from werkzeug.security import check_password_hash, generate_password_hash

from annotator.projects.audit_events import record_event
from annotator.projects.sign_ins import revoke_all_sign_ins
from annotator.projects.users import (
    find_user,
    get_or_create_user,
    is_home_owner,
    list_contributions,
)
from annotator.storage.blob_store import hash_bytes
from annotator.storage.home import Home
from annotator.storage.models import (
    OWNER_NAME,
    ApiToken,
    Event,
    EventType,
    Member,
    Project,
    User,
    get_utc_now,
)
from annotator.utils.errors import (
    ConflictError,
    InvalidValueError,
    NotFoundError,
    PermissionDeniedError,
    UserError,
)
from learner.core.atomic_write import write_atomically

INVITATION_LIFETIME = timedelta(days=7)
PASSWORD_LENGTHS = range(10, 1001)

_ACCOUNT_EVENTS = (
    EventType.INVITED,
    EventType.PASSWORD_RESET,
    EventType.ROLE_CHANGED,
    EventType.MEMBER_ADDED,
    EventType.MEMBER_REMOVED,
    EventType.DISABLED,
    EventType.ENABLED,
)


class StaleFormError(UserError):
    """The account has changed since the form was shown, as when a form is sent a second time."""


class NameTakenError(ConflictError):
    """The user name `name` belongs to someone whom the actor may not add to the project."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__("user", message)
        self.name = name


def can_view_project(user: User, project: Project) -> bool:
    return user.is_home_owner or any(active.id == project.id for active in user.active_projects)


def can_manage_user(actor: User, user: User) -> bool:
    """Resetting a password grants access, so the user's projects must all be the actor's."""
    is_within_scope = bool(user.projects) and all(
        can_view_project(actor, project) for project in user.projects
    )
    return actor.is_home_owner or (actor.is_owner and is_within_scope and not user.is_home_owner)


def list_owned_projects(session: Session, name: str) -> Sequence[Project]:
    if is_home_owner(name):
        return session.scalars(select(Project)).all()
    user = find_user(session, name)
    return user.active_projects if user and user.is_owner and not user.disabled else []


def get_account(session: Session, name: str) -> User:
    user = find_user(session, name)
    if user is None:
        raise NotFoundError("user", name, f"There is no user '{name}'. See `annotator user list`.")
    return user


def _get_managed_account(session: Session, actor: User, name: str) -> User:
    """Return the user `name`. The error does not reveal whether another project has the name."""
    user = get_account(session, name) if actor.is_home_owner else find_user(session, name)
    if user is None or not can_manage_user(actor, user):
        raise PermissionDeniedError(
            actor.name, f"Only someone who owns all of {name}'s projects can do that."
        )
    return user


def record_account_event(
    session: Session,
    projects: Iterable[Project],
    actor: User,
    kind: EventType,
    user: User,
    **details: JsonValue,
) -> None:
    """Record the event in each of `projects`. `details` must contain no project or token."""
    for project in projects:
        record_event(session, project.id, actor.id, kind, {"user": user.name, **details})


def _list_account_events(session: Session, user: User, projects: Iterable[Project]) -> list[Event]:
    events = select(Event).where(
        Event.project_id.in_([project.id for project in projects]), Event.kind.in_(_ACCOUNT_EVENTS)
    )
    return [event for event in session.scalars(events) if event.details["user"] == user.name]


def check_form_version(
    session: Session, user: User, projects: Iterable[Project], last_event_id: int | None
) -> None:
    """Raise `StaleFormError` if the account changed after the event `last_event_id`, if any."""
    if last_event_id is not None and any(
        event.id > last_event_id for event in _list_account_events(session, user, projects)
    ):
        raise StaleFormError(f"{user.name}'s account has changed since that page was shown.")


def _revoke_api_tokens(session: Session, user: User) -> None:
    session.execute(delete(ApiToken).where(ApiToken.user_id == user.id))


def _create_invitation(session: Session, user: User) -> str:
    """Return a new token, and revoke the user's password, sign-ins and earlier invitation."""
    token = secrets.token_urlsafe(24)
    user.invitation_sha256 = hash_bytes(token.encode())
    user.invitation_expires_at = get_utc_now() + INVITATION_LIFETIME
    user.password_hash = None
    revoke_all_sign_ins(session, user)
    return token


def save_server_address(home: Home, address: str) -> None:
    write_atomically(home.scratch / "address", address.encode())


def build_invitation_link(home: Home, token: str) -> str:
    """Return the invitation URL, at the address where the home was last served."""
    address_path = home.scratch / "address"
    address = address_path.read_text() if address_path.exists() else "http://127.0.0.1:8765"
    return f"{address}/invitation?token={token}"


def _can_add_user(session: Session, actor: User, user: User, projects: Sequence[Project]) -> bool:
    """Return whether `actor` may add the existing `user` to `projects`."""
    if can_manage_user(actor, user) or _list_account_events(session, user, projects):
        return True  # account events identify a current or former member
    # A name that only came with imported masks has no account, but may be another project's reader.
    actor_project_ids = {project.id for project in actor.active_projects}
    contributed_project_ids = {
        project_id for project_id, user_id in list_contributions(session) if user_id == user.id
    }
    return (
        not (user.projects or user.password_hash) and contributed_project_ids <= actor_project_ids
    )


def check_reader_name(home: Home, project: Project, name: str, actor: str) -> None:
    """Raise `NameTakenError` unless `actor` may record verdicts in `project` under `name`.

    `name` must be new, have contributed to `project`, or be someone whom `actor` may add to it.
    """
    with home.read() as session:
        manager = find_user(session, actor)
        user = find_user(session, name)
        if user is None or is_home_owner(actor) or can_view_project(user, project):
            return
        if (project.id, user.id) in list_contributions(session):
            return
        if not (manager and _can_add_user(session, manager, user, [project])):
            raise NameTakenError(
                name,
                f"The reader '{name}' is not a member of this project, and the name is taken. "
                "Ask whoever runs the server to add that person, or choose another name.",
            )


def _check_enabled(user: User) -> None:
    if user.disabled:
        raise ConflictError("account", f"{user.name}'s account is disabled. Enable it first.")


def _assign_role(user: User, is_owner: bool) -> None:
    """Set a new member's role. A user has one role in all projects, so it must not change."""
    if not user.projects:
        user.is_owner = is_owner
    elif user.is_owner and not is_owner:
        raise ConflictError(
            "role", f"{user.name} is an owner, and would be one here. Add them as an owner."
        )
    elif is_owner and not user.is_owner:
        raise ConflictError(
            "role", f"{user.name} is a reviewer. Change that with `annotator user role`."
        )


def _add_membership(session: Session, project: Project, user: User, manager: User) -> None:
    member = session.get(Member, (user.id, project.id))
    if member is None:
        session.add(Member(user_id=user.id, project_id=project.id))
        kind = EventType.MEMBER_ADDED
        record_account_event(session, [project], manager, kind, user, role=user.role)
    elif member.disabled:
        member.disabled = False
        record_account_event(session, [project], manager, EventType.ENABLED, user, scope="project")


def add_user(
    home: Home,
    name: str,
    projects: Sequence[Project],
    is_owner: bool = False,
    actor: str = OWNER_NAME,
    last_event_id: int | None = None,
) -> str | None:
    """Add a user to `projects`. Return an invitation token, or None if they need none."""
    with home.write() as session:
        manager = get_or_create_user(session, actor)
        existing_user = find_user(session, name)
        user = get_or_create_user(session, name)
        if user.is_home_owner:
            raise InvalidValueError(
                "name", f"'{OWNER_NAME}' is the home's own account. Choose another name."
            )
        if existing_user and not _can_add_user(session, manager, user, projects):
            raise NameTakenError(
                user.name,
                f"The name {user.name} is taken. Ask whoever runs the server to add that person, "
                "or choose another name.",
            )
        check_form_version(session, user, projects, last_event_id)
        _check_enabled(user)
        if not (user.projects or user.password_hash):  # the name may now denote someone else
            _revoke_api_tokens(session, user)
        _assign_role(user, is_owner)
        for project in projects:
            _add_membership(session, project, user, manager)
        session.expire(user, ["projects"])
        if user.password_hash or not can_manage_user(manager, user):
            return None
        record_account_event(session, user.projects, manager, EventType.INVITED, user)
        return _create_invitation(session, user)


def reset_password(
    home: Home, name: str, actor: str = OWNER_NAME, last_event_id: int | None = None
) -> str:
    """Sign the user out everywhere, and return a token for choosing a new password."""
    with home.write() as session:
        manager = get_or_create_user(session, actor)
        user = _get_managed_account(session, manager, name)
        check_form_version(session, user, user.projects, last_event_id)
        _check_enabled(user)
        projects = list_owned_projects(session, OWNER_NAME) if user.is_home_owner else user.projects
        record_account_event(session, projects, manager, EventType.PASSWORD_RESET, user)
        _revoke_api_tokens(session, user)
        return _create_invitation(session, user)


def set_disabled(
    home: Home, name: str, disabled: bool, actor: str = OWNER_NAME, last_event_id: int | None = None
) -> None:
    """Disable or enable an account in all projects. Disabling signs it out; verdicts remain."""
    with home.write() as session:
        manager = get_or_create_user(session, actor)
        user = _get_managed_account(session, manager, name)
        if user.is_home_owner or user is manager:
            raise PermissionDeniedError(manager.name, "You cannot disable your own account.")
        check_form_version(session, user, user.projects, last_event_id)
        if user.disabled != disabled:
            kind = EventType.DISABLED if disabled else EventType.ENABLED
            record_account_event(session, user.projects, manager, kind, user, scope="home")
        user.disabled = disabled
        if disabled:
            user.invitation_sha256 = None
            revoke_all_sign_ins(session, user)
            _revoke_api_tokens(session, user)


def set_role(home: Home, name: str, is_owner: bool) -> None:
    with home.write() as session:
        manager = get_or_create_user(session)
        user = get_account(session, name)
        if user.is_owner != is_owner and not user.is_home_owner:
            user.is_owner = is_owner
            kind = EventType.ROLE_CHANGED
            record_account_event(session, user.projects, manager, kind, user, role=user.role)


def list_users(home: Home, project: Project | None = None) -> list[User]:
    """Return all users, or the home's owner and `project`'s members, including suspended ones."""
    with home.read() as session:
        return [
            user
            for user in session.scalars(select(User).order_by(User.name_key))
            if project is None
            or user.is_home_owner
            or project.id in [membership.id for membership in user.projects]
        ]


def _get_invited_user(session: Session, token: str) -> User:
    """Return the invited user. An expiry too far ahead, due to a wrong clock, is invalid."""
    user = session.scalar(
        select(User).where(
            User.invitation_sha256 == hash_bytes(token.encode()),
            User.invitation_expires_at > get_utc_now(),
            User.invitation_expires_at < get_utc_now() + 2 * INVITATION_LIFETIME,
        )
    )
    if user is None:
        raise InvalidValueError(
            "token", "That invitation is invalid, used or expired. Ask an owner for a new one."
        )
    return user


def get_invited_user(home: Home, token: str) -> User:
    with home.read() as session:
        return _get_invited_user(session, token)


def accept_invitation(home: Home, token: str, password: str) -> User:
    get_invited_user(home, token)  # before the cost of hashing
    if len(password) not in PASSWORD_LENGTHS:
        raise InvalidValueError(
            "password", f"A password needs {PASSWORD_LENGTHS[0]} characters or more."
        )
    password_hash = generate_password_hash(password)
    with home.write() as session:
        user = _get_invited_user(session, token)
        user.password_hash = password_hash
        user.invitation_sha256 = None
    return user


@cache
def _get_dummy_password_hash() -> str:
    return generate_password_hash(secrets.token_urlsafe())


def check_password(home: Home, name: str, password: str) -> User | None:
    """Return the user, or None. An unknown name takes as long as a wrong password."""
    with home.read() as session:
        user = find_user(session, name)
    is_correct = check_password_hash(
        (user and user.password_hash) or _get_dummy_password_hash(), password
    )
    return user if is_correct and user and not user.disabled else None
