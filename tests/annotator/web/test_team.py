"""The team page's forms: invitations, resets, suspension and removal."""

import html
import re

import pytest

from annotator.projects import accounts
from tests.annotator.web.clients import (
    add_api_token,
    create_anonymous_client,
    create_member_client,
    iter_routes,
    sign_in,
)
from tests.support import add_photos


def build_form(client, name, project_id=1, **fields):
    """Return the fields that the current team page would submit."""
    page = client.get(f"/projects/{project_id}/team").text
    event_id = re.search(r'"last_event_id" value="(\d+)"', page)[1]
    return {"name": name, "last_event_id": event_id, **fields}


def submit_form(client, action, form):
    return client.post(f"/projects/1/team/{action}", data=form, follow_redirects=True)


def find_invitation_url(response):
    match = re.search(r'id="invitation".*?value="http://[^/]+(.*?)"', response.text)
    return match and html.unescape(match[1])


@pytest.mark.parametrize("action", ["invite", "reset"])
def test_resubmitted_form_keeps_invitation_and_password(app, home, project, owner_client, action):
    if action == "reset":
        create_member_client(app, home, "ann", project)
    form = build_form(owner_client, "ann")
    response = submit_form(owner_client, action, form)
    invitation_url = find_invitation_url(response)
    assert find_invitation_url(owner_client.get(response.request.url)) == invitation_url
    assert find_invitation_url(submit_form(owner_client, action, form)) == invitation_url

    ann = create_anonymous_client(app)
    assert ann.post(invitation_url, data={"password": "a different password"}).status_code == 302
    assert find_invitation_url(submit_form(owner_client, action, form)) is None
    assert ann.get("/projects/1/gallery").status_code == 200
    assert sign_in(create_anonymous_client(app), "ann", "a different password").status_code == 302


def test_invitation_link_is_shown_only_to_its_creator(app, home, project, owner_client):
    response = submit_form(owner_client, "invite", build_form(owner_client, "ann"))
    other_owner = create_member_client(app, home, "bob", project, is_owner=True)
    assert find_invitation_url(response)
    assert find_invitation_url(other_owner.get(response.request.url)) is None


def test_resubmitted_invite_does_not_undo_removal(home, project, owner_client):
    form = build_form(owner_client, "ann")
    invitation_url = find_invitation_url(submit_form(owner_client, "invite", form))
    submit_form(owner_client, "remove", build_form(owner_client, "ann"))
    submit_form(owner_client, "invite", form)
    assert [user.name for user in accounts.list_users(home, project)] == ["eve", "owner"]
    assert owner_client.get(invitation_url).status_code == 403


@pytest.mark.both_databases
@pytest.mark.parametrize(
    ("action", "reverse_action"), [("suspend", "suspend"), ("remove", "invite")]
)
def test_suspension_or_removal_affects_only_one_project(
    app, home, project, burn_project, owner_client, action, reverse_action
):
    ann = add_api_token(create_member_client(app, home, "ann", project), home, "ann")
    accounts.add_user(home, "ann", [burn_project])
    assert (
        "burns"
        not in submit_form(
            owner_client, action, build_form(owner_client, "ann", suspended="true")
        ).text
    )

    paths = [(method, path) for method, path in iter_routes(app) if path.startswith("/projects/")]
    assert {ann.open(path, method=method).status_code for method, path in paths} == {404}
    assert "wounds" not in ann.get("/", follow_redirects=True).text
    assert ann.get(f"/projects/{burn_project.id}/gallery").status_code == 200
    assert submit_form(owner_client, "reset", build_form(owner_client, "ann")).status_code == 403

    assert (
        find_invitation_url(
            submit_form(owner_client, reverse_action, build_form(owner_client, "ann"))
        )
        is None
    )
    assert ann.get("/projects/1/gallery").status_code == 200


def test_invite_gives_no_link_for_someone_invited_to_another_project(
    home, project, burn_project, owner_client
):
    token = accounts.add_user(home, "ann", [project, burn_project])
    assert (
        find_invitation_url(submit_form(owner_client, "invite", build_form(owner_client, "ann")))
        is None
    )
    assert accounts.get_invited_user(home, token).name == "ann"


def test_invite_refuses_the_name_of_another_projects_reader(home, owner_client, burn_project):
    add_photos(home, burn_project, [0], masks=True, reader="Reader B")
    assert (
        submit_form(owner_client, "invite", build_form(owner_client, "Reader B")).status_code == 409
    )


@pytest.mark.parametrize("action", ["reset", "enable", "suspend", "remove"])
def test_team_refusal_does_not_reveal_another_projects_member(
    app, home, owner_client, burn_project, action
):
    form = build_form(owner_client, "bob")
    before = submit_form(owner_client, action, form)
    create_member_client(app, home, "bob", burn_project)
    after = submit_form(owner_client, action, form)
    assert (
        after.status_code == before.status_code == (404 if action in ("suspend", "remove") else 403)
    )
    assert after.text.partition("<main")[2] == before.text.partition("<main")[2]


@pytest.mark.parametrize("name", ["eve", "owner"])
@pytest.mark.parametrize("action", ["suspend", "remove"])
def test_team_page_refuses_to_exclude_self_or_home_owner(owner_client, action, name):
    assert (
        submit_form(
            owner_client, action, build_form(owner_client, name, suspended="true")
        ).status_code
        == 403
    )


def test_owner_cannot_take_over_account_with_wider_access(app, home, project, burn_project):
    owner_client = create_member_client(app, home, "eve", burn_project, is_owner=True)
    create_member_client(app, home, "ann", project)
    accounts.add_user(home, "ann", [burn_project])
    accounts.add_user(home, "invited", [project])
    for name in ("ann", "owner", "OWNER ", "invited"):
        # ann is a member of eve's project, so inviting her again does nothing.
        for action in ("reset", "enable") if name == "ann" else ("reset", "enable", "invite"):
            response = owner_client.post(
                f"/projects/{burn_project.id}/team/{action}", data={"name": name}
            )
            is_name_taken = action == "invite" and name == "invited"
            expected_status = (409 if is_name_taken else 422) if action == "invite" else 403
            assert response.status_code == expected_status, (name, action)
