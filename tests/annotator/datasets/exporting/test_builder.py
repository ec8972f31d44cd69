"""Which photos an export writes where, and what it refuses to write."""

import io
import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image
from sqlalchemy import update

from annotator.datasets.exporting import ExportOptions, export_folder, export_zip
from annotator.datasets.importing import import_folder
from annotator.datasets.removal import exclude_image
from annotator.formats.manifest import read_manifest
from annotator.formats.registry import get_writers
from annotator.projects.repository import create_project, get_round_in_use, set_criteria
from annotator.rounds.inference import predict_folder
from annotator.storage.blob_store import StoredFileError
from annotator.storage.home import Home
from annotator.storage.models import Project, Round, Split
from tests.released.release import unpack_home
from tests.support import (
    add_photos,
    generate_sample,
    get_images,
    get_labels,
    judge_proposal,
    list_queue,
    make_square_masker,
    publish_masks,
    run_command,
)


@pytest.fixture
def mixed_split_project(home, project):
    """A round used every photo. Then p1 joined the test set, p2 and p3 were withheld, p4 and p5
    were set aside."""
    add_photos(home, project, [0, 4], masks=True, patient="A")
    add_photos(home, project, [1, 2], masks=True, patient="B")
    add_photos(home, project, [3], patient="B")
    add_photos(home, project, [5, 6], patient="A")
    publish_masks(home, project, make_square_masker(20))
    add_photos(home, project, [1], masks=True, test=True, patient="B")
    for name in ("p4.png", "p5.png"):
        exclude_image(home, project, get_images(home, project)[name].id, "no consent")
    return project


def read_files(directory):
    paths = filter(lambda path: path.is_file(), directory.rglob("*"))
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def find_mentions(files, stem):
    """Return the top-level names, other than the manifest, under which `stem` occurs."""
    return {
        name if name.startswith("annotations/") else name.partition("/")[0]
        for name, content in files.items()
        if f"/{stem}" in name or (not name.endswith(".png") and f"{stem}.png".encode() in content)
    } - {"manifest.json"}


@pytest.mark.parametrize("layout", get_writers())
def test_training_files_hold_no_held_out_photo(home, mixed_split_project, tmp_path, layout):
    export_folder(home, mixed_split_project, tmp_path / "out", ExportOptions(layout))
    files = read_files(tmp_path / "out")
    training_names = find_mentions(files, "p0") | find_mentions(files, "p6")
    assert find_mentions(files, "p1") and not find_mentions(files, "p1") & training_names
    for stem in ("p2", "p3"):
        assert all("withheld" in name for name in find_mentions(files, stem))
    assert not find_mentions(files, "p4") and not find_mentions(files, "p5")

    export_zip(home, mixed_split_project, buffer := io.BytesIO(), options=ExportOptions(layout))
    with zipfile.ZipFile(buffer) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == files


@pytest.mark.parametrize(
    "layout", sorted(get_writers().keys() - {"nnunet", "yolo", "yolo-roboflow"})
)
def test_import_restores_held_out_splits(home, mixed_split_project, tmp_path, layout):
    export_folder(home, mixed_split_project, tmp_path / "out", ExportOptions(layout))
    other_project = create_project(home, "other")
    assert not import_folder(home, other_project, tmp_path / "out").problems
    assert {image.stem: image.split for image in get_images(home, other_project).values()} == {
        "p0": Split.POOL,
        "p1": Split.TEST,
        "p2": Split.WITHHELD,
        "p3": Split.WITHHELD,
        "p6": Split.POOL,
    }
    assert get_labels(home, other_project).keys() == {"p0.png", "p1.png", "p2.png"}


def test_withheld_photos_without_manifest_are_refused(home, mixed_split_project, tmp_path):
    export_folder(home, mixed_split_project, tmp_path / "out")
    (tmp_path / "out/manifest.json").unlink()
    report = import_folder(home, other_project := create_project(home, "other"), tmp_path / "out")
    assert report.problems and all(
        problem.file.startswith("withheld_") for problem in report.problems
    )
    splits = {image.stem: image.split for image in get_images(home, other_project).values()}
    assert splits == {"p0": Split.POOL, "p1": Split.TEST, "p6": Split.POOL}


def test_export_command_names_held_out_directories(home, mixed_split_project, tmp_path):
    output = run_command("export", tmp_path / "out", "--home", home.directory).stdout
    assert "1 photo in test_images/" in output and "2 photos in withheld_images/" in output


@pytest.fixture
def released(tmp_path):
    home = Home(unpack_home(1, "photos", tmp_path / "released") / "home")
    with home.read() as session:
        project = session.query(Project).one()
    yield home, project
    home.engine.dispose()


