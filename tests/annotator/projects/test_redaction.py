import base64
import io
import json
import re

import numpy as np
import pytest
from PIL import ExifTags, Image
from typer.testing import CliRunner

import annotator
from annotator.cli import app
from annotator.datasets.removal import erase_images
from annotator.formats.registry import get_writers
from annotator.imaging.image_io import decode_image
from annotator.jobs.queue import submit_job
from annotator.jobs.records import Job, list_jobs
from annotator.jobs.runner import run_job
from annotator.projects import accounts
from annotator.projects.redaction import Redactor
from annotator.review import gallery
from annotator.spectral import rendering
from annotator.utils.errors import InvalidValueError, NotFoundError
from annotator.web import create_app
from tests.annotator.web.clients import create_member_client
from tests.bundles import write_bundle
from tests.cubes import add_cubes, generate_raw_counts, mark_box, write_envi
from tests.fake_learner import register_fake_learner
from tests.support import add_photos, generate_sample, get_images, save_image, write_photos

BOX = (90, 10, 120, 30)
WINDOW = np.s_[10:30, 90:120]
INNER_WINDOW = np.s_[12:28, 92:118]  # without the pixels that JPEG blends with the surroundings


def add_region(home, project, photo="p1.png"):
    return annotator.add_redaction(home, project, photo, BOX, "face")


def read_photo(home, project, name):
    return decode_image(Redactor(home).read_file(get_images(home, project)[name])[0])[0]


def test_every_export_format_blacks_out_only_the_region(home, project, tmp_path):
    add_photos(home, project, [1], masks=True)
    add_region(home, project)
    expected_pixels = generate_sample(1)[0].copy()
    expected_pixels[WINDOW] = 0
    for name in get_writers():
        annotator.export_folder(home, project, tmp_path / name, annotator.ExportOptions(name))
        [entry] = json.loads((tmp_path / name / "manifest.json").read_text())["photos"]
        pixels, _ = decode_image((tmp_path / name / entry["file"]).read_bytes())
        assert np.array_equal(pixels, expected_pixels) and entry["redacted"] == [list(BOX)], name
    stored = home.files.read(get_images(home, project)["p1.png"].sha256)
    assert np.array_equal(decode_image(stored)[0], generate_sample(1)[0])


def test_round_history_report_and_predict_outlines_hide_region(home, project, tmp_path):
    add_photos(home, project, [0], masks=True)
    add_photos(home, project, [1])
    add_photos(home, project, [2], masks=True, test=True)
    with register_fake_learner() as learner:
        annotator.run_round(home, project, learner)
        for name in ("p0.png", "p1.png", "p2.png"):
            add_region(home, project, name)
        photos = write_photos(tmp_path / "photos", [1])
        annotator.predict_folder(home, project, photos, tmp_path / "m", outlines=tmp_path / "o")
        annotator.write_report(
            home, project, tmp_path / "r.html", annotator.ReportOptions(photos=1)
        )
    options = annotator.ExportOptions("deepskin-rounds")
    annotator.export_folder(home, project, tmp_path / "out", options)
    paths = [*tmp_path.glob("out/*images*/*"), *tmp_path.glob("o/*.jpg")]
    embedded = re.findall(r"image/jpeg;base64,([\w+/=]+)", (tmp_path / "r.html").read_text())
    assert len(paths) == 6 and embedded
    for content in [*(path.read_bytes() for path in paths), *map(base64.b64decode, embedded)]:
        assert np.median(decode_image(content)[0][INNER_WINDOW]) < 3


def test_box_refers_to_upright_photo_in_file_and_page_images(home, project, input_directory):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright = Image.fromarray(generate_sample(1)[0]).resize((2048, 1536))
    save_image(input_directory / "a.jpg", upright.rotate(90, expand=True), exif=exif)
    annotator.import_folder(home, project, input_directory)
    annotator.add_redaction(home, project, "a.jpg", [16 * value for value in BOX])
    client = create_member_client(create_app(home, "token"), home, "eve", project)
    contents = [
        client.get(f"/projects/1/photos/1/{view}").data for view in ("preview", "full", "thumbnail")
    ]
    for content in [*contents, Redactor(home).read_file(get_images(home, project)["a.jpg"])[0]]:
        pixels = np.asarray(Image.open(io.BytesIO(content)).resize((128, 96)))
        assert pixels[INNER_WINDOW].max() < 8 and pixels[40:].mean() > 50


@pytest.mark.parametrize("symmetry", range(8))
def test_resized_and_rotated_copy_in_other_project_is_redacted(
    home, project, input_directory, symmetry
):
    def transform(pixels):
        pixels = np.rot90(pixels[:, ::-1] if symmetry >= 4 else pixels, symmetry)
        return pixels.repeat(2, 0).repeat(2, 1)

    add_photos(home, project, [1])
    add_region(home, project)
    other = annotator.create_project(home, "other")
    save_image(input_directory / "copy.png", transform(generate_sample(1)[0]))
    annotator.import_folder(home, other, write_photos(input_directory, [2]))
    is_expected = np.zeros((96, 128), bool)
    is_expected[WINDOW] = True
    is_black = ~read_photo(home, other, "copy.png").any(2)
    assert is_black[transform(is_expected)].all() and is_black.mean() < 1.4 * is_expected.mean()
    assert np.array_equal(read_photo(home, other, "p2.png"), generate_sample(2)[0])


