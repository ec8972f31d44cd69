import io
import json
import math
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from label_studio_sdk.converter.brush import decode_rle
from PIL import Image as Picture

from annotator.analysis.audit_trail import build_audit_table
from annotator.classes.operations import rename_class, split_class
from annotator.datasets.exporting import ExportOptions, export_folder
from annotator.datasets.importing import ImportOptions, import_folder
from annotator.datasets.removal import erase_images, exclude_image, restore_image
from annotator.datasets.removal.regions import add_redaction, remove_redaction
from annotator.formats.label_studio import build_brush_results, build_labelling_config
from annotator.labelstudio import SyncOptions, change_detection, sync_label_studio
from annotator.labelstudio.client import (
    LabelStudioApiError,
    LabelStudioClient,
    ServerUnreachableError,
    UnexpectedResponseError,
    normalize_base_url,
)
from annotator.labelstudio.push import Pusher
from annotator.projects.repository import create_project, set_criteria
from annotator.review.adjudication import accept_candidate, get_next_dispute
from annotator.review.agreement import measure_agreement
from annotator.review.queue_statistics import count_disputes
from annotator.review.verdicts import set_readers
from annotator.storage.models import Origin
from annotator.utils.errors import InvalidValueError, UserError
from tests.label_studio import EMAIL, PASSWORD, TOKEN, build_choice_results
from tests.support import (
    add_photos,
    find_free_port,
    generate_sample,
    get_images,
    get_labels,
    get_owner_id,
    get_user_id,
    judge_proposal,
    list_queue,
    make_square_masker,
    publish_masks,
    run_command,
    save_image,
    submit_repair,
)


class SyncDriver:
    """Syncs one project, and remembers the id of its Label Studio project."""

    def __init__(self, label_studio, home, project):
        self.label_studio = label_studio
        self.home = home
        self.project = project
        self.remote_id = None

    def sync(self, **options):
        report = sync_label_studio(
            self.home, self.project, self.label_studio.url, TOKEN, SyncOptions(**options)
        )
        self.remote_id = report.address and int(report.address.rpartition("/")[2])
        return report

    def push_proposals(self, photo_count, mask_for=None):
        add_photos(self.home, self.project, [0], masks=True)
        add_photos(self.home, self.project, range(1, photo_count + 1))
        publish_masks(self.home, self.project, mask_for or make_square_masker(20))
        self.sync()
        return self.list_tasks()

    def list_tasks(self):
        return self.label_studio.list_tasks(self.remote_id)

    def get_label_areas(self):
        labels = get_labels(self.home, self.project)
        return {
            name[:-4]: np.count_nonzero(mask) for name, mask in labels.items() if name != "p0.png"
        }


@pytest.fixture
def driver(label_studio, home, project):
    return SyncDriver(label_studio, home, project)


def build_square_regions(side, classes=("wound",), origin="prediction-changed"):
    mask = np.zeros((96, 128), np.uint8)
    mask[10 : 10 + side, 10 : 10 + side] = 1
    return [region | {"origin": origin} for region in build_brush_results(mask, classes)]


def test_push_sends_pseudonymized_tasks_in_queue_order(
    driver, label_studio, home, project, input_directory
):
    exif = Picture.Exif()
    exif[0x010E] = "Jane Roe"
    save_image(input_directory / "Roe_MRN5512.jpg", generate_sample(9)[0], exif=exif)
    import_folder(home, project, input_directory)
    tasks = driver.push_proposals(3, lambda image: make_square_masker(10 + 5 * image.id)(image))
    queue = list_queue(home, project)
    assert [int(task["data"]["annotator_proposal"].split()[1]) for task in tasks] == [
        p.id for p in queue
    ]
    [prediction] = label_studio.call_api("GET", f"projects/{driver.remote_id}/next/")["predictions"]
    alpha = decode_rle(prediction["result"][0]["value"]["rle"])[3::4].reshape(96, 128)
    assert np.array_equal(
        alpha, 255 * make_square_masker(10 + 5 * queue[0].image_id)(queue[0].image)
    )
    photos = [label_studio.http.get(task["data"]["image"]).content for task in tasks]
    assert "Roe" not in json.dumps(tasks) and not any(b"Roe" in photo for photo in photos)
    assert {Picture.open(io.BytesIO(photo)).size for photo in photos} == {(128, 96)}
    report = driver.sync()
    assert (report.summary(), report.requests, len(driver.list_tasks())) == ("Nothing new.", 2, 4)


