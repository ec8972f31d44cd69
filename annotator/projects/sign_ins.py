"""One row for each signed-in browser, so that signing out invalidates every copy of its cookie."""

import secrets
from datetime import timedelta

from sqlalchemy import bindparam, delete, select
from sqlalchemy.orm import Session, joinedload, raiseload

from annotator.storage.blob_store import hash_bytes
from annotator.storage.home import Home
from annotator.storage.models import SignIn, User, generate_key, get_utc_now

SIGN_IN_LIFETIME = timedelta(days=30)
_SELECT_USER = (
    select(User)
    .join(SignIn, SignIn.user_id == User.id)
    .where(SignIn.token_sha256 == bindparam("token_sha256"), ~User.disabled)
    .where(SignIn.created_at >= bindparam("oldest"))
    .options(joinedload(User.active_projects), raiseload(User.projects))
)


def create_sign_in(home: Home, user: User) -> str | None:
    """Return the cookie's token, or None if `user` was reset or disabled since it was loaded."""
    token = secrets.token_urlsafe(32)
    with home.write() as session:
        if session.get_one(User, user.id).session_key != user.session_key:
            return None
        session.execute(delete(SignIn).where(SignIn.created_at < get_utc_now() - SIGN_IN_LIFETIME))
        session.add(SignIn(user_id=user.id, token_sha256=hash_bytes(token.encode())))
    return token


def find_signed_in_user(home: Home, token: str) -> User | None:
    """Load the user and their active projects in one query, because every request calls this."""
    parameters = {
        "token_sha256": hash_bytes(token.encode()),
        "oldest": get_utc_now() - SIGN_IN_LIFETIME,
    }
    with home.read() as session:
        return session.scalars(_SELECT_USER, parameters).unique().first()


def revoke_sign_in(home: Home, token: str) -> None:
    with home.write() as session:
        session.execute(delete(SignIn).where(SignIn.token_sha256 == hash_bytes(token.encode())))


def revoke_all_sign_ins(session: Session, user: User) -> None:
    user.session_key = generate_key()  # which also fails a sign-in whose password is being checked
    session.execute(delete(SignIn).where(SignIn.user_id == user.id))
