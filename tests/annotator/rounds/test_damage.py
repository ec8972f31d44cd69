"""Rounds and predictions in a home with damaged files."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from sqlalchemy import update

from annotator.imaging.masks import load_mask, store_mask
from annotator.jobs.queue import discard_jobs, get_model_job
from annotator.projects.repository import get_round_in_use
from annotator.rounds.pipeline import run_round
from annotator.rounds.proposals import to_proposed_mask
from annotator.storage.blob_store import FileFault, StoredFileError
from annotator.storage.models import Image, Split
from learner.core.disk_cache import load_or_compute
from learner.core.errors import UserError
from learner.runtime.pretrained_weights import get_weights_file
from learner.training import checkpoints
from tests.support import (
    SMALL_SETTINGS,
    add_photos,
    get_images,
    make_square_masker,
    run_command,
    to_prediction,
    write_photos,
)

SHORT_TRAINING_SETTINGS = SMALL_SETTINGS | {
    "steps": 4,
    "close_ups": 0,
    "patches": 16,
    "close_up": 4,
    "crop": 4,
}


def zero_second_half(path):
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


def zero_middle(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 64] = bytes(64)
    path.write_bytes(content)


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def get_model_path(home, project):
    with home.read() as session:
        return home.files.get_path(get_round_in_use(session, project).model_sha256)


def test_damaged_model_stops_predict_but_not_next_round(home, project, input_directory, tmp_path):
    add_photos(home, project, range(12), masks=True)
    with home.write() as session:  # enough for the gate to load the model in use
        session.execute(update(Image).where(Image.id > 2).values(split=Split.VALIDATION))
    assert run_round(home, project, settings=SHORT_TRAINING_SETTINGS).validation
    zero_second_half(get_model_path(home, project))
    write_photos(input_directory, [100])
    arguments = [
        "predict",
        input_directory,
        "--out",
        tmp_path / "out",
        "--json",
        "--home",
        home.directory,
    ]
    assert json.loads(run_command(*arguments, ok=False).stdout)["type"] == "StoredFileError"
    assert not list(tmp_path.glob("out/**/*.png"))
    gate = run_round(home, project, settings=SHORT_TRAINING_SETTINGS, seed=1).gate
    assert gate.outcome == "not gated" and FileFault.DAMAGED in gate.reason
    assert home.files.find_fault(get_model_path(home, project).name) is None


def test_run_round_names_damaged_photo(home, project):
    add_photos(home, project, range(2), masks=True)
    truncate(home.files.get_path(get_images(home, project)["p1.png"].sha256))
    with pytest.raises(StoredFileError) as raised:
        run_round(home, project, settings=SHORT_TRAINING_SETTINGS)
    assert raised.value.name == "p1.png"
    assert get_model_job(home, project).message == str(raised.value)
    discard_jobs(home, project)
    assert "p1.png" not in get_model_job(home, project).message


def test_to_proposed_ignores_damaged_rejected_mask(home, project):
    add_photos(home, project, [0])
    image = get_images(home, project)["p0.png"]
    truncate(home.files.get_path(rejected := store_mask(home, make_square_masker(20)(image))))
    mask = make_square_masker(30, left=60)(image)
    proposed = to_proposed_mask(home, image, to_prediction(mask, 1), {rejected})
    assert np.array_equal(load_mask(home, proposed.mask_sha256), mask)


@pytest.mark.parametrize("damage", [truncate, zero_second_half])
def test_run_round_restarts_training_after_damaged_checkpoint(home, project, monkeypatch, damage):
    add_photos(home, project, range(2), masks=True)
    monkeypatch.setattr(checkpoints, "SAVE_INTERVAL_SECONDS", 0)
    steps = []

    def record_step(stage, done, _total):
        if stage == "Training":
            steps.append(done)
            if steps == [1, 2]:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_round(home, project, settings=SHORT_TRAINING_SETTINGS, progress=record_step)
    [checkpoint] = home.cache.glob("checkpoints/*.safetensors")
    damage(checkpoint)
    run_round(home, project, settings=SHORT_TRAINING_SETTINGS, progress=record_step)
    assert steps == [1, 2, 1, 2, 3, 4]


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("damage", [truncate, zero_second_half, zero_middle])
def test_load_or_compute_recomputes_damaged_file(tmp_path, damage, compress):
    expected = np.arange(100) // 7
    load_or_compute(tmp_path, "key", lambda: {"superpixels": expected + 1}, compress=compress)
    damage(tmp_path / "ke" / "key.npz")
    for compute in (lambda: {"superpixels": expected}, pytest.fail):
        arrays = load_or_compute(tmp_path, "key", compute, compress=compress)
        assert np.array_equal(arrays["superpixels"], expected)


def test_weights_file_refuses_truncated_download(tmp_path, monkeypatch):
    (tmp_path / "encoder.tag").mkdir()
    save_file({"weight": np.ones(100)}, path := tmp_path / "encoder.tag" / "model.safetensors")
    monkeypatch.setenv("ANNOTATOR_WEIGHTS", str(tmp_path))
    assert get_weights_file("encoder.tag") == path
    truncate(path)
    with pytest.raises(UserError):
        get_weights_file("encoder.tag")
