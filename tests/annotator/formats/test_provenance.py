"""What mask files say of themselves, and what an import reads from that."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from annotator.datasets.exporting import ExportOptions, export_folder
from annotator.datasets.importing import ImportOptions, import_folder
from annotator.datasets.importing.class_map import ClassMismatchError
from annotator.datasets.importing.mask_loading import MaskLoader, ModelMaskError
from annotator.formats.errors import MalformedFileError
from annotator.formats.provenance import PROVENANCE_KEY, ReviewStatus, read_from_png
from annotator.projects.repository import create_project, get_round_in_use
from annotator.rounds.inference import predict_folder
from annotator.storage.home import Home
from annotator.storage.models import Origin, Project
from tests.diagnostics import get_causes
from tests.released.release import unpack_home
from tests.support import add_photos, generate_sample, get_images, get_labels, save_image

LAYOUTS = ["deepskin", "labelme", "labelme-polygons", "coco", "label-studio"]
# In the released home: a person's label, an accepted one, a repair, and an unreviewed model mask.
STEMS = ["p0", "p20", "p23", "p27"]


class ReleasedHome:
    def __init__(self, directory):
        self.directory = unpack_home(1, "photos", directory)
        self.home = Home(directory / "home")
        with self.home.read() as session:
            self.project = session.query(Project).one()
            self.model_sha256 = get_round_in_use(session, self.project).model_sha256

    def export(self, layout, publish=False):
        output_directory = self.directory / f"new-{layout}"
        export_folder(self.home, self.project, output_directory, ExportOptions(layout, publish))
        return output_directory

    def get_label_hashes(self):
        images = get_images(self.home, self.project).values()
        return {image.stem: image.label and image.label.mask.sha256 for image in images}


@pytest.fixture
def released(tmp_path):
    released = ReleasedHome(tmp_path / "released")
    yield released
    released.home.engine.dispose()


@pytest.fixture
def stage_masks(monkeypatch):
    """Run an import, and return the masks that its loader staged, by the photo's stem."""
    load_masks, staged = MaskLoader.load_masks, {}

    def record_masks(self, pair, staged_image, *arguments):
        load_masks(self, pair, staged_image, *arguments)
        if staged_image.masks:
            [staged[pair.photo.stem]] = staged_image.masks

    def stage_masks(home, project, path, **options):
        staged.clear()
        assert not import_folder(home, project, path, ImportOptions(**options)).problems
        return dict(staged)

    monkeypatch.setattr(MaskLoader, "load_masks", record_masks)
    return stage_masks


def get_attribution(mask):
    return mask.origin, mask.accepted_by, mask.is_edited


def resave_png(path, keep_text, edit=False):
    with Image.open(path) as image:
        pixels = np.array(image.convert("RGB"))
        texts = PngImagePlugin.PngInfo()
        if keep_text:
            texts.add_itxt(PROVENANCE_KEY, image.info[PROVENANCE_KEY], zip=True)
    if edit:
        pixels[2:9, 2:9] = 255 - pixels[2, 2]
    save_image(path, pixels, pnginfo=texts)


def resave_labelme(path, edit=False):
    """As LabelMe does: it keeps unknown keys, and adds its own to each shape."""
    file = json.loads(path.read_bytes()) | {"version": "5.8.1"}
    for shape in file["shapes"]:
        shape |= {"group_id": None, "description": "", "flags": {}}
    if edit:
        corners = [[2, 2], [9, 2], [9, 9]]
        file["shapes"].append({"label": "wound", "shape_type": "polygon", "points": corners})
    path.write_text(json.dumps(file, indent=2))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_export_without_manifest_keeps_attribution(released, home, project, stage_masks, layout):
    directory = released.export(layout)
    (directory / "manifest.json").unlink()
    shutil.rmtree(directory / "withheld_images")
    staged = stage_masks(home, project, directory)
    assert [get_attribution(staged[stem]) for stem in STEMS] == [
        (Origin.IMPORTED, None, False),
        (Origin.MODEL, ["owner"], False),
        (Origin.CORRECTED, ["owner"], False),
        (Origin.MODEL, None, False),
    ]
    assert staged["p28"].accepted_by == ["owner", "Reader B"]
    assert staged["p20"].model_sha256 and not staged["p20"].exported_sha256
    assert "p24" in staged  # an empty label, without --keep-empty


