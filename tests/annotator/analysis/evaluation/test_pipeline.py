import csv
import importlib
import json

import numpy as np
import pytest
from PIL import Image as Picture
from pytest import approx

from annotator.analysis.evaluation.options import EvaluateOptions
from annotator.analysis.evaluation.pipeline import evaluate_model
from annotator.analysis.evaluation.results import Overlap
from annotator.analysis.measurement.scales import Ruler, set_ruler
from annotator.datasets.importing import ImportOptions, import_folder
from annotator.datasets.removal import erase_images
from annotator.projects.maintenance import check_home
from annotator.projects.output_directory import OutputConflictError
from annotator.projects.repository import create_project, find_project
from annotator.rounds.inference import predict_folder
from annotator.rounds.pipeline import run_round
from annotator.storage.blob_store import hash_file
from annotator.utils.errors import ConflictError, InvalidValueError, NotFoundError
from tests.annotator.cli.in_process import invoke_command
from tests.bundles import to_colours, write_bundle
from tests.shifting_learner import ShiftingLearner, predict_shifted
from tests.support import (
    SAMPLE_SIZE,
    SMALL_SETTINGS,
    add_photos,
    generate_sample,
    get_images,
    get_owner_id,
    save_image,
    write_photos,
)


def run_evaluation(home, project, **options):
    return evaluate_model(home, project, EvaluateOptions(**options))


def read_home_state(home):
    """Return the database's rows, and the paths of all files but the database's and the locks."""
    with home.engine.connect() as connection:
        rows = list(connection.connection.driver_connection.iterdump())
    paths = {path for path in home.directory.rglob("*") if path.is_file()}
    return rows, {p for p in paths if "sqlite3" not in p.name and p.parent.name != "locks"}


def test_test_set_scores_equal_those_of_round(home, project, study):
    result = invoke_command("evaluate", "--home", home.directory, "--json")
    assert (result.json["dice"], result.json["mean_dice"]) == approx(
        (study.test.dice, study.test.mean_dice)
    )
    assert result.json["dice_interval"] == approx(study.test.dice_interval)
    assert {row["image"] for row in result.json["rows"]} == {f"p{i}.png" for i in range(4, 8)}
    assert result.json["overlap"] == {"photo": 0, "patient": 0, "unknown": 0, "none": 4}
    assert (result.json["split"], result.json["warnings"]) == ("split by patient", [])


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning:monai")
def test_directory_scores_match_monai(
    home, burn_project, shifting_learner, input_directory, monkeypatch
):
    torch = importlib.import_module("torch")
    # MONAI 1.6 imports all its networks, one of which uses a decorator that PyTorch has dropped.
    monkeypatch.setattr(torch.jit, "interface", lambda kind: kind, raising=False)
    monai = importlib.import_module("monai.metrics")
    add_photos(home, burn_project, [0], masks=True)
    run_round(home, burn_project, shifting_learner, {"shift": 3})
    seeds = range(1, 7)
    write_photos(input_directory, seeds, masks=True, classes=3)

    actual = run_evaluation(home, burn_project, path=input_directory)

    predicted, true = (
        torch.eye(4)[np.int64([predict_shifted(seed, 3, shift) for seed in seeds])].movedim(-1, 1)
        for shift in (3, 0)
    )
    per_photo = {
        "dice": monai.compute_dice(predicted, true, include_background=False),
        "iou": monai.compute_iou(predicted, true, include_background=False),
        "asd": monai.compute_average_surface_distance(predicted, true, symmetric=True),
        "hd95": monai.compute_hausdorff_distance(predicted, true, percentile=95),
    }
    rows = sorted(actual.rows, key=lambda row: row.image)
    for name, expected in per_photo.items():
        values = np.array([[getattr(item, name) for item in row.classes] for row in rows], float)
        np.testing.assert_allclose(values, expected, rtol=1e-4, err_msg=name)
    pooled = monai.get_confusion_matrix(predicted, true, include_background=False).sum(0)
    for name, monai_name in [("dice", "f1 score"), ("precision",) * 2, ("sensitivity",) * 2]:
        expected = monai.compute_confusion_matrix_metric(monai_name, pooled).tolist()
        assert [getattr(item, name) for item in actual.classes] == approx(expected)
    assert actual.mean_dice == approx(per_photo["dice"].nanmean(1).mean().item())


def test_directory_leaves_no_trace_in_home(home, project, input_directory, tmp_path):
    add_photos(home, project, [0], masks=True)
    run_round(home, project, settings=SMALL_SETTINGS | {"steps": 1, "close_ups": 0})
    write_photos(input_directory, [1, 2], masks=True)
    state = read_home_state(home)
    evaluation = run_evaluation(home, project, path=input_directory, out=tmp_path / "out")
    assert evaluation.photos == 2
    assert read_home_state(home) == state