def test_redaction_replaces_sent_photo_and_keeps_annotation(driver, label_studio, home, project):
    def is_region_black(task):
        photo = Picture.open(io.BytesIO(label_studio.http.get(task["data"]["image"]).content))
        return not np.asarray(photo)[10:30, 90:120].any()

    tasks = driver.push_proposals(2)
    label_studio.submit_annotation(tasks[0], "accept")
    redaction = add_redaction(home, project, "p1.png", (90, 10, 120, 30))
    assert driver.sync(dry_run=True).redacted == 1
    report = driver.sync()
    assert (report.redacted, report.uploaded, len(report.notes)) == (1, 1, 1)
    assert not label_studio.http.get(tasks[0]["data"]["image"]).is_success
    assert [is_region_black(task) for task in driver.list_tasks()] == [True, False]
    assert driver.sync().summary() == "Nothing new." and driver.get_label_areas() == {"p1": 400}
    remove_redaction(home, project, redaction.id)
    assert driver.sync().redacted == 1 and not is_region_black(driver.list_tasks()[0])


def test_sync_without_changes_lists_no_tasks(driver, label_studio, monkeypatch):
    monkeypatch.setattr("annotator.labelstudio.client._PAGE_SIZE", 3)
    tasks = driver.push_proposals(7)
    min_request_count = 1 + math.ceil(label_studio.call_api("GET", "projects/")["count"] / 3)
    annotation = label_studio.submit_annotation(tasks[6], "accept")["id"]
    label_studio.submit_annotation(tasks[0], "accept")
    assert driver.sync().verdicts == 2 and driver.sync().requests == min_request_count
    label_studio.call_api(
        "PATCH", f"annotations/{annotation}/", {"result": build_choice_results("reject")}
    )
    assert driver.sync().taken_back == 1 and driver.get_label_areas() == {"p1": 400}
    label_studio.call_api("DELETE", f"tasks/{tasks[3]['id']}/")
    assert driver.sync().pushed == 1 and driver.sync().requests == min_request_count


def test_pull_ignores_annotation_without_choice(driver, label_studio, home, project):
    tasks = driver.push_proposals(9)
    corners = [[50, 50], [75, 50], [75, 75], [50, 75]]
    polygon = {"type": "polygonlabels", "value": {"points": corners, "polygonlabels": ["wound"]}}
    polygon |= {"from_name": "poly", "to_name": "image"}
    label_studio.submit_annotation(tasks[0], "accept")
    label_studio.submit_annotation(
        tasks[1], "reject", build_choice_results(project.criteria[0], "failed")
    )
    label_studio.submit_annotation(tasks[2], "accept", [*build_square_regions(30), polygon])
    label_studio.submit_annotation(tasks[3], "nothing here")
    label_studio.submit_annotation(tasks[4], "accept", was_cancelled=True)
    label_studio.submit_annotation(tasks[5], None, build_square_regions(30))
    label_studio.call_api(
        "POST",
        f"tasks/{tasks[6]['id']}/drafts",
        {"result": build_square_regions(30) + build_choice_results("accept")},
    )
    label_studio.submit_annotation(tasks[7], "accept", [], parent_prediction=None)
    label_studio.submit_annotation(
        tasks[8], "accept", [build_square_regions(30)[0] | {"original_width": 64}]
    )

    files = sorted(home.files.root.rglob("?" * 64))
    dry_run_report = driver.sync(dry_run=True)
    assert not driver.get_label_areas() and sorted(home.files.root.rglob("?" * 64)) == files
    report = driver.sync()
    assert dry_run_report.summary().endswith(report.summary())
    assert driver.get_label_areas() == {"p1": 400, "p3": 900 + 32 * 24, "p4": 0}
    assert (report.verdicts, report.corrections, len(report.notes), len(report.problems)) == (
        4,
        2,
        2,
        1,
    )
    origins = [get_images(home, project)[f"p{n}.png"].label.mask.origin for n in (1, 3)]
    assert origins == [Origin.MODEL, Origin.CORRECTED]
    audit = build_audit_table(home, project).decode()
    assert f"reject,{EMAIL}" in audit and f"failed: {project.criteria[0]}" in audit
    assert driver.sync().summary() == "Nothing new."

    # A new round replaces unjudged tasks, except one with a draft, whose verdict still counts.
    publish_masks(home, project, make_square_masker(25, left=50))
    report = driver.sync()
    assert (report.removed, report.pushed, report.uploaded) == (1, 6, 0)
    label_studio.submit_annotation(tasks[6], "accept")
    assert driver.sync().removed == 1 and driver.get_label_areas()["p7"] == 400


