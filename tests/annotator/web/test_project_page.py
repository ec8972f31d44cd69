"""Jobs and automatic rounds on the project page, and their proposals on the review page."""

import threading

import pytest
from playwright.sync_api import expect

from annotator.datasets.exporting import job as export_job
from annotator.jobs.queue import get_model_job
from annotator.jobs.records import JobStatus, list_jobs
from annotator.jobs.runner import JobCancelledError
from annotator.projects.repository import create_project, find_project
from annotator.rounds.pipeline import run_round
from tests.annotator.web.accessibility import find_serious_violations
from tests.annotator.web.clients import create_member_client, run_job
from tests.fake_learner import FakeLearner, register_fake_learner
from tests.support import SMALL_SETTINGS, add_photos, run_server, wait_until


def open_project_page(page, sign_in_url):
    page.goto(sign_in_url)
    page.get_by_role("link", name="Project", exact=True).click()


@pytest.mark.parametrize(
    ("button", "filename"),
    [
        ("Download the data set", "wounds.zip"),
        ("Download the report", "wounds-report.html"),
        ("Audit trail", "wounds-audit.csv"),
        ("Measurements", "wounds-measurements.csv"),
    ],
)
def test_button_downloads_job_output(home, project, proposals, sign_in_url, page, button, filename):
    open_project_page(page, sign_in_url)
    with page.expect_download(timeout=60_000) as download:
        page.get_by_role("button", name=button).click()
    assert download.value.suggested_filename == filename
    assert download.value.path().stat().st_size > 100
    page.get_by_role("button", name="Dismiss").click()
    expect(page.locator("#jobs li")).to_have_count(0)
    assert list_jobs(home, project) == []


def test_running_export_shows_progress_and_can_be_cancelled(
    home, project, proposals, sign_in_url, page, monkeypatch
):
    def export_forever(*arguments):
        wait_until(lambda: arguments[-1]("Writing", 1, 4))

    monkeypatch.setattr(export_job, "export_zip", export_forever)
    open_project_page(page, sign_in_url)
    page.get_by_role("button", name="Download the data set").click()
    expect(page.locator("#jobs li")).to_contain_text("Writing: 1 of 4")
    assert find_serious_violations(page) == []
    page.locator("#jobs").get_by_role("button", name="Cancel").tap()
    expect(page.locator("#jobs li")).to_have_count(0)
    assert [job.status for job in list_jobs(home, project)] == [JobStatus.CANCELLED]


def test_job_of_other_project_cannot_be_read(app, home, project, proposals):
    job = run_job(create_member_client(app, home, "ann", project, is_owner=True), "audit")
    other_project = create_project(home, "other")
    outsider = create_member_client(app, home, "eve", other_project, is_owner=True)
    for project_id in (project.id, other_project.id):
        for path in (f"api/jobs/{job['id']}", f"jobs/{job['id']}/download"):
            assert outsider.get(f"/projects/{project_id}/{path}").status_code == 404


def test_page_cancels_round_of_command(home, project, proposals, sign_in_url, page, monkeypatch):
    def train_forever(_learner, _labelled, _unlabelled, _seed, progress, _context):
        wait_until(lambda: progress("Training", 1, 2))

    def run_cancelled_round():
        with pytest.raises(JobCancelledError):
            run_round(home, project, "fake")

    monkeypatch.setattr(FakeLearner, "fit", train_forever)
    with register_fake_learner():
        (thread := threading.Thread(target=run_cancelled_round)).start()
        open_project_page(page, sign_in_url)
        expect(page.locator("#round-message")).to_contain_text("Training: 1 of 2")
        page.get_by_role("button", name="Cancel").press("Enter")
        thread.join()
    expect(page.get_by_role("button", name="Start round 2")).to_be_enabled()
    assert get_model_job(home, project).status == JobStatus.CANCELLED


def test_project_made_in_browser_has_automatic_rounds(home, sign_in_url, page):
    page.goto(sign_in_url)
    page.get_by_role("link", name="New project").click()
    page.get_by_label("Name").fill("Leg ulcers")
    page.keyboard.press("Enter")
    expect(page.get_by_role("link", name="Add photos").first).to_be_visible()
    add_photos(home, project := find_project(home), [0], masks=True)
    assert project.automatic_rounds
    page.reload()
    page.get_by_role("button", name="Turn automatic rounds off").click()
    expect(page.get_by_role("button", name="Turn automatic rounds on")).to_be_visible()
    assert not find_project(home).automatic_rounds


def test_open_review_page_shows_proposal_for_new_photo(home, project, page):
    add_photos(home, project, range(3), masks=True)
    run_round(home, project, settings=SMALL_SETTINGS | {"steps": 5, "close_ups": 0})
    with run_server("serve", "--home", home.directory, "--port=0") as sign_in_url:
        page.goto(sign_in_url)
        page.get_by_role("link", name="Review", exact=True).click()
        expect(page.locator("#empty-queue")).to_be_visible()
        add_photos(home, project, [7])
        expect(page.locator("#name")).to_have_text("p7.png", timeout=120_000)
