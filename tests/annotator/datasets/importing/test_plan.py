"""The plan of an import, and the dry run that prints it."""

import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from pydantic_core import to_jsonable_python

from annotator.datasets.importing import FileRole, ImportOptions, import_folder
from annotator.imaging.image_io import decode_image
from annotator.storage.blob_store import hash_file
from annotator.storage.models import Split
from tests.support import (
    SHARED_DATA,
    add_photos,
    generate_sample,
    get_images,
    get_labels,
    run_command,
    save_image,
    write_photos,
)

PHOTO, MASK = generate_sample(1)
FAILING_INPUTS = SHARED_DATA.parent / "failing-inputs"


def get_roles(report):
    return {file.name: file.role for file in report.plan.files}


def list_files(directory):
    return {
        path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()
    }


def hash_home(home):
    home.engine.dispose()  # checkpoints the WAL into the database file
    return {name: hash_file(home.directory / name) for name in list_files(home.directory)}


@pytest.fixture
def mixed_directory(input_directory):
    write_photos(input_directory / "P1", [1, 2], masks=True)
    write_photos(input_directory / "Test set" / "P1", [3], masks=True)
    write_photos(input_directory / "P2", [4])
    save_image(input_directory / "P1/p2_mask.png", MASK[:-2])
    save_image(input_directory / "P2/large.jpg", generate_sample(5, (1700, 200))[0])
    save_image(input_directory / "P2/typo_mask.png", MASK)
    save_image(input_directory / "P2/cut_mask.png", MASK)
    for name in ("P2/cut.jpg", "notes.docx", "a.json", "a.mov", ".DS_Store", "__MACOSX/P1/p1.png"):
        (input_directory / name).parent.mkdir(parents=True, exist_ok=True)
        (input_directory / name).write_text("{}")
    return input_directory


def test_plan_accounts_for_every_file(home, project, mixed_directory):
    report = import_folder(home, project, mixed_directory, ImportOptions(patient_folders=True))
    plan = report.plan
    assert sorted(file.name for file in plan.files) == sorted(list_files(mixed_directory))
    assert all(bool(file.reason) == (file.role == FileRole.SKIPPED) for file in plan.files)
    assert {file.name: file.image for file in plan.files if file.role == FileRole.MASK} == {
        "P1/p1_mask.png": "P1/p1.png",
        "Test set/P1/p3_mask.png": "Test set/P1/p3.png",
    }
    assert {
        file.name: (file.patient, file.split) for file in plan.files if file.role == FileRole.PHOTO
    } == {name: (image.patient, image.split) for name, image in get_images(home, project).items()}
    assert plan.splits == {Split.POOL: 2, Split.TEST: 1, Split.WITHHELD: 2}
    assert [(patient.name, patient.image_count) for patient in plan.patients] == [
        ("P1", 3),
        ("P2", 2),
    ]


def test_plan_includes_masks_and_table_outside_path(home, project, input_directory):
    save_image(input_directory / "photos/x.png", PHOTO)
    save_image(input_directory / "drawn/x.png", MASK)
    (input_directory / "drawn/readme.md").write_text("-")
    (input_directory / "list.csv").write_text("file,patient\nx.png,A\n")
    options = ImportOptions(masks=input_directory / "drawn", patients=input_directory / "list.csv")
    assert get_roles(import_folder(home, project, input_directory / "photos", options)) == {
        "x.png": FileRole.PHOTO,
        "drawn/x.png": FileRole.MASK,
        "drawn/readme.md": FileRole.SKIPPED,
        "list.csv": FileRole.TABLE,
    }


@pytest.mark.both_databases
def test_dry_run_reports_real_import_without_changing_home(home, project, mixed_directory):
    add_photos(home, project, [1, 4], masks=True, patient="P0")
    save_image(mixed_directory / "P2/p4_mask.png", np.roll(generate_sample(4)[1], 9))
    options = ImportOptions(patient_folders=True)
    hashes = hash_home(home)

    dry_report = import_folder(home, project, mixed_directory, replace(options, dry_run=True))

    assert hash_home(home) == hashes
    assert len(get_images(home, project)) == 2
    report = import_folder(home, project, mixed_directory, options)
    assert report.problems
    assert dry_report == replace(report, dry_run=True)


