"""The Label Studio API calls that a sync makes, with user errors and bounded retries."""

import json
import re
import ssl
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_json

from annotator.formats.label_studio import Task
from annotator.imaging.image_io import MAX_FILE_BYTES
from annotator.utils.errors import ConflictError, InvalidValueError, UserError
from annotator.utils.network import is_loopback

_PAGE_SIZE = 500  # a server on SQLite fails at 1,000 or more
_MAX_RETRIES = 2  # for GET requests only
_IMPORT_TIMEOUT = 600  # seconds that an asynchronous import may take


class RemoteProject(BaseModel):
    id: int
    title: str | None = None
    description: str | None = None
    created_at: str
    task_number: int | None = None
    model_version: str | None = None
    maximum_annotations: int = 1
    parsed_label_config: dict[str, dict[str, Any]] | None = None

    @property
    def labels(self) -> list[str]:
        """The label names of the project's mask controls."""
        controls = (self.parsed_label_config or {}).values()
        mask_controls = [
            control
            for control in controls
            if control.get("type") in ("BrushLabels", "PolygonLabels", "Labels")
        ]
        return [label for control in mask_controls for label in control.get("labels", [])] or [
            "unnamed"
        ]


class TaskSummary(BaseModel):
    """A task without its annotations."""

    id: int
    data: dict[str, Any]
    created_at: str
    updated_at: str
    total_annotations: int
    cancelled_annotations: int
    is_labeled: bool  # if true, Label Studio's queue no longer offers the task

    @property
    def revision(self) -> str:
        return f"{self.updated_at} {self.total_annotations} {self.cancelled_annotations}"


class Upload(BaseModel):
    id: int
    file: str


class RemoteUser(BaseModel):
    id: int
    email: str
    first_name: str = ""
    last_name: str = ""


class ImportResult(BaseModel):
    """The Community edition returns it at once, without a status. Other editions are polled."""

    status: str = "completed"
    error: str | None = None
    file_upload_ids: list[int] | None = None
    task_ids: list[int] | None = None


class RemoteImportError(UserError):
    """An import on the server failed, timed out or was incomplete."""

    def __init__(self, url: str, status: str, detail: str) -> None:
        super().__init__(
            f"Label Studio at {url} did not finish an import (status {status!r}: {detail}). "
            "See its log, and sync again: nothing is lost."
        )
        self.status = status


class UntrustedCertificateError(UserError):
    def __init__(self, url: str, cause: str) -> None:
        super().__init__(
            f"The certificate of {url} is not trusted ({cause}). Check --url, or add the "
            "certificate of its authority to this computer's trusted root certificates."
        )


class ServerUnreachableError(UserError):
    def __init__(self, url: str, cause: str) -> None:
        super().__init__(
            f"Label Studio does not answer at {url} ({cause}). Check that it is running, "
            "and sync again: nothing is lost or sent twice."
        )
        self.url = url


class UnexpectedResponseError(UserError):
    def __init__(self, url: str) -> None:
        super().__init__(f"The server at {url} is not Label Studio's API. Check --url.")
        self.url = url


class LabelStudioApiError(UserError):
    """The server responded with the HTTP error `status`."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def normalize_base_url(url: str, allow_http: bool) -> str:
    """Return the server's base URL, given the URL of any of its pages."""
    try:
        parts = urlsplit(url.strip())
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or parts.username:
        raise InvalidValueError(
            "url",
            "--url must be an http or https URL without a user name, such as http://localhost:8080.",
        )
    if parts.scheme == "http" and not allow_http and not is_loopback(str(parts.hostname)):
        raise InvalidValueError(
            "allow_http",
            "Over http, the photos and your token would cross the network unencrypted. "
            "Use https or, on a network that you trust, add --allow-http.",
        )
    prefix = re.split(r"/(?:projects|user|organization)(?:/|$)", parts.path)[0].rstrip("/")
    return f"{parts.scheme}://{parts.netloc.lower()}{prefix}"


def _find_certificate_error(error: BaseException | None) -> ssl.SSLCertVerificationError | None:
    if error is None or isinstance(error, ssl.SSLCertVerificationError):
        return error
    return _find_certificate_error(error.__cause__ or error.__context__)


