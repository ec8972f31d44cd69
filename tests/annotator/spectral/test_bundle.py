"""The bundle of the cube model that the first release trained."""

from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

from annotator.bundles.exporter import export_model
from annotator.bundles.importer import import_model
from annotator.projects.repository import create_project
from annotator.rounds.inference import open_bundle, predict_folder, predict_with_bundle
from annotator.rounds.inference.model import find_round_in_use
from annotator.rounds.pipeline import propose_masks, run_round
from annotator.spectral.cube import get_bands
from annotator.utils.errors import ConflictError
from tests.cubes import (
    add_cubes,
    generate_raw_counts,
    open_released_cubes,
    read_cube_values,
    write_envi,
)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cubes")
    home, project = open_released_cubes(directory)
    export_model(home, project, directory / "bundle")
    wavelengths = get_bands(project).wavelengths
    values = np.nan_to_num(read_cube_values(home, project))
    cube = write_envi(directory / "in/a.hdr", values, wavelengths)
    yield SimpleNamespace(
        home=home, project=project, bundle=directory / "bundle", cube=cube, wavelengths=wavelengths
    )
    home.engine.dispose()


@pytest.fixture
def project(home, exported):
    return create_project(home, "pigs", "pig-skin", exported.project.classes)


def test_bundle_predicts_same_map_without_home(exported, tmp_path):
    predict_folder(exported.home, exported.project, exported.cube, tmp_path / "round")
    predict_with_bundle(open_bundle(exported.bundle), exported.cube, tmp_path / "bundle")

    expected, actual = (np.array(Image.open(tmp_path / n / "a.png")) for n in ("round", "bundle"))
    assert len(np.unique(expected)) > 2
    assert np.mean(actual == expected) > 0.99


def test_bundle_has_no_training_spectrum(exported):
    stored = exported.home.files.read(
        find_round_in_use(exported.home, exported.project).model_sha256
    )
    weights = (exported.bundle / "weights.safetensors").read_bytes()
    assert not any(row.tobytes() in weights for row in safetensors.numpy.load(stored)["types"])


def test_card_has_accuracy_of_each_class(tmp_path):
    home, project = open_released_cubes(tmp_path)
    run_round(home, project, settings={"steps": 5, "folds": 2, "context": 0, "pixels": 50})
    export_model(home, project, tmp_path / "bundle")

    manifest = open_bundle(tmp_path / "bundle").manifest
    card = (tmp_path / "bundle/MODEL_CARD.md").read_text("utf-8")
    assert manifest.fold_accuracies[0].value == pytest.approx(manifest.folds.oa)
    assert f"| all | {manifest.folds.oa:.3f}" in card
    assert all(card.count(f"| {name} |") == 2 for name in manifest.classes)


def test_import_sets_bands_and_proposes(exported, home, project):
    import_model(home, project, exported.bundle)
    assert get_bands(project).wavelengths == exported.wavelengths

    add_cubes(home, project, exported.cube)
    assert propose_masks(home, project).proposed


def test_import_refuses_other_bands(exported, home, project, tmp_path):
    cube = write_envi(tmp_path / "a.hdr", generate_raw_counts(shape=(6, 8, 5)), range(500, 505))
    add_cubes(home, project, cube)
    with pytest.raises(ConflictError) as raised:
        import_model(home, project, exported.bundle)
    assert raised.value.resource == "bands"


def test_propose_refuses_raw_cube(exported, home, project, tmp_path):
    import_model(home, project, exported.bundle)
    counts = generate_raw_counts(shape=(6, 8, len(exported.wavelengths)))
    add_cubes(home, project, write_envi(tmp_path / "a.hdr", counts, exported.wavelengths))
    with pytest.raises(ConflictError) as raised:
        propose_masks(home, project)
    assert raised.value.resource == "calibration"
