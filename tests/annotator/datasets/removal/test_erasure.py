import csv
import uuid

import pytest

from annotator.analysis.audit_trail import build_audit_table
from annotator.analysis.measurement.wounds import measure_project
from annotator.datasets.exporting import export_folder
from annotator.datasets.importing import ImportOptions, import_folder, uploads
from annotator.datasets.removal import erase_images, exclude_image, restore_image
from annotator.projects.repository import create_project
from annotator.review.project_status import project_status
from annotator.rounds.pipeline import run_round
from annotator.rounds.records import list_rounds
from annotator.rounds.snapshot import take_snapshot
from annotator.storage.garbage_collection import collect_garbage, protect_from_gc
from annotator.utils.errors import NotFoundError
from tests.erasures import find_traces
from tests.support import (
    SMALL_SETTINGS,
    add_photos,
    generate_sample,
    get_images,
    judge_proposal,
    list_queue,
    make_square_masker,
    publish_masks,
    run_command,
    save_image,
)

FAST_SETTINGS = SMALL_SETTINGS | {"steps": 25}

pytestmark = pytest.mark.both_databases


@pytest.fixture
def patient_traces(home, project, input_directory):
    """Add the patient Zebulon with two photos, and return the strings that must be erased."""
    add_photos(home, project, range(4), masks=True, patient="other")
    add_photos(home, project, [5], patient="other")
    large, mask = generate_sample(7, (1700, 1275))
    save_image(input_directory / "zebulon-1.jpg", large, comment=b"from a phone")
    save_image(input_directory / "zebulon-1_mask.png", mask)
    save_image(input_directory / "zebulon-2.png", generate_sample(8)[0])
    import_folder(home, project, input_directory, ImportOptions(patient="Zebulon 007"))
    patient_images = [
        image for name, image in get_images(home, project).items() if "zebulon" in name
    ]
    return [
        "zebulon",
        patient_images[0].label.mask.sha256,
        *(image.sha256 for image in patient_images),
    ]


def test_erase_leaves_no_trace_and_blocks_reimport(
    home, project, patient_traces, input_directory, tmp_path
):
    run_round(home, project, settings=FAST_SETTINGS)
    for proposal in list_queue(home, project):
        judge_proposal(home, project, proposal, "reject")
    measure_project(home, project)
    export_folder(home, project, tmp_path / "out")
    export_folder(home, project, tmp_path / "for ZEBULON 007")
    other_project = create_project(home, "other")
    import_folder(home, other_project, input_directory / "zebulon-2.png")
    upload_content = (input_directory / "zebulon-2.png").read_bytes()
    uploads.store_upload_file(home, project, uuid.uuid4(), "photos", "zebulon.png", upload_content)
    assert len(find_traces(home, patient_traces)) >= 8

    arguments = ["erase", "zebulon 7", "--home", home.directory, "--project", "wounds"]
    assert "in the project other. Add --yes" in run_command(*arguments, ok=False, input="").stderr
    output = run_command(*arguments, "--yes").stdout
    assert find_traces(home, patient_traces) == set()
    assert "Still holds a copy: the export of" in output
    assert str(tmp_path / "out") in output
    assert list_rounds(home, project)[0].learned_from_erased
    assert b"erased,owner" in build_audit_table(home, project)
    assert erase_images(home, project, "Zebulon 007").photos == 0

    exported_photo = tmp_path / "out/deepskin_images/zebulon-1.jpg"
    for path in (
        input_directory,
        tmp_path / "out",
        exported_photo.rename(tmp_path / "renamed.jpg"),
    ):
        assert import_folder(home, project, path).photos == 0
    assert add_photos(home, project, [9], patient="ZEBULON 7").photos == 0
    assert find_traces(home, patient_traces) == set()
    assert "erased patient" in run_round(home, project, settings=FAST_SETTINGS).gate.reason


@pytest.mark.parametrize("stage", ["Encoding labels", "Training", "Proposing"])
def test_erase_restarts_running_round_without_patient(home, project, patient_traces, stage):
    erasures = []
    # Erasing deletes this event, and the round must still notice the next.
    exclude_image(home, project, get_images(home, project)["zebulon-2.png"].id, "no consent")

    def progress(current_stage, done, total):
        if current_stage == stage and not erasures:
            erasures.append(erase_images(home, project, "Zebulon 007"))

    summary = run_round(home, project, settings=FAST_SETTINGS, progress=progress)
    expected_number = 2 if stage == "Proposing" else 1  # by then the first model is recorded
    assert (summary.number, summary.labels, summary.proposed) == (expected_number, 4, 1)
    assert summary.in_use and not summary.learned_from_erased
    assert find_traces(home, patient_traces) == set()


def test_garbage_collection_keeps_pinned_files(home):
    orphan_hash = home.files.put(b"by a killed step")
    collect_garbage(home)
    with protect_from_gc(home):
        pinned_hash = home.files.put(b"before its row")
        collect_garbage(home)
    assert [home.files.get_path(sha256).exists() for sha256 in (orphan_hash, pinned_hash)] == [
        False,
        True,
    ]


def test_erase_refuses_unknown_patient(home, project, patient_traces):
    with pytest.raises(NotFoundError) as error:
        erase_images(home, project, "Zebulon 8")
    assert (error.value.resource, error.value.key) == ("patient", "Zebulon 8")


def test_excluded_image_is_unused_until_restored(home, project, tmp_path):
    add_photos(home, project, [0, 1], masks=True)
    add_photos(home, project, [2])
    add_photos(home, project, [3], masks=True, test=True, patient="t")
    publish_masks(home, project, make_square_masker(10))
    images = get_images(home, project)
    run_command("review", "set-aside", "P1", "--reason", "=no consent", "--home", home.directory)
    for name in ("p2.png", "p3.png"):
        exclude_image(home, project, images[name].id, "blurred")
    add_photos(home, project, [4], masks=True, patient="t")

    snapshot = take_snapshot(home, project)
    assert [image.name for image in [*snapshot.training, *snapshot.pool, *snapshot.test]] == [
        "p0.png"
    ]
    assert (list_queue(home, project), project_status(home, project).set_aside) == ([], 3)
    assert export_folder(home, project, tmp_path / "out").photos == 2

    for image in images.values():
        restore_image(home, project, image.id)
    status = project_status(home, project)
    assert (status.labelled, status.pending, status.test, status.withheld) == (2, 1, 1, 1)
    run_command("review", "audit", tmp_path / "audit.csv", "--home", home.directory)
    rows = csv.DictReader((tmp_path / "audit.csv").read_text().splitlines())
    assert [row["event"] for row in rows if row["photo"] == "p1.png"] == [
        "photo added",
        "mask imported",
        "trained on",
        "set aside",
        "brought back",
    ]
