import json
import os
import subprocess

import cv2
import numpy as np
import pytest
from label_studio_sdk.converter.brush import decode_rle
from pycocotools.coco import COCO

from annotator.datasets.exporting import ExportOptions, export_folder
from annotator.datasets.importing import ImportOptions, import_folder
from annotator.datasets.importing.verdict_table import import_responses
from annotator.datasets.removal import find_photo
from annotator.formats.tabular import TableRowError
from annotator.projects import pseudonyms
from annotator.projects.repository import create_project
from annotator.storage.blob_store import hash_file
from annotator.storage.home import Home
from annotator.storage.models import Origin, Split
from annotator.utils.errors import NotFoundError
from learner.metrics.segmentation import compute_class_dice, count_pixels
from tests.diagnostics import get_causes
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
    save_image,
)

NAMES = ["Zoë Doe 1970-01-02 (2).JPG", "clear.png", "a.b c#.png"]


@pytest.fixture
def tissue_project(home, input_directory):
    """Holes, islands in holes, lone pixels, edges, an empty label, and a bare photo."""
    project = create_project(home, "tissue", classes=["granulación", "slough $1", "<eschar>"])
    mask = np.zeros((96, 128), np.uint8)
    mask[0:50, 0:60], mask[10:40, 10:50], mask[20:30, 20:30], mask[24, 24] = 1, 0, 2, 1
    mask[60:, 70:] = np.random.default_rng(0).integers(0, 4, (36, 58))
    for seed, (name, label) in enumerate(zip(NAMES, [mask, 0 * mask, mask[::-1]], strict=True)):
        save_image(input_directory / name, generate_sample(seed)[0])
        save_image(input_directory / "masks" / f"{name}.png", label)
    save_image(input_directory / "bare.png", generate_sample(9)[0])
    assert not import_folder(
        home, project, input_directory, ImportOptions(patient="MRN-77123")
    ).problems
    add_photos(home, project, [5], masks=True, test=True)
    return project


def export_project(home, project, output_directory, layout, publish=False):
    export_folder(home, project, output_directory, options=ExportOptions(layout, publish))
    return output_directory


@pytest.mark.parametrize("layout", ["deepskin", "labelme", "coco", "label-studio"])
@pytest.mark.parametrize("manifest", [True, False])
def test_round_trip_preserves_pixels_and_names(home, tissue_project, tmp_path, layout, manifest):
    output_directory = export_project(home, tissue_project, tmp_path / "out", layout)
    if not manifest:
        (output_directory / "manifest.json").unlink()
    other_home = Home.create(tmp_path / "other")
    second_project = create_project(other_home, "again", classes=tissue_project.classes)
    report = import_folder(
        other_home, second_project, output_directory, ImportOptions(keep_empty=not manifest)
    )
    assert not report.problems and report.photos == 5
    expected_labels = get_labels(home, tissue_project)
    actual_labels = {
        name.rpartition("/")[2]: mask
        for name, mask in get_labels(other_home, second_project).items()
    }
    assert actual_labels.keys() == expected_labels.keys()
    assert all(
        np.array_equal(actual_labels[name], expected_labels[name]) for name in expected_labels
    )
    assert not manifest or get_images(other_home, second_project)["p5.png"].split == Split.TEST


def test_export_is_read_by_pycocotools_and_label_studio_sdk(home, tissue_project, tmp_path):
    labels = get_labels(home, tissue_project)
    coco = COCO(
        export_project(home, tissue_project, tmp_path / "c", "coco")
        / "annotations/instances_train.json"
    )
    assert {image["file_name"] for image in coco.imgs.values()} == set(NAMES)
    for key, image in coco.imgs.items():
        mask = sum(
            coco.annToMask(annotation) * annotation["category_id"]
            for annotation in coco.imgToAnns[key]
        )
        assert (mask == labels[image["file_name"]]).all()
    tasks = json.loads(
        (
            export_project(home, tissue_project, tmp_path / "l", "label-studio") / "tasks.json"
        ).read_text()
    )
    [annotation] = next(task for task in tasks if "Doe" in task["data"]["image"])["annotations"]
    for number, region in enumerate(annotation["result"], 1):
        alpha = decode_rle(region["value"]["rle"]).reshape(96, 128, 4)[..., 3]
        assert np.array_equal(alpha, 255 * (labels[NAMES[0]] == number))


@pytest.mark.skipif("NNUNET_PYTHON" not in os.environ, reason="NNUNET_PYTHON is not set")
def test_nnunet_passes_its_own_integrity_check(home, tissue_project, tmp_path):
    output_directory = export_project(
        home, tissue_project, tmp_path / "Dataset001_Tissue", "nnunet"
    )
    check = (
        "import sys; from nnunetv2.experiment_planning.verify_dataset_integrity import *;"
        "verify_dataset_integrity(sys.argv[1], 1)"
    )
    subprocess.run([os.environ["NNUNET_PYTHON"], "-c", check, output_directory], check=True)
    assert [path.name for path in (output_directory / "labelsTs").iterdir()] == ["p5.png"]
    assert len(list((output_directory / "imagesTr").iterdir())) == 3


