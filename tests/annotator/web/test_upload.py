"""Uploads: what waits in the home, and the page's view of the patients."""

import shutil
import subprocess
import sys
import threading
import uuid
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from annotator.datasets.importing import ImportOptions, uploads
from annotator.jobs.dispatcher import JobDispatcher
from annotator.jobs.records import JobStatus, list_jobs
from annotator.projects.accounts import add_user
from annotator.projects.repository import create_project
from annotator.storage.blob_store import hash_bytes
from tests.annotator.web.clients import PASSWORD, create_anonymous_client, wait_for_job
from tests.cubes import write_tivita
from tests.reviewing import route_loaded_page
from tests.support import generate_sample, get_images, save_image, wait_until, write_photos


@pytest.fixture
def client(app, project):
    client = create_anonymous_client(app)
    client.get("/sign-in?token=the-token")
    return client


def list_waiting_files(home):
    return [path for path in (home.scratch / "uploads").rglob("*") if path.is_file()]


def start_upload(home, project, content=b"photo", name="a.png", part="photos"):
    upload = uuid.uuid4()
    uploads.store_upload_file(home, project, upload, part, name, content)
    return upload


@pytest.mark.parametrize(
    ("part", "options"),
    [
        ("patients", {}),
        ("photos", {"test": "perhaps"}),
        ("photos", {"masks": "/"}),
        ("photos", {"patient_folders": True}),
    ],
)
def test_refused_upload_is_removed(home, project, client, input_directory, part, options):
    earlier_threads = set(threading.enumerate())
    address = f"/projects/1/api/uploads/{uuid.uuid4()}"
    content = save_image(input_directory / "x.png", generate_sample(1)[0]).read_bytes()
    client.put(f"{address}/{part}", query_string={"name": "week 1/x.png"}, data=content)
    assert list_waiting_files(home)
    response = client.post(address, json=options)
    assert response.status_code == 422 or wait_for_job(client, response)
    assert not get_images(home, project)
    for watcher in set(threading.enumerate()) - earlier_threads:
        watcher.join(60)  # it deletes its lock file, which the scan below could be reading
    assert not [p for p in home.directory.rglob("*") if p.is_file() and p.read_bytes() == content]


def upload_file(client, path, **options):
    address = f"/projects/1/api/uploads/{uuid.uuid4()}"
    client.put(f"{address}/photos", query_string={"name": path.name}, data=path.read_bytes())
    return wait_for_job(client, client.post(address, json=options))


def test_uploaded_archive_stands_for_chosen_directory(home, project, client, tmp_path):
    write_photos(tmp_path / "study/P001", [1], masks=True)
    write_photos(tmp_path / "study/P002", [2])
    archive = Path(shutil.make_archive(tmp_path / "study", "zip", tmp_path, "study"))
    assert upload_file(client, archive, patient_folders=True)["result"]["labels"] == 1
    assert [image.patient for image in get_images(home, project).values()] == ["P001", "P002"]
    assert not list(home.scratch.rglob("*.png")) and not list_waiting_files(home)


def test_upload_page_imports_zipped_cube(
    home, spectral_project, page, sign_in_url, input_directory
):
    write_tivita(input_directory / "x_SpecCube.dat", np.full((6, 8, 100), 0.5))
    page.goto(sign_in_url)
    page.get_by_role("link", name="Add cubes").click()
    page.set_input_files(
        "#photo-files", shutil.make_archive(input_directory, "zip", input_directory)
    )
    page.get_by_role("button", name="Upload", exact=True).click()
    expect(page.locator("#upload-message")).to_contain_text("Added 1 cube", timeout=60_000)
    assert list(get_images(home, spectral_project)) == ["x_SpecCube.dat"]


def test_idle_upload_is_discarded(home, project, monkeypatch):
    monkeypatch.setattr(uploads, "IDLE_TIMEOUT_SECONDS", 0.2)
    earlier_threads = set(threading.enumerate())
    start_upload(home, project)
    for watcher in set(threading.enumerate()) - earlier_threads:
        watcher.join(60)
    assert not list_waiting_files(home)


def test_clear_abandoned_removes_only_uploads_of_ended_process(home, project):
    start_upload(home, project, name="live.png")
    script = (
        "import sys, uuid; from annotator import Home, find_project;"
        "from annotator.datasets.importing import uploads;"
        "home = Home(sys.argv[1]);"
        "uploads.store_upload_file(home, find_project(home), uuid.uuid4(), "
        "'photos', 'dead.png', b'x')"
    )
    subprocess.run([sys.executable, "-c", script, home.directory], check=True)
    assert len(list_waiting_files(home)) == 2
    uploads.discard_abandoned_uploads(home)
    assert [path.name for path in list_waiting_files(home)] == ["live.png"]


def test_import_job_resumes_after_its_server_is_killed(home, project, input_directory):
    script = """
import os, sys, uuid
from pathlib import Path
from annotator import Home, find_project
from annotator.datasets.importing import uploads
from annotator.jobs import queue, records, runner
home, upload_id = Home(sys.argv[1]), uuid.uuid4()
project = find_project(home)
for path in Path(sys.argv[2]).iterdir():
    uploads.store_upload_file(home, project, upload_id, "photos", path.name, path.read_bytes())
job = records.Job(id=upload_id.hex, kind="import", project_key=project.key)
runner.run_job(home, project, queue.submit_job(home, project, job), lambda *_: os._exit(9))
"""
    arguments = [home.directory, write_photos(input_directory, range(3))]
    assert subprocess.run([sys.executable, "-c", script, *arguments]).returncode == 9
    uploads.discard_abandoned_uploads(home)
    JobDispatcher(home).sweep()
    wait_until(lambda: list_jobs(home, project)[0].status == JobStatus.SUCCEEDED)
    assert (len(get_images(home, project)), list_waiting_files(home)) == (3, [])


