"""A sync with a mock of the editions that import asynchronously, on loopback."""

import ipaddress
import json
import ssl
import sys
import threading
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from flask import Flask, request
from werkzeug.serving import make_server

from annotator.datasets.removal import exclude_image
from annotator.labelstudio import sync_label_studio
from annotator.labelstudio.client import (
    LabelStudioClient,
    RemoteImportError,
    UntrustedCertificateError,
)
from annotator.projects import pseudonyms
from tests.support import add_photos, get_images, make_square_masker, publish_masks

TOKEN = "0" * 40
TIMESTAMP = "2026-01-01T00:00:00Z"


class MockLabelStudio:
    """One project, modelled on `data_import/api.py`. An import ends at its second poll."""

    def __init__(self):
        self.projects = []
        self.tasks = {}
        self.uploads = {}
        self.imports = []
        self.uploaded_names = []
        self.final_status = "completed"
        self.on_upload = lambda: None
        self.app = app = Flask(__name__)
        app.get("/api/projects/")(self.list_projects)
        app.post("/api/projects/")(self.create_project)
        app.patch("/api/projects/1/")(dict)
        app.post("/api/projects/1/import")(self.start_import)
        app.get("/api/projects/1/imports/<int:index>/")(self.poll_import)
        app.get("/api/projects/1/file-uploads")(self.list_uploads)
        app.delete("/api/projects/1/file-uploads")(self.delete_uploads)
        app.get("/api/tasks/")(self.list_tasks)
        app.post("/api/dm/actions")(self.delete_tasks)

    def list_projects(self):
        results = [project | {"task_number": len(self.tasks)} for project in self.projects]
        return {"results": results, "count": len(results)}

    def create_project(self):
        self.projects.append(request.json | {"id": 1, "created_at": TIMESTAMP})
        return self.projects[0]

    def start_import(self):
        upload_ids = []
        for name in request.files:
            self.uploaded_names.append(name)
            upload_ids.append(len(self.uploaded_names))
            self.uploads[upload_ids[-1]] = f"upload/1/{name}"
            self.on_upload()
        tasks = [] if request.files else request.json
        self.imports.append({"status": "created", "file_upload_ids": upload_ids, "tasks": tasks})
        return {"import": len(self.imports) - 1}, 201

    def poll_import(self, index):
        job = self.imports[index]
        job["status"] = "in_progress" if job["status"] == "created" else self.final_status
        if job["status"] == "completed":
            job["task_ids"] = [100 * index + n for n in range(len(job["tasks"]))]
            self.tasks |= dict(zip(job["task_ids"], job["tasks"], strict=True))
        return job

    def list_uploads(self):
        ids = json.loads(request.args["ids"]) if "ids" in request.args else self.uploads
        return [{"id": upload_id, "file": self.uploads[upload_id]} for upload_id in ids]

    def delete_uploads(self):
        return {"deleted": len([self.uploads.pop(i) for i in request.json["file_upload_ids"]])}

    def list_tasks(self):
        fields = {"created_at": TIMESTAMP, "updated_at": TIMESTAMP, "is_labeled": False}
        fields |= {"total_annotations": 0, "cancelled_annotations": 0}
        tasks = [] if "query" in request.args else self.tasks.items()  # none is annotated
        return {"tasks": [task | fields | {"id": i} for i, task in tasks], "total": len(tasks)}

    def delete_tasks(self):
        deleted = [self.tasks.pop(i) for i in request.json["selectedItems"]["included"]]
        return {"processed_items": len(deleted)}


@contextmanager
def serve_app(app, ssl_context=None):
    server = make_server("127.0.0.1", 0, app, ssl_context=ssl_context)
    thread = threading.Thread(target=server.serve_forever, args=[0.01])
    thread.start()
    try:
        yield f"{'https' if ssl_context else 'http'}://127.0.0.1:{server.port}"
    finally:
        server.shutdown()
        thread.join()


@pytest.fixture
def mock_server():
    mock_server = MockLabelStudio()
    with serve_app(mock_server.app) as mock_server.url:
        yield mock_server


