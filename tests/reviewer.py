"""An HTTP client that makes the review page's requests, without a browser."""

import json
import re
import time
import uuid
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

PREFETCH_COUNT = 6
_IDLE_TIMEOUT_SECONDS = 5  # the server closes idle connections


class HttpStatusError(Exception):
    def __init__(self, status, body):
        super().__init__(status, body)
        self.status, self.body = status, body


class ReviewClient:
    def __init__(self, sign_in_url, project_id=1):
        """`sign_in_url` is the owner's link or an invitation."""
        url = urlsplit(sign_in_url)
        self.headers = {}
        self.project_path = f"/projects/{project_id}/"
        self.connection = HTTPConnection(url.netloc, timeout=120)
        self.last_request_time = 0
        self.confirmed_keys = []
        page = self.send_request("GET", f"{url.path}?{url.query}")
        if url.path == "/invitation":
            form = {"csrf_token": re.search(rb'csrf_token" value="(.*?)"', page)[1]}
            body = urlencode(form | {"password": "a long enough password"})
            self.send_request("POST", f"/invitation?{url.query}", body, "x-www-form-urlencoded")
        page = self.send_request("GET", f"{self.project_path}review").decode()
        self.headers["X-CSRFToken"] = re.search(r'csrf-token" content="(.*?)"', page)[1]
        self.items = self.call_api("queue", {"count": PREFETCH_COUNT})["items"]

    def send_request(self, method, path, body=None, media_subtype="json"):
        headers = self.headers | {"Content-Type": f"application/{media_subtype}"}
        if time.monotonic() - self.last_request_time > _IDLE_TIMEOUT_SECONDS:
            self.connection.close()
        self.connection.request(method, path, body and body.encode(), headers)
        response = self.connection.getresponse()
        content = response.read()
        self.last_request_time = time.monotonic()
        if response.status >= 400:
            raise HttpStatusError(response.status, content)
        if cookie := response.getheader("Set-Cookie"):
            self.headers["Cookie"] = cookie.partition(";")[0]
        return content

    def call_api(self, route, body):
        path = f"{self.project_path}api/{route}"
        return json.loads(self.send_request("POST", path, json.dumps(body)))

    def submit_verdict(self, decision="accept"):
        """Judge the first queued item and refill the queue. Return False if it was empty."""
        if not self.items:
            return False
        item, *remaining = self.items
        verdict = {"key": uuid.uuid4().hex, "proposal": item["proposal"], "mask": item["mask"]}
        refill = {
            "count": PREFETCH_COUNT - len(remaining),
            "holding": [item["proposal"] for item in remaining],
        }
        response = self.call_api("verdicts", verdict | {"decision": decision, "refill": refill})
        self.confirmed_keys.append(verdict["key"])
        queue = response["queue"]
        open_items = [item for item in remaining if str(item["proposal"]) not in queue["closed"]]
        self.items = open_items + queue["items"]
        return True

    def download(self, job_kind):
        """Run a job as the project page does, and return its output."""
        job = self.call_api("jobs", {"kind": job_kind})
        while job["is_active"]:
            time.sleep(0.05)
            job = json.loads(self.send_request("GET", f"{self.project_path}api/jobs/{job['id']}"))
        return self.send_request("GET", job["download_url"])