def test_directory_marks_trained_photos_and_patients(home, project, study, input_directory):
    write_photos(input_directory, [0, 12, 13, 14], masks=True)
    pixels, mask = generate_sample(1)
    save_image(input_directory / "copy.jpg", pixels, quality=90)
    save_image(input_directory / "copy_mask.png", mask)
    (table := input_directory.parent / "patients.csv").write_text(
        "file,patient,site\np0.png,x,heel\ncopy.jpg,y,heel\np12.png,P02,toe\np13.png,z,toe"
    )
    reading = ImportOptions(patients=table)

    result = run_evaluation(
        home, project, path=input_directory, import_options=reading, by=["Site"]
    )

    assert {row.image: row.overlap for row in result.rows} == {
        "p0.png": Overlap.PHOTO,
        "copy.jpg": Overlap.PHOTO,
        "p12.png": Overlap.PATIENT,
        "p13.png": Overlap.NONE,
        "p14.png": Overlap.UNKNOWN,
    }
    assert (result.photos, result.unseen.photos, len(result.warnings)) == (5, 2, 2)
    sites = {item.value: item.photos for item in result.subgroups if item.column == "site"}
    assert sites == {"heel": 2, "toe": 2, "not recorded": 1}


def test_directory_refuses_predicted_masks_and_reports_bad_files(
    home, project, study, input_directory, tmp_path
):
    write_photos(input_directory, [12, 13])
    predict_folder(home, project, input_directory, masks := tmp_path / "masks")
    with pytest.raises(NotFoundError):
        run_evaluation(home, project, path=input_directory, masks=masks)
    write_photos(input_directory, [12], masks=True)
    (input_directory / "broken.jpg").write_bytes(b"not a photo")
    result = invoke_command("evaluate", input_directory, "--home", home.directory, "--json")
    assert (result.exit_status, result.json["photos"]) == (1, 1)
    assert [problem["file"] for problem in result.json["problems"]] == ["broken.jpg"]


def test_two_rounds_are_compared_on_cohort(home, project, study, shifting_learner):
    run_round(home, project, shifting_learner, {"shift": 9})
    arguments = "evaluate", "--home", home.directory, "--cohort", "leeds", "--against", "1"
    first = run_evaluation(home, project, cohort="Leeds", round=1)
    result = invoke_command(*arguments, "--json").json
    assert (result["round"], result["photos"]) == (2, 3)
    assert result["against"]["scores"]["dice"] == approx(first.dice)
    assert result["against"]["difference"]["dice"] == approx(result["dice"] - first.dice)
    assert {row["image"]: row["against_dice"] for row in result["rows"]} == {
        row.image: row.dice for row in first.rows
    }
    assert result["against"]["difference"]["mean_dice"] < 0
    assert "paired difference" in invoke_command(*arguments).stdout


def test_folds_hold_out_whole_patients_and_never_train_on_held_out_sets(
    home, project, study, shifting_learner
):
    add_photos(home, project, [12, 13], masks=True, patient="two visits")
    add_photos(home, project, [14], patient="two visits")
    ShiftingLearner.trainings.clear()
    result = run_evaluation(home, project, folds=3)
    assert sorted(row.image for row in result.rows) == sorted(
        f"p{seed}.png" for seed in (0, 1, 2, 12, 13)
    )
    assert len(result.fold_dice) == len(ShiftingLearner.trainings) == 3
    for trained, predicted in ShiftingLearner.trainings:
        assert {*trained, *predicted} <= {0, 1, 2, 12, 13, 14}
        assert set(trained).isdisjoint(predicted)
        assert {12, 13, 14}.isdisjoint(trained if 12 in predicted else predicted)
    with pytest.raises(ConflictError):
        run_evaluation(home, project, folds=5)