def test_pull_applies_edits_and_deletions(driver, label_studio, home, project, monkeypatch):
    tasks = driver.push_proposals(5)
    edited, deleted, *_ = [label_studio.submit_annotation(task, "accept")["id"] for task in tasks]
    driver.sync()
    label_studio.call_api(
        "PATCH",
        f"annotations/{edited}/",
        {"result": build_square_regions(30) + build_choice_results("accept")},
    )
    label_studio.call_api("DELETE", f"annotations/{deleted}/")
    label_studio.call_api("DELETE", f"tasks/{tasks[2]['id']}/")
    report = driver.sync()
    assert (report.taken_back, report.pushed) == (3, 1)
    assert driver.get_label_areas() == {"p1": 900, "p4": 400, "p5": 400}
    assert (
        build_audit_table(home, project).count(b"taken back") == 3
        and len(list_queue(home, project)) == 2
    )

    monkeypatch.setattr(change_detection, "MAX_UNCONFIRMED_DELETIONS", 1)
    for task in tasks[3:]:
        label_studio.call_api("DELETE", f"tasks/{task['id']}/")
    with pytest.raises(change_detection.UnconfirmedDeletionError) as error:
        driver.sync()
    assert error.value.verdict_count == 2
    assert driver.sync(deleted="keep").taken_back == 0 and len(driver.get_label_areas()) == 3


def test_pulled_verdicts_count_toward_agreement(driver, label_studio, home, project):
    set_readers(home, project, 2)
    tasks = driver.push_proposals(4)
    get_user_id(home, "Reader Two")
    second = label_studio.get_or_create_user(
        "two@example.com", first_name="Reader", last_name="Two"
    )
    for task, proposal, remote_decision, local_decision in zip(
        tasks, list_queue(home, project), "aarr", "arrr", strict=True
    ):
        label_studio.submit_annotation(
            task, "accept" if remote_decision == "a" else "reject", completed_by=second
        )
        judge_proposal(home, project, proposal, "accept" if local_decision == "a" else "reject")
    assert driver.sync().clashes == 1 and driver.get_label_areas() == {"p1": 400}
    agreement = measure_agreement(home, project)
    assert (agreement.verdicts.raw, agreement.verdicts.kappa) == (0.75, pytest.approx(0.5))
    assert {reader.name for reader in agreement.readers} == {"owner", "Reader Two"}


def test_conflicting_local_and_remote_changes_create_dispute(driver, label_studio, home, project):
    tasks = driver.push_proposals(4)
    first, second, *_ = list_queue(home, project)
    judge_proposal(home, project, first, "reject")
    judge_proposal(home, project, second, "accept", by=EMAIL)  # the same person, on both sides
    add_photos(home, project, [3], masks=True)
    publish_masks(
        home, project, lambda image: make_square_masker(9 if image.name == "p4.png" else 20)(image)
    )
    judge_proposal(
        home,
        project,
        next(p for p in list_queue(home, project) if p.image.name == "p4.png"),
        "accept",
    )
    before = driver.get_label_areas()
    label_studio.submit_annotation(tasks[0], "accept")
    annotations = [
        label_studio.submit_annotation(task, "accept", build_square_regions(30))["id"]
        for task in tasks[1:]
    ]
    assert (
        driver.sync().clashes == count_disputes(home, project) == 4 and not driver.get_label_areas()
    )

    label_studio.call_api("DELETE", f"annotations/{annotations[2]}/")
    driver.sync()
    assert driver.get_label_areas() == {"p4": 81}
    while (dispute := get_next_dispute(home, project)) is not None:
        assert len(dispute.candidates) + len(dispute.rejections) == 2
        accept_candidate(
            home,
            project,
            get_owner_id(home),
            dispute.proposal.id,
            dispute.candidates[0].mask.sha256,
        )
    assert driver.get_label_areas() == before | {"p1": 400}