class LabelStudioClient:
    """Uses the SDK's HTTP client, as its typed calls cannot upload and are slow on long lists."""

    def __init__(self, url: str, token: str, import_timeout: float = _IMPORT_TIMEOUT) -> None:
        try:
            import httpx
            import truststore
            from label_studio_sdk.core.client_wrapper import SyncClientWrapper
        except ImportError as error:
            raise UserError(
                "The sync needs Label Studio's SDK. Install annotator again, with the extra "
                "[label-studio]."
            ) from error
        if not re.fullmatch(r"[\w.-]+", token := token.strip(), re.ASCII):
            raise InvalidValueError(
                "token", "The token is malformed. Copy it from Account & Settings in Label Studio."
            )
        self.url = url
        self.request_count = 0
        self._token = token
        self._import_timeout = import_timeout
        # A hospital's own CA is in the system's store, and not in httpx's bundle.
        tls_context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._http = httpx.Client(
            verify=tls_context, event_hooks={"request": [self._count_request]}
        )
        self._timeout = httpx.Timeout(300, connect=10)
        with self._translate_errors():
            self._sdk = SyncClientWrapper(
                api_key=token, base_url=url, httpx_client=self._http, timeout=300
            )

    def close(self) -> None:
        self._http.close()

    def _count_request(self, _request: object) -> None:
        self.request_count += 1

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Raise user errors, unchained because library errors hold the request and its token."""
        import httpx
        from label_studio_sdk.core.api_error import ApiError

        try:
            yield
        except ApiError:  # from exchanging a personal token for an access token
            raise self._build_api_error(401, "") from None
        except httpx.HTTPError as error:
            if certificate_error := _find_certificate_error(error):
                raise UntrustedCertificateError(
                    self.url, certificate_error.verify_message
                ) from None
            raise ServerUnreachableError(self.url, str(error) or type(error).__name__) from None
        except json.JSONDecodeError, ValidationError, KeyError, TypeError:
            raise UnexpectedResponseError(self.url) from None

    def _build_api_error(self, status: int, body: str) -> LabelStudioApiError:
        if status == 401 and "legacy" in body.lower():
            reason = "has legacy tokens turned off. Use a personal access token"
        elif status in (401, 403):
            reason = "refused the token. Copy it again from its Account & Settings"
        elif status >= 500:
            reason = f"failed (error {status}). See its log, and sync again: nothing is lost"
        elif status < 400 or not body.startswith("{"):
            reason = f"was not found (HTTP status {status}). Check --url"
        else:
            error_body = json.loads(body)
            cause = str(error_body.get("validation_errors") or error_body.get("detail"))
            reason = f"refused a request ({status}: {cause.replace(self._token, '…')[:300]!r})"
        return LabelStudioApiError(f"Label Studio at {self.url} {reason}.", status)

    def _send_request(
        self, method: str, path: str, body: object = None, **request_arguments: Any
    ) -> Any:
        if body is not None:  # the SDK's encoder is slow: it visits every number of every mask
            request_arguments |= {
                "content": to_json(body),
                "headers": {"Content-Type": "application/json"},
            }
        options: Any = {"max_retries": _MAX_RETRIES if method == "GET" else 0}
        with self._translate_errors():
            response = self._sdk.httpx_client.request(
                f"api/{path}", method=method, request_options=options, **request_arguments
            )
            if not response.is_success:
                raise self._build_api_error(response.status_code, response.text)
            return response.json() if response.content else None

    def _fetch_pages(
        self, item_type: Any, path: str, items_key: str, total_key: str, **params: object
    ) -> list[Any]:
        items_by_id: dict[int, Any] = {}
        total_counts = set()
        with self._translate_errors():
            for page in range(1, 10_000):
                reply = self._send_request(
                    "GET", path, params=params | {"page": page, "page_size": _PAGE_SIZE}
                )
                items_by_id |= {
                    row.id: row
                    for row in TypeAdapter(list[item_type]).validate_python(reply[items_key])
                }
                total_counts.add(reply[total_key])
                if len(total_counts) > 1:  # pagination may have skipped a row
                    raise ConflictError(
                        "Label Studio", "Label Studio changed while it was being read. Sync again."
                    )
                if len(items_by_id) >= reply[total_key]:
                    break
        return list(items_by_id.values())

    def list_projects(self) -> list[RemoteProject]:
        include = ",".join(RemoteProject.model_fields)
        return self._fetch_pages(RemoteProject, "projects/", "results", "count", include=include)

    def create_project(self, **fields: object) -> RemoteProject:
        return RemoteProject(**self._send_request("POST", "projects/", fields))

    def update_project(self, project_id: int, **fields: object) -> bool:
        """Return False if the server refuses `fields` as incompatible with the project's data."""
        try:
            self._send_request("PATCH", f"projects/{project_id}/", fields)
        except LabelStudioApiError as error:
            if error.status != 400:
                raise
            return False
        return True

    def list_tasks(self, project_id: int) -> list[TaskSummary]:
        params = {
            "project": project_id,
            "include": ",".join(TaskSummary.model_fields),
            "resolve_uri": 0,
        }
        return self._fetch_pages(TaskSummary, "tasks/", "tasks", "total", **params)

    def get_change_token(self, project_id: int) -> str:
        """Return a value that changes whenever an annotation is created, edited or deleted."""
        annotated = {"filter": "filter:tasks:total_annotations", "operator": "greater"}
        query = {
            "filters": {
                "conjunction": "and",
                "items": [annotated | {"type": "Number", "value": 0}],
            },
            "ordering": ["-tasks:updated_at"],
        }
        params = {"project": project_id, "page_size": 1, "include": "id,updated_at"}
        return json.dumps(
            self._send_request("GET", "tasks/", params=params | {"query": json.dumps(query)})
        )

    def get_tasks(self, project_id: int, ids: Sequence[int]) -> list[Task]:
        """Return the tasks with their annotations. The URL's length limits `ids` to 200."""
        query = json.dumps({"selectedItems": {"all": False, "included": list(ids)}})
        params = {"project": project_id, "fields": "all", "query": query}
        return self._fetch_pages(Task, "tasks/", "tasks", "total", **params)

    def list_users(self) -> list[RemoteUser]:
        with self._translate_errors():
            return [RemoteUser(**item) for item in self._send_request("GET", "users/")]

    def list_uploads(self, project_id: int, ids: Sequence[int] | None = None) -> list[Upload]:
        params = {"all": "true"} if ids is None else {"ids": json.dumps(list(ids))}
        items = self._send_request("GET", f"projects/{project_id}/file-uploads", params=params)
        return [Upload(**item) for item in items]

    def upload_files(self, project_id: int, files: Sequence[tuple[str, bytes]]) -> list[Upload]:
        """Upload at most 100 `files`, each in its own form field, or only the last is kept."""
        result = self._run_import(
            project_id,
            params={"commit_to_project": "false"},
            files={name: (name, content) for name, content in files},
        )
        return self.list_uploads(project_id, self._require_ids(result.file_upload_ids, len(files)))

    def _run_import(self, project_id: int, **request: Any) -> ImportResult:
        with self._translate_errors():
            reply = self._send_request("POST", f"projects/{project_id}/import", **request)
            if "import" not in reply:
                return ImportResult(**reply)
            deadline = time.monotonic() + self._import_timeout
            delay = 0.05
            path = f"projects/{project_id}/imports/{reply['import']}/"
            while (result := ImportResult(**self._send_request("GET", path))).status != "completed":
                if result.status == "failed":
                    cause = (result.error or "").replace(self._token, "…")[:300]
                    raise RemoteImportError(self.url, result.status, repr(cause))
                if time.monotonic() > deadline:
                    detail = f"timeout after {self._import_timeout:g} s"
                    raise RemoteImportError(self.url, result.status, detail)
                time.sleep(delay := min(2 * delay, 2))
            return result

    def _require_ids(self, ids: list[int] | None, expected_count: int) -> list[int]:
        if ids is None or len(ids) != expected_count:
            detail = f"{len(ids or [])} ids for {expected_count} items"
            raise RemoteImportError(self.url, "completed", detail)
        return ids

    def delete_uploads(self, project_id: int, ids: Sequence[int]) -> None:
        self._send_request(
            "DELETE", f"projects/{project_id}/file-uploads", {"file_upload_ids": list(ids)}
        )

    def add_tasks(self, project_id: int, tasks: Sequence[object]) -> list[int]:
        result = self._run_import(project_id, body=tasks, params={"return_task_ids": "true"})
        return self._require_ids(result.task_ids, len(tasks))

    def delete_tasks(self, project_id: int, ids: Sequence[int], unannotated_only: bool) -> int:
        """The server applies `unannotated_only`, so a concurrent annotation is not deleted."""
        conditions = [("total_annotations", "Number", 0), ("draft_exists", "Boolean", False)]
        items = [
            {"filter": f"filter:tasks:{name}", "operator": "equal", "type": kind, "value": value}
            for name, kind, value in (conditions if unannotated_only else [])
        ]
        body = {
            "selectedItems": {"all": False, "included": list(ids)},
            "filters": {"conjunction": "and", "items": items},
        }
        params = {"id": "delete_tasks", "project": project_id}
        return self._send_request("POST", "dm/actions", body, params=params)["processed_items"]

    def set_task_overlap(self, task: TaskSummary, reader_count: int) -> None:
        is_labeled = task.total_annotations >= reader_count
        self._send_request(
            "PATCH", f"tasks/{task.id}/", {"overlap": reader_count, "is_labeled": is_labeled}
        )

    def set_task_image(self, task: TaskSummary, file: str) -> None:
        """Show the upload `file` in `task`, which keeps its annotations and predictions."""
        data = task.data | {"image": self.get_file_url(file)}
        self._send_request("PATCH", f"tasks/{task.id}/", {"data": data})

    def get_file_url(self, file: str) -> str:
        """Return the URL by which a task refers to the upload `file`."""
        return f"{urlsplit(self.url).path}/data/{file}"

    def download(self, file_url: str) -> bytes:
        """Download `file_url`. It must be on this server, because the request has the token."""
        path = file_url.removeprefix(self.url).removeprefix(urlsplit(self.url).path)
        if not path.startswith("/") or path.startswith("//"):
            raise LabelStudioApiError(
                "its photo is not kept by Label Studio; export the project as JSON, and import "
                "that with the photos' folder",
                404,
            )
        content = bytearray()
        with self._translate_errors():
            headers = self._sdk.get_headers()
            with self._http.stream(
                "GET",
                self.url + path,
                headers=headers,
                timeout=self._timeout,
                follow_redirects=True,
            ) as response:
                if not response.is_success:
                    raise LabelStudioApiError(
                        f"its photo cannot be fetched (error {response.status_code})", 404
                    )
                for chunk in response.iter_bytes():
                    content += chunk
                    if len(content) > MAX_FILE_BYTES:
                        raise LabelStudioApiError(
                            f"its photo is larger than {MAX_FILE_BYTES >> 20} MB", 413
                        )
        return bytes(content)