def test_dry_run_command_lists_files_and_fails_like_import(home, project, mixed_directory):
    arguments = ["import", mixed_directory, "--patient-folders", "--home", home.directory]
    hashes = hash_home(home)
    output = run_command(*arguments, "--dry-run", ok=False).stdout
    report = json.loads(run_command(*arguments, "--dry-run", "--json", ok=False).stdout)
    assert hash_home(home) == hashes
    assert all(name in output for name in list_files(mixed_directory))
    assert (report["dry_run"], report["plan"]["splits"]["test"]) == (True, 1)
    assert "notes.docx" in run_command(*arguments, ok=False).stderr


@pytest.mark.parametrize(
    ("directory", "expected"),
    [
        *((name, Split.TEST) for name in ("test", "Test set", "TestSet", "imagesTs", "hold-out")),
        *((name, Split.TEST) for name in ("a/testing/b", "test_images", "images/test2017")),
        *((name, Split.TEST) for name in ("ISIC2018_Task1_Test_Input", "wound_test")),
        *((name, Split.POOL) for name in ("Testa", "latest", "TEST01", "patch test", "testis")),
    ],
)
def test_directory_name_decides_split(home, project, input_directory, directory, expected):
    write_photos(input_directory / directory, [1], masks=True)
    write_photos(input_directory / "wound_train", [2])
    import_folder(home, project, input_directory)
    images = get_images(home, project)
    assert images[f"{directory}/p1.png"].split == expected
    assert images[f"{directory}/p1.png"].label
    assert images["wound_train/p2.png"].split == Split.POOL


@pytest.mark.parametrize(
    ("root", "sibling", "expected"),
    [
        ("Test set", "other", Split.TEST),
        ("test/images", "train", Split.TEST),
        ("test", "other", Split.POOL),
    ],
)
def test_imported_directory_name_decides_split(
    home, project, input_directory, root, sibling, expected
):
    (input_directory / sibling).mkdir()
    report = import_folder(home, project, write_photos(input_directory / root, [1], masks=True))
    assert report.plan.splits == {expected: 1}
    assert bool(report.notes) == (expected == Split.POOL)


def test_no_test_option_keeps_test_directory_in_pool(home, project, input_directory):
    write_photos(input_directory / "test", [1])
    report = import_folder(home, project, input_directory, ImportOptions(test=False))
    assert report.plan.splits == {Split.POOL: 1}


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("imagesTs/x.png", "labelsTs/x.png"),
        ("test_images/x.png", "test_masks/x.png"),
        ("x.jpg", "x_deepskin_mask.png"),
    ],
)
def test_mask_is_paired_by_tool_convention(home, project, input_directory, photo, mask):
    save_image(input_directory / photo, PHOTO)
    save_image(input_directory / mask, MASK * 255)
    files = import_folder(home, project, input_directory).plan.files
    assert [(file.name, file.image) for file in files if file.role != FileRole.PHOTO] == [
        (mask, photo)
    ]


@pytest.mark.parametrize(
    ("photo", "refused", "format_name"),
    [
        ("w.png", "more.7z", "7z"),
        ("w.png", "w.nii.gz", "NIfTI"),
        ("w.png", "task-1-annotation-2-by-1-tag-wound-0.png", "JSON"),
    ],
)
@pytest.mark.parametrize("has_masks_option", [False, True])
def test_unsupported_format_is_refused_by_name(
    home, project, input_directory, photo, refused, format_name, has_masks_option
):
    save_image(input_directory / photo, PHOTO)
    (path := input_directory / refused).parent.mkdir(exist_ok=True)
    if path.suffix == ".png":
        save_image(path, MASK)
    else:
        path.write_text("0 0.25 0.25 0.625 0.25 0.625 0.666\n")
    options = ImportOptions(masks=path.parent if has_masks_option else None)
    report = import_folder(home, project, input_directory, options)
    assert [problem.file for problem in report.problems] == [refused]
    assert format_name in report.problems[0].reason
    assert get_roles(report) == {photo: FileRole.PHOTO, refused: FileRole.SKIPPED}