def test_accepted_prediction_keeps_label_given_here(driver, label_studio, home, project):
    tasks = driver.push_proposals(2)
    submit_repair(home, project, list_queue(home, project)[0], generate_sample(1)[1])
    add_photos(home, project, [2], masks=True)
    expected = driver.get_label_areas()
    for task in tasks:
        label_studio.submit_annotation(task, "accept")

    report = driver.sync()

    assert (report.verdicts, report.clashes, driver.get_label_areas()) == (2, 0, expected)


def test_painted_class_overrides_predicted_class(label_studio, home):
    project = create_project(home, "t", classes=['a "$b" <i>', "c & d"])
    set_criteria(home, project, ["Costs $5 & <b>less</b>"])
    driver = SyncDriver(label_studio, home, project)
    [task] = driver.push_proposals(1)
    label_studio.submit_annotation(
        task,
        "accept",
        task["predictions"][0]["result"] + build_square_regions(30, ["c & d"], "manual"),
    )
    driver.sync()
    assert np.bincount(get_labels(home, project)["p1.png"].ravel())[1:].tolist() == [0, 900]


@pytest.mark.parametrize("step", ["create_project", "upload_files", "add_tasks"])
def test_sync_after_lost_response_sends_no_duplicates(driver, label_studio, monkeypatch, step):
    def call_then_interrupt(*arguments, original=getattr(LabelStudioClient, step), **options):  # noqa: B008
        original(*arguments, **options)
        raise KeyboardInterrupt

    projects = label_studio.call_api("GET", "projects/")["count"]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(LabelStudioClient, step, call_then_interrupt)
        driver.push_proposals(3)
    driver.sync()
    uploads = label_studio.call_api("GET", f"projects/{driver.remote_id}/file-uploads", all="true")
    assert [len(task["predictions"]) for task in driver.list_tasks()] == [1, 1, 1] and len(
        uploads
    ) == 3
    assert label_studio.call_api("GET", "projects/")["count"] == projects + 1
    label_studio.submit_annotation(driver.list_tasks()[0], "accept")
    assert driver.sync().verdicts == 1


def test_sync_detects_reused_task_id(driver, label_studio, monkeypatch):
    before = driver.push_proposals(2)
    publish_masks(driver.home, driver.project, make_square_masker(30))
    with monkeypatch.context() as patch:
        patch.setattr(Pusher, "_record_tasks", lambda *_: None)  # as if it were killed there
        driver.sync()
    assert [task["id"] for task in driver.list_tasks()] == [task["id"] for task in before]
    label_studio.submit_annotation(driver.list_tasks()[0], "accept")
    report = driver.sync()
    assert (report.corrections, report.pushed, driver.get_label_areas()) == (0, 0, {"p1": 900})


def test_pull_ignores_acceptance_of_own_repair(driver, label_studio, home, project):
    set_readers(home, project, 2)
    [task] = driver.push_proposals(1)
    other = label_studio.get_or_create_user("other@example.com")
    label_studio.submit_annotation(task, "accept", build_square_regions(30))
    label_studio.submit_annotation(task, "reject", completed_by=other)
    assert driver.sync().pushed == 1
    label_studio.submit_annotation(driver.list_tasks()[-1], "accept")
    assert driver.sync().verdicts == 0 and not driver.get_label_areas()
    label_studio.submit_annotation(driver.list_tasks()[-1], "accept", completed_by=other)
    assert driver.sync().verdicts == 1 and driver.get_label_areas() == {"p1": 900}


