"""The HTTP API, with a fake learner in place of the prediction worker's model."""

import io
import subprocess
import threading
import zipfile
from datetime import timedelta

import numpy as np
import pytest
from PIL import Image

from annotator.analysis import photo_masks
from annotator.analysis.measurement.scales import Ruler, set_ruler
from annotator.bundles.importer import import_model
from annotator.classes.operations import split_class
from annotator.datasets.removal import erase_images, exclude_image
from annotator.formats.provenance import read_from_png
from annotator.jobs.records import list_jobs
from annotator.projects import accounts, api_tokens
from annotator.projects.maintenance import back_up, restore
from annotator.projects.repository import get_round_lock_name
from annotator.review.manual_annotation import suggest_test_size
from annotator.review.queue import release_proposals
from annotator.rounds.pipeline import run_round
from annotator.rounds.prediction_worker import run_next_prediction
from annotator.rounds.worker import ModelWorker
from annotator.storage.home import Home
from annotator.storage.models import get_utc_now
from annotator.web.api import photos
from tests.annotator.cli.in_process import invoke_command
from tests.annotator.web.clients import add_api_token
from tests.bundles import write_bundle
from tests.fake_learner import register_fake_learner
from tests.support import (
    COMMAND,
    add_photos,
    generate_sample,
    get_images,
    get_owner_id,
    judge_proposal,
    list_queue,
    wait_until,
)

API = "/projects/1/api/v1"
PREDICTED_AREA = (128 - 8) * (96 - 8)  # the fake learner leaves a margin of 4 pixels


@pytest.fixture(autouse=True)
def fake_learner():
    with register_fake_learner():
        yield


@pytest.fixture
def script(app, home, project):
    return add_api_token(app.test_client(), home, "owner")


@pytest.fixture
def trained_project(home, project):
    add_photos(home, project, [0], masks=True)
    run_round(home, project, "fake")


@pytest.fixture
def prediction_worker(home, monkeypatch):
    """Run each prediction job as soon as it is submitted."""
    submit_job = photo_masks.submit_job

    def submit_and_run(*arguments):
        job = submit_job(*arguments)
        assert run_next_prediction(home)
        return job

    monkeypatch.setattr(photo_masks, "submit_job", submit_and_run)


def upload_photo(script, seed, name="image.png", **fields):
    file = io.BytesIO()
    Image.fromarray(generate_sample(seed)[0]).save(file, "PNG")
    return script.post(
        f"{API}/photos", data={"photo": (io.BytesIO(file.getvalue()), name), **fields}
    )


def test_uploaded_photo_gets_unreviewed_mask_while_round_lock_is_held(
    home, project, script, trained_project, prediction_worker
):
    photo = upload_photo(script, 1, patient="P1").json
    with home.locks.acquire(get_round_lock_name(project)):
        mask = script.get(photo["mask_url"]).json
    assert (mask["status"], mask["round"]) == ("unreviewed", 1)
    assert (mask["area"], mask["unit"]) == (PREDICTED_AREA, "px")
    png = script.get(mask["png_url"])
    provenance = read_from_png(png.data)
    assert provenance.status == png.headers["X-Review-Status"] == "unreviewed"
    assert provenance.fingerprint == mask["fingerprint"]
    assert np.count_nonzero(Image.open(io.BytesIO(png.data))) == PREDICTED_AREA
    status = script.get(f"{API}/status").json
    assert (status["labelled"], status["pending"]) == (1, 1)
    assert [job.kind for job in list_jobs(home, project)] == ["round"]


def test_mask_follows_ruler_and_verdict(home, project, script, trained_project, prediction_worker):
    urls = [upload_photo(script, seed).json["mask_url"] for seed in (1, 2)]
    assert [script.get(url).status_code for url in urls] == [200, 200]
    accepted, rejected = sorted(list_queue(home, project), key=lambda proposal: proposal.image_id)
    judge_proposal(home, project, accepted, "accept")
    judge_proposal(home, project, rejected, "reject")
    set_ruler(home, accepted.image, get_owner_id(home), Ruler(x1=0, y1=0, x2=100, y2=0, cm=10))
    mask = script.get(urls[0]).json
    assert (mask["status"], mask["area"], mask["unit"]) == ("accepted", PREDICTED_AREA / 100, "cm")
    assert script.get(urls[1]).status_code == 409


