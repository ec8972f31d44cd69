import re

import pytest

from annotator.web.access import Role, RouteRoleError, get_required_role, require_role
from annotator.web.context import create_project_blueprint
from tests.annotator.web.clients import (
    add_api_token,
    create_anonymous_client,
    create_member_client,
    iter_routes,
)


def show_content():
    return "content"


def test_route_without_role_is_refused(app):
    with pytest.raises(RouteRoleError) as raised:
        app.get("/new")(show_content)
    assert (raised.value.rule, raised.value.role) == ("/new", None)
    assert "show_content" not in app.view_functions


@pytest.mark.parametrize("role", [None, Role.ANONYMOUS, Role.SIGNED_IN])
def test_project_route_without_project_role_is_refused(app, role):
    blueprint = create_project_blueprint("new", __name__)
    blueprint.get("/new")(require_role(role)(show_content) if role else show_content)
    with pytest.raises(RouteRoleError) as raised:
        app.register_blueprint(blueprint)
    assert raised.value.role is role


@pytest.mark.parametrize("role", [Role.MEMBER, Role.OWNER])
def test_project_role_outside_project_is_refused(app, role):
    with pytest.raises(RouteRoleError) as raised:
        app.get("/new")(require_role(role)(show_content))
    assert raised.value.role is role


@pytest.mark.parametrize(
    ("role", "expected_statuses"),
    [
        (Role.ANONYMOUS, [200, 200, 200, 200]),
        (Role.SIGNED_IN, [302, 200, 200, 200]),
        (Role.MEMBER, [302, 404, 200, 200]),
        (Role.OWNER, [302, 404, 403, 200]),
    ],
)
def test_role_admits_only_its_users(app, home, project, burn_project, role, expected_statuses):
    if role in (Role.MEMBER, Role.OWNER):
        blueprint = create_project_blueprint("new", __name__)
        path = f"/projects/{project.id}/new"
        blueprint.get("/new")(require_role(role)(show_content))
        app.register_blueprint(blueprint)
    else:
        app.get(path := "/new")(require_role(role)(show_content))
    clients = [
        create_anonymous_client(app),
        create_member_client(app, home, "owner of another project", burn_project, is_owner=True),
        create_member_client(app, home, "reviewer", project),
        create_member_client(app, home, "project owner", project, is_owner=True),
    ]
    assert [client.get(path).status_code for client in clients] == expected_statuses


def test_only_sign_in_routes_are_anonymous(app):
    anonymous_rules = {
        rule.rule
        for rule in app.url_map.iter_rules()
        if get_required_role(app.view_functions[rule.endpoint]) is Role.ANONYMOUS
    }
    assert anonymous_rules == {"/sign-in", "/invitation"}


MEMBER_PATHS = {
    "/api/proposals/1/uncertainty",
    "/",
    "/review",
    "/gallery",
    "/scale-cards.pdf",
    "/plots/dice.svg",
    "/api/v1/status",
    "/api/queue",
    "/api/release",
    "/api/verdicts",
    "/api/repairs",
    "/api/repairs/prepare",
    "/api/repairs/draft",
    "/api/photos/1",
    "/api/photos/1/verdict",
    *(f"/api/cubes/1{suffix}" for suffix in ["/marks/at", "/marks/restore", "/unlit-bands"]),
    *(f"/photos/1{suffix}" for suffix in ["", "/preview", "/full", "/thumbnail", "/soft-label"]),
    *(f"/photos/1{suffix}" for suffix in ["/masks/1", "/course.svg", "/shares.svg", "/ruler"]),
    *(
        f"/api/cubes/1{suffix}"
        for suffix in ["", "/spectrum", "/classes", "/marks", "/marks/remove"]
    ),
    *[
        "/cubes/1",
        "/cubes/1/bands/1",
        "/protocol.csv",
        "/protocol/depths.svg",
        "/protocol/1/histology",
    ],
}


def test_owner_of_other_project_has_no_access(app, home, proposals, burn_project):
    outsider = create_member_client(app, home, "eve", burn_project, is_owner=True)
    add_api_token(outsider, home, "eve")
    project_routes = [
        (method, path) for method, path in iter_routes(app) if path.startswith("/projects/")
    ]
    assert len(project_routes) > 35
    assert {outsider.open(path, method=method).status_code for method, path in project_routes} == {
        404
    }
    assert "wounds" not in outsider.get("/", follow_redirects=True).text
    assert [entry["name"] for entry in outsider.get("/api/v1/projects").json] == ["burns"]

    # The other project's rows are also unreachable through the outsider's own project.
    for method, path in iter_routes(app, project_id=burn_project.id):
        if path.endswith("/photos/1/verdict"):
            assert outsider.get(path).json == {"verdict": None}
        elif re.search("/(photos|adjudication|cubes|proposals)/1", path):
            data = {"mask": "", "confirmation": "erase", "reason": "x", "remove": ""}
            assert outsider.open(path, method=method, data=data).status_code in (404, 422), path
    for name in ("repairs/prepare", "repairs"):
        body = {"proposal": 1, "mask": "", "gesture": {"tool": "grow"}}
        response = outsider.post(f"/projects/{burn_project.id}/api/{name}", json=body)
        assert (response.status_code, response.json["is_permanent"]) == (404, True)


def test_reviewer_is_denied_owner_routes(app, home, project, proposals):
    reviewer = add_api_token(create_member_client(app, home, "ann", project), home, "ann")
    allowed_paths = {
        path.removeprefix("/projects/1")
        for method, path in iter_routes(app)
        if path.startswith("/projects/") and reviewer.open(path, method=method).status_code != 403
    }
    assert allowed_paths == MEMBER_PATHS | {"/api/round", "/protocol"}
    assert reviewer.post("/projects/1/api/jobs", json={"kind": "round"}).status_code == 403