@pytest.mark.parametrize("layout", ["deepskin-rounds", "labelme", "coco", "label-studio", "nnunet"])
def test_published_export_is_deidentified(home, tissue_project, tmp_path, layout):
    publish_masks(home, tissue_project, make_square_masker(20))
    judge_proposal(
        home, tissue_project, list_queue(home, tissue_project)[0], "accept", by="Dr Quill"
    )
    output_directory = export_project(home, tissue_project, tmp_path / "out", layout, publish=True)
    image = get_images(home, tissue_project)[NAMES[0]]
    identifiers = [
        "Doe",
        "77123",
        "Quill",
        "bare",
        tissue_project.secret,
        f"{image.created_at:%Y-%m}",
    ]
    for path in filter(lambda path: path.is_file(), output_directory.rglob("*")):
        text = path.relative_to(output_directory).as_posix().encode() + path.read_bytes()
        assert not [
            identifier
            for identifier in identifiers
            if len(identifier) > 4 and identifier.encode() in text
        ]
        assert not [identifier for identifier in identifiers if identifier in path.name]
    assert '"original_sha256": "' not in (output_directory / "manifest.json").read_text()
    lines = (output_directory / "SHA256SUMS").read_text().splitlines()
    assert len(lines) >= 8 and all(
        hash_file(output_directory / line[66:]) == line[:64] for line in lines
    )
    card = (output_directory / "DATA_CARD.md").read_text()
    assert "| 1 | proposed by a model | 1 of 1 readers |" in card and r"\<eschar\>" in card
    assert (
        find_photo(
            home, tissue_project, pseudonyms.hash_image(tissue_project, image.sha256) + ".jpg"
        ).id
        == image.id
    )


def test_publish_warns_of_identifiers_and_key_is_exportable(home, tissue_project, tmp_path):
    result = run_command("export", tmp_path / "out", "--publish", "--home", home.directory)
    assert "tattoos" in result.stderr
    run_command("review", "pseudonyms", tmp_path / "key.csv", "--home", home.directory)
    patient = json.loads((tmp_path / "out/manifest.json").read_text())["photos"]
    [alias] = {photo["patient"] for photo in patient} - {None}
    assert f"{alias},MRN-77123" in (tmp_path / "key.csv").read_text("utf-8-sig")


def test_export_in_other_format_leaves_no_stale_files(home, tissue_project, tmp_path):
    export_project(
        home,
        tissue_project,
        export_project(home, tissue_project, tmp_path / "out", "coco"),
        "deepskin",
        publish=True,
    )
    assert not [path for path in (tmp_path / "out").rglob("*") if "Doe" in path.name]
    assert not (tmp_path / "out/annotations").exists()


@pytest.fixture
def rounds_export(home, project, tmp_path):
    add_photos(home, project, [0], masks=True)
    add_photos(home, project, [1, 2, 3])
    publish_masks(home, project, make_square_masker(20))
    judge_proposal(home, project, list_queue(home, project)[0], "accept")
    return export_project(home, project, tmp_path / "out", "deepskin-rounds")


def test_validator_table_round_trips(home, project, rounds_export):
    table = rounds_export / "response_round1.csv"
    assert table.read_text().split() == [
        "Filename,response",
        "p1.png,yes",
        "p2.png,NaN",
        "p3.png,NaN",
    ]
    assert [path.name for path in (rounds_export / "deepskin_masks_round1").iterdir()] == ["p0.png"]
    table.write_text(
        "Round 1\n\nfilename;Response\nP1.PNG;yes\nC:\\x\\p2.png;YES\np3;No\nx.png;no\n"
    )
    added_count, report = import_responses(home, project, table, "Dr A")
    assert added_count == 2 and get_causes(report.problems) == {"x": NotFoundError}
    assert sorted(get_labels(home, project)) == ["p0.png", "p1.png", "p2.png"]
    assert not list_queue(home, project) and import_responses(home, project, table, "Dr A")[0] == 0
    table.write_text("Filename,response\np2.png,maybe")
    with pytest.raises(TableRowError) as error:
        import_responses(home, project, table)
    assert error.value.line_numbers == [2]


def test_deepskin_proposal_becomes_label_only_by_verdict(rounds_export, tmp_path):
    (rounds_export / "manifest.json").unlink()
    home = Home.create(tmp_path / "other")
    project = create_project(home, "theirs")
    report = import_folder(home, project, rounds_export)
    assert (report.photos, report.labels, report.problems) == (4, 2, [])
    origins = {
        image.stem: image.label.mask.origin
        for image in get_images(home, project).values()
        if image.label
    }
    assert origins == {"p0": Origin.IMPORTED, "p1": Origin.MODEL}
    (rounds_export / "response_round1.csv").write_text("Filename,response\np2.png,yes\np3.png,no\n")
    run_command("review", "import", rounds_export / "response_round1.csv", "--home", home.directory)
    labels = get_labels(home, project)
    assert len(labels) == 3 and labels["deepskin_images/p2.png"].sum() == 400


def test_labelme_polygons_keep_holes_and_what_lies_in_them(
    home, burn_project, input_directory, tmp_path
):
    mask = np.zeros((96, 128), np.uint8)
    mask[0:70, 0:80], mask[10:60, 10:70], mask[20:50, 20:50], mask[30:40, 30:40] = 1, 0, 2, 1
    cv2.circle(mask, (100, 70), 20, 3, -1)
    save_image(input_directory / "a.png", generate_sample(0)[0])
    save_image(input_directory / "a_mask.png", mask)
    import_folder(home, burn_project, input_directory)
    output_directory = export_project(home, burn_project, tmp_path / "out", "labelme-polygons")
    shapes = json.loads((output_directory / "images/a.json").read_bytes())["shapes"]
    assert {shape["shape_type"] for shape in shapes} == {"polygon"}
    assert sum(len(shape["points"]) for shape in shapes) < 60
    second_project = create_project(home, "again", "burn-depth")
    import_folder(home, second_project, output_directory)
    [imported_mask] = get_labels(home, second_project).values()
    assert compute_class_dice(count_pixels(imported_mask, mask)).min() > 0.96
