"""After an erasure, no byte of the home holds the patient."""

import json
import subprocess
import sys
import uuid
from contextlib import suppress
from datetime import timedelta

import pytest
from sqlalchemy import select, update

from annotator.datasets.exporting import export_folder
from annotator.datasets.importing import ImportOptions, import_folder, uploads
from annotator.datasets.removal import (
    SelectionChangedError,
    erase_images,
    erasure,
    exclude_image,
    preview_erasure,
)
from annotator.datasets.removal.id_removal import PatientPattern
from annotator.jobs.records import Job, JobStatus, save_job
from annotator.projects.audit_events import record_copy
from annotator.projects.repository import find_project
from annotator.spectral.protocol.records import get_piece_record, list_pieces
from annotator.storage.home import Home
from annotator.storage.models import Event, EventType, Image, Round, get_utc_now
from annotator.utils.errors import NotFoundError, UserError
from tests.erasures import find_traces
from tests.released.release import unpack_home
from tests.support import (
    add_photos,
    generate_sample,
    get_images,
    make_square_masker,
    publish_masks,
    run_command,
    save_image,
)

PATIENT, CELL = "MRN48151", "gangrenous"
TABLE = f"image,patient,diagnosis\nheel.png,{PATIENT},{CELL}\n".encode()
KILLED_IMPORT = """
import os, sys
from annotator import Home, ImportOptions, find_project, import_folder

home = Home(sys.argv[1])
put = home.files.put
home.files.put = lambda content: (put(content), os._exit(9))
import_folder(home, find_project(home), sys.argv[2], ImportOptions(patient=sys.argv[3]))
"""


@pytest.fixture
def unimported_photo(tmp_path):
    """The bytes of a photo of the patient that is in no project."""
    return save_image(
        tmp_path / "unimported" / f"{PATIENT}_heel.png", generate_sample(9)[0]
    ).read_bytes()


@pytest.mark.parametrize("is_imported", [True, False])
@pytest.mark.parametrize("is_refused", [True, False])
def test_erase_removes_abandoned_or_refused_upload(
    home, project, unimported_photo, is_imported, is_refused
):
    add_photos(home, project, [1], patient=PATIENT if is_imported else "other")
    upload = uuid.uuid4()
    uploads.store_upload_file(home, project, upload, "patients", "table.csv", TABLE)
    uploads.store_upload_file(
        home, project, upload, "masks" if is_refused else "photos", "heel.png", unimported_photo
    )
    search_terms = [PATIENT, CELL, unimported_photo[-200:]]
    assert len(find_traces(home, search_terms)) >= 2
    if is_refused:
        with pytest.raises(UserError):
            uploads.import_upload(home, project, upload, ImportOptions())

    if is_imported or not is_refused:
        assert erase_images(home, project, PATIENT).photos == is_imported
    assert find_traces(home, search_terms) == set()


@pytest.mark.parametrize("is_imported", [True, False])
def test_erase_removes_what_a_killed_import_stored(
    home, project, unimported_photo, tmp_path, is_imported
):
    add_photos(home, project, [1], patient=PATIENT if is_imported else "other")
    arguments = [home.directory, tmp_path / "unimported", PATIENT]
    assert subprocess.run([sys.executable, "-c", KILLED_IMPORT, *arguments]).returncode == 9
    search_terms = [PATIENT, unimported_photo[-200:]]
    assert len(get_images(home, project)) == 1
    assert find_traces(home, search_terms[1:])
    with suppress(NotFoundError):  # there is no such patient
        erase_images(home, project, PATIENT)
    assert find_traces(home, search_terms) == set()


def test_erase_clears_a_failed_rounds_output(home, project):
    add_photos(home, project, [1], patient=PATIENT)
    message = f"{PATIENT}_heel.png is damaged"
    save_job(
        home, Job(kind="round", project_key=project.key, status=JobStatus.FAILED, message=message)
    )
    erase_images(home, project, PATIENT)
    assert find_traces(home, [PATIENT]) == set()


@pytest.mark.parametrize("erased_id", ["OLD4815", "NEW1623"])
def test_erase_of_either_id_after_a_corrected_file_name(
    home, project, input_directory, tmp_path, erased_id
):
    save_image(input_directory / "OLD4815_toe.png", generate_sample(1)[0])
    path = save_image(input_directory / "OLD4815_heel.png", generate_sample(2)[0])
    options = ImportOptions(patient_pattern="{patient}_*")
    import_folder(home, project, input_directory, options)
    path.rename(input_directory / "NEW1623_heel.png")
    import_folder(home, project, input_directory, options)

    assert erase_images(home, project, erased_id).photos == 1
    assert find_traces(home, [erased_id]) == set()
    (image,) = get_images(home, project).values()
    assert image.stem == {"OLD4815": "NEW1623_heel", "NEW1623": "OLD4815_toe"}[erased_id]


