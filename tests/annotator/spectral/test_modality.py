"""Rounds, review, export, prediction and erasure, on the pig-skin demo."""

import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from spectral.io import envi

from annotator.analysis.report.render import ReportOptions, render_report
from annotator.cli.demo_data import create_pig_skin_demo
from annotator.datasets.exporting import export_folder
from annotator.datasets.removal import erase_images
from annotator.imaging.masks import load_mask
from annotator.projects.repository import create_project, find_project
from annotator.review.editing import operations
from annotator.rounds.inference import predict_folder
from annotator.rounds.pipeline import run_round
from annotator.rounds.records import list_rounds
from annotator.spectral.diagnostics import CubeFault
from annotator.spectral.fold_inputs import build_labelled_cubes
from annotator.spectral.mark_removal import list_marks, remove_mark
from annotator.spectral.protocol.constraints import ProtocolConflictError
from annotator.spectral.protocol.editing import save_records
from annotator.spectral.protocol.validation import check_protocol
from annotator.spectral.region_annotation import NewMark, add_mark
from annotator.spectral.region_notes import get_region_note
from annotator.spectral.synthetic import (
    simulate_sample,
    write_samples,
)
from annotator.storage.home import Home
from tests.cubes import add_cubes, get_user
from tests.support import (
    get_images,
    get_labels,
    get_owner_id,
    judge_proposal,
    list_queue,
    run_command,
)

UNLABELLED_CUBE = "simulated-4/simulated-4.hdr"


@pytest.fixture(scope="module")
def demo_directory(tmp_path_factory):
    home = Home.create(tmp_path_factory.mktemp("pigs") / "home")
    create_pig_skin_demo(home)
    home.engine.dispose()
    return home.directory


@pytest.fixture
def home(demo_directory, tmp_path):
    return Home(shutil.copytree(demo_directory, tmp_path / "home"))


@pytest.fixture
def spectral_project(home):
    return find_project(home)


def list_regions(home, spectral_project, name=UNLABELLED_CUBE):
    return [
        proposal for proposal in list_queue(home, spectral_project) if proposal.image.name == name
    ]


def test_accepted_regions_become_training_label(home, spectral_project):
    [first] = list_rounds(home, spectral_project)
    regions = list_regions(home, spectral_project)
    ground_truth = simulate_sample(4)[1]
    verdict_keys = [judge_proposal(home, spectral_project, region, "accept") for region in regions]
    label = get_labels(home, spectral_project)[UNLABELLED_CUBE]
    assert (label > 0).mean() > 0.95
    assert (label == ground_truth)[label > 0].mean() > 0.97
    judge_proposal(home, spectral_project, regions[0], "undo", verdict_keys[0])
    is_undone = load_mask(home, regions[0].mask.sha256) > 0
    assert np.array_equal(get_labels(home, spectral_project)[UNLABELLED_CUBE], label * ~is_undone)
    judge_proposal(home, spectral_project, regions[0], "reject")

    second = run_round(home, spectral_project, settings=first.settings)
    assert (first.labels, second.labels, second.folds) == (3, 4, first.folds)
    assert list_regions(home, spectral_project) == []


def test_demo_and_default_settings_score_well_on_held_out_samples(home, spectral_project):
    [demo_round] = list_rounds(home, spectral_project)
    for summary in (demo_round, run_round(home, spectral_project)):
        assert summary.folds.unit == "sample"
        assert summary.folds.oa > 0.9
        assert summary.folds.burns.oa > 0.7


def test_region_takes_protocol_class_over_predicted_class(home, spectral_project):
    piece = next(
        p
        for p in check_protocol(home, spectral_project)[0]
        if p.record.title.endswith("4/6 (300 °C)")
    )
    save_records(home, spectral_project, [piece.record.model_copy(update={"temperature_c": 100})])
    run_round(home, spectral_project, settings={"folds": 0})
    [region] = [p for p in list_regions(home, spectral_project) if p.piece_id == piece.id]
    assert get_region_note(home, spectral_project, region).model_disagrees
    assert "300 °C" in region.note
    judge_proposal(home, spectral_project, region, "accept")
    assert get_labels(home, spectral_project)[UNLABELLED_CUBE].max() == 4
    save_records(home, spectral_project, [piece.record])
    assert get_labels(home, spectral_project)[UNLABELLED_CUBE].max() == 8


