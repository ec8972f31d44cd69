"""Checks that apply to every route, and the gallery, upload and download routes."""

import io
import re
import time
import uuid
import zipfile

import pytest
from limits import parse
from PIL import Image

from annotator.datasets.importing import ImportOptions, import_folder, uploads
from annotator.projects.repository import find_project, set_criteria
from annotator.review.manual_annotation import enqueue_test_images, suggest_test_size
from annotator.utils.errors import InvalidValueError
from annotator.web import rate_limits
from tests.annotator.web.clients import (
    add_api_token,
    create_anonymous_client,
    iter_routes,
    run_job,
    wait_for_job,
)
from tests.support import generate_sample, get_images, judge_proposal, list_queue, save_image

pytestmark = pytest.mark.both_databases


@pytest.fixture
def client(app, project):
    client = create_anonymous_client(app)
    client.get("/sign-in?token=the-token")
    return client


def test_anonymous_client_gets_only_sign_in_page(app, proposals):
    anonymous_client = create_anonymous_client(app)
    assert anonymous_client.get("/sign-in?token=wröng").status_code == 403
    for method, path in [*iter_routes(app), ("GET", "/nowhere")]:
        response = anonymous_client.open(path, method=method)
        if path != "/sign-in" and response.location != "/sign-in":
            assert response.status_code == (403 if path == "/invitation" else 401), path


def test_token_reaches_only_api_routes_and_cookie_only_the_others(app, home, client):
    script = add_api_token(app.test_client(), home, "owner")
    for method, path in iter_routes(app):
        if "/api/v1/" in path:
            assert client.open(path, method=method).status_code == 401, path
        elif path not in ("/sign-in", "/invitation"):
            response = script.open(path, method=method)
            assert response.status_code == 401 or response.location == "/sign-in", path


def test_owner_gets_every_page_uncached(app, home, client, proposals):
    add_api_token(client, home, "owner")
    for method, path in iter_routes(app):
        if method == "GET" and not re.search("invitation|cubes|protocol|jobs/", path):
            response = client.get(path, follow_redirects=True)
            needs_dispute = path.endswith("/repair")
            assert response.status_code == (409 if needs_dispute else 200), path
            assert path.startswith("/static") or response.headers["Cache-Control"] == "no-store"


def test_write_without_csrf_token_is_refused(app, client):
    del client.environ_base["HTTP_X_CSRFTOKEN"]
    assert {
        client.open(path, method=method).status_code
        for method, path in iter_routes(app)
        if method != "GET" and "/api/v1/" not in path  # those ignore cookies
    } == {400}


def test_untrusted_host_is_refused(client):
    assert (
        client.get("/sign-in?token=the-token", headers={"Host": "clinic.example"}).status_code
        == 400
    )


def test_served_photos_carry_no_metadata(home, project, client, input_directory):
    exif = Image.Exif()
    exif[0x010E] = "SECRET"
    import_folder(
        home, project, save_image(input_directory / "x.jpg", generate_sample(1)[0], exif=exif)
    )
    for size in ("preview", "full", "thumbnail"):
        content = client.get(f"/projects/1/photos/1/{size}").data
        assert (Image.open(io.BytesIO(content)).size, b"SECRET" in content) == ((128, 96), False)


def test_user_text_is_escaped(home, project, client, input_directory):
    import_folder(
        home,
        project,
        save_image(input_directory / "a&b.png", generate_sample(1)[0]),
        ImportOptions(patient="<b>x</b>"),
    )
    set_criteria(home, project, ["</textarea><b>x</b>"])
    for page in ("", "review", "gallery", "photos/1", 'gallery?search="><b>x'):
        text = client.get(f"/projects/1/{page}").text
        assert "<b>x" not in text
        assert "&lt;b&gt;x" in text


def test_criteria_can_be_edited(home, client):
    client.post("/projects/1/criteria", data={"criteria": "One\r\n\r\n Two "})
    assert find_project(home).criteria == ["One", "Two"]


def test_gallery_filters(home, project, client, proposals):
    first, second = list_queue(home, project)[:2]
    judge_proposal(home, project, first, "accept")
    judge_proposal(home, project, second, "reject")
    expected = {
        "show=accepted": ["p1"],
        "show=rejected": ["p2"],
        "show=imported": ["p0"],
        "show=test": [],
        "show=to+review&search=P1": ["p10", "p11", "p12"],
        "search=%25": [],
    }
    for query, stems in expected.items():
        assert re.findall(r"<span>(p\d+)", client.get(f"/projects/1/gallery?{query}").text) == stems


def test_search_ignores_case_in_any_alphabet(home, project, client, input_directory):
    names = ["Özil (1).png", "Иванов.png", "ozil 1.png"]
    for seed, name in enumerate(names):
        save_image(input_directory / name, generate_sample(seed)[0])
    import_folder(home, project, input_directory)
    expected = {"öZIL (1": [0], "o\u0308z": [0], "иВАН": [1], "OZIL": [2], "ö.": [], "ö" * 500: []}
    for text, indices in expected.items():
        page = client.get("/projects/1/gallery", query_string={"search": text})
        assert page.status_code == 200
        assert [
            index for index, name in enumerate(names) if f"<span>{name}" in page.text
        ] == indices