@pytest.mark.parametrize("layout", ["deepskin", "labelme-polygons"])
def test_released_export_imports_and_is_replaced(released, home, project, tmp_path, layout):
    directory = tmp_path / "released/exports" / layout
    assert not import_folder(home, project, directory).problems
    expected = {
        image.stem: image.split for image in get_images(*released).values() if image.stem != "p32"
    }
    assert {image.stem: image.split for image in get_images(home, project).values()} == expected
    report = export_folder(*released, directory)
    assert report.held_out == {"test_images": 4, "withheld_images": 1}
    assert find_mentions(read_files(directory), "p8") == {"test_images", "test_masks"}


def test_validator_overlays_have_outlines_and_are_never_imported(
    home, mixed_split_project, input_directory, tmp_path
):
    export_folder(home, mixed_split_project, tmp_path / "out", ExportOptions("deepskin-rounds"))
    path = tmp_path / "out/validation_images_pred_round1/p6.png"
    pixels = np.asarray(Image.open(path))
    assert pixels[10, 15].tolist() == pixels[29, 15].tolist() == [255, 255, 0]
    assert np.array_equal(pixels[13:27, 13:27], generate_sample(6)[0][13:27, 13:27])
    shutil.copy(path, input_directory / "renamed.png")
    shutil.copy(tmp_path / "out/deepskin_images/p0.png", input_directory)
    # Deepskin's own overlays have no marker comment.
    (input_directory / "validation_images_pred_round0").mkdir()
    Image.fromarray(pixels).save(input_directory / "validation_images_pred_round0/x.png")
    import_folder(home, other_project := create_project(home, "other"), input_directory)
    assert list(get_images(home, other_project)) == ["p0.png"]


def test_copied_prediction_outlines_are_not_imported(released, home, project, tmp_path):
    photos = tmp_path / "released/new/P020"
    predict_folder(*released, photos, tmp_path / "masks", outlines=tmp_path / "outlines")
    shutil.copy(tmp_path / "outlines/p40_outlined.jpg", photos / "copy.jpg")
    assert import_folder(home, project, photos).photos == 2


def test_manifest_gives_each_label_its_criteria(home, project, tmp_path):
    add_photos(home, project, [0], masks=True)
    add_photos(home, project, [1, 2])
    publish_masks(home, project, make_square_masker(20))
    first_criteria = list(project.criteria)
    first, second = list_queue(home, project)
    judge_proposal(home, project, first, "accept")
    set_criteria(home, project, ["No shadow"])
    judge_proposal(home, project, second, "accept")
    export_folder(home, project, tmp_path / "out")
    manifest = read_manifest(tmp_path / "out")
    assert [photo.label.criteria_version for photo in manifest.photos] == [None, 1, 2]
    assert manifest.criteria_versions == {1: first_criteria, 2: ["No shadow"]}
    export_folder(home, project, tmp_path / "out", ExportOptions(publish=True))
    card = (tmp_path / "out/DATA_CARD.md").read_text("utf-8")
    assert first_criteria[0] in card and "Version 2, for 1 mask:\n\n- No shadow" in card


@pytest.mark.parametrize("kind", ["photo", "mask"])
def test_damaged_stored_file_keeps_earlier_export(home, mixed_split_project, tmp_path, kind):
    export_folder(home, mixed_split_project, tmp_path / "out")
    expected_files = read_files(tmp_path / "out")
    image = get_images(home, mixed_split_project)["p2.png"]
    path = home.files.get_path(image.sha256 if kind == "photo" else image.label.mask.sha256)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(StoredFileError) as error:
        export_folder(home, mixed_split_project, tmp_path / "out", ExportOptions(publish=True))
    assert error.value.name == "p2.png" and read_files(tmp_path / "out") == expected_files


def test_damaged_model_writes_no_prediction(released, tmp_path):
    home, project = released
    with home.read() as session:
        path = home.files.get_path(get_round_in_use(session, project).model_sha256)
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    with pytest.raises(StoredFileError):
        predict_folder(home, project, tmp_path / "released/new", tmp_path / "masks")
    assert not (tmp_path / "masks").exists()


def test_draft_model_is_omitted_from_round_directories(home, project, tmp_path):
    add_photos(home, project, [0], masks=True)
    add_photos(home, project, [1])
    publish_masks(home, project, make_square_masker(20))
    judge_proposal(home, project, list_queue(home, project)[0], "accept")
    with home.write() as session:
        session.execute(update(Round).values(number=None))

    export_folder(home, project, tmp_path / "out", ExportOptions("deepskin-rounds"))

    assert not [name for name in read_files(tmp_path / "out") if "round" in name]
    label = read_manifest(tmp_path / "out").photos[1].label
    assert (label.status, label.model_round) == ("accepted", None)
    assert label.model_sha256