def test_discard_uploads_spares_unrelated_upload_of_other_project(home, project):
    other_project = create_project(home, "other")
    upload = start_upload(home, project, b"file,patient\na.png,P007", "t.csv", "patients")
    start_upload(home, other_project, b"erased")
    start_upload(home, other_project, name="kept.png")
    assert uploads.has_patient_upload(home, project, "p7")
    assert not uploads.has_patient_upload(home, other_project, "p7")

    uploads.discard_uploads(home, project, {hash_bytes(b"erased")})

    with pytest.raises(uploads.UploadDiscardedError):
        uploads.store_upload_file(home, project, upload, "photos", "b.png", b"photo")
    with pytest.raises(uploads.UploadDiscardedError):
        uploads.import_upload(home, project, upload, ImportOptions())
    assert [path.name for path in list_waiting_files(home)] == ["kept.png"]


def upload_directory(page, sign_in_url, directory, names, button="Upload"):
    for seed, name in enumerate(names):
        save_image(directory / name / f"{seed}.png", generate_sample(seed)[0])
    page.goto(sign_in_url)
    page.get_by_role("link", name="Add photos").first.click()
    page.set_input_files("#photo-folder", directory)
    page.check("[name=patient_folders]")
    page.get_by_role("button", name=button).click()


def test_page_settles_grouping_by_level(home, project, sign_in_url, page, input_directory):
    upload_directory(page, sign_in_url, input_directory, ["week1/P001", "week1/P002", "week2/P001"])
    patient_cells = page.locator("#patients td:first-child")
    expect(patient_cells).to_have_text(["week1", "week2"])
    assert (get_images(home, project), list_waiting_files(home)) == ({}, [])
    page.get_by_role("button", name="P001, P002").click()
    expect(patient_cells).to_have_text(["P001", "P002"])
    assert [i.patient for i in get_images(home, project).values()] == ["P001", "P002", "P001"]


def test_page_settles_grouping_by_one_patient(home, project, sign_in_url, page, input_directory):
    upload_directory(page, sign_in_url, input_directory / "P001", ["1", "2"])
    page.fill("#single-patient-id", "P001")
    page.keyboard.press("Enter")
    expect(page.locator("#patients td")).to_have_text(["P001", "2", "pool"])
    assert {image.patient for image in get_images(home, project).values()} == {"P001"}


def test_page_previews_test_directory(home, project, sign_in_url, page, input_directory):
    upload_directory(page, sign_in_url, input_directory / "Test set", ["anna"], "Preview")
    expect(page.locator("#patients td")).to_have_text(["anna", "1", "test"])
    assert (get_images(home, project), list_waiting_files(home)) == ({}, [])
    page.check("[name=no_test]")
    page.get_by_role("button", name="Upload").click()
    expect(page.locator("#patients td")).to_have_text(["anna", "1", "pool"])


def test_cancelled_upload_is_removed(home, project, client):
    upload = start_upload(home, project)
    assert client.delete(f"/projects/1/api/uploads/{upload}").status_code == 200
    assert not list_waiting_files(home)


@pytest.mark.parametrize("unsent_name", ["patients.csv", "p1_mask.png"])
def test_page_imports_nothing_if_one_file_is_not_sent(
    home, project, sign_in_url, page, input_directory, unsent_name
):
    photos = write_photos(input_directory / "photos", [1, 2], masks=True)
    (input_directory / "patients.csv").write_text("file,patient\np1.png,Q1\np2.png,Q2\n")
    page.goto(sign_in_url)
    page.get_by_role("link", name="Add photos").first.click()
    page.set_input_files("#photo-folder", photos)
    page.set_input_files("#patient-table", input_directory / "patients.csv")
    route_loaded_page(
        page, lambda url: url.endswith(unsent_name), lambda route: route.abort(), times=1
    )
    page.get_by_role("button", name="Upload").click()
    expect(page.locator("#upload-message")).to_contain_text("Nothing was added")
    expect(page.locator("#findings")).to_contain_text(unsent_name)
    assert (get_images(home, project), list_waiting_files(home)) == ({}, [])
    page.get_by_role("button", name="Upload").click()
    expect(page.locator("#patients td:first-child")).to_have_text(["Q1", "Q2"])


@pytest.mark.parametrize(
    ("reader", "is_allowed"), [("dr other", False), ("member", True), ("No Account", True)]
)
def test_page_refuses_reader_of_other_project(
    home, project, sign_in_url, page, input_directory, reader, is_allowed
):
    other_project = create_project(home, "other")
    add_user(home, "Dr Other", [other_project])
    add_user(home, "Member", [project, other_project])
    token = add_user(home, "bob", [project], is_owner=True)
    page.goto(f"{sign_in_url.partition('/sign-in')[0]}/invitation?token={token}")
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Add photos").first.click()
    page.set_input_files("#photo-folder", write_photos(input_directory, [1], masks=True))
    page.locator("summary", has_text="Masks").click()
    page.fill("[name=reader]", reader)
    page.get_by_role("button", name="Upload").click()
    expect(page.locator("#upload-message")).to_be_focused()
    assert (len(get_images(home, project)), list_waiting_files(home)) == (int(is_allowed), [])