def test_erase_removes_former_id_from_a_released_homes_stem(tmp_path):
    home = Home(unpack_home(1, "photos", tmp_path) / "home")
    project = find_project(home)
    with home.write() as session:  # as the release left a photo whose file was renamed
        image = session.scalar(select(Image).where(Image.stem == "p0"))
        image.name, image.other_names = "P000_heel.jpg", ["P000_heel.jpg"]
        image.stem = f"{PATIENT}_heel"

    assert erase_images(home, project, PATIENT).photos == 0
    assert find_traces(home, [PATIENT]) == set()
    export_folder(home, project, tmp_path / "out")
    assert list((tmp_path / "out").rglob("P000_heel.jpg"))


def test_erase_removes_the_snapshot_before_a_migration(tmp_path):
    home = Home(unpack_home(1, "photos", tmp_path) / "home")
    search_terms = [
        "P011/p22",
        *(
            image.sha256
            for image in get_images(home, find_project(home)).values()
            if image.patient == "P011"
        ),
    ]
    assert any("before-migrations" in path for path in find_traces(home, search_terms))
    assert erase_images(home, find_project(home), "P011").rounds == [2]
    assert find_traces(home, search_terms) == set()


def test_erase_of_corrected_id_removes_only_a_snapshot_that_holds_it(tmp_path):
    home = Home(unpack_home(1, "photos", tmp_path) / "home")
    project = find_project(home)
    with home.write() as session:
        for image in session.scalars(select(Image).where(Image.patient == "P011")):
            image.patient, image.name, image.stem = "P911", f"{image.id}.png", str(image.id)
            image.source_records, image.other_names = [], []
    [snapshot] = home.migration_snapshots.iterdir()
    with pytest.raises(NotFoundError):
        erase_images(home, project, "never imported")
    assert snapshot.exists()
    with pytest.raises(NotFoundError):
        erase_images(home, project, "p011")
    assert not snapshot.exists()


def test_erase_of_an_animal_removes_its_protocol_rows(tmp_path):
    home = Home(unpack_home(1, "cubes", tmp_path) / "home")
    project = find_project(home)
    with home.write() as session:
        session.execute(update(Image).where(Image.stem == "simulated-1").values(patient=PATIENT))
        for piece in list_pieces(session, project.id):
            if (
                get_piece_record(piece).cube != "simulated-2"
            ):  # one of the two cubes was never imported
                piece.record = piece.record | {"animal": PATIENT}
    assert erase_images(home, project, PATIENT).photos == 1
    assert find_traces(home, [PATIENT]) == set()
    with home.read() as session:
        assert {get_piece_record(piece).cube for piece in list_pieces(session, project.id)} == {
            "simulated-2"
        }


def test_erase_removes_the_id_from_other_patients_names_cells_and_reasons(
    home, project, input_directory
):
    for seed, name in enumerate(["own.png", f"{PATIENT}_misnamed.png"]):
        save_image(input_directory / name, generate_sample(seed)[0])
    (table := input_directory.parent / "table.csv").write_text(
        f"image,patient,note\nown.png,{PATIENT},{CELL}\n"
        f"{PATIENT}_misnamed.png,other,twin of {PATIENT.lower()}\n"
    )
    import_folder(home, project, input_directory, ImportOptions(patients=table))
    remaining_image = get_images(home, project)[f"{PATIENT}_misnamed.png"]
    exclude_image(home, project, remaining_image.id, f"may be {PATIENT}")

    erase_images(home, project, PATIENT)
    assert find_traces(home, [PATIENT, CELL]) == set()
    remaining_image = get_images(home, project)["erased_misnamed.png"]
    assert (remaining_image.stem, remaining_image.details) == (
        "erased_misnamed",
        {"note": "twin of erased"},
    )