@pytest.mark.skipif(not FAILING_INPUTS.is_dir(), reason="the sample inputs are absent")
@pytest.mark.parametrize("name", ["nnunet-raw", "yolo-polygons"])
def test_sample_data_set_gives_expected_masks(home, project, name):
    directory = FAILING_INPUTS / name / "in"
    report = import_folder(home, project, directory)
    assert (report.photos, report.labels, report.problems) == (2, 2, [])
    assert set(get_roles(report)) == list_files(directory)
    for photo_name, label in get_labels(home, project).items():
        expected_path = directory.with_name("expected") / f"{Path(photo_name).stem}.png"
        assert np.array_equal(label, decode_image(expected_path.read_bytes())[0].any(2))


@pytest.mark.parametrize("masks", [False, True])
@pytest.mark.parametrize("damage", ["truncate", "delete"])
def test_import_of_original_repairs_stored_photo(home, project, input_directory, masks, damage):
    import_folder(home, project, write_photos(input_directory, [1, 2], masks=masks))
    sha256 = get_images(home, project)["p1.png"].sha256
    path = home.files.get_path(sha256)
    if damage == "truncate":
        path.write_bytes(path.read_bytes()[:100])
    else:
        path.unlink()

    assert import_folder(home, project, input_directory, ImportOptions(dry_run=True)).repaired == 1
    assert home.files.find_fault(sha256)
    report = import_folder(home, project, input_directory)

    assert (report.repaired, [note.file for note in report.notes]) == (1, ["p1.png"])
    assert home.files.find_fault(sha256) is None


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (["OLDID_heel.png"], ["NEWID_heel.png"]),
        (["NEWID_heel.png", "OLDID_copy.png"], ["NEWID_heel.png"]),
        (["OLDID_a.png", "OLDID_b.png"], ["NEWID_heel.png", "NEWID_x.png"]),
    ],
)
def test_corrected_patient_leaves_no_former_id(home, project, input_directory, before, after):
    for names in (before, after):
        shutil.rmtree(input_directory)
        for name in names:
            save_image(input_directory / name, PHOTO)
        save_image(input_directory / "OTHER_toe.png", generate_sample(2)[0])
        import_folder(home, project, input_directory, ImportOptions(patient_pattern="{patient}_*"))
    image = get_images(home, project)["NEWID_heel.png"]
    assert (image.patient, image.stem) == ("NEWID", "NEWID_heel")
    assert not [
        name
        for name in list_files(home.directory)
        if b"OLDID" in (home.directory / name).read_bytes()
    ]


def test_rename_after_corrected_table_leaves_no_former_id(home, project, input_directory):
    path = save_image(input_directory / "OLDID_heel.png", PHOTO)
    for patient in ("OLDID", "NEWID"):
        import_folder(home, project, input_directory, ImportOptions(patient=patient))
    path.rename(input_directory / "NEWID_heel.png")
    import_folder(home, project, input_directory, ImportOptions(patient="NEWID"))
    assert not [
        name
        for name in list_files(home.directory)
        if b"OLDID" in (home.directory / name).read_bytes()
    ]


def test_refused_mask_is_not_left_in_store(home, project, input_directory):
    save_image(input_directory / "x.jpg", PHOTO)
    save_image(input_directory / "x_mask.png", 255 - 255 * MASK)
    assert import_folder(home, project, input_directory).problems
    assert (len(list_files(home.files.root)), get_labels(home, project)) == (1, {})


def test_report_json_omits_diagnostic_cause(home, project, mixed_directory):
    report = import_folder(home, project, mixed_directory)
    assert all(problem.cause for problem in report.problems)
    for serialized in (asdict(report), to_jsonable_python(report)):
        assert {tuple(problem) for problem in serialized["problems"]} == {("file", "reason")}