def test_push_deletes_tasks_of_withdrawn_photos(driver, label_studio, home, project):
    tasks = driver.push_proposals(3)
    images = get_images(home, project)
    for task in tasks[:2]:
        label_studio.submit_annotation(task, "accept")
    driver.sync()
    assert "Label Studio" in erase_images(home, project, image_id=images["p1.png"].id).copies[0]
    exclude_image(home, project, images["p2.png"].id, "no consent")
    report = driver.sync()
    assert tasks[0]["data"]["image"].removeprefix("/data/") in str(report.notes)
    assert report.removed == 2 and driver.sync().summary() == "Nothing new."
    assert [label_studio.http.get(task["data"]["image"]).is_success for task in tasks] == [
        False,
        False,
        True,
    ]
    restore_image(home, project, images["p2.png"].id)
    assert driver.sync().taken_back == 0 and driver.get_label_areas() == {"p2": 400}


def test_restored_photo_keeps_its_verdict(driver, label_studio, home, project):
    label_studio.submit_annotation(driver.push_proposals(1)[0], "accept")
    image_id = get_images(home, project)["p1.png"].id
    for is_excluded in (False, True, False):
        if is_excluded:
            exclude_image(home, project, image_id, "blurred")
        else:
            restore_image(home, project, image_id)
        assert driver.sync().taken_back == 0
    assert driver.get_label_areas() == {"p1": 400}


def test_more_readers_reopen_only_unresolved_tasks(driver, label_studio, home, project):
    annotation = label_studio.submit_annotation(driver.push_proposals(2)[0], "accept")["id"]
    driver.sync()
    set_readers(home, project, 2)
    driver.sync()
    assert [task["is_labeled"] for task in driver.list_tasks()] == [True, False]
    label_studio.call_api(
        "PATCH", f"annotations/{annotation}/", {"result": build_choice_results("reject")}
    )
    driver.sync()
    assert [task["is_labeled"] for task in driver.list_tasks()] == [False, False]


def test_sync_follows_rename_and_split(driver, label_studio, home, project):
    def get_open_tasks():
        return [task for task in driver.list_tasks() if not task["annotations"]]

    def get_predicted_labels():
        results = (task["predictions"][0]["result"] for task in get_open_tasks())
        return [region["value"]["brushlabels"][0] for result in results for region in result]

    label_studio.submit_annotation(driver.push_proposals(3)[0], "accept")
    rename_class(home, project, "wound", "ulcer")
    driver.sync()
    assert (get_predicted_labels(), driver.get_label_areas()) == (["ulcer"] * 2, {"p1": 400})

    late_task, _ = get_open_tasks()
    label_studio.submit_annotation(late_task, "accept", build_square_regions(30, ["ulcer"]))
    split_class(home, project, "ulcer", ["granulation", "slough"])
    report = driver.sync()
    assert (report.problems, report.notes, driver.get_label_areas()) == ([], [], {})
    assert get_predicted_labels() == ["granulation"] * 4
    remote = label_studio.call_api("GET", f"projects/{driver.remote_id}/")
    assert remote["parsed_label_config"]["brush"]["labels"][:2] == ["granulation", "slough"]

    p2 = next(p for p in list_queue(home, project) if p.image.name == "p2.png")
    [task] = [t for t in get_open_tasks() if f" {p2.id} " in t["data"]["annotator_proposal"]]
    label_studio.submit_annotation(task, "accept", build_square_regions(30, ["slough"]))
    driver.sync()
    assert np.bincount(get_labels(home, project)["p2.png"].ravel())[1:].tolist() == [0, 900]
    assert driver.sync().summary() == "Nothing new."


