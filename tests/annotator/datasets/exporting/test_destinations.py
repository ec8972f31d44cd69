import numpy as np
import pytest
from PIL import Image

from annotator.datasets.exporting import ExportOptions, export_folder
from annotator.datasets.importing import ImportOptions, import_folder
from annotator.datasets.importing.class_map import ClassMismatchError
from annotator.formats.errors import MalformedFileError
from annotator.projects.repository import create_project
from annotator.storage.home import Home
from annotator.storage.models import Origin, Split
from annotator.utils.errors import ConflictError, InvalidValueError
from tests.support import (
    add_photos,
    generate_sample,
    get_images,
    get_labels,
    judge_proposal,
    list_queue,
    make_square_masker,
    publish_masks,
    save_image,
)


def list_files(directory):
    return sorted(
        path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()
    )


def get_state_by_stem(home, project):
    labels = get_labels(home, project)
    return {
        image.stem: (
            image.split,
            image.patient,
            image.label and (image.label.mask.origin, labels[name].tobytes()),
        )
        for name, image in get_images(home, project).items()
    }


@pytest.mark.parametrize("preset", ["wound", "burn-depth"])
def test_reimport_restores_masks_origins_and_splits(home, tmp_path, input_directory, preset):
    project = create_project(home, "first", preset)
    add_photos(home, project, [0, 1], masks=True, patient="A")
    add_photos(home, project, [2], masks=True, test=True, patient="B")
    add_photos(home, project, [3], masks=True, patient="B")
    for seed, name in enumerate(["a/x.jpg", "b/X.JPG", "x_mask.bmp", "label.png"], 4):
        save_image(input_directory / name, generate_sample(seed)[0])
    import_folder(home, project, input_directory)
    publish_masks(home, project, make_square_masker(9))
    for proposal, decision in zip(
        list_queue(home, project), ["accept", "accept", "reject", "accept"], strict=True
    ):
        judge_proposal(home, project, proposal, decision)
    report = export_folder(home, project, tmp_path / "out")
    assert (report.photos, report.masks) == (8, 7)

    second_project = create_project(home, "second", preset)
    assert import_folder(home, second_project, tmp_path / "out").problems == []
    assert get_state_by_stem(home, second_project) == get_state_by_stem(home, project)
    second_report = import_folder(home, project, tmp_path / "out")
    assert (second_report.photos, second_report.labels) == (0, 0)


def test_export_writes_deepskin_layout_by_default(home, project, tmp_path):
    add_photos(home, project, [0], masks=True)
    add_photos(home, project, [1])
    export_folder(home, project, tmp_path / "out")
    assert list_files(tmp_path / "out") == [
        "deepskin_images/p0.png",
        "deepskin_images/p1.png",
        "deepskin_masks/p0.png",
        "manifest.json",
    ]
    assert np.array_equal(
        Image.open(tmp_path / "out/deepskin_masks/p0.png"), generate_sample(0)[1] * 255
    )


def test_only_an_unchanged_export_is_replaced(home, project, tmp_path):
    output_directory = tmp_path / "out"
    add_photos(home, project, [0], masks=True)
    export_folder(home, project, output_directory)
    add_photos(home, project, [1])
    assert export_folder(home, project, output_directory).photos == 2
    for name in ("deepskin_masks/p0.png", "notes.txt"):
        (output_directory / name).write_text("mine")
        with pytest.raises(ConflictError):
            export_folder(home, project, output_directory)
        assert (output_directory / name).read_text() == "mine"
        (output_directory / name).unlink()


def test_interrupted_export_keeps_previous_export(home, project, tmp_path):
    add_photos(home, project, [0, 1], masks=True)
    export_folder(home, project, tmp_path / "out")
    expected_files = list_files(tmp_path / "out")
    add_photos(home, project, [2])

    def interrupt(stage, done, total):
        if done == total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        export_folder(home, project, tmp_path / "out", progress=interrupt)
    assert list_files(tmp_path / "out") == expected_files