def test_photo_viewed_from_gallery_cannot_join_test_set(home, project, client, proposals):
    unviewed, *viewed = [image for image in get_images(home, project).values() if not image.label][
        ::-1
    ]
    for image in viewed:
        assert client.get(f"/projects/1/api/photos/{image.id}").status_code == 200
    with pytest.raises(InvalidValueError) as raised:
        enqueue_test_images(home, project, 2)
    assert (raised.value.parameter, suggest_test_size(home, project)) == ("test_size", 1)
    enqueue_test_images(home, project, 1)
    assert get_images(home, project)[unviewed.name].split == "test"


def test_upload_confines_paths_and_keeps_duplicate_names(home, project, client, input_directory):
    upload_url = f"/projects/1/api/uploads/{uuid.uuid4()}"
    for seed, name in enumerate(["image.bmp", "image.bmp", "../../../../up.bmp", "C:\\x\\y.bmp"]):
        content = save_image(
            input_directory / "x.bmp", generate_sample(seed, (800, 600))[0]
        ).read_bytes()
        assert (
            client.put(
                f"{upload_url}/photos", query_string={"name": name}, data=content
            ).status_code
            == 200
        )
    job = wait_for_job(client, client.post(upload_url, json={"patient": "A"}))
    assert job["result"]["photos"] == 4
    assert {image.patient for image in get_images(home, project).values()} == {"A"}
    assert [path.name for path in home.directory.parent.rglob("*.bmp")] == ["x.bmp"]


def test_downloaded_zip_matches_export(client, proposals):
    names = zipfile.ZipFile(
        io.BytesIO(client.get(run_job(client, "export")["download_url"]).data)
    ).namelist()
    assert (len(names), names[1], names[-1]) == (15, "deepskin_masks/p0.png", "manifest.json")


def test_cookies_and_headers_block_cross_site_access(app, client, proposals):
    cookie = app.test_client().get("/sign-in?token=the-token").headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=Lax" in cookie
    for path in ("/projects/1/review", "/projects/1/photos/1/preview", "/nowhere"):
        headers = client.get(path).headers
        policy = headers["Content-Security-Policy"]
        assert "default-src 'self'" in policy and "frame-ancestors 'none'" in policy
        assert "script-src" not in policy and headers["X-Content-Type-Options"] == "nosniff"
        assert headers["Cross-Origin-Resource-Policy"] == "same-origin"


def test_rate_limit_applies_per_client(app, client, monkeypatch):
    monkeypatch.setattr(rate_limits, "ANONYMOUS_LIMIT", parse("3 per minute"))
    monkeypatch.setattr(time, "time", lambda: 2e9)
    anonymous_client = app.test_client()
    statuses = [anonymous_client.get("/sign-in").status_code for _ in range(4)]
    assert statuses == [200, 200, 200, 429]
    monkeypatch.setattr(rate_limits, "SIGNED_IN_LIMIT", parse("1 per minute"))
    assert [client.get("/projects/1/").status_code for _ in range(2)] == [200, 429]


@pytest.mark.parametrize(("seconds", "expected_status"), [(59, 429), (61, 200), (-3600, 200)])
def test_rate_limit_ends_with_its_window_or_a_clock_step(
    app, monkeypatch, seconds, expected_status
):
    monkeypatch.setattr(rate_limits, "ANONYMOUS_LIMIT", parse("1 per minute"))
    monkeypatch.setattr(time, "time", lambda: 2e9)
    client = app.test_client()
    assert [client.get("/sign-in").status_code for _ in range(2)] == [200, 429]
    monkeypatch.setattr(time, "time", lambda: 2e9 + seconds)
    assert client.get("/sign-in").status_code == expected_status


def test_oversized_or_nul_request_is_refused(client, monkeypatch):
    assert client.post("/projects/1/api/verdicts", data=bytes(2 << 20)).status_code == 413
    assert client.post("/projects/1/api/queue", data="[" * 10**5).status_code == 422
    assert client.get("/projects/1/gallery?search=%00").status_code in (200, 422)
    monkeypatch.setattr(uploads, "RESERVED_DISK_BYTES", 1 << 60)
    response = client.put(f"/projects/1/api/uploads/{uuid.uuid4()}/photos?name=a.jpg", data=b"x")
    assert "nearly full" in response.json["error"]


def test_download_can_be_published_in_another_format(client, proposals):
    content = client.get(
        run_job(client, "export", format="coco", publish="on")["download_url"]
    ).data
    names = zipfile.ZipFile(io.BytesIO(content)).namelist()
    assert {"DATA_CARD.md", "annotations/instances_train.json"} < set(names)
    assert run_job(client, "export", format="voc")["status"] == "failed"
