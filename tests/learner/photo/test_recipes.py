"""The commands that docs/methods.md gives for each paper train as that paper says."""

import re
from pathlib import Path

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from annotator.projects.presets import resolve_settings
from learner.core.registry import PHOTO_LEARNERS
from learner.core.settings import parse_changes
from learner.core.types import Example, Photo
from learner.data.image_loader import AUGMENTATIONS
from learner.runtime.device import Device
from tests.support import SAMPLE_SIZE, generate_sample

METHODS = (Path(__file__).parents[3] / "docs/methods.md").read_text("utf-8").replace("\\\n", "")


def parse_recipe(project, paper):
    line = re.search(rf"^# {paper}\n(annotator round next .*)", METHODS, re.M)[1]
    changes = parse_changes(re.findall(r"--set (\S+)", line))
    changes["soft_labels"] = "--soft-labels" in line
    name = re.search(r"--learner (\S+)", line)[1]
    return name, resolve_settings(project, name, changes)


@pytest.mark.parametrize(
    ("paper", "size", "batch", "epochs", "learning_rate", "weight_decay", "augmentation"),
    [
        ("Deepskin", 256, 8, 150, 1e-5, 0, "deepskin"),
        ("SBCU-Net", 224, 4, 100, 1e-4, 0.01, "sbcu"),
        ("Soft labels", 256, 40, 20, 1e-3, 0, "soft-labels"),
    ],
)
def test_documented_recipe_matches_paper(
    project, paper, size, batch, epochs, learning_rate, weight_decay, augmentation
):
    name, settings = parse_recipe(project, paper)
    assert (settings.augmentation, settings.schedule) == (augmentation, "constant")
    assert (settings.peak, settings.soft_labels) == (0, paper == "Soft labels")
    meta = Device(torch.device("meta"), torch.float32)  # it has shapes, and computes nothing
    learner = PHOTO_LEARNERS.create_learner(name, settings, 1, device=meta)
    assert learner.loader.get_default_steps(3 * batch) == 3 * epochs

    learner = PHOTO_LEARNERS.create_learner(
        name, settings.model_copy(update={"steps": 1}), 1, device=meta
    )
    pixels, mask = generate_sample(1)
    examples = [Example(Photo(lambda: pixels, SAMPLE_SIZE), lambda: mask)]
    labelled, _ = next(learner.loader.iterate_batches(examples, [], 1, 0, lambda *_: None))
    assert labelled.pixels.shape == (batch, 3, size, size)
    groups = []
    with register_optimizer_step_pre_hook(lambda adamw, *_: groups.extend(adamw.param_groups)):
        learner.fit(examples, [examples[0].photo])
    assert {(g["lr"], g["weight_decay"]) for g in groups} == {(learning_rate, weight_decay)}


def test_sbcu_augmentation_rotates_45_degrees_scales_and_flips():
    torch.manual_seed(0)
    ramp = torch.linspace(-1, 1, 33)
    coordinates = torch.stack(torch.meshgrid(ramp, ramp, indexing="xy")).expand(400, 2, 33, 33)
    augmented = AUGMENTATIONS["sbcu"].apply(coordinates)
    # Where one step to the right, and one down, lead in the source, in steps.
    right, down = (
        16 * (augmented[:, :, row, column] - augmented[:, :, 16, 16])
        for row, column in [(16, 17), (17, 16)]
    )
    degrees = (down[:, 0] / down[:, 1]).atan().rad2deg()
    assert (degrees.min(), degrees.max()) == pytest.approx((-45, 45), abs=1)
    scales = right.norm(dim=1)
    assert (scales.min(), scales.max()) == pytest.approx((1 / 1.25, 1), abs=0.01)
    flips = set(zip((right[:, 0] < 0).tolist(), (down[:, 1] < 0).tolist(), strict=True))
    assert len(flips) == 4