def test_output_has_rows_and_pictures_worst_first(home, project, study, tmp_path):
    ruler = Ruler(x1=0, y1=0, x2=100, y2=0, cm=10)
    set_ruler(home, get_images(home, project)["p4.png"], get_owner_id(home), ruler)
    result = run_evaluation(home, project, out=(output_directory := tmp_path / "out"))
    with (output_directory / "photos.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    pictures = sorted((output_directory / "pictures").iterdir())
    assert [float(row["dice"]) for row in rows] == sorted(row.dice for row in result.rows)
    assert [path.name for path in pictures] == [
        f"{rank:03}-{row['image'][:-4]}.jpg" for rank, row in enumerate(rows, 1)
    ]
    [scaled] = [row for row in result.rows if row.true_area_cm2]
    assert scaled.true_area_cm2 == approx(generate_sample(4)[1].sum() / 100)
    assert [(item.unit, item.photos) for item in result.area_agreement] == [
        ("cm²", 1),
        ("px", 4),
        ("%", 4),
    ]
    assert json.loads((output_directory / "evaluation.json").read_bytes())["dice"] == result.dice

    run_evaluation(home, project, cohort="Leeds", out=output_directory, pictures=1)
    assert len(list((output_directory / "pictures").iterdir())) == 1
    (output_directory / "photos.csv").write_text("edited")
    with pytest.raises(OutputConflictError):
        run_evaluation(home, project, out=output_directory)


@pytest.mark.parametrize("is_directory", [False, True])
def test_pictures_are_redacted(home, project, study, input_directory, tmp_path, is_directory):
    box = ",".join(map(str, (0, 0, *SAMPLE_SIZE)))
    arguments = "redact", "add", "p4.png", "--box", box, "--home", home.directory
    assert not invoke_command(*arguments).exit_status
    path = write_photos(input_directory, [4, 5], masks=True) if is_directory else None
    result = run_evaluation(home, project, path=path, out=tmp_path / "out")
    levels = {
        row.image: np.median(Picture.open(tmp_path / "out" / row.picture)) for row in result.rows
    }
    assert levels["p4.png"] < 5 < levels["p5.png"]


def test_erasure_removes_stored_predictions(home, project, study):
    run_evaluation(home, project, cohort="Leeds")
    paths = {path for path in home.files.root.rglob("*") if path.is_file()}
    erase_images(home, project, "p8")
    remaining = {path for path in home.files.root.rglob("*") if path.is_file()}
    assert len(paths - remaining) == 3  # the photo, its label and its prediction
    assert not check_home(home).damage
    assert run_evaluation(home, project, cohort="Leeds").photos == 2


def test_label_from_before_split_scores_union(home, project, study, shifting_learner):
    arguments = "class", "split", "wound", "slough", "granulation", "--home", home.directory
    assert not invoke_command(*arguments).exit_status
    project = find_project(home)
    add_photos(home, project, [12], masks=True)
    run_round(home, project, shifting_learner)
    result = run_evaluation(home, project, out=home.directory.parent / "out")
    assert ([item.name for item in result.classes], result.photos) == (["slough + granulation"], 4)


@pytest.mark.parametrize(
    "options",
    [
        {"path": "photos", "cohort": "Leeds"},
        {"round": 1, "model": "bundle"},
        {"folds": 1},
        {"folds": 3, "against": 1},
        {"masks": "masks"},
        {"learner": "quick"},
        {"pictures": 3},
    ],
)
def test_options_refuse_contradictions(options):
    with pytest.raises(InvalidValueError):
        EvaluateOptions(**options)


def test_unknown_name_is_not_found(home, project, study):
    for resource, options in [
        ("cohort", {"cohort": "York"}),
        ("round", {"round": 7}),
        ("column", {"by": ["age"]}),
    ]:
        with pytest.raises(NotFoundError) as raised:
            run_evaluation(home, project, **options)
        assert raised.value.resource == resource


def test_bundle_is_scored_without_home_and_by_class_name(
    home, input_directory, tmp_path, monkeypatch
):
    masks = [generate_sample(seed, SAMPLE_SIZE, 2)[1] for seed in range(2)]
    for index, mask in enumerate(masks):
        save_image(input_directory / f"p{index}.png", to_colours(mask))
        save_image(input_directory / f"p{index}_mask.png", mask)
    trained_hash = hash_file(input_directory / "p0.png")
    bundle = write_bundle(tmp_path / "bundle", training_hashes=[trained_hash])
    monkeypatch.setenv("ANNOTATOR_HOME", str(tmp_path / "absent"))

    result = invoke_command("evaluate", input_directory, "--model", bundle, "--json").json

    assert (result["dice"], result["split"]) == (1, "split by photo")
    assert [row["overlap"] for row in result["rows"]] == ["photo", "unknown"]
    assert not (tmp_path / "absent").exists()

    reversed_project = create_project(home, "reversed", classes=["Callus", "Fibrin"])
    import_folder(home, reversed_project, input_directory, ImportOptions(test=True))
    assert run_evaluation(home, reversed_project, model=bundle).dice == 0
    other_project = create_project(home, "other", classes=["a", "b"])
    import_folder(home, other_project, input_directory, ImportOptions(test=True))
    with pytest.raises(ConflictError):
        run_evaluation(home, other_project, model=bundle)