@pytest.fixture
def images(home, project):
    add_photos(home, project, [3], masks=True)
    add_photos(home, project, range(3))
    publish_masks(home, project, make_square_masker(20))
    return [image for image in get_images(home, project).values() if not image.label]


def find_pseudonyms(names):
    return {pseudonyms.PHOTO_PATTERN.search(name)[0] for name in names}


def get_task_pseudonyms(mock_server):
    return find_pseudonyms(task["data"]["image"] for task in mock_server.tasks.values())


def test_asynchronous_import_is_awaited(home, project, images, mock_server):
    report = sync_label_studio(home, project, mock_server.url, TOKEN)
    assert (report.uploaded, report.pushed, len(mock_server.tasks)) == (3, 3, 3)
    assert sync_label_studio(home, project, mock_server.url, TOKEN).pushed == 0


def test_failed_import_is_finished_by_the_next_sync(home, project, images, mock_server):
    mock_server.final_status = "failed"
    with pytest.raises(RemoteImportError) as error:
        sync_label_studio(home, project, mock_server.url, TOKEN)
    assert error.value.status == "failed"
    mock_server.final_status = "completed"
    sync_label_studio(home, project, mock_server.url, TOKEN)
    assert len(mock_server.uploaded_names) == len(mock_server.tasks) == 3


def test_import_that_never_ends_times_out(mock_server):
    mock_server.final_status = "in_progress"
    client = LabelStudioClient(mock_server.url, TOKEN, import_timeout=0)
    with closing(client), pytest.raises(RemoteImportError) as error:
        client.add_tasks(1, [{"data": {}}])
    assert error.value.status == "in_progress"


def test_set_aside_photo_is_not_uploaded_or_is_withdrawn(home, project, images, mock_server):
    names = [pseudonyms.hash_image(project, image.sha256) for image in images]
    exclude_image(home, project, images[0].id, "no consent")
    sync_label_studio(home, project, mock_server.url, TOKEN)
    exclude_image(home, project, images[1].id, "no consent")
    sync_label_studio(home, project, mock_server.url, TOKEN)
    assert find_pseudonyms(mock_server.uploaded_names) == set(names[1:])
    assert (
        find_pseudonyms(mock_server.uploads.values())
        == get_task_pseudonyms(mock_server)
        == {names[2]}
    )


def test_photo_set_aside_during_its_upload_gets_no_task(home, project, images, mock_server):
    names = {pseudonyms.hash_image(project, image.sha256) for image in images[1:]}
    mock_server.on_upload = lambda: exclude_image(home, project, images[0].id, "no consent")
    sync_label_studio(home, project, mock_server.url, TOKEN)
    assert get_task_pseudonyms(mock_server) == names
    sync_label_studio(home, project, mock_server.url, TOKEN)
    assert find_pseudonyms(mock_server.uploads.values()) == names


@pytest.fixture
def certificate_path(tmp_path):
    """A self-signed certificate for loopback, followed by its key."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=Ward")
    now = datetime.now(UTC)
    address = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([address]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, path = serialization.Encoding.PEM, tmp_path / "certificate.pem"
    path.write_bytes(
        certificate.public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return str(path)


def list_projects_over_tls(certificate_path):
    with (
        serve_app(MockLabelStudio().app, (certificate_path, certificate_path)) as url,
        closing(LabelStudioClient(url, TOKEN)) as client,
    ):
        return client.list_projects()


def test_unknown_authority_is_refused(certificate_path):
    with pytest.raises(UntrustedCertificateError):
        list_projects_over_tls(certificate_path)


@pytest.mark.skipif(sys.platform != "linux", reason="it imitates OpenSSL's system store")
def test_authority_in_the_system_store_is_trusted(certificate_path, monkeypatch):
    paths = ssl.get_default_verify_paths()._replace(cafile=certificate_path)
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
    monkeypatch.setattr(
        ssl.SSLContext,
        "set_default_verify_paths",
        lambda context: context.load_verify_locations(certificate_path),
    )
    assert list_projects_over_tls(certificate_path) == []