@pytest.mark.parametrize("layout", ["deepskin-rounds", "nnunet"])
def test_published_png_names_no_reader_or_model(released, layout):
    directory = released.export(layout, publish=True)
    paths = [path for path in directory.glob("*/*") if "images" not in path.parent.name]
    records = [read_from_png(path.read_bytes()) for path in paths]
    assert {record.status for record in records} == set(ReviewStatus)
    assert not any(record.accepted_by or record.model_sha256 for record in records)
    assert "Unreviewed: 2 masks" in (directory / "DATA_CARD.md").read_text("utf-8")


def test_export_counts_unreviewed_labels(released, tmp_path):
    assert export_folder(released.home, released.project, tmp_path / "out").unreviewed == 2


def test_round_proposals_are_accepted_only_by_a_final_verdict(released):
    directory = released.export("deepskin-rounds") / "validation_masks_pred_round1"
    statuses = {path.stem: read_from_png(path.read_bytes()).status for path in directory.iterdir()}
    accepted = {stem for stem, status in statuses.items() if status == ReviewStatus.ACCEPTED}
    assert accepted == {"p20", "p28", "p30"} and len(statuses) > 10


def test_copied_prediction_is_refused_as_test_or_reader_mask(released, tmp_path, stage_masks):
    home, project, photos = released.home, released.project, released.directory / "new/P020"
    predict_folder(home, project, photos, tmp_path / "predicted")
    (masks := tmp_path / "drawn by hand").mkdir()
    for stem in ("p40", "p41"):
        shutil.copy(tmp_path / f"predicted/{stem}.png", masks / f"{stem}_mask.png")
    for options in ({"test": True}, {"reader": "Dr A"}):
        report = import_folder(home, project, photos, ImportOptions(masks=masks, **options))
        assert (report.labels, len(report.problems)) == (0, 2)
        assert set(get_causes(report.problems).values()) == {ModelMaskError}
    other_project = create_project(home, "other")
    staged = stage_masks(home, other_project, photos, masks=masks)["p40"]
    assert get_attribution(staged) == (Origin.MODEL, None, False)
    assert staged.model_sha256 == released.model_sha256


@pytest.mark.parametrize("writer", ["record", "list", "released list"])
def test_prediction_is_corrected_only_if_its_pixels_change(released, tmp_path, stage_masks, writer):
    home, project, photos = released.home, released.project, released.directory / "new"
    masks = released.directory / "predictions/1"
    if writer != "released list":
        predict_folder(home, project, photos, masks := tmp_path / "predicted")
    if writer == "record":
        (masks / ".annotator-predictions").unlink()
    resave_png(masks / "p40.png", keep_text=writer == "record")
    resave_png(masks / "p41.png", keep_text=writer == "record", edit=True)
    staged = stage_masks(home, project, photos, masks=masks)
    assert [get_attribution(staged[stem]) for stem in ("p40", "p41", "p42")] == [
        (Origin.MODEL, None, False),
        (Origin.CORRECTED, None, True),
        (Origin.MODEL, None, False),
    ]


@pytest.mark.parametrize("layout", ["deepskin", "labelme-polygons"])
@pytest.mark.parametrize("is_released", [True, False])
def test_resaved_export_is_edited_only_if_changed(
    released, home, project, stage_masks, layout, is_released
):
    directory = released.directory / "exports" / layout if is_released else released.export(layout)
    for stem in [*STEMS, "p28"]:
        if layout == "deepskin":
            resave_png(directory / f"deepskin_masks/{stem}.png", False, edit=stem == "p28")
        else:
            resave_labelme(directory / f"images/{stem}.json", edit=stem == "p28")
    staged = stage_masks(home, project, directory)
    assert [get_attribution(staged[stem]) for stem in [*STEMS, "p28"]] == [
        (Origin.IMPORTED, None, False),
        (Origin.MODEL, ["owner"], False),
        (Origin.CORRECTED, ["owner"], False),
        (Origin.MODEL, None, False),
        (Origin.CORRECTED, None, True),
    ]


