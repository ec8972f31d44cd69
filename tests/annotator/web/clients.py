"""Flask test clients: anonymous, and signed in as a member."""

import re
import uuid

from annotator.projects import accounts
from annotator.projects.api_tokens import create_api_token
from tests.support import wait_until

PASSWORD = "a long enough password"
URL_ARGUMENTS = {
    "project_id": 1,
    "image_id": 1,
    "mask_id": 1,
    "piece_id": 1,
    "band": 1,
    "proposal_id": 1,
    "kind": "dice",
    "upload": uuid.uuid4(),
    "job_id": "abc",
    "part": "photos",
    "filename": "base.css",
    "asset": "style",
}


def iter_routes(app, **overrides):
    values = URL_ARGUMENTS | overrides
    for rule in app.url_map.iter_rules():
        for method in rule.methods - {"HEAD", "OPTIONS"}:
            yield method, rule.build({name: values[name] for name in rule.arguments})[1]


def create_anonymous_client(app):
    client = app.test_client()
    token = re.search(r'csrf_token" value="(.*?)"', client.get("/sign-in").text)[1]
    client.environ_base["HTTP_X_CSRFTOKEN"] = token
    return client


def sign_in(client, name, password=PASSWORD):
    return client.post("/sign-in", data={"name": name, "password": password})


def create_member_client(app, home, name, project, is_owner=False):
    client = create_anonymous_client(app)
    token = accounts.add_user(home, name, [project], is_owner)
    assert client.post(f"/invitation?token={token}", data={"password": PASSWORD}).status_code == 302
    return client


def add_api_token(client, home, user_name):
    """Give `client` the rights of `user_name` on the routes for scripts."""
    token = create_api_token(home, uuid.uuid4().hex, user_name)
    client.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {token}"
    return client


def wait_for_job(client, response):
    """Return the final state of the job that `response` started."""
    assert response.status_code == 202, response.text
    url = f"{response.request.path.partition('/api/')[0]}/api/jobs/{response.json['id']}"
    return wait_until(lambda: not (job := client.get(url).json)["is_active"] and job)


def run_job(client, kind, **parameters):
    response = client.post("/projects/1/api/jobs", json={"kind": kind, "parameters": parameters})
    return wait_for_job(client, response)