def test_adopted_project_gives_partial_labels_after_split(
    driver, label_studio, home, project, input_directory
):
    fields = {"title": "Outlines", "label_config": build_labelling_config(["wound"])}
    remote_id = label_studio.call_api("POST", "projects/", fields)["id"]
    content = save_image(input_directory / "a.png", generate_sample(1)[0]).read_bytes()
    label_studio.http.post(f"/api/projects/{remote_id}/import", files={"a": ("a.png", content)})
    driver.sync(adopt=remote_id)
    split_class(home, project, "wound", ["granulation", "slough"])
    [task] = label_studio.list_tasks(remote_id)
    label_studio.submit_annotation(task, None, build_square_regions(30, origin="manual"))

    assert driver.sync(adopt=remote_id).verdicts == 1

    [image] = get_images(home, project).values()
    assert image.partial_label and not image.label


def test_adopt_keeps_existing_patient_ids(driver, label_studio, home, project, input_directory):
    add_photos(home, project, [0], patient="P1")
    for seed, name in enumerate(["P1", "O'Brien", "José García"], 5):
        add_photos(home, project, [seed], test=True, patient=name)
    fields = {"title": "Known", "label_config": build_labelling_config(["wound"])}
    remote_id = label_studio.call_api("POST", "projects/", fields)["id"]
    files = {
        str(seed): (
            f"{name}_a.png",
            save_image(input_directory / "x.png", generate_sample(seed)[0]).read_bytes(),
        )
        for seed, name in enumerate(["P1", "O'Brien", "José García"])
    }
    label_studio.http.post(f"/api/projects/{remote_id}/import", files=files)
    for _ in range(2):
        report = driver.sync(adopt=remote_id, adopting=ImportOptions(patient_pattern="{patient}_*"))
        splits = sorted(image.split for image in get_images(home, project).values())
        assert (splits, report.problems) == (["test"] * 3 + ["withheld"] * 3, [])


def test_adopt_imports_existing_project(driver, label_studio, home, project, input_directory):
    config = build_labelling_config(["Ulcer", "ruler"])
    remote_id = label_studio.call_api(
        "POST", "projects/", {"title": "Theirs", "label_config": config}
    )["id"]
    files = {
        f"P{n}_a.png": save_image(input_directory / f"{n}.png", generate_sample(n)[0]).read_bytes()
        for n in range(3)
    }
    label_studio.http.post(
        f"/api/projects/{remote_id}/import", files={n: (n, content) for n, content in files.items()}
    )
    label_studio.call_api(
        "POST", f"projects/{remote_id}/import", [{"image": "http://127.0.0.1:9/x.png"}]
    )
    tasks = sorted(
        label_studio.list_tasks(remote_id)[:3], key=lambda task: task["data"]["image"][-8:]
    )
    annotation = label_studio.submit_annotation(
        tasks[0], None, build_square_regions(30, ["Ulcer"], "manual")
    )["id"]
    label_studio.submit_annotation(
        tasks[1], None, build_square_regions(30, ["Ulcer"], "manual"), was_cancelled=True
    )
    with pytest.raises(UserError, match=r"'ruler'.*--class-map"):
        driver.sync(adopt=remote_id)
    options = ImportOptions(class_map="ruler=background", patient_pattern="{patient}_*")
    assert driver.sync(adopt=remote_id, adopting=options, dry_run=True).verdicts == 1
    assert not get_images(home, project)
    report = driver.sync(adopt=remote_id, adopting=options)
    assert (report.adopted, driver.get_label_areas()) == (3, {"P0_a": 900})
    assert report.problems[0].cause.status == 404
    image = get_images(home, project)["P0_a.png"]
    assert (image.patient, image.label.mask.origin) == ("P0", Origin.IMPORTED)
    (input_directory / "list.csv").write_text(
        "file,patient\nP0 a.png,Ann\nP1 (a).png,Bo\nP2_a.png,Cy"
    )
    driver.sync(adopt=remote_id, adopting=ImportOptions(patients=input_directory / "list.csv"))
    assert [get_images(home, project)[name].patient for name in files] == ["Ann", "Bo", "Cy"]
    assert driver.sync(adopt=remote_id).summary() == "Nothing new."
    label_studio.call_api(
        "PATCH",
        f"annotations/{annotation}/",
        {"result": build_square_regions(10, ["Ulcer"], "manual")},
    )
    assert driver.sync().pushed == 0 and driver.get_label_areas() == {"P0_a": 100}
    assert len(label_studio.list_tasks(remote_id)) == 4


