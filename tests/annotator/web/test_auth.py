"""Sign-in, sign-out, invitations and the login throttle."""

import time
from datetime import timedelta

import pytest
from itsdangerous import TimestampSigner
from sqlalchemy import event

from annotator.projects import accounts, sign_ins
from annotator.review.verdicts import list_undoable_verdicts
from annotator.storage.models import get_utc_now
from annotator.utils.errors import UserError
from annotator.web import create_app
from tests.annotator.web.clients import (
    PASSWORD,
    create_anonymous_client,
    create_member_client,
    sign_in,
)
from tests.support import add_photos, get_user_id, judge_proposal, list_queue, run_command

PREVIEW_URL = "/projects/1/photos/1/preview"


def test_invitation_is_single_use_and_expires(app, home, project, monkeypatch):
    invitation_url = run_command("user", "add", "Dr Ö", "--home", home.directory).stdout.split()[-1]
    path = invitation_url.partition("8765")[2]
    client = create_anonymous_client(app)
    assert client.post(path, data={"password": "short"}).status_code == 422
    assert client.post(path, data={"password": PASSWORD}).status_code == 302
    assert (
        create_anonymous_client(app).post(path, data={"password": "another password"}).status_code
        == 403
    )
    assert sign_in(create_anonymous_client(app), " dr  ö").status_code == 302
    database_bytes = b"".join(
        path.read_bytes() for path in home.directory.glob("annotator.sqlite3*")
    )
    assert not any(
        secret.encode() in database_bytes for secret in (PASSWORD, path.partition("=")[2])
    )

    monkeypatch.setattr(accounts, "INVITATION_LIFETIME", timedelta(0))
    token = accounts.add_user(home, "late", [project])
    assert client.post(f"/invitation?token={token}", data={"password": PASSWORD}).status_code == 403


def test_sign_in_survives_restart_but_not_reset_or_disabling(app, home, project, proposals):
    client = create_member_client(app, home, "ann", project)
    judge_proposal(home, project, list_queue(home, project)[0], "accept", by="ann")
    client.application = create_app(home, "a new token")
    assert client.get("/projects/1/review").status_code == 200

    accounts.set_disabled(home, "ann", True)
    assert client.get("/projects/1/photos/1/preview").status_code == 302
    assert sign_in(create_anonymous_client(app), "ann").status_code == 403
    assert len(list_undoable_verdicts(home, project, get_user_id(home, "ann"), 9)) == 1
    accounts.set_disabled(home, "ann", False)
    assert client.get("/projects/1/review").status_code == 302
    assert sign_in(client, "ann").status_code == 302

    accounts.reset_password(home, "ann")
    assert client.get("/projects/1/review").status_code == 302
    assert sign_in(create_anonymous_client(app), "ann").status_code == 403


def test_login_throttle_spares_other_addresses(app, home, project):
    create_member_client(app, home, "ann", project)
    client = create_anonymous_client(app)
    statuses = [sign_in(client, "Ann", guess).status_code for guess in [*"123456", PASSWORD]]
    assert statuses == [403] * 5 + [429] * 2
    other_client = create_anonymous_client(app)
    other_client.environ_base["REMOTE_ADDR"] = "127.0.0.2"
    assert sign_in(other_client, "ann").status_code == 302


def copy_cookie(app, client):
    name = app.config["SESSION_COOKIE_NAME"]
    cloned_client = app.test_client()
    cloned_client.set_cookie(name, client.get_cookie(name).value)
    return cloned_client


@pytest.mark.both_databases
@pytest.mark.parametrize("is_home_owner", [False, True])
def test_sign_out_revokes_only_its_own_cookie(app, home, project, owner_client, is_home_owner):
    add_photos(home, project, [0])
    first, second = create_anonymous_client(app), create_anonymous_client(app)
    for client in (first, second):
        client.get("/sign-in?token=the-token") if is_home_owner else sign_in(client, "eve")
    cloned_client = copy_cookie(app, first)
    assert cloned_client.get(PREVIEW_URL).status_code == 200
    first.post("/sign-out")
    assert [client.get(PREVIEW_URL).status_code for client in (first, cloned_client, second)] == [
        302,
        302,
        200,
    ]


def test_sign_in_as_other_user_revokes_earlier_cookie(app, owner_client):
    cloned_client = copy_cookie(app, owner_client)
    owner_client.get("/sign-in?token=the-token")
    assert cloned_client.get("/projects/1/gallery").status_code == 302


@pytest.mark.parametrize(("days", "expected_status"), [(-1, 200), (29, 200), (31, 302)])
def test_sign_in_survives_a_clock_step_and_expires(
    owner_client, monkeypatch, days, expected_status
):
    timestamp = int(time.time()) + days * 86_400
    monkeypatch.setattr(TimestampSigner, "get_timestamp", lambda _: timestamp)
    monkeypatch.setattr(sign_ins, "get_utc_now", lambda: get_utc_now() + timedelta(days=days))
    assert owner_client.get("/projects/1/gallery").status_code == expected_status


def test_session_cookie_with_a_wrong_signature_is_ignored(app, owner_client):
    name = app.config["SESSION_COOKIE_NAME"]
    owner_client.set_cookie(
        name, owner_client.get_cookie(name).value.rpartition(".")[0] + ".damaged"
    )
    assert owner_client.get("/projects/1/gallery").status_code == 302


def test_create_sign_in_refuses_a_user_after_password_reset(home, owner_client):
    user = accounts.check_password(home, "eve", PASSWORD)
    accounts.reset_password(home, "eve")
    assert sign_ins.create_sign_in(home, user) is None


def test_request_authenticates_with_one_query(home, owner_client):
    statements = []
    event.listen(home.engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    assert owner_client.get("/projects/1/scale-cards.pdf").status_code == 200
    assert len([statement for statement in statements if statement.startswith("SELECT")]) == 1


def test_disable_command_blocks_every_project(home, project, burn_project, owner_client):
    accounts.add_user(home, "eve", [burn_project], is_owner=True)
    run_command("user", "disable", "eve", "--home", home.directory)
    assert {
        owner_client.get(f"/projects/{p.id}/gallery").status_code for p in (project, burn_project)
    } == {302}


def test_invitation_survives_a_clock_step_but_not_a_wrong_year(home, project, monkeypatch):
    token = accounts.add_user(home, "ann", [project])
    monkeypatch.setattr(accounts, "get_utc_now", lambda: get_utc_now() - timedelta(days=1))
    assert accounts.get_invited_user(home, token).name == "ann"
    monkeypatch.setattr(accounts, "get_utc_now", lambda: get_utc_now() - timedelta(days=365))
    with pytest.raises(UserError):
        accounts.get_invited_user(home, token)