def test_proposal_from_before_split_is_not_measured(
    home, project, script, trained_project, prediction_worker, tmp_path
):
    url = upload_photo(script, 1).json["mask_url"]
    assert script.get(url).status_code == 200
    split_class(home, project, "wound", ["granulation", "eschar"])
    assert script.get(url).status_code == 409
    release_proposals(home, project, get_owner_id(home))
    import_model(home, project, write_bundle(tmp_path / "bundle", classes=project.classes))
    assert script.get(url).json["round"] == 2


def test_held_out_or_set_aside_photo_gets_no_model_mask(home, project, script, trained_project):
    add_photos(home, project, [1], test=True, patient="P1")
    add_photos(home, project, [2], masks=True, test=True)
    add_photos(home, project, [3], masks=True)
    exclude_image(home, project, get_images(home, project)["p3.png"].id, "blurred")
    responses = [
        upload_photo(script, seed, patient=patient)
        for seed, patient in [(1, "P1"), (4, "P1"), (3, "")]
    ]
    assert [response.json["split"] for response in responses] == ["test", "withheld", "set aside"]
    for response in responses:
        for suffix in ("", ".png"):
            assert script.get(response.json["mask_url"] + suffix).status_code == 409
    assert script.get(upload_photo(script, 2).json["mask_url"]).json["status"] == "person"


def test_photo_whose_model_mask_was_read_cannot_join_test_set(
    home, project, script, trained_project, prediction_worker
):
    url = upload_photo(script, 1).json["mask_url"]
    assert suggest_test_size(home, project) == 1
    script.get(url)
    release_proposals(home, project, get_owner_id(home))
    assert suggest_test_size(home, project) == 0


def test_mask_request_is_retried_until_worker_runs(
    home, project, script, trained_project, monkeypatch
):
    monkeypatch.setattr(photos, "PREDICTION_TIMEOUT_SECONDS", 0)
    url = upload_photo(script, 1).json["mask_url"]
    responses = [script.get(url) for _ in range(2)]
    assert {(r.status_code, r.headers["Retry-After"]) for r in responses} == {(503, "1")}
    assert [run_next_prediction(home) for _ in range(2)] == [True, False]
    assert script.get(url).json["area"] == PREDICTED_AREA
    monkeypatch.setattr(photos, "_request_slots", threading.Semaphore(0))
    assert script.get(url).status_code == 429


def test_worker_command_starts_prediction_process_and_reports_its_error(
    home, script, trained_project
):
    url = upload_photo(script, 1).json["mask_url"]
    with subprocess.Popen([*COMMAND, "worker", "--home", home.directory]) as worker:
        try:
            response = wait_until(lambda: (r := script.get(url)).status_code != 503 and r)
        finally:
            worker.kill()
    # Only this process has registered the fake learner.
    assert response.status_code == 409 and "fake" in response.json["error"]


def test_mask_without_model_is_not_found(script):
    response = script.get(upload_photo(script, 1).json["mask_url"])
    assert response.status_code == 404 and "no model" in response.json["error"]


def test_upload_is_idempotent_and_keeps_photos_of_one_name_apart(home, project, script):
    responses = [
        upload_photo(script, seed, "../test/image.png", patient=f"P{seed}") for seed in (1, 2, 1)
    ]
    assert [(r.status_code, r.json["id"], r.json["split"]) for r in responses] == [
        (201, 1, "pool"),
        (201, 2, "pool"),
        (200, 1, "pool"),
    ]
    assert list((home.scratch / "uploads").iterdir()) == []


def test_upload_refuses_bad_input_and_erased_patient(home, project, script):
    add_photos(home, project, [0], patient="P1")
    erase_images(home, project, "P1")
    responses = [
        upload_photo(script, 1, patient="P1"),
        upload_photo(script, 1, patinet="P2"),
        upload_photo(script, 1, name=""),
        script.post(f"{API}/photos", data={"photo": (io.BytesIO(b"text"), "a.jpg")}),
        script.post(f"{API}/photos", data={"photo": "a.jpg"}),
        script.post(f"{API}/photos"),
    ]
    assert [response.status_code for response in responses] == [422] * 6
    assert get_images(home, project) == {}