@pytest.mark.both_databases
def test_removal_restores_region_and_keeps_history(home, project):
    add_photos(home, project, [1])
    other = annotator.create_project(home, "other")
    add_photos(home, other, [1])
    redaction = add_region(home, project)
    assert add_region(home, project).id == redaction.id
    assert annotator.list_redactions(home, other) == [redaction]
    assert not read_photo(home, other, "p1.png")[WINDOW].any()
    with pytest.raises(NotFoundError):
        annotator.remove_redaction(home, other, redaction.id)
    for _ in range(2):
        annotator.remove_redaction(home, project, redaction.id, by="Ann")
    assert annotator.list_redactions(home, project) == []
    [removed] = annotator.list_redactions(home, project, include_removed=True)
    assert (removed.box, removed.reason, removed.removed_by) == (BOX, "face", "Ann")
    assert np.array_equal(read_photo(home, other, "p1.png"), generate_sample(1)[0])


def test_copy_stays_redacted_after_source_is_erased(home, project):
    other = annotator.create_project(home, "other")
    for target in (project, other):
        add_photos(home, target, [1], patient="Ann Ito")
    accounts.add_user(home, "eve", [project], True)
    add_region(home, project)
    erase_images(home, project, "Ann Ito", by="eve")
    assert not get_images(home, project) and not read_photo(home, other, "p1.png")[WINDOW].any()


def test_redaction_lists_earlier_copies_until_overwritten(home, project, tmp_path):
    add_photos(home, project, [1], masks=True)
    annotator.export_folder(home, project, tmp_path / "export")
    annotator.back_up(home, tmp_path / "backup")
    export_copy, backup_copy = add_region(home, project).copies
    assert str(tmp_path / "export") in export_copy and str(tmp_path / "backup") in backup_copy
    annotator.export_folder(home, project, tmp_path / "export")
    assert annotator.list_redactions(home, project)[0].copies == [backup_copy]


def test_redaction_discards_waiting_export_download(home, project):
    add_photos(home, project, [1], masks=True)
    for kind in ("export", "audit"):
        job = submit_job(home, project, Job(kind=kind, project_key=project.key))
        run_job(home, project, job)
    add_region(home, project)
    assert [job.kind for job in list_jobs(home, project)] == ["audit"]


def test_invalid_box_is_refused_and_overhanging_box_is_clipped(home, project):
    add_photos(home, project, [1])
    for box in [(1, 2, 3), (9, 0, 5, 5), (130, 0, 140, 5), (0, 0, float("nan"), 5)]:
        with pytest.raises(InvalidValueError):
            annotator.add_redaction(home, project, "p1.png", box)
    assert annotator.add_redaction(home, project, "p1", (-5, 1.5, 500, 9)).box == (0, 1, 128, 9)


def test_cube_region_has_no_exported_or_rendered_values(home, spectral_project, tmp_path):
    project = spectral_project
    add_cubes(
        home, project, write_envi(tmp_path / "a.hdr", generate_raw_counts(shape=(16, 32, 21)))
    )
    mark_box(home, project, (0, 0, 32, 16), project.classes[0])
    annotator.add_redaction(home, project, "a.hdr", (0, 0, 16, 16))
    project = annotator.find_project(home, project.name)
    annotator.export_folder(home, project, tmp_path / "out")
    assert np.load(tmp_path / "out/spectra/a.npz")["x"].min() == 16
    label = np.asarray(Image.open(tmp_path / "out/labels/a.png"))
    assert not label[:, :16].any() and label[:, 16:].all()
    image = get_images(home, project)["a.hdr"]
    assert rendering.get_spectrum(home, image, 3, 3) == (None, "redacted")
    for content in (
        rendering.render_band_view(home, image, 2),
        gallery.render_thumbnail(home, image, None),
    ):
        pixels, _ = decode_image(content)
        assert pixels[:, :16].max() < 3 and pixels[:, 16:].mean() > 50


def test_redact_commands_add_list_and_remove(home, project):
    def invoke(*arguments):
        result = CliRunner().invoke(app, ["redact", *arguments, "--home", str(home.directory)])
        assert result.exit_code == 0, result.exception
        return result.stdout

    add_photos(home, project, [1])
    redaction = json.loads(invoke("add", "p1.png", "--box", "90, 10, 120, 30", "--json"))
    assert redaction["box"] == list(BOX) and "90,10,120,30" in invoke("list")
    invoke("remove", str(redaction["id"]))
    assert json.loads(invoke("list", "--json")) == [] and "p1.png" in invoke("list", "--history")


def test_prediction_pictures_have_no_outline_in_region(home, project, input_directory, tmp_path):
    photos = write_photos(input_directory, [1], masks=True)
    annotator.import_folder(home, project, photos, annotator.ImportOptions(test=True))
    annotator.add_redaction(home, project, "p1.png", (0, 0, 128, 96))
    bundle = write_bundle(tmp_path / "bundle")  # its mask follows the photo's colours
    annotator.import_model(home, project, bundle, "fibrin=wound,callus=wound")

    annotator.predict_folder(home, project, photos, tmp_path / "masks", outlines=tmp_path / "out/a")
    for name, path in [("b", None), ("c", photos)]:
        options = annotator.EvaluateOptions(path, out=tmp_path / "out" / name)
        annotator.evaluate_model(home, project, options)

    pictures = [np.asarray(Image.open(path)) for path in (tmp_path / "out").rglob("*.jpg")]
    assert [pixels[40:].max() < 50 for pixels in pictures] == [True] * 3  # below the titles