def test_label_studio_imports_export(label_studio, home, project, tmp_path):
    add_photos(home, project, [0, 1], masks=True)
    export_folder(
        home, project, output_directory := tmp_path / "out", options=ExportOptions("label-studio")
    )
    fields = {"title": "Exported", "label_config": (output_directory / "config.xml").read_text()}
    remote_id = label_studio.call_api("POST", "projects/", fields)["id"]
    label_studio.call_api(
        "POST",
        f"projects/{remote_id}/import",
        json.loads((output_directory / "tasks.json").read_text()),
    )
    (tmp_path / "theirs.json").write_bytes(
        label_studio.http.get(f"/api/projects/{remote_id}/export").content
    )
    other_project = create_project(home, "other_project")
    import_folder(
        home,
        other_project,
        output_directory / "images",
        ImportOptions(masks=tmp_path / "theirs.json"),
    )
    assert np.array_equal(get_labels(home, other_project)["p1.png"], generate_sample(1)[1])


def test_tokens_work_and_stay_secret(driver, label_studio, home):
    driver.push_proposals(1)
    personal_token = label_studio.create_personal_token()

    def run_sync_command(token, ok):
        environment = os.environ | {"LABEL_STUDIO_API_KEY": token}
        result = run_command(
            "sync", "label-studio", "--home", home.directory, ok=ok, env=environment
        )
        stored = b"".join(p.read_bytes() for p in home.directory.rglob("*") if p.is_file())
        assert token not in result.stdout + result.stderr and token.encode() not in stored
        return result.stdout + result.stderr

    assert "Nothing new" in run_sync_command(
        personal_token, True
    ) and "Nothing new" in run_sync_command(TOKEN, True)
    for wrong_token in (personal_token[:-4] + "AAAA", "0" * 40):
        assert "refused the token" in run_sync_command(wrong_token, False)


def test_pull_reads_verdict_from_editor(driver, label_studio, browser):
    driver.push_proposals(2)
    page = browser.new_page()
    page.route(lambda url: not url.startswith(label_studio.url), lambda route: route.abort())
    page.goto(f"{label_studio.url}/user/login/")
    page.fill("#email", EMAIL)
    page.fill("#password", PASSWORD)
    page.press("#password", "Enter")
    page.wait_for_url(lambda url: "login" not in url)
    page.goto(f"{label_studio.url}/projects/{driver.remote_id}/data?labeling=1")
    page.locator(".lsf-outliner-item").first.wait_for()
    page.wait_for_function("() => Htx.annotationStore.selected.objects[0].imageIsLoaded")
    page.keyboard.press("a")
    with page.expect_response(lambda r: r.request.method == "POST" and "/annotations" in r.url):
        page.keyboard.press("Control+Enter")
    page.close()
    report = driver.sync()
    assert (report.verdicts, report.corrections, driver.get_label_areas()) == (1, 0, {"p1": 400})


@pytest.mark.parametrize(
    ("status", "error_class", "request_count"),
    [(500, LabelStudioApiError, 3), (200, UnexpectedResponseError, 1)],
)
def test_sync_limits_requests_to_failing_server(home, project, status, error_class, request_count):
    request_paths = []

    class FailingHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            request_paths.append(self.path)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b"<html>")

    with HTTPServer(("127.0.0.1", 0), FailingHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with pytest.raises(error_class):
            sync_label_studio(home, project, f"http://127.0.0.1:{server.server_port}", "t")
        server.shutdown()
    assert len(request_paths) == request_count


def test_sync_refuses_invalid_urls(home, project):
    with pytest.raises(ServerUnreachableError):
        sync_label_studio(
            home, project, f"http://127.0.0.1:{find_free_port()}/projects/3/data", "t"
        )
    with pytest.raises(InvalidValueError) as error:
        sync_label_studio(home, project, "localhost:8080", "t")
    assert error.value.parameter == "url"
    with pytest.raises(InvalidValueError) as error:
        normalize_base_url("http://studio.example", allow_http=False)
    assert error.value.parameter == "allow_http"