@pytest.mark.parametrize(
    ("patient", "name", "other_patient"),
    [("0001", "IMG_0001.png", "7"), ("P001", "p1.png", "P002"), ("Anna", "Anna Li.png", "Anna Li")],
)
def test_erase_keeps_a_name_that_holds_the_id_by_chance(
    home, project, input_directory, patient, name, other_patient
):
    add_photos(home, project, [5], patient=patient)
    path = save_image(input_directory / name, generate_sample(6)[0])
    import_folder(home, project, path, ImportOptions(patient=other_patient))
    erase_images(home, project, patient)
    assert [(image.name, image.stem) for image in get_images(home, project).values()] == [
        (name, path.stem)
    ]


@pytest.mark.parametrize(
    ("patient", "text", "expected"),
    [
        ("mrn 42", "MRN0042_heel", "erased_heel"),
        ("MRN42", "MRN421_heel", "MRN421_heel"),
        ("Anna", "hannah/anna1.png", "hannah/erased1.png"),
        ("123456", "a123456b 1234567", "aerasedb 1234567"),
        ("Weiß", "WEISS weiß", "erased erased"),
        ("a.b(c", "a.b(c axb(c", "erased axb(c"),
    ],
)
def test_patient_pattern_redacts_whole_ids(patient, text, expected):
    assert PatientPattern(patient).redact(text) == expected


@pytest.mark.parametrize("is_missing", [True, False])
def test_erase_with_damaged_or_missing_files(home, project, is_missing):
    add_photos(home, project, [1], masks=True, patient=PATIENT)
    (image,) = get_images(home, project).values()
    hashes = [image.sha256, image.label.mask.sha256]
    for path in map(home.files.get_path, hashes):
        path.unlink() if is_missing else path.write_bytes(path.read_bytes()[:100])
    assert erase_images(home, project, PATIENT).photos == 1
    assert find_traces(home, [PATIENT, *hashes]) == set()


def test_erase_lists_copies_by_order_when_the_clock_stepped_back(home, project):
    add_photos(home, project, [1], patient="other")
    record_copy(home, project, "export", "before")
    add_photos(home, project, [2], patient=PATIENT)
    record_copy(home, project, "export", "after")
    with home.write() as session:
        for event in session.scalars(select(Event).where(Event.kind == EventType.COPIED)):
            days = 1 if event.details["where"] == "before" else -1
            event.created_at = get_utc_now() + timedelta(days=days)
    assert [copy.split()[-1] for copy in erase_images(home, project, PATIENT).copies] == ["after"]


def test_erase_refuses_a_selection_that_changed_since_its_preview(home, project):
    add_photos(home, project, [1], patient=PATIENT)
    for masks in (False, True):  # another photo, then a label for it
        fingerprint = preview_erasure(home, project, PATIENT).selection.fingerprint
        add_photos(home, project, [2], masks=masks, patient=PATIENT)
        with pytest.raises(SelectionChangedError):
            erase_images(home, project, PATIENT, fingerprint=fingerprint)
    fingerprint = preview_erasure(home, project, PATIENT).selection.fingerprint
    add_photos(home, project, [3], patient="other")
    assert erase_images(home, project, PATIENT, fingerprint=fingerprint).photos == 2


def test_erase_stopped_between_batches_is_finished_by_the_command(
    home, project, input_directory, monkeypatch
):
    add_photos(home, project, range(3), patient=PATIENT)
    import_folder(
        home,
        project,
        save_image(input_directory / "near-copy.jpg", generate_sample(0)[0], quality=95),
    )
    compute_tombstones = erasure._compute_tombstones

    def stop_after_first_batch(*arguments):
        if len(get_images(home, project)) < 4:
            raise KeyboardInterrupt
        return compute_tombstones(*arguments)

    monkeypatch.setattr(erasure, "BATCH_SIZE", 2)
    monkeypatch.setattr(erasure, "_compute_tombstones", stop_after_first_batch)
    with pytest.raises(KeyboardInterrupt):
        erase_images(home, project, PATIENT)
    output = run_command("erase", PATIENT, "--yes", "--json", "--home", home.directory).stdout
    assert json.loads(output)["photos"] == 2
    assert get_images(home, project) == {}
    assert find_traces(home, [PATIENT, "near-copy"]) == set()


def test_erase_marks_draft_model_without_listing_it(home, project):
    add_photos(home, project, [0], masks=True, patient=PATIENT)
    add_photos(home, project, [1])
    for side in (20, 30):
        publish_masks(home, project, make_square_masker(side))
    with home.write() as session:
        session.execute(update(Round).where(Round.number == 2).values(number=None))

    assert erase_images(home, project, PATIENT).rounds == [1]

    with home.read() as session:
        assert session.scalars(select(Round.learned_from_erased)).all() == [True, True]