def test_round_can_be_cancelled_started_and_followed(home, project, script):
    add_photos(home, project, [0], masks=True)
    cancelled_url = script.post(f"{API}/rounds").json["url"]
    assert script.post(f"{API}/rounds").status_code == 409
    assert script.delete(cancelled_url).status_code == 204
    assert script.get(cancelled_url).json["status"] == "cancelled"
    job = script.post(f"{API}/rounds", json={"learner": "fake", "settings": {"margin": 2}}).json
    assert job["is_active"]
    ModelWorker(home).run_next_task()
    job = script.get(job["url"]).json
    assert (job["status"], job["result"]) == ("succeeded", {"round": 1})


def test_export_body_is_json_under_curls_default_media_type(home, project, script):
    add_photos(home, project, [0], masks=True)
    response = script.post(
        f"{API}/exports", data='{"publish": true}', content_type="application/x-www-form-urlencoded"
    )
    url = wait_until(lambda: script.get(response.json["url"]).json["download_url"])
    assert "DATA_CARD.md" in zipfile.ZipFile(io.BytesIO(script.get(url).data)).namelist()


def test_malformed_body_starts_no_job(home, project, script):
    for body in ("{publish: true}", '{"pubish": true}', "publish=true", "[" * 10**5, b"\xff"):
        assert script.post(f"{API}/exports", data=body).status_code == 422, body[:20]
    for body in ({"learner": "best"}, {"settings": {"epoch": 1}}, {"seed": -1}):
        assert script.post(f"{API}/rounds", json=body).status_code == 422, body
    assert list_jobs(home, project) == []


@pytest.mark.both_databases
def test_token_is_stored_hashed_and_ends_with_its_user_or_expiry(
    app, home, project, tmp_path, monkeypatch
):
    accounts.add_user(home, "ann", [project])

    def create_token():
        arguments = ["token", "create", "lab", "--user", "ann", "--days", 2]
        return invoke_command(*arguments, "--home", home.directory).stdout.strip()

    def is_accepted(token):
        headers = {"Authorization": f"Bearer {token}"}
        return app.test_client().get(f"{API}/status", headers=headers).status_code == 200

    for revoke_token in (
        lambda: invoke_command("token", "revoke", "lab", "--home", home.directory),
        lambda: accounts.reset_password(home, "ann"),
        lambda: [accounts.set_disabled(home, "ann", disabled) for disabled in (True, False)],
    ):
        token = create_token()
        assert is_accepted(token) and not is_accepted(token[:-1]) and not is_accepted("ü=")
        revoke_token()
        assert not is_accepted(token)

    token = create_token()
    assert create_token() == ""  # the name is taken
    listing = invoke_command("token", "list", "--json", "--home", home.directory)
    assert [(entry["name"], entry["user"]) for entry in listing.json] == [("lab", "ann")]
    back_up(home, tmp_path / "backup")
    assert token.encode() not in (tmp_path / "backup/backup.sqlite3").read_bytes()
    restore(tmp_path / "backup", tmp_path / "restored")
    assert api_tokens.list_api_tokens(Home(tmp_path / "restored")) == []
    monkeypatch.setattr(api_tokens, "get_utc_now", lambda: get_utc_now() + timedelta(days=3))
    assert not is_accepted(token)


def test_openapi_page_sends_request_and_loads_nothing_from_elsewhere(
    home, project, page, sign_in_url
):
    origin = sign_in_url.partition("/sign-in")[0]
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.goto(sign_in_url)
    page.goto(f"{origin}/api-docs")
    page.get_by_role("button", name="Authorize").click()
    page.locator(".auth-container input").fill(api_tokens.create_api_token(home, "page"))
    page.get_by_role("button", name="Apply credentials").click()
    page.get_by_role("button", name="Close").last.click()
    page.get_by_text("List the projects of the token's user.").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    page.locator(".live-responses-table").get_by_text('"wounds"').wait_for()
    assert all(url.startswith((origin, "data:")) for url in urls)


def test_openapi_document_covers_every_api_route(app, script):
    document = script.get("/api/v1/openapi.json").json
    rules = [rule for rule in app.url_map.iter_rules() if "/api/v1/" in rule.rule]
    assert sum(map(len, document["paths"].values())) == len(rules) - 1  # all but itself
