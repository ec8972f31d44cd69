"""One export of a trained `quick`, whose encoder is cut to one block to keep the tracing short."""

import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from annotator.bundles.exporter import ErasedTrainingDataError, export_model
from annotator.bundles.importer import import_model
from annotator.datasets.exporting import export_folder
from annotator.datasets.importing import ImportOptions, import_folder
from annotator.datasets.removal import erase_images
from annotator.projects.output_directory import OutputConflictError
from annotator.projects.repository import create_project, find_project
from annotator.rounds.inference import load_bundle, load_model, open_bundle
from annotator.rounds.pipeline import run_round
from annotator.storage.home import Home
from learner.metrics.segmentation import compute_mean_dice, count_pixels
from learner.networks import frozen_vit
from learner.runtime.onnx_session import OnnxSession
from tests.annotator.cli.in_process import invoke_command
from tests.support import SMALL_SETTINGS, add_photos, generate_sample, get_images, save_image

SETTINGS = SMALL_SETTINGS | {"mirrors": 2}
PHOTOS = {
    "small": generate_sample(20)[0],
    "padded": np.pad(generate_sample(21)[0], [(9, 30), (0, 50), (0, 0)]),
    "portrait": generate_sample(21)[0].transpose(1, 0, 2).repeat(3, 0).repeat(2, 1),
    "above_preview_size": generate_sample(23, (170, 90))[0].repeat(10, 0).repeat(10, 1),
}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    directory = tmp_path_factory.mktemp("export")
    home = Home.create(directory / "home")
    project = create_project(home, "St Mary's")
    add_photos(home, project, range(4), masks=True, patient="Ann Ito")
    for seed in range(4, 8):
        pixels, mask = generate_sample(seed)
        save_image(directory / f"held/p{seed}.png", pixels)
        save_image(directory / f"held/p{seed}_mask.png", mask)
    rows = [f"p{seed}.png,Q{seed},{'arm' if seed < 7 else 'nose'}" for seed in range(4, 8)]
    (table := directory / "patients.csv").write_text("\n".join(["photo,patient,site", *rows]))
    import_folder(home, project, directory / "held", ImportOptions(test=True, patients=table))
    read_weights = frozen_vit.VitWeights.from_state_dict

    def read_first_block(*arguments):
        weights = read_weights(*arguments)
        del weights.blocks[1:]
        return weights

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(frozen_vit, "OUTPUT_BLOCKS", (0,))
        patch.setattr(frozen_vit.VitWeights, "from_state_dict", read_first_block)
        frozen_vit.get_frozen_vit.cache_clear()
        try:
            summary = run_round(home, project, settings=SETTINGS)
            model = load_model(home, project)
            masks = {name: model.predict(pixels) for name, pixels in PHOTOS.items()}
            bundle = directory / "bundle"
            result = invoke_command(
                "model", "export", bundle, "--by", "site", "--home", home.directory
            )
        finally:
            frozen_vit.get_frozen_vit.cache_clear()
    assert result.exit_status == 0, result.stderr
    home.engine.dispose()
    session = OnnxSession((bundle / "model.onnx").read_bytes())
    return SimpleNamespace(
        home=home.directory, bundle=bundle, masks=masks, summary=summary, session=session
    )


@pytest.fixture
def home(exported, tmp_path):
    home = Home(shutil.copytree(exported.home, tmp_path / "home"))
    yield home
    home.engine.dispose()


@pytest.mark.parametrize("name", PHOTOS)
def test_graph_agrees_with_learner(exported, name):
    mask, probabilities = exported.session.run(PHOTOS[name])

    expected = exported.masks[name]
    assert expected.any() and (mask.shape, mask.dtype) == (expected.shape, np.uint8)
    assert compute_mean_dice(count_pixels(mask, expected)) > 0.95
    assert probabilities.shape == (2, *mask.shape)
    np.testing.assert_allclose(probabilities.sum(0), 1, atol=1e-3)


@pytest.mark.parametrize("shape", [(1, 1, 3), (2, 300, 3), (40, 40, 3)])
def test_graph_takes_tiny_black_image(exported, shape):
    mask, _ = exported.session.run(np.zeros(shape, np.uint8))
    assert mask.shape == shape[:2]


def test_load_bundle_returns_full_size_mask(exported):
    mask = load_bundle(exported.bundle).predict(PHOTOS["above_preview_size"])
    assert compute_mean_dice(count_pixels(mask, exported.masks["above_preview_size"])) > 0.95


def test_bundle_has_training_hashes_and_no_names(exported, home, tmp_path):
    images = get_images(home, find_project(home)).values()
    content = b"".join(path.read_bytes() for path in exported.bundle.iterdir())
    for text in ["Ann Ito", "St Mary", "p0.png", "nose", str(exported.home), "quick.py"]:
        assert text.encode() not in content
    hashes = open_bundle(exported.bundle).training_hashes
    assert [image.sha256 in hashes for image in images] == [True] * 4 + [False] * 4


def test_import_recognises_exported_training_photos(exported, home, tmp_path):
    export_folder(home, find_project(home), tmp_path / "data")
    project = create_project(home, "elsewhere")
    import_folder(home, project, tmp_path / "data")
    assert import_model(home, project, exported.bundle).trained_images == 4


def test_card_has_test_interval_and_subgroups(exported):
    card, test = (exported.bundle / "MODEL_CARD.md").read_text("utf-8"), exported.summary.test
    assert f"{test.dice:.3f} ({test.dice_interval[0]:.3f} to {test.dice_interval[1]:.3f})" in card
    assert "| site | arm | 3 |" in card
    assert "| labelled area |" in card


def test_erase_names_bundles_that_learned_from_patient(exported, home, tmp_path):
    project = find_project(home)
    report = erase_images(home, project, "Q4")
    assert (report.bundles, report.copies) == ([], [])

    report = erase_images(home, project, "Ann Ito")

    [description] = report.bundles
    assert str(exported.bundle.resolve()) in description
    with pytest.raises(ErasedTrainingDataError):
        export_model(home, project, tmp_path / "again")
    assert not (tmp_path / "again").exists()


def test_export_keeps_users_file(home, tmp_path):
    (path := tmp_path / "model.onnx").write_text("mine")
    with pytest.raises(OutputConflictError):
        export_model(home, find_project(home), tmp_path)
    assert path.read_text() == "mine"


def test_import_propose_and_predict_without_torch(exported, tmp_path):
    save_image(tmp_path / "photos/a.png", PHOTOS["small"])
    commands = [
        ["predict", "photos", "--model", str(exported.bundle), "--out", "masks"],
        ["init", "clinic"],
        ["import", "photos"],
        ["model", "import", str(exported.bundle)],
        ["propose", "--json"],
    ]
    script = f"""
import sys
sys.modules.update(torch=None, timm=None, onnxscript=None)  # importing them now fails
from annotator.cli import app
for command in {commands!r}:
    assert not app(command, standalone_mode=False)
"""
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "masks/a.png").is_file()
    assert json.loads(result.stdout[result.stdout.index("{") :]) == {"round": 1, "proposed": 1}