def test_mark_overrides_regions_until_removed(home, spectral_project):
    image = get_images(home, spectral_project)[UNLABELLED_CUBE]
    add_mark(
        home,
        spectral_project,
        image,
        get_owner_id(home),
        NewMark(gesture=operations.Box(corners=((9, 4), (0, 0)), class_id=5)),
    )
    for region in list_regions(home, spectral_project):
        judge_proposal(home, spectral_project, region, "accept")
    assert (get_labels(home, spectral_project)[UNLABELLED_CUBE][:4, :9] == 5).all()
    x, y, side, _ = simulate_sample(4)[2][0]
    conflicting_box = operations.Box(corners=((x, y), (x + side, y + side)), class_id=8)
    with pytest.raises(ProtocolConflictError, match="50 °C"):
        add_mark(
            home, spectral_project, image, get_owner_id(home), NewMark(gesture=conflicting_box)
        )
    [mark] = list_marks(home, image)
    remove_mark(home, image, get_user(home), mark.id)
    assert (get_labels(home, spectral_project)[UNLABELLED_CUBE][:3, :9] == 1).all()


def test_export_contains_spectra_protocol_and_maps(home, spectral_project, tmp_path):
    for _ in range(2):
        export_folder(home, spectral_project, output_directory := tmp_path / "out")
    label = get_labels(home, spectral_project)["simulated-1/simulated-1.hdr"]
    assert np.array_equal(
        np.asarray(Image.open(output_directory / "labels/simulated-1.png")), label
    )
    envi_map = envi.open(output_directory / "labels/simulated-1.hdr")
    assert np.array_equal(envi_map.read_band(0), label)
    assert envi_map.metadata["class names"][1:] == spectral_project.classes
    arrays = np.load(output_directory / "spectra/simulated-1.npz")
    assert np.array_equal(arrays["label"], label[arrays["y"], arrays["x"]])
    is_burn = arrays["label"] > 2
    assert np.array_equal(arrays["temperature_c"][is_burn], 50.0 * (arrays["label"][is_burn] - 2))
    assert set(arrays["piece"][arrays["label"] == 2]) <= set("123456")
    assert np.isnan(arrays["depth_um"]).all()
    with (output_directory / "spectra/simulated-1.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert np.allclose([float(row["400 nm"]) for row in rows], arrays["spectra"][:, 0], rtol=1e-5)
    assert b"samples held out" in render_report(home, spectral_project, ReportOptions())


def test_imported_export_is_scored_on_human_marks_only(home, spectral_project, tmp_path):
    write_samples(tmp_path / "cubes", 4)
    for region in list_queue(home, spectral_project):
        judge_proposal(home, spectral_project, region, "accept")
    export_folder(home, spectral_project, output_directory := tmp_path / "out")
    new_project = create_project(home, "fresh", "pig-skin")
    labels_report = add_cubes(
        home, new_project, tmp_path / "cubes", masks=output_directory / "labels"
    )
    assert (labels_report.labels, labels_report.problems) == (4, [])
    assert np.array_equal(
        get_labels(home, new_project)[UNLABELLED_CUBE],
        get_labels(home, spectral_project)[UNLABELLED_CUBE],
    )
    assert build_labelled_cubes(home, list(get_images(home, new_project).values())) == []
    marks_report = add_cubes(
        home, new_project, tmp_path / "cubes", masks=output_directory / "marks"
    )
    assert (marks_report.labels, marks_report.problems) == (3, [])
    assert len(build_labelled_cubes(home, list(get_images(home, new_project).values()))) == 3


def test_predict_leaves_outlier_pixels_unclassified(home, spectral_project, tmp_path):
    ground_truth = write_samples(tmp_path / "new", 5)["simulated-5"]
    raw = np.memmap(tmp_path / "new/simulated-5/simulated-5.raw", "<u2", shape=(96, 260, 144))
    raw[40:56, :130, 40:56], raw[40:56, 130:, 40:56] = 95, 2500  # a red marker pen
    raw.flush()
    predict_folder(home, spectral_project, tmp_path / "new/simulated-5", tmp_path / "maps")
    prediction = np.asarray(Image.open(tmp_path / "maps/simulated-5.png"))
    assert not prediction[40:56, 40:56].any()
    assert np.mean(prediction == ground_truth) > 0.9
    for reference in (tmp_path / "new/simulated-5").glob("*Reference*"):
        reference.unlink()
    report = predict_folder(
        home, spectral_project, tmp_path / "new/simulated-5/simulated-5.hdr", tmp_path / "maps"
    )
    assert report.problems[0].cause.fault == CubeFault.CALIBRATION_MISMATCH


def test_prediction_is_importable_and_protected_only_after_edit(home, spectral_project, tmp_path):
    write_samples(tmp_path / "new", 5)
    cube, output_directory = tmp_path / "new/simulated-5", tmp_path / "maps"
    for _ in range(2):
        assert not predict_folder(home, spectral_project, cube, output_directory).problems
    prediction = np.array(Image.open(output_directory / "simulated-5.png"))
    assert np.array_equal(
        envi.open(output_directory / "simulated-5_map.hdr").read_band(0), prediction
    )
    export_folder(home, spectral_project, tmp_path / "out")
    for cubes, masks in [
        (cube, output_directory / "simulated-5.png"),
        (cube, output_directory / "simulated-5_map.hdr"),
        (tmp_path / "new/simulated-4", tmp_path / "out/model_maps/simulated-4.png"),
    ]:
        report = add_cubes(home, spectral_project, cubes, masks=masks)
        assert (report.labels, report.problems[0].cause.fault) == (0, CubeFault.UNREVIEWED_MAP)

    prediction[0, 0] = 5
    prediction.tofile(output_directory / "simulated-5_map.img")
    assert (
        add_cubes(
            home, spectral_project, cube, masks=output_directory / "simulated-5_map.hdr"
        ).labels
        == 1
    )
    assert (
        "simulated-5_map.img"
        in predict_folder(home, spectral_project, cube, output_directory).problems[0].reason
    )
    assert (output_directory / "simulated-5_map.img").read_bytes() == prediction.tobytes()


def test_predict_accepts_bands_first_option(home, spectral_project, tmp_path):
    np.save(tmp_path / "a.npy", np.full((260, 7, 260), 0.4, np.float32))
    run_command(
        "predict", tmp_path / "a.npy", "--bands-first", "--out", tmp_path, "--home", home.directory
    )
    assert Image.open(tmp_path / "a.png").size == (260, 7)


def test_compare_uses_same_folds_for_every_learner(home, spectral_project, tmp_path):
    learners = [f"--learner={name}" for name in ("mbnet scans=forward steps=20", "lda", "knn")]
    arguments = [
        "compare",
        *learners,
        "--set=pixels=200",
        "--out",
        tmp_path / "out",
        "--home",
        home.directory,
    ]
    results = json.loads(
        run_command(*arguments, "--set=hold_out=pixel", "--set=folds=1", "--json").stdout
    )
    assert (
        len({tuple(map(sum, result["trials"][0]["scores"]["confusion"])) for result in results})
        == 1
    )
    assert all("flatters" in result["split"] for result in results)
    assert "true class" in (tmp_path / "out/confusion.csv").read_text(encoding="utf-8")


def test_erasure_removes_files_and_pieces(home, spectral_project, tmp_path):
    image = get_images(home, spectral_project)[UNLABELLED_CUBE]
    erase_images(home, spectral_project, image_id=image.id)
    assert not any(
        home.files.get_path(image.cube[part]["sha256"]).exists() for part in ("raw", "white")
    )
    assert b"simulated-4" not in (home.directory / "annotator.sqlite3").read_bytes()
    write_samples(tmp_path / "again", 4)
    [problem] = add_cubes(home, spectral_project, tmp_path / "again/simulated-4").problems
    assert problem.cause.fault == CubeFault.ERASED