def test_damaged_manifest_or_other_classes_stop_the_import(home, project, burn_project, tmp_path):
    add_photos(home, project, [0], masks=True)
    export_folder(home, project, tmp_path / "out")
    with pytest.raises(ClassMismatchError) as class_error:
        import_folder(home, burn_project, tmp_path / "out")
    assert class_error.value.file_classes == ["wound"]
    (tmp_path / "out/manifest.json").write_text("{")
    with pytest.raises(MalformedFileError) as error:
        import_folder(home, project, tmp_path / "out")
    assert error.value.path.name == "manifest.json"


def test_old_export_does_not_restore_rejected_mask(home, project, tmp_path):
    add_photos(home, project, [0], masks=True)
    add_photos(home, project, [1])
    publish_masks(home, project, make_square_masker(9))
    proposal = list_queue(home, project)[0]
    judge_proposal(home, project, proposal, "accept")
    export_folder(home, project, tmp_path / "out")
    judge_proposal(home, project, proposal, "reject")
    assert len(import_folder(home, project, tmp_path / "out").notes) == 1
    assert list(get_labels(home, project)) == ["p0.png"]


def test_patient_details_are_exported_only_on_request(home, project, tmp_path):
    (table := tmp_path / "patients.csv").write_text("Photo,Hospital No,Name\np1,77,Ann Chen")
    add_photos(home, project, [1], masks=True, patients=table)
    for details in (False, True):
        export_folder(home, project, tmp_path / "out", ExportOptions(details=details))
        assert ("Ann Chen" in (tmp_path / "out/manifest.json").read_text("utf-8")) == details
    with pytest.raises(InvalidValueError) as error:
        export_folder(home, project, tmp_path / "out", ExportOptions(publish=True, details=True))
    assert error.value.parameter == "details"


def test_export_of_same_named_project_is_not_replaced(home, project, tmp_path):
    add_photos(home, project, [0], masks=True)
    export_folder(home, project, tmp_path / "out")
    other_home = Home.create(tmp_path / "other")
    add_photos(other_home, same_named_project := create_project(other_home, project.name), [1])
    with pytest.raises(ConflictError):
        export_folder(other_home, same_named_project, tmp_path / "out")


@pytest.mark.parametrize("publish", [False, True])
def test_patients_linked_by_a_copy_stay_linked(home, project, input_directory, tmp_path, publish):
    for name, seed in {"A/1.png": 1, "B/1.png": 1, "B/2.png": 2}.items():
        save_image(input_directory / name, generate_sample(seed)[0])
    import_folder(home, project, input_directory, ImportOptions(patient_folders=True))
    add_photos(home, project, [3], test=True, patient="A")
    export_folder(home, project, tmp_path / "out", ExportOptions(publish=publish))
    assert ('"B"' in (tmp_path / "out/manifest.json").read_text()) != publish
    import_folder(home, second_project := create_project(home, "second"), tmp_path / "out")
    splits = sorted(image.split for image in get_images(home, second_project).values())
    assert splits == [Split.TEST, Split.WITHHELD, Split.WITHHELD]


def test_import_recognizes_own_published_photos(home, project, input_directory, tmp_path):
    exif = Image.Exif()
    exif[0x010F] = "a camera"
    save_image(input_directory / "a.jpg", generate_sample(0)[0], exif=exif)
    import_folder(home, project, input_directory, ImportOptions(patient="A"))
    export_folder(home, project, tmp_path / "out", ExportOptions(publish=True))
    assert import_folder(home, project, tmp_path / "out").known == 1
    [image] = get_images(home, project).values()
    assert (image.name, image.patient, image.other_patients) == ("a.jpg", "A", [])


def test_edited_model_mask_is_attributed_to_reader(home, project, tmp_path):
    add_photos(home, project, [0, 1], masks=True, origin=Origin.MODEL)
    for proposal in list_queue(home, project):
        judge_proposal(home, project, proposal, "accept")
    export_folder(home, project, output_directory := tmp_path / "out")
    save_image(output_directory / "deepskin_masks/p0.png", 255 * generate_sample(2)[1])
    second_project = create_project(home, "second")
    report = import_folder(home, second_project, output_directory, ImportOptions(reader="A"))
    assert [problem.file for problem in report.problems] == ["deepskin_masks/p1.png"]
    assert get_images(home, second_project)["p0.png"].label.mask.origin == Origin.CORRECTED