@pytest.mark.parametrize("has_manifest", [True, False])
@pytest.mark.parametrize("is_released", [True, False])
def test_unedited_polygons_change_no_label(
    released, tmp_path, stage_masks, is_released, has_manifest
):
    home, project, layout = released.home, released.project, "labelme-polygons"
    directory = released.directory / "exports" / layout if is_released else released.export(layout)
    exported_hashes = released.get_label_hashes()
    for path in directory.glob("images/*.json"):
        resave_labelme(path)
    if not has_manifest:
        directory = shutil.copytree(directory / "images", tmp_path / "copy")
    repair = np.zeros((144, 192), np.uint8)
    repair[20:60, 30:90] = 255
    save_image(tmp_path / "repair/p0_mask.png", repair)
    shutil.copy(next(directory.rglob("p0.jpg")), tmp_path / "repair")
    import_folder(home, project, tmp_path / "repair")
    expected_hashes = released.get_label_hashes()
    assert expected_hashes["p0"] != exported_hashes["p0"]

    staged = stage_masks(home, project, directory)
    assert all(staged[stem].exported_sha256 == exported_hashes[stem] for stem in STEMS)
    assert released.get_label_hashes() == expected_hashes


def test_class_map_is_no_edit(home, burn_project, tmp_path, stage_masks):
    add_photos(home, burn_project, [0], masks=True)
    export_folder(home, burn_project, tmp_path / "out", ExportOptions("coco"))
    class_map = ",".join(f"{name}=wound" for name in burn_project.classes)
    staged = stage_masks(home, create_project(home, "one"), tmp_path / "out", class_map=class_map)
    assert (staged["p0"].is_edited, staged["p0"].exported_sha256) == (False, None)


def test_copied_mask_of_other_classes_is_refused(home, burn_project, input_directory, tmp_path):
    add_photos(home, burn_project, [0], masks=True)
    export_folder(home, burn_project, tmp_path / "out")
    shutil.copy(tmp_path / "out/deepskin_images/p0.png", input_directory)
    shutil.copy(tmp_path / "out/deepskin_masks/p0.png", input_directory / "p0_mask.png")
    reordered = create_project(home, "reordered", classes=burn_project.classes[::-1])
    problems = import_folder(home, reordered, input_directory).problems
    assert get_causes(problems) == {"p0_mask.png": ClassMismatchError}
    assert not get_labels(home, reordered)


def test_damaged_record_refuses_its_file(home, project, input_directory):
    save_image(input_directory / "a.png", generate_sample(0)[0])
    (texts := PngImagePlugin.PngInfo()).add_text(PROVENANCE_KEY, '{"status": "unrev')
    save_image(input_directory / "a_mask.png", generate_sample(0)[1], pnginfo=texts)
    problems = import_folder(home, project, input_directory).problems
    assert get_causes(problems) == {"a_mask.png": MalformedFileError}


def test_deepskin_table_accepts_only_its_yes_masks(home, project, input_directory, stage_masks):
    for seed in range(3):
        save_image(input_directory / f"deepskin_images/p{seed}.png", generate_sample(seed)[0])
        save_image(
            input_directory / f"validation_masks_pred_round0/p{seed}.png",
            255 * generate_sample(seed)[1],
        )
    for seed in range(2):
        save_image(input_directory / f"deepskin_masks/p{seed}.png", 255 * generate_sample(seed)[1])
    (input_directory / "response_round0.csv").write_text(
        "Filename,response\np1.png,yes\np2.png,no\n"
    )
    staged = stage_masks(home, project, input_directory)
    assert {stem: (mask.origin, mask.accepted_by) for stem, mask in staged.items()} == {
        "p0": (Origin.IMPORTED, None),
        "p1": (Origin.MODEL, []),
    }
    masks = input_directory / "validation_masks_pred_round0"
    staged = stage_masks(home, project, input_directory / "deepskin_images", masks=masks)
    assert [staged[f"p{seed}"].accepted_by for seed in range(3)] == [None, [], None]


def test_record_survives_label_studio(released, label_studio, home, project, stage_masks):
    directory = released.export("label-studio")
    config = (directory / "config.xml").read_text("utf-8")
    remote_id = label_studio.call_api(
        "POST", "projects/", {"title": "export", "label_config": config}
    )["id"]
    tasks = json.loads((directory / "tasks.json").read_bytes())
    label_studio.call_api("POST", f"projects/{remote_id}/import", tasks)
    [task] = [
        task for task in label_studio.list_tasks(remote_id) if "p27." in task["data"]["image"]
    ]
    label_studio.submit_annotation(task, None)
    exported = label_studio.call_api("GET", f"projects/{remote_id}/export", exportType="JSON")
    (path := directory / "project-1.json").write_text(json.dumps(exported))
    staged = stage_masks(home, project, directory / "images", masks=path)
    assert get_attribution(staged["p20"]) == (Origin.MODEL, ["owner"], False)
    assert get_attribution(staged["p27"]) == (Origin.MODEL, [], False)
    assert "p26" not in staged  # its prediction was never submitted
