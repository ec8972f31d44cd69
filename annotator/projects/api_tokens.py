"""Tokens for the HTTP API. Each has its user's current rights, and only its hash is stored."""

import secrets
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from annotator.projects.accounts import get_account, list_owned_projects, record_account_event
from annotator.projects.users import MAX_NAME_LENGTH, get_or_create_user
from annotator.storage.blob_store import hash_bytes
from annotator.storage.home import Home
from annotator.storage.models import OWNER_NAME, ApiToken, EventType, User, get_utc_now
from annotator.utils.errors import ConflictError, InvalidValueError, NotFoundError

MAX_LIFETIME_DAYS = 3650
_TOKEN_PREFIX = "annotator_"  # lets a secret scanner recognise a token


@dataclass(frozen=True)
class TokenSummary:
    name: str
    user: str
    created_at: datetime  # UTC
    expires_at: datetime | None  # UTC; None: it is valid until it is revoked


def _record_token_event(session: Session, kind: EventType, user: User, name: str) -> None:
    projects = list_owned_projects(session, OWNER_NAME) if user.is_home_owner else user.projects
    record_account_event(session, projects, get_or_create_user(session), kind, user, name=name)


def create_api_token(home: Home, name: str, user: str = OWNER_NAME, days: int | None = None) -> str:
    """Create the token `name` with the rights of `user`, and return its secret.

    It expires after `days`, if given. Disabling `user` or resetting their password revokes it.
    """
    name = name.strip()
    if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
        raise InvalidValueError(
            "name", f"A token's name needs 1 to {MAX_NAME_LENGTH} printable characters."
        )
    if days is not None and not 1 <= days <= MAX_LIFETIME_DAYS:
        raise InvalidValueError("days", f"days must be 1 to {MAX_LIFETIME_DAYS}, got {days}.")
    secret = _TOKEN_PREFIX + secrets.token_urlsafe(32)
    with home.write() as session:
        get_or_create_user(session)  # a new home has no row for its owner yet
        account = get_account(session, user)
        if account.disabled or not (account.is_home_owner or account.projects):
            raise ConflictError(
                "account", f"{account.name} is disabled, or is not a member of any project."
            )
        if session.scalar(select(ApiToken.id).where(ApiToken.name == name)):
            raise ConflictError(
                "token", f"There is a token '{name}'. Revoke it, or choose another name."
            )
        session.add(
            ApiToken(
                user_id=account.id,
                name=name,
                token_sha256=hash_bytes(secret.encode()),
                expires_at=get_utc_now() + timedelta(days) if days else None,
            )
        )
        _record_token_event(session, EventType.TOKEN_CREATED, account, name)
    return secret


def list_api_tokens(home: Home) -> list[TokenSummary]:
    query = select(ApiToken.name, User.name, ApiToken.created_at, ApiToken.expires_at).join(User)
    with home.read() as session:
        return [TokenSummary(*row) for row in session.execute(query.order_by(ApiToken.id))]


def revoke_api_token(home: Home, name: str) -> None:
    """Delete the token `name`. A running server refuses its next request."""
    with home.write() as session:
        token = session.scalar(select(ApiToken).where(ApiToken.name == name.strip()))
        if token is None:
            raise NotFoundError(
                "token", name, f"There is no token '{name}'. See `annotator token list`."
            )
        user = session.get_one(User, token.user_id)
        _record_token_event(session, EventType.TOKEN_REVOKED, user, token.name)
        session.delete(token)


def find_token_user(home: Home, secret: str) -> User | None:
    """Return the enabled user whose unexpired token is `secret`."""
    query = (
        select(User)
        .join(ApiToken)
        .where(ApiToken.token_sha256 == hash_bytes(secret.encode()), ~User.disabled)
        .where(ApiToken.expires_at.is_(None) | (ApiToken.expires_at > get_utc_now()))
    )
    with home.read() as session:
        return session.scalar(query)
