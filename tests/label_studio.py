"""A real Label Studio server on loopback, and the actions of its users."""

import os
import secrets
import subprocess
import time
from contextlib import contextmanager, suppress

import httpx
import psutil

from tests.support import find_free_port, wait_until

EMAIL = "owner@example.com"
PASSWORD = secrets.token_hex(12)
TOKEN = secrets.token_hex(20)
STARTUP_TIMEOUT = 300  # seconds


class LabelStudioServer:
    def __init__(self, url, process_id):
        self.url = url
        self.process = psutil.Process(process_id)
        self.http = httpx.Client(
            base_url=url, headers={"Authorization": f"Token {TOKEN}"}, timeout=300
        )

    def call_api(self, method, path, json=None, **params):
        response = self.http.request(method, f"/api/{path}", json=json, params=params)
        assert response.is_success, response.text[:500]
        return response.json() if response.content else None

    def wait_for_abandoned_requests(self):
        """Wait until the server has finished the requests of clients that were killed."""

        def has_closed_connections():
            states = {connection.status for connection in self.process.net_connections()}
            return psutil.CONN_LISTEN in states and psutil.CONN_CLOSE_WAIT not in states

        wait_until(has_closed_connections)

    def list_tasks(self, project_id):
        page = self.call_api("GET", "tasks/", project=project_id, fields="all", page_size=5000)
        return sorted(page["tasks"], key=lambda task: task["id"])

    def get_or_create_user(self, email, **fields):
        """Return the id of the user with the address `email`."""
        for user in self.call_api("GET", "users/"):
            if user["email"] == email:
                return user["id"]
        return self.call_api("POST", "users/", {"email": email, "username": email} | fields)["id"]

    def submit_annotation(self, task, choice, regions=None, **fields):
        """Annotate `task` as the editor does. `regions` defaults to those of its prediction."""
        [prediction] = task["predictions"] or [{"id": None, "result": []}]
        if regions is None:
            regions = [region | {"origin": "prediction"} for region in prediction["result"]]
        body = {
            "result": regions + build_choice_results(choice),
            "parent_prediction": prediction["id"],
            "lead_time": 2,
        }
        return self.call_api("POST", f"tasks/{task['id']}/annotations/", body | fields)

    def create_personal_token(self):
        with httpx.Client(base_url=self.url) as browser:
            browser.get("/user/login/")
            form = {"email": EMAIL, "password": PASSWORD}
            browser.post(
                "/user/login/", data=form | {"csrfmiddlewaretoken": browser.cookies["csrftoken"]}
            )
            return browser.post("/api/token/").json()["token"]


def build_choice_results(choice, control_name="verdict"):
    """Return the annotation results that select `choice`; none if `choice` is None."""
    result = {"type": "choices", "from_name": control_name, "to_name": "image"}
    return [result | {"value": {"choices": [choice]}}] if choice else []


def _wait_until_healthy(server, process, log_path):
    deadline = time.monotonic() + STARTUP_TIMEOUT
    while True:
        assert process.poll() is None and time.monotonic() < deadline, log_path.read_text()
        with suppress(httpx.TransportError):
            if server.http.get("/health").is_success:
                return
        time.sleep(0.1)


@contextmanager
def run_label_studio(executable, data_directory):
    port = find_free_port()
    environment = {
        "COLLECT_ANALYTICS": "false",
        "LATEST_VERSION_CHECK": "false",
        "SENTRY_DSN": "",
        "FRONTEND_SENTRY_DSN": "",
        "LABEL_STUDIO_BASE_DATA_DIR": str(data_directory),
        "LABEL_STUDIO_USERNAME": EMAIL,
        "LABEL_STUDIO_PASSWORD": PASSWORD,
        "LABEL_STUDIO_USER_TOKEN": TOKEN,
    }
    options = f"--no-browser --internal-host 127.0.0.1 --port {port} --enable-legacy-api-token"
    log_path = data_directory / "log"
    with log_path.open("wb") as log:
        process = subprocess.Popen(
            [executable, "start", *options.split()],
            env=os.environ | environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    try:
        server = LabelStudioServer(f"http://127.0.0.1:{port}", process.pid)
        _wait_until_healthy(server, process, log_path)
        yield server
    finally:
        process.kill()
        process.wait()
